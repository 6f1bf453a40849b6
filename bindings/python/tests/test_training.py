"""Training, against torch's optimisers."""

import copy
import json
import os
import signal
import threading

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import answer, assert_same
from models import METADATA, batch_of, graph, typed_graph
from safetensors.torch import load_file
from torch import nn
from torch_geometric.data import Data


class Net(nn.Module):
    """The first layer has no bias, whose gradient before a norm is only rounding, which Adam would magnify."""

    def __init__(self, width=3, momentum=0.3, dropout=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = pyg.GCNConv(8, 6, bias=False), pyg.BatchNorm(6, momentum=momentum)
        self.drop, self.last = nn.Dropout(dropout), pyg.SAGEConv(6, width)

    def forward(self, x, edge_index):
        return self.last(self.drop(self.norm(self.first(x, edge_index)).tanh()), edge_index)


def labelled(nodes=40):
    data, part = graph(nodes, 1), torch.arange(nodes) % 4
    y = data.x[:, :3].argmax(1)
    return Data(data.x, data.edge_index, y=y, train_mask=part < 2, val_mask=part == 2, test_mask=part == 3)


def assert_trains_alike(model, trainer, optimizer, loss):
    """`loss` computes torch's, of the model."""
    model.train()
    for epoch in trainer:
        optimizer.zero_grad()
        (expected := loss()).backward()
        optimizer.step()
        assert epoch["loss"] == pytest.approx(expected.item(), rel=1e-4)
    assert trainer.history()
    torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()), rtol=1e-4, atol=1e-5)


OPTIMIZERS = [
    ("sgd", torch.optim.SGD, {}),
    ("sgd", torch.optim.SGD, {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("sgd", torch.optim.SGD, {"momentum": 0.8, "nesterov": True}),
    ("adam", torch.optim.Adam, {"weight_decay": 0.1}),
    ("adamw", torch.optim.AdamW, {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2}),
]
#: The output's width, what makes `y` of `x`, and torch's loss.
LOSSES = {
    "cross_entropy": (3, lambda x: x[:, :3].argmax(1), F.cross_entropy),
    "binary_cross_entropy": (3, lambda x: (x[:, :3] > 0).float(), F.binary_cross_entropy_with_logits),
    "mean_squared_error": (2, lambda x: x[:, :2] * 2, F.mse_loss),
}


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    paths = {width: tmp_path_factory.mktemp("models") / "net.safetensors" for width in (1, 2, 3)}
    for width, path in paths.items():
        wgnn.export(Net(width), labelled(), path)
    return paths


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name, optimizer, settings", OPTIMIZERS)
def test_each_optimiser_and_loss_gives_torchs_weights(name, optimizer, settings, loss, exports):
    (width, make, function), data = LOSSES[loss], labelled()
    model, data.y, mask = Net(width), make(data.x), data.train_mask
    device = "gpu" if loss == "cross_entropy" else "cpu"
    assert_trains_alike(
        model,
        wgnn.Trainer(exports[width], data, device, epochs=5, lr=0.05, optimizer=name, loss=loss, **settings),
        optimizer(model.parameters(), lr=0.05, **settings),
        lambda: function(model(data.x, data.edge_index)[mask], data.y[mask]),
    )


@pytest.mark.parametrize(
    "width, make, function",
    [
        (3, lambda y: y[:, None], lambda out, y: F.cross_entropy(out, y[:, 0])),
        (3, lambda y: y.float(), lambda out, y: F.cross_entropy(out, y.long())),
        (3, lambda y: y.where(y > 0, -1), lambda out, y: F.cross_entropy(out, y, ignore_index=-1)),
        (3, lambda y: F.one_hot(y) != 1, lambda out, y: F.binary_cross_entropy_with_logits(out, y.float())),
        (1, lambda y: y > 0, lambda out, y: F.binary_cross_entropy_with_logits(out[:, 0], y.float())),
        (1, lambda y: y - 2.0, lambda out, y: F.mse_loss(out[:, 0], y)),
        (1, lambda y: y[:, None].double() / 3, lambda out, y: F.mse_loss(out, y.float())),
    ],
)
def test_labels_of_each_form_get_the_loss_that_suits_them(width, make, function, exports):
    data, model = labelled(), Net(width)
    data.y, mask = make(data.y), data.train_mask
    expected = function(model(data.x, data.edge_index)[mask], data.y[mask]).item()
    for given in (data, wgnn.Graph(data), data.to_dict()):
        assert next(wgnn.Trainer(exports[width], given, "cpu"))["loss"] == pytest.approx(expected, rel=1e-5)


def test_running_takes_no_notice_of_odd_labels(exports):
    data, session = labelled(), wgnn.Session(exports[3], "cpu")
    expected = answer(Net(), data.x, data.edge_index)
    for data.y in (torch.tensor(0.5), torch.full((40,), torch.nan), torch.zeros(0), torch.ones(7, 2, 2), "text"):
        data.train_mask = torch.tensor([3, 17])
        assert_same((session.run(data), session.run(wgnn.Graph(data))), (expected, expected))
        with pytest.raises(wgnn.InputError, match="y"):
            wgnn.Trainer(exports[3], data, "cpu")


def test_padding_rows_frozen_weights_buffers_and_averaged_statistics():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.net = nn.Embedding(6, 8, padding_idx=2), Net(8, momentum=None)
            self.cell, self.gin = nn.GRUCell(8, 8), pyg.GINConv(nn.Linear(8, 3), eps=0.2)
            self.register_buffer("shift", torch.randn(8))
            self.net.last.lin_r.weight.requires_grad = False

        def forward(self, x, z, edge_index):
            return self.gin(self.cell(self.net(self.table(z) + self.shift, edge_index), x), edge_index)

    model, data = Mixed(), labelled()
    data.z, mask = torch.arange(40) % 6, data.train_mask
    assert_trains_alike(
        model,
        wgnn.Trainer(model, data, "cpu", epochs=4, optimizer="sgd", lr=0.1, weight_decay=0.1),
        torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1),
        lambda: F.cross_entropy(model(data.x, data.z, data.edge_index)[mask], data.y[mask]),
    )


@pytest.mark.parametrize("labels_of", [None, "author"])
def test_a_typed_graph_brings_its_labels(labels_of):
    data, model = typed_graph(20, 1), pyg.to_hetero(pyg.GraphSAGE((-1, -1), 4, 2, 3), METADATA)
    model(data.x_dict, data.edge_index_dict)
    authors = data["author"]
    authors.y, authors.train_mask = torch.arange(10) % 3, torch.arange(10) < 7
    if labels_of:
        data["paper"].y = torch.zeros(20, dtype=torch.long)
    assert_trains_alike(
        model,
        wgnn.Trainer(model, data, "cpu", epochs=3, optimizer="sgd", lr=0.1, weight_decay=0.1, labels_of=labels_of),
        torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1),
        lambda: F.cross_entropy(model(data.x_dict, data.edge_index_dict)["author"][:7], authors.y[:7]),
    )


