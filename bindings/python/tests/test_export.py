import collections
import json
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
import wgnn
from checks import Calls, answer, assert_same, description, trained
from models import MODELS, OwnGCN, Residual, Tutorial, arguments_for, batch_of, graph, mlp, typed_graph
from safetensors import safe_open
from safetensors.torch import save_file
from torch import nn
from torch_geometric.data import Data

pytestmark = pytest.mark.filterwarnings("error:.*(reads|passed over):UserWarning")


def layer_types(path):
    return [layer["type"] for layer in description(path)["layers"]]


@pytest.mark.parametrize("name", MODELS)
def test_an_exported_model_gives_pytorchs_answer_on_another_graph(name, path):
    make, names = MODELS[name]
    example, other = arguments_for(names, 60, 1), arguments_for(names, 150, 2)
    model = trained(make, example)
    wgnn.export(model, example, path)
    assert model.training
    expected = answer(model, *other)
    for device in ("cpu", "gpu", "reference"):
        session = wgnn.Session(path, device)
        assert_same(session.run(*other), expected)
        assert session.check() <= 1e-4


def test_tensors_and_data_serve_alike(path):
    data, other = batch_of([9, 12], 1), batch_of([20], 2)
    model = trained(Residual, (data.x, data.edge_index, data.batch))
    expected = answer(model, other.x, other.edge_index, other.batch)
    for example in (data, {"batch": data.batch, "x": data.x, "edge_index": data.edge_index}):
        wgnn.export(model, example, path)
        session = wgnn.Session(path.read_bytes())
        assert_same(session.run(other), expected)
        assert_same(
            session.run(x=other.x.double().numpy(), edge_index=other.edge_index.int(), batch=other.batch.tolist()),
            expected,
        )
        assert_same(session.run(session.graph(other)), expected)


def test_a_typed_graph_is_an_example_too(path):
    data, other = typed_graph(30, 1), typed_graph(11, 2)
    model = trained(MODELS["converted_to_types"][0], (data.x_dict, data.edge_index_dict))
    wgnn.export(model, data, path)
    assert_same(wgnn.Session(path).run(other), answer(model, other.x_dict, other.edge_index_dict))


def test_stock_layers_keep_their_names_and_an_own_layer_is_fused(path):
    data = graph(40, 1)
    wgnn.export(Tutorial(), data, path)
    assert layer_types(path) == ["GCNConv", "ReLU", "Dropout", "GCNConv", "LogSoftmax"]
    with safe_open(path, "numpy") as file:
        assert set(file.keys()) == {*Tutorial().state_dict(), "wgnn.sample"}
    wgnn.export(OwnGCN(), data, path)
    assert layer_types(path).count("Scatter") == 1


