"""Operations on each element, as `Expression` layers and activations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from .columns import width_of
from .symbols import ALL, Largest, Matrix, Symbol, require
from .tracer import Call, Mode, handles

LARGEST = 3e38
Tree = Any
#: Arithmetic in these types wraps around at sizes that `f32` holds exactly.
NARROW_INTEGERS = (torch.uint8, torch.int8, torch.int16)


def is_learned(value: Any) -> bool:
    """Whether `value` depends on a parameter, which shows only in a trace for training."""
    return isinstance(value, torch.Tensor) and value.requires_grad


def pointwise(call: Call, build: Callable[..., Tree], *operands: Any) -> Matrix:
    """`build` is given a number or an input's name for each operand, after torch's broadcasting."""
    shape, recorder = call.result.shape, call.recorder
    traced = [(call.matrix(value), value) for value in operands if call.symbol(value) is not None]
    located_message = {
        (x.rows, None if x.axis is None else x.axis + len(shape) - value.ndim) for x, value in traced if x.rows != ALL
    }
    require(
        len(located_message) <= 1,
        f"it mixes {' with '.join(sorted(str(rows) for rows, _ in located_message))}, or pairs all rows with all",
    )
    rows, axis = located_message.pop() if located_message else (ALL, None)
    one_row = [1 if dimension == axis else size for dimension, size in enumerate(shape)]
    inputs: list[Matrix] = []

    def operand(value: Any) -> Tree:
        if call.symbol(value) is None and torch.as_tensor(value).numel() == 1 and not is_learned(value):
            require(not math.isnan(value), "it has a NaN")
            return max(-LARGEST, min(float(value), LARGEST))
        if call.symbol(value) is None:
            own = value.reshape([1] * (len(shape) - value.ndim) + list(value.shape))
            x = (
                recorder.constant(own, rows, axis)
                if axis is not None and own.size(axis) != 1
                else recorder.parameter(value)
            )
        else:
            x = call.matrix(value)
        own_row = [
            1 if dimension == axis else size for dimension, size in enumerate(value.shape, len(shape) - value.ndim)
        ]
        require(math.prod(own_row) == x.width, "it pairs rows with columns")
        positions = np.broadcast_to(np.arange(x.width).reshape(own_row), one_row).flatten()
        # An `Expression` repeats each column of a narrower input.
        is_spread = np.array_equal(positions, np.arange(x.width).repeat(len(positions) // x.width))
        inputs.append(x if is_spread else x.choose(positions))
        return f"${len(inputs) - 1}"

    tree = build(*map(operand, operands))
    result, width = recorder.expression(tree, *inputs), width_of(call.result, axis)
    return result.choose(np.arange(result.width).repeat(width // result.width), axis)


def _not(x: Tree) -> Tree:
    return ["equal", x, 0]


def _is_infinite(x: Tree) -> Tree:
    """An infinite constant, such as a mask's, is exported as `LARGEST`, since fast math has no infinities."""
    return ["less", LARGEST / 4, ["abs", x]]


def _equal(a: Tree, b: Tree) -> Tree:
    if b in (LARGEST, -LARGEST):
        return ["mul", _is_infinite(a), ["less", 0, a] if b > 0 else ["less", a, 0]]
    return ["equal", a, b]


def is_true(x: Tree) -> Tree:
    return _not(_not(x))


def rounded(x: Tree) -> Tree:
    """Halves go to the even neighbour, as in Python and torch."""
    down = ["floor", x]
    rest, is_odd = ["sub", x, down], ["sub", down, ["mul", ["floor", ["div", down, 2]], 2]]
    return ["add", down, ["add", ["less", 0.5, rest], ["mul", ["equal", rest, 0.5], is_odd]]]


def _other_side(x: Tree) -> Tree:
    return ["sqrt", ["mul", ["sub", 1, x], ["add", 1, x]]]


