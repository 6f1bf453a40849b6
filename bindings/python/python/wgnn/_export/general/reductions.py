"""Reductions and norms over any dimensions."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from ..dense import MOST_SLICES
from ..pointwise import NARROW_INTEGERS, is_learned
from ..symbols import Matrix, require
from ..tracer import HANDLERS, Call, Mode, tensors_in
from . import handlers
from .calls import is_whole
from .grid import Grid
from .shapes import along
from .tracer import GeneralTracer, rule

#: A longer dimension is multiplied through logarithms.
LONGEST_PRODUCT = 16


def dimensions(x: torch.Tensor, dim: Any) -> list[int]:
    listed = [] if dim is None else [dim] if isinstance(dim, int) else list(dim)
    return sorted(own % x.ndim for own in listed) if listed and x.ndim else list(range(x.ndim))


def reduced(tracer: GeneralTracer, grid: Grid, dims: list[int], how: str) -> Grid:
    """Returns the reduction, with one column for each of `dims`."""
    if columns := [dim for dim in dims if dim not in grid.order and grid.shape[dim] != 1]:
        like, name = torch.zeros(1), how if how in ("sum", "mean") else f"a{how}"
        call = Call(tracer, name, getattr(torch, name), (like, columns, True), {}, like)
        stand_in = handlers.stand_in(tracer, grid, like)
        symbol = HANDLERS[name](call, stand_in, columns, True)
        shape = tuple(1 if dim in columns else own for dim, own in enumerate(grid.shape))
        grid = replace(grid, matrix=replace(symbol, axis=0), shape=shape)
    for dim in [dim for dim in reversed(grid.order) if dim in dims]:
        grid = grid.reduced(dim, how)
    return grid


@rule("sum", "mean", "amax", "amin", "any", "all")
def _reduce(
    tracer: GeneralTracer, x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None
) -> Any:
    name = tracer.call.name
    if name in ("any", "all"):
        with tracer.tracing():
            others = (x != 0 if name == "any" else x == 0).long().sum(dimensions(x, dim), keepdim)
            return others > 0 if name == "any" else others == 0
    require(name != "sum" or dtype is None or dtype.is_floating_point or not x.is_floating_point(), "it rounds")
    require(dtype not in (torch.bool, *NARROW_INTEGERS), f"it sums in {dtype}")
    dims, result = dimensions(x, dim), tracer.call.result
    grid = reduced(tracer, tracer.grid(x), dims, name.removeprefix("a"))
    if name == "sum" and x.dtype == torch.bool:
        tracer.recorder.numbers.update(name for name, _ in grid.matrix.sources)
    if name == "amax" and is_whole(x) and result.numel() == 1 and not grid.order:
        # torch has no largest of no numbers. PyG counts no rows then, as `index.max() + 1` does with this value.
        count = tracer.sets.number(tracer.sets.tree(tracer.grid(x).matrix.rows))
        grid = replace(grid, matrix=tracer.sets.exact(["where", "$1", "$0", -1], grid.matrix, count))
        if x.ndim == 1:
            tracer.note_largest(x, grid, int(result))
    return grid if keepdim else grid.without(dims)


def _places(x: torch.Tensor, dim: int) -> torch.Tensor:
    return torch.arange(x.size(dim))[(..., *[None] * (x.ndim - 1 - dim))]


@rule("argmax", "argmin")
def _place_of_extreme(tracer: GeneralTracer, x: torch.Tensor, dim: Any = None, keepdim: bool = False) -> torch.Tensor:
    is_max = tracer.call.name == "argmax"
    with tracer.tracing():
        x, dim = (x.detach().reshape(-1), 0) if dim is None else (x.detach(), dim % x.ndim)
        is_best = x == (x.amax if is_max else x.amin)(dim, keepdim=True)
        # In floats, so that the device computes it. The first of several equal values is the one.
        places = _places(x, dim).float()
        return torch.where(is_best, places, places.max()).amin(dim, keepdim).long()


@rule("max", "min")
def _extreme(tracer: GeneralTracer, x: torch.Tensor, dim: Any = None, keepdim: bool = False, **named: Any) -> Any:
    is_max, other = tracer.call.name == "max", named.get("other", dim)
    with tracer.tracing():
        if isinstance(other, torch.Tensor):
            return torch.maximum(x, other) if is_max else torch.minimum(x, other)
        values = (x.amax if is_max else x.amin)(() if dim is None else dim, keepdim)
        return values if dim is None else [values, (x.argmax if is_max else x.argmin)(dim, keepdim)]


@rule("prod")
def _product(tracer: GeneralTracer, x: torch.Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> torch.Tensor:
    with tracer.tracing():
        x, dim = (x.reshape(-1), 0) if dim is None else (x, dim % x.ndim)
        if dim not in tracer.grid(x).order and x.size(dim) <= LONGEST_PRODUCT:
            result = reduce(torch.mul, x.unbind(dim))
            return result.unsqueeze(dim) if keepdim else result
        require(x.is_floating_point(), "it multiplies many whole numbers")
        is_zero = (x == 0).float()
        size, zeros = (x.abs() + is_zero).log().sum(dim, keepdim).exp(), is_zero.sum(dim, keepdim)
        sign = 1 - 2 * ((x < 0).float().sum(dim, keepdim) % 2)
        return size * sign * ((zeros == 0) + (zeros == 1) * (x * is_zero).sum(dim, keepdim))


@rule("cumsum")
def _running_sum(tracer: GeneralTracer, x: torch.Tensor, dim: int, **_: Any) -> Any:
    grid, dim, sets = tracer.grid(x), dim % x.ndim, tracer.sets
    if dim not in grid.order:
        count, dtype = x.size(dim), tracer.call.result.dtype
        with tracer.tracing():
            return (x.movedim(dim, -1).float() @ torch.ones(count, count).triu()).movedim(-1, dim).to(dtype)
    require(not x.is_floating_point(), f"it sums fractions along {grid.rows_at(dim)}")
    grid = grid.on_rows(grid.shape, (*(own for own in grid.order if own != dim), dim))
    sums = sets.layer("CumulativeSum", [grid.matrix], grid.matrix.rows, grid.matrix.width)
    if len(grid.order) > 1:
        outer = sets.projection(grid.row_sets, range(len(grid.order) - 1))
        first = sets.exact(["mul", "$0", "$1"], outer, sets.number(sets.tree(grid.rows_at(dim))))
        sums = sets.exact(
            ["sub", "$0", "$1"], sums, sets.take(sets.exact(["sub", "$0", "$1"], sums, grid.matrix), first)
        )
    return replace(grid, matrix=sums)


@rule("diff")
def _difference(
    tracer: GeneralTracer, x: Any, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None
) -> Any:
    with tracer.tracing():
        x = torch.cat([own for own in (prepend, x, append) if own is not None], dim)
        for _ in range(n):
            x = x[along(dim, x.ndim, slice(1, None))] - x[along(dim, x.ndim, slice(None, -1))]
        return x


@rule("var", "std")
def _spread(
    tracer: GeneralTracer,
    x: torch.Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Any:
    if isinstance(tracer.symbol(x), Matrix):
        return NotImplemented
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    dims, is_root = dimensions(x, dim), tracer.call.name == "std"
    with tracer.tracing():
        centred = x - x.mean(dims, keepdim=True)
        count = math.prod(x.size(own) for own in dims) - (int(unbiased) if correction is None else correction)
        return (
            centred.norm(dim=dims, keepdim=keepdim) / count**0.5
            if is_root
            else centred.square().sum(dims, keepdim) / count
        )


@rule("softmax", "log_softmax", "logsumexp")
def _softmax(tracer: GeneralTracer, x: torch.Tensor, dim: Any = None, keepdim: bool = False, **_: Any) -> Any:
    grid, call = tracer.grid(x), tracer.call
    if len(grid.order) < 2:
        return NotImplemented
    if dim % x.ndim not in grid.order and call.name != "logsumexp" and x.size(dim) == grid.matrix.width:
        return handlers.by_rows(tracer, call, [(x, grid)])
    if grid.order[-1] == dim % x.ndim and call.name == "softmax" and grid.matrix.rows in tracer.sets.factors:
        rows = grid.matrix.rows
        if tracer.sets.factors[rows][1] == grid.rows_at(dim % x.ndim):
            return replace(
                grid, matrix=tracer.sets.layer("EdgeSoftmax", [grid.matrix], rows, grid.matrix.width, edges=rows.name)
            )
    with tracer.tracing():
        peak = x.detach().amax(dim, keepdim=True)
        total = (x - peak).exp().sum(dim, keepdim=True)
        if call.name == "logsumexp":
            return total.log() + peak if keepdim else (total.log() + peak).squeeze(dim)
        return (x - peak).exp() / total if call.name == "softmax" else x - peak - total.log()


@rule("batch_norm")
def _batch_norm(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Any:
    if x.ndim == 2 and tracer.grid(x).order == (0,):
        return NotImplemented
    with tracer.tracing():
        moved = x.movedim(1, -1)
        rows = torch.nn.functional.batch_norm(moved.reshape(-1, x.size(1)), *given, **named)
        return rows.reshape(moved.shape).movedim(-1, 1)


@rule("instance_norm")
def _instance_norm(
    tracer: GeneralTracer,
    x: torch.Tensor,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> torch.Tensor:
    require(tracer.mode is Mode.INFERENCE or running_mean is None, "it keeps running statistics of instances")
    dims, channels = list(range(2, x.ndim)), (..., *[None] * (x.ndim - 2))
    with tracer.tracing():
        centred = x - (x.mean(dims, keepdim=True) if use_input_stats else running_mean[channels])
        variance = centred.square().mean(dims, keepdim=True) if use_input_stats else running_var[channels]
        x = centred / (variance + eps).sqrt()
        x = x if weight is None else x * weight[channels]
        return x if bias is None else x + bias[channels]


def has_many_slices(x: Grid, weights: list[torch.Tensor]) -> bool:
    """Whether a linear map of the last dimension needs the others as rows, and not a layer for each slice."""
    is_within_rows = x.ndim - 1 not in x.order
    return is_within_rows and any(map(is_learned, weights)) and x.matrix.width > MOST_SLICES * x.length(x.ndim - 1)


@rule("linear", "layer_norm")
def _on_columns(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Any:
    """Their last dimension must be one of columns."""
    grid = tracer.grid(x)
    if tracer.call.name == "linear" and tracer.symbols_in([given, named]):
        return NotImplemented
    if tracer.call.name == "linear" and has_many_slices(grid, tensors_in([given, named])):
        return handlers.by_rows(tracer, tracer.call, [(x, reduce(Grid.lifted, range(x.ndim - 1), grid))])
    if x.ndim - 1 not in grid.order or np.prod(x.shape[-1:]) == 0:
        return NotImplemented
    return handlers.by_rows(tracer, tracer.call, [(x, grid.lowered(x.ndim - 1))])
