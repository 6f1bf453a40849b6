"""The models and settings of the papers whose accuracy the training benchmark reproduces."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

Layer = dict[str, Any]
DECAY = 5e-4


@dataclass
class Recipe:
    layers: list[Layer]
    flags: list[Any]
    #: The shapes of the weights, if they do not start as wgnn would draw them.
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)

    def glorot_weights(self, seed: int) -> dict[str, np.ndarray]:
        """TensorFlow's defaults: Glorot's uniform matrices, and biases of zero."""
        random = np.random.default_rng(seed)

        def drawn(shape: tuple[int, ...]) -> np.ndarray:
            bound = np.sqrt(6 / sum(shape)) if len(shape) == 2 else 0
            return random.uniform(-bound, bound, shape).astype(np.float32)

        return {name: drawn(shape) for name, shape in self.shapes.items()}


def add_attention_head(recipe: Recipe, name: str, x: str, channels_in: int, channels: int) -> None:
    """Appends a head as its authors' code has it. Unlike `GATConv`, each head drops its own inputs, the scores have a
    bias, and the projected rows are dropped again before they are summed.
    """
    dropout, loops = {"type": "Dropout", "p": 0.6}, {"edges": "loops"}

    def score(side: str) -> list[Layer]:
        linear = {"type": "Linear", "in_features": channels, "out_features": 1, "weights": side, "inputs": ["lin"]}
        return [linear, {"name": f"at_{side}", "type": "Gather", "side": side}]

    layers = [
        dropout | {"inputs": ["$0"]},
        {"name": "lin", "type": "Linear", "in_features": channels_in, "out_features": channels, "bias": False},
        *score("source"),
        *score("target"),
        {"type": "Add", "inputs": ["at_source", "at_target"]},
        {"type": "LeakyReLU", "negative_slope": 0.2},
        {"type": "EdgeSoftmax"},
        dropout | {"name": "attention"},
        dropout | {"inputs": ["lin"]},
        {"name": "rows", "type": "Gather", "side": "source"},
        {"type": "Mul", "inputs": ["rows", "attention"]},
        {"name": "sums", "type": "Scatter", "reduce": "sum"},
        {"name": "bias", "type": "Parameter", "width": channels},
        {"type": "Add", "inputs": ["sums", "bias"]},
    ]
    recipe.layers.append({"name": name, "type": "Block", "inputs": [x], "layers": layers} | loops)
    recipe.shapes |= {f"{name}.lin.weight": (channels, channels_in), f"{name}.bias": (channels,)}
    for side in ("source", "target"):
        recipe.shapes |= {f"{name}.{side}.weight": (1, channels), f"{name}.{side}.bias": (1,)}


def gat() -> Recipe:
    """The settings for Cora of Veličković et al. 2018."""
    flags = ["--lr", 0.005, "--weight-decay", DECAY, "--epochs", 100_000, "--patience", 100]
    recipe = Recipe([{"name": "loops", "type": "add_self_loops"}], [*flags, "--monitor", "loss,accuracy"])
    heads = [f"head{number}" for number in range(8)]
    for name in heads:
        add_attention_head(recipe, name, "x", 1433, 8)
    recipe.layers += [{"type": "Concat", "inputs": heads}, {"name": "hidden", "type": "ELU"}]
    add_attention_head(recipe, "classes", "hidden", 64, 7)
    return recipe


def rgcn() -> Recipe:
    """The settings for AIFB of Schlichtkrull et al. 2018: no features, bases, weight decay or validation."""
    conv = {"type": "RGCNConv", "num_relations": 90, "bias": False}
    layers: list[Layer] = [
        conv | {"name": "conv1", "in_channels": 8285, "out_channels": 16, "inputs": [None, "edge_type"]},
        {"name": "hidden", "type": "ReLU"},
        conv | {"name": "conv2", "in_channels": 16, "out_channels": 4, "inputs": ["hidden", "edge_type"]},
    ]
    return Recipe(layers, ["--lr", 0.01, "--epochs", 50])


def stored_layers(data: Path, name: str) -> list[Layer]:
    layers: list[Layer] = json.loads((data / "cases" / "trained" / name / "model.json").read_text())["layers"]
    return layers


def recipes(data: Path) -> dict[str, Recipe]:
    gcn_flags = ["--lr", 0.01, "--weight-decay", DECAY, "--epochs", 200]
    return {name: Recipe(stored_layers(data, name), gcn_flags) for name in ("cora-gcn", "citeseer-gcn")} | {
        "cora-gat": gat(),
        "cora-gatconv": Recipe(stored_layers(data, "cora-gat"), gat().flags),
        "aifb-rgcn": rgcn(),
    }
