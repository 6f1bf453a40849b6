"""Sorting, the largest values, distinct values, and searching in sorted ones."""

from dataclasses import replace
from typing import Any

import torch

from ..pointwise import LARGEST
from ..sizes import Size
from ..symbols import Matrix, require
from .grid import Grid, joined
from .shapes import along
from .tracer import GeneralTracer, rule

#: Up to this many of a row's largest values are found on the device, one after the other.
MOST_ROUNDS = 32


@rule("argsort")
def _argsort(
    tracer: GeneralTracer, x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = False
) -> Any:
    """Equal values keep their order, as they do in torch on a CPU."""
    before, dim, sets = tracer.grid(x), dim % x.ndim, tracer.sets
    if dim not in before.order and x.size(dim) <= MOST_ROUNDS:
        with tracer.tracing():
            return x.topk(x.size(dim), dim, largest=descending).indices
    grid = before.lifted(dim)
    grid = grid.on_rows(grid.shape, (*(own for own in grid.order if own != dim), dim))
    keys = replace(tracer.recorder.attached(grid.matrix), axis=0)
    keys = tracer.recorder.expression(["mul", "$0", -1], keys) if descending else keys
    order = sets.layer("Argsort", [keys], keys.rows, keys.width)
    if len(grid.order) > 1:
        outer = sets.projection(grid.row_sets, range(len(grid.order) - 1))
        inner = sets.projection(grid.row_sets, [len(grid.order) - 1])

        def within(all_rows: Matrix) -> Matrix:
            by_outer = sets.layer("Argsort", [sets.take(outer, all_rows)], keys.rows)
            return sets.take(inner, sets.take(all_rows, by_outer))

        order = joined([within(order.choose([column])) for column in range(order.width)])
    return replace(grid, matrix=order)


@rule("sort")
def _sort(tracer: GeneralTracer, x: torch.Tensor, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    with tracer.tracing():
        order = x.argsort(dim=dim, descending=descending, stable=True)
        return [x.gather(dim, order), order]


def _best_products(tracer: GeneralTracer, queries: torch.Tensor, items: torch.Tensor, k: int) -> list[Any]:
    own, others, sets = tracer.grid(queries, [0]).lifted(0), tracer.grid(items, [0]).lifted(0), tracer.sets
    best = sets.layer("BestScores", [own.matrix, others.matrix], own.matrix.rows, k, k=k)
    numbers = tracer.tensor_for(Grid(sets, best, (own.shape[0], k), (0,)), tracer.call.result[1])
    rows = tracer.tensor_for(others, items)
    # The scores are computed again, so that they have a gradient.
    with tracer.tracing():
        return [torch.stack([(queries * rows[column]).sum(1) for column in numbers.unbind(1)], 1), numbers]


@rule("topk")
def _largest(
    tracer: GeneralTracer, x: torch.Tensor, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    grid, dim = tracer.grid(x), dim % x.ndim
    factors = tracer.products.get(id(x)) if (x.ndim, dim, largest) == (2, 1, True) and not isinstance(k, Size) else None
    if factors and factors[0] is tracer.symbol(x):
        return _best_products(tracer, *factors[1:], k)
    with tracer.tracing():
        if dim in grid.order or isinstance(k, Size) or k > MOST_ROUNDS:
            if not k <= x.size(dim):
                raise ValueError("k is out of range")
            order = x.argsort(dim=dim, descending=largest, stable=True)[along(dim, x.ndim, torch.arange(k))]
            return [x.gather(dim, order), order]
        rest, found = (x if largest else -x).detach().float(), []
        places = torch.arange(x.size(dim)).float()[(..., *[None] * (x.ndim - 1 - dim))]
        # A value that was masked with minus infinity must still rank above those that were taken.
        rest = rest.clamp(min=-LARGEST / 2)
        for _ in range(k):
            first = torch.where(rest == rest.amax(dim, keepdim=True), places, x.size(dim)).amin(dim, keepdim=True)
            found.append((torch.where(places == first, x, 0).sum(dim, keepdim=True).to(x.dtype), first.long()))
            rest = rest.masked_fill(places == first, -LARGEST)
        return [torch.cat(parts, dim) for parts in zip(*found, strict=True)]


@rule("median")
def _median(tracer: GeneralTracer, x: torch.Tensor, dim: Any = None, keepdim: bool = False) -> Any:
    with tracer.tracing():
        own, axis = (x.reshape(-1), 0) if dim is None else (x, dim)
        middle = [part.select(axis, (own.size(axis) - 1) // 2) for part in own.sort(dim=axis)]
        return middle[0] if dim is None else [part.unsqueeze(axis) if keepdim else part for part in middle]


def starts_of_runs(x: torch.Tensor) -> torch.Tensor:
    """Returns whether each value differs from the one before. The first does."""
    places = torch.arange(x.size(0))
    return (x != x[(places - 1).clamp(min=0)]) | (places == 0)


@rule("unique", "unique_consecutive")
def _distinct(tracer: GeneralTracer, x: torch.Tensor, *given: Any, dim: Any = None, **named: Any) -> Any:
    require(dim is None or x.ndim == 1, "it compares whole slices; combine their numbers into one first")
    is_sorted = tracer.call.name == "unique_consecutive"
    flags = dict(zip(("sorted", "return_inverse", "return_counts")[is_sorted:], given, strict=False)) | named
    with tracer.tracing():
        flat = x.reshape(-1)
        ranked, order = (flat, None) if is_sorted else flat.sort(stable=True)
        is_first = starts_of_runs(ranked)
        values, runs = ranked[is_first], is_first.long().cumsum(0) - 1
        results = [values]
        if flags.get("return_inverse"):
            results.append((runs if order is None else runs[order.argsort(stable=True)]).reshape(x.shape))
        if flags.get("return_counts"):
            results.append(runs.new_zeros(values.size(0)).index_add(0, runs, torch.ones_like(runs)))
        return results if len(results) > 1 else values


@rule("searchsorted", "bucketize")
def _search(tracer: GeneralTracer, first: Any, second: Any, *, right: bool = False, side: Any = None, **_: Any) -> Any:
    bounds, x = (second, first) if tracer.call.name == "bucketize" else (first, second)
    require(bounds.ndim == 1, "each row has bounds of its own")
    right, has_rows = right or side == "right", tracer.symbol(bounds) is not None and tracer.grid(bounds).order
    with tracer.tracing():
        if not has_rows:
            return (x[..., None] >= bounds if right else x[..., None] > bounds).sum(-1)
        # Sorted together with the bounds, a value has as many of them before it as its place.
        parts = [bounds, x.reshape(-1).to(bounds.dtype)]
        marks = [torch.ones_like(bounds, dtype=torch.long), torch.zeros_like(parts[1], dtype=torch.long)]
        order = torch.cat(parts[:: 1 if right else -1]).argsort(stable=True)
        before = torch.cat(marks[:: 1 if right else -1])[order].cumsum(0)[order.argsort(stable=True)]
        return before[torch.arange(parts[1].size(0)) + (bounds.size(0) if right else 0)].reshape(x.shape)


@rule("isin")
def _is_among(tracer: GeneralTracer, x: torch.Tensor, others: torch.Tensor, *, invert: bool = False, **_: Any) -> Any:
    with tracer.tracing():
        ranked = others.reshape(-1).sort().values
        is_found = torch.searchsorted(ranked, x, right=True) != torch.searchsorted(ranked, x)
        return ~is_found if invert else is_found
