"""The trainer's losses, schedules, clipping, scores and kinds of labels, against torch."""

import json
from functools import partial

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from models import METADATA, graph, typed_graph
from test_training import Net, assert_trains_alike, labelled
from torch import nn
from torch.optim import lr_scheduler
from torch_geometric.data import Batch, Data

WEIGHTS = torch.tensor([0.2, 1.0, 3.0])
SGD = dict(epochs=4, lr=0.1, optimizer="sgd")


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=0.1)


@pytest.fixture(scope="module")
def net(tmp_path_factory):
    wgnn.export(Net(), labelled(), path := tmp_path_factory.mktemp("models") / "net.safetensors")
    return path


def known_bce(out, y):
    terms = F.binary_cross_entropy_with_logits(out, y.nan_to_num(), pos_weight=torch.tensor(4.0), reduction="none")
    return terms[~y.isnan()].mean()


#: The settings, what makes `y` of three columns of `x`, and torch's loss.
LOSSES = {
    "class weights": (dict(class_weights=WEIGHTS), lambda x: x.argmax(1), partial(F.cross_entropy, weight=WEIGHTS)),
    "weighted chances": (
        dict(class_weights=WEIGHTS.tolist(), loss="ce"),
        lambda x: x.softmax(1),
        partial(F.cross_entropy, weight=WEIGHTS),
    ),
    "positive weights": (
        dict(positive_weights=WEIGHTS),
        lambda x: (x > 0).float(),
        partial(F.binary_cross_entropy_with_logits, pos_weight=WEIGHTS),
    ),
    "one positive weight": (dict(positive_weights=4), lambda x: (x > 0).float().where(x < 1, torch.nan), known_bce),
    "l1": (dict(loss="l1"), lambda x: x * 2, F.l1_loss),
    "huber": (dict(loss="huber", huber_delta=0.7), lambda x: x * 2, partial(F.huber_loss, delta=0.7)),
}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("name", LOSSES)
def test_each_loss_gives_torchs_weights_and_validation_loss(name, device, net):
    (settings, make, function), data, model = LOSSES[name], labelled(), Net()
    data.y = make(data.x[:, :3])

    def loss(mask):
        return function(model(data.x, data.edge_index)[mask], data.y[mask])

    trainer = wgnn.Trainer(net, data, device, **SGD, **settings)
    assert_trains_alike(model, trainer, sgd(model), partial(loss, data.train_mask))
    model.eval()
    for scores in (trainer.history()[-1]["validation"], trainer.report()["validation"]):
        assert scores["loss"] == pytest.approx(loss(data.val_mask).item(), rel=1e-4)


SCHEDULES = {
    "constant": ({}, partial(lr_scheduler.ConstantLR, factor=1)),
    "cosine": (dict(final_lr=0.01), partial(lr_scheduler.CosineAnnealingLR, T_max=6, eta_min=0.01)),
    "linear": (
        dict(final_lr=0.01, decay_epochs=4),
        partial(lr_scheduler.LinearLR, start_factor=1, end_factor=0.2, total_iters=4),
    ),
    "step": (dict(decay_epochs=2), partial(lr_scheduler.StepLR, step_size=2)),
    "exponential": (dict(gamma=0.8), partial(lr_scheduler.ExponentialLR, gamma=0.8)),
}


@pytest.mark.parametrize("schedule, device", [*((name, "cpu") for name in SCHEDULES), ("cosine", "gpu")])
def test_schedules_and_clipping_give_torchs_weights(schedule, device, net):
    (settings, scheduler), data, model = SCHEDULES[schedule], labelled(), Net()
    recipe = dict(epochs=9, lr=0.05, optimizer="adamw", eps=0.05, weight_decay=0.5, warmup=3, clip_norm=0.35)
    trainer = wgnn.Trainer(net, data, device, schedule=schedule, **recipe, **settings)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, eps=0.05, weight_decay=0.5)
    warmup = lr_scheduler.LinearLR(optimizer, start_factor=1 / 4, total_iters=3)
    rates, norms = lr_scheduler.SequentialLR(optimizer, [warmup, scheduler(optimizer)], [3]), []
    for epoch in trainer:
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask]).backward()
        norms.append(nn.utils.clip_grad_norm_(model.parameters(), 0.35))
        assert epoch["learning_rate"] == pytest.approx(rates.get_last_lr()[0], rel=1e-12)
        optimizer.step()
        rates.step()
    assert min(norms) < 0.35 < max(norms)
    torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_bpr_and_the_ranking_scores(device, tmp_path):
    """Each user has rated all items but one, which must be the negative of all that user's links."""
    users, items = 6, 5
    table = {"type": "Embedding", "embedding_dim": 4}
    layers = [
        table | {"name": kind, "node_type": kind, "num_embeddings": count} for kind, count in [("u", 6), ("i", 5)]
    ]
    (path := tmp_path / "model.json").write_text(json.dumps({"format": 1, "layers": layers, "outputs": ["u", "i"]}))
    pairs = torch.cartesian_prod(torch.arange(users), torch.arange(items)).T
    links = pairs[:, pairs[0] % items != pairs[1]]
    data = {"num_nodes.u": users, "num_nodes.i": items, "edge_index.u.rates.i": links}
    data |= {"edge_train_mask.u.rates.i": torch.ones(links.size(1), dtype=torch.bool)}
    settings = dict(links=True, loss="bpr", hits_at=9)
    model = nn.ModuleDict({"u": nn.Embedding(users, 4), "i": nn.Embedding(items, 4)})
    model.load_state_dict(wgnn.Trainer(path, data, device, **settings).state_dict())

    def scores():
        every = model["u"].weight @ model["i"].weight.T
        return every[links[0], links[1]], every[links[0], links[0] % items]

    trainer = wgnn.Trainer(path, data, device, **SGD, **settings)
    assert_trains_alike(model, trainer, sgd(model), lambda: -F.logsigmoid(torch.sub(*scores())).mean())
    (positives, negatives), report = scores(), trainer.report()["train"]
    assert report["loss"] == pytest.approx(-F.logsigmoid(positives - negatives).mean().item(), rel=1e-5)
    assert report["hits"] == pytest.approx((positives > negatives.topk(9).values[-1]).float().mean().item())
    assert report["mrr"] == pytest.approx((1 / (1 + (negatives > positives[:, None]).sum(1))).mean().item())


