"""Reading elements by slices, numbers and masks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..._values import Array
from ..sizes import Size, computed, plain, sizes_in
from ..symbols import Edges, require
from .grid import Grid, blank, common
from .handlers import PRIMES, rows_of_table
from .shapes import along, concatenated
from .tracer import GeneralTracer, rule

EVERYTHING = slice(None)


def is_everything(part: Any) -> bool:
    return (
        isinstance(part, slice) and not sizes_in(part) and (part.start or 0, part.stop, part.step or 1) == (0, None, 1)
    )


def _least(a: Any, b: Any) -> Any:
    if getattr(a, "tree", None) == getattr(b, "tree", 0):
        return a
    return computed("min", a, b) if sizes_in([a, b]) else min(a, b)


def _most(a: Any, b: Any) -> Any:
    return computed("max", a, b) if sizes_in([a, b]) else max(a, b)


def _range_of(grid: Grid, dim: int, part: slice) -> Grid:
    """Returns the numbers that a slice takes from a dimension."""
    sets, step = grid.sets, part.step or 1
    count = sets.size(grid.rows_at(dim))

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        if isinstance(given, Size) and given.tree != getattr(count, "tree", None):
            is_negative = computed("less", given, 0)
        else:
            is_negative = plain(given) < 0
        return _most(count + given, 0) if is_negative else _least(given, count)

    start, stop = (
        bound(part.start or None if not isinstance(part.start, Size) else part.start, 0),
        bound(part.stop, count),
    )
    if not sizes_in(part) and (part.start or 0) >= 0 >= (part.stop or 0) and part.stop != 0:
        # `[1:]` and `[:-1]` get the same length, and so the same rows.
        length = _most(count - ((part.start or 0) - (part.stop or 0)), 0)
    else:
        length = stop if isinstance(start, int) and not sizes_in(start) and start == 0 else _most(stop - start, 0)
    rows = sets.of_size(length if not sizes_in(step) and step == 1 else (length + step - 1) // step)
    first, stride = (sets.number(getattr(own, "tree", own)) for own in (start, step))
    return Grid(sets, sets.exact(["add", ["mul", "$0", "$1"], "$2"], sets.position(rows), stride, first), (rows,), (0,))


def nonzero(tracer: GeneralTracer, mask: torch.Tensor) -> list[Grid]:
    """Returns the places of a mask's true values, along each dimension."""
    grid, sets = tracer.grid(mask), tracer.sets
    for dim in range(mask.ndim):
        grid = grid.lifted(dim)
    grid = grid.in_order()
    flags = (
        grid.matrix if mask.dtype == torch.bool else tracer.recorder.expression(["less", 0, ["abs", "$0"]], grid.matrix)
    )
    found = sets.repeated(flags, int(mask.count_nonzero()))
    places = [
        found if mask.ndim == 1 else sets.take(sets.projection(grid.row_sets, [dim]), found) for dim in range(mask.ndim)
    ]
    return [Grid(sets, own, (found.rows,), (0,)) for own in places]


@dataclass
class Key:
    """An index, in the three steps that apply it."""

    #: First, the slices and single numbers that choose among rows. Each keeps its dimension.
    ranges: dict[int, Grid]
    #: Then all that only moves columns, as NumPy takes it.
    columns: list[Any]
    #: Last, the tensors of numbers, by the dimensions that the second step leaves, and where their own dimensions go.
    picks: dict[int, Grid]
    place: int
    #: The dimensions of the indexed tensor that `picks` are for.
    picked: list[int]

    def moved(self, grid: Grid) -> tuple[Array, dict[int, int]]:
        """Returns the columns that the second step leaves, and where it leaves the row sets."""
        cells, lengths = grid.cells[tuple(self.columns)], {}
        spare = (own for own in PRIMES if own not in cells.shape)
        lengths = {dim: next(spare) for dim in grid.order}
        shape = np.broadcast_to(0, [lengths.get(dim, own) for dim, own in enumerate(grid.cells.shape)])[
            tuple(self.columns)
        ].shape
        return np.asarray(cells), {dim: shape.index(own) for dim, own in lengths.items()}

    def among_rows(self, grid: Grid) -> Grid:
        for dim, numbers in self.ranges.items():
            grid = grid.indexed({dim: numbers}, dim)
        return grid

    def apply(self, grid: Grid) -> Grid:
        grid = self.among_rows(grid)
        cells, places = self.moved(grid)
        require(cells.size > 0, "its result has no columns")
        grid = grid.with_cells(cells, places)
        return grid.indexed(self.picks, self.place) if self.picks else grid


