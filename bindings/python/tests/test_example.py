"""Nothing of the example stays in an exported model: its precision, its values, its arguments or its edge types."""

import io
import json

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, answer, assert_same, description, trained
from models import METADATA, MODELS, arguments_for, batch_of, graph, typed_graph
from safetensors import safe_open
from torch import nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

pytestmark = pytest.mark.filterwarnings("error:.*no sample", "ignore:.*passed over")

NOW = 1.7e9


def ages(t, edge_index):
    return (t[edge_index[0]] - t[edge_index[1]]).float()


def times(start, span, count=20):
    return start + span * torch.rand(count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def test_doubles_are_compared_as_they_were_given(path):
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("start", torch.tensor(NOW + 60, dtype=torch.float64))

        def forward(self, t):
            return t - self.start

    edge_index = graph(20, 1).edge_index
    with pytest.raises(wgnn.ExportError, match="t: column 0: values near 17.* differ by"):
        wgnn.export(Calls(ages), (times(NOW, 100), edge_index), path)
    # f32 holds each of these columns well enough, but not the difference between them.
    spans = torch.stack([times(0, 1e7), times(0, 1e7) + 0.3], dim=1)
    with pytest.raises(wgnn.ExportError, match="on the example .* differs .* float64"):
        wgnn.export(Calls(lambda t: t[:, 1] - t[:, 0]), (spans,), path)
    with pytest.raises(wgnn.ExportError, match="on the example .* differs .* float64"):
        wgnn.export(Shifted(), (NOW + 128 * torch.arange(20, dtype=torch.float64),), path)
    assert not path.exists()


def test_doubles_are_checked_when_the_model_runs(path):
    edge_index = graph(20, 1).edge_index
    wgnn.export(Calls(ages), (times(0, 10), edge_index), path)
    session = wgnn.Session(path, "cpu")
    assert_same(session.run(times(5, 100), edge_index), ages(times(5, 100), edge_index))
    for t in (times(NOW, 100), times(NOW, 100).numpy(), times(NOW, 100).tolist()):
        with pytest.raises(wgnn.InputError, match="subtract an offset"):
            session.run(t, edge_index)


def test_doubles_that_differ_from_another_column_by_little_are_refused(path):
    def duration(start, end):
        return (end - start).float()

    start = times(NOW, 1e8)
    wgnn.export(Calls(duration), (times(0, 10), times(5, 10)), path)
    session = wgnn.Session(path, "cpu")
    for early in start, times(NOW, 0):
        with pytest.raises(
            wgnn.InputError, match=r"column 0 of `start` and column 0 of `end` differ by about 3.0e\+01"
        ):
            session.run(early, early + 30)
    for end in start, start + 1e7:
        assert_same(session.run(start, end), duration(start, end))
    wgnn.export(Calls(lambda t: t[:, 2] - t[:, 0]), (torch.rand(20, 3),), path)
    with pytest.raises(wgnn.InputError, match="column 0 of `t` and column 2 of `t`"):
        wgnn.Session(path, "cpu").run(torch.stack([start, start / 2, start + 30], dim=1))


def clamps_output(*arguments):
    return arguments[-1].clamp(max=50)


def clamps_input(_, inputs):
    return (inputs[0].clamp(max=50),)


def replaces_a_part(conv):
    conv.lin_l = nn.Sequential(conv.lin_l, nn.Hardtanh(-1e9, 50))


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (pyg.GCNConv, lambda conv: conv.register_message_forward_hook(clamps_output)),
        (pyg.GATConv, lambda conv: conv.register_aggregate_forward_hook(clamps_output)),
        (pyg.GraphConv, lambda conv: conv.register_propagate_forward_hook(clamps_output)),
        (pyg.SAGEConv, lambda conv: conv.register_forward_hook(clamps_output)),
        (pyg.SAGEConv, lambda conv: conv.lin_l.register_forward_hook(clamps_output)),
        (pyg.SAGEConv, lambda conv: conv.lin_r.register_forward_pre_hook(clamps_input)),
        (pyg.SAGEConv, lambda conv: conv.aggr_module.register_forward_hook(clamps_output)),
        (pyg.SAGEConv, lambda conv: setattr(conv, "message", lambda x_j: x_j.clamp(max=50))),
        (pyg.SAGEConv, replaces_a_part),
    ],
)
def test_a_change_to_a_stock_layer_is_exported_though_the_example_does_not_show_it(kind, change, path):
    torch.manual_seed(0)
    conv, data, other = kind(8, 4), graph(20, 1), graph(30, 2)
    unchanged = answer(conv, other.x * 500, other.edge_index)
    change(conv)
    wgnn.export(conv, (data.x, data.edge_index), path)
    expected = answer(conv, other.x * 500, other.edge_index)
    assert not torch.allclose(expected, unchanged)
    np.testing.assert_allclose(wgnn.Session(path, "cpu").run(other.x * 500, other.edge_index), expected, 1e-4, 1e-2)