def test_a_model_with_a_table_of_nodes_takes_other_edges(path):
    class Recommender(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.conv, self.featureless = nn.Embedding(500, 4), pyg.LGConv(), pyg.RGCNConv(500, 4, 3)

        def forward(self, edge_index, edge_type):
            hops = [
                self.table.weight,
                self.conv(self.table.weight, edge_index),
                self.featureless(None, edge_index, edge_type),
            ]
            return torch.stack(hops).mean(dim=0)

    model, data, other = Recommender(), graph(400, 1), graph(100, 2)
    wgnn.export(model, (data.edge_index, data.edge_type), path)
    session = wgnn.Session(path)
    assert_same(session.run(other), answer(model, other.edge_index, other.edge_type))
    assert session.check() <= 1e-4


def test_point_clouds(point_searches, path):
    class Clouds(nn.Module):
        def __init__(self):
            super().__init__()
            self.dynamic, self.local = pyg.DynamicEdgeConv(mlp(6, 8, 8), k=4), pyg.PointNetConv(mlp(11, 8, 8))
            self.last = pyg.GCNConv(8, 3)

        def forward(self, data):
            x = self.dynamic(data.pos, data.batch)
            x = self.local(x, data.pos, pyg.radius_graph(data.pos, 1.2, data.batch, max_num_neighbors=100))
            return pyg.global_max_pool(self.last(x, pyg.knn_graph(x, 3, data.batch)), data.batch)

    model, (data, other) = (
        Clouds(),
        (Data(pos=both.pos, batch=both.batch) for both in (batch_of([30, 20], 1), batch_of([9, 40, 25], 2))),
    )
    wgnn.export(model, data, path)
    for device in ("cpu", "gpu"):
        assert_same(wgnn.Session(path, device).run(pos=other.pos, batch=other.batch), answer(model, other))


def test_what_the_output_does_not_depend_on_may_be_anything(path):
    data = graph(20, 1)
    wgnn.export(Calls(lambda x: [x.sort().values, x.relu()][1]), (data.x,), path)
    assert layer_types(path) == ["ReLU"]


def test_the_sample_is_small_optional_and_can_fail(path):
    data = graph(5000, 1)
    wgnn.export(Tutorial(), data, path)
    assert path.stat().st_size < 10_000
    damaged = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(damaged[:8], "little")
    start += json.loads(damaged[8:start])["conv2.bias"]["data_offsets"][0]
    damaged[start : start + 4] = np.float32(0.01).tobytes()
    with pytest.raises(wgnn.Error, match="differs from PyTorch's"):
        wgnn.Session(damaged).check()
    wgnn.export(Tutorial(), data, path, sample=False)
    with pytest.raises(wgnn.InputError, match="holds no sample"):
        wgnn.Session(path).check()


def test_a_weight_that_is_never_read_is_reported(path):
    model = Tutorial()
    model.forgotten = nn.Linear(2, 2, bias=False)
    with pytest.warns(UserWarning, match="never reads these weights.*forgotten.weight"):
        wgnn.export(model, graph(20, 1), path)


def test_an_input_that_would_be_ignored_is_refused(path):
    class Pooled(nn.Module):
        def forward(self, x, batch=None, scale=1.0):
            return pyg.global_mean_pool(x, batch) * scale

    data = batch_of([5, 6], 1)
    wgnn.export(Pooled(), {"x": data.x, "scale": 2.0}, path)
    session = wgnn.Session(path)
    assert_same(session.run(data.x, 2.0), data.x.mean(0, keepdim=True) * 2)
    for call, cause in [
        (lambda: session.run(x=data.x, edge_weight=data.edge_weight), "exported without `edge_weight`"),
        (lambda: session.run(data), "would mix these graphs"),
        (lambda: session.run(data.x, scale=3.0), "exported for scale=2.0"),
        (lambda: session.run(data.x, scale=None), "exported for scale=2.0"),
        (lambda: session.run(), "reads x"),
    ]:
        with pytest.raises(wgnn.InputError, match=cause):
            call()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_precision(dtype, path):
    model, data = Tutorial().to(dtype), graph(20, 1)
    wgnn.export(model, data, path)
    assert_same(wgnn.Session(path).run(data), answer(model.float(), data))


def test_running_needs_no_pytorch(path):
    wgnn.export(Tutorial(), graph(20, 1), path)
    script = "import sys, wgnn; wgnn.Session(sys.argv[1]).check(); assert not {'torch', 'scipy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_the_readmes_code_runs(fixtures, tmp_path, monkeypatch):
    code = (fixtures.parents[1] / "README.md").read_text().split("```python")[1].split("```")[0]
    model, data = pyg.GCNConv(8, 3), graph(20, 1)
    monkeypatch.chdir(tmp_path)
    exec(code, scope := {"wgnn": wgnn, "model": model, "x": data.x, "edge_index": data.edge_index})
    assert_same(scope["logits"], answer(model, data.x, data.edge_index))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = pyg.GATConv(4, 4), nn.BatchNorm1d(4)
        self.register_buffer("scale", torch.rand(4))

    def forward(self, x, edge_index):
        h = self.norm(self.conv(x, edge_index)) * self.scale.exp()
        return collections.namedtuple("Result", "rows again total")(h, h, (h.sum(1), None))


def test_an_exported_file_takes_another_state_dict_or_says_why_not(path, tmp_path):
    model, arguments = Scaled(), (torch.randn(20, 4), torch.randint(20, (2, 60)))
    wgnn.export(model, arguments, path)
    session = wgnn.Session(path, "cpu")
    assert [own.name for own in session.outputs] == ["rows", "again", "output_2.0"] and session.check() < 1e-4
    model.train()(*arguments)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += torch.randn_like(parameter)
    state = model.state_dict()
    save_file(state, tmp_path / "later.safetensors")
    for weights in (state, tmp_path / "later.safetensors"):
        assert_same(wgnn.Session(path, "cpu", weights=weights).run(*arguments), answer(model, *arguments))
    with pytest.raises(wgnn.InputError, match="`conv.bias` is missing; `other` is unexpected"):
        wgnn.Session(path, weights={name.replace("conv.bias", "other"): own for name, own in state.items()})
    with pytest.raises(wgnn.InputError, match="`scale` is a buffer.*export again"):
        wgnn.Session(path, weights=state | {"scale": torch.ones(4)})
