"""Where an exported model's weights lie in the `state_dict` of the model that it was made from.

`export` stores this as JSON under the metadata key `wgnn.state`.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._values import Array, as_array

KEY = "wgnn.state"
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


def positions(offset: int, shape: list[int], strides: list[int]) -> Array:
    """Returns the indices of a view's elements in its base."""
    steps = (stride * along for stride, along in zip(strides, np.indices(shape, sparse=True), strict=True))
    return sum(steps, np.full(shape, offset))


@dataclass
class Entry:
    shape: list[int]
    dtype: str
    #: The weights that hold this tensor. Each is all of it, or has a view's offset, shape and strides. Later ones win.
    parts: list[tuple[str, Any]]
    #: Whether torch would give this tensor a gradient, under this name.
    is_learned: bool

    def assembled(self, weights: Mapping[str, Array]) -> Array:
        whole = np.zeros(math.prod(self.shape), np.float32)
        for name, view in self.parts:
            if name in weights:
                whole[positions(*view).flatten() if view else ...] = weights[name].flatten()
        return whole.reshape(self.shape)

    def gradient(self, by_weight: Mapping[str, Array]) -> Array:
        whole = np.zeros(math.prod(self.shape), np.float32)
        for name, view in self.parts:
            if name in by_weight and view:
                np.add.at(whole, positions(*view).flatten(), by_weight[name].flatten())
            elif name in by_weight:
                whole += by_weight[name].flatten()
        return whole.reshape(self.shape)

    def split(self, whole: Array, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
        """Returns the weights that hold this tensor, in their `shapes`."""
        flat = whole.reshape(-1)
        parts = {name: flat[positions(*view)] if view else flat for name, view in self.parts if name in shapes}
        return {name: part.reshape(shapes[name]) for name, part in parts.items()}


@dataclass
class State:
    entries: dict[str, Entry]
    #: Why even gradients with respect to the inputs would be wrong, if they would.
    undifferentiable: str | None = None

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @staticmethod
    def of(model: _native.Model) -> "State | None":
        if not (text := model.metadata(KEY)):
            return None
        try:
            stored = json.loads(text)
            return State({name: Entry(**own) for name, own in stored["entries"].items()}, stored["undifferentiable"])
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as cause:
            raise InputError(f"{KEY}: the model's metadata is damaged: {cause}") from None

    def gradients(self, by_weight: Mapping[str, Array]) -> dict[str, Array]:
        return {name: entry.gradient(by_weight) for name, entry in self.entries.items() if entry.is_learned}


def state_dict_of(model: _native.Model) -> dict[str, Any]:
    import torch

    weights, state = model.weights(), State.of(model)
    if state is None:
        return {name: torch.from_numpy(array) for name, array in weights.items()}
    if not state.entries and weights:
        raise InputError("this model cannot be trained, so its export kept no `state_dict`")
    return {
        name: torch.from_numpy(entry.assembled(weights)).to(getattr(torch, entry.dtype))
        for name, entry in state.entries.items()
    }


def with_state_dict(model: _native.Model, state_dict: Mapping[str, Any]) -> _native.Model:
    """Returns the model with other values for all of its weights, as a strict `load_state_dict` would leave it.

    The weights of a wgnn file that was trained from the same model will do too.
    """
    own, state = model.weights(), State.of(model)
    given = {name: as_array(value, f"weights: {name}").astype(np.float32) for name, value in state_dict.items()}
    if state is None or given.keys() == own.keys():
        entries = {name: Entry(list(own[name].shape), "float32", [(name, None)], True) for name in own}
    elif state.entries or not own:
        entries = state.entries
    else:
        raise InputError(
            "weights: this file holds values that were computed from the model's parameters, and export could not "
            "follow them back; load the weights in PyTorch, and export again"
        )
    # Nothing reads a batch norm's count of batches.
    differing = {name for name in given.keys() ^ entries.keys() if not name.endswith("num_batches_tracked")}
    problems = [f"`{name}` is missing" if name in entries else f"`{name}` is unexpected" for name in sorted(differing)]
    shared = [(name, entry) for name, entry in entries.items() if name in given]
    problems += [
        f"`{name}` has the shape {given[name].shape}, and not {tuple(entry.shape)}"
        for name, entry in shared
        if list(given[name].shape) != entry.shape
    ]
    if problems:
        raise InputError(f"weights: they are not this model's: {'; '.join(problems)}")
    # Export follows what is learned and what a batch norm tracks. It may have computed constants from anything else.
    followed = {name for entry in entries.values() if entry.is_learned for name, _ in entry.parts}
    for name, entry in shared:
        is_followed = name.endswith(STATISTICS) or all(part in followed for part, _ in entry.parts)
        if not is_followed and not np.array_equal(entry.assembled(own), given[name]):
            raise InputError(
                f"weights: `{name}` is a buffer or is frozen, so the file may hold values that were computed from it; "
                "load the weights in PyTorch, and export again"
            )
    shapes = {name: array.shape for name, array in own.items()}
    parts = (part for name, entry in shared for part in entry.split(given[name], shapes).items())
    return model.replacing_weights(dict(parts))
