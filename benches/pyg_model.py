"""Builds the PyTorch Geometric network that a wgnn model description stands for."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_geometric.nn as geometric
from torch_geometric import utils
from torch_geometric.nn.conv.hetero_conv import group

Layer = dict[str, Any]
Fields = dict[str, Any]

STRUCTURAL = {"type", "name", "inputs", "edges", "weights", "node_type"}
RENAMED = {"GraphLayerNorm": geometric.LayerNorm, "Lookup": torch.nn.Embedding}
FUNCTIONS = {
    "max": torch.maximum,
    "min": torch.minimum,
    "equal": torch.eq,
    "is_inf": torch.isinf,
    "is_nan": torch.isnan,
}


def load_fields(path: Path, dtype: torch.dtype = torch.float32, device: str = "cpu") -> Fields:
    """A .npz as PyG holds it: what has a type after its name is in a dictionary too."""
    fields: Fields = {}
    for key, array in np.load(path).items():
        tensor = torch.from_numpy(array).to(device)
        fields[key] = tensor.to(dtype) if tensor.is_floating_point() else tensor
        name, *kind = key.split(".")
        if kind:
            fields.setdefault(name, {})[kind[0] if len(kind) == 1 else tuple(kind)] = fields[key]
    return fields


def module_for(layer: Layer) -> torch.nn.Module:
    kind, options = layer["type"], {key: value for key, value in layer.items() if key not in STRUCTURAL}
    if kind == "Sequential":
        return torch.nn.Sequential(*[module_for(inner) for inner in options["layers"]])
    if kind == "Block":
        return Network(options["layers"])
    if kind == "HeteroConv":
        options["convs"] = {tuple(entry["edge_type"]): module_for(entry["conv"]) for entry in options["convs"]}
    if kind == "DynamicEdgeConv":
        kind = "EdgeConv"
        del options["k"]
    conversions: dict[str, Callable[[Any], Any]] = {
        "nn": lambda layers: module_for({"type": "Sequential", "layers": layers}),
        "act": lambda act: module_for(act) if isinstance(act, dict) else act,
        "in_channels": lambda widths: tuple(widths) if isinstance(widths, list) else widths,
        "metadata": lambda types: (types[0], [tuple(edges) for edges in types[1]]),
        "deg": torch.tensor,
    }
    options |= {key: convert(options[key]) for key, convert in conversions.items() if key in options}
    module: torch.nn.Module = (RENAMED.get(kind) or getattr(torch.nn, kind, None) or getattr(geometric, kind))(
        **options
    )
    return module


def nearest(points: torch.Tensor, batch: torch.Tensor, most: int, radius: float, loop: bool) -> torch.Tensor:
    """By brute force, since PyG's own search needs a compiled extension and leaves ties open."""
    edges = []
    for centre in range(len(points)):
        distances = (points - points[centre]).square().sum(dim=1)
        allowed = (batch == batch[centre]) & (distances < radius**2) & (loop | (torch.arange(len(points)) != centre))
        ranking = [other for other in distances.argsort(stable=True).tolist() if allowed[other]]
        edges += [(other, centre) for other in ranking[:most]]
    return torch.tensor(edges).T


