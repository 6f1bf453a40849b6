"""Training reports honest scores: of the user's own split and pairs, and never of what the model has learned."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected
from torch_geometric.utils import to_undirected


def sizes(report):
    return [report[part]["examples"] if report[part] else 0 for part in ("train", "validation", "test")]


def noise(nodes=60, columns=4):
    torch.manual_seed(0)
    edges = to_undirected(torch.randint(nodes, (2, 4 * nodes)))
    return Data(torch.randn(nodes, columns), edges[:, edges[0] != edges[1]], y=torch.randint(2, (nodes,)))


@pytest.mark.parametrize("mark", [-1.0, torch.nan])
def test_unknown_entries_are_masked_as_in_torch(mark):
    data, model = noise(), pyg.GCNConv(4, 3)
    data.y, data.train_idx = (data.x[:, :3] > 0).float(), torch.arange(40)
    known = torch.rand(60, 3) > 0.3
    data.y[~known], known[40:] = mark, False
    trainer = wgnn.Trainer(model, data, "cpu", epochs=3, optimizer="sgd", lr=0.5)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    for epoch in trainer:
        optimizer.zero_grad()
        (loss := F.binary_cross_entropy_with_logits(model(data.x, data.edge_index)[known], data.y[known])).backward()
        optimizer.step()
        assert epoch["loss"] == pytest.approx(loss.item(), rel=1e-5)
    torch.testing.assert_close(trainer.state_dict(), dict(model.state_dict()))


def test_one_column_of_floats_is_two_classes_or_asks():
    data, model = noise(), pyg.GCNConv(4, 1)
    data.y = data.x[:, 0].sign()
    assert wgnn.Trainer(model, data, "cpu", epochs=0).report()["loss"] == "binary_cross_entropy"
    data.y[:20] = 0
    with pytest.raises(wgnn.InputError, match="may be a number or mean unknown"):
        wgnn.Trainer(model, data, "cpu")
    assert sum(sizes(wgnn.Trainer(model, data, "cpu", epochs=0, loss="mse").report())) == 60
    assert sum(sizes(wgnn.Trainer(model, data, "cpu", epochs=0, loss="bce").report())) == (data.y >= 0).sum()


def test_a_split_is_found_in_each_form(path):
    wgnn.export(pyg.GCNConv(4, 2), noise(), path)
    parts = {"train_idx": np.arange(20), "valid_mask": torch.arange(60) // 10 == 2, "test_idx": list(range(30, 60))}
    data, by_dictionary = noise().update(parts), noise()
    by_dictionary.split_idx = {"train": torch.arange(20), "valid": torch.arange(20, 30), "test": torch.arange(30, 60)}
    for given in (data, data.to_dict(), wgnn.Graph(data), by_dictionary, by_dictionary.to_dict()):
        assert sizes(wgnn.Trainer(path, given, "cpu", epochs=0).report()) == [20, 10, 30]
    first, second = (noise().update({"test_idx": torch.arange(start, start + 9)}) for start in (0, 20))
    with pytest.raises(wgnn.InputError, match="test_idx: in a Batch"):
        wgnn.Trainer(pyg.GCNConv(4, 2), Batch.from_data_list([first, second]), "cpu")


def test_a_module_that_is_trained_again_scores_noise_at_chance():
    data, model = noise(500), pyg.GraphConv(500, 2)
    data.x, data.edge_index = torch.eye(500), torch.arange(500).repeat(2, 1)
    for seed in range(2):
        trainer = wgnn.Trainer(model, data, "cpu", epochs=10, lr=0.3, seed=seed).fit()
        model.load_state_dict(trainer.state_dict())
        assert trainer.report()["train"]["accuracy"] > 0.95 and trainer.report()["test"]["accuracy"] < 0.7


@pytest.mark.parametrize("settings", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.3}])
def test_links_follow_random_link_split(settings):
    model, parts = pyg.GCNConv(4, 8), RandomLinkSplit(is_undirected=True, **settings)(noise())

    def torch_loss(part):
        z, prefixes = model(parts[0].x, parts[0].edge_index), ["pos_", "neg_"] if "split_labels" in settings else [""]
        pairs = torch.cat([part[f"{prefix}edge_label_index"] for prefix in prefixes], 1)
        labels = torch.cat([part[f"{prefix}edge_label"] for prefix in prefixes])
        return F.binary_cross_entropy_with_logits((z[pairs[0]] * z[pairs[1]]).sum(1), labels).item()

    alone = wgnn.Trainer(model, parts[0], "cpu", links=True, lr=0)
    assert next(alone)["loss"] == pytest.approx(torch_loss(parts[0]), rel=1e-5) and alone.report()["test"] is None
    report = wgnn.Trainer(model, parts, "cpu", links=True, epochs=0).report()
    for name, part in ("validation", parts[1]), ("test", parts[2]):
        assert report[name]["loss"] == pytest.approx(torch_loss(part), rel=1e-5)


def test_typed_links_find_their_edge_type():
    torch.manual_seed(0)
    data, rates = HeteroData(), ("user", "rates", "item")
    data["user"].x, data["item"].x = torch.randn(30, 4), torch.randn(20, 4)
    data[rates].edge_index = (torch.rand(30, 20) < 0.2).nonzero().T
    data = ToUndirected()(data)
    parts = RandomLinkSplit(edge_types=rates, rev_edge_types=("item", "rev_rates", "user"))(copy.copy(data))
    model = pyg.to_hetero(pyg.GraphSAGE((4, 4), 8, 1), data.metadata())
    report = wgnn.Trainer(model, parts, "cpu", links=True, epochs=1).fit().report()
    assert sizes(report) == [len(part[rates].edge_label) for part in parts]