RULES: dict[str, Callable[..., Tree]] = {
    **{
        name: lambda x, name=name: [name, x]
        for name in ("abs", "sqrt", "square", "floor", "exp", "log", "sin", "cos", "erf")
    },
    "tanh": lambda x: ["tanh", x],
    "tan": lambda x: ["div", ["sin", x], ["cos", x]],
    "cosh": lambda x: ["div", ["add", ["exp", x], ["exp", ["mul", x, -1]]], 2],
    "sinh": lambda x: ["mul", ["tanh", x], RULES["cosh"](x)],
    "round": rounded,
    "frac": lambda x: ["sub", x, ["mul", ["sub", ["less", 0, x], ["less", x, 0]], ["floor", ["abs", x]]]],
    "atan arctan": lambda x: ["atan", x],
    "atan2 arctan2": lambda y, x: ["atan2", y, x],
    "acos arccos": lambda x: ["atan2", _other_side(x), x],
    "asin arcsin": lambda x: ["atan2", x, _other_side(x)],
    "sigmoid expit": lambda x: ["sigmoid", x],
    "neg negative": lambda x: ["mul", x, -1],
    "reciprocal": lambda x: ["div", 1, x],
    "rsqrt": lambda x: ["pow", x, -0.5],
    "ceil": lambda x: ["mul", ["floor", ["mul", x, -1]], -1],
    "sign sgn": lambda x: ["sub", ["less", 0, x], ["less", x, 0]],
    "log1p": lambda x: ["log", ["add", x, 1]],
    "log2": lambda x: ["div", ["log", x], math.log(2)],
    "log10": lambda x: ["div", ["log", x], math.log(10)],
    "expm1": lambda x: ["sub", ["exp", x], 1],
    "softsign": lambda x: ["div", x, ["add", ["abs", x], 1]],
    "isinf": _is_infinite,
    "isnan": lambda x: ["is_nan", x],
    "isfinite": lambda x: _not(["add", _is_infinite(x), ["is_nan", x]]),
    "invert logical_not": _not,
    "rsub": lambda a, b: ["sub", b, a],
    "rtruediv rdiv": lambda a, b: ["div", b, a],
    "pow": lambda a, b: ["pow", a, b],
    "rpow": lambda a, b: ["pow", b, a],
    "maximum": lambda a, b: ["max", a, b],
    "minimum": lambda a, b: ["min", a, b],
    "clamp_min": lambda a, b: ["max", a, b],
    "clamp_max": lambda a, b: ["min", a, b],
    "lt less": lambda a, b: ["less", a, b],
    "gt greater": lambda a, b: ["less", b, a],
    "le less_equal": lambda a, b: _not(["less", b, a]),
    "ge greater_equal": lambda a, b: _not(["less", a, b]),
    "eq": _equal,
    "ne not_equal": lambda a, b: _not(_equal(a, b)),
    "and logical_and": lambda a, b: ["mul", is_true(a), is_true(b)],
    "or logical_or": lambda a, b: ["max", is_true(a), is_true(b)],
    "masked_fill": lambda x, mask, value: ["where", mask, value, x],
    "lerp": lambda start, end, weight: ["add", start, ["mul", weight, ["sub", end, start]]],
}
#: The names of the rules' further operands, in the order that the rules take them.
OPERANDS = ("input", "other", "exponent", "mask", "value", "end", "weight", "min", "max")


def _in_order(given: tuple[Any, ...], named: dict[str, Any]) -> list[Any]:
    return [*given, *(named[name] for name in sorted(named, key=OPERANDS.index))]


def _refuse_wrapping(call: Call) -> None:
    require(call.result.dtype not in NARROW_INTEGERS, f"{call.result.dtype} wraps around; convert it to a wider type")


def _by_rule(rule: Callable[..., Tree], call: Call, *given: Any, **named: Any) -> Matrix:
    require(
        call.name not in ("invert", "and", "or") or call.result.dtype == torch.bool, "it works on an integer's bits"
    )
    if call.name in ("neg", "negative", "rsub", "square", "pow", "rpow"):
        _refuse_wrapping(call)
    return pointwise(call, rule, *_in_order(given, named))


for _names, _rule in RULES.items():
    handles(*_names.split())(partial(_by_rule, _rule))


@handles("add", "radd", "sub", "subtract")
def _sum(call: Call, a: Any, other: Any, *, alpha: float = 1) -> Matrix:
    require(call.result.dtype != torch.bool, "it adds truth values")
    _refuse_wrapping(call)
    function = "sub" if call.name.startswith("sub") else "add"
    return pointwise(call, lambda a, b: [function, a, b if alpha == 1 else ["mul", b, alpha]], a, other)


@handles("mul", "rmul", "multiply")
def _product(call: Call, a: Any, other: Any) -> Matrix:
    for x, mask in ((call.symbol(a), call.symbol(other)), (call.symbol(other), call.symbol(a))):
        if (
            isinstance(mask, Largest)
            and mask.part == "mask"
            and isinstance(x, Matrix)
            and call.recorder.are_equal(mask.of, x)
        ):
            return call.recorder.apply("MaxK", x, k=mask.k)
    _refuse_wrapping(call)
    return pointwise(call, lambda a, b: ["mul", a, b], a, other)


@handles("addcmul", "addcdiv")
def _scaled_sum(call: Call, x: Any, tensor1: Any, tensor2: Any, *, value: float = 1) -> Matrix:
    return pointwise(call, lambda x, a, b: ["add", x, ["mul", [call.name[-3:], a, b], value]], x, tensor1, tensor2)


