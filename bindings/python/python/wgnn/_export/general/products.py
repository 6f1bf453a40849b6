"""Products of tensors whose summed or paired dimensions depend on the graph."""

from functools import reduce
from string import ascii_letters
from typing import Any

import torch

from ..symbols import Matrix, require
from .grid import Grid, common, shape_of
from .reductions import reduced
from .tracer import GeneralTracer, rule


def _contracted(tracer: GeneralTracer, factors: list[torch.Tensor], inputs: list[str], kept: str) -> Grid:
    """As `einsum`. Nothing is computed on the example, where the products would take far more room than their sums."""
    letters = kept + "".join(dict.fromkeys(letter for own in inputs for letter in own if letter not in kept))
    traced = [(tracer.grid(x), own) for x, own in zip(factors, inputs, strict=True) if tracer.symbol(x) is not None]
    has_rows = {own[dim] for grid, own in traced for dim in grid.order}
    grids = [
        tracer.grid(x, [dim for dim, letter in enumerate(own) if letter in has_rows]).placed(
            [letters.index(letter) for letter in own], len(letters)
        )
        for x, own in zip(factors, inputs, strict=True)
    ]

    def product(a: Grid, b: Grid) -> Grid:
        pair = common([a, b], keeps_single=True)
        shape, leader = shape_of(pair), max(pair, key=lambda own: len(own.order))
        matrix = tracer.recorder.expression(["mul", "$0", "$1"], *(own.spread(shape).matrix for own in pair))
        return Grid(tracer.sets, matrix, shape, leader.order)

    summed = list(range(len(kept), len(letters)))
    return reduced(tracer, reduce(product, grids), summed, "sum").without(summed)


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


@rule("matmul", "mm", "bmm", "mv", "dot", "rmatmul")
def _matmul(tracer: GeneralTracer, a: torch.Tensor, *second: Any, **named: Any) -> Any:
    (b,), call = (*second, *named.values()), tracer.call
    a, b = (b, a) if call.name == "rmatmul" else (a, b)
    left, right = (tracer.grid(own) if tracer.symbol(own) is not None else None for own in (a, b))
    if (
        left
        and not right
        and a.ndim - 1 not in left.order
        and all(dim - a.ndim < -b.ndim or dim == a.ndim - 2 or b.size(dim - a.ndim) == 1 for dim in left.order)
    ):
        result = tracer.by_handler(call) if isinstance(tracer.symbol(a), Matrix) else tracer.by_rows(call, [(a, left)])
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


@rule("conv1d", "conv2d")
def _pointwise_convolution(
    tracer: GeneralTracer, x: Any, weight: Any, bias: Any = None, *given: Any, **named: Any
) -> Any:
    if tracer.grid(x).order == (0,) and tracer.call.name == "conv1d":
        return NotImplemented
    is_pointwise = weight.shape[1:].numel() == x.size(1) and tracer.call.result.shape[2:] == x.shape[2:]
    require(is_pointwise and x.ndim == weight.ndim, "only a kernel of one element can slide along the graph's rows")
    with tracer.tracing():
        return torch.nn.functional.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
