"""Calls that are written out in terms of others, since torch's own definitions use primitives that have no rules."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from string import ascii_lowercase
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..sizes import plain
from ..symbols import require
from .tracer import GeneralTracer, Rule, rule


def definition(*names: str) -> Callable[[Rule], Rule]:
    """Registers a function of a call's own arguments, which is traced in its place."""

    def register(function: Rule) -> Rule:
        @rule(*names)
        def traced(tracer: GeneralTracer, *given: Any, **named: Any) -> Any:
            with tracer.tracing():
                return function(*given, **named)

        return function

    return register


# Elements


@definition("xlogy")
def xlogy(x: Any, other: Any) -> Any:
    other = torch.as_tensor(other)
    return x * torch.where((x == 0) & (other <= 0), 1, other).log()


@definition("logaddexp")
def _log_of_sum(x: Tensor, other: Tensor) -> Tensor:
    peak = torch.maximum(x, other).detach()
    return peak + ((x - peak).exp() + (other - peak).exp()).log()


@definition("logit")
def _logit(x: Tensor, eps: float | None = None) -> Tensor:
    x = x if eps is None else x.clamp(eps, 1 - eps)
    return (x / (1 - x)).log()


@definition("atanh", "arctanh")
def _inverse_tanh(x: Tensor) -> Tensor:
    return ((1 + x) / (1 - x)).log() / 2


@definition("asinh", "arcsinh")
def _inverse_sinh(x: Tensor) -> Tensor:
    sign = torch.where(x < 0, -1.0, 1.0)
    return sign * (sign * x + (x * x + 1).sqrt()).log()


@definition("acosh", "arccosh")
def _inverse_cosh(x: Tensor) -> Tensor:
    return (x + ((x - 1) * (x + 1)).sqrt()).log()


@definition("hypot")
def _hypotenuse(x: Tensor, other: Tensor) -> Tensor:
    return (x * x + other * other).sqrt()


@definition("exp2")
def _power_of_two(x: Tensor) -> Tensor:
    return (x * math.log(2)).exp()


@definition("sinc")
def _sinc(x: Tensor) -> Tensor:
    angle = math.pi * torch.where(x == 0, 1, x)
    return torch.where(x == 0, 1, angle.sin() / angle)


# Shapes


@definition("copy")
def _copy(x: Tensor, src: Any, non_blocking: bool = False) -> Tensor:
    return torch.as_tensor(src).to(x.dtype).expand(x.shape)


@definition("broadcast_tensors")
def _broadcast(*tensors: Tensor) -> list[Tensor]:
    shape = reduce(torch.add, (torch.zeros_like(own, dtype=torch.float32) for own in tensors)).shape
    return [own.expand(shape) for own in tensors]


@definition("meshgrid")
def _mesh(*given: Any, indexing: str | None = None) -> list[Tensor]:
    vectors = list(given[0] if isinstance(given[0], list | tuple) else given)
    dims = list(range(len(vectors)))
    dims[:2] = dims[1::-1] if indexing == "xy" else dims[:2]
    shape = [vectors[dim].size(0) for dim in dims]
    return [own[(..., *[None] * (len(dims) - 1 - dim))].expand(shape) for own, dim in zip(vectors, dims, strict=True)]


@definition("fill_diagonal")
def _fill_diagonal(x: Tensor, fill_value: float, wrap: bool = False) -> Tensor:
    require(x.ndim == 2 and not wrap, "only a matrix's main diagonal can be filled")
    return x.masked_fill(torch.arange(x.size(0))[:, None] == torch.arange(x.size(1)), fill_value)


@rule("triu_indices", "tril_indices")
def _triangle(tracer: GeneralTracer, row: Any, col: Any, offset: int = 0, **_: Any) -> Tensor:
    is_upper, dtype = tracer.call.name == "triu_indices", tracer.call.result.dtype
    with tracer.tracing():
        above = torch.arange(col) - torch.arange(row)[:, None]
        return (above >= offset if is_upper else above <= offset).nonzero().T.to(dtype)


