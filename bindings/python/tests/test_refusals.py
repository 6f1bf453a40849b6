"""Models that would not give PyTorch's answer on every graph. A function's arguments name the fields that it takes."""

import re
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, taken_by
from models import METADATA, batch_of, graph, typed_graph
from torch_geometric.utils import add_remaining_self_loops, add_self_loops, degree, scatter


def example():
    """Two graphs, in which the last node has an edge, so that every way to count the nodes agrees."""
    data = batch_of([12, 8], 1)
    data.edge_index[:, -1] = torch.tensor([19, 19])
    return data


def summed(x, edge_index):
    return scatter(x[edge_index[0]], edge_index[1], dim_size=len(x))


def unseen_length(x):
    """As compiled code would take it, where the tracer cannot follow."""
    with torch._C.DisableTorchFunction():
        return len(x)


def overwrites_a_view(x):
    (y := x * 2).t().mul_(2)
    return y


def assigns_to_the_first_rows(x, pos):
    x[:1000, :3] = pos
    return x


def clears_the_first_rows(x):
    x[:1000, 0] = 0
    return x


GRU = [torch.ones(3, 8), torch.ones(3, 1)]
BY_EDGES = "pass the number of nodes"
BY_VALUES = "depend on the example's values"


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.fft.fft(x).real, "`fft_fft`.*no such operation"),
        (lambda x: x.sort(dim=1).values, "`sort`"),
        (lambda x: x @ x.T, "multiplies rows with other rows"),
        (lambda x: x[1:], "selects, moves or mixes nodes"),
        (lambda x: x.cumsum(0), "sums along nodes"),
        (lambda x: F.dropout(x, 0.5), "training=self.training"),
        (lambda x: x.argmax(dim=1), "`argmax`"),
        (lambda z: F.one_hot(z % 2, 2), "numbers that were computed"),
        (lambda z: (z * 9).to(torch.uint8), "converts to torch.uint8"),
        (lambda x: torch.gru(x[:, None], torch.zeros(1, 1, 1), GRU, False, 1, 0, False, False, False), "along rows"),
        (lambda x, edge_index: x[edge_index[:, edge_index[0] > 3][0]], "cannot export"),
        (overwrites_a_view, "changed in place"),
        (lambda x, edge_index: summed(x, add_self_loops(edge_index)[0]), BY_EDGES),
        (lambda x, edge_index: summed(x, add_remaining_self_loops(edge_index)[0]), BY_EDGES),
        (lambda x, edge_index: scatter(x[edge_index[0]], edge_index[1]), BY_EDGES),
        (lambda x, edge_index: pyg.SumAggregation()(x[edge_index[0]], edge_index[1]), BY_EDGES),
        (lambda edge_attr, edge_index, batch: scatter(edge_attr, batch[edge_index[0]]), BY_EDGES),
        (lambda edge_index: degree(edge_index[1]), BY_EDGES),
        (lambda edge_index: edge_index[1].bincount(), BY_EDGES),
        (lambda edge_index: edge_index[1].bincount(minlength=2), BY_EDGES),
        (lambda x, edge_index: x.new_zeros(edge_index.max() + 1, 8) + x, "`max`"),
        (lambda x, edge_index: x[: edge_index.max() + 1], "`max`"),
        (lambda x: x if x.sum() > 0 else -x, BY_VALUES),
        (lambda x: x * x.max().item(), BY_VALUES),
        (lambda x, edge_index: x if (edge_index[0] == edge_index[1]).any() else -x, BY_VALUES),
        (lambda x, edge_index: x if torch.equal(edge_index, edge_index.flip(0)) else -x, BY_VALUES),
        (lambda x, batch: x if batch.max() > 9 else -x, BY_VALUES),
        (lambda x, batch: x if (batch.max() > 9).item() else -x, BY_VALUES),
        (lambda x, batch: x * batch[9].item(), BY_VALUES),
        (lambda x: x if len(x[x[:, 0] > 9]) else -x, "`getitem`"),
        (lambda x: x + x.new_full((8,), x.max().clamp(max=-9)), "`new_full`"),
        (lambda x: x[:1000], "would select among nodes"),
        (lambda x: x.t()[..., -1000:], "would select among nodes"),
        (lambda x: x.split(1000)[0], "splits nodes"),
        (assigns_to_the_first_rows, "would select among nodes"),
        (clears_the_first_rows, "would select among nodes"),
        (lambda x: x @ torch.ones(3, 3), "the model itself fails on the example"),
        (lambda x: x.view(20, 2, 4), "the model itself fails on a smaller graph"),
        (lambda x: x[:, :0].sum(1), "its result is empty"),
    ],
)
def test_what_cannot_be_exported_is_named_with_its_place(function, cause, path):
    with pytest.raises(wgnn.ExportError) as caught:
        wgnn.export(Calls(function), taken_by(function, example()), path)
    # The message goes on to quote the line, which here holds the expected cause.
    message = str(caught.value).splitlines()[0]
    assert re.search(cause, message)
    assert f"{__file__}:" in message
    assert not path.exists()


