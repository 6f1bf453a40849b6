"""The numbers that `x.size(0)` and similar calls return while a model is traced.

A `Size` holds its value for the example, and a tree that says how it follows from any graph's sizes. Arithmetic gives
another `Size`. Whatever needs a plain value, such as a comparison or `range`, gets the example's and leaves a condition
that other graphs must meet. `Size` is not a subclass of `int`, since Python reads an `int`'s value without calling its
methods.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np
import torch

#: A number, a measure such as `("nodes", "paper")`, or a function and its arguments, as in a `Size` layer.
Tree = Any

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "pow", "abs")},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc", "sqrt", "exp", "log", "log2", "log10", "tanh")},
    **{"div": operator.truediv, "max": max, "min": min, "round": round},
    **{"less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge},
    **{"equal": operator.eq, "not_equal": operator.ne},
}
OPPOSITES = {"less": "greater_equal", "greater": "less_equal", "equal": "not_equal"}
OPPOSITES |= {second: first for first, second in OPPOSITES.items()}
#: The NumPy functions that `FUNCTIONS` has under another name.
NUMPY_NAMES = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "floor_divide": "floordiv", "remainder": "mod"},
    **{"power": "pow", "maximum": "max", "minimum": "min", "absolute": "abs"},
}


def is_call(tree: Tree) -> bool:
    return isinstance(tree, tuple) and tree[0] in FUNCTIONS


def measures_in(tree: Tree) -> Iterator[Tree]:
    if is_call(tree):
        for argument in tree[1:]:
            yield from measures_in(argument)
    elif isinstance(tree, tuple):
        yield tree


def evaluate(tree: Tree, measures: Mapping[Tree, int]) -> Any:
    if is_call(tree):
        return FUNCTIONS[tree[0]](*(evaluate(argument, measures) for argument in tree[1:]))
    return measures[tree] if isinstance(tree, tuple) else tree


def tree_of_call(name: str, *arguments: Tree) -> Tree:
    """Builds a call's tree, simplified so that `batch.max() + 1` and `sum([n])` are the trees of the sizes that they
    equal.
    """
    first, last = arguments[0], arguments[-1]
    if name in ("add", "mul") and not isinstance(first, tuple):
        first, last = arguments = (last, first)
    if name in ("add", "sub") and isinstance(last, int):
        shift = last if name == "add" else -last
        if is_call(first) and first[0] in ("add", "sub") and isinstance(first[2], int):
            first, shift = first[1], shift + (first[2] if first[0] == "add" else -first[2])
        return ("add" if shift > 0 else "sub", first, abs(shift)) if shift else first
    return first if name == "mul" and last == 1 else (name, *arguments)


class Observer(Protocol):
    def note_comparison(self, test: Tree) -> None:
        """Called when Python has learned that `test` is true."""

    def note_value(self, size: "Size") -> None:
        """Called when Python has read the value of `size`."""


class Size:
    def __init__(self, observer: Observer, tree: Tree, value: Any) -> None:
        self.observer, self.tree, self.value = observer, tree, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Makes `isinstance(size, int)` true, which PyG and users test."""
        return type(self.value)

    def taken(self) -> Any:
        """Returns the plain value, which other graphs must then have too."""
        self.observer.note_value(self)
        return self.value

    def __bool__(self) -> bool:
        return bool(computed("not_equal", self, 0))

    def __index__(self) -> int:
        return operator.index(self.taken())

    def __int__(self) -> int:
        return int(computed("trunc", self).taken())

    def __float__(self) -> float:
        return float(self.taken())

    def __hash__(self) -> int:
        return hash(self.taken())

    def __format__(self, spec: str) -> str:
        return format(self.taken(), spec)

    def __str__(self) -> str:
        return str(self.taken())

    def __repr__(self) -> str:
        return repr(self.taken())

    def __neg__(self) -> Any:
        return computed("mul", self, -1)

    def __pos__(self) -> "Size":
        return self

    def __round__(self, digits: int | None = None) -> Any:
        return computed("round", self) if digits is None else round(self.taken(), digits)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return computed("floordiv", self, other), computed("mod", self, other)

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return computed("floordiv", other, self), computed("mod", other, self)

    def __copy__(self) -> "Size":
        return self

    def __deepcopy__(self, _: Any) -> "Size":
        return self

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.taken(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        name = NUMPY_NAMES.get(ufunc.__name__, ufunc.__name__)
        if name in FUNCTIONS and method == "__call__" and not options and all(map(is_number, inputs)):
            return computed(name, *inputs)
        return getattr(ufunc, method)(*replaced(inputs, Size.taken), **options)


# torch accepts these two classes wherever it takes a number, and passes them on to the tracer untouched.
class WholeSize(Size, torch.SymInt):
    pass


class RealSize(Size, torch.SymFloat):
    pass


def size_of(observer: Observer, tree: Tree, value: Any) -> Size:
    return (WholeSize if isinstance(value, int) else RealSize)(observer, tree, value)


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.integer | np.floating)


