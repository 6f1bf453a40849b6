"""Python that depends on a size. A function's arguments name the fields that it takes."""

import logging
import math
import re
import warnings
from contextlib import suppress
from math import sqrt

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, answer, assert_same, description, taken_by, trained
from models import batch_of, graph, typed_graph
from torch import nn
from torch_geometric.data import Data
from torch_geometric.utils import add_remaining_self_loops, degree, remove_self_loops, scatter

pytestmark = pytest.mark.filterwarnings("error:.*no sample")

EXAMPLE = [12, 8]
#: Far from the example and from each other, from two nodes to more than two thousand.
OTHERS = [[2], [30, 5, 8], [700, 900, 600, 4]]
WEIGHT = torch.linspace(-1, 1, 24).view(8, 3)


def reports(x):
    print(f"{len(x)} nodes of {x.shape}")
    logging.getLogger("sizes").warning("%d nodes", x.size(0))
    if x.size(0) > 1000:
        warnings.warn("a large graph", stacklevel=1)
    return -x


def unpacks(x):
    n, width = x.shape
    assert isinstance(n, int) and x.shape == (n, width)
    return x.view(n, 2, width // 2).sum(1)[:n] / (n - 0.5)


@pytest.mark.filterwarnings("ignore:a large graph")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / x.size(0),
        lambda x: x * (x.shape[0] // 1000) + len(x) % 7,
        lambda x: 100 * x / max(len(x), 100) + min(x.size(0), 50, 3.5),
        lambda x: x / math.sqrt(x.size(0)) + sqrt(len(x)) + math.log(len(x), 3) + math.ceil(len(x) / 16),
        lambda x: x * int(x.size(0) * 0.1) / float(x.numel()) + np.log(x.size(0)) + round(len(x) / 4),
        lambda x: x.clamp(min=-1, max=len(x) / 100) - x.shape.numel() ** -0.5,
        lambda x: x * torch.tensor(len(x)).float().log() + torch.full((len(x), 1), 1 / len(x)),
        lambda x: x / torch.ones(len(x)).sum() + torch.zeros_like(x).size(0) // 1000,
        lambda x: x * torch.ones_like(x).softmax(0),
        lambda x: torch.cat([x, x.mean(0, keepdim=True).expand(len(x), -1), x.amax(0).repeat(len(x), 1)], dim=1),
        lambda x, edge_index: x * edge_index.size(1) / len(x),
        lambda x, edge_index: x * remove_self_loops(edge_index)[0].size(1),
        lambda x, edge_index: x * len(add_remaining_self_loops(edge_index, num_nodes=len(x))[0][1]),
        lambda x, edge_index: degree(edge_index[1], int(x.size(0))) / x.size(0),
        lambda x, batch: x / (int(batch.max()) + 1) + x * (batch.max() + 1) + len(batch.unique()),
        lambda x, batch: pyg.global_add_pool(x, batch) / len(pyg.global_add_pool(x, batch)),
        lambda x, batch, num_graphs, num_nodes: x / num_graphs + num_nodes // 1000,
        lambda data: data.x * data.num_edges / data.num_nodes / data.num_graphs + len(data) + data.ptr.numel(),
        reports,
        unpacks,
    ],
)
def test_a_size_is_computed_for_each_graph(function, path):
    wgnn.export(Calls(function), taken_by(function, batch_of(EXAMPLE, 1)), path)
    assert "conditions" not in description(path)
    sessions = [wgnn.Session(path, device) for device in ("cpu", "gpu", "reference")]
    for sizes in OTHERS:
        arguments = taken_by(function, batch_of(sizes, 2))
        for session in sessions:
            assert_same(session.run(*arguments), function(*arguments))
    assert sessions[0].check() <= 1e-4


