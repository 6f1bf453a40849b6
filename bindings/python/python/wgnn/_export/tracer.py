"""Follows the model as it runs on the example, and gives each torch call to the handler of its name."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch_geometric
from torch.overrides import TorchFunctionMode

from .._errors import ExportError
from .recorder import Recorder
from .symbols import ALL, Broken, Edges, Index, Matrix, Rows, Symbol, Unsupported, require

Handler = TypeVar("Handler", bound=Callable[..., Any])

#: Each takes the call and then the call's own arguments, and gives a symbol for the result, or one for each result.
HANDLERS: dict[str, Callable[..., Any]] = {}

#: These read a tensor's shape or type, and not its values.
BLIND = {
    *("size", "shape", "dim", "ndim", "ndimension", "numel", "nelement", "len", "dtype", "device", "layout", "stride"),
    *("requires_grad", "grad_fn", "grad", "names", "element_size", "get_device", "repr", "format", "hash", "_version"),
    *("zeros_like", "ones_like", "empty_like", "full_like", "new_zeros", "new_ones", "new_empty", "new_full", "_base"),
    *("new_tensor", "register_hook", "retain_grad", "data_ptr"),
}
#: These take the tensor's values out of torch.
ESCAPES = {
    "item",
    "bool",
    "int",
    "float",
    "index",
    "tolist",
    "numpy",
    "array",
    "is_nonzero",
    "equal",
    "allclose",
    "contains",
}
LIBRARIES = tuple(
    str(Path(file).parent) + "/" for file in (torch.__file__, torch_geometric.__file__, Path(__file__).parent)
)


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, list | tuple | dict):
        return [
            tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(part)
        ]
    return [value] if isinstance(value, torch.Tensor) else []


def name_of(function: Any) -> tuple[str, bool]:
    """A function's plain name, and whether it overwrites its first argument."""
    name: str = getattr(function, "__name__", repr(function))
    if name == "__get__":
        return function.__self__.__name__, False
    if name.startswith("__i") and name[3:-2] in {"add", "sub", "mul", "truediv", "div", "pow", "and", "or"}:
        return name[3:-2], True
    if name.startswith("__"):
        return name[2:-2], name == "__setitem__"
    return name.removesuffix("_").removeprefix("linalg_").removeprefix("special_"), name.endswith("_")


