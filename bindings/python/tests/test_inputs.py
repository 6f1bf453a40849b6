"""How the example's arguments become fields, and which later inputs an exported model refuses."""

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, assert_same
from models import batch_of, graph, typed_graph
from torch_geometric.data import Batch, Data
from torch_geometric.utils import degree, scatter


def weighted(x, edge_index, edge_weight=None):
    messages = x[edge_index[0]] if edge_weight is None else x[edge_index[0]] * edge_weight[:, None]
    return scatter(messages, edge_index[1], dim_size=len(x))


def plain(seed, **more):
    data = graph(20, seed)
    return Data(x=data.x, edge_index=data.edge_index, **more)


@pytest.mark.parametrize(
    "function",
    [
        weighted,
        lambda data: weighted(data.x, data.edge_index, data.edge_weight),
        lambda data: weighted(data.x, data.edge_index, getattr(data.clone(), "edge_weight", None)),
        lambda data: weighted(data.x, data.edge_index, data["edge_weight"] if "edge_weight" in data else None),
        lambda data: weighted(data.x, data.edge_index, data.get("edge_weight")),
        lambda data: weighted(data.x, data.edge_index, data.to_dict().get("edge_weight")),
    ],
)
def test_an_attribute_that_the_example_lacked_is_refused(function, path):
    wgnn.export(Calls(function), plain(1), path)
    session, other = wgnn.Session(path, "cpu"), plain(2)
    assert_same(session.run(other), weighted(other.x, other.edge_index))
    with pytest.raises(wgnn.InputError, match="exported without `edge_weight`"):
        session.run(plain(2, edge_weight=torch.rand(other.num_edges)))


def test_only_the_settings_that_were_read_must_stay(path):
    def scaled(data):
        data.h = data.to("cpu").x * getattr(data, "scale", 1.0)
        return data.h

    wgnn.export(Calls(scaled), plain(1, scale=2.0, name="a", notes=np.ones(3)), path)
    session, other = wgnn.Session(path, "cpu"), plain(2, scale=np.float32(2), name="b", y=torch.ones(20))
    expected = scaled(other)
    assert_same(session.run(other), expected)
    for other in (plain(2, scale=3.0), plain(2)):
        with pytest.raises(wgnn.InputError, match="exported for scale=2.0"):
            session.run(other)


def test_a_type_that_the_example_lacked_is_refused(path):
    wgnn.export(Calls(lambda data: {kind: -x for kind, x in data.x_dict.items()}), typed_graph(9, 1), path)
    with_edges, with_nodes = typed_graph(9, 2), typed_graph(9, 2)
    with_edges["author", "knows", "author"].edge_index = torch.tensor([[0], [1]])
    with_nodes["field"].x = torch.ones(2, 2)
    for other, name in ((with_edges, "edge_index.author.knows.author"), (with_nodes, "x.field")):
        with pytest.raises(wgnn.InputError, match=f"exported without `{name}`"):
            wgnn.Session(path, "cpu").run(other)


def test_a_typed_batch_may_be_counted_even_if_its_last_graph_is_empty(path):
    def pooled(data):
        return pyg.global_add_pool(data["venue"].x, data["venue"].batch, data.num_graphs)

    wgnn.export(Calls(pooled), Batch.from_data_list([typed_graph(9, seed) for seed in range(4)]), path)
    session, graphs = wgnn.Session(path, "cpu"), [typed_graph(7, 5), typed_graph(8, 6)]
    assert_same(session.run(other := Batch.from_data_list(graphs)), pooled(other))
    graphs[1]["venue"].x = torch.ones(0, 4)
    assert_same(session.run(other := Batch.from_data_list(graphs)), pooled(other))


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x, more: x + more[0] * more[1][0], lambda data: (data.x, [data.x.flip(1), (data.pos[:, :1],)])),
        (
            lambda data: data.xs[0] - data.xs[1],
            lambda data: (Data(xs=[data.x, data.x.flip(1)], num_nodes=len(data.x)),),
        ),
        (lambda inputs: weighted(*inputs), lambda data: ((data.x, data.edge_index, data.edge_weight),)),
        (lambda *given: pyg.global_add_pool(*given), lambda data: (data.x, data.batch)),
    ],
)
def test_tensors_in_lists_and_tuples_are_inputs(function, arguments, path):
    wgnn.export(Calls(function), arguments(batch_of([9, 11], 1)), path)
    for sizes in ([9, 11], [5, 6, 7]):
        other = arguments(batch_of(sizes, 2))
        assert_same(wgnn.Session(path, "cpu").run(*other), function(*other))


def test_as_many_nodes_as_edges(path):
    model, other = Calls(lambda w, features, links: weighted(features, links, w)), graph(9, 1)
    ring = torch.stack([torch.arange(6), torch.arange(6).roll(1)])
    wgnn.export(model, (torch.rand(6), torch.randn(6, 8), ring), path)
    arguments = other.edge_weight, other.x, other.edge_index
    assert_same(wgnn.Session(path, "cpu").run(*arguments), model(*arguments))


def test_a_graph_is_checked_however_it_comes(path):
    data = batch_of([5, 6], 1)
    wgnn.export(Calls(lambda x: x - x.mean(dim=0)), (data.x.view(-1, 2, 4),), path)
    session = wgnn.Session(path, "cpu")
    assert_same(session.run(wgnn.Graph(x=data.x)), (data.x - data.x.mean(dim=0)).view(-1, 2, 4))
    for given, cause in [
        (wgnn.Graph(x=data.x, batch=data.batch), "would mix these graphs"),
        (wgnn.Graph(x=data.x.repeat(1, 2)), "x: expected 8 columns, found 16"),
        (data.x.view(-1, 4, 2), r"x: expected rows of the shape \(2, 4\)"),
        (3.0, "x: expected an array"),
    ]:
        with pytest.raises(wgnn.InputError, match=cause):
            session.run(given)


def test_an_input_that_only_counts_the_nodes_is_needed(path):
    data = graph(9, 1)
    wgnn.export(Calls(lambda x, edge_index: degree(edge_index[1], len(x))), (data.x, data.edge_index), path)
    session = wgnn.Session(path, "cpu")
    assert_same(session.run(edge_index=data.edge_index, num_nodes=12), degree(data.edge_index[1], 12))
    for named in ({}, {"x": 3.0}):
        with pytest.raises(wgnn.InputError, match="counts the nodes by `x`"):
            session.run(edge_index=data.edge_index, **named)
    with pytest.raises(wgnn.InputError, match="num_nodes: expected 9"):
        session.run(data.x, data.edge_index, num_nodes=12)
