"""Products of tensors whose summed or paired dimensions depend on the graph."""

import math
from itertools import product
from string import ascii_letters
from typing import Any

import numpy as np
import torch

from ..pointwise import is_learned
from ..symbols import Matrix
from .grid import Grid, common, shape_of
from .handlers import by_handler, by_rows
from .reductions import has_many_slices, reduced
from .tracer import GeneralTracer, rule

#: A factor, with a letter for each of its dimensions.
Term = tuple[Grid, str]


def _summed(tracer: GeneralTracer, term: Term, kept: str) -> Term:
    grid, letters = term
    dims = [dim for dim, letter in enumerate(letters) if letter not in kept]
    return reduced(tracer, grid, dims, "sum").without(dims), "".join(letter for letter in letters if letter in kept)


def _laid_out(tracer: GeneralTracer, term: Term, heads: str, outer: str, inner: str) -> tuple[Grid, bool]:
    """Returns a factor of `Contract` as a layer of its own, and whether it has `inner` before `outer`. Of the two
    orders, it takes the one that its columns are in already.
    """
    grid, letters = term
    rows = "".join(letters[dim] for dim in grid.order)
    orders = [
        grid.cells.transpose([letters.index(a) for a in rows + heads + own]) for own in (outer + inner, inner + outer)
    ]
    is_transposed = not (np.diff(grid.matrix.columns[orders[0].flatten()]) == 1).all()
    is_transposed &= bool((np.diff(grid.matrix.columns[orders[1].flatten()]) == 1).all())
    matrix = grid.matrix.choose(orders[is_transposed])
    whole = Matrix.of(tracer.recorder.name_of(matrix), matrix.rows, 0, matrix.width)
    return Grid(grid.sets, whole, (*grid.row_sets, matrix.width), tuple(range(len(rows)))), bool(is_transposed)


def _product(tracer: GeneralTracer, a: Term, b: Term, kept: str) -> Term:
    """Multiplies two factors, and sums over the letters that are not `kept`."""
    terms, sets = [_summed(tracer, a, kept + b[1]), _summed(tracer, b, kept + a[1])], tracer.sets
    letters = "".join(
        dict.fromkeys([letter for letter in kept if letter in a[1] + b[1]] + [*terms[0][1], *terms[1][1]])
    )
    has_rows = {own[dim] for grid, own in terms for dim in grid.order}
    grids = [grid.placed([letters.index(letter) for letter in own], len(letters)) for grid, own in terms]
    for at, dim in product(range(2), (dim for dim, letter in enumerate(letters) if letter in has_rows)):
        grids[at] = grids[at] if grids[at].shape[dim] == 1 else grids[at].lifted(dim)
    sizes = {
        letter: [grid.length(dim) for grid in grids] for dim, letter in enumerate(letters) if letter not in has_rows
    }

    def those(test: Any) -> str:
        return "".join(letter for letter, (left, right) in sizes.items() if test(left > 1, right > 1, letter in kept))

    heads, depth = (
        those(lambda a, b, is_kept: a and b and is_kept),
        those(lambda a, b, is_kept: a and b and not is_kept),
    )
    own, other = those(lambda a, b, _: a and not b), those(lambda a, b, _: b and not a)
    if not (own and other) and not (depth and (own or other)) or not set(own + other) <= set(kept):
        pair = common(grids, keeps_single=True)
        shape, leader = shape_of(pair), max(pair, key=lambda grid: len(grid.order))
        matrix = tracer.recorder.expression(["mul", "$0", "$1"], *(grid.spread(shape).matrix for grid in pair))
        return _summed(tracer, (Grid(sets, matrix, shape, leader.order), letters), kept)

    factors, flags = [], []
    for grid, sides in zip(grids, ((own, depth), (depth, other)), strict=True):
        dims = [dim for dim in range(len(letters)) if dim not in grid.order and grid.shape[dim] == 1]
        left = "".join(letter for dim, letter in enumerate(letters) if dim not in dims)
        flat, is_transposed = _laid_out(tracer, (grid.without(dims), left), heads, *sides)
        factors.append(flat.placed([*grid.order, len(letters)], len(letters) + 1))
        flags.append(is_transposed)
    factors = common(factors, apart=len(letters))
    counts = {
        name: math.prod(max(sizes[letter]) for letter in group)
        for name, group in {"heads": heads, "rows": own, "depth": depth, "columns": other}.items()
    }
    order = [dim for dim in factors[0].order if letters[dim] in kept]
    row_sets = [factors[0].rows_at(dim) for dim in order]
    inputs, rows = [factor.matrix for factor in factors], sets.product(row_sets)
    if rows != inputs[0].rows:
        slots = [factors[0].order.index(dim) for dim in order]
        inputs += [sets.projection(factors[0].row_sets, slots), sets.position(rows)]
    columns = [max(sizes[letter]) for letter in heads + own + other]
    matrix = sets.layer(
        "Contract", inputs, rows, math.prod(columns), **counts, transpose_left=flags[0], transpose_right=flags[1]
    )
    found = "".join(letters[dim] for dim in order) + heads + own + other
    single = "".join(letter for letter in letters if letter in kept and letter not in found)
    return Grid(sets, matrix, (*row_sets, *columns, *[1] * len(single)), tuple(range(len(order)))), found + single