def test_small_graphs_whole_and_in_batches():
    class Pooled(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.GraphConv(8, 1)

        def forward(self, data):
            return pyg.global_mean_pool(self.conv(data.x, data.edge_index), data.batch).squeeze(-1)

    data, model = batch_of([5, 9, 4, 7, 6, 8], 1), Pooled()
    data.y, data.train_mask = torch.linspace(-1, 2, 6), torch.ones(6, dtype=torch.bool)
    # Without a step, every batch sees the same weights.
    still = wgnn.Trainer(model, data, "cpu", lr=0, batch_size=4)
    assert next(still)["loss"] == pytest.approx(F.mse_loss(model(data), data.y).item(), rel=1e-5)
    assert_trains_alike(
        model,
        wgnn.Trainer(model, data, "cpu", epochs=3),
        torch.optim.Adam(model.parameters(), lr=0.01),
        lambda: F.mse_loss(model(data), data.y),
    )


def test_patience_keeps_the_best_weights_which_pyg_loads(path):
    data, model = labelled(), Net(dropout=0.2)
    before = copy.deepcopy(model.state_dict())
    trainer = wgnn.Trainer(model, data, "cpu", lr=0.1, patience=3).fit()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    report, losses = trainer.save(path), [epoch["validation"]["loss"] for epoch in trainer.history()]
    assert report["kept_epoch"] == 1 + losses.index(min(losses)) == len(losses) - 3
    assert {file.name for file in path.parent.iterdir()} == {path.name, "model.card.md", "model.curves.svg"}
    for state in (trainer.state_dict(), wgnn.state_dict(path), load_file(path)):
        (model := Net()).load_state_dict(state, strict=True)
        out = answer(model, data.x, data.edge_index)
        assert F.cross_entropy(out[data.val_mask], data.y[data.val_mask]).item() == pytest.approx(min(losses), rel=1e-4)
    assert trainer.report()["test"]["accuracy"] == pytest.approx(
        (out.argmax(1) == data.y)[data.test_mask].float().mean()
    )
    assert_same(wgnn.Session(path).run(data), out)


def test_a_run_goes_on_from_its_checkpoint_as_if_it_had_not_stopped(path, tmp_path):
    data, checkpoint = labelled(), tmp_path / "run.checkpoint"
    wgnn.export(Net(dropout=0.5), data, path)
    whole = wgnn.Trainer(path, data, "cpu", epochs=6).fit()
    stopped = wgnn.Trainer(path, data, "cpu", epochs=6, checkpoint=checkpoint, checkpoint_every=2)
    assert [next(stopped)["number"] for _ in range(3)] == [1, 2, 3]
    resumed = wgnn.Trainer(path, data, "cpu", epochs=6, checkpoint=checkpoint)
    assert [epoch["number"] for epoch in resumed] == [3, 4, 5, 6]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert next(wgnn.Trainer(path, data, "cpu", seed=1))["loss"] != whole.history()[0]["loss"]
    with pytest.raises(wgnn.InputError, match="run.checkpoint"):
        wgnn.Trainer(path, data, "cpu", lr=0.5, checkpoint=checkpoint)


def test_a_cache_and_a_memory_limit_change_no_weight(path, tmp_path):
    data = labelled(2000)
    wgnn.export(pyg.GraphSAGE(8, 32, 3, 3), labelled(), path)

    def run(**settings):
        trainer = wgnn.Trainer(path, data, "gpu", epochs=1, optimizer="sgd", **settings).fit()
        return trainer.state_dict(), trainer.report()

    (plain, _), (cached, report) = (run(batch_size=500, fan_out=[3, 2, -1], cache=size) for size in (None, "16KiB"))
    torch.testing.assert_close(cached, plain)
    assert report["features"]
    whole, report = run()
    limit = report["peak_bytes"] * 4 // 5
    limited, report = run(memory_limit=limit, offload_dir=tmp_path)
    torch.testing.assert_close(limited, whole)
    assert report["peak_bytes"] <= limit


def test_a_description_gets_new_weights_and_learns_links(tmp_path):
    layers = [{"name": "conv", "type": "GCNConv", "in_channels": -1, "out_channels": 8}]
    (path := tmp_path / "model.json").write_text(json.dumps({"format": 1, "layers": layers}))
    sources = torch.arange(120).repeat(6)
    edges = torch.stack([sources, (sources + 10 * torch.arange(1, 7).repeat_interleave(120)) % 120])
    trainer = wgnn.Trainer(path, Data(torch.eye(120), edges), "cpu", epochs=30, lr=0.05, links=True).fit()
    assert trainer.report()["test"]["roc_auc"] > 0.85
    nn.ModuleDict({"conv": pyg.GCNConv(120, 8)}).load_state_dict(trainer.state_dict(), strict=True)


def test_ctrl_c_stops_between_epochs(exports):
    trainer = wgnn.Trainer(exports[3], labelled(), "cpu", epochs=10**9)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        trainer.fit()
    assert len(trainer.history()) + 1 == next(trainer)["number"]


@pytest.mark.parametrize(
    "settings, cause",
    [
        ({"optimizer": "lion"}, "optimizer: expected adam or adamw or sgd"),
        ({"momentum": 0.9}, "momentum: the optimizer `adam` has no such setting"),
        ({"optimizer": "sgd", "nesterov": True}, "needs a momentum"),
        ({"betas": (0.9,)}, "betas: "),
        ({"lr": -1}, "learning rate"),
        ({"epochs": -1}, "epochs: "),
        ({"loss": "hinge"}, "loss: expected"),
        ({"cache": "1MiB"}, "fan-out"),
        ({"checkpoint_every": 2}, "needs a `checkpoint`"),
        ({"labels_of": "paper"}, "labels_of: expected None"),
        ({"graph": [labelled(), 3]}, "expected a Data"),
        ({"graph": [labelled(), Data(labelled().x, labelled().edge_index)]}, "graphs 0 and 1"),
        ({"graph": Data(labelled().x, labelled().edge_index)}, "no `y`"),
    ],
)
def test_errors_name_the_setting(settings, cause, exports):
    with pytest.raises(wgnn.InputError, match=cause):
        wgnn.Trainer(exports[3], **{"graph": labelled(), "device": "cpu"} | settings)


def test_a_run_that_diverges_is_an_error(exports):
    data = labelled()
    data.y = data.x[:, :3]
    with pytest.raises(wgnn.Error, match="lower learning rate"):
        wgnn.Trainer(exports[3], data, "cpu", optimizer="sgd", lr=1e6).fit()


def test_several_devices_take_one_devices_steps(path):
    data = labelled()
    wgnn.export(pyg.GraphSAGE(8, 16, 2, 3), data, path)
    alone, shared = (
        wgnn.Trainer(path, data, device, epochs=2, optimizer="sgd", strategy="graph").fit()
        for device in ("cpu", "cpu,cpu")
    )
    torch.testing.assert_close(shared.state_dict(), alone.state_dict())
    assert shared.report()["team"]["halo_bytes"] > 0
