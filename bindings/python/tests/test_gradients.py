"""Gradients of exported models, and the models that must not be given any."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
import wgnn
from checks import answer, assert_same, description, trained
from models import MODELS, arguments_for, graph
from test_training import assert_trains_alike
from torch import nn
from torch_geometric.utils import dropout_edge


class Parts(nn.Module):
    """Its `forward` is a function of itself, `x` and `edge_index`."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function, self.a, self.b = function, nn.Linear(8, 8), nn.Linear(8, 8)
        self.w, self.scale = nn.Parameter(torch.randn(8, 8)), nn.Parameter(torch.tensor(0.7))
        self.zeros, self.conv, self.norm = nn.Parameter(torch.zeros(8)), pyg.GCNConv(8, 8), nn.BatchNorm1d(8)
        self.register_buffer("mean", torch.randn(8))

    def forward(self, x, edge_index):
        return self.function(self, x, edge_index)


def without_gradients(function, *arguments):
    with torch.no_grad():
        return function(*arguments)


def tied(model):
    model.b.weight = model.a.weight
    return model


def frozen(model):
    model.a.weight.requires_grad = False
    return model


pytestmark = pytest.mark.filterwarnings("ignore:`forward` never reads")


def assert_gradients(model, arguments, path, by_inputs, output=None):
    """`arguments` are by name."""
    arguments = {name: own.clone().requires_grad_(name in by_inputs) for name, own in arguments.items()}
    result = model.eval()(*arguments.values())
    result = result if output is None else result[output]
    upstream = torch.randn(result.shape)
    parameters = {name: own for name, own in model.named_parameters() if own.requires_grad}
    leaves = parameters | {name: arguments[name] for name in by_inputs}
    expected = torch.autograd.grad(result, list(leaves.values()), upstream, materialize_grads=True)
    largest = max(float(own.abs().max()) for own in expected)
    assert largest > 0
    for device in ("cpu", "gpu"):
        found = wgnn.Differentiator(path, device, by_inputs=by_inputs, output=output).run(
            *arguments.values(), upstream=upstream
        )
        assert_same(found.output, result.detach())
        assert list(found.weights | found.inputs) == list(leaves)
        for (name, actual), own in zip((found.weights | found.inputs).items(), expected, strict=True):
            assert actual.shape == own.shape
            np.testing.assert_allclose(actual, own, rtol=1e-4, atol=1e-5 * largest, err_msg=f"{name} on {device}")


@pytest.mark.parametrize(
    "name, by_inputs, output",
    [
        ("Residual", ["x"], None),
        ("sequential", ["x"], None),
        ("stock_gcn", ["x", "edge_weight"], None),
        ("stock_gin", ["x"], None),
        ("OwnAttention", ["x"], None),
        ("Equivariant", ["pos", "edge_attr"], 1),
        ("VirtualNode", [], 1),
        ("Relations", [], None),
    ],
)
def test_gradients_are_autograds_on_another_graph(name, by_inputs, output, path):
    make, names = MODELS[name]
    example = arguments_for(names, 30, 1)
    wgnn.export(model := trained(make, example), example, path)
    assert_gradients(model, dict(zip(names, arguments_for(names, 70, 2), strict=True)), path, by_inputs, output)


RIGHT = {
    "a transposed weight": Parts(lambda m, x, _: m.a(x) @ m.w),
    "parts of a weight": Parts(lambda m, x, _: (x @ m.w[:, :3]).sin() * F.linear(x[:, :4], m.w[:3, 4:], m.zeros[:3])),
    "slices of rows": Parts(lambda m, x, _: m.a(torch.stack([x, x.cos()], 1))),
    "expanded": Parts(lambda m, x, _: x + m.zeros.exp().expand(len(x), 8) * (m.zeros * 0 + 1)[0]),
    "einsum": Parts(lambda m, x, _: torch.einsum("nhc,hc->nh", x.view(-1, 2, 4), m.w[:2, :4])),
    "tied weights": tied(Parts(lambda m, x, _: m.b(m.a(x).tanh()))),
    "a frozen weight": frozen(Parts(lambda m, x, _: m.b(m.a(x)))),
    "detach": Parts(lambda m, x, _: m.b(x) * m.a(x).detach() + x.data.sin()),
    "no_grad": Parts(lambda m, x, e: m.b(x) * without_gradients(m.conv, m.a(x), e)),
    "a length of zero": Parts(lambda m, x, e: (m.a(x)[e[0]] - m.a(x)[e[0]] + m.zeros).norm(dim=1) + x[e[1], 0]),
}


@pytest.mark.parametrize("name", RIGHT)
def test_parameters_are_followed_through_what_inference_would_fold(name, path):
    model, data, other = RIGHT[name], graph(12, 1), graph(20, 2)
    wgnn.export(model, data, path)
    assert_gradients(model, {"x": other.x, "edge_index": other.edge_index}, path, ["x"])
    torch.testing.assert_close(wgnn.state_dict(path), dict(model.state_dict()), rtol=0, atol=0)


def test_forces(path):
    class Springs(nn.Module):
        def forward(self, places, edge_index):
            return ((places[edge_index[0]] - places[edge_index[1]]).norm(dim=1) - 1).square().sum()

    data = graph(20, 1)
    wgnn.export(Springs(), (data.pos, data.edge_index), path)
    energy = Springs()(data.pos.requires_grad_(), data.edge_index)
    energy.backward()
    field = wgnn.Differentiator(path, by_weights=False, by_inputs="places")
    found = field.run(data.pos, data.edge_index)
    assert_same((found.output, found.inputs, found.weights), (energy.detach(), {"places": data.pos.grad}, {}))
    for call, cause in [
        (lambda: field.run(data.pos, data.edge_index, upstream=[1, 2]), "upstream: expected"),
        (lambda: wgnn.Differentiator(path, by_inputs=["x"]), "reads edge_index, places, and not `x`"),
        (lambda: wgnn.Differentiator(path, output=1), "output: expected None"),
    ]:
        with pytest.raises(wgnn.InputError, match=cause):
            call()


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, upstream):
        return -upstream


