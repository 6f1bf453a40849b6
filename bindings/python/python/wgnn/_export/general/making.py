"""Tensors whose shape follows from sizes, and arithmetic on whole numbers."""

import math
from dataclasses import replace
from typing import Any

import torch

from ..pointwise import LARGEST
from ..sizes import Size, computed, sizes_in
from ..symbols import require
from .calls import is_whole
from .grid import Dimension, Grid, blank
from .tracer import GeneralTracer, rule


def sizes_of(given: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    """Returns the sizes that a call takes, whether one by one or as a sequence."""
    found = [named[key] for key in ("size", "shape", "dims", "repeats") if key in named] or list(given)
    return list(found[0]) if found and isinstance(found[0], list | tuple) else found


def dimensions(tracer: GeneralTracer, sizes: list[Any]) -> tuple[list[Dimension], list[int]]:
    """Returns the shape of a grid with these sizes, and the order of its rows."""
    shape = [tracer.sets.of_size(size) if isinstance(size, Size) else int(size) for size in sizes]
    return shape, [dim for dim, size in enumerate(sizes) if isinstance(size, Size)]


def filled(tracer: GeneralTracer, shape: Any, order: Any, value: Any) -> Grid:
    dtype = tracer.call.result.dtype
    if isinstance(value, Size) or tracer.symbol(value) is not None:
        is_cut = isinstance(value, Size) and not dtype.is_floating_point
        row = tracer.grid(computed("trunc", value) if is_cut else value).matrix
    else:
        row = tracer.sets.constant(max(-LARGEST, min(float(torch.tensor(float(value)).to(dtype)), LARGEST)))
    grid = blank(tracer.sets, shape, order, row)
    if is_whole(tracer.call.result):
        tracer.recorder.numbers.update(name for name, _ in grid.matrix.sources)
    return grid


def _value(name: str, given: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return named.get("fill_value", given[-1] if given else 0) if "full" in name else int("ones" in name)


@rule("zeros", "ones", "empty", "full", "new_zeros", "new_ones", "new_empty", "new_full")
def _new(tracer: GeneralTracer, *given: Any, **named: Any) -> Any:
    name = tracer.call.name
    given = given[name.startswith("new") :]
    value = _value(name, given, named)
    sizes = sizes_of(given[:1] if "full" in name else given, named)
    if not sizes_in([sizes, value]) and tracer.symbol(value) is None:
        return None
    return filled(tracer, *dimensions(tracer, sizes), value)


@rule("zeros_like", "ones_like", "empty_like", "full_like")
def _like(tracer: GeneralTracer, x: torch.Tensor, *given: Any, **named: Any) -> Any:
    like, value = tracer.grid(x), _value(tracer.call.name, given, named)
    if not like.order and not isinstance(value, Size) and tracer.symbol(value) is None:
        return None
    return filled(tracer, like.shape, like.order, value)


@rule("tensor", "as_tensor", "new_tensor")
def _of_numbers(tracer: GeneralTracer, *given: Any, **_: Any) -> Any:
    data, dtype = given[tracer.call.name == "new_tensor"], tracer.call.result.dtype
    if isinstance(data, torch.Tensor):
        with tracer.tracing():
            return data.to(dtype)
    if not sizes_in(data) and not tracer.symbols_in(data):
        return None

    def built(part: Any) -> torch.Tensor:
        if isinstance(part, list | tuple):
            return torch.stack([built(own) for own in part])
        return part.to(dtype) if isinstance(part, torch.Tensor) else torch.full((), part, dtype=dtype)

    with tracer.tracing():
        return built(data)


@rule("arange")
def _range(tracer: GeneralTracer, *given: Any, start: Any = 0, end: Any = None, step: Any = 1, **_: Any) -> Grid:
    if end is None:
        start, end, step = (start, given[0], step) if len(given) == 1 else (*given, step)[:3]
    elif given:
        start = given[0]
    require(not tracer.symbols_in([start, end, step]), "its bounds are computed fractions")
    is_plain = not sizes_in([start, step]) and (start, step) == (0, 1) and isinstance(end, int)
    count = end if is_plain else math.ceil((end - start) / step)
    rows = tracer.sets.of_size(count if is_plain or not isinstance(count, Size) else computed("max", count, 0))
    numbers = tracer.sets.position(rows)
    if not is_plain:
        bounds = [tracer.sets.number(getattr(own, "tree", own)) for own in (step, start)]
        numbers = tracer.sets.exact(["add", ["mul", "$0", "$1"], "$2"], numbers, *bounds)
    return Grid(tracer.sets, numbers, (rows,), (0,))


@rule("eye")
def _identity(tracer: GeneralTracer, n: Any, m: Any = None, **_: Any) -> torch.Tensor:
    dtype = tracer.call.result.dtype
    with tracer.tracing():
        return (torch.arange(n)[:, None] == torch.arange(n if m is None else m)).to(dtype)


@rule("fill", "zero")
def _fill(tracer: GeneralTracer, x: torch.Tensor, value: Any = 0) -> Grid:
    grid = tracer.grid(x)
    return filled(tracer, grid.shape, grid.order, value)


@rule("to", "long", "int", "type", "type_as")
def _same_numbers(tracer: GeneralTracer, x: torch.Tensor, *_: Any, **__: Any) -> Any:
    result = tracer.call.result
    is_same = is_whole(x) and is_whole(result) and result.dtype in (torch.int32, torch.int64)
    return tracer.symbol(x) if is_same else NotImplemented


@rule("floordiv", "floor_divide", "rfloordiv", "mod", "remainder", "rmod", "div")
def _whole_quotient(tracer: GeneralTracer, a: Any, other: Any, *, rounding_mode: str | None = None) -> Any:
    """On the host a quotient of whole numbers is exact, so it needs no correction."""
    call = tracer.call
    if not tracer.recorder.is_exact or not is_whole(call.result):
        return NotImplemented
    a, b = (other, a) if call.name in ("rfloordiv", "rmod") else (a, other)
    floor = ["floor", ["div", "$0", "$1"]]
    towards_zero = [
        "where",
        ["less", ["div", "$0", "$1"], 0],
        ["sub", 0, ["floor", ["abs", ["div", "$0", "$1"]]]],
        floor,
    ]
    tree = towards_zero if rounding_mode == "trunc" else floor
    return tracer.expression(tree if "div" in call.name else ["sub", "$0", ["mul", floor, "$1"]], a, b)


@rule("add", "radd", "sub")
def _shifted_size(tracer: GeneralTracer, x: Any, other: Any, **named: Any) -> Any:
    """Keeps `batch.max() + 1` a size that is known to count the graphs."""
    symbol = tracer.symbol(x)
    name = getattr(symbol, "sources", [[None]])[0][0]
    if named or type(other) is not int or name not in tracer.recorder.sizes or x.numel() != 1:
        return NotImplemented
    size = computed("sub" if tracer.call.name == "sub" else "add", tracer.size(tracer.recorder.sizes[name], 0), other)
    number = tracer.sets.number(size.tree)
    tracer.recorder.sizes[number.sources[0][0]] = size.tree
    return replace(number, axis=None)