def evaluate(tree: Any, inputs: list[torch.Tensor]) -> torch.Tensor:
    if isinstance(tree, str):
        return inputs[int(tree[1:])]
    if not isinstance(tree, list):
        return torch.full((1, 1), tree, dtype=inputs[0].dtype)
    operands = [evaluate(argument, inputs) for argument in tree[1:]]
    width = max(operand.size(1) for operand in operands)
    operands = [operand.repeat_interleave(width // operand.size(1), dim=1) for operand in operands]
    if tree[0] == "where":
        return torch.where(operands[0] != 0, operands[1], operands[2])
    return (FUNCTIONS.get(tree[0]) or getattr(torch, tree[0]))(*operands).to(inputs[0].dtype)


class Call:
    """The layers that have no class, each as a method of its name."""

    def __init__(self, layer: Layer, known: Fields, edges: Any) -> None:
        self.layer, self.known, self.edges = layer, known, edges

    @property
    def batch(self) -> torch.Tensor:
        return self.known.get("batch", torch.zeros(len(self.known["x"]), dtype=torch.long))

    def index(self) -> torch.Tensor:
        side = self.layer.get("side", "target")
        return self.batch if side == "graph" else self.edges[("source", "target").index(side)]

    def row_count(self) -> int:
        return int(self.batch.max()) + 1 if self.layer.get("side") == "graph" else len(self.batch)

    def add(self, *inputs: torch.Tensor) -> torch.Tensor:
        return reduce(torch.add, inputs)

    def mul(self, *inputs: torch.Tensor) -> torch.Tensor:
        return reduce(torch.mul, inputs)

    def detach(self, x: torch.Tensor) -> torch.Tensor:
        return x.detach()

    def concat(self, *inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([part.expand(max(map(len, inputs)), -1) for part in inputs], dim=1)

    def expression(self, *inputs: torch.Tensor) -> torch.Tensor:
        return evaluate(self.layer["expression"], list(inputs))

    def columns(self, x: torch.Tensor) -> torch.Tensor:
        return x[:, self.layer["columns"]]

    def reducecolumns(self, x: torch.Tensor) -> torch.Tensor:
        function: str = {"max": "amax", "min": "amin"}.get(self.layer["reduce"]) or self.layer["reduce"]
        return getattr(torch, function)(x.reshape(len(x), self.layer.get("heads", 1), -1), dim=2)

    def maxk(self, x: torch.Tensor) -> torch.Tensor:
        return x.scatter(1, x.argsort(dim=1, descending=True, stable=True)[:, self.layer["k"] :], 0.0)

    def select(self, parts: Fields) -> torch.Tensor:
        return parts[self.layer["node_type"]]

    def combineedgetypes(self, *inputs: torch.Tensor) -> torch.Tensor:
        return group(list(inputs), self.layer.get("aggr", "sum"))

    def gather(self, x: torch.Tensor) -> torch.Tensor:
        return x[self.index()]

    def scatter(self, x: torch.Tensor) -> torch.Tensor:
        if self.layer.get("side") == "all":
            return utils.scatter(x, torch.zeros(len(x), dtype=torch.long), reduce=self.layer["reduce"])
        return utils.scatter(x, self.index(), dim_size=self.row_count(), reduce=self.layer["reduce"])

    def edgesoftmax(self, scores: torch.Tensor) -> torch.Tensor:
        return utils.softmax(scores, self.edges[1])

    def degree(self, _: Any) -> torch.Tensor:
        return utils.degree(self.index(), self.row_count(), self.known["x"].dtype).unsqueeze(1)

    def size(self, _: Any) -> torch.Tensor:
        def counted(tree: Any) -> Any:
            match tree:
                case ["nodes", _]:
                    return len(self.batch)
                case ["edges", name]:
                    return self.known[name].size(1)
                case [function, *arguments]:
                    return [function, *map(counted, arguments)]
            return tree

        return evaluate(counted(self.layer["expression"]), [self.known["x"]])

    def knn_graph(self, points: torch.Tensor) -> torch.Tensor:
        return nearest(points, self.batch, self.layer["k"], float("inf"), self.layer.get("loop", False))

    def radius_graph(self, points: torch.Tensor) -> torch.Tensor:
        most = self.layer.get("max_num_neighbors", 32)
        return nearest(points, self.batch, most, self.layer["r"], self.layer.get("loop", False))

    def edit(self, kind: str, edges: torch.Tensor, values: torch.Tensor | None) -> tuple[torch.Tensor, Any]:
        if kind == "reverse_edges":
            return edges.flip(0), values
        options = {"fill_value": self.layer.get("fill_value"), "num_nodes": len(self.batch)} if "add" in kind else {}
        edited: tuple[torch.Tensor, Any] = getattr(utils, kind)(edges, values, **options)
        return edited

    def carryedges(self, values: torch.Tensor) -> torch.Tensor:
        kind, edges = self.known[f"{self.layer['edges']} is"]
        return self.edit(kind, edges, values)[1]


class Network(torch.nn.Module):
    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.steps = [(layer.get("name", f"_{index}"), layer) for index, layer in enumerate(layers)]
        for name, layer in self.steps:
            kind = layer["type"]
            if kind == "Parameter":
                self.register_parameter(name, torch.nn.Parameter(torch.zeros(layer["width"])))
            elif kind[0].isupper() and not hasattr(Call, kind.lower()) and "weights" not in layer:
                self.add_module(name, module_for(layer))

    def forward(self, fields: Fields) -> torch.Tensor:
        known, result = dict(fields), fields.get("$0", fields.get("x"))

        def look_up(source: Any) -> Any:
            return tuple(map(look_up, source)) if isinstance(source, list) else known.get(source)

        for name, layer in self.steps:
            kind, inputs = layer["type"], [*map(look_up, layer["inputs"])] if "inputs" in layer else [result]
            call = Call(layer, known, known.get(layer.get("edges", "edge_index")))
            if kind.endswith(("_loops", "_edges")):
                known[name], known[f"{name} is"] = call.edit(kind, call.edges, None)[0], (kind, call.edges)
            elif kind.endswith("_graph"):
                known[name] = getattr(call, kind)(*inputs)
            else:
                result = known[name] = self.step(layer.get("weights") or name, call, inputs)
        return result

    def step(self, name: str, call: Call, inputs: list[Any]) -> Any:
        kind, (first, *rest) = call.layer["type"], inputs
        if hasattr(Call, kind.lower()):
            return getattr(call, kind.lower())(*inputs)
        if kind.endswith("_pool"):
            return getattr(geometric, kind)(first, call.known.get("batch"))
        module = getattr(self, name)
        special: dict[str, Callable[[], Any]] = {
            "Parameter": lambda: module.unsqueeze(0),
            "Embedding": lambda: module.weight,
            "Lookup": lambda: module(first.flatten().long()),
            "Block": lambda: module(call.known | {f"${at}": value for at, value in enumerate(inputs)}),
            "GCN2Conv": lambda: module(first, rest[0], call.edges, *rest[1:]),
            "DynamicEdgeConv": lambda: module(first, nearest(first, call.batch, call.layer["k"], float("inf"), True)),
            "GraphNorm": lambda: module(first, call.known.get("batch")),
            "GraphLayerNorm": lambda: module(first, call.known.get("batch")),
        }
        if kind == "Dropout" and getattr(first, "is_sparse_csr", False):
            return torch.sparse_csr_tensor(
                first.crow_indices(), first.col_indices(), module(first.values()), first.shape
            )
        if kind in special:
            return special[kind]()
        if isinstance(module, geometric.MessagePassing | geometric.HeteroConv):
            return module(first, call.edges, *rest)
        return {part: module(x) for part, x in first.items()} if isinstance(first, dict) else module(first)
