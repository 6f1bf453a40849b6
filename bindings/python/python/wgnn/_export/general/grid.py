"""Tensors with any number of dimensions that depend on the graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._values import Array
from ..symbols import ALL, Composite, Matrix, Rows, Symbol, require
from .rows import RowSets, fixed, is_fixed

#: A dimension: a number of columns, or a row set.
Dimension = int | Rows


def joined(parts: Sequence[Matrix]) -> Matrix:
    """Returns matrices with the same rows side by side."""
    starts = np.cumsum([0, *(sum(width for _, width in part.sources) for part in parts)])
    columns = np.concatenate([part.columns + start for part, start in zip(parts, starts, strict=False)])
    return Matrix(parts[0].rows, 0, tuple(source for part in parts for source in part.sources), columns)


@dataclass(frozen=True, eq=False)
class Grid(Composite):
    """`matrix` has a row for each combination of the row sets in `shape`, and a column for each of the other
    dimensions. `order` lists the dimensions of the row sets, from the one that varies slowest.
    """

    sets: RowSets
    matrix: Matrix
    shape: tuple[Dimension, ...]
    order: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def rows_at(self, dim: int) -> Rows:
        own = self.shape[dim]
        return own if isinstance(own, Rows) else fixed(own)

    @property
    def row_sets(self) -> list[Rows]:
        return [self.rows_at(dim) for dim in self.order]

    def length(self, dim: int) -> int:
        """In the example."""
        return self.sets.count(self.rows_at(dim))

    @property
    def cells(self) -> Array:
        """The matrix's columns, in the tensor's shape with 1 for each row set."""
        return np.arange(self.matrix.width).reshape([1 if isinstance(own, Rows) else own for own in self.shape])

    def lengths(self) -> Mapping[int, Any]:
        return {dim: self.sets.tree(self.rows_at(dim)) for dim in self.order}

    def symbol(self) -> Symbol:
        if ALL in self.shape:
            order = tuple(dim for dim in self.order if self.shape[dim] != ALL)
            return replace(self, shape=tuple(1 if own == ALL else own for own in self.shape), order=order).symbol()
        return self if len(self.order) > 1 else replace(self.matrix, axis=next(iter(self.order), None))

    def with_cells(self, cells: Array, places: Mapping[int, int] | None = None, matrix: Matrix | None = None) -> "Grid":
        """Returns the columns `cells`. `places` has the new dimension of each row set."""
        moved = {(places or {}).get(dim, dim): self.shape[dim] for dim in self.order}
        shape = tuple(moved.get(dim, size) for dim, size in enumerate(cells.shape))
        return Grid(self.sets, (matrix or self.matrix).choose(cells), shape, tuple(moved))

    def placed(self, places: Sequence[int], ndim: int) -> "Grid":
        """Moves each dimension to its place among `ndim`. The others get length 1."""
        cells = self.cells.transpose(np.argsort(places).tolist())
        cells = np.expand_dims(cells, tuple(dim for dim in range(ndim) if dim not in places))
        return self.with_cells(cells, dict(enumerate(places)))

    def padded(self, ndim: int) -> "Grid":
        return self.placed(range(ndim - self.ndim, ndim), ndim)

    def without(self, dims: Sequence[int]) -> "Grid":
        """Drops dimensions of one column."""
        kept = [dim for dim in range(self.ndim) if dim not in dims]
        return self.with_cells(self.cells.squeeze(tuple(dims)), {dim: place for place, dim in enumerate(kept)})

    def _with(self, dim: int, length: Dimension) -> tuple[Dimension, ...]:
        return (*self.shape[:dim], length, *self.shape[dim + 1 :])

    def lifted(self, dim: int) -> "Grid":
        """Turns a dimension of columns into one of rows."""
        if dim in self.order:
            return self
        rows, order, cells = self.rows_at(dim), (dim, *self.order), np.moveaxis(self.cells, dim, 0)
        whole = self.sets.product([rows, *self.row_sets])
        first = self.matrix.choose(cells[0])
        if (self.matrix.columns[cells] == self.matrix.columns[cells[:1]]).all():
            return Grid(self.sets, first, self._with(dim, 1), self.order).on_rows(self._with(dim, rows), order)
        stacked = self.sets.stacked([self.matrix.choose(own) for own in cells])
        return Grid(self.sets, self.sets.aligned(stacked, whole), self._with(dim, rows), order)

    def lowered(self, dim: int) -> "Grid":
        """Turns a dimension of rows into one of columns, so that other graphs must have its length."""
        if dim not in self.order:
            return self
        count, order = self.length(dim), tuple(own for own in self.order if own != dim)
        if not is_fixed(self.rows_at(dim)):
            self.sets.conditions.pin(self.sets.size(self.rows_at(dim)))
        sets = [self.rows_at(own) for own in order]
        rows, parts = self.sets.product(sets), []
        whole = self.on_rows(self.shape, (*order, dim)).matrix
        for at in range(count):
            parts.append(
                self.sets.take(whole, self.sets.exact(["add", ["mul", "$0", count], at], self.sets.position(rows)))
            )
        cells = np.arange(count * self.matrix.width).reshape(count, *np.delete(self.cells.shape, dim))
        return Grid(self.sets, joined(parts).choose(np.moveaxis(cells, 0, dim)), self._with(dim, count), order)

    def on_rows(self, shape: Sequence[Dimension], order: Sequence[int]) -> "Grid":
        """Returns it with the row sets that `shape` has at `order`, in that order. It is repeated along those that it
        lacks.
        """
        target = replace(self, shape=tuple(shape), order=tuple(order))
        own, sets = self, self.sets
        for dim in order:
            if dim not in own.order and own.shape[dim] != 1:
                own = own.lifted(dim)
        for dim in own.order:
            if own.rows_at(dim) != target.rows_at(dim):
                sets.require_equal(own.rows_at(dim), target.rows_at(dim))
        matrix = sets.aligned(own.matrix, sets.product([target.rows_at(dim) for dim in own.order]))
        if matrix.rows == ALL:
            matrix = sets.broadcast(matrix, sets.product(target.row_sets))
        elif own.order != target.order:
            matrix = sets.take(matrix, sets.projection(target.row_sets, [target.order.index(dim) for dim in own.order]))
        result = tuple(target.shape[dim] if dim in order else size for dim, size in enumerate(own.shape))
        return Grid(sets, matrix, result, target.order)

    def in_order(self) -> "Grid":
        """Returns it with its rows in the order of its dimensions."""
        return self.on_rows(self.shape, sorted(self.order))

    def spread(self, shape: Sequence[Dimension]) -> "Grid":
        """Repeats its columns along each dimension that is longer in `shape`."""
        sizes = [own if isinstance(own, int) and dim not in self.order else 1 for dim, own in enumerate(shape)]
        return self.with_cells(np.broadcast_to(self.cells, sizes))

    def numbering(self) -> "Grid":
        """Returns the number of each element's row."""
        return replace(self, matrix=self.sets.position(self.matrix.rows).choose(np.zeros(self.matrix.width, int)))

    def gathered(self, picks: Mapping[int, "Grid"], passes: Mapping[int, int], like: "Grid") -> "Grid":
        """Returns a tensor of the shape and the rows of `like`. Along each dimension in `picks`, an element comes from
        the place that the pick holds. Each other dimension `passes` to one of the result's.
        """
        x, sets = self, self.sets
        for dim in range(self.ndim):
            x = x.lifted(dim) if dim in picks or passes[dim] in like.order else x
        sizes, static = like.cells.shape, [dim for dim in range(x.ndim) if dim not in x.order]
        cells = x.cells.squeeze(x.order).transpose(np.argsort([passes[dim] for dim in static]).tolist())
        cells = np.expand_dims(cells, tuple(set(range(like.ndim)) - {passes[dim] for dim in static}))
        cells = np.broadcast_to(cells, sizes).flatten()
        numbers: dict[int, Matrix] = {}
        for dim in x.order:
            if dim in picks:
                numbers[dim] = picks[dim].on_rows(like.shape, like.order).spread(like.shape).matrix
                continue
            if x.rows_at(dim) != like.rows_at(passes[dim]):
                sets.require_equal(x.rows_at(dim), like.rows_at(passes[dim]))
            own = sets.projection(like.row_sets, [like.order.index(passes[dim])])
            numbers[dim] = own.choose(np.zeros(len(cells), int))

        def row_of(cell: int) -> Matrix:
            chosen = {dim: own.choose([cell]) for dim, own in numbers.items()}
            if len(chosen) > 1:
                # Taking positions checks each number's range, and counts a negative one from the end.
                chosen |= {dim: sets.take(sets.position(x.rows_at(dim)), chosen[dim]) for dim in picks}
            return sets.combined([(chosen[dim], x.rows_at(dim)) for dim in x.order])

        keys = np.stack([own.columns for own in numbers.values()], axis=1)
        groups = np.unique(keys, axis=0, return_inverse=True)[1].flatten()
        members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
        parts = [sets.take(x.matrix.choose(cells[own]), row_of(int(own[0]))) for own in members]
        return replace(like, matrix=joined(parts).choose(np.argsort(np.concatenate(members))))

    def indexed(self, picks: Mapping[int, "Grid"], place: int) -> "Grid":
        """Indexes as torch does by several tensors, whose common dimensions go to `place`."""
        index = common(list(picks.values()))
        rest, count = [dim for dim in range(self.ndim) if dim not in picks], index[0].ndim
        passes = {dim: at if at < place else at + count for at, dim in enumerate(rest)}
        ndim, dims = len(rest) + count, range(place, place + count)
        shape: list[Dimension] = [self.shape[dim] for dim in rest]
        shape[place:place] = shape_of(index)
        order: list[int] = []
        for dim in (*self.order, *picks):
            order += [passes[dim]] if dim in passes else [place + own for own in index[0].order]
        placed = {dim: own.placed(dims, ndim) for dim, own in zip(picks, index, strict=True)}
        return self.gathered(placed, passes, blank(self.sets, shape, list(dict.fromkeys(order))))

    def reduced(self, dim: int, how: str) -> "Grid":
        """Reduces over a row set, whose dimension is left with one column."""
        order, sets = tuple(own for own in self.order if own != dim), self.sets
        rows = sets.product([self.rows_at(own) for own in order])
        if rows == self.matrix.rows:
            matrix = self.matrix
        elif rows == ALL:
            matrix = sets.layer("Scatter", [self.matrix], ALL, self.matrix.width, reduce=how, side="all")
        else:
            numbers = sets.projection(self.row_sets, [self.order.index(own) for own in order])
            matrix = sets.scatter(self.matrix, numbers, rows, how)
        return Grid(sets, matrix, self._with(dim, 1), order)


