"""`wgnn.compile` in a user's own loop, against the same loop in PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, assert_same
from compiled_models import GIN, MODELS, Dropping, Forces, Stack, lennard_jones, schnet
from indexed_models import With, arguments_of, inputs, linear
from models import METADATA, batch_of, graph, typed_graph
from torch import nn
from torch_geometric.loader import DataLoader
from torch_geometric.utils import dropout_edge, k_hop_subgraph
from wgnn._compile import module

BATCHES = [inputs(sizes, seed) for seed, sizes in enumerate([[9, 14, 7], [21, 12, 30, 6], [11, 8]])]
DATA = graph(30, 1)


def twins(make, device="cpu", **options):
    """A model, and a compiled copy."""
    torch.manual_seed(1)
    model = make()
    return model, wgnn.compile(copy.deepcopy(model), device, **options)


def losses(model, loss_of, steps=20):
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    schedule, found = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps), []
    for step in range(steps):
        (loss := loss_of(model, step)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        found.append(loss.item())
    return found


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)


def assert_same_gradients(fast, model):
    assert_close(*({name: own.grad for name, own in each.named_parameters()} for each in (fast, model)))


def on_both(work, model, fast):
    assert_close(work(fast), work(model))
    assert_same_gradients(fast, model)


class Sage(Stack):
    parts = {"net": lambda: pyg.GraphSAGE(8, 6, 2, 3, act="tanh")}


@pytest.fixture
def traces(monkeypatch):
    """Gets an entry for each trace."""
    made, trace = [], module.traced_in_its_modes
    monkeypatch.setattr(module, "traced_in_its_modes", lambda *given: made.append(None) or trace(*given))
    return made


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("name", MODELS)
def test_twenty_steps_of_adam_give_pytorchs_losses(name, device, traces, point_searches):
    model, fast = twins(MODELS[name], device)

    def loss_of(each, step):
        out = each(**arguments_of(model, BATCHES[step % 3]))
        return F.smooth_l1_loss(out, torch.arange(out.numel()).view_as(out).sin()) + 0.1 * out.square().mean()

    np.testing.assert_allclose(losses(fast, loss_of), losses(model, loss_of), rtol=1e-3)
    assert len(traces) == 1


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("is_in_forward", [False, True])
def test_a_loss_of_forces_gives_pytorchs_losses(is_in_forward, device, point_searches):
    def loss_of(each, step):
        z, pos, batch, energy, forces = lennard_jones(4, step % 4)
        if is_in_forward:
            found = each(z, pos, batch)
        else:
            found = each(z, pos.requires_grad_(), batch)
            found = found, -torch.autograd.grad(found.sum(), pos, create_graph=True)[0]
        return F.mse_loss(found[0], energy) + 10 * F.mse_loss(found[1], forces)

    model, fast = twins(Forces if is_in_forward else schnet, device)
    np.testing.assert_allclose(losses(fast, loss_of), losses(model, loss_of), rtol=1e-3)


def test_an_exported_file_gives_forces(path, point_searches):
    model, other = Forces(), lennard_jones(7, 2)[:3]
    wgnn.export(model, lennard_jones(3, 1)[:3], path)
    for device in ("cpu", "reference", "gpu"):
        assert_same(wgnn.Session(path, device).run(*other), tuple(own.detach() for own in model(*other)))


@pytest.mark.parametrize("name", ["GAT", "Relations"])
def test_a_penalty_on_the_weights_gradients(name):
    def work(each):
        out = each(**arguments_of(model, BATCHES[0]))
        slopes = torch.autograd.grad(out.sin().sum(), list(each.parameters()), create_graph=True)
        (penalty := sum(own.square().mean() for own in slopes)).backward()
        return penalty

    model, fast = twins(MODELS[name])
    on_both(work, model, fast)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_gradients_reach_the_layers_before_it(device):
    def work(each):
        torch.manual_seed(2)
        before, weights = nn.Linear(8, 8), DATA.edge_weight.clone().requires_grad_()
        each(before(DATA.x), DATA.edge_index, weights).square().sum().backward()
        return before.weight.grad, weights.grad

    on_both(work, *twins(MODELS["GCN"], device))


@pytest.mark.parametrize("options", [{}, {"device": "gpu"}, {"device": "gpu", "memory_limit": "128KiB"}])
def test_several_forward_passes_before_a_backward_pass_and_accumulation(options):
    def work(each):
        graphs = [graph(nodes, nodes) for nodes in (40, 900, 55)]
        outputs = [each(own.x, own.edge_index).square().mean() for own in graphs]
        each(DATA.x, DATA.edge_index)
        (outputs[0] * outputs[1]).backward(retain_graph=True)
        (outputs[2] + outputs[0]).backward()
        return outputs

    on_both(work, *twins(Sage, **options))


def test_dropout_follows_the_seed_and_each_pass_keeps_its_own():
    fast = twins(Dropping)[1]

    def gradient(seed, is_interleaved):
        torch.manual_seed(seed)
        out = fast(DATA.x, DATA.edge_index)
        if is_interleaved:
            assert not torch.equal(fast(DATA.x, DATA.edge_index), out)
        return torch.autograd.grad(out.square().sum(), fast.first.lin.weight)[0]

    assert torch.equal(gradient(1, False), gradient(1, True))
    assert not torch.allclose(gradient(1, False), gradient(2, False))


def test_dropout_drops_its_share_and_scales_the_rest():
    x = torch.ones(2000, 8, requires_grad=True)
    (out := wgnn.compile(nn.Dropout(0.25), "cpu")(x)).sum().backward()
    assert_close(out.unique(), torch.tensor([0, 4 / 3]))
    assert abs((out == 0).float().mean() - 0.25) < 0.02
    assert torch.equal(x.grad, out)


class DroppingEdges(With):
    parts = {"conv": lambda: pyg.SAGEConv(8, 3)}

    def forward(self, x, edge_index):
        kept, mask = dropout_edge(edge_index, 0.3, training=self.training)
        return self.conv(x, kept), mask


def test_dropout_edge_computes_on_the_edges_that_it_keeps():
    (model, fast), data = twins(DroppingEdges), graph(400, 1)
    out, mask = fast(data.x, data.edge_index)
    expected = model.conv(data.x, data.edge_index[:, mask])
    assert abs(mask.float().mean() - 0.7) < 0.05
    assert not torch.equal(fast(data.x, data.edge_index)[1], mask)
    assert_close(out, expected)
    out.square().mean().backward(), expected.square().mean().backward()
    assert_same_gradients(fast, model)
    assert_close(fast.eval()(data.x, data.edge_index), model.eval()(data.x, data.edge_index))


def test_modes_statistics_and_the_state_dict_are_torchs(traces):
    def work(each):
        found = []
        for epoch in range(2):
            for data in DataLoader([graph(5 + seed, seed) for seed in range(7)], batch_size=3):
                each.train()(data.x, data.edge_index, data.batch).square().sum().backward()
            with torch.no_grad():
                found += [each.train(mode)(data.x, data.edge_index, data.batch) for mode in (epoch == 0, False)]
        return found

    model, fast = twins(GIN)
    on_both(work, model, fast)
    assert_close(fast.state_dict(), model.state_dict())
    assert len(traces) == 2
    fast.load_state_dict((other := GIN().eval()).state_dict())
    data = batch_of([4, 6], 1)
    for each in (fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert_close(each(data.x, data.edge_index, data.batch), other(data.x, data.edge_index, data.batch))


def test_a_batch_of_one_row_is_normalised_or_refused_as_in_torch():
    def work(each):
        return [each(DATA.x[:rows]) for rows in (9, 1, 4)], each.state_dict()

    on_both(work, *twins(lambda: pyg.BatchNorm(8, allow_single_element=True)))
    (fast := wgnn.compile(nn.BatchNorm1d(8), "cpu"))(DATA.x)
    with pytest.raises(wgnn.ExportError, match="more than 1 value per channel"):
        fast(DATA.x[:1])


def test_frozen_parts_stay_and_can_thaw(traces):
    def work(each):
        each.net.norms.eval()
        each.net.convs[0].requires_grad_(False)
        each(data.x, data.edge_index, data.batch).square().sum().backward()
        assert next(each.net.convs[0].parameters()).grad is None
        each.requires_grad_()(data.x, data.edge_index, data.batch).square().sum().backward()
        return each.state_dict()

    data = batch_of([9, 12], 1)
    on_both(work, *twins(GIN))
    assert len(traces) == 1


class TwoHeads(With):
    parts = {"conv": lambda: pyg.SAGEConv(8, 4), "first": linear(4, 2), "second": linear(4, 1)}

    def __init__(self):
        super().__init__()
        self.scale = 2.0
        self.register_buffer("shift", torch.ones(4))

    def forward(self, x, edge_index, gain=1.0):
        h = self.conv(x, edge_index) * self.scale * gain + self.shift.exp()
        h = h.sin() if self.training else h
        return {"first": self.first(h), "second": self.second(h)[:, 0], "best": h.argmax(1), "h": h.detach()}


def test_a_head_that_the_loss_leaves_out_gets_no_gradient():
    def work(each):
        out = each(DATA.x, DATA.edge_index)
        out["second"].sum().backward()
        return out, [own.requires_grad for own in out.values()]

    on_both(work, *twins(TwoHeads))


def test_every_change_to_the_model_or_the_arguments_is_seen():
    def work(each):
        x, found = DATA.x.clone(), []
        changes = [
            lambda: each.first.weight.data.mul_(2),
            lambda: x.data.add_(1),
            lambda: each.shift.data.add_(1),
            lambda: setattr(each, "scale", 3.0),
            lambda: setattr(each.second, "bias", nn.Parameter(torch.ones(1))),
            each.eval,
        ]
        found.append(each(x, DATA.edge_index, gain=0.5))
        for change in [lambda: None, *changes]:
            change()
            found.append(each(x, DATA.edge_index))
        return found

    on_both(work, *twins(TwoHeads))


def test_sampled_subgraphs_share_one_trace(traces):
    data, (model, fast) = graph(300, 1), twins(Sage)

    def loss_of(each, step):
        nodes, edges, seeds, _ = k_hop_subgraph(list(range(step, step + 5)), 2, data.edge_index, relabel_nodes=True)
        return F.cross_entropy(each(data.x[nodes], edges)[seeds], data.z[nodes][seeds] % 3)

    np.testing.assert_allclose(losses(fast, loss_of), losses(model, loss_of), rtol=1e-3)
    assert len(traces) == 1


def test_lazy_parameters_of_a_typed_model_get_their_values():
    def work(each):
        torch.manual_seed(3)
        data = typed_graph(20, 1)
        (out := each(data.x_dict, data.edge_index_dict))["paper"].square().sum().backward()
        return out

    on_both(work, *twins(lambda: pyg.to_hetero(pyg.GraphSAGE((-1, -1), 4, 2, 3), METADATA)))


def test_a_step_between_the_passes_is_an_error_as_in_torch():
    fast = twins(Sage)[1]
    out = fast(DATA.x, DATA.edge_index)
    with torch.no_grad():
        next(fast.parameters()).add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


class Keeping(nn.Module):
    def forward(self, x):
        self.kept = x * 2
        return x + 1


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = torch.ones(8, requires_grad=True)

    def forward(self, x):
        return x * self.scale


def hooked():
    (model := nn.Linear(8, 2)).register_forward_hook(lambda *_: None)
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Keeping, "sets `kept`"),
        (Scaled, "`scale` requires a gradient"),
        (hooked, "has a forward hook"),
        (lambda: Calls(lambda x: x + torch.poisson(x.abs())), "random numbers only for dropout"),
        (lambda: Calls(lambda x: torch.fft.fft(x).real), "no such operation"),
        (lambda: nn.Linear(8, 2).double(), "expected float32"),
    ],
)
def test_what_it_cannot_do_is_an_error(make, cause):
    with pytest.raises(wgnn.Error, match=cause):
        wgnn.compile(make(), "cpu")(DATA.x)
