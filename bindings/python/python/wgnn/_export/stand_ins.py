"""Versions of `len`, `int`, `float`, `min`, `max` and `math` that keep a `Size`.

Python makes the real ones return plain numbers, which would tie the exported model to the example's sizes. When one
of them is seen to take a size, the model is traced again with its name shadowed in the module that called it.
"""

import builtins
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from .sizes import Size, computed, is_number, size_of


def _len(value: Any) -> Any:
    return value.__len__() if isinstance(value, torch.Tensor) or hasattr(type(value), "num_graphs") else len(value)


def _conversion(real: type, convert: Callable[[Size], Any]) -> type:
    """Returns a class that acts as `int` or `float` in calls, comparisons and `isinstance`."""

    class Conversion(type):
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            value = args[0] if len(args) == 1 else None
            if isinstance(value, torch.Tensor) and not value.is_floating_point():
                value = value.item()
            return convert(value) if isinstance(value, Size) else real(*args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, real)

        def __subclasscheck__(cls, other: type) -> bool:
            return issubclass(other, real)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is real

        def __hash__(cls) -> int:
            return hash(real)

    return Conversion(real.__name__, (real,), {"dtype": np.dtype(real)})


def _extreme(real: Callable[..., Any]) -> Callable[..., Any]:
    def pair(a: Any, b: Any) -> Any:
        has_size = isinstance(a, Size) or isinstance(b, Size)
        return computed(real.__name__, a, b) if has_size else real(a, b)

    def extreme(*args: Any, **kwargs: Any) -> Any:
        values = args[0] if len(args) == 1 else args
        if kwargs or not isinstance(values, list | tuple) or not values or not all(map(is_number, values)):
            return real(*args, **kwargs)
        return reduce(pair, values)

    return extreme


def _of_math(name: str, build: Callable[..., Any] | None = None) -> Callable[..., Any]:
    def function(*args: Any) -> Any:
        if not any(isinstance(argument, Size) for argument in args):
            return getattr(math, name)(*args)
        return build(*args) if build else computed(name, *args)

    return function


_MATH: dict[str, Callable[..., Any]] = {
    **{name: _of_math(name) for name in ("sqrt", "exp", "log2", "log10", "tanh")},
    "log": _of_math("log", lambda x, *base: _MATH["log"](x) / _MATH["log"](*base) if base else computed("log", x)),
    "log1p": _of_math("log1p", lambda x: computed("log", x + 1)),
    "pow": _of_math("pow", lambda base, exponent: (base * 1.0) ** exponent),
    "fabs": _of_math("fabs", lambda x: abs(x) * 1.0),
    "isqrt": _of_math("isqrt", lambda x: math.floor(computed("sqrt", x))),
}
#: The stand-ins, by the `id` of the function that each replaces.
_STAND_INS: dict[int, Any] = {
    id(len): _len,
    id(int): _conversion(int, math.trunc),  # type: ignore[arg-type]
    id(float): _conversion(float, lambda size: size_of(size.observer, size.tree, float(size.value))),
    id(min): _extreme(min),
    id(max): _extreme(max),
    id(math): SimpleNamespace(**vars(math) | _MATH),
    **{id(getattr(math, name)): function for name, function in _MATH.items()},
}


class StandIns:
    """The names that one export shadows."""

    def __init__(self, is_enabled: bool = True) -> None:
        self._is_enabled = is_enabled
        #: A module's globals, by their `id` and the name.
        self._wanted: dict[tuple[int, str], dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self._wanted)

    def want_for(self, frame: FrameType) -> None:
        """Records the names that this frame's code uses and that have a stand-in."""
        for name in frame.f_code.co_names if self._is_enabled else ():
            if id(frame.f_globals.get(name, vars(builtins).get(name))) in _STAND_INS:
                self._wanted[id(frame.f_globals), name] = frame.f_globals

    def settle(self) -> None:
        """Ends the search, so that later traces see the same names as the last one did."""
        self._is_enabled = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        before = [(scope, name, scope.get(name)) for (_, name), scope in self._wanted.items()]
        try:
            for scope, name, own in before:
                scope[name] = _STAND_INS[id(own or getattr(builtins, name))]
            yield
        finally:
            for scope, name, own in before:
                if own is None:
                    scope.pop(name, None)
                else:
                    scope[name] = own
