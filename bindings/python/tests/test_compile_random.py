"""`wgnn.compile` of models that draw random numbers other than dropout's."""

import pytest
import torch
import wgnn
from checks import Calls
from models import graph
from scipy.stats import kstest
from torch_geometric.utils import dropout_node, mask_feature

SMALL, LARGE = graph(12, 1), graph(1000, 2)


def test_numbers_have_torchs_distributions():
    def forward(x):
        chances = torch.full_like(x, 0.2)
        return torch.rand(x.shape), torch.randn_like(x), torch.bernoulli(chances), torch.randperm(x.size(0))

    torch.manual_seed(1)
    (fast := wgnn.compile(Calls(forward), "cpu"))(SMALL.x)
    uniform, normal, bits, order = fast(LARGE.x)
    assert kstest(uniform.flatten(), "uniform").pvalue > 1e-3
    assert kstest(normal.flatten(), "norm").pvalue > 1e-3
    assert bits.mean() == pytest.approx(0.2, abs=0.02)
    assert torch.equal(order.sort().values, rows := torch.arange(1000))
    assert torch.corrcoef(torch.stack([order, rows]))[0, 1].abs() < 0.15
    assert not torch.equal(fast(LARGE.x)[0], uniform)


def test_values_and_gradients_follow_the_masks():
    def forward(x, edge_index):
        columns, x = torch.empty(x.size(1)).uniform_() < 0.5, x.clone()
        x[:, columns] = 0
        return columns, *mask_feature(x, 0.3, "row"), *dropout_node(edge_index, 0.3, x.size(0))

    torch.manual_seed(1)
    (fast := wgnn.compile(Calls(forward), "cpu"))(SMALL.x.clone().requires_grad_(), SMALL.edge_index)
    columns, out, rows, edges, _, nodes = fast(x := LARGE.x.clone().requires_grad_(), LARGE.edge_index)
    assert [own.float().mean() for own in (rows, nodes)] == pytest.approx([0.7] * 2, abs=0.05)
    assert torch.equal(edges, LARGE.edge_index[:, nodes[LARGE.edge_index].all(0)])
    assert torch.equal(out, x * (kept := rows & ~columns))
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], kept.float())
