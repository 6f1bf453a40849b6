"""What a trace takes as constant of a model, and whether any of it has changed."""

from collections.abc import Iterator
from itertools import chain
from operator import is_
from typing import Any

import torch

from .._export.original import modules_in
from .._signature import as_constant


def attributes(model: torch.nn.Module) -> Iterator[tuple[str, Any, Any]]:
    """Yields each attribute of each part, and each item of those that are containers: its name, holder and key."""
    for path, module in modules_in(model):
        for name, value in vars(module).items():
            yield f"{path}.{name}".lstrip("."), vars(module), name
            inner = f"{path}." if name in ("_parameters", "_buffers") else f"{path}.{name}."
            if isinstance(value, dict | list | tuple):
                keys = value if isinstance(value, dict) else range(len(value))
                yield from ((f"{inner}{key}".lstrip("."), value, key) for key in keys)


def _has_values(value: Any) -> bool:
    """A lazy parameter that `forward` never reaches has none."""
    return isinstance(value, torch.Tensor) and not torch.nn.parameter.is_lazy(value)


class Settings:
    def __init__(self, model: torch.nn.Module) -> None:
        places = list(attributes(model))
        values = {name: holder[key] for name, holder, key in places}
        holders = {id(own): own for own in chain((holder for _, holder, _ in places), values.values())}
        self._dictionaries = [own for own in holders.values() if isinstance(own, dict)]
        self._lists = [own for own in holders.values() if isinstance(own, list)]
        self._items = self._current_items()
        #: The parameters, the buffers and the plain attributes that are tensors.
        self.tensors = {name: own for name, own in values.items() if _has_values(own)}
        first_names = {id(own): name for name, own in reversed(self.tensors.items())}

        def identity(value: Any) -> Any:
            if _has_values(value):
                return first_names[id(value)], type(value)
            if isinstance(value, dict | list | tuple):
                return len(value), as_constant(value)
            return as_constant(value) or _Same(value)

        #: It is equal for equal settings. The tensors' values are no part of it.
        self.key = frozenset((name, identity(own)) for name, own in values.items())

    def _current_items(self) -> list[Any]:
        return [*chain.from_iterable(map(dict.values, self._dictionaries)), *chain.from_iterable(self._lists)]

    def is_current(self) -> bool:
        items = self._current_items()
        return len(items) == len(self._items) and all(map(is_, items, self._items))


class _Same:
    """Compares an object by its identity, and keeps it alive."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value
