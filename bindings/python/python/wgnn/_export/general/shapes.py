"""Calls that move, repeat, join or reshape dimensions."""

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ..sizes import Size, computed, plain, sizes_in
from ..symbols import Rows, require
from ..tracer import tensors_in
from .grid import Dimension, Grid, common, joined
from .making import sizes_of
from .rows import fixed, is_fixed
from .tracer import GeneralTracer, rule


@rule("permute", "transpose", "t", "T", "mT", "H", "mH", "movedim", "swapaxes")
def _permute(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Grid:
    lengths = range(2, x.ndim + 2)
    shape = tracer.call.function(torch.empty(list(lengths), device="meta"), *given, **named).shape
    return tracer.grid(x).placed([shape.index(own) for own in lengths], x.ndim)


@rule("unsqueeze")
def _unsqueeze(tracer: GeneralTracer, x: torch.Tensor, dim: int) -> Grid:
    return tracer.grid(x).placed([own for own in range(x.ndim + 1) if own != dim % (x.ndim + 1)], x.ndim + 1)


@rule("squeeze")
def _squeeze(tracer: GeneralTracer, x: torch.Tensor, *given: Any, dim: Any = None) -> Grid:
    grid, dim = tracer.grid(x), (given[0] if len(given) == 1 else given) if given else dim
    listed = range(x.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    dims = [own % x.ndim for own in listed if x.ndim and x.size(own) == 1]
    for own in dims:
        grid = grid.lowered(own)
    return grid.without(dims)


def _inferred(grid: Grid, shape: list[Dimension], at: int, length: int) -> Dimension:
    """Returns the dimension `at` of a new shape, which was given as -1 and has `length` in the example."""
    sets = grid.sets
    atoms = [own for dim in sorted(grid.order) for own in sets.atoms(grid.rows_at(dim)) if not is_fixed(own)]
    others = [own for dim, size in enumerate(shape) if dim != at and isinstance(size, Rows) for own in sets.atoms(size)]
    taken = Counter(own for own in others if not is_fixed(own))
    if not taken - Counter(atoms):
        left = list((Counter(atoms) - taken).elements())
        whole = [own for dim in grid.order for own in sets.atoms(grid.rows_at(dim)) if is_fixed(own)]
        columns = grid.matrix.width * math.prod(map(sets.count, whole))
        stated = [sets.count(own) for own in others if is_fixed(own)]
        stated += [size for dim, size in enumerate(shape) if dim != at and isinstance(size, int)]
        if not left and columns % math.prod(stated) == 0:
            same = [own for own in grid.row_sets if is_fixed(own) and sets.count(own) == length and own not in shape]
            return same[0] if same else length
        if columns % math.prod(stated) == 0:
            same = [own for own in grid.row_sets if [a for a in sets.atoms(own) if not is_fixed(a)] == left]
            same = [
                own
                for own in same
                if math.prod(sets.count(a) for a in sets.atoms(own) if is_fixed(a)) * math.prod(stated) == columns
            ]
            return same[0] if same else sets.product([*left, fixed(columns // math.prod(stated))])
    total = math.prod(sets.size(grid.rows_at(dim)) for dim in range(grid.ndim))
    rest = [sets.size(own) if isinstance(own, Rows) else own for dim, own in enumerate(shape) if dim != at]
    return sets.of_size(total // math.prod(rest))


def _between(shape: tuple[Dimension, ...] | list[Dimension]) -> list[Any]:
    """Returns the row sets of a shape, and the number of columns before, between and after them."""
    runs: list[Any] = [1]
    for own in shape:
        runs[-1:] = [runs[-1], own, 1] if isinstance(own, Rows) else [runs[-1] * own]
    return runs


def _regrouped(grid: Grid, shape: list[Dimension]) -> Grid:
    """Reshapes the columns, between row sets that stay as they are."""
    dims = [dim for dim, own in enumerate(shape) if isinstance(own, Rows)]
    cells = grid.cells.reshape([1 if isinstance(own, Rows) else own for own in shape])
    return grid.with_cells(cells, dict(zip(sorted(grid.order), dims, strict=True)))


def reshaped(grid: Grid, shape: list[Dimension]) -> Grid:
    sets, before, after = grid.sets, _between(grid.shape), _between(shape)
    if before == after:
        return _regrouped(grid, shape)
    # All that lies before the last columns that both shapes share becomes rows, which are then only renamed.
    width = math.gcd(before[-1], after[-1])
    source, target = ([*runs[:-1], runs[-1] // width, width] for runs in (before, after))
    grid = _regrouped(grid, source)
    for dim in (dim for dim, own in enumerate(source[:-1]) if own != 1):
        grid = grid.lifted(dim)
    order = [dim for dim, own in enumerate(target[:-1]) if own != 1]
    lifted = [fixed(own) if dim in order and isinstance(own, int) else own for dim, own in enumerate(target)]
    rows, matrix = sets.product([own for own in lifted if isinstance(own, Rows)]), grid.in_order().matrix
    result = Grid(sets, sets.aligned(matrix, rows), tuple(lifted), tuple(order))
    for dim in (dim for dim in reversed(order) if isinstance(target[dim], int)):
        result = result.lowered(dim)
    return _regrouped(result, shape)


@rule("view", "reshape")
def _reshape(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Grid:
    result, sizes = tracer.call.result, sizes_of(given, named)
    require(result.dtype == x.dtype, "it reads the bits as another type")
    grid = tracer.grid(x)
    shape: list[Dimension] = [tracer.sets.of_size(own) if isinstance(own, Size) else own for own in sizes]
    unused = [own for own in grid.row_sets if is_fixed(own)]
    for dim, own in enumerate(sizes):
        if not isinstance(own, Size) and own != -1 and fixed(own) in unused:
            shape[dim] = unused.pop(unused.index(fixed(own)))
    if -1 in (stated := plain(sizes)):
        at = stated.index(-1)
        shape[at] = _inferred(grid, shape, at, result.size(at))
    if not any(isinstance(own, Rows) for own in shape):
        for dim in (dim for dim in grid.order if not is_fixed(grid.rows_at(dim))):
            require(
                grid.length(dim) == 1, f"the number of {grid.rows_at(dim)} is written as a number; use -1 or a size"
            )
            grid = grid.lowered(dim)
    return reshaped(grid, shape)


@rule("view_as", "reshape_as", "expand_as")
def _by_example(tracer: GeneralTracer, x: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    is_expanded = tracer.call.name == "expand_as"
    x = tracer.with_symbols([x, other])[0] if is_expanded else x
    with tracer.tracing():
        return x.expand(other.shape) if is_expanded else x.reshape(other.shape)


@rule("flatten", "ravel")
def _flatten(tracer: GeneralTracer, x: torch.Tensor, start_dim: int = 0, end_dim: int = -1) -> torch.Tensor:
    with tracer.tracing():
        shape, (start, end) = x.shape, (own % max(x.ndim, 1) for own in (start_dim, end_dim))
        return x.reshape(*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])


@rule("unflatten")
def _unflatten(tracer: GeneralTracer, x: torch.Tensor, dim: int, sizes: Any) -> torch.Tensor:
    with tracer.tracing():
        return x.reshape(*x.shape[: dim % x.ndim], *sizes, *x.shape[dim % x.ndim + 1 :])


@rule("expand", "broadcast_to")
def _expand(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Grid:
    sizes, result = sizes_of(given, named), tracer.call.result
    long = [dim - len(sizes) for dim, own in enumerate(sizes) if isinstance(own, Size) and len(sizes) - dim <= x.ndim]
    grid = tracer.grid(x, long).padded(len(sizes))
    for dim in (dim for dim in grid.order if grid.length(dim) != result.size(dim)):
        grid = grid.lowered(dim)
    shape = [
        grid.shape[dim]
        if dim in grid.order or plain(own) == -1
        else tracer.sets.of_size(own)
        if isinstance(own, Size)
        else own
        for dim, own in enumerate(sizes)
    ]
    added = [dim for dim, own in enumerate(shape) if isinstance(own, Rows) and dim not in grid.order]
    return (grid.on_rows(shape, sorted([*grid.order, *added])) if added else grid).spread(shape)


@rule("repeat", "tile")
def _repeat(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Any:
    repeats, grid = sizes_of(given, named), tracer.grid(x)
    repeats = [1] * (x.ndim - len(repeats)) + repeats
    grid = grid.padded(len(repeats))
    if not sizes_in(repeats) and all(repeats[dim] == 1 for dim in grid.order):
        return grid.with_cells(np.tile(grid.cells, repeats))
    with tracer.tracing():
        x = x[(None,) * (len(repeats) - x.ndim)]
        for dim, count in enumerate(repeats):
            if isinstance(count, Size) or count != 1:
                wider = x.unsqueeze(dim).expand(*x.shape[:dim], count, *x.shape[dim:])
                x = wider.flatten(dim, dim + 1)
        return x


def concatenated(grids: list[Grid], dim: int) -> Grid:
    sets = grids[0].sets
    if not any(dim in grid.order for grid in grids):
        grids = common(grids, apart=dim)
        starts = np.cumsum([0, *(grid.matrix.width for grid in grids)])
        cells = np.concatenate([grid.cells + start for grid, start in zip(grids, starts, strict=False)], dim)
        return grids[0].with_cells(cells, matrix=joined([grid.matrix for grid in grids]))
    grids = common([grid.lifted(dim) for grid in grids], apart=dim)
    order = (dim, *(own for own in grids[0].order if own != dim))
    rows = sets.stacked([sets.position(grid.rows_at(dim)) for grid in grids]).rows if len(order) > 1 else None
    matrix = sets.stacked([grid.on_rows(grid.shape, order).matrix for grid in grids])
    shape = (*grids[0].shape[:dim], rows or matrix.rows, *grids[0].shape[dim + 1 :])
    result = replace(grids[0], shape=shape, order=order)
    return replace(result, matrix=sets.aligned(matrix, sets.product(result.row_sets)))


@rule("cat", "concat", "concatenate")
def _concatenate(tracer: GeneralTracer, tensors: Any, dim: int = 0) -> Grid:
    parts = [own for own in tensors_in(tensors) if own.numel() or tracer.symbol(own) is not None]
    return concatenated(tracer.grids(parts), dim % parts[0].ndim)


@rule("stack", "hstack", "vstack", "column_stack")
def _stack(tracer: GeneralTracer, tensors: Any, dim: int = 0) -> torch.Tensor:
    name, is_flat = tracer.call.name, tensors[0].ndim == 1
    tensors = tracer.with_symbols(tensors) if name == "stack" else tensors
    with tracer.tracing():
        if name == "stack":
            return torch.cat([own.unsqueeze(dim) for own in tensors], dim)
        if name == "hstack":
            return torch.cat(list(tensors), int(not is_flat))
        along = int(name == "column_stack")
        return torch.cat([own.unsqueeze(along) if own.ndim == 1 else own for own in tensors], along)


def along(dim: int, ndim: int, key: Any) -> tuple[Any, ...]:
    """Returns the key that indexes one dimension."""
    return (*[slice(None)] * (dim % ndim), key)


@rule("unbind")
def _unbind(tracer: GeneralTracer, x: torch.Tensor, dim: int = 0) -> list[Grid]:
    grid, dim = tracer.grid(x).lowered(dim % x.ndim), dim % x.ndim
    return [grid.with_cells(grid.cells.take([at], dim)).without([dim]) for at in range(x.size(dim))]


@rule("split", "split_with_sizes", "chunk", "tensor_split")
def _split(tracer: GeneralTracer, x: torch.Tensor, *given: Any, dim: int = 0, **named: Any) -> list[torch.Tensor]:
    pieces, dim = [*given, *named.values()][0], (given[1] if len(given) > 1 else dim) % x.ndim
    require(not tracer.symbols_in(pieces), "the number of its pieces depends on the graph")
    lengths = [own.size(dim) for own in tracer.call.result]
    is_listed = isinstance(pieces, list | tuple) and tracer.call.name.startswith("split")
    if dim in (grid := tracer.grid(x)).order and not is_fixed(grid.rows_at(dim)):
        require(is_listed or tracer.call.name == "chunk", f"the number of its pieces depends on {grid.rows_at(dim)}")
        if not is_listed:
            step = (tracer.sets.size(grid.rows_at(dim)) + pieces - 1) // pieces
            lengths = [step] * len(lengths)
            # torch returns fewer pieces where the last would be empty.
            require(
                len(lengths) == pieces and step * (pieces - 1) < tracer.sets.size(grid.rows_at(dim)),
                "the example is too short to fill its pieces",
            )
    starts: list[Any] = [0]
    for length in pieces if is_listed else lengths:
        starts.append(starts[-1] + length)
    with tracer.tracing():
        return [x[along(dim, x.ndim, slice(*own))] for own in zip(starts, starts[1:], strict=False)]


@rule("narrow")
def _narrow(tracer: GeneralTracer, x: torch.Tensor, dim: int, start: Any, length: Any) -> torch.Tensor:
    with tracer.tracing():
        start = start + x.size(dim) if plain(start) < 0 else start
        return x[along(dim, x.ndim, slice(start, start + length))]


@rule("select")
def _select(tracer: GeneralTracer, x: torch.Tensor, dim: int, index: Any) -> torch.Tensor:
    with tracer.tracing():
        return x[along(dim, x.ndim, index)]


@rule("flip", "roll")
def _flip(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> torch.Tensor:
    is_roll, arguments = tracer.call.name == "roll", [*given, *named.values()]
    dims = sizes_of(tuple(arguments[is_roll:]), {})
    require(dims, "it rolls the flattened tensor")
    shifts = sizes_of(tuple(arguments[:1]), {}) if is_roll else dims
    with tracer.tracing():
        for dim, shift in zip(dims, shifts, strict=True):
            places, count = torch.arange(x.size(dim)), x.size(dim)
            x = x.index_select(dim, (places - shift) % count if is_roll else count - 1 - places)
        return x


@rule("diagonal")
def _diagonal(tracer: GeneralTracer, x: torch.Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> torch.Tensor:
    with tracer.tracing():
        x = x.movedim((dim1, dim2), (-2, -1))
        lengths = (x.size(-2) + min(offset, 0), x.size(-1) - max(offset, 0))
        is_same = getattr(lengths[0], "tree", None) == getattr(lengths[1], "tree", 0)
        places = torch.arange(
            lengths[0] if is_same else computed("min", *lengths) if sizes_in(lengths) else min(lengths)
        )
        return x[..., places - min(offset, 0), places + max(offset, 0)]


@rule("diag", "diag_embed", "trace", "tril", "triu")
def _by_diagonals(tracer: GeneralTracer, x: torch.Tensor, diagonal: int = 0) -> torch.Tensor:
    name = tracer.call.name
    with tracer.tracing():
        if name == "trace" or (name == "diag" and x.ndim == 2):
            return x.diagonal().sum() if name == "trace" else x.diagonal(diagonal)
        if name.startswith("diag"):
            require(diagonal == 0, "it fills another diagonal than the main one")
            return x.unsqueeze(-1) * torch.eye(x.size(-1), dtype=x.dtype)
        above = torch.arange(x.size(-1)) - torch.arange(x.size(-2))[:, None]
        return x.masked_fill(above > diagonal if name == "tril" else above < diagonal, 0)
