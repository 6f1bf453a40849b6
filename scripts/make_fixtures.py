"""Writes the test fixtures, with PyTorch Geometric's answers in float64, and trains the demo's model.

usage: make_fixtures.py WGNN

It needs torch, torch-geometric, safetensors and numpy.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "benches"))

from pyg_model import Layer, Network  # noqa: E402

FIXTURES = ROOT / "tests" / "fixtures"
WIDTH = 6


def layer(kind: str, **options: Any) -> Layer:
    return {"type": kind, **options}


def conv(kind: str, source: Any, target: int, **options: Any) -> Layer:
    return layer(f"{kind}Conv", in_channels=source, out_channels=target, **options)


def linear(source: int, target: int, **options: Any) -> Layer:
    return layer("Linear", in_features=source, out_features=target, **options)


def between_linears(*activations: Layer) -> list[Layer]:
    return [step for activation in activations for step in (linear(WIDTH, WIDTH), activation)]


def weighted(source: str, **options: Any) -> Layer:
    return conv("GCN", WIDTH, WIDTH, inputs=[source, "edge_weight"], **options)


MODELS: dict[str, list[Layer]] = {
    "gcn": [
        conv("GCN", WIDTH, 40),
        layer("ReLU"),
        layer("Dropout", p=0.3),
        conv("GCN", 40, 3),
        layer("LogSoftmax", dim=1),
    ],
    "gcn-options": [
        weighted("x", name="a", improved=True, cached=True),
        weighted("a", name="b", normalize=False, bias=False),
        weighted("b", name="c", add_self_loops=False),
        conv("GCN", -1, WIDTH, inputs=["c", None], improved=True, aggr="mean"),
        conv("GCN", WIDTH, 5, aggr="max"),
    ],
    "gcn-batch-norm": [
        conv("GCN", WIDTH, WIDTH),
        layer("BatchNorm", in_channels=WIDTH),
        layer("ReLU"),
        layer("BatchNorm1d", num_features=WIDTH, affine=False, eps=0.1),
    ],
    "sparse-features": [conv("SAGE", 90, 16, inputs=["words"]), layer("ReLU"), conv("GCN", 16, 3)],
    "sage": [conv("SAGE", WIDTH, 40), layer("ReLU"), conv("SAGE", 40, 3), layer("Softmax", dim=-1)],
    "sage-options": [
        conv("SAGE", [WIDTH, WIDTH], 7, aggr="max", project=True, normalize=True),
        conv("SAGE", 7, 9, aggr="min", root_weight=False, bias=False),
        conv("SAGE", 9, 2, aggr="sum"),
    ],
    "gat": [conv("GAT", WIDTH, 8, heads=5, dropout=0.5), layer("ELU"), conv("GAT", 40, 3)],
    "gat-options": [
        conv("GAT", [WIDTH, WIDTH], 5, heads=3, concat=False, residual=True, negative_slope=0.4),
        conv("GAT", 5, 3, heads=2, add_self_loops=False, bias=False, residual=True),
        conv("GAT", WIDTH, 2, heads=3, aggr="max"),
        conv("GAT", WIDTH, 5, aggr="mean"),
    ],
    "gin": [
        layer("GINConv", nn=[linear(WIDTH, 40), layer("BatchNorm1d", num_features=40), layer("ReLU")], train_eps=True),
        layer("GINConv", nn=[linear(40, 4), layer("Tanh")], eps=0.5),
        layer("GINConv", nn=[layer("Identity")], aggr="max"),
        layer("global_add_pool"),
        layer("Sequential", layers=[linear(4, 5), layer("Sequential", layers=[linear(5, 2, bias=False)])]),
    ],
    "mean-pool": [linear(WIDTH, 30), layer("global_mean_pool")],
    "max-pool": [layer("global_max_pool"), linear(WIDTH, 2)],
    "edge-rows": [linear(3, 5, inputs=["edge_attr"]), layer("Sigmoid")],
    "in-place": [
        linear(WIDTH, WIDTH, name="a"),
        layer("Sequential", layers=[layer("ReLU", inplace=True)]),
        linear(WIDTH, 2, inputs=["a"]),
    ],
    "no-operations": [layer("Dropout")],
    "piecewise-activations": between_linears(
        layer("LeakyReLU", negative_slope=0.3),
        layer("PReLU"),
        layer("PReLU", num_parameters=WIDTH),
        layer("ReLU6"),
        layer("Hardtanh", min_val=-2.0, max_val=3.0),
    ),
    "smooth-activations": between_linears(
        layer("ELU", alpha=0.7),
        layer("SELU"),
        layer("GELU"),
        layer("GELU", approximate="tanh"),
        layer("SiLU"),
        layer("Mish"),
        layer("Softplus", beta=2.0, threshold=3.0),
    ),
}


def awkward_graph() -> dict[str, Any]:
    """Unsorted and repeated edges, several loops on one node, isolated nodes, a hub, and an empty graph."""
    random, nodes = np.random.default_rng(1), 48
    scattered = random.integers(0, nodes - 4, size=(2, 150))
    hub = np.stack([random.integers(0, nodes - 4, size=140), np.full(140, 7)])
    edges = random.permutation(np.concatenate([scattered, hub, [[3, 3, 3, 9], [3, 3, 3, 9]]], axis=1), axis=1)
    return {
        "x": random.normal(size=(nodes, WIDTH)).astype(np.float32),
        "words": (random.random((nodes, 90)) < 0.03).astype(np.float32),
        "edge_index": edges,
        "edge_weight": random.uniform(0.1, 1.0, edges.shape[1]).astype(np.float32),
        "edge_attr": random.normal(size=(edges.shape[1], 3)).astype(np.float32),
        "batch": random.choice([0, 1, 3], size=nodes),
    }


def save_model(network: Network, layers: list[Layer], path: Path) -> None:
    weights = {
        name: value.float() if value.is_floating_point() else value for name, value in network.state_dict().items()
    }
    save_file(weights, path, metadata={"wgnn.model": json.dumps({"format": 1, "layers": layers})})


def write_fixtures() -> None:
    graph = awkward_graph()
    np.savez_compressed(FIXTURES / "graph.npz", **graph)
    tensors = {name: torch.from_numpy(array) for name, array in graph.items()}
    fields = {name: tensor.double() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
    for name, layers in MODELS.items():
        torch.manual_seed(1)
        network = Network(layers).double().eval()
        # The first call gives lazy layers their shapes.
        network(fields)
        for key, value in network.state_dict().items():
            if value.is_floating_point():
                # No parameter stays at a default that would hide its being ignored. f32 holds each exactly.
                low, high = (0.5, 2.0) if key.endswith("running_var") else (-0.8, 0.8)
                value.copy_(torch.empty(value.shape).uniform_(low, high))
        save_model(network, layers, FIXTURES / "models" / f"{name}.safetensors")
        np.save(FIXTURES / "models" / f"{name}.npy", network(fields).detach().float().numpy())


def train_demo(wgnn: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "planted.npz"
        subprocess.run(
            [wgnn, "convert", "planted:nodes=10000,edges=100000,classes=4,features=16,seed=2", path], check=True
        )
        fields = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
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
    train_demo(sys.argv[1])
