"""Calls that draw random numbers, written in terms of dropout, which is wgnn's one source of them.

Without dropout each of them gives fixed values, so a trace can be compared with a model that runs the same definitions.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..pointwise import Uniform

#: The distance from 1 to the float32 below it.
STEP = 2.0**-24


def _uniform(ones: Tensor) -> Tensor:
    """Returns numbers between 0 and 1. Without dropout they are the largest, so `rand(…) > p` keeps all."""
    return functional.dropout(ones, Uniform(0.5)) * (1 - STEP)


def _inside(ones: Tensor) -> Tensor:
    """Returns uniform numbers in (0, 1), whose logarithms are finite."""
    return (1 - STEP - _uniform(ones)).clamp(min=STEP / 2)


def _normal(ones: Tensor) -> Tensor:
    """The Box-Muller transform. The phase makes the value without dropout about 1, like a usual draw."""
    return (-2 * _inside(ones).log()).sqrt() * (2 * math.pi * _uniform(ones) - 4.9).cos()


def _ones_like(x: Tensor) -> Tensor:
    return torch.ones_like(x, dtype=torch.float32)


def _of_shape(draw: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def drawn(*shape: Any, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
        return draw(torch.ones(*shape or [size])).to(dtype or torch.float32)

    return drawn


def _of_tensor(draw: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda input, dtype=None, **_: draw(_ones_like(input)).to(dtype or input.dtype)


def _bernoulli(input: Tensor, p: Any = None) -> Tensor:
    chance = input if p is None else p
    return (1 - STEP - _uniform(_ones_like(input)) < chance).to(input.dtype)


def _gaussian(mean: Any, std: Any = 1.0, size: Any = None, **_: Any) -> Tensor:
    noise = _normal(_ones_like(mean + std) if size is None else torch.ones(size))
    # torch gives neither `mean` nor `std` a gradient.
    return (mean + std * noise).detach()


def _between(x: Tensor, a: float = 0, b: float = 1, **named: float) -> Tensor:
    low, high = named.get("from", a), named.get("to", b)
    return low + (high - low) * _uniform(_ones_like(x))


def _permutation(n: Any, dtype: Any = None, **_: Any) -> Tensor:
    # A sort leaves equal keys in their order, and a million keys have many ties. A second shuffle hides that order.
    ones = torch.ones(n)
    order = _uniform(ones).argsort(stable=True)
    return order[_uniform(ones).argsort(stable=True)].to(dtype or torch.int64)


def _gumbel_softmax(logits: Tensor, tau: Any = 1, hard: bool = False, eps: Any = None, dim: int = -1) -> Tensor:
    soft = ((logits - (-_inside(_ones_like(logits)).log()).log()) / tau).softmax(dim)
    if not hard:
        return soft
    return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) - soft.detach() + soft


_RETURNING: dict[str, Callable[..., Tensor]] = {
    "rand": _of_shape(_uniform),
    "randn": _of_shape(_normal),
    "rand_like": _of_tensor(_uniform),
    "randn_like": _of_tensor(_normal),
    "bernoulli": _bernoulli,
    "normal": _gaussian,
    "randperm": _permutation,
    "gumbel_softmax": _gumbel_softmax,
}
_FILLING: dict[str, Callable[..., Tensor]] = {
    "uniform": _between,
    "normal": lambda x, mean=0.0, std=1.0: mean + std * _normal(_ones_like(x)),
    "bernoulli": lambda x, p=0.5: _bernoulli(x, p),
}


def by_dropout(name: str, overwrites: bool, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Tensor | None:
    """Makes a call by its definition. Returns `None` if it has none, or if it has a generator of its own."""
    draw = (_FILLING if overwrites else _RETURNING).get(name)
    if draw is None or kwargs.get("generator") is not None or kwargs.get("out") is not None:
        return None
    # `torch.nn.init` passes its tensor by name.
    args = args or tuple(own for key, own in kwargs.items() if key == "tensor")
    values = draw(*args, **{key: own for key, own in kwargs.items() if key not in ("tensor", "generator", "out")})
    return args[0].copy_(values) if overwrites else values