def test_a_hook_in_a_layer_that_cannot_be_traced_is_named(path):
    data, conv = graph(20, 1), pyg.GCNConv(8, 4)
    conv.register_message_forward_hook(lambda *given: torch.fft.fft(given[-1]).real)
    with pytest.raises(wgnn.ExportError, match="GCNConv.* has a hook"):
        wgnn.export(conv, (data.x, data.edge_index), path)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, edge_index: scatter(x[edge_index[0]] > 2, edge_index[1], dim_size=len(x)).float(),
        lambda x, edge_index: (x > 2).index_add(0, edge_index[1], x[edge_index[0]] > 2).float(),
        lambda x, edge_index: scatter((x[edge_index[0]] > 2).long(), edge_index[1], dim_size=len(x)),
    ],
)
def test_truth_values_are_scattered_as_torch_does(function, path):
    data, other = graph(20, 1), graph(30, 2)
    wgnn.export(Calls(function), (data.x / 10, data.edge_index), path)
    assert_same(wgnn.Session(path, "cpu").run(other.x * 5, other.edge_index), function(other.x * 5, other.edge_index))


@pytest.mark.parametrize(
    ("function", "dtype", "cause"),
    [
        (lambda z, batch: scatter(z, batch), torch.uint8, "wraps around"),
        (lambda z, batch: z + z, torch.uint8, "wraps around"),
        (lambda z, batch: z & z, torch.int64, "an integer's bits"),
        (
            lambda z, batch: z.new_zeros(2).scatter_reduce(0, batch, z, "mean", include_self=False),
            torch.int64,
            "averages",
        ),
    ],
)
def test_integer_arithmetic_that_floats_would_not_repeat_is_refused(function, dtype, cause, path):
    with pytest.raises(wgnn.ExportError, match=f"{cause}.*\n"):
        wgnn.export(Calls(function), (torch.ones(4, dtype=dtype), torch.tensor([0, 0, 1, 1])), path)


def test_an_argument_that_the_example_left_out_is_not_dropped(path):
    model, data = pyg.GCN(8, 4, 2), batch_of([9, 11], 1)
    for example in (
        (data.x, data.edge_index),
        (data.x, data.edge_index, None),
        {"x": data.x, "edge_index": data.edge_index},
    ):
        wgnn.export(model, example, path)
        with pytest.raises(wgnn.InputError, match="exported without `edge_weight`"):
            wgnn.Session(path, "cpu").run(data)
    # This model takes `batch` and `edge_attr` too, and uses neither.
    del data.edge_weight
    assert_same(wgnn.Session(path, "cpu").run(data), answer(model, data.x, data.edge_index))


