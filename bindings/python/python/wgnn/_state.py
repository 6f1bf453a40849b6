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
from ._values import Array

KEY = "wgnn.state"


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
        return {name: entry.assembled(by_weight) for name, entry in self.entries.items() if entry.is_learned}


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