def averaging(model, x, _):
    if model.training:
        model.mean.lerp_(x.mean(0), 0.1)
    return model.a(x)


def with_a_resting_norm(model):
    model.norm.eval()
    return model


def with_a_hook(model):
    model.a.weight.register_hook(torch.neg)
    return model


def negated_backwards(x):
    if x.grad_fn is not None:
        x.grad_fn.register_prehook(lambda upstream: (-upstream[0],))
    return x


WRONG = {
    "random numbers only for dropout": Parts(lambda m, x, _: m.a(x + torch.randn_like(x) if m.training else x)),
    "outside torch": Parts(lambda m, x, _: x if m.training and random.random() < 1e-9 else m.a(x)),
    "something else in training mode": Parts(lambda m, x, _: m.a(x) if m.training else m.a(x).clamp(max=1000)),
    "changes `mean`": Parts(averaging),
    "only plain dropout": Parts(lambda m, x, _: F.alpha_dropout(m.a(x), training=m.training)),
    "`w` is used in two forms": Parts(lambda m, x, _: x @ m.w @ m.w.T),
    "`item`.*without its gradient": Parts(lambda m, x, _: x * m.scale.item()),
    "`detach`.*without its gradient": Parts(lambda m, x, _: m.a(x) * m.a.bias.detach()),
    "has a hook": with_a_hook(Parts(lambda m, x, _: m.a(x))),
    "own `backward`": Parts(lambda m, x, _: Reversed.apply(m.a(x))),
    "differs from PyTorch's": Parts(lambda m, x, _: negated_backwards(m.a(x))),
}


@pytest.mark.parametrize("cause", WRONG)
def test_a_model_that_would_be_trained_wrongly_only_runs(cause, path):
    model, data = WRONG[cause], graph(12, 1)
    wgnn.export(model, data, path)
    assert_same(wgnn.Session(path, "cpu").run(data), answer(model, data.x, data.edge_index))
    with pytest.raises(wgnn.InputError, match=cause):
        wgnn.Trainer(path, data, "cpu")


def test_weights_that_are_computed_from_parameters_have_gradients(path):
    model, data = Parts(lambda m, x, _: x @ (m.w @ m.w).tanh()), graph(12, 1)
    wgnn.export(model, data, path)
    assert_gradients(model, {"x": data.x, "edge_index": data.edge_index}, path, ["x"])


def test_a_resting_norm_keeps_its_statistics_in_training():
    model, data = with_a_resting_norm(Parts(lambda m, x, _: m.a(m.norm(x)))), graph(12, 1)
    data.y, data.train_mask = torch.randn(12, 8), torch.ones(12, dtype=torch.bool)
    assert_trains_alike(
        model,
        wgnn.Trainer(model, data, "cpu", epochs=3, lr=0.01),
        torch.optim.Adam(model.parameters(), 0.01),
        lambda: F.mse_loss(with_a_resting_norm(model)(data.x, None), data.y),
    )


def test_dropout_edge_acts_in_training_alone(path):
    model, data = Parts(lambda m, x, e: m.conv(x, dropout_edge(e, training=m.training)[0])), graph(12, 1)
    data.y, data.train_mask = torch.randn(12, 8), torch.ones(12, dtype=torch.bool)
    wgnn.export(model, data, path)
    assert_same(wgnn.Session(path, "cpu").run(data), answer(model, data.x, data.edge_index))
    # The weights hardly move, so only other edges can change the loss.
    losses = [epoch["loss"] for epoch in wgnn.Trainer(path, data, "cpu", epochs=4, lr=1e-12)]
    assert len({round(own, 4) for own in losses}) == 4


def test_inputs_have_gradients_without_the_weights_unless_backward_is_the_models_own(path):
    model, data = Parts(lambda m, x, _: (x @ m.w @ m.w.T) * x.detach()), graph(12, 1)
    wgnn.export(model, data, path)
    model(data.x.requires_grad_(), None).sum().backward()
    assert_same(wgnn.Differentiator(path, "cpu", by_weights=False, by_inputs="x").run(data).inputs["x"], data.x.grad)
    wgnn.export(Parts(lambda m, x, _: Reversed.apply(x)), data, path)
    with pytest.raises(wgnn.InputError, match="own `backward`"):
        wgnn.Differentiator(path, "cpu", by_weights=False, by_inputs="x")


def test_dropout_is_written_wherever_training_has_it(path):
    def forward(m, x, edge_index):
        x = m.drop(x) + m.drop(x) + F.dropout(x, 0.2, training=False)
        return m.steps(m.gat(F.dropout(x, 0.3) if m.training else x, edge_index), edge_index)

    model = Parts(forward).eval()
    model.drop, model.gat, model.steps = nn.Dropout(0.1), pyg.GAT(8, 8, 2, dropout=0.4), pyg.APPNP(2, 0.1, 0.6)
    before = torch.get_rng_state()
    with torch.inference_mode():
        wgnn.export(model, graph(12, 1), path)
    chances = [(layer["type"], layer.get("p", layer.get("dropout"))) for layer in description(path)["layers"]]
    assert [own for own in chances if own[1]] == [
        *[("Dropout", 0.1), ("Dropout", 0.1), ("Dropout", 0.3)],
        *[("GATConv", 0.4), ("Dropout", 0.4), ("GATConv", 0.4), ("APPNP", 0.6)],
    ]
    assert torch.equal(before, torch.get_rng_state())
