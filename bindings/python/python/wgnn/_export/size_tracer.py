"""Follows the graph's sizes through torch calls.

A size that reaches a call is one of three things. As the length of the result's rows it must equal their number. As
an operand of arithmetic it becomes a `Size` layer. Anywhere else it must keep the example's value.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from .._errors import ExportError
from . import escapes
from .columns import BY_EXAMPLE, width_of
from .conditions import Conditions
from .origins import with_tensors
from .recorder import Recorder, batch_of
from .sized_constants import Lengths, Probe, first_row, has_equal_rows
from .sizes import Shape, Size, Tree, computed, measures_in, plain, size_of, sizes_in, tree_of_call
from .stand_ins import StandIns
from .symbols import (
    ALL,
    GRAPHS,
    Composite,
    Edges,
    Index,
    Largest,
    Matrix,
    Rows,
    Symbol,
    Unexportable,
    Unsupported,
    report,
)
from .tracer import RANDOM, Call, Mode, Tracer, name_of, normalize_arguments, tensors_in

#: Calls that accept a tensor in place of each number.
ARITHMETIC = {
    *("add", "radd", "sub", "rsub", "subtract", "mul", "rmul", "multiply", "pow", "rpow", "clamp", "clip", "where"),
    *("div", "truediv", "rtruediv", "rdiv", "true_divide", "divide", "floordiv", "floor_divide", "rfloordiv", "lerp"),
    *("mod", "rmod", "remainder", "lt", "le", "gt", "ge", "eq", "ne", "clamp_min", "clamp_max", "masked_fill"),
}
#: Calls that take a shape, or a number of repeats for each dimension, after their first argument.
SHAPING = {"view", "reshape", "expand", "broadcast_to", "repeat", "tile"}
#: Calls that return as many rows as their first argument has.
SCATTERS = {"scatter_add", "index_add", "scatter_reduce", "index_reduce"}
#: Calls that cut at a fixed place, which a probe of another length may not reach.
CUTS = {"split", "tensor_split", "narrow", "topk", "kthvalue", "unfold"}
#: Calls that return a number of tensors that may follow from a length.
PIECES = {"split", "chunk", "unbind"}
#: The position of the value that each of these calls fills its result with.
FILLS = {"full": 1, "new_full": 2, "full_like": 1}


@dataclass
class SizeHandling:
    """How the traces of one export treat sizes."""

    stand_ins: StandIns = field(default_factory=StandIns)
    #: Whether the exported model computes with sizes. If not, each size that it would compute with gets a condition.
    computes: bool = True
    #: Whether a trace has made a size, or a constant of that length, a value of the exported model.
    has_computed: bool = False
    #: Whether the description will run only in the modes that it is traced in.
    is_for_one_mode: bool = False
    #: Whether a general trace has computed with the edges of a search, which the host must then list.
    lists_neighbours: bool = False
    #: The inputs that are whole numbers, by the layer that holds each, and those that a trace has needed as constants.
    stated: dict[str, str] = field(default_factory=dict)
    constants: set[str] = field(default_factory=set)

    def progress(self) -> tuple[int, bool, int]:
        """Changes when a trace has learned what the next one does otherwise."""
        return len(self.stand_ins), self.lists_neighbours, len(self.constants)


@dataclass
class Request:
    """A torch call whose arguments may hold sizes."""

    name: str
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    overwrites: bool = False

    @property
    def arguments(self) -> tuple[Any, Any]:
        return self.args, self.kwargs

    def shape(self, first: int) -> list[Any]:
        """Returns the sizes that the call takes from argument `first` on, whether one by one or as a sequence."""
        named = [self.kwargs[key] for key in ("size", "shape", "dims", "repeats") if key in self.kwargs]
        given = named or list(self.args[first:])
        return list(given[0]) if given and isinstance(given[0], list | tuple) else given


class SizeTracer(Tracer):
    def __init__(self, recorder: Recorder, counts: dict[Rows, int], mode: Mode, handling: SizeHandling) -> None:
        super().__init__(recorder, counts, mode)
        self.conditions, self.handling = Conditions(handling.stand_ins, handling.is_for_one_mode), handling
        #: Whether a call is being handled. The calls that handlers make see plain sizes.
        self._is_handling = False
        # Each entry keeps its constant alive, so that no other tensor takes its `id`.
        self._lengths: dict[int, tuple[torch.Tensor, Lengths]] = {}

    def count_of(self, rows: Rows) -> Tree:
        if rows.kind == "edges":
            return self._edges_and_loops(rows.name)[0]
        return 1 if rows == ALL else (rows.kind, rows.name)

    def _edges_and_loops(self, name: str) -> tuple[Tree, Tree]:
        if (layer := self.recorder.layers.get(name)) is None:
            return ("edges", name), ("self_loops", name)
        if layer["type"].endswith("_graph"):
            unknown = ("unknown", f"cannot export the number of edges of `{layer['type']}`", name)
            return unknown, unknown
        edges, loops = self._edges_and_loops(layer.get("edges", "edge_index"))
        if layer["type"] in ("remove_self_loops", "add_remaining_self_loops"):
            edges, loops = tree_of_call("sub", edges, loops), 0
        if layer["type"].startswith("add"):
            nodes = self.count_of(self.edges[name].targets)
            edges, loops = tree_of_call("add", edges, nodes), tree_of_call("add", loops, nodes)
        return edges, loops

    def fields_for(self, tree: Tree) -> list[str]:
        """Returns the fields that a graph needs for the tree to have a value."""
        lists = [measure[1] for measure in measures_in(tree) if measure[0] in ("edges", "self_loops")]
        counts_graphs = self.count_of(GRAPHS) in measures_in(tree)
        return lists + ([batch_of(self._batch.domain)] if counts_graphs and self._batch else [])

    def lengths_of(self, tensor: torch.Tensor) -> Lengths:
        symbol = self.symbol(tensor)
        if symbol is None:
            return self._lengths.get(id(tensor), (None, {}))[1]
        if isinstance(symbol, Unexportable):
            return {at: symbol.length or ("unknown", report([symbol]), id(tensor), at) for at in range(tensor.ndim)}
        if isinstance(symbol, Edges):
            return {1: self.count_of(symbol.rows)}
        if isinstance(symbol, Index):
            # The tensor may have been expanded over columns.
            varying = (at for at in range(tensor.ndim) if tensor.stride(at) and tensor.size(at) != 1)
            return {next(varying, 0): self.count_of(symbol.steps[0].domain)} if tensor.ndim else {}
        if isinstance(symbol, Composite):
            return symbol.lengths()
        matrix = symbol.of if isinstance(symbol, Largest) else symbol
        return {} if matrix.axis is None or matrix.rows == ALL else {matrix.axis: self.count_of(matrix.rows)}

    def size(self, tree: Tree, value: int) -> Size:
        return size_of(self.conditions, tree, value)

    def _shape_of(self, tensor: torch.Tensor) -> Shape:
        lengths = self.lengths_of(tensor)
        return Shape(self.size(lengths[at], size) if at in lengths else size for at, size in enumerate(tensor.shape))

    def _set_lengths(self, constant: torch.Tensor, lengths: Lengths) -> None:
        if lengths or id(constant) in self._lengths:
            self._lengths[id(constant)] = (constant, lengths)

    def _sized_constants(self, value: Any) -> list[torch.Tensor]:
        return [tensor for tensor in tensors_in(value) if self.symbol(tensor) is None and self.lengths_of(tensor)]

    def _pin(self, value: Any) -> None:
        """Requires the example's value of each size in `value`, and of the lengths of its constants."""
        for size in sizes_in([value, self.constant_shapes(value)]):
            self.conditions.pin(size)

    def require_several(self, rows: Rows) -> None:
        # With one row torch raises, or PyG takes another branch. A file that also serves inference must allow one.
        count = self.count_of(rows)
        if self.handling.is_for_one_mode and all(own[0] != "unknown" for own in measures_in(count)):
            self.conditions.require(("greater", count, 1))

    def _pin_strides(self, tensor: torch.Tensor) -> None:
        """A stride is the product of the lengths that lie inside it."""
        shape, strides = self._shape_of(tensor), tensor.stride()
        self._pin([size for size, stride in zip(shape, strides, strict=True) if 0 < stride < max(strides)])

    def _require_count(self, stated: Any, rows: Rows) -> None:
        """Requires `stated`, a size or a plain number, to equal the number of `rows`."""
        if isinstance(stated, Size):
            self.conditions.require(("equal", stated.tree, self.count_of(rows)))
        # Spare rows in the example add no condition: the comparison on the example shows whether they matter.
        elif int(stated) == self.counts.get(rows):
            self.conditions.require(("equal", self.count_of(rows), int(stated)))

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if self.is_paused or self._is_handling:
            return super().__torch_function__(function, types, plain(args), plain(kwargs))
        name, overwrites = name_of(function)
        args, kwargs = normalize_arguments(name, args, kwargs or {})
        self._is_handling = True
        try:
            return self._follow(self._with_counts(Request(name, function, args, kwargs, overwrites)))
        finally:
            self._is_handling = False

    def _run(self, request: Request) -> Any:
        return super().__torch_function__(request.function, (), *plain(request.arguments))

    def _counted(self, value: Any) -> Any:
        """Returns a size in place of a tensor such as `batch.max() + 1`."""
        symbol = self.symbol(value)
        if not isinstance(symbol, Unexportable) or symbol.number is None:
            return value
        with torch._C.DisableTorchFunction():
            return self.size(symbol.number, int(value))

    def _with_counts(self, request: Request) -> Request:
        has_matrix = any(isinstance(symbol, Matrix) for symbol in self.symbols_in(request.args[:1]))
        if request.name not in escapes.SIZED and not (request.name in ARITHMETIC and has_matrix):
            return request
        first = int(request.name not in escapes.FACTORIES)
        rest, kwargs = with_tensors((request.args[first:], request.kwargs), self._counted)
        return replace(request, args=(*request.args[:first], *rest), kwargs=kwargs)

    def _follow(self, request: Request) -> Any:
        name, first = request.name, next(iter(request.args), None)
        if name in escapes.MEASURES and isinstance(first, torch.Tensor):
            return self._measure(request, first)
        if name in escapes.AS_INTEGER and isinstance(size := self._counted(first), Size):
            if request.function is not torch.Tensor.int:
                return size if name == "item" else size.taken()
        if name in escapes.FACTORIES | escapes.NEW | escapes.LIKE or (name in ("tensor", "as_tensor")):
            return self._make(request)
        if name == "stride" and isinstance(first, torch.Tensor):
            self._pin_strides(first)
        if escapes.ignores_values(name) or request.function is torch.autograd.grad:
            return self._run(request)
        if name in ARITHMETIC:
            request = self._with_operands(request)
        if self.symbols_in(request.arguments):
            return self._on_symbols(request)
        return self._on_constants(request)

    def _measure(self, request: Request, tensor: torch.Tensor) -> Any:
        result = self._run(request)
        if not self.lengths_of(tensor):
            return result
        shape = self._shape_of(tensor)
        if request.name in ("numel", "nelement", "nbytes"):
            return shape.numel() * (tensor.element_size() if request.name == "nbytes" else 1)
        dimension = 0 if request.name == "len" else next(iter([*request.args[1:], *request.kwargs.values()]), None)
        return shape if dimension is None else shape[dimension]

    def _layer_for(self, size: Size) -> Symbol:
        self.handling.has_computed = True
        if unknown := next((own for own in measures_in(size.tree) if own[0] == "unknown"), None):
            return Unexportable(unknown[1])
        name = self.recorder.add("Size", expression=size.tree)
        self.recorder.implied[name] = self.fields_for(size.tree)
        return Matrix.of(name, ALL, None, 1)

    def _rows_counted_by(self, lengths: Lengths) -> tuple[int, Rows] | None:
        """Returns the axis and the rows of a tensor whose one length is the number of some rows."""
        lists = list(self.edges.values())
        candidates = [*self.counts, *(rows for own in lists for rows in (own.rows, own.sources, own.targets))]
        found = [(axis, rows) for axis, tree in lengths.items() for rows in candidates if self.count_of(rows) == tree]
        return found[0] if found and len(lengths) == 1 else None

    def _promote(self, constants: list[torch.Tensor]) -> bool:
        """Turns `constants` into values of the exported model, so that it counts their rows as it runs."""
        places = [self._rows_counted_by(self.lengths_of(constant)) for constant in constants]
        if not self.handling.computes or not all(places):
            return False
        for constant, (axis, rows) in zip(constants, filter(None, places), strict=True):
            try:
                row = self.recorder.constant(constant, rows, axis)
            except Unsupported:
                return False
            self.bind(constant, self.repeated(row, rows, axis) if row.rows == ALL else row)
            self.handling.has_computed = True
        return True

    def _make(self, request: Request) -> Any:
        """Follows a call that makes a new constant."""
        name, args = request.name, request.args
        if name.endswith("tensor") and not sizes_in(request.arguments):
            return self._on_symbols(request) if self.symbols_in(request.arguments) else self._on_constants(request)
        result = self._run(request)
        if self.symbol(result) is not None:
            return result
        if "empty" in name:
            result.detach().zero_()
        if name.endswith("tensor"):
            shape, values = [], sizes_in(request.arguments)
        else:
            shape = list(self._shape_of(args[0])) if name in escapes.LIKE else request.shape(int(name in escapes.NEW))
            values = sizes_in([args[FILLS[name] :], request.kwargs.get("fill_value")]) if name in FILLS else []
        lengths = {at: size.tree for at, size in enumerate(shape[: result.ndim]) if isinstance(size, Size)}
        self._set_lengths(result, lengths)
        place = self._rows_counted_by(lengths)
        is_filled = len(values) == 1 and (name in FILLS or result.numel() == 1) and result.dtype != torch.bool
        if not (self.handling.computes and is_filled and (place or not lengths)):
            self._pin(values)
            return result
        symbol = self._layer_for(values[0] if result.is_floating_point() else computed("trunc", values[0]))
        if isinstance(symbol, Matrix):
            symbol = symbol.choose(np.zeros(width_of(result, place[0] if place else None), int), None)
            symbol = self.repeated(symbol, place[1], place[0]) if place else symbol
        self.bind(result, symbol)
        return result

    def _with_operands(self, request: Request) -> Request:
        """Returns the request with each size replaced by a tensor that stands for a `Size` layer."""

        def operand(value: Any) -> Any:
            if isinstance(value, Size):
                self.bind(tensor := torch.tensor(value.value), self._layer_for(value))
                return tensor
            # Either both bounds are tensors, or neither is.
            return (
                torch.tensor(value) if request.name in ("clamp", "clip") and isinstance(value, int | float) else value
            )

        if self.handling.computes and sizes_in(request.arguments) and "alpha" not in request.kwargs:
            kwargs = {key: operand(value) for key, value in request.kwargs.items()}
            request = replace(request, args=tuple(map(operand, request.args)), kwargs=kwargs)
        symbols = self.symbols_in(request.arguments)
        if symbols and all(isinstance(symbol, Matrix) and symbol.rows == ALL for symbol in symbols):
            self._promote(self._sized_constants(request.arguments))
        return request

    def _on_constants(self, request: Request) -> Any:
        constants, sizes = self._sized_constants(request.arguments), sizes_in(request.arguments)
        if not constants and not sizes:
            return self._run(request)
        key = request.args[1] if request.name in ("getitem", "setitem") else ()
        cuts = request.name in CUTS or any(
            isinstance(part, slice) and part != slice(None) and at in self.lengths_of(request.args[0])
            for at, part in enumerate(plain(key if isinstance(key, tuple) else (key,)))
        )
        if cuts or request.name in RANDOM or (sizes and request.name not in SHAPING):
            self._pin(request.arguments)
            return self._run(request)
        probe = Probe(request.function, request.arguments, self.lengths_of)
        result = self._run(request)
        changed = request.args[0] if result is None else result
        if (lengths := probe.lengths(changed)) is not None and probe.has_same_values(changed, lengths):
            for tensor, own in zip(tensors_in(changed), lengths, strict=True):
                self._set_lengths(tensor, own)
        elif lengths is not None and not request.overwrites and not sizes and self._promote(constants):
            return self._on_symbols(request)
        else:
            self._pin(request.arguments)
        return result

    def _on_symbols(self, request: Request) -> Any:
        name, first = request.name, request.args[0] if request.args else None
        shape = self._shape_of(first) if isinstance(first, torch.Tensor) else Shape()
        # The call may make the constant a value, in place.
        constants = self.constant_shapes(request.arguments)
        given = self.symbols_in(request.arguments)
        result = self._run(request)
        changed = first if result is None else result
        symbols = self.symbols_in(changed)
        if any(isinstance(symbol, Unexportable) for symbol in symbols):
            self._count_graphs(request, given, result)
            # Python may count the pieces, even if it uses none.
            if name in PIECES and not isinstance(given[0], Unexportable):
                self._pin(shape)
        elif not symbols and isinstance(result, torch.Tensor) and isinstance(first, torch.Tensor):
            like = tensors_in(request.arguments)[1] if name in BY_EXAMPLE else first
            self._set_lengths(result, self.lengths_of(like))
            if not has_equal_rows(result, self.lengths_of(result)):
                self._pin(result)
        elif name in SHAPING or name in BY_EXAMPLE:
            self._check_shape(request, result)
        elif name in ("getitem", "setitem"):
            self._check_key(request.args[1], shape)
            self._pin(sizes_in(request.args[2:]))
            self.match_constants(constants, given + symbols)
        elif isinstance(symbol := self.symbol(changed), Matrix) and name == "bincount":
            stated = request.kwargs.get("minlength", request.args[2] if len(request.args) > 2 else 0)
            if plain(stated) == len(result):
                self._require_count(stated, symbol.rows)
            else:
                self._pin(stated)
        else:
            self._pin(sizes_in(request.arguments))
            if isinstance(symbol, Matrix) and name in SCATTERS and symbol.axis is not None:
                self._require_count(shape[symbol.axis], symbol.rows)
            if isinstance(symbol, Matrix) and name in ARITHMETIC:
                # A length that broadcasting does not lay along the rows would become a width.
                axis = None if symbol.axis is None else symbol.axis - result.ndim
                self._pin([size for own in constants for at, size in enumerate(own, -len(own)) if at != axis])
            self.match_constants(constants, given + symbols)
        return result

    def match_constants(self, shapes: list[Shape], symbols: list[Symbol]) -> None:
        """Requires each constant's length to equal the rows of the call's other values, as handlers assume."""
        sets: list[Rows] = []
        for symbol in symbols:
            if isinstance(symbol, Index):
                sets += [symbol.steps[0].domain, symbol.steps[-1].range]
            elif isinstance(symbol, Edges):
                sets += [symbol.rows, symbol.sources, symbol.targets]
            elif isinstance(symbol, Matrix | Largest):
                sets.append(symbol.rows if isinstance(symbol, Matrix) else symbol.of.rows)
        for size in sizes_in(shapes):
            if size.tree not in map(self.count_of, sets):
                if equal := [rows for rows in sets if self.counts.get(rows) == size.value]:
                    self._require_count(size, equal[0])
                else:
                    self.conditions.pin(size)

    def constant_shapes(self, value: Any) -> list[Shape]:
        return [self._shape_of(constant) for constant in self._sized_constants(value)]

    def _check_shape(self, request: Request, result: torch.Tensor) -> None:
        symbol, source = self.symbol(result), request.args[0]
        is_by_example = request.name in BY_EXAMPLE
        shape = list(self._shape_of(tensors_in(request.arguments)[1])) if is_by_example else request.shape(1)
        sizes = {at: size for at, size in enumerate(shape, result.ndim - len(shape)) if isinstance(size, Size)}
        place = self._rows_counted_by({at: size.tree for at, size in sizes.items()})
        if isinstance(symbol, Matrix) and symbol.rows == ALL and place and self.handling.computes:
            # One row is repeated for each node, edge or graph.
            columns = torch.tensor(symbol.columns).reshape(result.shape)
            was_single = ([1] * result.ndim + list(source.shape))[place[0] - result.ndim] == 1
            if was_single and request.name not in ("view", "reshape") and has_equal_rows(columns, {place[0]: None}):
                row = replace(symbol, columns=first_row(columns, [place[0]]).flatten().numpy())
                self.bind(result, self.repeated(row, place[1], place[0]))
                self.handling.has_computed = True
                return
        lengths = {} if request.name in ("repeat", "tile") else self.lengths_of(result)
        for at, size in sizes.items():
            self.conditions.require(("equal", size.tree, lengths.get(at, size.value)))

    def _check_key(self, key: Any, shape: Shape) -> None:
        """A slice that takes every row of the example must take every row of another graph."""
        parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
        at = 0
        for position, part in enumerate(parts):
            count = shape[at] if isinstance(part, slice) and at < len(shape) else None
            if isinstance(count, Size):
                self._pin([part.start, part.step])
                if part.stop is not None:
                    self.conditions.require(("less_equal", count.tree, getattr(part.stop, "tree", part.stop)))
                if plain(part.start or 0) < 0:
                    self.conditions.require(("less_equal", count.tree, -plain(part.start)))
            else:
                self._pin(sizes_in(part))
            at = len(shape) - (len(parts) - position - 1) if part is ... else at + 1

    def _count_graphs(self, request: Request, given: list[Symbol], result: Any) -> None:
        """Records the value of one step in computing the number of graphs from `batch` or `ptr`."""
        symbol, source = self.symbol(result), given[0]
        if not isinstance(symbol, Unexportable):
            return
        name, rest, graphs = request.name, plain(request.args[1:]), self.count_of(GRAPHS)
        number, length = None, None
        if len(given) == 1 and isinstance(source, Index) and source.is_batch:
            if (name in ("max", "amax") or (name == "getitem" and rest == (-1,))) and result.ndim == 0:
                number = tree_of_call("sub", graphs, 1)
            length = graphs if name in ("unique", "unique_consecutive") else None
        elif len(given) == 1 and isinstance(source, Unexportable) and symbol.is_size:
            if name in ("to", "cpu", "long", "detach"):
                number, length = source.number, source.length
            elif name in ("add", "radd") and source.number and len(rest) == 1 and type(request.args[1]) is int:
                number = None if request.kwargs else tree_of_call("add", source.number, rest[0])
        self.bind(result, replace(symbol, number=number, length=length))

    def whole_function(
        self, function: Callable[..., Any], handler: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        """Records one of PyG's functions as a single call. The tracer must be paused."""
        args, kwargs = with_tensors((args, kwargs), self._counted)
        named = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
        shapes, given = self.constant_shapes([args, kwargs]), self.symbols_in([args, kwargs])
        args, kwargs = plain((args, kwargs))
        result = self.record(Call(self, function.__name__, function, args, kwargs, function(*args, **kwargs)), handler)
        symbols = self.symbols_in(result)
        if symbols and isinstance(symbol := symbols[0], Matrix | Edges):
            stated = [named.pop(key, None) for key in ("dim_size", "num_nodes")]
            named.pop("batch_size", None)
            # `softmax` returns a row for each row of its input, however many groups there are.
            for count in stated if function.__name__ != "softmax" else []:
                if count is not None:
                    self._require_count(count, symbol.targets if isinstance(symbol, Edges) else symbol.rows)
            self._pin(sizes_in(named))
            self.match_constants(shapes, given + symbols)
        return result

    def known_conditions(self) -> dict[Tree, str]:
        """Returns the conditions with their sources. A condition on a size that cannot be measured on a graph is an
        error.
        """
        for test, source in self.conditions.sources.items():
            for measure in measures_in(test):
                if measure[0] == "unknown":
                    raise ExportError(f"{measure[1]}\nIts size is used at {source}")
        return dict(self.conditions.sources)
