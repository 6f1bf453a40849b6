"""The models that are benchmarked, and every form of each that PyTorch Geometric offers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from pyg_model import Fields, Layer, Network
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, degree, remove_self_loops

Forms = Mapping[str, Callable[[], torch.Tensor]]
# Each is a network, with the fields that it is called on.
ModelForms = dict[str, partial[torch.Tensor]]

WIDTH = 64
NODE_TYPES = {"paper": 50_000, "author": 40_000, "topic": 10_000}
EDGE_TYPES = {
    ("paper", "cites", "paper"): 300_000,
    ("author", "writes", "paper"): 200_000,
    ("paper", "by", "author"): 200_000,
    ("paper", "about", "topic"): 100_000,
    ("topic", "covers", "paper"): 100_000,
    ("author", "knows", "author"): 100_000,
}


def compressed(edges: torch.Tensor, values: torch.Tensor, nodes: int, index: torch.dtype) -> torch.Tensor:
    """A row per target, with repeated edges summed, which only helps the peer."""
    matrix = torch.sparse_coo_tensor(edges.flip(0), values, (nodes, nodes)).coalesce().to_sparse_csr()
    return torch.sparse_csr_tensor(
        matrix.crow_indices().to(index), matrix.col_indices().to(index), matrix.values(), matrix.shape
    )


def typed_graph() -> dict[str, Any]:
    """A million edges of six types, with both ends at random."""
    random = np.random.default_rng(1)
    fields = {f"x.{kind}": random.normal(size=(count, WIDTH)).astype(np.float32) for kind, count in NODE_TYPES.items()}
    for edges, count in EDGE_TYPES.items():
        fields["edge_index." + ".".join(edges)] = np.stack(
            [random.integers(0, NODE_TYPES[end], count) for end in edges[::2]]
        )
    return fields


def difference(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The largest, with each row scaled by its largest expected magnitude, or by 1 if that is less."""
    return float(((actual - expected).abs() / expected.abs().amax(dim=1, keepdim=True).clamp(min=1)).max())


def triangulated_grid(side: int) -> Fields:
    """Each square of the grid has one diagonal, and each edge both directions."""
    nodes = torch.arange(side * side).view(side, side)
    ends = [(nodes[:, :-1], nodes[:, 1:]), (nodes[:-1], nodes[1:]), (nodes[:-1, :-1], nodes[1:, 1:])]
    edges = torch.cat([torch.stack([a.flatten(), b.flatten()]) for a, b in ends], dim=1)
    edges = torch.cat([edges, edges.flip(0)], dim=1)
    return {"x": torch.randn(side * side, 8), "edge_index": edges, "edge_attr": torch.randn(edges.size(1), 4)}


class MeshNetwork(torch.nn.Module):
    """Three interaction blocks with three-layer MLPs and LayerNorm, after Pfaff et al. 2021, between linear maps."""

    def __init__(self, width: int) -> None:
        super().__init__()

        def mlp(inputs: int) -> torch.nn.Module:
            hidden = [part for _ in range(2) for part in (torch.nn.ReLU(), torch.nn.Linear(width, width))]
            return torch.nn.Sequential(torch.nn.Linear(inputs * width, width), *hidden, torch.nn.LayerNorm(width))

        self.nodes, self.edges, self.out = (torch.nn.Linear(*sizes) for sizes in ((8, width), (4, width), (width, 3)))
        self.edge_blocks, self.node_blocks = (torch.nn.ModuleList(mlp(inputs) for _ in range(3)) for inputs in (3, 2))

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, edge_attr: torch.Tensor) -> torch.Tensor:
        (sources, targets), x, edges = edge_index, self.nodes(x), self.edges(edge_attr)
        for edge_block, node_block in zip(self.edge_blocks, self.node_blocks, strict=True):
            edges = edges + edge_block(torch.cat([x[sources], x[targets], edges], dim=1))
            x = x + node_block(torch.cat([x, torch.zeros_like(x).index_add_(0, targets, edges)], dim=1))
        output: torch.Tensor = self.out(x)
        return output


def two_layers(kind: str, graph: dict[str, Any], width: int = WIDTH) -> list[Layer]:
    conv: Layer = {"type": f"{kind.upper()}Conv", "in_channels": width, "out_channels": width}
    if kind == "hgt":
        conv |= {"heads": 4, "metadata": [list(NODE_TYPES), list(EDGE_TYPES)]}
        # Every type is in the output, so that neither side can skip any.
        kinds = [{"type": "Select", "name": f"{name}s", "node_type": name, "inputs": ["last"]} for name in NODE_TYPES]
        return [conv, {"type": "ReLU"}, {**conv, "name": "last"}, *kinds]
    if kind.endswith("gat"):
        conv |= {"out_channels": width // 4, "heads": 4}
    if kind.startswith("r"):
        conv["num_relations"] = int(graph["edge_type"].max()) + 1
        return [
            {**conv, "inputs": ["x", "edge_type"]},
            {"type": "ReLU", "name": "h"},
            {**conv, "inputs": ["h", "edge_type"]},
        ]
    return [conv, {"type": "ReLU"}, conv]


def model_forms(kind: str, layers: list[Layer], weights: dict[str, torch.Tensor], fields: Fields) -> ModelForms:
    """Each form does once, beforehand, whatever depends on the graph alone, as wgnn does."""

    def form(changed: Fields, **options: Any) -> partial[torch.Tensor]:
        network = Network([{**layer, **options} if layer["type"].endswith("Conv") else layer for layer in layers])
        network.load_state_dict(weights)
        return partial(network.to(next(iter(weights.values())).device).eval(), fields | changed)

    if kind == "hgt":
        return {"edge list": form({})}
    edges = fields["edge_index"]
    if kind.startswith("r"):
        order = fields["edge_type"].argsort(stable=True)
        by_relation = {"edge_index": edges[:, order], "edge_type": fields["edge_type"][order]}
        forms = {"edge list": form({}), "sorted by relation": form(by_relation)}
        return forms | ({"FastRGCNConv": form({}, type="FastRGCNConv")} if kind == "rgcn" else {})
    x, nodes = fields["x"], len(fields["x"])
    if kind == "gat":
        looped = add_self_loops(remove_self_loops(edges)[0], num_nodes=nodes)[0]
        by_target = looped[:, looped[1].argsort(stable=True)]
        return {
            "edge list": form({"edge_index": looped}, add_self_loops=False),
            "sorted by target": form({"edge_index": by_target}, add_self_loops=False),
        }
    if kind == "sage":
        shares = 1 / degree(edges[1], nodes)[edges[1]]
        return {
            "edge list": form({}),
            "CSR": form({"edge_index": compressed(edges, torch.ones_like(shares), nodes, torch.int64)}),
            "CSR, 32-bit, divided by degree": form(
                {"edge_index": compressed(edges, shares, nodes, torch.int32)}, aggr="sum"
            ),
        }
    looped, shares = gcn_norm(edges, num_nodes=nodes)
    normalised = {"edge_index": compressed(looped, shares, nodes, torch.int32)}
    forms = {"edge list": form({}, cached=True), "CSR, 32-bit": form(normalised, normalize=False)}
    if x.count_nonzero() < x.numel() / 10:
        forms["CSR, 32-bit, sparse features"] = form(normalised | {"x": x.to_sparse_csr()}, normalize=False)
    return forms