def _contracted(tracer: GeneralTracer, factors: list[torch.Tensor], inputs: list[str], kept: str) -> Grid:
    """As `einsum`. Nothing is computed on the example, where the products would take far more room than their sums."""
    traced = [(tracer.grid(x), own) for x, own in zip(factors, inputs, strict=True) if tracer.symbol(x) is not None]
    has_rows = {own[dim] for grid, own in traced for dim in grid.order}
    terms = [
        (tracer.grid(x, [dim for dim, letter in enumerate(own) if letter in has_rows]), own)
        for x, own in zip(factors, inputs, strict=True)
    ]
    total = terms[0]
    for at, term in enumerate(terms[1:], 2):
        total = _product(tracer, total, term, "".join(dict.fromkeys(kept + "".join(inputs[at:]))))
    grid, letters = _summed(tracer, total, kept)
    return grid.placed([kept.index(letter) for letter in letters], len(kept))


@rule("einsum")
def _einsum(tracer: GeneralTracer, equation: str, *operands: Any) -> Any:
    factors = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    given, arrow, kept = equation.replace(" ", "").partition("->")
    inputs, spare = given.split(","), "".join(letter for letter in ascii_letters if letter not in equation)
    extra = [x.ndim - len(own.replace("...", "")) for x, own in zip(factors, inputs, strict=True)]
    inputs = [
        own.replace("...", spare[max(extra) - count : max(extra)]) for own, count in zip(inputs, extra, strict=True)
    ]
    once = "".join(sorted(letter for letter in given if letter.isalpha() and given.count(letter) == 1))
    kept = (kept if arrow else f"...{once}").replace("...", spare[: max(extra)])
    for at, own in enumerate(inputs):
        while twice := next((letter for letter in own if own.count(letter) > 1), None):
            with tracer.tracing():
                factors[at] = factors[at].diagonal(0, own.index(twice), own.rindex(twice))
            own = inputs[at] = own[: own.rindex(twice)].replace(twice, "", 1) + own[own.rindex(twice) + 1 :] + twice
    traced = [(tracer.grid(x), own) for x, own in zip(factors, inputs, strict=True) if tracer.symbol(x) is not None]
    has_rows = {own[dim] for grid, own in traced for dim in grid.order}
    if len(factors) == 2 and len(traced) == 1 and has_rows <= set(kept):
        # A product with weights whose dimensions are all summed or new is a linear layer.
        (x, own), (weights, other) = sorted(
            zip(factors, inputs, strict=True), key=lambda pair: not tracer.symbol(pair[0])
        )
        summed, new = [a for a in other if a in own], [a for a in other if a not in own]
        if summed and not set(summed) & set(kept) and set(own + other) - set(summed) <= set(kept):
            rest = [a for a in own if a not in summed]
            with tracer.tracing():
                left = x.permute([own.index(a) for a in rest + summed]).flatten(len(rest))
                right = weights.permute([other.index(a) for a in summed + new])
                result = (left @ right.reshape(left.size(-1), -1)).reshape(
                    *left.shape[:-1], *right.shape[len(summed) :]
                )
                return result.permute([(rest + new).index(a) for a in kept])
    return _contracted(tracer, factors, inputs, kept)


