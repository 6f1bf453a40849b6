"""Calls that are traced in terms of others: losses, sliding windows and the like."""

import math

import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, answer, assert_same, taken_by
from indexed_models import With, linear
from models import batch_of
from torch import nn
from torch_geometric.utils import k_hop_subgraph, to_dense_adj, to_dense_batch

EXAMPLE, LARGER = batch_of([7, 9], 1), batch_of([14, 6, 11], 5)


class Losses(With):
    parts = {"lin": linear(8, 4)}

    def forward(self, x, z):
        h, other, y, weight = self.lin(x), x[:, :4], z % 4, torch.arange(1.0, 5.0)
        return (
            F.cross_entropy(h, y, weight, ignore_index=1, label_smoothing=0.1),
            F.cross_entropy(h, other.softmax(1), reduction="none"),
            F.cross_entropy(h @ other.T, torch.arange(len(h))),
            F.nll_loss(h[y > 0], y[y > 0], reduction="sum"),
            F.kl_div(h, F.one_hot(y, 4).float(), reduction="batchmean"),
            *(own(h, other) for own in (F.mse_loss, F.l1_loss, F.huber_loss, F.smooth_l1_loss)),
            F.margin_ranking_loss(h[:, 0], h[:, 1], 1.0 - 2 * (y > 1), 0.5),
            F.triplet_margin_loss(h, other, x[:, 4:], swap=True),
            F.cosine_embedding_loss(h, other, 1.0 - 2 * (y > 1)),
            torch.distributions.Categorical(logits=h).entropy(),
        )


class Windows(With):
    parts = {
        "sort": lambda: pyg.SortAggregation(6),
        "first": lambda: nn.Conv1d(1, 4, 8, 8),
        "second": lambda: nn.Conv1d(4, 2, 2, padding="same", groups=2, dilation=2),
        "along_nodes": lambda: nn.Conv2d(1, 2, (3, 2), 2, (1, 0)),
        "long": lambda: nn.Conv1d(1, 1, 2),
    }

    def forward(self, x, batch):
        h = self.second(F.max_pool1d(self.first(self.sort(x, batch).unsqueeze(1)), 3, 2, 1))
        dense = self.along_nodes(to_dense_batch(x, batch)[0].unsqueeze(1))
        long = self.long(x.repeat(1, 9).unsqueeze(1))
        return h, F.avg_pool2d(dense, 2), F.adaptive_max_pool2d(dense, 1), long, x.unfold(1, 3, 2)


class Others(With):
    parts = {
        "lin": lambda: nn.utils.parametrizations.weight_norm(nn.Linear(8, 4)),
        "norm": lambda: nn.GroupNorm(2, 4),
        "pair": lambda: nn.Bilinear(4, 4, 6),
        "cell": lambda: nn.RNNCell(4, 2),
    }

    def forward(self, x, edge_index, z):
        h, (rows, columns) = self.lin(x), torch.triu_indices(len(x), len(x), 1)
        adjacency = to_dense_adj(edge_index, max_num_nodes=len(x))[0].fill_diagonal_(1)
        is_chosen, unit = (z > 2)[:, None], h.tanh() / 2
        elements = [unit.atanh(), h.asinh(), (h * h + 2).acosh(), h.exp2(), h.sinc(), h.sigmoid().logit(1e-6)]
        return (
            torch.cat([*elements, h.hypot(unit), h.logaddexp(unit), (h * is_chosen).norm(3, 1, True)], 1),
            *(self.norm(h), self.pair(h, unit), self.cell(h), (h[rows] * h[columns]).sum(1)),
            *(torch.matrix_power(adjacency / 4, 2) @ h, torch.tensordot(h, self.pair.weight, ([1], [1]))),
            *(*torch.std_mean(h, 0), *h.aminmax(dim=1), *h.kthvalue(2, 1), F.pad(h, (1, 0, 0, 2), value=0.5)),
            *(torch.meshgrid(h[:, 0], h[:3, 1], indexing="xy")[1], unit.masked_scatter(is_chosen, h)),
            k_hop_subgraph(edge_index[0, :1], 2, edge_index, num_nodes=len(x))[3],
        )


