"""Models that would not give PyTorch's answer on every graph. A function's arguments name the fields that it takes."""

import re

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, taken_by
from models import METADATA, batch_of, graph, typed_graph


def example():
    """Two graphs, in which the last node has an edge, so that every way to count the nodes agrees."""
    data = batch_of([12, 8], 1)
    data.edge_index[:, -1] = torch.tensor([19, 19])
    return data


def unseen_length(x):
    """As compiled code would take it, where the tracer cannot follow."""
    with torch._C.DisableTorchFunction():
        return len(x)


def overwrites_a_view(x):
    (y := x * 2).t().mul_(2)
    return y


ELSEWHERE = torch.nn.Linear(8, 2)
BY_VALUES = "depend on the example's values"


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.fft.fft(x).real, "`fft_fft`.*no such operation"),
        (lambda x: x.cumsum(0), "sums fractions along nodes"),
        (lambda x: F.dropout(x, 0.5), "training=self.training"),
        (lambda x: x + torch.rand(8), "`rand`.*even in evaluation mode"),
        (lambda x, edge_index: pyg.SimpleConv()(x[torch.randperm(len(x))], edge_index), "^cannot export `randperm`"),
        (lambda x: ELSEWHERE(x), "does not reach through `self`"),
        (lambda z: (z * 9).to(torch.uint8), "converts to torch.uint8"),
        (overwrites_a_view, "changed in place"),
        (lambda x: x if x.sum() > 0 else -x, BY_VALUES),
        (lambda x: x * x.max().item(), BY_VALUES),
        (lambda x, edge_index: x if (edge_index[0] == edge_index[1]).any() else -x, BY_VALUES),
        (lambda x, edge_index: x if torch.equal(edge_index, edge_index.flip(0)) else -x, BY_VALUES),
        (lambda x, batch: x if batch.max() > 9 else -x, BY_VALUES),
        (lambda x, batch: x if (batch.max() > 9).item() else -x, BY_VALUES),
        (lambda x: x if len(x[x[:, 0] > 9]) else -x, BY_VALUES),
        (lambda x: x.split(1000)[0], "number of its pieces depends on nodes"),
        (lambda x: x @ torch.ones(3, 3), "the model itself fails on the example"),
        (lambda x: x.view(20, 2, 4), "written as a number"),
        (lambda x: x[:, :0].sum(1), "has no columns"),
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
        (lambda x: x + float(np.random.rand()), [20], "on the example .* differs from PyTorch's"),
        (lambda x: (x.exp() + 1e4).log() - np.log(1e4), [20], "own float32 answer is about as far"),
        (lambda x: x / unseen_length(x), [20], "on a smaller graph .* differs from PyTorch's"),
        (lambda x: 1e-6 * x / unseen_length(x), [20], "on a smaller graph .* differs"),
        (lambda x, batch: x if unseen_length(x) > 9 else -x, [9, 9, 9], "on one graph of the batch .* differs"),
        (lambda x, edge_index: x if unseen_length(edge_index[0]) else -x, [20], "without edges .* differs"),
        (lambda x: x if unseen_length(x) == 20 else x.view(-1, 2, 4), [20], r"\(19, 8\), and .* \(19, 2, 4\)"),
    ],
)
def test_a_mismatch_is_refused_and_the_old_file_stays(function, sizes, cause, path):
    path.write_text("old")
    with pytest.raises(wgnn.ExportError, match=cause):
        wgnn.export(Calls(function), taken_by(function, batch_of(sizes, 1)), path)
    assert path.read_text() == "old"


def test_one_export_reports_each_call_that_it_cannot_take(path):
    def several(x):
        spectrum = torch.fft.fft(x).real
        return spectrum + x.cumsum(0), torch.linalg.svdvals(x.view(-1, 2, 4))

    with pytest.raises(wgnn.ExportError) as caught:
        wgnn.export(Calls(several), (example().x,), path)
    first = several.__code__.co_firstlineno
    for name, line in ("fft_fft", first + 1), ("cumsum", first + 2), ("svdvals", first + 2):
        assert re.search(f"{name}`.*{re.escape(__file__)}:{line}", str(caught.value))


def with_attributes(**attributes):
    return graph(20, 1).update(attributes)


@pytest.mark.parametrize(
    ("function", "example", "cause"),
    [
        (lambda data: data.x + torch.tensor(data.shift), with_attributes(shift=np.ones(8, "f")), "`shift`.*ndarray"),
        (lambda x, shift: x + torch.tensor(shift), (torch.ones(9, 8), np.ones(8, "f")), "`shift`.*ndarray"),
        (lambda left, right: left.x, (graph(9, 1), graph(9, 2)), "`left` and `right` are each a Data"),
        (lambda x: x.to_dense(), (torch.eye(3).to_sparse(1),), "`x` is sparse"),
        (lambda x: x + 1, (torch.ones(3, 0),), "^cannot export `add`"),
        (lambda x: None, (torch.ones(3, 2),), "found only None"),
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