def test_an_argument_that_kwargs_would_hand_on_is_not_dropped(path):
    class HandsOn(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = pyg.GCNConv(8, 4)

        def forward(self, x, edge_index, **kwargs):
            return self.conv(x, edge_index, **kwargs)

    data, typed = graph(20, 1), typed_graph(20, 1)
    by_weight = pyg.HeteroConv({edges: pyg.GraphConv((-1, -1), 8) for edges in METADATA[1]})
    by_weight(typed.x_dict, typed.edge_index_dict)
    for model, example, other in (
        (HandsOn(), (data.x, data.edge_index), data),
        (by_weight, (typed.x_dict, typed.edge_index_dict), with_edge_values(typed, "edge_weight")),
    ):
        wgnn.export(model, example, path)
        with pytest.raises(wgnn.InputError, match="exported without `edge_weight"):
            wgnn.Session(path, "cpu").run(other)
    # Without `edge_dim` this layer takes `edge_attr` and does not use it.
    convs = {edges: pyg.GATConv((-1, -1), 8, add_self_loops=False) for edges in METADATA[1]}
    model = trained(lambda: pyg.HeteroConv(convs), example)
    wgnn.export(model, example, path)
    assert_same(wgnn.Session(path, "cpu").run(with_edge_values(typed, "edge_attr")), answer(model, *example))


def with_edge_values(data, name):
    data = data.clone()
    for store in data.edge_stores:
        store[name] = torch.rand(store.num_edges)
    return data


def test_a_model_from_to_hetero_prints_nothing_and_takes_what_it_does_not_use(path, capfd):
    data = typed_graph(20, 1)
    example = data.x_dict, data.edge_index_dict
    model = trained(lambda: pyg.to_hetero(pyg.GraphSAGE(-1, 4, 1), METADATA), example)
    wgnn.export(model, example, path)
    assert_same(wgnn.Session(path, "cpu").run(with_edge_values(data, "edge_weight")), answer(model, *example))
    with pytest.raises(wgnn.ExportError, match="the model itself fails on the example"):
        wgnn.export(model, (data["paper"].x, data.edge_index_dict), path)
    assert capfd.readouterr() == ("", "")


def contents(path):
    with safe_open(path, "numpy") as file:
        tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()
    sample = np.load(io.BytesIO(tensors.pop("wgnn.sample").tobytes()))
    return {name: array.tolist() for name, array in (tensors | dict(sample)).items()}, metadata


@pytest.mark.parametrize("name", ["Tutorial", "Molecules", "Relations", "ByType"])
def test_the_file_is_the_same_whatever_the_example(name, path):
    make, names = MODELS[name]
    model, files = trained(make, arguments_for(names, 60, 1)), []
    for size, seed in ((60, 1), (90, 2)):
        wgnn.export(model, arguments_for(names, size, seed), path)
        files.append(contents(path))
    assert files[0] == files[1]


def test_texts_in_a_data_are_not_stored(path):
    data = graph(20, 1).update({"patients": ["Ada", "Grace"]})
    wgnn.export(Calls(lambda data: -data.to_dict()["x"]), data, path)
    assert "Grace" not in json.dumps(contents(path))
    assert_same(wgnn.Session(path, "cpu").run(data), -data.x)
    with pytest.raises(wgnn.InputError, match="the example's `patients`"):
        wgnn.Session(path, "cpu").run(data.update({"patients": ["Alan"]}))


def test_a_sample_suits_a_model_that_takes_only_some_values(path):
    wgnn.export(Calls(lambda x: x.log()), (graph(20, 1).x.exp(),), path)
    assert wgnn.Session(path, "cpu").check() <= 1e-4
    with pytest.warns(UserWarning, match="no sample: PyTorch's answer on a random graph is not finite"):
        wgnn.export(Calls(lambda x: (x - 50).log()), (graph(20, 1).x + 99,), path)


class Smooths(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lin, self.smoothed = pyg.LGConv(), nn.Linear(8, 2), None

    def forward(self, x, edge_index):
        if self.smoothed is None:
            self.smoothed = self.conv(x, edge_index)
        return self.lin(self.smoothed)


@pytest.mark.parametrize("has_run", [False, True])
def test_a_cache_of_the_models_own_is_not_stored(has_run, path):
    model, data, other = Smooths(), graph(20, 1), graph(20, 2)
    if has_run:
        model(data.x, data.edge_index)
    wgnn.export(model, data, path)
    assert "Embedding" not in [layer["type"] for layer in description(path)["layers"]]
    model.smoothed = None
    assert_same(wgnn.Session(path, "cpu").run(other), answer(model, other.x, other.edge_index))


def test_a_model_that_holds_the_example_or_a_state_is_refused(path):
    class Remembers(nn.Module):
        last = None

        def forward(self, x):
            self.last = x if self.last is None else x + self.last
            return -self.last

    data, conv = graph(20, 1), pyg.LGConv()
    with pytest.raises(wgnn.ExportError, match="holds the example's `x`"):
        wgnn.export(Calls(lambda x, edge_index: conv(data.x, edge_index)), data, path)
    with pytest.raises(wgnn.ExportError, match="runs a second time"):
        wgnn.export(Remembers(), (data.x,), path)


def test_weights_that_are_never_used_may_be_nan(path):
    data, conv = graph(20, 1), pyg.RGATConv(8, 2, 3)
    conv.l2.data.fill_(torch.nan)
    conv.w.data.fill_(torch.nan)
    data = Data(x=data.x, edge_index=data.edge_index, edge_type=data.edge_type, y=(data.x[:, 0] > 0).long())
    trainer = wgnn.Trainer(conv, data, "cpu", epochs=20).fit()
    assert trainer.history()[-1]["loss"] < trainer.history()[0]["loss"]
    conv.load_state_dict(trainer.state_dict())


def by_type(aggr):
    return pyg.HeteroConv({edges: pyg.SAGEConv((-1, -1), 8) for edges in METADATA[1]}, aggr=aggr)


def without(data, *kinds):
    for kind in kinds:
        del data[METADATA[1][kind]]
    return data


@pytest.mark.parametrize(
    "make",
    [
        *(lambda aggr=aggr: by_type(aggr) for aggr in ("sum", "mean", "max")),
        lambda: pyg.HANConv(-1, 8, METADATA, heads=2),
        lambda: pyg.HGTConv(-1, 8, METADATA, heads=2),
        MODELS["ByType"][0],
    ],
)
def test_a_graph_may_lack_edge_types(make, path):
    data = typed_graph(20, 1)
    model = trained(make, (data.x_dict, data.edge_index_dict))
    wgnn.export(model, data, path)
    assert "untrainable" not in description(path)
    session = wgnn.Session(path, "cpu")
    # The first three leave each node type an edge type. Without the others, a type has no output.
    for kinds in [(), (0,), (2, 4), *([] if make is MODELS["ByType"][0] else [(1,), (0, 2, 4)])]:
        other = without(typed_graph(14, 2), *kinds)
        expected, actual = answer(model, other.x_dict, other.edge_index_dict), session.run(other)
        assert_same({kind: actual[kind] for kind in expected} if isinstance(actual, dict) else actual, expected)
        assert len(actual) == len(expected)


def test_training_on_a_graph_that_lacks_an_edge_type(path):
    data, other = typed_graph(20, 1), without(typed_graph(14, 2), 2)
    model = trained(lambda: pyg.HANConv(-1, 8, METADATA, heads=2), (data.x_dict, data.edge_index_dict))
    wgnn.export(model, data, path)
    model(other.x_dict, other.edge_index_dict)["paper"].sum().backward()
    gradients = wgnn.Differentiator(path, "cpu", output="paper").run(other).weights
    for name, weight in model.named_parameters():
        assert_same(gradients[name], torch.zeros_like(weight) if weight.grad is None else weight.grad)


def test_an_edge_type_is_needed_where_pyg_needs_it(path):
    data = typed_graph(20, 1)
    for make in (lambda: by_type("cat"), MODELS["converted_to_types"][0]):
        wgnn.export(trained(make, (data.x_dict, data.edge_index_dict)), data, path)
        with pytest.raises(wgnn.InputError, match="reads edge_index.author.writes.paper"):
            wgnn.Session(path, "cpu").run(without(typed_graph(9, 2), 0))


def test_an_edge_type_that_the_example_lacked_is_refused_in_any_graph(path):
    data = typed_graph(20, 1)
    wgnn.export(trained(lambda: by_type("sum"), (data.x_dict, data.edge_index_dict)), without(data, 0), path)
    with pytest.raises(wgnn.InputError, match=r"has_edges\(edge_index.author.writes.paper\) == 0"):
        wgnn.Session(path, "cpu").run(wgnn.Graph(typed_graph(9, 2)))


@pytest.mark.parametrize("has_table", [False, True])
def test_a_large_example_is_traced_on_a_part(has_table, path):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.conv = torch.nn.Parameter(torch.randn(9000, 8)), pyg.SAGEConv(8, 2)

        def forward(self, x, edge_index):
            seen.append(edge_index.numpy().size // 2 if not torch._C._is_torch_function_mode_enabled() else 0)
            return self.conv(x + self.table if has_table else x, edge_index)

    seen, model, arguments = [], Net(), (torch.randn(9000, 8), torch.randint(9000, (2, 140_000)))
    wgnn.export(model, arguments, path)
    assert 0 < max(seen) < 40_000
    assert_same(wgnn.Session(path, "cpu").run(*arguments), answer(model, *arguments))


def test_a_large_example_keeps_its_own_branch(path):
    def scaled(x):
        return x * 2 if len(x) > 100_000 else x

    wgnn.export(Calls(scaled), (x := torch.randn(140_000, 1),), path)
    assert_same(wgnn.Session(path, "cpu").run(x), x * 2)