def computed(name: str, *operands: Any) -> Any:
    """Applies a function to numbers, of which at least one is a `Size`. A comparison returns a plain `bool`."""
    observer = next(operand.observer for operand in operands if isinstance(operand, Size))
    values = [
        own.value if isinstance(own, Size) else own.item() if isinstance(own, np.generic) else own for own in operands
    ]
    values = [int(value) if isinstance(value, bool) else value for value in values]
    trees = [own.tree if isinstance(own, Size) else value for own, value in zip(operands, values, strict=True)]
    result = FUNCTIONS[name](*values)
    if not all(map(math.isfinite, values)):
        # An infinite bound, as in `min(n, math.inf)`, decides the same way for every graph.
        return operands[values.index(result)] if name in ("min", "max") else result
    if name in OPPOSITES:
        if trees[0] != trees[1]:
            observer.note_comparison((name if result else OPPOSITES[name], *trees))
        return result
    is_unchanged = name in ("floor", "ceil", "trunc", "round") and isinstance(values[0], int)
    return size_of(observer, trees[0] if is_unchanged else tree_of_call(name, *trees), result)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, *others: Any) -> Any:
        if not all(map(is_number, others)):
            return NotImplemented
        return computed(name, *others, self) if is_reflected else computed(name, self, *others)

    return method


def _on_the_value(name: str) -> Callable[..., Any]:
    return lambda self, *others: getattr(self.taken(), name)(*replaced(others, Size.taken))


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Size, f"__{_name}__", _operator(_name.removeprefix("true")))
    setattr(Size, f"__r{_name}__", _operator(_name.removeprefix("true"), is_reflected=True))
for _name in ("abs", "floor", "ceil", "trunc"):
    setattr(Size, f"__{_name}__", _operator(_name))
for _short, _name in {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}.items():
    setattr(Size, f"__{_short}__", _operator(_name))
for _short, _name in {"eq": "equal", "ne": "not_equal"}.items():
    setattr(Size, f"__{_short}__", _operator(_name))
for _name in ("and", "or", "xor", "lshift", "rshift", "rand", "ror", "rxor", "rlshift", "rrshift", "invert"):
    setattr(Size, f"__{_name}__", _on_the_value(f"__{_name}__"))
for _name in ("bit_length", "bit_count", "is_integer", "as_integer_ratio"):
    setattr(Size, _name, _on_the_value(_name))


class Shape(tuple[Any, ...]):
    """A `torch.Size` that holds a `Size`."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        kind: type = torch.Size
        return kind

    def __getitem__(self, key: Any) -> Any:
        part = tuple.__getitem__(self, key)
        return Shape(part) if isinstance(key, slice) else part

    def __add__(self, other: Any) -> "Shape":
        return Shape((*self, *other))

    def __repr__(self) -> str:
        """Shapes are shown in all kinds of messages, so this leaves no condition."""
        return f"torch.Size({list(plain(self))})"

    def numel(self) -> Any:
        return math.prod(self)


def replaced(value: Any, replace: Callable[[Size], Any]) -> Any:
    """Returns a call's arguments with `replace` applied to each `Size`."""
    if isinstance(value, Size):
        return replace(value)
    if isinstance(value, slice):
        return slice(*replaced((value.start, value.stop, value.step), replace))
    if type(value) is dict:
        return {key: replaced(part, replace) for key, part in value.items()}
    if type(value) in (list, tuple, Shape, torch.Size):
        return (list if type(value) is list else tuple)(replaced(part, replace) for part in value)
    return value


def plain(value: Any) -> Any:
    """Returns a call's arguments with the example's value in place of each `Size`. This adds no condition."""
    return replaced(value, lambda size: size.value)


def sizes_in(value: Any) -> list[Size]:
    found: list[Size] = []
    replaced(value, found.append)
    return found