def repeats(x):
    for _ in range(1 + len(x) // 1000):
        x = x.tanh()
    return x


def halves(x):
    n = x.size(0)
    while n > 16:
        x, n = x.tanh(), n // 2
    return x


def reports_and_negates(x):
    if len(x) >= 1000: print("large"); x = -x  # noqa: E701, E702  # fmt: skip
    return x


def reports_and_keeps(x):
    print(is_large := len(x) >= 1000)
    return -x if is_large else x


class Sign:
    def choose(self, count):
        self.value = 1 if count < 1000 else -1

    def error(self, is_small):
        self.value = 1 if is_small else -1


def chooses_in_a_report(x):
    sign = Sign()
    print(sign.choose(len(x)))
    return x * sign.value


def calls_no_logger(x):
    sign = Sign()
    sign.error(len(x) < 1000)
    return x * sign.value


def summed(x, edge_index, count):
    return scatter(x[edge_index[0]], edge_index[1], dim_size=count)


CONDITIONS = [
    (lambda x: x if x.size(0) > 2 else -x, [900], [2], "nodes > 2"),
    (lambda x: x if len(x) < 1000 else -x, [999], [1000], "nodes < 1000"),
    (lambda x: x if len(x) == 20 else -x, [20], [21], "nodes == 20"),
    (lambda x: x if len(x) % 2 else -x, [100], [101], "(nodes % 2) == 0"),
    (
        lambda x, edge_index: x if edge_index.shape[1] <= 5 * len(x) - 9 else -x,
        [90],
        [5],
        "edges <= ((nodes * 5) - 9)",
    ),
    (lambda x, batch: x if int(batch.max()) else -x, [9, 9, 9], [20], "(graphs - 1) != 0"),
    (lambda data: data.x if data.num_nodes < 500 else -data.x, [499], [500], "nodes < 500"),
    (repeats, [999], [1000], "((nodes // 1000) + 1) == 1"),
    (reports_and_negates, [999], [1000], "nodes < 1000"),
    (reports_and_keeps, [999], [1000], "nodes < 1000"),
    (chooses_in_a_report, [999], [1000], "nodes < 1000"),
    (calls_no_logger, [999], [1000], "nodes < 1000"),
    (lambda x: x * (1 + x.t().contiguous().stride(0) // 1000), [20], [1000], "nodes == 20"),
    (lambda x: x * len(repr(x.size(0))), [20], [100], "nodes == 20"),
    (halves, [33], [34], "(nodes // 2) <= 16"),
    (lambda x: x * [1, 2, 3][len(x) // 100], [99], [100], "(nodes // 100) == 0"),
    (lambda x: x * {"20": 2}.get(str(len(x)), 1), [20], [30], "nodes == 20"),
    (lambda x: x[:, : 1 + len(x) // 1000], [999], [1000], "((nodes // 1000) + 1) == 1"),
    (lambda x: x @ (WEIGHT * (1 + len(x) // 1000)), [999], [1000], "((nodes // 1000) + 1) == 1"),
    (lambda x: x[: min(len(x), 1000)], [1000], [1001], "nodes <= min(nodes, 1000)"),
    (lambda x: x * len(x.split(1000)), [20], [21], "nodes == 20"),
    (lambda x: x[:20], [19], [21], "nodes <= 20"),
    (lambda x, edge_index: summed(x, edge_index, max(len(x), 10)), [10], [9], "max(nodes, 10) == nodes"),
    (lambda x, edge_index: summed(x, edge_index, 20), [20], [9], "nodes == 20"),
    (lambda x, batch: x.new_zeros(2, 8).index_add(0, batch, x), [5, 6], [11], "graphs == 2"),
]


@pytest.mark.parametrize(("function", "alike", "unlike", "condition"), CONDITIONS)
def test_a_graph_that_breaks_a_condition_is_refused(function, alike, unlike, condition, path):
    wgnn.export(Calls(function), taken_by(function, batch_of(EXAMPLE, 1)), path)
    session, arguments = wgnn.Session(path, "cpu"), taken_by(function, batch_of(alike, 2))
    assert_same(session.run(*arguments), function(*arguments))
    with pytest.raises(
        wgnn.InputError, match=re.escape(f"for graphs where {condition}, ") + r".* test_sizes.py:\d+: \S"
    ):
        session.run(*taken_by(function, batch_of(unlike, 2)))
    assert session.check() <= 1e-4
    assert not {"len", "int", "max", "min"} & globals().keys()


@pytest.mark.filterwarnings("ignore:the file has no sample")
@pytest.mark.parametrize(("function", "unlike"), [(own[0], own[2]) for own in CONDITIONS])
def test_a_model_with_row_numbers_is_right_or_refuses_such_a_graph(function, unlike, path):
    def with_row_numbers(data):
        return function(*taken_by(function, data)), data.x.flip(0)

    with suppress(wgnn.ExportError, wgnn.InputError):
        wgnn.export(Calls(with_row_numbers), batch_of(EXAMPLE, 1), path, sample=False)
        assert_same(wgnn.Session(path, "cpu").run(other := batch_of(unlike, 2)), with_row_numbers(other))


def test_a_range_as_long_as_the_nodes_is_made_for_each_graph(path):
    def ranged(x):
        return x * torch.arange(len(x)).max() + torch.ones(len(x))[:30].sum()

    wgnn.export(Calls(ranged), (torch.randn(20, 2),), path)
    assert_same(wgnn.Session(path, "cpu").run(x := torch.randn(41, 2)), ranged(x))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = pyg.SAGEConv(8, 2)

    def forward(self, x, edge_index):
        x = self.conv(x * 50 / x.size(0), edge_index)
        return x if x.size(0) > 30 else -x


def labelled(data):
    return Data(x=data.x, edge_index=data.edge_index, y=(data.x[:, 0] > 0).long(), batch=data.batch)


def test_chosen_nodes_have_the_sizes_of_the_whole_graph(path):
    model, large, small = Scaled(), graph(300, 2), graph(30, 3)
    wgnn.export(model, graph(40, 1), path)
    session, expected = wgnn.Session(path, "cpu"), answer(model, large.x, large.edge_index)
    for options in ({}, {"fan_out": [100], "batch_size": 1}):
        assert_same(session.run_nodes(large, [7, 3], **options), expected[[7, 3]])
        with pytest.raises(wgnn.InputError, match="where nodes > 30, and this graph has nodes = 30"):
            session.run_nodes(small, [7, 3], **options)
    assert_same(wgnn.Session(path, "cpu,cpu").run(large), expected)


def test_training_computes_and_checks_the_sizes_of_each_batch(path):
    model, data = Scaled(), labelled(batch_of([40, 70, 20], 2))
    data.train_mask = torch.ones(130, dtype=torch.bool)
    wgnn.export(model, graph(40, 1), path)
    expected = nn.functional.cross_entropy(model(data.x, data.edge_index), data.y).item()
    assert next(wgnn.Trainer(path, data, "cpu"))["loss"] == pytest.approx(expected, rel=1e-4)
    for given, options in ((labelled(batch_of([20], 2)), {}), (data, {"batch_size": 1})):
        with pytest.raises(wgnn.InputError, match="where nodes > 30, and this graph has nodes = 20"):
            wgnn.Trainer(path, given, "cpu", epochs=1, **options).fit()


def test_the_sizes_of_a_typed_graph(path):
    def scaled(data):
        return data["paper"].x * data["author"].num_nodes / data["paper", "in", "venue"].num_edges + data.num_nodes

    wgnn.export(Calls(scaled), typed_graph(10, 1), path)
    assert_same(wgnn.Session(path, "cpu").run(other := typed_graph(33, 2)), scaled(other))


def test_a_condition_on_a_computed_size_is_checked_as_the_model_runs(path):
    wgnn.export(Calls(lambda x: x if len(x[::2]) < 500 else -x), (graph(20, 1).x,), path)
    session, x = wgnn.Session(path, "cpu"), torch.randn(1000, 8)
    assert_same(session.run(x[:998]), x[:998])
    with pytest.raises(wgnn.InputError, match="test_sizes.py"):
        session.run(x)


def test_a_value_is_refused_beside_a_report(path):
    def scaled(x):
        print("scaling"); peak = x.max().item()  # noqa: E702  # fmt: skip
        return x * (peak < 1000)

    with pytest.raises(wgnn.ExportError, match="cannot export `item`"):
        wgnn.export(Calls(scaled), (graph(20, 1).x,), path)


def test_a_module_that_needs_the_real_int_still_exports(path):
    def scaled(x):
        return x * torch.ones(1, dtype=int) * int(x.size(0) / 1000 + 1)

    wgnn.export(Calls(scaled), (graph(20, 1).x,), path)
    assert_same(wgnn.Session(path, "cpu").run(x := graph(900, 2).x), scaled(x))


def test_the_checks_inside_pyg_and_torch_leave_no_condition(path):
    class Checked(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = pyg.GENConv(8, 8), pyg.BatchNorm(8, allow_single_element=True)
            self.gru, self.pool = nn.GRU(8, 8), pyg.MeanAggregation()

        def forward(self, x, edge_index, batch):
            return self.pool(self.gru(self.norm(self.conv(x, edge_index))[None])[0][0], batch)

    data = batch_of(EXAMPLE, 1)
    model = trained(Checked, (data.x, data.edge_index, data.batch))
    wgnn.export(model, data, path)
    lone = torch.ones(1, 8), torch.zeros(2, 0, dtype=torch.long), torch.zeros(1, dtype=torch.long)
    assert_same(wgnn.Session(path, "cpu").run(*lone), answer(model, *lone))
