"""Follows the model as it runs on the example, and passes each torch call to the handler for its name.

The package's docstring, in `__init__.py`, defines the terms and states the invariants.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from .._errors import ExportError
from . import escapes, places
from .origins import Producer
from .recorder import Recorder
from .symbols import ALL, Edges, Index, Matrix, Reported, Rows, Step, Symbol, Unexportable, Unsupported, report, require

Handler = TypeVar("Handler", bound=Callable[..., Any])

#: The handlers, by call name. Each takes the `Call` and then the call's own arguments, and returns a symbol for the
#: result, or a list with one for each result.
HANDLERS: dict[str, Callable[..., Any]] = {}

#: What torch's functions call their first argument. `where` has both of the first two.
FIRST_ARGUMENTS = ("condition", "input", "tensors", "data", "obj", "x", "x1", "A")
#: torch takes NumPy's names too.
SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
IN_PLACE_OPERATORS = {"add", "sub", "mul", "truediv", "div", "floordiv", "mod", "pow", "and", "or", "xor"}
#: Calls that draw random numbers, except those that are traced, such as dropout.
RANDOM = {
    *("rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like", "bernoulli", "multinomial"),
    *("normal", "uniform", "random", "poisson", "exponential", "gumbel_softmax"),
}
FOREIGN = "it takes a parameter that `forward` does not reach through `self`, such as one of a global `model`"
UNSEEN = "it changes a value in place, unseen by autograd"


class Mode(Enum):
    #: The model is in evaluation mode, and whatever is computed from parameters alone is folded.
    INFERENCE = auto()
    #: Like `INFERENCE`, but with the model in training mode. A model can be trained only if this writes the same
    #: layers.
    TRAINING_CHECK = auto()
    #: The model is in training mode. Dropout is written as layers, and so is whatever is computed from parameters.
    LEARNING = auto()


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, slice):
        return tensors_in([value.start, value.stop, value.step])
    if isinstance(value, list | tuple | dict):
        return [
            tensor for part in (value.values() if isinstance(value, dict) else value) for tensor in tensors_in(part)
        ]
    return [value] if isinstance(value, torch.Tensor) else []


def name_of(function: Any) -> tuple[str, bool]:
    """Returns a function's plain name, and whether it overwrites its first argument."""
    name: str = getattr(function, "__name__", repr(function))
    if name == "__get__":
        return function.__self__.__name__, False
    if name.startswith("__i") and name[3:-2] in IN_PLACE_OPERATORS:
        return name[3:-2], True
    if name.startswith("__"):
        return name[2:-2], name == "__setitem__"
    return name.removesuffix("_").removeprefix("linalg_").removeprefix("special_"), name.endswith("_")


