"""Constants whose length is a size, such as `torch.ones(n)`, and what calls on them return.

Such a constant stands for one of any length, as long as its rows are all alike. A call on it is made again with other
lengths, which shows the dimensions of the result that follow them, and whether its values do.
"""

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations_with_replacement, count
from typing import Any

import torch

from .origins import with_tensors
from .sizes import Size, Tree, replaced, sizes_in, tree_of_call
from .tracer import tensors_in

#: The dimensions of a tensor that depend on the graph.
Lengths = Mapping[int, Tree]


def first_row(tensor: torch.Tensor, dimensions: Iterable[int]) -> torch.Tensor:
    """Returns the part of `tensor` at index 0 of each of `dimensions`, or zeros if the tensor is empty."""
    for dimension in dimensions:
        shape = [1 if at == dimension else size for at, size in enumerate(tensor.shape)]
        tensor = tensor.narrow(dimension, 0, 1) if tensor.size(dimension) else tensor.new_zeros(shape)
    return tensor


def _is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
    """A product of matrices may round each row in another way."""
    if not a.is_floating_point():
        return bool((a == b).all())
    largest = float(a.nan_to_num(0, 0, 0).abs().max()) if a.numel() else 0
    return bool(torch.allclose(a, b, rtol=1e-5, atol=1e-7 * largest, equal_nan=True))


def has_equal_rows(tensor: torch.Tensor, lengths: Lengths) -> bool:
    return _is_close(tensor.detach(), first_row(tensor.detach(), lengths))


class Probe:
    """The result of a call with another value for each length. The probe runs before the real call, since the call may
    work in place.
    """

    def __init__(
        self, function: Callable[..., Any], arguments: tuple[Any, Any], lengths_of: Callable[[torch.Tensor], Lengths]
    ) -> None:
        tensors = tensors_in(arguments)
        #: The example's value of each length.
        self.values = {size.tree: size.value for size in sizes_in(arguments)}
        self.values |= {tree: own.size(at) for own in tensors for at, tree in lengths_of(own).items()}
        taken = {*self.values.values(), *(size for own in tensors for size in own.shape)}
        self.others = dict(zip(self.values, (odd for odd in count(5, 2) if odd not in taken), strict=False))

        def resized(tensor: torch.Tensor) -> torch.Tensor:
            lengths = lengths_of(tensor)
            shape = [self.others[lengths[at]] if at in lengths else size for at, size in enumerate(tensor.shape)]
            return first_row(tensor.detach(), lengths).expand(shape).clone()

        def other(size: Size) -> int:
            return self.others[size.tree]

        args, kwargs = with_tensors(replaced(arguments, other), resized)
        self.result: Any
        try:
            result = function(*args, **kwargs)
            self.result = args[0] if result is None else result
        except Exception:
            self.result = None

    def _length(self, value: int, other: int) -> Tree | None:
        """Returns the multiple of a length, or the sum of two, that is `value` in the example and `other` in
        the probe.
        """
        for tree, own in self.others.items():
            if other % own == 0 and value == other // own * self.values[tree]:
                return tree_of_call("mul", tree, other // own)
        for a, b in combinations_with_replacement(self.others, 2):
            if (value, other) == (self.values[a] + self.values[b], self.others[a] + self.others[b]):
                return "add", a, b
        return None

    def lengths(self, result: Any) -> list[Lengths] | None:
        """Returns the lengths of each tensor in the real call's `result`, or `None` unless each tensor's rows are all
        equal.
        """
        tensors, probes = tensors_in(result), tensors_in(self.result)
        if not tensors or [own.ndim for own in tensors] != [own.ndim for own in probes]:
            return None
        found: list[Lengths] = []
        for tensor, probe in zip(tensors, probes, strict=True):
            pairs = enumerate(zip(tensor.shape, probe.shape, strict=True))
            found.append({at: self._length(value, other) for at, (value, other) in pairs if value != other})
            if None in found[-1].values() or not all(has_equal_rows(own, found[-1]) for own in (tensor, probe)):
                return None
        return found

    def has_same_values(self, result: Any, lengths: list[Lengths]) -> bool:
        return all(
            not tensor.numel() or _is_close(first_row(tensor.detach(), own), first_row(probe, own))
            for tensor, probe, own in zip(tensors_in(result), tensors_in(self.result), lengths, strict=True)
        )
