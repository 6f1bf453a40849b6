"""`wgnn.compile` of models that hold their graph, update buffers, or return more than tensors."""

import copy
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls
from indexed_models import With, linear
from models import graph
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_torch_coo_tensor
from wgnn._compile.guards import Reads
from wgnn._compile.tracing import traced_in_its_modes

GRAPHS, HELD = [graph(20, 1), graph(31, 2)], graph(200, 3)


def assert_trains_alike(make, arguments_of):
    """Compares the losses of some steps, and then the parameters and the buffers."""
    torch.manual_seed(1)
    model, found = make(), []
    for each in (wgnn.compile(copy.deepcopy(model), "cpu"), model):
        optimizer, losses = torch.optim.SGD(each.parameters(), 0.1), []
        for data in GRAPHS * 2:
            optimizer.zero_grad()
            losses.append(each(*arguments_of(data)).sin().mean())
            losses[-1].backward()
            optimizer.step()
        found.append((losses, each.eval()(*arguments_of(GRAPHS[0])), dict(each.state_dict())))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


class Recommender(With):
    parts = {"users": lambda: nn.Embedding(80, 4), "items": lambda: nn.Embedding(120, 4), "lin": linear(4, 4)}

    def __init__(self):
        super().__init__()
        self.register_buffer("adjacency", to_torch_coo_tensor(HELD.edge_index, size=200))

    def forward(self, chosen):
        first = torch.cat([self.users.weight, self.items.weight])
        users, items = torch.stack([first, self.lin(self.adjacency @ first)], 1).mean(1).split([80, 120])
        return (users[chosen] * items[chosen + 1]).sum(1)


class Transductive(With):
    parts = {"net": lambda: pyg.GAT(8, 4, 2, 3, heads=2, norm="batch_norm", act="tanh")}

    def forward(self):
        return self.net(HELD.x, HELD.edge_index)


@pytest.mark.parametrize(("make", "names"), [(Recommender, {"chosen": "z"}), (Transductive, {})])
def test_a_model_that_holds_its_graph(make, names):
    assert_trains_alike(make, lambda data: [data[own] for own in names.values()])
    traced = traced_in_its_modes(make(), {name: HELD[own] for name, own in names.items()}, Reads())
    assert len(traced.layers) < HELD.num_nodes


class Stateful(With):
    parts = {
        "lin": linear(8, 4),
        "by_type": lambda: pyg.HeteroBatchNorm(4, 3),
        "by_graph": lambda: pyg.InstanceNorm(4, track_running_stats=True),
        "spectral": lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
    }

    def __init__(self):
        super().__init__()
        self.register_buffer("history", torch.zeros(40, 4))

    def forward(self, x, z):
        h = self.lin(x)
        if self.training:
            self.history.data.mul_(0.5).index_add_(0, z, h.detach())
        return self.by_type(h, z % 3) + self.by_graph(h, z % 2) + self.spectral(h) + self.history[z]


class UnusedNorm(With):
    parts = {"lin": linear(8, 4), "norm": lambda: nn.BatchNorm1d(4)}

    def forward(self, x, z):
        self.norm(h := self.lin(x))
        return h


class WithoutGradients(With):
    parts = {"lin": linear(8, 4), "spread": lambda: pyg.LabelPropagation(2, 0.8)}

    def forward(self, x, edge_index, temperature):
        h = F.linear(x, self.lin.weight * (self.lin.weight > 0), self.lin.bias + self.lin.bias.detach())
        return h * self.spread(h.softmax(1), edge_index) / temperature


@pytest.mark.parametrize("make", [Stateful, UnusedNorm])
def test_buffers_follow_torchs(make):
    assert_trains_alike(make, lambda data: (data.x, data.z))


def test_values_without_gradients_and_a_tensor_of_one_number():
    assert_trains_alike(WithoutGradients, lambda data: (data.x, data.edge_index, data.x.max()))


def test_dropout_of_a_table_and_of_channels():
    class Dropping(With):
        parts = {"table": lambda: nn.Embedding(200, 8)}

        def forward(self, x):
            return F.dropout(self.table.weight, 0.25) / self.table.weight + 0 * x, F.dropout1d(x, 0.25) / x

    torch.manual_seed(1)
    elements, rows = (own.detach() != 0 for own in wgnn.compile(Dropping(), "cpu")(HELD.x))
    assert (rows == rows[:, :1]).all()
    assert [own.float().mean() for own in (elements, rows)] == pytest.approx([0.75] * 2, abs=0.1)


class Pair(NamedTuple):
    values: list
    count: int


@dataclass(frozen=True)
class Result:
    pair: Pair
    penalty: float


