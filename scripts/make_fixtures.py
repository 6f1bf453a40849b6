"""Writes the test fixtures, with PyTorch Geometric's answers in float64, and trains the demo's model.

usage: make_fixtures.py WGNN

It needs torch, torch-geometric, safetensors and numpy.
"""

import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "benches"))

from fixture_models import EDGE_TYPES, MODELS, NODES, RELATIONS, TYPES, WIDTH, conv, layer  # noqa: E402
from pyg_model import Fields, Layer, Network, load_fields  # noqa: E402

FIXTURES = ROOT / "tests" / "fixtures"


def awkward_graph() -> dict[str, Any]:
    """Unsorted and repeated edges, several loops on one node, isolated nodes, a hub, and an empty graph."""
    random, nodes = np.random.default_rng(1), NODES
    scattered = random.integers(0, nodes - 4, size=(2, 150))
    hub = np.stack([random.integers(0, nodes - 4, size=140), np.full(140, 7)])
    edges = random.permutation(np.concatenate([scattered, hub, [[3, 3, 3, 9], [3, 3, 3, 9]]], axis=1), axis=1)
    return {
        "x": random.normal(size=(nodes, WIDTH)).astype(np.float32),
        "words": np.float32(random.random((nodes, 90)) < 0.03),
        "edge_index": edges,
        "edge_weight": np.float32(random.uniform(0.1, 1.0, edges.shape[1])),
        "edge_attr": random.normal(size=(edges.shape[1], 3)).astype(np.float32),
        "batch": random.choice([0, 1, 3], size=nodes),
        # One relation has no edges, and points on a grid tie in distance.
        "edge_type": random.integers(0, RELATIONS - 1, size=edges.shape[1]),
        "pos": (random.integers(-2, 3, size=(nodes, 3)) / 2).astype(np.float32),
        "atoms": random.integers(0, 5, size=(nodes, 2)),
        "graph_u": random.normal(size=(4, 2)).astype(np.float32),
        "edge_label_index": random.integers(0, nodes, size=(2, 30)),
    }


def typed_graph() -> dict[str, Any]:
    """The last edge type has no edges."""
    random, counts = np.random.default_rng(2), {"author": 11, "paper": 23, "venue": 2}
    graph: dict[str, Any] = {
        f"x.{kind}": random.normal(size=(counts[kind], width)).astype(np.float32) for kind, width in TYPES.items()
    }
    for edges, count in zip(EDGE_TYPES, [40, 60, 30, 9, 0], strict=True):
        name = ".".join(edges)
        graph[f"edge_index.{name}"] = np.stack([random.integers(0, counts[end], size=count) for end in edges[::2]])
        graph[f"edge_weight.{name}"] = random.uniform(0.1, 1.0, count).astype(np.float32)
    return graph


def save_model(network: Network, layers: list[Layer], path: Path) -> None:
    weights = {
        name: value.float().clone() if value.is_floating_point() else value
        for name, value in network.state_dict().items()
    }
    save_file(weights, path, metadata={"wgnn.model": json.dumps({"format": 1, "layers": layers})})


class LastWriteWins(torch.overrides.TorchFunctionMode):
    """Of repeated self loops PyG keeps the last, by `a[index] = b`. torch gives the overwritten ones a gradient too."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.__setitem__ and torch.is_tensor(args[1]) and args[1].dtype == torch.long:
            last = list({row: at for at, row in enumerate(args[1].tolist())}.values())
            if torch.is_tensor(args[2]) and args[2].requires_grad:
                args = (args[0], args[1][last], args[2][last])
        return function(*args, **(kwargs or {}))


def gradients(network: Network, fields: Fields) -> dict[str, torch.Tensor]:
    """Of the sum of `out[i, j] * cos(i + 2 j)`, by each parameter and each field that it depends on."""
    inputs = {name: own for name, own in fields.items() if torch.is_tensor(own) and own.is_floating_point()}
    leaves = dict(network.named_parameters()) | {f"input.{name}": own.requires_grad_() for name, own in inputs.items()}
    # A cached normalisation would hide its dependence on the edges' weights.
    for module in network.modules():
        vars(module).update({name: None for name in vars(module) if name.startswith("_cached")})
    with LastWriteWins():
        output = network(fields)
    rows, columns = (torch.arange(size, dtype=output.dtype) for size in output.shape)
    upstream = torch.cos(rows[:, None] + 2 * columns)
    found = torch.autograd.grad(output, list(leaves.values()), upstream, allow_unused=True)
    named = {name: own.float().contiguous() for name, own in zip(leaves, found, strict=True) if own is not None}
    return {name: own.reshape(len(own), -1) if name.startswith("input.") else own for name, own in named.items()}


def write_fixtures() -> None:
    np.savez_compressed(FIXTURES / "graph.npz", **awkward_graph())
    np.savez_compressed(FIXTURES / "typed.npz", **typed_graph())
    for name, layers in MODELS.items():
        fields = load_fields(FIXTURES / ("typed.npz" if name.startswith("typed") else "graph.npz"), torch.float64)
        torch.manual_seed(1)
        network = Network(layers).double().eval()
        # The first call gives lazy layers their shapes.
        network(fields)
        for key, value in network.state_dict().items():
            if value.is_floating_point():
                # No parameter stays at a default that would hide its being ignored. f32 holds each exactly.
                low, high = (0.5, 2.0) if key.endswith(("running_var", "avg_deg_lin", "avg_deg_log")) else (-0.8, 0.8)
                value.copy_(torch.empty(value.shape).uniform_(low, high))
        save_model(network, layers, FIXTURES / "models" / f"{name}.safetensors")
        np.save(FIXTURES / "models" / f"{name}.npy", network(fields).detach().float().numpy())
        save_file(gradients(network, fields), FIXTURES / "gradients" / f"{name}.safetensors")


def write_sampled() -> None:
    """A model with a sample, as `wgnn.export` stores one."""
    graph, weights = awkward_graph(), load_file(FIXTURES / "models" / "gcn.safetensors")
    rows, answer = np.arange(0, NODES, 5), np.load(FIXTURES / "models" / "gcn.npy")
    arrays = {"x": graph["x"], "edge_index": graph["edge_index"], "wgnn_rows.0": rows, "wgnn_answer.0": answer[rows]}
    np.savez_compressed(sample := io.BytesIO(), **arrays)
    weights["wgnn.sample"] = torch.frombuffer(bytearray(sample.getvalue()), dtype=torch.uint8)
    metadata = {"wgnn.model": json.dumps({"format": 1, "layers": MODELS["gcn"]}), "author's note": "kept"}
    save_file(weights, FIXTURES / "sampled.safetensors", metadata=metadata)


def train_demo(wgnn: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "planted.npz"
        subprocess.run(
            [wgnn, "convert", "planted:nodes=10000,edges=100000,classes=4,features=16,seed=2", path], check=True
        )
        fields = load_fields(path)
    torch.manual_seed(1)
    layers = [conv("GCN", 16, 32, name="conv1"), layer("ReLU"), conv("GCN", 32, 4, name="conv2")]
    network, known = Network(layers), fields["train_mask"]
    optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
    for _ in range(100):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(fields)[known], fields["y"][known]).backward()
        optimizer.step()
    save_model(network, layers, ROOT / "src" / "bin" / "wgnn" / "demo.safetensors")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    (FIXTURES / "models").mkdir(exist_ok=True)
    write_fixtures()
    write_sampled()
    train_demo(sys.argv[1])
