"""Loads a model, and turns arguments into the fields of its graph."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from . import _native, _signature
from ._devices import Path
from ._errors import InputError
from ._signature import Signature
from ._state import with_state_dict
from ._values import Array, as_field, flatten, is_data, is_tensor

Source = Path | bytes | bytearray | memoryview


#: A safetensors file, or a `state_dict`.
Weights = Path | Mapping[str, Any]


def load(model: Source, weights: Weights | None) -> _native.Model:
    model = bytes(model) if isinstance(model, bytearray | memoryview) else model
    if not isinstance(model, bytes | str | os.PathLike):
        raise InputError(f"model: expected a path or bytes, found {type(model).__name__}")
    if not isinstance(weights, str | os.PathLike | Mapping | None):
        raise InputError(f"weights: expected a path or a state_dict, found {type(weights).__name__}")
    if not isinstance(model, bytes) and os.fspath(model).lower().endswith(".json"):
        if isinstance(weights, Mapping):
            raise InputError("weights: a model.json takes the path of a safetensors file")
        return _native.Model.load(model, weights)
    loaded = _native.Model.from_bytes(model) if isinstance(model, bytes) else _native.Model.load(model, None)
    if weights is None:
        return loaded
    return with_state_dict(loaded, weights if isinstance(weights, Mapping) else _native.Model.read_weights(weights))


def signature_of(model: _native.Model) -> Signature | None:
    stored = model.metadata(_signature.KEY)
    return Signature.from_json(stored) if stored else None


def fields_for(signature: Signature | None, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Array]:
    """Returns the graph's fields for these arguments. A model that was not exported has no signature, and takes them by
    name.
    """
    if signature is not None:
        return signature.graph_fields(signature.bind(positional, named))
    if len(positional) > 1 or not all(map(is_data, positional)):
        raise InputError("expected one Data, or fields by name, as in run(x=x, edge_index=edge_index)")
    held, given = (flatten(own, lambda *_: False) for own in ({"": positional[0]} if positional else {}, named))
    # A Data may hold anything, such as names.
    fields = {name: part for name, part in held.items() if is_tensor(part) or name.startswith("num_nodes")}
    # A split is often a NumPy array or a list, and training must not go on without it.
    for name, part in held.items():
        if isinstance(part, np.ndarray | list | range) and _native.Trainer.reads(name, True):
            with suppress(InputError):
                fields[name] = as_field(part, name)
    return {name: as_field(part, name) for name, part in (fields | given).items()}


def new_fields(signature: Signature | None, named: Mapping[str, Any]) -> dict[str, Array]:
    """Returns the fields that these arguments replace in a graph that is kept."""
    if signature is not None:
        return signature.replaced_fields(named)
    return {name: as_field(part, name) for name, part in flatten(named, lambda *_: False).items()}