@pytest.mark.parametrize("make", [Losses, Windows, Others])
def test_they_give_pytorchs_answers_and_gradients(make):
    torch.manual_seed(1)
    model = make()
    fast, found = wgnn.compile(model, "cpu"), []
    fast(*taken_by(model.forward, EXAMPLE))
    for each in (fast, model):
        results = each(*taken_by(model.forward, LARGER))
        total = sum(own.sin().sum() for own in results)
        found.append((results, torch.autograd.grad(total, list(model.parameters()))))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-4)


def test_a_target_that_is_no_class_is_an_error(path):
    wgnn.export(Calls(lambda x, y: F.cross_entropy(x, y)), (EXAMPLE.x, EXAMPLE.z % 8), path)
    with pytest.raises(wgnn.InputError, match="targets among its classes"):
        wgnn.Session(path, "cpu").run(LARGER.x, torch.full_like(LARGER.z, 8))


def clamps_through_data(x):
    """Neither bound is reached in the example."""
    h, other = x * 1, x * 2
    h[:, 1:].data.clamp_(max=50)
    other.data = other.data.clamp(min=-50)
    return h, other


def test_a_change_through_data_is_exported(path):
    wgnn.export(model := Calls(clamps_through_data), (EXAMPLE.x,), path)
    assert_same(wgnn.Session(path, "cpu").run(100 * LARGER.x), answer(model, 100 * LARGER.x))


def test_a_gradient_by_a_hidden_value(path):
    class Slope(With):
        parts = {"lin": linear(8, 4)}

        def forward(self, x):
            return torch.autograd.grad((h := self.lin(x)).sin().sum(), h)[0]

    wgnn.export(model := Slope(), (EXAMPLE.x,), path)
    assert_same(wgnn.Session(path, "cpu").run(LARGER.x), model(LARGER.x))


def attends_among_real_nodes(x, batch):
    dense, mask = to_dense_batch(x, batch)
    pairs = mask[:, None] & mask[:, :, None]
    shares = (dense @ dense.mT).masked_fill(~pairs, -math.inf).softmax(-1)
    return F.scaled_dot_product_attention(dense, dense, dense, pairs), shares.nan_to_num(), shares.isnan()


def test_rows_that_are_masked_whole_though_the_example_has_none(path):
    example = batch_of([6, 6], 1)
    wgnn.export(model := Calls(attends_among_real_nodes), (example.x, example.batch), path)
    assert_same(wgnn.Session(path, "cpu").run(LARGER.x, LARGER.batch), answer(model, LARGER.x, LARGER.batch))


def test_padding_is_compared_though_the_example_has_none(path):
    example = batch_of([6], 1)
    with pytest.raises(wgnn.ExportError, match="graphs of different sizes"):
        wgnn.export(Padded(), (example.x, example.batch), path)


def test_relations_that_are_computed(path):
    class BothWays(With):
        parts = {"conv": lambda: pyg.RGCNConv(8, 2, 6)}

        def forward(self, x, edge_index, edge_type):
            return self.conv(x, torch.cat([edge_index, edge_index.flip(0)], 1), torch.cat([edge_type, edge_type + 3]))

    wgnn.export(model := BothWays(), taken_by(model.forward, EXAMPLE), path)
    larger = taken_by(model.forward, LARGER)
    assert_same(wgnn.Session(path, "cpu").run(*larger), answer(model, *larger))


class Padded(With):
    parts = {"net": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 4, batch_first=True), 1)}

    def forward(self, x, batch):
        dense, mask = to_dense_batch(x, batch)
        return self.net(dense, src_key_padding_mask=~mask).sum(1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [(Padded, "enable_nested_tensor"), (lambda: Calls(lambda x: x.masked_fill(x < 0, -math.inf)), "not finite")],
)
def test_a_difference_is_given_its_cause(make, cause, path):
    with pytest.raises(wgnn.ExportError, match=cause):
        wgnn.export(model := make(), taken_by(model.forward, EXAMPLE), path)