@definition("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    places = mask.expand_as(x).reshape(-1).nonzero()[:, 0]
    return x.reshape(-1).index_put((places,), source.reshape(-1)[torch.arange(places.size(0))]).reshape(x.shape)


@definition("pad")
def _pad(x: Tensor, pad: Sequence[Any], mode: str = "constant", value: float | None = None) -> Tensor:
    require(mode == "constant", "only constants can be added")
    require(min(plain(list(pad))) >= 0, "it cuts; use a slice")
    for at, widths in enumerate(zip(pad[::2], pad[1::2], strict=True)):
        dim = x.ndim - 1 - at
        # A width that is a size may be 0 in the example alone.
        before, after = (
            [] if type(own) is int and not own else [x.new_full((*x.shape[:dim], own, *x.shape[dim + 1 :]), value or 0)]
            for own in widths
        )
        x = torch.cat([*before, x, *after], dim)
    return x


# Products and statistics


@definition("tensordot")
def _tensordot(a: Tensor, b: Tensor, dims: Any = 2) -> Tensor:
    own, other = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = ascii_lowercase[: a.ndim], list(ascii_lowercase[a.ndim : a.ndim + b.ndim])
    for at, place in zip(own, other, strict=True):
        right[place] = left[at]
    kept = [letter for letter in (*left, *right) if (letter in left) != (letter in right)]
    return torch.einsum(f"{left},{''.join(right)}->{''.join(kept)}", a, b)


@definition("_sparse_mm", "spmm")
def _product_of_features(x: Tensor, other: Tensor) -> Tensor:
    """A sparse input `x` is made dense before it is traced."""
    return x @ other


@definition("inner")
def _inner(a: Tensor, other: Tensor) -> Tensor:
    return _tensordot(a, other, ([-1], [-1])) if a.ndim and other.ndim else a * other


@definition("bilinear")
def _bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Any = None) -> Tensor:
    halves = functional.linear(input2, weight.flatten(0, 1)).unflatten(-1, weight.shape[:2])
    result = (halves * input1.unsqueeze(-2)).sum(-1)
    return result if bias is None else result + bias


@definition("matrix_power")
def _matrix_power(x: Tensor, n: int) -> Tensor:
    require(n >= 0, "it inverts a matrix")
    return reduce(torch.matmul, [x] * n) if n else torch.eye(x.size(-1), dtype=x.dtype).expand_as(x)


@definition("_weight_norm")
def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * g / v.norm(dim=[own for own in range(v.ndim) if own != dim], keepdim=True)


@definition("group_norm")
def _group_norm(x: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    groups, dims, channels = x.unflatten(1, (num_groups, -1)), list(range(2, x.ndim + 1)), (..., *[None] * (x.ndim - 2))
    centred = groups - groups.mean(dims, keepdim=True)
    x = (centred / (centred.square().mean(dims, keepdim=True) + eps).sqrt()).flatten(1, 2)
    x = x if weight is None else x * weight[channels]
    return x if bias is None else x + bias[channels]


@rule("var_mean", "std_mean")
def _spread_and_mean(
    tracer: GeneralTracer, x: Tensor, dim: Any = None, unbiased: bool = True, keepdim: bool = False, **named: Any
) -> list[Tensor]:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    spread = torch.var if tracer.call.name == "var_mean" else torch.std
    with tracer.tracing():
        return [
            spread(x, dim, correction=named.get("correction", int(unbiased)), keepdim=keepdim),
            x.mean(dim, keepdim),
        ]


@definition("aminmax")
def _extremes(x: Tensor, *, dim: Any = (), keepdim: bool = False) -> list[Tensor]:
    return [x.amin(dim, keepdim), x.amax(dim, keepdim)]


@definition("kthvalue")
def _kth(x: Tensor, k: Any, dim: int = -1, keepdim: bool = False) -> list[Tensor]:
    found = [own.select(dim, k - 1) for own in x.sort(dim=dim)]
    return [own.unsqueeze(dim) if keepdim else own for own in found]


@definition("rnn_tanh_cell")
def _recurrent_cell(x: Tensor, state: Tensor, w_in: Tensor, w_state: Tensor, b_in: Any, b_state: Any) -> Tensor:
    return (functional.linear(x, w_in, b_in) + functional.linear(state, w_state, b_state)).tanh()
