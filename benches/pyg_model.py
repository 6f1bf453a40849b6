"""Builds the PyTorch Geometric network that a wgnn model description stands for."""

from typing import Any

import torch
import torch_geometric.nn as geometric

Layer = dict[str, Any]


def module_for(layer: Layer) -> torch.nn.Module:
    options = {key: value for key, value in layer.items() if key not in {"type", "name", "inputs"}}
    if layer["type"] == "Sequential":
        return torch.nn.Sequential(*[module_for(inner) for inner in options["layers"]])
    if "nn" in options:
        options["nn"] = module_for({"type": "Sequential", "layers": options["nn"]})
    if isinstance(options.get("in_channels"), list):
        options["in_channels"] = tuple(options["in_channels"])
    module: torch.nn.Module = (getattr(torch.nn, layer["type"], None) or getattr(geometric, layer["type"]))(**options)
    return module


class Network(torch.nn.Module):
    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.steps = [(layer.get("name", f"_{index}"), layer) for index, layer in enumerate(layers)]
        for name, layer in self.steps:
            if not layer["type"].endswith("_pool"):
                self.add_module(name, module_for(layer))

    def forward(self, fields: dict[str, torch.Tensor]) -> torch.Tensor:
        known, result = dict(fields), fields["x"]
        for name, layer in self.steps:
            first, *rest = [known.get(source) for source in layer["inputs"]] if "inputs" in layer else [result]
            if layer["type"].endswith("_pool"):
                result = getattr(geometric, layer["type"])(first, fields.get("batch"))
            elif isinstance(module := self.get_submodule(name), geometric.MessagePassing):
                result = module(first, fields["edge_index"], *rest)
            else:
                result = module(first)
            known[name] = result
        return result
