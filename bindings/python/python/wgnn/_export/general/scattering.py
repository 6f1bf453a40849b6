"""Writing and reducing into elements that numbers or masks choose."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..pointwise import NARROW_INTEGERS
from ..sizes import Size, computed
from ..symbols import Matrix, require
from .grid import Grid, common, joined
from .indexing import by_elements, dimensions_of, is_everything, key_of, parts_of
from .rows import RowSets
from .shapes import along
from .tracer import GeneralTracer, rule

JOINS = {"sum": "add", "max": "max", "min": "min", "prod": "mul"}
NAMES = {"add": "sum", "amax": "max", "amin": "min", "multiply": "prod", "mul": "prod"}


def _product(sets: RowSets, values: Matrix, numbers: Matrix, x: Matrix) -> Matrix:
    """A product is the power of a sum of logarithms, with its zeros and its signs counted apart.

    The sum of the values at the zeros, which is zero, carries the gradient of a product with one zero.
    """
    expression, is_zero = sets.recorder.expression, ["equal", "$0", 0]
    trees = (["log", ["add", ["abs", "$0"], is_zero]], ["less", "$0", 0], is_zero, ["mul", "$0", is_zero])
    sums = [sets.scatter(expression(tree, values), numbers, x.rows, "sum") for tree in trees]
    sign = ["sub", 1, ["mul", 2, ["sub", "$1", ["mul", 2, ["floor", ["div", "$1", 2]]]]]]
    zeros = ["add", ["equal", "$2", 0], ["mul", ["equal", "$2", 1], "$3"]]
    return expression(["mul", ["mul", ["exp", "$0"], sign], zeros], *sums)


def _written(sets: RowSets, x: Matrix, numbers: Matrix, values: Matrix, how: str, include_self: bool) -> Matrix:
    """Combines each row of `values` with the row of `x` that `numbers` gives. With `how` as `last`, it replaces it."""
    expression, start = sets.recorder.expression, sets.value_of(x)

    def counts() -> Matrix:
        return sets.scatter(sets.exact(["less", -1, "$0"], sets.position(numbers.rows)), numbers, x.rows, "sum")

    if how == "last" and sets.is_position(numbers, x.rows):
        return values
    if how == "last" and (value := sets.value_of(values)) is not None:
        return expression(["where", "$0", value, "$1"], counts(), x)
    if how == "last":
        last = sets.scatter(sets.exact(["add", "$0", 1], sets.position(numbers.rows)), numbers, x.rows, "max")
        chosen = sets.exact(
            ["where", "$0", ["sub", "$0", 1], ["add", "$1", "$2"]],
            last,
            sets.position(x.rows),
            sets.number(sets.tree(values.rows)),
        )
        return sets.take(sets.stacked([values, x]), chosen)
    if how == "mean" and include_self:
        total = sets.scatter(values, numbers, x.rows, "sum")
        return expression(["div", ["add", "$0", "$1"], ["add", "$2", 1]], total, x, counts())
    result = _product(sets, values, numbers, x) if how == "prod" else sets.scatter(values, numbers, x.rows, how)
    if start == (how == "prod") and (how in ("sum", "prod") or not include_self):
        return result
    if include_self and how in ("sum", "prod"):
        return expression([JOINS[how], "$0", "$1"], x, result)
    return expression(["where", "$0", [JOINS[how], "$1", "$2"] if include_self else "$2", "$1"], counts(), x, result)


def put(x: Grid, cells: Any, places: Grid, values: Grid, how: str, include_self: bool = True) -> Grid:
    """Writes `values` to the rows `places` and the columns `cells` of `x`. All three have the same columns."""
    cells, columns = np.asarray(cells).flatten(), places.matrix.columns
    parts, result = [x.matrix], np.arange(x.matrix.width)
    for own in (np.flatnonzero(columns == column) for column in np.unique(columns)):
        old, numbers = x.matrix.choose(cells[own]), places.matrix.choose(own[:1])
        result[cells[own]] = sum(part.width for part in parts) + np.arange(len(own))
        parts.append(_written(x.sets, old, numbers, values.matrix.choose(own), how, include_self))
    if (result >= x.matrix.width).all():
        return replace(x, matrix=joined(parts[1:]).choose(result - x.matrix.width))
    return replace(x, matrix=joined(parts).choose(result))


def _as_before(result: Grid, before: Grid) -> Grid:
    """Turns the dimensions that were made rows back into columns, unless the tensor had no rows."""
    for dim in (dim for dim in result.order if before.order and dim not in before.order):
        result = result.lowered(dim)
    return result


def _reduction(tracer: GeneralTracer, name: str) -> str:
    how, dtype = NAMES.get(name, name), tracer.call.result.dtype
    require(how not in ("sum", "mean") or dtype not in NARROW_INTEGERS, f"a sum of {dtype} wraps around")
    require(
        how not in ("mean", "prod") or dtype.is_floating_point,
        f"it {'averages' if how == 'mean' else 'multiplies'} {dtype}",
    )
    # torch adds truth values by `or`.
    return "max" if how == "sum" and dtype == torch.bool else how


def assigned(tracer: GeneralTracer, x: torch.Tensor, key: Any, value: Any, how: str, include_self: bool = True) -> Grid:
    parts = parts_of(tracer, key, x.ndim)
    long = [dim for dim, part in dimensions_of(parts) if isinstance(part, Grid) or tracer.symbols_in(part)]
    before = tracer.grid(x, long)
    index = key_of(tracer, before, parts)
    grid = before
    for dim in (*index.ranges, *index.picked):
        grid = grid.lifted(dim)
    for at, own in zip(index.picks, common(list(index.picks.values())) if index.picks else (), strict=True):
        for dim in (dim for dim in range(own.ndim) if dim not in own.order):
            own = own.lifted(dim)
        index.picks[at] = own
    cells, _ = index.moved(index.among_rows(grid.numbering()))
    places = index.apply(grid.numbering())
    while isinstance(value, torch.Tensor) and value.ndim > places.ndim:
        with tracer.tracing():
            value = value[0]
    tables = [dim - places.ndim for dim in places.order if places.ndim - dim <= getattr(value, "ndim", 0)]
    values = tracer.grid(value, tables).padded(places.ndim)
    if not index.ranges and not index.picks:
        places, values = common([places, values])
        grid = grid.on_rows(grid.shape, grid.order)
        require(how == "last" and places.matrix.rows == grid.matrix.rows, "it writes rows into a constant")
        result = np.arange(grid.matrix.width)
        result[cells.flatten()] = grid.matrix.width + np.arange(cells.size)
        return replace(grid, matrix=joined([grid.matrix, values.spread(places.shape).matrix]).choose(result))
    for dim in (dim for dim in values.order if dim not in places.order):
        values = values.lowered(dim)
    values = values.on_rows(places.shape, places.order).spread(places.shape)
    return _as_before(put(grid, cells, places, values, how, include_self), before)


@rule("setitem")
def _set(tracer: GeneralTracer, x: torch.Tensor, key: Any, value: Any) -> Any:
    is_single = not isinstance(value, torch.Tensor) or (value.numel() == 1 and not tracer.grid(value).order)
    *before, last = key if isinstance(key, tuple) and key else (key,)
    is_mask = isinstance(last, torch.Tensor) and last.dtype == torch.bool and all(map(is_everything, before))
    with tracer.tracing():
        if is_mask and is_single:
            mask = last[(..., *[None] * (x.ndim - len(before) - last.ndim))]
            return (
                torch.where(mask, value.reshape(()).to(x.dtype), x)
                if torch.is_tensor(value)
                else x.masked_fill(mask, value)
            )
        value = value.to(x.dtype) if isinstance(value, torch.Tensor) else torch.full((), value, dtype=x.dtype)
        if tracer.symbol(x) is None and tracer.symbol(value) is not None and not tracer.symbols_in(key):
            # The constant takes the value's rows, along which it must be whole.
            require(not tracer.grid(value).order, "it writes rows into a tensor whose size is written as a number")
    return assigned(tracer, x, key, value, "last")


@rule("index_put")
def _index_put(tracer: GeneralTracer, x: torch.Tensor, indices: Any, values: Any, accumulate: bool = False) -> Grid:
    return assigned(tracer, x, tuple(indices), values, _reduction(tracer, "sum") if accumulate else "last")


@rule("index_copy", "index_fill")
def _index_copy(
    tracer: GeneralTracer, x: torch.Tensor, dim: int, index: Any, source: Any = None, value: Any = None
) -> Grid:
    return assigned(tracer, x, along(dim, x.ndim, index), value if source is None else source, "last")


@rule("index_add", "index_reduce")
def _index_add(
    tracer: GeneralTracer,
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    source: torch.Tensor,
    reduce: str = "sum",
    *,
    alpha: float = 1,
    include_self: bool = True,
) -> Grid:
    how = _reduction(tracer, reduce)
    with tracer.tracing():
        source = source if alpha == 1 else source * alpha
    return assigned(tracer, x, along(dim, x.ndim, index), source, how, include_self)


@rule("scatter", "scatter_add", "scatter_reduce")
def _scatter(
    tracer: GeneralTracer,
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    src: Any = None,
    reduce: str | None = None,
    *,
    value: Any = None,
    include_self: bool = True,
) -> Grid:
    how = _reduction(tracer, reduce or "sum") if reduce or tracer.call.name == "scatter_add" else "last"
    dim, src = dim % x.ndim, value if src is None else src
    require(getattr(src, "ndim", 0) == 0 or src.shape == index.shape, "it scatters only a part of its source")
    require(all(own == dim or x.size(own) == index.size(own) for own in range(x.ndim)), "it scatters into a part")
    numbers, values = tracer.grids([index, src])
    numbers, values = common([numbers.lifted(dim), values])
    before = grid = tracer.grid(x, sorted({dim, *numbers.order}))
    for own in numbers.order:
        grid = grid.lifted(own)
    places = by_elements(grid.numbering(), dim, numbers)
    values = values.on_rows(places.shape, places.order).spread(places.shape)
    return _as_before(put(grid, grid.cells, places, values, how, include_self), before)


@rule("bincount")
def _count(tracer: GeneralTracer, x: torch.Tensor, weights: Any = None, minlength: Any = 0) -> torch.Tensor:
    is_enough = isinstance(minlength, Size) and minlength.value == len(tracer.call.result)
    with tracer.tracing():
        # The exported model refuses a number past a length that is given as a size.
        count = (
            minlength
            if is_enough
            else computed("max", x.max().item() + 1, minlength)
            if minlength
            else x.max().item() + 1
        )
        values = torch.ones_like(x, dtype=torch.long) if weights is None else weights
        return values.new_zeros(count).index_add(0, x, values)


@rule("segment_reduce", "_segment_reduce")
def _segments(
    tracer: GeneralTracer,
    data: torch.Tensor,
    reduce: str,
    *,
    lengths: Any = None,
    offsets: Any = None,
    axis: int = 0,
    initial: Any = None,
    **_: Any,
) -> torch.Tensor:
    require((offsets if lengths is None else lengths).ndim == 1, "its segments differ from row to row")
    reduce = reduce.removeprefix("a")
    with tracer.tracing():
        counts = offsets[1:] - offsets[:-1] if lengths is None else lengths
        segments = torch.repeat_interleave(counts)
        data = data.movedim(axis, 0)[torch.arange(segments.size(0)) + (offsets[0] if lengths is None else 0)]
        start = {"max": -np.inf, "min": np.inf, "prod": 1}.get(reduce, 0) if initial is None else initial
        how = {"max": "amax", "min": "amin", "mean": "sum"}.get(reduce, reduce)
        index = segments[(..., *[None] * (data.ndim - 1))].expand_as(data)
        total = data.new_full((counts.size(0), *data.shape[1:]), start).scatter_reduce(0, index, data, how)
        if reduce == "mean":
            total = total / (counts if initial is None else counts.clamp(min=1))[(..., *[None] * (data.ndim - 1))]
        return total.movedim(0, axis)