@handles("where")
def _where(call: Call, *given: Any, condition: Any = None, **named: Any) -> Matrix:
    operands = _in_order(given, named)
    if call.function is not torch.where:
        operands.insert(0, operands.pop(1) if condition is None else condition)
    return pointwise(call, lambda test, chosen, other: ["where", test, chosen, other], *operands)


@handles("clamp", "clip")
def _clamp(call: Call, x: Any, min: Any = None, max: Any = None) -> Matrix:
    bounds = {function: bound for function, bound in (("max", min), ("min", max)) if bound is not None}

    def build(tree: Tree, *limits: Tree) -> Tree:
        for function, limit in zip(bounds, limits, strict=True):
            tree = [function, tree, limit]
        return tree

    return pointwise(call, build, x, *bounds.values())


@handles("nan_to_num")
def _finite(
    call: Call, x: Any, nan: float | None = 0, posinf: float | None = None, neginf: float | None = None
) -> Matrix:
    high, low = LARGEST if posinf is None else posinf, -LARGEST if neginf is None else neginf
    return pointwise(
        call,
        lambda x: [
            "where",
            ["is_nan", x],
            nan or 0,
            ["where", _is_infinite(x), ["where", ["less", x, 0], low, high], x],
        ],
        x,
    )


@handles("hardsigmoid", "hardswish")
def _hard(call: Call, x: Any, inplace: bool = False) -> Matrix:
    def gate(x: Tree) -> Tree:
        return ["min", ["max", ["add", ["div", x, 6], 0.5], 0], 1]

    return pointwise(call, gate if call.name == "hardsigmoid" else lambda x: ["mul", x, gate(x)], x)


@handles("log_sigmoid")
def _log_sigmoid(call: Call, x: torch.Tensor) -> Symbol | None:
    return call.composed(lambda: -torch.nn.functional.softplus(-x))


@handles("celu")
def _celu(call: Call, x: torch.Tensor, alpha: float = 1, inplace: bool = False) -> Symbol | None:
    return call.composed(lambda: alpha * torch.nn.functional.elu(x / alpha))


@handles("prelu")
def _prelu(call: Call, x: torch.Tensor, weight: torch.Tensor) -> Matrix:
    slopes = weight if x.ndim <= 2 else weight.reshape(-1, *[1] * (x.ndim - 2))
    return pointwise(call, lambda x, slope: ["add", ["relu", x], ["mul", ["min", x, 0], slope]], x, slopes)


#: Each function's layer, and the names of the arguments that follow its input.
ACTIVATIONS = {
    "relu": ("ReLU",),
    "relu6": ("ReLU6",),
    "leaky_relu": ("LeakyReLU", "negative_slope"),
    "elu": ("ELU", "alpha"),
    "selu": ("SELU",),
    "gelu": ("GELU", "approximate"),
    "silu": ("SiLU",),
    "mish": ("Mish",),
    "softplus": ("Softplus", "beta", "threshold"),
    "hardtanh": ("Hardtanh", "min_val", "max_val"),
}


@handles(*ACTIVATIONS)
def _activation(call: Call, input: torch.Tensor, *given: Any, inplace: bool = False, **named: Any) -> Matrix:
    kind, *names = ACTIVATIONS[call.name]
    return call.recorder.apply(kind, call.matrix(input), **dict(zip(names, given, strict=False)), **named)


class Uniform(float):
    """As the chance of a traced `dropout`, it asks for a uniform random factor in place of a mask."""


@handles("dropout", "alpha_dropout", "feature_alpha_dropout", "dropout1d")
def _dropout(
    call: Call, x: torch.Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Symbol | None:
    if not training or p == 0 or call.tracer.mode is Mode.TRAINING_CHECK:
        return call.symbol(x)
    is_learning = call.tracer.mode is Mode.LEARNING and not call.recorder.is_evaluating
    require(is_learning, "it drops values even in evaluation mode; pass training=self.training")
    require(call.name == "dropout", "wgnn has only plain dropout")
    return call.recorder.apply("Dropout", call.matrix(x), **{"uniform": True} if isinstance(p, Uniform) else {"p": p})


@handles("clone", "contiguous", "cpu", "requires_grad", "deepcopy")
def _same(call: Call, x: torch.Tensor, *_: Any, **__: Any) -> Symbol | None:
    return call.symbol(x)


@handles("detach", "data")
def _detach(call: Call, x: torch.Tensor) -> Symbol | None:
    symbol = call.symbol(x)
    return call.recorder.detached(symbol) if isinstance(symbol, Matrix) and x.is_floating_point() else symbol