def _is_stored(tracer: GeneralTracer, weights: torch.Tensor) -> bool:
    """Whether a constant factor can be the weight of a linear layer."""
    is_one_matrix = weights.shape[:-2].numel() == 1
    return not is_learned(weights) or (is_one_matrix and tracer.recorder.weights.can_store(weights))


@rule("linear")
def _linear(tracer: GeneralTracer, x: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> Any:
    if not tracer.symbols_in([weight, bias]) and _is_stored(tracer, weight):
        return NotImplemented
    with tracer.tracing():
        return x @ weight.T if bias is None else x @ weight.T + bias


@rule("matmul", "mm", "bmm", "mv", "dot", "vdot", "rmatmul")
def _matmul(tracer: GeneralTracer, a: torch.Tensor, *second: Any, **named: Any) -> Any:
    (b,), call = (*second, *named.values()), tracer.call
    a, b = (b, a) if call.name == "rmatmul" else (a, b)
    left, right = (tracer.grid(own) if tracer.symbol(own) is not None else None for own in (a, b))
    if left and not right and b.ndim == 2 and _is_stored(tracer, b) and has_many_slices(left, [b]):
        with tracer.tracing():
            return torch.nn.functional.linear(a, b.T)
    if (
        left
        and not right
        and _is_stored(tracer, b)
        and (left.order or is_learned(b))
        and a.ndim - 1 not in left.order
        and all(dim - a.ndim < -b.ndim or dim == a.ndim - 2 or b.size(dim - a.ndim) == 1 for dim in left.order)
    ):
        result = (
            by_handler(tracer, call) if isinstance(tracer.symbol(a), Matrix) else by_rows(tracer, call, [(a, left)])
        )
    elif (
        left
        and not right
        and left.order
        and not b.requires_grad
        and any(b.stride(dim) == 0 < b.size(dim) - 1 for dim in range(b.ndim - 2))
    ):
        with tracer.tracing():
            return a @ b[tuple(slice(0, 1) if b.stride(dim) == 0 else slice(None) for dim in range(b.ndim - 2))]
    else:
        batch = ascii_letters[3 : 3 + max(a.ndim, b.ndim, 2) - 2]
        own, other = (batch[len(batch) - max(x.ndim - 2, 0) :] for x in (a, b))
        inputs = [own + "ab"[a.ndim == 1 :], other + "bc"[: 1 + (b.ndim > 1)]]
        result = _contracted(tracer, [a, b], inputs, batch + "a" * (a.ndim > 1) + "c" * (b.ndim > 1))
    symbol = result.symbol() if isinstance(result, Grid) else result
    if a.ndim == b.ndim == 2 and (not left or 1 not in left.order) and (not right or 0 not in right.order):
        with tracer.tracing():
            tracer.products[id(call.result)] = (symbol, a, b.T)
    return symbol


@rule("outer")
def _outer(tracer: GeneralTracer, a: torch.Tensor, vec2: torch.Tensor) -> Grid:
    return _contracted(tracer, [a, vec2], ["a", "b"], "ab")


@rule("baddbmm")
def _added_product(
    tracer: GeneralTracer, x: Any, batch1: Any, batch2: Any, *, beta: float = 1, alpha: float = 1
) -> Any:
    with tracer.tracing():
        return beta * x + alpha * (batch1 @ batch2)


@rule("cdist")
def _distances(tracer: GeneralTracer, x1: torch.Tensor, x2: torch.Tensor, p: float = 2, *_: Any, **__: Any) -> Any:
    with tracer.tracing():
        return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), ord=p, dim=-1)