def blank(sets: RowSets, shape: Sequence[Dimension], order: Sequence[int], row: Matrix | None = None) -> Grid:
    """Returns a tensor that holds one value: that of `row`, or an unspecified one."""
    rows = sets.product([own for dim in order if isinstance(own := shape[dim], Rows)])
    column = sets.position(rows) if row is None else sets.broadcast(row, rows)
    width = math.prod(own for own in shape if isinstance(own, int))
    require(width > 0, "its result has no columns")
    return Grid(sets, column.choose(np.zeros(width, int)), tuple(shape), tuple(order))


def shape_of(grids: Sequence[Grid]) -> tuple[Dimension, ...]:
    """Returns the shape that tensors with the same rows broadcast to."""
    return tuple(
        next((own for own in sizes if isinstance(own, Rows)), None) or max(own for own in sizes if isinstance(own, int))
        for sizes in zip(*(grid.shape for grid in grids), strict=True)
    )


def _rank(rows: Rows) -> Any:
    """Of two sets that must be as long, the graph's own is kept, so that outputs have rows with a meaning."""
    return rows.kind not in ("nodes", "graphs"), rows.name.startswith(":") or rows.kind != "edges", is_fixed(rows)


def common(grids: Sequence[Grid], apart: int | None = None, keeps_single: bool = False) -> list[Grid]:
    """Broadcasts tensors to the same rows. Along the dimension `apart`, each keeps its own. With `keeps_single`, a
    tensor without rows stays one row.
    """
    ndim = max(grid.ndim for grid in grids)
    grids = [grid.padded(ndim) for grid in grids]
    for dim in (dim for dim in range(ndim) if dim != apart):
        # A set that has one row in the example is broadcast there, as a batch of one graph may be.
        longest = max(grid.length(dim) if grid.length(dim) else 2 for grid in grids)
        grids = [grid.lowered(dim) if grid.length(dim) == 1 < longest else grid for grid in grids]
    order = list(dict.fromkeys(dim for grid in sorted(grids, key=lambda own: -len(own.order)) for dim in grid.order))
    order = order if any(len(grid.order) == len(order) for grid in grids) else sorted(order)
    shape = {dim: min((grid.rows_at(dim) for grid in grids if dim in grid.order), key=_rank) for dim in order}

    def moved(grid: Grid) -> Grid:
        if keeps_single and not grid.order and all(grid.shape[dim] == 1 for dim in order):
            return grid
        own = shape | ({apart: grid.rows_at(apart)} if apart in order and apart is not None else {})
        return grid.on_rows([own.get(dim, size) for dim, size in enumerate(grid.shape)], order)

    return [moved(grid) for grid in grids]
