"""Applies the plain trace's handlers to grids.

A handler takes matrices with one dimension of rows. So the call is made again on small stand-ins for the grids, and the
handler's result gets the grids' row sets back.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..dense import looked_up
from ..origins import with_tensors
from ..pointwise import is_learned
from ..symbols import Matrix, Rows, require
from ..tracer import HANDLERS, Call, Tracer, tensors_in
from .calls import COPIES, is_whole
from .decompositions import decomposed
from .grid import Grid, common, shape_of

if TYPE_CHECKING:
    from .tracer import GeneralTracer

#: The modules whose handlers work on each element.
ELEMENTWISE = ("pointwise", "rounding")
#: Calls whose handlers only trace other calls.
BY_PARTS = {
    *("norm", "vector_norm", "normalize", "cosine_similarity", "pairwise_distance", "cross", "rms_norm", "glu"),
    "addmm",
}
#: Calls whose handlers can work on the columns of a grid. Those that take a dimension have a rule that checks it.
WITHIN_ROWS = {"linear", "embedding", "one_hot", "layer_norm", "pad"}
#: The lengths that stand for row sets when a call is made again on small tensors.
PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)


def by_handler(tracer: "GeneralTracer", call: Call) -> Any:
    """Exports a call that leaves row sets alone."""
    handler, operands = HANDLERS.get(call.name), tensors_in([call.args, call.kwargs])
    if handler is None:
        return decomposed(tracer, call)
    if call.name in COPIES and not isinstance(tracer.symbol(call.args[0]), Grid):
        return handler(call, *call.args, **call.kwargs)
    if getattr(handler, "func", handler).__module__.endswith(ELEMENTWISE):
        return _elementwise(tracer, call, handler, operands)
    is_plain = all(isinstance(symbol, Matrix) for symbol in tracer.symbols_in(operands))
    return handler(call, *call.args, **call.kwargs) if is_plain or call.name in BY_PARTS else by_rows(tracer, call)


def stand_in(
    tracer: "GeneralTracer", grid: Grid, like: torch.Tensor, lengths: Sequence[int] = PRIMES[:1]
) -> torch.Tensor:
    """Returns a small tensor that stands for `grid`'s matrix, with `lengths` for its row sets."""
    sizes = dict(zip(sorted(grid.order), lengths, strict=False))
    shape = [sizes.get(dim, 1) if isinstance(own, Rows) else own for dim, own in enumerate(grid.shape)]
    tensor = like.detach().flatten()[:1].expand(shape).clone() if like.numel() else like.new_ones(shape)
    Tracer.bind(tracer, tensor, replace(grid.matrix, axis=min(grid.order, default=None)))
    return tensor


def _again(call: Call, stand_ins: dict[int, torch.Tensor]) -> Call:
    args, kwargs = with_tensors((call.args, call.kwargs), lambda own: stand_ins.get(id(own), own))
    return Call(call.tracer, call.name, call.function, args, kwargs, call.function(*args, **kwargs))


def _elementwise(tracer: "GeneralTracer", call: Call, handler: Callable[..., Any], operands: list[torch.Tensor]) -> Any:
    if call.name in ("type_as", "to", "type"):
        operands = operands[:1]
    ndim, traced = call.result.ndim, [own for own in operands if tracer.symbol(own) is not None]
    if not traced:
        return None
    dims = {dim - own.ndim for own in traced for dim in tracer.grid(own).order}
    has_rows = [own for own in operands if any(-dim <= own.ndim and own.size(dim) != 1 for dim in dims)]
    layouts = {(grid.matrix.rows, grid.order[0] - grid.ndim) for grid in map(tracer.grid, traced) if grid.order}
    is_plain = all(isinstance(tracer.symbol(own), Matrix) for own in traced) and len(layouts) <= 1
    origins = tracer.recorder.weights.origins
    is_plain &= not any(is_learned(own) and not tracer.symbol(own) and not origins.elements(own) for own in has_rows)
    for rows, dim in layouts:
        is_plain &= tracer.sets.count(rows) == call.result.size(dim) and all(
            tracer.grid(own).order if tracer.symbol(own) else rows.kind == "nodes" for own in has_rows
        )
    if is_plain:
        return handler(call, *call.args, **call.kwargs)
    moved = list({id(own): own for own in traced + has_rows}.values())
    grids = common([grid.padded(ndim) for grid in tracer.grids(moved)], keeps_single=True)
    leader = max(grids, key=lambda grid: len(grid.order))
    stand_ins = {id(own): stand_in(tracer, grid, own, PRIMES[:1]) for own, grid in zip(moved, grids, strict=True)}
    again = _again(call, stand_ins)
    if not isinstance(symbol := handler(again, *again.args, **again.kwargs), Matrix):
        return symbol
    shape = [own if dim in leader.order else call.result.size(dim) for dim, own in enumerate(shape_of(grids))]
    return Grid(tracer.sets, replace(symbol, axis=0), tuple(shape), leader.order)


def by_rows(tracer: "GeneralTracer", call: Call, grids: Sequence[tuple[torch.Tensor, Grid]] = ()) -> Any:
    """Exports a call that works on columns alone, by its handler. `grids` are its operands, on the same rows."""
    if not grids:
        traced = [own for own in tensors_in([call.args, call.kwargs]) if tracer.symbol(own) is not None]
        require(len(traced) == 1 and call.name in WITHIN_ROWS, "it takes several dimensions that depend on the graph")
        grids = [(traced[0], tracer.grid(traced[0]))]
    leader = grids[0][1]
    taken = {size for own in tensors_in([call.args, call.kwargs, call.result]) for size in own.shape}
    lengths = [own for own in PRIMES if own not in taken][: len(leader.order)]
    probe = _again(call, {id(own): stand_in(tracer, grid, own, lengths) for own, grid in grids})
    again = _again(call, {id(own): stand_in(tracer, grid, own, lengths[:1]) for own, grid in grids})
    symbols, results = HANDLERS[call.name](again, *again.args, **again.kwargs), tensors_in(probe.result)

    def with_sets(symbol: Any, result: torch.Tensor) -> Any:
        if not isinstance(symbol, Matrix):
            return symbol
        require(all(result.shape.count(own) == 1 for own in lengths), f"it mixes {leader.matrix.rows}")
        places = {dim: result.shape.index(own) for dim, own in zip(sorted(leader.order), lengths, strict=True)}
        cells = np.arange(symbol.width).reshape([1 if own in lengths else own for own in result.shape])
        return leader.with_cells(cells, places, replace(symbol, axis=0))

    if isinstance(symbols, list):
        return [with_sets(*own) for own in zip(symbols, results, strict=True)]
    return with_sets(symbols, results[0])


def rows_of_table(tracer: "GeneralTracer", numbers: torch.Tensor, table: torch.Tensor) -> Grid:
    """Returns rows of a constant that can be stored."""
    grid = tracer.grid(numbers)
    small = stand_in(tracer, grid, numbers, PRIMES[:1])
    call = replace(tracer.call, result=table.detach()[small])
    matrix = replace(looked_up(call, small, table), axis=0)
    if is_whole(table):
        tracer.recorder.numbers.update(name for name, _ in matrix.sources)
    return Grid(tracer.sets, matrix, (*grid.shape, *table.shape[1:]), grid.order)