def normalize_arguments(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Returns the call's arguments as handlers take them: the first by position, and keywords under torch's names."""
    kwargs = {key: value for key, value in kwargs.items() if key != "out" or value is not None}
    if name not in HANDLERS and name not in escapes.LIKE:
        return args, kwargs
    if not args and (first := next((key for key in FIRST_ARGUMENTS if key in kwargs), None)):
        args = (kwargs.pop(first),)
    return args, {SYNONYMS.get(key, key): value for key, value in kwargs.items()}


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
        symbol = self.tracer.as_matrix(self.symbol(value))
        if not isinstance(symbol, Matrix):
            raise Unsupported(
                "it computes with node numbers, or takes a constant where the graph's values are expected"
            )
        return symbol

    def with_rows(self, value: torch.Tensor, rows: Rows, axis: int = 0) -> Matrix:
        """Returns a traced value or a constant as a matrix with `rows`."""
        matrix = self.recorder.constant(value, rows, axis) if self.symbol(value) is None else self.matrix(value)
        if matrix.rows == ALL and rows != ALL and self.symbol(value) is None:
            return self.tracer.repeated(matrix, rows, axis)
        matrix = self.tracer.aligned(matrix, rows)
        require(
            (matrix.rows, matrix.axis) == (rows, axis), f"expected {rows} along dimension {axis}, found {matrix.rows}"
        )
        return matrix

    def again(self, replace: Callable[[torch.Tensor], torch.Tensor]) -> Any:
        """Repeats the call with `replace` applied to each tensor, and returns the result."""

        def replaced(value: Any) -> Any:
            if isinstance(value, list | tuple) and tensors_in(value):
                return type(value)(map(replaced, value))
            return replace(value) if isinstance(value, torch.Tensor) else value

        return self.function(*replaced(self.args), **{key: replaced(value) for key, value in self.kwargs.items()})

    def composed(self, steps: Callable[[], torch.Tensor]) -> Symbol | None:
        """Traces `steps`, which computes the same result from calls that have handlers, and returns its symbol."""
        with self.tracer.tracing():
            result = steps()
        return self.symbol(result)


class Tracer(TorchFunctionMode):
    #: Whether it is the tracer of `general`, which overrides the next methods.
    is_general = False

    def handler_for(self, name: str) -> Callable[..., Any] | None:
        return HANDLERS.get(name)

    def can_export(self, call: Call) -> bool:
        """Whether some form of the call can be exported."""
        return call.name in HANDLERS

    def as_matrix(self, symbol: Symbol | None) -> Symbol | None:
        return symbol

    def aligned(self, matrix: Matrix, rows: Rows) -> Matrix:
        """Returns `matrix` with `rows` in place of others that are as many, if the model can check that."""
        return matrix

    def listed_edges(self, edge_index: torch.Tensor, sources: Rows, targets: Rows) -> Edges:
        raise Unsupported("its edges are not an `edge_index` among the model's inputs")

    def detached(self, symbol: Symbol | None) -> Symbol | None:
        return self.recorder.detached(symbol) if isinstance(symbol, Matrix) else symbol

    def require_several(self, rows: Rows) -> None:
        """Notes that a batch norm takes statistics over `rows`."""

    def list_neighbours(self) -> None:
        """Asks the next trace to let the host list the edges of searches."""

    def tracing(self) -> AbstractContextManager[Any]:
        """Follows the torch calls of a handler."""
        return self

    def __init__(self, recorder: Recorder, counts: dict[Rows, int], mode: Mode) -> None:
        super().__init__()
        self.recorder, self.counts, self.mode = recorder, counts, mode
        recorder.retrace = self._retrace
        #: Why gradients with respect to the weights would be wrong (`untrainable`), and why all gradients would
        #: (`undifferentiable`). Each is `None` if they would be right.
        self.untrainable: str | None = None
        self.undifferentiable: str | None = None
        #: The constants that some call has read, by `id`.
        self.read: set[int] = set()
        #: The symbol of each edge list, by name.
        self.edges: dict[str, Edges] = {}
        #: The step from nodes to their graphs, if the example has a `batch`.
        self._batch: Step | None = None
        self._is_paused = False
        #: By its `id`, each result of `softmax`: the result, its scores and their dimension.
        self._softmaxes: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}
        #: The addresses of the tensors that stand for parameters, and whose changes would not reach those.
        self.parameter_copies: set[int] = set()
        #: For each view that indexing or `detach` made: the view, the tensor that it is part of, and the key.
        self._slices: dict[int, tuple[torch.Tensor, torch.Tensor, Any]] = {}
        # Each entry keeps its tensor alive, so that no other tensor takes its `id`.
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
        if isinstance(symbol, Index) and symbol.is_batch:
            self._batch = self._batch or symbol.steps[0]
        self._known[id(tensor)] = (tensor, 0 if tensor.is_inference() else tensor._version, symbol)

    def symbol(self, value: Any) -> Symbol | None:
        if not isinstance(value, torch.Tensor) or id(value) not in self._known:
            return None
        _, version, symbol = self._known[id(value)]
        if value.is_inference() or value._version == version:
            return symbol
        return self.unexportable("a tensor", "it was changed in place through another view of it")

    def repeated(self, row: Matrix, rows: Rows, axis: int | None) -> Matrix:
        """Broadcasts one `row` to all of `rows`."""
        if rows.kind == "edges":
            step = self.edges[rows.name].end(1).steps[0]
            x = self.recorder.apply("Gather", self.repeated(row, step.range, axis), rows=rows, **step.options())
        elif rows.kind == "graphs":
            # No layer gathers onto graphs, but their sizes have a row for each.
            sizes = self.recorder.degree(self._batch or Step("graph", Rows("nodes"), rows))
            x = self.recorder.expression(["where", ["less", "$0", 0], "$0", "$1"], sizes, row)
        else:
            x = self.recorder.apply("Gather", row, rows=rows, side="all", node_type=rows.name)
        return x.choose(range(x.width), axis)

    def unexportable(self, what: str, why: str) -> Unexportable:
        verb = "export" if self.mode is Mode.INFERENCE else "train through"
        return Unexportable(places.located_message(f"cannot {verb} {what}", why, self.recorder.module))

    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, overwrites = name_of(function)
        if self._is_paused:
            if not escapes.ignores_values(name):
                self.read.update(map(id, tensors_in([args, kwargs])))
            return function(*args, **(kwargs or {}))
        args, kwargs = normalize_arguments(name, args, kwargs or {})
        if function is torch.autograd.grad and self.symbols_in([args, kwargs]):
            call = Call(self, "autograd.grad", function, args, kwargs, function(*args, **kwargs))
            self._bind_all(call.result, self._symbols_for(call, HANDLERS[call.name]))
            return call.result
        if name == "set" and function.__self__.__name__ == "data":
            return self._replace_values(*args)
        # What `data` returns has no version in common with its tensor, so a change through it would go unseen.
        function = torch.Tensor.detach if name == "data" else function
        if name == "register_hook":
            self.undifferentiable = self.undifferentiable or self._placed(name, "a hook may change gradients")
        if escapes.ignores_values(name) and not self._sees_values(name, args, kwargs):
            return function(*args, **kwargs)
        self.read.update(map(id, tensors_in([args, kwargs])))
        if not torch.is_grad_enabled() and (why := places.custom_gradient()):
            self.undifferentiable = self.undifferentiable or self._placed(name, why)
        self.note_random(name)
        if name in ("isnan", "nan_to_num") and id(args[0]) in self._softmaxes and not overwrites:
            return self._of_masked_rows(name, args, kwargs)
        if not self.symbols_in([args, kwargs]):
            result = function(*args, **kwargs)
            self._note_constant(name, function, args, kwargs, result)
        elif (overwrites or kwargs.get("inplace")) and name != "requires_grad":
            result = self._overwrite(name, function, args, kwargs)
        elif "out" in kwargs:
            result = function(*args, **kwargs)
            self._bind_all(result, self.unexportable(f"`{name}`", "it writes to `out`"))
        else:
            result = function(*args, **kwargs)
            self.record(Call(self, name, function, args, kwargs, result), self.handler_for(name))
        if name == "getitem" and result._base is not None and not tensors_in(args[1]):
            self._slices[id(result)] = (result, *args)
        if name == "softmax" and self.symbol(result) and (dim := [*args[1:], kwargs.get("dim")][0]) is not None:
            self._softmaxes[id(result)] = (result, args[0], dim)
        if name in ("data", "detach") and not overwrites and self.symbol(args[0]) is not None:
            self._slices[id(result)] = (result, args[0], ...)
        return result

    def _of_masked_rows(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> torch.Tensor:
        """Follows a search for NaN in a softmax. torch has it where all scores are minus infinity, and wgnn has not."""
        shares, scores, dim = self._softmaxes[id(args[0])]
        with self.tracing():
            is_masked = (scores.amax(dim, keepdim=True) == -math.inf).expand_as(shares)
            return (
                is_masked if name == "isnan" else shares.masked_fill(is_masked, [*args[1:], kwargs.get("nan")][0] or 0)
            )

    def _replace_values(self, tensor: torch.Tensor, values: torch.Tensor) -> None:
        """Follows `tensor.data = values`."""
        if self._may_have_gradient(tensor) or self._may_have_gradient(values):
            self.undifferentiable = self.undifferentiable or self._placed("data", UNSEEN)
        symbol, was_traced = self.symbol(values), self.symbol(tensor) is not None
        tensor.data = values
        if symbol is not None or was_traced:
            self.bind(tensor, symbol or self.unexportable("`data`", "it overwrites the graph's values with a constant"))

    def note_random(self, name: str) -> None:
        if name in RANDOM:
            self.untrainable = self.untrainable or self._placed(name, self.why_not_random())

    def why_not_random(self) -> str:
        if self.mode is Mode.INFERENCE or self.recorder.is_evaluating:
            return "it draws random numbers even in evaluation mode; draw them if `self.training`, or pass them in"
        return "wgnn draws random numbers only for dropout, and in the calls that `wgnn.compile` knows; pass them in"

    def _placed(self, name: str, why: str) -> str:
        return places.located_message(f"cannot train through `{name}`", why, self.recorder.module)

    def _note_constant(
        self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any
    ) -> None:
        results = tensors_in(result)
        if "dropout" in name and kwargs.get("training", True) and kwargs.get("p", True):
            self.untrainable = self.untrainable or self._placed(name, "its input does not depend on the graph")
        if not any(tensor.requires_grad for tensor in tensors_in([args, kwargs])):
            return
        is_cut_off = not torch.is_grad_enabled() or not all(own.requires_grad for own in results)
        if (is_cut_off if results else name in escapes.ESCAPES) and not places.cannot_change_the_result():
            why = "it takes a parameter's value without its gradient, which would stay as it is now"
            self.untrainable = self.untrainable or self._placed(name, why)
        elif isinstance(result, torch.Tensor):
            self.recorder.weights.origins.note(Producer(name, function, args, kwargs, result, result._version))

    def _retrace(self, tensor: torch.Tensor) -> Matrix:
        def as_symbol(operand: torch.Tensor) -> torch.Tensor:
            self.bind(stand_in := operand.clone(), self.recorder.parameter(operand))
            return stand_in

        if (producer := self.recorder.weights.origins.producer(tensor)) is not None:
            args, kwargs = producer.arguments(as_symbol)
            with self:
                result = producer.function(*args, **kwargs)
            if isinstance(symbol := self.symbol(result), Matrix):
                return symbol
        raise Unsupported("it takes a value that is computed from parameters in a way that has no layer")

    def _sees_values(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether a call that ignores its first argument's values still depends on the graph's values."""
        if name in escapes.MEASURES | escapes.LIKE and escapes.is_selection(self.symbol(args[0])):
            return True
        return name in escapes.LIKE | escapes.NEW and bool(self.symbols_in([args[1:], kwargs]))

    def symbols_in(self, value: Any) -> list[Symbol]:
        return [symbol for tensor in tensors_in(value) if (symbol := self.symbol(tensor)) is not None]

    def record(self, call: Call, handler: Callable[..., Any] | None) -> Any:
        if call.name in escapes.ESCAPES | escapes.MEASURES and not tensors_in(call.result):
            self._refuse_escape(call)
        else:
            self._bind_all(call.result, self._symbols_for(call, handler))
            if not torch.is_grad_enabled():
                self._detach(call)
        return call.result

    def _detach(self, call: Call) -> None:
        """Detaches the call's results, except an argument that it returns unchanged, as `contiguous` may."""
        for tensor in tensors_in(call.result):
            is_new = all(tensor is not given for given in tensors_in(call.args))
            if is_new and tensor.is_floating_point() and (symbol := self.detached(self.symbol(tensor))):
                self.bind(tensor, symbol)

    def _overwrite(self, name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Traces an in-place call. Handlers need the first argument as it was, so the call is first made on a copy."""

        def on_copy(first: torch.Tensor, *rest: Any, **named: Any) -> torch.Tensor:
            function(copy := first.clone(), *rest, **named)
            return copy

        call = Call(self, name, on_copy, args, kwargs, on_copy(*args, **kwargs))
        self._bind_all(call.result, self._symbols_for(call, self.handler_for(name)))
        self._softmaxes.pop(id(args[0]), None)
        is_hidden = not torch.is_grad_enabled() or self._is_detached_view(args[0])
        if args[0].layout == torch.strided and args[0].untyped_storage().data_ptr() in self.parameter_copies:
            self.undifferentiable = self.undifferentiable or self._placed(name, "it changes a parameter")
        elif is_hidden and args[0].is_floating_point() and self._may_have_gradient(args[0]):
            self.undifferentiable = self.undifferentiable or self._placed(name, UNSEEN)
        if not torch.is_grad_enabled():
            self._detach(call)
        changes = [(args[0], call.result)]
        if args[0].shape != call.result.shape:
            self._slices.pop(id(args[0]), None)
        changes += self._written_through(*changes[0])
        result = function(*args, **kwargs)
        if args[0]._base is not None:
            self.bind(args[0]._base, self.unexportable("a tensor", "it was changed in place through a view of it"))
        for tensor, copy in changes:
            self._bind_all(tensor, self.symbol(copy))
        return result

    def _is_detached_view(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` has its values from another through `detach` or `data`."""
        if id(tensor) not in self._slices:
            return False
        return tensor._base is None or self._is_detached_view(self._slices[id(tensor)][1])

    def _may_have_gradient(self, tensor: torch.Tensor) -> bool:
        """Whether a gradient could pass through `tensor`, or through the tensor that it is a view of."""
        whole = self._slices[id(tensor)][1] if id(tensor) in self._slices else tensor._base
        if whole is not None and self._may_have_gradient(whole):
            return True
        symbol = self.symbol(tensor)
        matrix = getattr(symbol, "matrix", symbol)
        return tensor.requires_grad or (isinstance(matrix, Matrix) and self.recorder.may_have_gradient(matrix))

    def _written_through(self, view: torch.Tensor, new: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yields each tensor that `view` is a slice of, with a copy of that tensor that has the view's `new` values."""
        while id(view) in self._slices:
            _, view, key = self._slices[id(view)]
            with self.tracing():
                (whole := view.clone())[key] = new
            yield view, (new := whole)

    def _symbols_for(self, call: Call, handler: Callable[..., Any] | None) -> Any:
        given = self.symbols_in([call.args, call.kwargs])
        unexportable = [symbol for symbol in given if isinstance(symbol, Unexportable)]
        if unexportable and not self.can_export(call):
            unexportable.append(self.unexportable(f"`{call.name}`", "wgnn has no such operation"))
        elif not unexportable:
            try:
                if handler is None:
                    raise Unsupported("wgnn has no such operation")
                return handler(call, *call.args, **call.kwargs)
            except ExportError:
                raise
            except Reported as earlier:
                unexportable = [Unexportable(str(earlier))]
            except Unsupported as why:
                unexportable = [self.unexportable(f"`{call.name}`", FOREIGN if self._is_foreign(call) else str(why))]
            except Exception as cause:
                unexportable = [self.unexportable(f"`{call.name}`", f"this form of it is not supported ({cause})")]
        keys = [tensor for tensor in tensors_in(call.args[1:]) if self.symbol(tensor) is not None]
        return Unexportable(
            unexportable[0].message,
            others=tuple(dict.fromkeys(text for own in unexportable for text in (own.message, *own.others)))[1:],
            is_size=escapes.counts_graphs(call.name, given),
            is_selection=escapes.selects(call.name, call.args, keys) or any(own.is_selection for own in unexportable),
        )

    def _is_foreign(self, call: Call) -> bool:
        """Whether the call takes a parameter that is not the traced copy's, such as one of a global model."""
        own = {id(tensor) for tensor in self.recorder.weights.state.values()}
        given = [tensor for tensor in tensors_in([call.args, call.kwargs]) if isinstance(tensor, torch.nn.Parameter)]
        return any(tensor.requires_grad and id(tensor) not in own for tensor in given)

    def _bind_all(self, result: Any, symbols: Any) -> None:
        tensors = tensors_in(result)
        for tensor, symbol in zip(
            tensors, symbols if isinstance(symbols, list) else [symbols] * len(tensors), strict=True
        ):
            if symbol is not None:
                self.bind(tensor, symbol)

    def _refuse_escape(self, call: Call) -> None:
        """Refuses a call that takes the example's values into Python, since they would be wrong for any other graph."""
        given = self.symbols_in([call.args, call.kwargs])
        if places.cannot_change_the_result():
            return
        if call.name in escapes.MEASURES and isinstance(given[0], Unexportable):
            raise ExportError(report([given[0]]))
        if self.is_general and (causes := [own for own in given if isinstance(own, Unexportable)]):
            raise ExportError(report(causes))
        is_count = call.name in escapes.AS_INTEGER and isinstance(call.result, int)
        advice = f". If it counts nodes by their edges, {escapes.ADVICE}" if is_count and not self.is_general else ""
        raise ExportError(
            self.unexportable(f"`{call.name}`", f"Python would then depend on the example's values{advice}").message
        )
