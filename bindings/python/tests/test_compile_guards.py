"""`wgnn.compile` of models that read values from outside their arguments and modules."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import wgnn
from models import graph
from torch import nn
from torch_geometric.utils import degree, softmax
from wgnn._compile.guards import Guards, Reads

DATA = graph(12, 1)
SCALE, UNREAD, SETTINGS = 1.0, 0, {"scale": 1.0, "epoch": 0}


class Config:
    def __init__(self):
        self.inner, self.steps = SimpleNamespace(scale=1.0), 0


def test_it_follows_each_value_that_forward_reads_and_no_other(monkeypatch):
    enclosed = 1.0

    class Scaled(nn.Module):
        shared = 1.0

        def __init__(self):
            super().__init__()
            self.config, self.array, self.held = Config(), np.ones(2), DATA.clone()

        def forward(self, x):
            if x.dim() == 3:
                return UNREAD + self.config.steps
            scale = SCALE * SETTINGS["scale"] * enclosed * self.shared * self.config.inner.scale
            return x * scale * float(self.array[1]) + self.held.x[0]

    model = Scaled()
    fast = wgnn.compile(model, "cpu")

    def traces_after_a_call():
        torch.testing.assert_close(fast(DATA.x), model(DATA.x))
        return sum(map(len, fast._traces.values()))

    assert traces_after_a_call() == 1
    monkeypatch.setitem(globals(), "UNREAD", 1)
    monkeypatch.setitem(SETTINGS, "epoch", 1)
    model.config.steps = 1
    assert traces_after_a_call() == 1
    changes = [
        lambda: monkeypatch.setitem(globals(), "SCALE", 2.0),
        lambda: monkeypatch.setitem(SETTINGS, "scale", 3.0),
        lambda: setattr(Scaled, "shared", 0.5),
        lambda: setattr(model.config.inner, "scale", 1.5),
        lambda: model.array.fill(0.25),
        lambda: model.held.x.add_(1),
    ]
    for count, change in enumerate(changes, 2):
        change()
        assert traces_after_a_call() == count
    enclosed = 4.0
    assert traces_after_a_call() == 8


def test_it_follows_computed_names_absent_keys_sets_and_bound_objects():
    class Schedule(SimpleNamespace):
        def now(self):
            return self.value

    weights, options, kinds, held = {"a": 1.0, "b": 1.0}, {"a": 1.0}, set(), DATA.clone()
    by_name, by_default, now = SimpleNamespace(w1=1.0), SimpleNamespace(), Schedule(value=1.0).now

    def forward():
        scale = weights["a"] * sum(weights.values()) * options["a"] * options.get("b", 1.0) * now()
        return held.x * scale * getattr(by_name, f"w{1 + len(kinds)}") * getattr(by_default, "scale", 1.0)

    with (reads := Reads()).recording():
        forward()
    changes = [
        ("weights.b", lambda: weights.update(b=2.0)),
        ("options.b", lambda: options.update(b=2.0)),
        ("by_name.w1", lambda: setattr(by_name, "w1", 2.0)),
        ("by_default.scale", lambda: setattr(by_default, "scale", 2.0)),
        ("kinds", lambda: kinds.add("user")),
        ("now.__self__.value", lambda: setattr(now.__self__, "value", 2.0)),
        (None, lambda: (options.update(epoch=1), setattr(by_default, "epoch", 1), held.pos.add_(1))),
    ]
    for name, change in changes:
        guards = Guards(nn.Module(), reads)
        change()
        assert guards.changed() == name


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, other):
        return self.function(x, other)


def test_what_a_trace_cannot_see_is_refused(tmp_path):
    x, model = DATA.x, Of(lambda x, y: x if x is y else x + y)
    (fast := wgnn.compile(model, "cpu"))(x, x + 1)
    for refused in (lambda: fast(x, x), lambda: wgnn.export(model, (x, x), tmp_path / "model.safetensors")):
        with pytest.raises(wgnn.ExportError, match="the same tensor"):
            refused()
    with pytest.raises(wgnn.ExportError, match="requires_grad"):
        wgnn.compile(Of(lambda x, y: x + y * x.requires_grad), "cpu")(x.clone().requires_grad_(), x)
    with pytest.raises(wgnn.ExportError, match="outside torch"):
        wgnn.compile(Of(lambda x, y: x if random.random() < 1e-9 else x + y), "cpu")(x, x + 1)


def test_a_forward_that_changes_its_guards_is_refused():
    kept, generator = {}, np.random.default_rng(0)
    functions = {
        "kept.x": lambda x, y: kept.update(x=x * 2) or x + y,
        "generator": lambda x, y: x if generator.random() < 1e-9 else x + y,
    }
    for name, function in functions.items():
        with pytest.raises(wgnn.ExportError, match=f"changes `{name}`"):
            wgnn.compile(Of(function), "cpu")(DATA.x, DATA.x + 1)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, edges: x[edges[0]].log() / degree(edges[0], len(x))[edges[0], None],
        lambda x, edges: softmax(x[edges[0]], edges[0], num_nodes=len(x)),
    ],
)
def test_a_node_without_edges_has_no_part_in_a_gradient(function):
    x, edges = torch.tensor([[1.0], [2.0], [3.0], [0.0]], requires_grad=True), torch.tensor([[0, 1, 1], [1, 0, 2]])
    models = wgnn.compile(Of(function), "cpu"), Of(function)
    torch.testing.assert_close(*(torch.autograd.grad(own(x, edges).sin().sum(), x) for own in models))