@pytest.mark.parametrize(
    ("function", "sizes", "cause"),
    [
        (lambda x: x + torch.rand(8), [20], "on the example .* differs from PyTorch's"),
        (lambda x: x / unseen_length(x), [20], "on a smaller graph .* differs from PyTorch's"),
        (lambda x: 1e-6 * x / unseen_length(x), [20], "on a smaller graph .* differs"),
        (lambda x, batch: x if unseen_length(x) > 9 else -x, [9, 9, 9], "on one graph of the batch .* differs"),
        (lambda x, edge_index: x if unseen_length(edge_index[0]) else -x, [20], "without edges .* differs"),
        (lambda x: x.narrow(0, 0, min(20, unseen_length(x))), [20], r"doubled .* is \(40, 8\), and .* \(20, 8\)"),
        (lambda x: x if unseen_length(x) == 20 else x.view(-1, 2, 4), [20], r"\(19, 8\), and .* \(19, 2, 4\)"),
    ],
)
def test_a_mismatch_is_refused_and_the_old_file_stays(function, sizes, cause, path):
    path.write_text("old")
    with pytest.raises(wgnn.ExportError, match=cause):
        wgnn.export(Calls(function), taken_by(function, batch_of(sizes, 1)), path)
    assert path.read_text() == "old"


def with_attributes(**attributes):
    return graph(20, 1).update(attributes)


@pytest.mark.parametrize(
    ("function", "example", "cause"),
    [
        (lambda data: data.x + torch.tensor(data.shift), with_attributes(shift=np.ones(8, "f")), "`shift`.*ndarray"),
        (lambda x, shift: x + torch.tensor(shift), (torch.ones(9, 8), np.ones(8, "f")), "`shift`.*ndarray"),
        (lambda x, more: x + more.u, (torch.ones(9, 8), types.SimpleNamespace(u=torch.ones(8))), "`more`.*constant"),
        (lambda left, right: left.x, (graph(9, 1), graph(9, 2)), "`left` and `right` are each a Data"),
        (lambda x: x.to_dense(), (torch.eye(3).to_sparse(1),), "`x` is sparse"),
        (lambda x: x + 1, (torch.ones(3, 0),), "^cannot export `add`"),
        (lambda x: None, (torch.ones(3, 2),), "found only None"),
        (
            lambda x, batch, part_batch: pyg.global_add_pool(x, part_batch),
            (torch.ones(3, 2), torch.tensor([0, 0, 1]), torch.tensor([0, 1, 1])),
            "a graph has one `batch`",
        ),
    ],
)
def test_an_example_that_cannot_serve(function, example, cause, path):
    with pytest.raises(wgnn.ExportError, match=cause):
        wgnn.export(Calls(function), example, path)


def test_edge_types_in_an_order_that_pygs_hgt_mistakes(path):
    data, conv = typed_graph(20, 1), pyg.HGTConv(-1, 8, METADATA)
    conv(data.x_dict, data.edge_index_dict)
    with pytest.raises(wgnn.ExportError, match="order of its `metadata`"):
        wgnn.export(conv, (data.x_dict, dict(reversed(data.edge_index_dict.items()))), path)
