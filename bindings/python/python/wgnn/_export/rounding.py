"""Changes of type, and division that rounds."""

from typing import Any

import torch

from .pointwise import is_true, pointwise
from .symbols import Matrix, Symbol, require
from .tracer import Call, handles

#: Half of the digits of an `f32`, so that the product of two such numbers is exact.
HALF_DIGITS = 12


@handles("to", "type", "type_as", "float", "double", "long", "int", "bool", "as_tensor", "asarray", "tensor")
def _convert(call: Call, x: Any, *_: Any, **__: Any) -> Symbol | None:
    require(isinstance(x, torch.Tensor), "it makes a tensor of separate numbers; use torch.stack")
    symbol, wanted = call.symbol(x), getattr(call.result, "dtype", x.dtype)
    if not isinstance(symbol, Matrix):
        require(symbol is None or wanted in (x.dtype, torch.int32, torch.int64), "it computes with node numbers")
        return symbol
    # A field that holds integers in the example may hold fractions in another graph.
    if wanted in (torch.int32, torch.int64) and (x.is_floating_point() or call.name in ("long", "int")):
        return symbol if x.dtype == torch.bool else call.recorder.truncated(symbol)
    if wanted == torch.bool and x.dtype != torch.bool:
        return pointwise(call, is_true, x)
    is_exact = wanted in (x.dtype, torch.int32, torch.int64, torch.float32, torch.float64)
    require(is_exact or (x.dtype == torch.bool and not wanted.is_floating_point), f"it converts to {wanted}")
    return symbol


@handles("copy")
def _copy(call: Call, x: torch.Tensor, other: torch.Tensor, non_blocking: bool = False) -> Symbol | None:
    require(call.symbol(other) is not None, "it overwrites the graph's values with a constant")
    return call.composed(lambda: other.to(x.dtype).expand(x.shape))


@handles("trunc", "fix")
def _truncate(call: Call, x: torch.Tensor) -> Matrix:
    return call.recorder.truncated(call.matrix(x))


def _divided(call: Call, a: Any, b: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """`a // b` and `a % b`. A quotient may have been rounded across a whole number, which its remainder shows."""
    a, b = (torch.as_tensor(value).float() for value in (a, b))
    quotient = (a / b).floor()
    if call.symbol(b) is None:
        digits, exponent = torch.frexp(b)
        high = torch.ldexp((digits * 2**HALF_DIGITS).trunc(), exponent - HALF_DIGITS)
        rest = a - quotient * high - quotient * (b - high)
    else:
        rest = a - quotient * b
    upright = rest * b.sign()
    correction = (upright >= b.abs()).float() - (upright < 0).float()
    return quotient + correction, rest - correction * b


@handles("floordiv", "floor_divide", "rfloordiv", "mod", "remainder", "rmod")
def _floored(call: Call, a: Any, other: Any) -> Symbol | None:
    pair = (other, a) if call.name in ("rfloordiv", "rmod") else (a, other)
    return call.composed(lambda: _divided(call, *pair)["floor" not in call.name])


@handles("div", "truediv", "true_divide", "divide")
def _quotient(call: Call, a: Any, other: Any, *, rounding_mode: str | None = None) -> Symbol | None:
    if rounding_mode is None:
        return pointwise(call, lambda a, b: ["div", a, b], a, other)
    if rounding_mode == "floor":
        return call.composed(lambda: _divided(call, a, other)[0])
    require(not call.result.is_floating_point(), "it truncates a quotient of fractions")
    return call.composed(lambda: _divided(call, abs(a), abs(other))[0] * (a / other).sign())