@dataclass
class Call:
    tracer: "Tracer"
    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any

    @property
    def recorder(self) -> Recorder:
        return self.tracer.recorder

    def symbol(self, value: Any) -> Symbol | None:
        return self.tracer.symbol(value)

    def matrix(self, value: Any) -> Matrix:
        symbol = self.symbol(value)
        if not isinstance(symbol, Matrix):
            raise Unsupported(
                "it computes with node numbers, or takes a constant where the graph's values are expected"
            )
        return symbol

    def with_rows(self, value: torch.Tensor, rows: Rows, axis: int = 0) -> Matrix:
        """A value, or a constant, as a matrix that has each of these rows."""
        matrix = self.recorder.constant(value, rows, axis) if self.symbol(value) is None else self.matrix(value)
        if matrix.rows == ALL and rows != ALL and self.symbol(value) is None:
            return self.tracer.repeated(matrix, rows, axis)
        require(
            (matrix.rows, matrix.axis) == (rows, axis), f"expected {rows} along dimension {axis}, found {matrix.rows}"
        )
        return matrix

    def again(self, replace: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        """The result of the same call on other tensors."""

        def replaced(value: Any) -> Any:
            if isinstance(value, list | tuple) and tensors_in(value):
                return type(value)(map(replaced, value))
            return replace(value) if isinstance(value, torch.Tensor) else value

        return self.function(*replaced(self.args), **{key: replaced(value) for key, value in self.kwargs.items()})

    def composed(self, steps: Callable[[], torch.Tensor]) -> Symbol | None:
        """The symbol of the same result, worked out in steps that have handlers."""
        with self.tracer:
            result = steps()
        return self.symbol(result)


class Tracer(TorchFunctionMode):
    def __init__(self, recorder: Recorder, counts: dict[Rows, int]) -> None:
        super().__init__()
        self.recorder, self.counts = recorder, counts
        #: The constants that some call has read, by `id`.
        self.read: set[int] = set()
        #: For each list of edges, a list's symbol.
        self.edges: dict[str, Edges] = {}
        self._is_paused = False
        # Each holds its tensor, so that no other takes its `id`.
        self._known: dict[int, tuple[torch.Tensor, int, Symbol]] = {}

    @contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    @property
    def is_paused(self) -> bool:
        return self._is_paused

    def bind(self, tensor: torch.Tensor, symbol: Symbol) -> None:
        if isinstance(symbol, Edges):
            self.edges.setdefault(symbol.name, symbol)
        self._known[id(tensor)] = (tensor, 0 if tensor.is_inference() else tensor._version, symbol)

    def symbol(self, value: Any) -> Symbol | None:
        if not isinstance(value, torch.Tensor) or id(value) not in self._known:
            return None
        _, version, symbol = self._known[id(value)]
        if value.is_inference() or value._version == version:
            return symbol
        return self.broken("a tensor", "it was changed in place through another view of it")

    def repeated(self, row: Matrix, rows: Rows, axis: int | None) -> Matrix:
        """One row, for each of these."""
        if rows.kind == "edges":
            step = self.edges[rows.name].end(1).steps[0]
            x = self.recorder.apply("Gather", self.repeated(row, step.range, axis), rows=rows, **step.options())
        else:
            require(rows.kind == "nodes", "it repeats one row for each graph")
            x = self.recorder.apply("Gather", row, rows=rows, side="all", node_type=rows.name)
        return x.choose(range(x.width), axis)

    def broken(self, what: str, why: str, is_size: bool = False) -> Broken:
        frames = [frame for frame in traceback.extract_stack() if not frame.filename.startswith(LIBRARIES)]
        # PyG and torch.fx generate code of their own.
        written = [
            frame
            for frame in frames
            if not any(
                mark in frame.filename for mark in ("_propagate", "_edge_updater", "sequential_", "<eval_with_key>")
            )
        ]
        frame, module = written[-1], f", in the module `{self.recorder.module}`" if self.recorder.module else ""
        return Broken(
            f"cannot export {what} at {frame.filename}:{frame.lineno}{module}: {why}\n    {frame.line}", is_size
        )

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "out" or value is not None}
        name, overwrites = name_of(function)
        if name in BLIND or (name.startswith("is_") and name not in ESCAPES):
            return function(*args, **kwargs)
        self.read.update(map(id, tensors_in([args, kwargs])))
        if self._is_paused or not self.symbols_in([args, kwargs]):
            return function(*args, **kwargs)
        if (overwrites or kwargs.get("inplace")) and name != "requires_grad":
            return self._overwrite(name, function, args, kwargs)
        if "out" in kwargs:
            result = function(*args, **kwargs)
            self._bind_all(result, self.broken(f"`{name}`", "it writes to `out`"))
            return result
        result = function(*args, **kwargs)
        return self.record(Call(self, name, function, args, kwargs, result), HANDLERS.get(name))

    def symbols_in(self, value: Any) -> list[Symbol]:
        return [symbol for tensor in tensors_in(value) if (symbol := self.symbol(tensor)) is not None]

    def record(self, call: Call, handler: Callable[..., Any] | None) -> Any:
        if call.name in ESCAPES and not tensors_in(call.result):
            self._refuse_escape(call)
        else:
            self._bind_all(call.result, self._symbols_for(call, handler))
        return call.result

    def _overwrite(self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Handlers need the first argument as it was, so the call is first made on a copy."""

        def on_copy(first: torch.Tensor, *rest: Any, **named: Any) -> torch.Tensor:
            function(copy := first.clone(), *rest, **named)
            return copy

        call = Call(self, name, on_copy, args, kwargs, on_copy(*args, **kwargs))
        symbols, result = self._symbols_for(call, HANDLERS.get(name)), function(*args, **kwargs)
        if args[0]._base is not None:
            self.bind(args[0]._base, self.broken("a tensor", "it was changed in place through a view of it"))
        self._bind_all(args[0], symbols)
        return result

    def _symbols_for(self, call: Call, handler: Callable[..., Any] | None) -> Any:
        given = self.symbols_in([call.args, call.kwargs])
        is_size = all(
            isinstance(symbol, Edges | Index) or (isinstance(symbol, Broken) and symbol.is_size) for symbol in given
        )
        if broken := [symbol for symbol in given if isinstance(symbol, Broken)]:
            return Broken(broken[0].message, is_size)
        try:
            if handler is None:
                raise Unsupported("wgnn has no such operation")
            return handler(call, *call.args, **call.kwargs)
        except Unsupported as why:
            return self.broken(f"`{call.name}`", str(why), is_size)
        except (TypeError, RuntimeError, IndexError, ValueError) as cause:
            return self.broken(f"`{call.name}`", f"this form of it is not supported ({cause})", is_size)

    def _bind_all(self, result: Any, symbols: Any) -> None:
        tensors = tensors_in(result)
        for tensor, symbol in zip(
            tensors, symbols if isinstance(symbols, list) else [symbols] * len(tensors), strict=True
        ):
            if symbol is not None:
                self.bind(tensor, symbol)

    def _refuse_escape(self, call: Call) -> None:
        """A branch or a number that came from the example's values would be wrong for any other graph."""
        if all(isinstance(symbol, Broken) and symbol.is_size for symbol in self.symbols_in(call.args)):
            return
        message = self.broken(f"`{call.name}`", "Python would then depend on the example's values").message
        if not message.rsplit("\n", 1)[-1].strip().startswith(("assert ", "print(")):
            raise ExportError(message)
