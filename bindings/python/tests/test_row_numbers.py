"""Short functions that compute with row numbers, and how such models work with the library's other features."""

import types

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, answer, assert_same, taken_by, trained
from indexed_models import MODELS, arguments_of, inputs
from models import METADATA, batch_of, graph, typed_graph
from test_training import assert_trains_alike
from torch import nn
from torch_geometric.data import Data
from torch_geometric.utils import add_remaining_self_loops, add_self_loops, degree, scatter


def summed(x, edge_index):
    return scatter(x[edge_index[0]], edge_index[1], dim_size=len(x))


def assigns_to_the_first_rows(x, pos):
    x = x.clone()
    x[:30, :3] = pos[:30]
    x[:35, 7] = 0
    return x


GRU = [torch.ones(3, 8) / 8, torch.ones(3, 1)]


def with_lone_last_nodes():
    """A larger batch than the example, in which the edges do not tell the number of nodes."""
    data = batch_of([25, 14, 9], 2)
    kept = (data.edge_index < data.num_nodes - 3).all(0)
    data.edge_index, data.edge_attr = data.edge_index[:, kept], data.edge_attr[kept]
    return data


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x @ x.T, x[1:], x[:30], x.t()[..., -30:]),
        lambda z: F.one_hot(z % 2, 2),
        lambda x, edge_index: x[edge_index[:, edge_index[0] > 3][0]],
        lambda x, edge_index: summed(x, add_self_loops(edge_index)[0]),
        lambda x, edge_index: summed(x, add_remaining_self_loops(edge_index)[0]),
        lambda x, edge_index: scatter(x[edge_index[0]], edge_index[1]),
        lambda x, edge_index: pyg.SumAggregation()(x[edge_index[0]], edge_index[1]),
        lambda edge_attr, edge_index, batch: scatter(edge_attr, batch[edge_index[0]]),
        lambda edge_index: (degree(edge_index[1]), edge_index[1].bincount(), edge_index[1].bincount(minlength=2)),
        lambda x, edge_index: x[: edge_index.max() + 1],
        lambda x, batch: x * batch[19].item(),
        lambda x: x + x.new_full((8,), x.max()),
        lambda x: torch.gru(x[:, None], torch.zeros(1, 1, 1), GRU, False, 1, 0, False, False, False),
        lambda x, batch, z: pyg.global_add_pool(x, batch).sum(0) + pyg.global_add_pool(x, z),
        assigns_to_the_first_rows,
    ],
)
def test_counts_that_follow_from_values_are_those_of_each_graph(function, path):
    example, other = batch_of([12, 8], 1), with_lone_last_nodes()
    example.edge_index[:, -1] = torch.tensor([19, 19])
    wgnn.export(Calls(function), taken_by(function, example), path)
    assert_same(wgnn.Session(path, "cpu").run(*taken_by(function, other)), function(*taken_by(function, other)))


def test_an_argument_may_be_a_plain_object(path):
    def shifted(x, more):
        return x + more.u

    wgnn.export(Calls(shifted), (torch.ones(9, 8), types.SimpleNamespace(u=torch.ones(9, 8))), path)
    other = torch.randn(12, 8), types.SimpleNamespace(u=torch.randn(12, 8))
    assert_same(wgnn.Session(path, "cpu").run(*other), shifted(*other))


class TypedLinks(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.HeteroConv({kind: pyg.SAGEConv((-1, -1), 4) for kind in METADATA[1]})

    def forward(self, x_dict, edge_index_dict, edge_label_index):
        h = self.conv(x_dict, edge_index_dict)
        return (h["paper"][edge_label_index[0]] * h["venue"][edge_label_index[1]]).sum(1)


def test_labelled_edges_may_join_two_types_of_node(path):
    def arguments(nodes, seed):
        data = typed_graph(nodes, seed)
        ends = [torch.randint(data[kind].num_nodes, (2 * nodes + 1,)) for kind in ("paper", "venue")]
        return data.x_dict, data.edge_index_dict, torch.stack(ends)

    model, other = trained(TypedLinks, example := arguments(9, 1)), arguments(30, 2)
    wgnn.export(model, example, path)
    assert_same(wgnn.Session(path, "cpu").run(*other), answer(model, *other))


def test_a_data_gives_the_optional_arguments_that_it_has(path):
    model = pyg.LightGCN(30, 4, 2)
    example, other = (
        Data(edge_index=(own := graph(30, seed)).edge_index, edge_label_index=own.edge_label_index, num_nodes=30)
        for seed in (1, 2)
    )
    wgnn.export(model, example, path)
    assert_same(wgnn.Session(path, "cpu").run(other), answer(model, other.edge_index, other.edge_label_index))


def exported(name, path):
    example = inputs([9, 14, 7], 1)
    model = trained(MODELS[name], arguments_of(MODELS[name](), example).values())
    wgnn.export(model, arguments_of(model, example), path)
    return model


@pytest.mark.parametrize("name", ["Lookups", "GPS", "Pooling", "DensePooling", "Recommender"])
def test_a_memory_limit_changes_no_answer(name, path):
    model = exported(name, path)
    larger, limit = arguments_of(model, inputs([60] * 12, 7)), "256KiB" if name == "Recommender" else "96KiB"
    assert_same(wgnn.Session(path, "gpu", memory_limit=limit).run(**larger), answer(model, *larger.values()))


@pytest.mark.parametrize("root", [9, -10, 2**40])
def test_a_number_that_is_no_row_is_refused(root, path):
    wgnn.export(Calls(lambda x, root: x[root]), (torch.randn(20, 2), torch.tensor([3, 1, 19])), path)
    session, x = wgnn.Session(path, "cpu"), torch.randn(9, 2)
    assert_same(session.run(x, torch.tensor([8, -9])), x[[8, 0]])
    with pytest.raises(wgnn.InputError, match=str(root)):
        session.run(x, torch.tensor([0, root]))


def test_the_trainer_trains_through_chosen_nodes(path):
    class Classifier(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.top, self.out = pyg.GraphConv(8, 8), pyg.TopKPooling(8, 0.5), nn.Linear(8, 1)

        def forward(self, x, edge_index, batch):
            x, _, _, batch, _, _ = self.top(0.2 * self.conv(x, edge_index), edge_index, None, batch)
            return self.out(pyg.global_mean_pool(x, batch))

    data = batch_of([9, 14, 7, 11, 8, 12], 3)
    arguments = data.x, data.edge_index, data.batch
    model, y = trained(Classifier, arguments), torch.randn(6, 1)
    data.y, data.train_mask = y, torch.ones(6, dtype=torch.bool)
    assert_trains_alike(
        model,
        wgnn.Trainer(model, data, "cpu", epochs=5, lr=0.01),
        torch.optim.Adam(model.parameters(), 0.01),
        lambda: F.mse_loss(model(*arguments), y),
    )
