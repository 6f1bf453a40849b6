"""Tracks how constants were computed from parameters. Inference may fold them, but training must reach the
parameters.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._state import positions
from .._values import Array

#: Calls that copy elements. A call that only makes a view needs no rule.
MOVES = {
    *("embedding", "getitem", "index_select", "repeat", "repeat_interleave", "tile", "clone", "contiguous"),
    *("reshape", "flatten", "flip", "roll"),
}


def with_tensors(value: Any, replace: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(value, dict):
        return {key: with_tensors(part, replace) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(with_tensors(part, replace) for part in value)
    return replace(value) if isinstance(value, torch.Tensor) else value


@dataclass
class Producer:
    """The call that produced a tensor. It keeps the tensor alive, so that no other tensor takes its `id`."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: torch.Tensor
    version: int

    def arguments(self, replace: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        """Returns the positional and keyword arguments, with `replace` applied to each tensor that depends on
        parameters.
        """
        return with_tensors((self.args, self.kwargs), lambda own: replace(own) if own.requires_grad else own)


def as_part(tensor: torch.Tensor) -> tuple[torch.Tensor, Array] | None:
    """If `tensor` is a view, returns its base and the indices of its elements in the base."""
    base = tensor._base
    if base is None or not base.is_contiguous():
        return None
    return base, positions(tensor.storage_offset() - base.storage_offset(), list(tensor.shape), list(tensor.stride()))


class Origins:
    def __init__(self) -> None:
        self._makings: dict[int, Producer] = {}

    def note(self, producer: Producer) -> None:
        self._makings.setdefault(id(producer.result), producer)

    def producer(self, tensor: torch.Tensor) -> Producer | None:
        found = self._makings.get(id(tensor))
        return found if found and found.version == tensor._version else None

    def elements(self, tensor: torch.Tensor) -> tuple[torch.Tensor, Array] | None:
        """If `tensor` only holds elements of one parameter, returns that parameter and the elements' indices."""
        if part := as_part(tensor):
            found = self.elements(part[0])
            return found and (found[0], np.asarray(found[1].reshape(-1)[part[1]]))
        if tensor.is_leaf:
            return tensor, np.arange(tensor.numel()).reshape(tensor.shape)
        if not (producer := self.producer(tensor)) or producer.name not in MOVES:
            return None
        source = next(
            own for own in (*producer.args, *producer.kwargs.values()) if getattr(own, "requires_grad", False)
        )
        if not (found := self.elements(source)):
            return None
        numbers = torch.tensor(found[1], dtype=torch.float64)
        args, kwargs = producer.arguments(lambda _: numbers)
        return found[0], producer.function(*args, **kwargs).long().numpy()