class EdgeNet(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = pyg.SAGEConv(8, 6), nn.Linear(12, 3)

    def forward(self, x, edge_index):
        x = self.conv(x, edge_index).tanh()
        return self.head(torch.cat([x[edge_index[0]], x[edge_index[1]]], 1))


def with_edge_labels(nodes, seed):
    data = graph(nodes, seed)
    labels, mask = data.edge_attr.argmax(1), torch.arange(data.num_edges) % 3 > 0
    return Data(data.x, data.edge_index, edge_label=labels, edge_train_mask=mask, edge_test_mask=~mask)


def test_labels_on_the_edges_of_a_list_of_graphs():
    graphs, model = [with_edge_labels(5 + seed, seed) for seed in range(5)], EdgeNet()
    data = Batch.from_data_list(graphs)

    def loss(mask):
        return F.cross_entropy(model(data.x, data.edge_index)[mask], data.edge_label[mask])

    # Without a step, every batch sees the same weights.
    still = wgnn.Trainer(model, graphs, "cpu", lr=0, batch_size=2)
    assert next(still)["loss"] == pytest.approx(loss(data.edge_train_mask).item(), rel=1e-5)
    trainer = wgnn.Trainer(model, graphs, "gpu", **SGD)
    assert_trains_alike(model, trainer, sgd(model), partial(loss, data.edge_train_mask))
    assert trainer.report()["test"]["loss"] == pytest.approx(loss(data.edge_test_mask).item(), rel=1e-4)


@pytest.mark.parametrize("labels, mask", [("y", "train_mask"), ("edge_label", "edge_train_mask")])
def test_labels_on_an_edge_type(labels, mask):
    class Typed(nn.Module):
        def __init__(self):
            super().__init__()
            self.authors, self.papers = nn.Linear(5, 2), nn.Linear(8, 2)

        def forward(self, x_dict, edge_index_dict):
            (sources, targets), papers = edge_index_dict[METADATA[1][0]], self.papers(x_dict["paper"])
            return papers, self.authors(x_dict["author"])[sources] * papers[targets]

    data, model = typed_graph(20, 1), Typed()
    edges, chosen = data[METADATA[1][0]], torch.arange(40) % 4 > 0
    edges[labels], edges[mask] = torch.randn(40, 2), chosen
    assert_trains_alike(
        model,
        wgnn.Trainer(model, data, "cpu", **SGD),
        sgd(model),
        lambda: F.mse_loss(model(data.x_dict, data.edge_index_dict)[1][chosen], edges[labels][chosen]),
    )


def test_a_list_of_any_graphs_is_their_batch(net):
    graphs = [labelled(nodes) for nodes in (12, 20, 16)]
    expected = wgnn.Trainer(net, Batch.from_data_list(graphs), "cpu", batch_size=2, **SGD).fit().state_dict()
    for convert in (lambda data: data, wgnn.Graph, Data.to_dict):
        trainer = wgnn.Trainer(net, list(map(convert, graphs)), "cpu", batch_size=2, **SGD)
        torch.testing.assert_close(trainer.fit().state_dict(), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"class_weights": [1, 2]}, "each of the output's 3 classes, found 2"),
        ({"class_weights": "balanced"}, "class_weights: expected numbers"),
        ({"class_weights": [1, -2, 1]}, "class_weights`: expected a number of 0 or more"),
        ({"positive_weights": 2}, "give `class_weights`"),
        ({"huber_delta": 2}, "is for the loss `huber`"),
        ({"loss": "bpr"}, "needs `links`"),
        ({"hits_at": 10}, "needs `links`"),
        ({"clip_norm": 0}, "clip_norm`: expected a finite number above 0"),
        ({"monitor": "accuracy"}, "needs `patience`"),
        ({"monitor": ["loss", "rmse"], "patience": 2}, "no score `rmse`; it has loss, accuracy$"),
        ({"gamma": 0.5}, "gamma: the schedule `constant` has no such setting"),
        ({"schedule": "step"}, "decay_epochs: the schedule `step` needs it"),
        ({"schedule": "cosine", "final_lr": 1}, "final rate from 0 to the learning rate"),
    ],
)
def test_errors_name_the_setting(settings, cause, net):
    with pytest.raises(wgnn.InputError, match=cause):
        wgnn.Trainer(net, labelled(), "cpu", **settings)