def parts_of(tracer: GeneralTracer, key: Any, ndim: int) -> list[Any]:
    """Returns a part for each dimension, and `None` for each new one. A mask becomes its places."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if isinstance(part, slice):
            part = slice(*(tracer.as_size(own) for own in (part.start, part.stop, part.step)))
        elif isinstance(part, list | range | np.ndarray):
            with tracer.tracing():
                part = torch.tensor(part)
        if not isinstance(part, torch.Tensor):
            parts.append(part)
        elif part.dtype in (torch.bool, torch.uint8):
            parts += part.nonzero(as_tuple=True) if tracer.symbol(part) is None else nonzero(tracer, part)
        else:
            parts.append(tracer.as_size(part) if part.ndim == 0 else part)
    missing = [EVERYTHING] * (ndim - sum(part is not None and part is not ... for part in parts))
    at = next((at for at, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *missing, *parts[at + 1 :]]


def dimensions_of(parts: list[Any]) -> list[tuple[int, Any]]:
    return list(enumerate(part for part in parts if part is not None))


def key_of(tracer: GeneralTracer, grid: Grid, parts: list[Any]) -> Key:
    tensors = [(dim, part) for dim, part in dimensions_of(parts) if isinstance(part, torch.Tensor | Grid)]
    picks_rows = any(dim in grid.order or isinstance(part, Grid) or tracer.symbol(part) for dim, part in tensors)
    key, dim, left = Key({}, [], {}, 0, []), 0, 0
    for part in parts:
        is_single = isinstance(part, int | np.integer)
        if isinstance(part, torch.Tensor | Grid) and picks_rows:
            key.picks[left] = part if isinstance(part, Grid) else tracer.index_grid(part)
            key.picked.append(dim)
            key.columns.append(EVERYTHING)
        elif part is None or is_everything(part):
            key.columns.append(part and EVERYTHING)
        elif dim in grid.order or sizes_in(part):
            key.ranges[dim] = tracer.index_grid(part).padded(1) if is_single else _range_of(grid, dim, part)
            key.columns.append(0 if is_single else EVERYTHING)
        else:
            key.columns.append(part.numpy() if isinstance(part, torch.Tensor) else part)
        dim, left = dim + (part is not None), left + (not is_single)
    # NumPy, unlike torch, counts single numbers among the tensors when it places their dimensions.
    arrays = [at for at, own in enumerate(key.columns) if isinstance(own, np.ndarray | int)]
    is_split = bool(arrays) and arrays[-1] - arrays[0] >= len(arrays)
    mixes = len({isinstance(key.columns[at], int) for at in arrays}) > 1
    require(not (is_split and mixes), "it indexes by a number and a list with a slice between them; index in two steps")
    dims = list(key.picks)
    key.place = dims[0] if dims and dims[-1] - dims[0] < len(dims) else 0
    return key


@rule("getitem")
def _get(tracer: GeneralTracer, x: torch.Tensor, key: Any) -> Any:
    edges = tracer.symbol(x)
    if isinstance(edges, Edges) and isinstance(key, list) and key == [1, 0]:
        return replace(edges, is_flipped=not edges.is_flipped)
    parts = parts_of(tracer, key, x.ndim)
    used = [
        dim for dim, part in dimensions_of(parts) if isinstance(part, Grid) or tracer.symbols_in(part) or sizes_in(part)
    ]
    is_lookup = used == [0] and isinstance(parts[0], torch.Tensor) and all(map(is_everything, parts[1:]))
    if edges is None and is_lookup and tracer.recorder.weights.can_store(x):
        return rows_of_table(tracer, parts[0], x)
    grid = tracer.grid(x, used)
    return key_of(tracer, grid, parts).apply(grid)


@rule("index_select")
def _index_select(tracer: GeneralTracer, x: torch.Tensor, dim: int, index: torch.Tensor) -> torch.Tensor:
    with tracer.tracing():
        return x[along(dim, x.ndim, index.reshape(1) if index.ndim == 0 else index)]


def by_elements(x: Grid, dim: int, index: Grid) -> Grid:
    """As `torch.gather`."""
    for own in (own for own in x.order if own != dim and own not in index.order):
        index = index.lifted(own)
    for own in (own for own in range(x.ndim) if own != dim and own not in (*x.order, *index.order)):
        x = x.with_cells(x.cells.take(range(index.length(own)), own))
    passes = {own: own for own in range(x.ndim) if own != dim}
    return x.gathered({dim: index}, passes, blank(x.sets, index.shape, index.order))


@rule("gather")
def _gather(tracer: GeneralTracer, x: torch.Tensor, dim: int, index: torch.Tensor, **_: Any) -> Grid:
    numbers = tracer.index_grid(index)
    return by_elements(tracer.grid(x, sorted({dim % x.ndim, *numbers.order})), dim % x.ndim, numbers)


@rule("take_along_dim")
def _take_along(tracer: GeneralTracer, x: torch.Tensor, indices: torch.Tensor, dim: int) -> Grid:
    grid, index = tracer.grids([x, indices])
    dim, shape = dim % x.ndim, tracer.call.result.shape
    grid, index = common([grid.lifted(dim), index.lifted(dim)], apart=dim)
    return by_elements(grid.spread(shape), dim, index.spread(shape))


@rule("take", "masked_select")
def _take(tracer: GeneralTracer, x: torch.Tensor, index: Any = None, mask: Any = None) -> torch.Tensor:
    is_masked, key = tracer.call.name == "masked_select", mask if index is None else index
    with tracer.tracing():
        return x[key.expand_as(x)] if is_masked else x.reshape(-1)[key]


@rule("nonzero", "argwhere", "where")
def _nonzero(tracer: GeneralTracer, x: torch.Tensor, *rest: Any, as_tuple: bool = False, **named: Any) -> Any:
    if rest or named:
        return NotImplemented
    places = nonzero(tracer, x)
    if as_tuple or tracer.call.name == "where":
        return places
    return concatenated([own.placed([0], 2) for own in places], 1)


@rule("repeat_interleave")
def _repeat_interleave(tracer: GeneralTracer, x: torch.Tensor, repeats: Any = None, dim: Any = None, **_: Any) -> Any:
    if repeats is None:
        counts = tracer.grid(x, [0]).lifted(0)
        numbers = tracer.sets.repeated(counts.matrix, int(x.sum()))
        return Grid(tracer.sets, numbers, (numbers.rows,), (0,))
    with tracer.tracing():
        x, dim = (x.reshape(-1), 0) if dim is None else (x, dim % x.ndim)
        if isinstance(repeats, torch.Tensor) and (repeats.ndim or tracer.symbol(repeats) is None):
            return x.index_select(dim, torch.repeat_interleave(repeats.expand(x.size(dim))))
        return x.unsqueeze(dim + 1).expand(*x.shape[: dim + 1], repeats, *x.shape[dim + 1 :]).flatten(dim, dim + 1)