def test_the_result_has_the_types_that_forward_gave():
    fast = wgnn.compile(Calls(lambda x: Result(Pair([x * 2], len(x)), 0.1)), "cpu")
    for data in GRAPHS:
        result = fast(data.x)
        assert (type(result.pair.values), result.pair.count, result.penalty) == (list, len(data.x), 0.1)
        torch.testing.assert_close(result.pair.values[0], data.x * 2)


def test_a_returned_data_is_the_argument_with_its_changes_or_a_new_one():
    def forward(data):
        data.h, data.pos = data.x * 2, None
        return data, Data(x=data.x + 1)

    fast = wgnn.compile(Calls(forward), "cpu")
    for data in GRAPHS:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*changes its argument")
            actual = fast(batch := Batch.from_data_list([data, data]))
        assert (type(actual[0]), actual[0].num_graphs, "h" in batch) == (type(batch), 2, False)
        torch.testing.assert_close(*([own.to_dict() for own in both] for both in (actual, forward(batch))))


def test_a_count_that_no_result_depends_on_may_change():
    fast = wgnn.compile(Calls(lambda x, num_rows, num_others: x[:num_rows] * len(num_others)), "cpu")
    for others, traces in ([1, 2], 1), ([3, 4], 1), ([1, 2, 3], 2):
        torch.testing.assert_close(fast(GRAPHS[0].x, 3, others), GRAPHS[0].x[:3] * len(others))
        assert sum(map(len, fast._traces.values())) == traces


class SparseFeatures(With):
    parts = {"lin": linear(8, 4)}

    def forward(self, features, x):
        return self.lin(features) + torch.sparse.mm(x, self.lin.weight.T)


def test_sparse_features():
    assert_trains_alike(SparseFeatures, lambda data: (data.x.relu().to_sparse(), data.x.relu().to_sparse()))


class Checkpointed(With):
    parts = {"lin": linear(8, 4), "inner": linear(4, 4)}

    def forward(self, x):
        return checkpoint(self.inner, self.lin(x), use_reentrant=True) if self.training else self.lin(x)


def test_a_checkpoint_is_a_plain_call():
    assert_trains_alike(Checkpointed, lambda data: (data.x,))


class Reversible(With):
    parts = {"lin": linear(8, 4), "conv": lambda: pyg.GroupAddRev(pyg.SAGEConv(2, 2), num_groups=2)}

    def forward(self, x, edge_index):
        return self.conv(self.lin(x), edge_index)


def test_a_reversible_layer():
    assert_trains_alike(Reversible, lambda data: (data.x, data.edge_index))


def test_the_weight_that_rgat_leaves_uninitialised_may_hold_nan():
    conv, arguments = pyg.RGATConv(8, 2, 1), (HELD.x, HELD.edge_index, torch.zeros_like(HELD.edge_index[0]))
    conv.l2.data.fill_(torch.nan)
    (out := wgnn.compile(conv, "cpu")(*arguments)).sum().backward()
    torch.testing.assert_close(out, conv(*arguments))


def test_changing_an_argument_gets_a_warning():
    with pytest.warns(UserWarning, match="changes its argument's `x`"):
        wgnn.compile(Calls(lambda x: x.mul_(2) + 1), "cpu")(HELD.x)


class Clipping(With):
    parts = {"lin": linear(8, 4)}

    def forward(self, x, edge_index):
        self.lin.weight.data.clamp_(-9, 9)
        return self.lin(x)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = torch.zeros(())

    def forward(self, x, edge_index):
        self.calls.add_(1)
        return x + 1


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Clipping, "changes a parameter"),
        (Counting, "changes `calls`"),
        (lambda: pyg.SuperGATConv(8, 2), "sets `att_x`"),
        (lambda: Calls(lambda x, edge_index: x * (torch.rand(len(x), 1) > 1e-9)).eval(), "even in evaluation mode"),
        (lambda: Calls(lambda x, edge_index: torch.manual_seed(0) and F.dropout(x)), "seeds torch's generator"),
    ],
)
def test_an_effect_that_would_be_lost_is_an_error(make, cause):
    with pytest.raises(wgnn.ExportError, match=cause):
        wgnn.compile(make(), "cpu")(GRAPHS[0].x, GRAPHS[0].edge_index)


def test_a_file_refuses_a_result_whose_class_it_cannot_make(path):
    @dataclass
    class Scores:
        values: torch.Tensor

    class Scoring(nn.Module):
        def forward(self, x):
            return Scores(x.relu())

    with pytest.raises(wgnn.ExportError, match="returns a `Scores`"):
        wgnn.export(Scoring(), (HELD.x,), path)
