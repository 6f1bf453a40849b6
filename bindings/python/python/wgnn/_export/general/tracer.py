"""Gives tensors and sizes their symbols, and passes each call to its rule, or else to its handler."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from ..._errors import ExportError
from .. import escapes, places
from ..origins import with_tensors
from ..recorder import Recorder
from ..size_tracer import ARITHMETIC, Request, SizeHandling, SizeTracer
from ..sized_constants import Lengths
from ..sizes import Size, Tree, measures_in, plain, sizes_in, tree_of_call
from ..symbols import ALL, GRAPHS, Edges, Index, Matrix, Reported, Rows, Symbol, Unexportable, Unsupported, require
from ..tracer import HANDLERS, RANDOM, Call, Mode, tensors_in
from .calls import COMPARISONS, MAKERS, PIECES, is_whole
from .constants import EXACT, MOST_COLUMNS, Constants
from .decompositions import has_decomposition
from .draws import by_dropout
from .grid import Grid, common, shape_of
from .handlers import by_handler
from .rows import RowSets, fixed, is_fixed, is_run_time

Rule = TypeVar("Rule", bound=Callable[..., Any])

#: The rules, by call name. Each takes the tracer and the call's own arguments. It returns symbols, or tensors that it
#: has computed under `GeneralTracer.tracing`.
RULES: dict[str, list[Callable[..., Any]]] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in names:
            RULES.setdefault(name, []).append(function)
        return function

    return register


class GeneralTracer(SizeTracer):
    is_general = True

    def __init__(self, recorder: Recorder, counts: dict[Rows, int], mode: Mode, handling: SizeHandling) -> None:
        super().__init__(recorder, dict(counts), mode, handling)
        recorder.is_general = True
        self.sets = RowSets(recorder, self.conditions, self.counts, self)
        self.constants = Constants(self)
        #: The call whose rule is running.
        self.call: Call
        #: By its `id`, each matrix of dot products between all pairs of rows: its symbol, and both sets of rows.
        self.products: dict[int, tuple[Any, torch.Tensor, torch.Tensor]] = {}
        #: The list of edges whose targets each layer holds.
        self.targets: dict[str, Edges] = {}
        #: The definitions that are being traced in place of calls.
        self.decomposing: list[Callable[..., Any]] = []
        self._requests: list[Request] = []

    # Symbols

    def bind(self, tensor: torch.Tensor, symbol: Symbol) -> None:
        if isinstance(symbol, Index):
            self._batch = self._batch or symbol.steps[0]
            symbol = self.sets.note_batch(symbol.steps[0].domain)
        if isinstance(symbol, Matrix) and symbol.rows == ALL:
            symbol = replace(symbol, axis=None)
        if isinstance(symbol, Edges):
            self.counts.setdefault(symbol.rows, tensor.size(1))
        elif isinstance(symbol, Matrix) and symbol.axis is not None and tensor.ndim:
            self.counts.setdefault(symbol.rows, tensor.size(symbol.axis))
        super().bind(tensor, symbol)

    def numbers_of(self, edges: Edges) -> Matrix:
        if self._is_searched(edges.name):
            self.list_neighbours()
            raise Unsupported("it computes with the edges that a search finds")
        ends = []
        for step in (edges.end(row).steps[0] for row in (0, 1)):
            name = self.recorder.add("Gather", [self.sets.like(step.range)], **step.options())
            self.sets.numbered[name] = step.range
            self.targets |= {name: edges} if step.side == "target" else {}
            ends.append((name, 1))
        return Matrix(edges.rows, 1, tuple(ends), np.arange(2))

    def list_neighbours(self) -> None:
        self.handling.lists_neighbours = True

    def _is_searched(self, name: str) -> bool:
        layer = self.recorder.layers.get(name)
        return bool(layer and (layer["type"].endswith("_graph") or self._is_searched(layer.get("edges", ""))))

    def as_matrix(self, symbol: Symbol | None) -> Symbol | None:
        return self.numbers_of(symbol) if isinstance(symbol, Edges) else symbol

    def grid(self, value: Any, tables: Sequence[int] = ()) -> Grid:
        """Returns a tensor, a size or a number as a grid. The dimensions `tables` of a constant become rows."""
        if isinstance(value, Size):
            return Grid(self.sets, self.sets.number(value.tree), (), ())
        if type(value) is int and abs(value) > EXACT:
            return Grid(self.sets, self.sets.number(value), (), ())
        symbol = self.as_matrix(self.symbol(value))
        if symbol is None:
            return self.constants.grid(torch.as_tensor(value), tables)
        if isinstance(symbol, Grid):
            return symbol
        if not isinstance(symbol, Matrix):
            raise (
                Reported(symbol.message)
                if isinstance(symbol, Unexportable)
                else Unsupported("it takes a sparse tensor")
            )
        shape = tuple(symbol.rows if dim == symbol.axis else size for dim, size in enumerate(self.plain_shape(value)))
        return Grid(self.sets, replace(symbol, axis=0), shape, () if symbol.axis is None else (symbol.axis,))

    def plain_shape(self, tensor: torch.Tensor) -> tuple[int, ...]:
        with torch._C.DisableTorchFunction():
            return tuple(tensor.shape)

    def _retrace(self, tensor: torch.Tensor) -> Matrix:
        grid = self.constants.computed(tensor, ())
        for dim in grid.order:
            grid = grid.lowered(dim)
        return replace(grid.matrix, axis=None)

    def widths(self) -> set[int]:
        """Returns the widths of the values so far that have a row for each node, edge or the like."""
        return {own.width for _, _, own in self._known.values() if isinstance(own, Matrix) and own.rows != ALL}

    def index_grid(self, value: Any) -> Grid:
        """As `grid`, for numbers that pick rows."""
        if self.symbol(value) is not None or isinstance(value, Size):
            return self.grid(value)
        tensor = torch.as_tensor(value)
        return self.grid(tensor, range(tensor.ndim) if tensor.numel() > MOST_COLUMNS else ())

    def grids(self, values: Sequence[Any], apart: int | None = None) -> list[Grid]:
        """As `grid`, for tensors that are broadcast together. A constant has rows where another of them has."""
        traced = [self.grid(value) for value in values if self.symbol(value) is not None]
        dims = {dim - grid.ndim for grid in traced for dim in grid.order}
        return [self.grid(own, [dim for dim in sorted(dims) if -dim <= getattr(own, "ndim", 0)]) for own in values]

    def with_symbols(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        """Returns tensors that are broadcast together, with a symbol for each constant that has another's rows."""
        dims = {dim - own.ndim for own in tensors if self.symbol(own) is not None for dim in self.grid(own).order}

        def traced(tensor: torch.Tensor) -> torch.Tensor:
            tables = [dim for dim in sorted(dims) if -dim <= tensor.ndim and tensor.size(dim) > 1]
            return self.tensor_for(self.grid(tensor, tables), tensor) if tables else tensor

        return [own if self.symbol(own) is not None else traced(own) for own in tensors]

    def note_inputs(self, fields: dict[str, torch.Tensor]) -> None:
        for field, tensor in fields.items():
            if isinstance(symbol := self.symbol(tensor), Matrix) and not tensor.ndim:
                self.bind(tensor, self.sets.aligned(symbol, ALL))
            if isinstance(symbol := self.symbol(tensor), Matrix) and not tensor.is_floating_point():
                self.recorder.numbers.update([field, symbol.sources[0][0]])

    def note_updated(self, buffer: torch.Tensor) -> None:
        """Gives a symbol to a buffer that `forward` updates, so that nothing is computed from the example's values."""
        self.recorder.weights.statistics.add(id(buffer))
        grid = self.constants.grid(buffer, [0] if buffer.ndim == 2 else [])
        self.bind(buffer, replace(grid, matrix=self.recorder.detached(grid.matrix)).symbol())

    def stated_sizes(self, name: str, field: str, value: Any) -> Any:
        """Returns an input that is a whole number, or several, as sizes."""
        self.recorder.numbers.add(field)
        row = self.sets.aligned(Matrix.of(field, Rows("list", field), 0, int(np.size(value))), ALL)
        layers = [self.recorder.name_of(row.choose([at])) for at in range(row.width)]
        self.handling.stated |= dict.fromkeys(layers, name)
        sizes = [self.size(("number", layer), int(own)) for layer, own in zip(layers, np.ravel(value), strict=True)]
        return type(value)(sizes) if isinstance(value, tuple | list) else sizes[0]

    def as_output(self, tensor: torch.Tensor) -> tuple[Matrix, dict[str, Any]]:
        """Returns a result of `forward`, and what the signature needs to restore several dimensions of rows."""
        grid = self.grid(tensor)
        for dim in grid.order:
            if len(grid.order) > 1 and is_fixed(grid.rows_at(dim)) and grid.length(dim) <= MOST_COLUMNS:
                grid = grid.lowered(dim)
        grid = grid.in_order()
        matrix = grid.matrix
        if is_whole(tensor) and self.recorder.holds_numbers(matrix):
            matrix = self.sets.exact("$0", matrix)
        if len(grid.order) < 2:
            return replace(matrix, axis=next(iter(grid.order), None)), {}
        lengths = [
            self.recorder.name_of(self.sets.exact("$0", self.sets.number(own))) for own in grid.lengths().values()
        ]
        return replace(matrix, axis=0), {"axes": list(grid.order), "lengths": lengths}

    def is_constant(self, matrix: Matrix) -> bool:
        layers, fields = self.recorder.needed_by(name for name, _ in matrix.sources)
        is_sized = any(
            layer["type"] in ("Size", "Embedding") or layer.get("rows") not in (None, "fixed") for layer in layers
        )
        return self.sets.value_of(matrix) is not None or not (fields or is_sized)

    def detached(self, symbol: Symbol | None) -> Symbol | None:
        if isinstance(symbol, Grid):
            return replace(symbol, matrix=self.recorder.detached(symbol.matrix))
        return super().detached(symbol)

    def expression(self, tree: Any, *values: Any) -> Grid:
        """Applies an expression to tensors or numbers, after broadcasting."""
        grids = common(self.grids(values), keeps_single=True)
        shape, leader = shape_of(grids), max(grids, key=lambda own: len(own.order))
        matrix = self.recorder.expression(tree, *(own.spread(shape).matrix for own in grids))
        return Grid(self.sets, replace(matrix, axis=0), shape, leader.order)

    def range_of(self, count: Any) -> torch.Tensor:
        """As `torch.arange`, with rows even for a constant `count`. The tracer must be following."""
        numbers = torch.arange(count)
        if not isinstance(count, Size):
            with self.paused():
                self.bind(numbers, self.sets.position(fixed(count)))
        return numbers

    def as_size(self, value: Any) -> Any:
        """Returns a tensor that is one whole number as a size, or as a number if it is a constant."""
        if not isinstance(value, torch.Tensor):
            return value
        size = int(value) if self.symbol(value) is None else self._counted(value)
        require(not isinstance(size, torch.Tensor), "it takes a number for each row where it expects one")
        return size

    def tensor_for(self, grid: Grid, values: torch.Tensor) -> torch.Tensor:
        """Returns a copy of `values`, which has the example's values of `grid`, that stands for it."""
        self.bind(copy := values.detach().clone(), grid.symbol())
        return copy

    def repeated(self, row: Matrix, rows: Rows, axis: int | None) -> Matrix:
        return replace(self.sets.broadcast(row, rows), axis=axis)

    def aligned(self, matrix: Matrix, rows: Rows) -> Matrix:
        if matrix.rows != rows and matrix.rows != ALL:
            self.sets.require_equal(matrix.rows, rows)
            return replace(self.sets.aligned(matrix, rows), axis=matrix.axis)
        return matrix

    def listed_edges(self, edge_index: torch.Tensor, sources: Rows, targets: Rows) -> Edges:
        """Returns two rows of numbers as a list of edges, which PyG's own layers can walk."""
        grid = self.grid(edge_index)
        require(grid.order == (1,) and grid.shape[0] == 2, "its edges are no list of two rows")
        ends = [self.recorder.name_of(grid.matrix.choose([row])) for row in (0, 1)]
        edges = Edges(
            self.recorder.add("edge_list", [*ends, self.sets.like(sources), self.sets.like(targets)]), sources, targets
        )
        self.sets.trees[edges.rows], self.counts[edges.rows] = self.sets.tree(grid.rows_at(1)), grid.length(1)
        self.edges.setdefault(edges.name, edges)
        return edges

    # Sizes

    def count_of(self, rows: Rows) -> Tree:
        return self.sets.tree(rows)

    def count_of_given(self, rows: Rows) -> Tree:
        return super().count_of(rows)

    def lengths_of(self, tensor: torch.Tensor) -> Lengths:
        symbol = self.symbol(tensor)
        lengths = super().lengths_of(tensor)
        if any(own[0] == "unknown" for tree in lengths.values() for own in measures_in(tree)):
            self.handling.lists_neighbours |= isinstance(symbol, Edges | Matrix)
        return {dim: tree for dim, tree in lengths.items() if isinstance(tree, tuple)}

    def _layer_for(self, size: Size) -> Symbol:
        try:
            number = self.sets.number(size.tree)
        except Unsupported as why:
            return Unexportable(str(why))
        self.recorder.numbers.update(name for name, _ in number.sources)
        return number

    def _counted(self, value: Any) -> Any:
        """Returns a size in place of a tensor that is one whole number."""
        symbol = self.symbol(value)
        with torch._C.DisableTorchFunction():
            if not isinstance(symbol, Matrix) or symbol.rows != ALL or value.numel() != 1 or not is_whole(value):
                return value
            name, number = self.recorder.name_of(symbol), int(value)
        tree = self.recorder.sizes.get(name)
        return self.size(tree or ("number", name), number)

    def note_largest(self, x: torch.Tensor, largest: Grid, value: int) -> None:
        """If `x` holds the numbers of graphs and reaches the last, what counts up to its largest counts the graphs."""
        numbers = self.grid(x).matrix
        if self.sets.numbered.get(self.recorder.name_of(numbers)) == GRAPHS and value + 1 == self.counts.get(GRAPHS):
            name, last = self.recorder.name_of(largest.matrix), tree_of_call("sub", self.count_of(GRAPHS), 1)
            self.recorder.sizes[name] = last
            if self.recorder.layers[self.recorder.name_of(numbers)].get("side") != "graph":
                self.conditions.require(("equal", ("number", name), last))

    def known_conditions(self) -> dict[Tree, str]:
        """Writes the conditions that only the running model can check as layers, and returns the others."""
        conditions = super().known_conditions()
        for test, source in conditions.items():
            if not is_run_time(test):
                continue
            computed = [own for own in measures_in(test) if own[0] == "number" or own[:2] == ("rows", "made")]
            is_pinned = test[0] == "equal" and not isinstance(test[2], tuple) and test not in self.conditions.allowed
            # `max(count, 94) == 94` only bounds the count.
            if is_pinned and computed and not (test[1][0] == "max" and test[2] in test[1][1:]):
                stated = {self.handling.stated.get(own[1]) for own in computed}
                self.handling.constants |= {own for own in stated if own}
                raise ExportError(self.conditions.refusals[test])
            self.sets.require(self.sets.number(test), f"{places.REQUIRED} other sizes, for {source}")
        return {test: source for test, source in conditions.items() if not is_run_time(test)}

    # Calls

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Follows the torch calls of a rule or a rewrite, with their sizes."""
        before, self._is_handling, self._is_paused = (self._is_handling, self._is_paused), False, False
        try:
            with self:
                yield
        finally:
            self._is_handling, self._is_paused = before

    def _follow(self, request: Request) -> Any:
        name, first = request.name, next(iter(request.args), None)
        is_tensor, symbol = isinstance(first, torch.Tensor), self.symbol(first)
        if name in escapes.MEASURES and is_tensor:
            return self._measure(request, first)
        if name in escapes.AS_INTEGER and request.function is not torch.Tensor.int and symbol:
            if isinstance(size := self._counted(first), Size):
                return size if name == "item" else size.taken()
        if request.function is torch.autograd.grad:
            return self._run(request)
        if name in RANDOM:
            return self._draw(request)
        if request.function in (torch.Tensor.__bool__, torch.is_nonzero) and symbol and places.guards_a_raise():
            return self._guard(first)
        if name == "stride" and is_tensor:
            self._pin_strides(first)
        if escapes.ignores_values(name) and name not in MAKERS:
            return self._run(request)
        if isinstance(out := request.kwargs.get("out"), torch.Tensor) and self.symbols_in(request.arguments):
            others = {key: own for key, own in request.kwargs.items() if key != "out"}
            with self.tracing():
                result = request.function(*request.args, **others)
                # torch would resize an `out` of another shape, which `_run` refuses.
                if self.plain_shape(result) == self.plain_shape(out):
                    return out.copy_(result)
        if name in ARITHMETIC:
            request = self._with_operands(request)
        if self.handling.is_for_one_mode and not self.symbols_in(request.arguments):
            request = self.constants.with_tables(request)
        self._requests.append(request)
        try:
            return self._follow_values(request)
        finally:
            self._requests.pop()

    def _draw(self, request: Request) -> Any:
        if self.handling.is_for_one_mode and not self.recorder.is_evaluating:
            with self.tracing():
                drawn = by_dropout(request.name, request.overwrites, request.args, request.kwargs)
            if drawn is not None:
                return drawn
        result = self._follow_values(request)
        # With a generator of its own, a call may give the same constant each time.
        if request.kwargs.get("generator") is None:
            self._bind_all(result, self.unexportable(f"`{request.name}`", self.why_not_random()))
        return result

    def _follow_values(self, request: Request) -> Any:
        symbols, sizes = self.symbols_in(request.arguments), sizes_in(request.arguments)
        if request.name in MAKERS and (sizes or symbols) or (sizes and not symbols and not request.overwrites):
            args, kwargs = plain(request.arguments)
            self.read.update(map(id, tensors_in([args, kwargs])))
            self.note_random(request.name)
            result = request.function(*args, **kwargs)
            if "empty" in request.name:
                result.detach().zero_()
            if not tensors_in(result) or request.name not in RULES:
                self._pin(sizes)
                return result
            call = Call(self, request.name, request.function, args, kwargs, result)
            if request.name in escapes.NEW:
                call.args = (args[0].detach(), *args[1:])
            self._bind_all(result, self._symbols_for(call, self._export))
            return result
        if sizes and not symbols and isinstance(request.args[0], torch.Tensor):
            self.bind(request.args[0], self.grid(request.args[0]).symbol())
        result = self._run(request)
        if request.name in PIECES and any(isinstance(own, Unexportable) for own in self.symbols_in(result)):
            # Python can count the pieces without reading any.
            self._pin(list(self._shape_of(request.args[0])))
        if request.name == "getitem" and id(result) in self._slices:
            self._slices[id(result)] = (result, *request.args)
        return result

    def _with_counts(self, request: Request) -> Request:
        if request.name not in escapes.SIZED | {"arange", "narrow", "topk"}:
            return request
        first = int(request.name not in escapes.FACTORIES | {"arange"})
        rest, kwargs = with_tensors((request.args[first:], request.kwargs), self._counted)
        return replace(request, args=(*request.args[:first], *rest), kwargs=kwargs)

    def _guard(self, test: torch.Tensor) -> bool:
        """Follows `if test: raise`. What follows from row numbers is checked, and the rest is left to PyTorch."""
        outcome, symbol = bool(test.detach()), self.symbol(test)
        if isinstance(symbol, Matrix) and self.recorder.holds_numbers(symbol):
            holds = self.sets.exact("$0" if outcome else ["equal", "$0", 0], symbol)
            self.sets.require(holds, f"{places.REQUIRED} other inputs, for {self.conditions.source()}")
        return outcome

    def handler_for(self, name: str) -> Callable[..., Any] | None:
        return self._export

    def can_export(self, call: Call) -> bool:
        return call.name in RULES or call.name in HANDLERS or has_decomposition(call)

    def _export(self, call: Call, *_: Any, **__: Any) -> Any:
        request = self._requests[-1] if self._requests else Request(call.name, call.function, call.args, call.kwargs)
        operands = [own for own in tensors_in([call.args, call.kwargs]) if self.symbol(own) is not None]
        is_exact = any(map(is_whole, tensors_in(call.result))) or (
            call.name in COMPARISONS and all(map(is_whole, operands))
        )
        is_exact &= any(self._holds_numbers(own) for own in operands if is_whole(own))
        with self.recorder.exactly(is_exact):
            for own in RULES.get(call.name, ()):
                self.call = call
                if (result := own(self, *request.args, **request.kwargs)) is not NotImplemented:
                    return self._symbols_of(result, call)
            self._pin(sizes_in(request.arguments))
            return self._symbols_of(by_handler(self, call), call)

    def _holds_numbers(self, tensor: torch.Tensor) -> bool:
        symbol = self.symbol(tensor)
        matrix = symbol.matrix if isinstance(symbol, Grid) else symbol
        return isinstance(symbol, Edges) or (isinstance(matrix, Matrix) and self.recorder.holds_numbers(matrix))

    def _symbols_of(self, result: Any, call: Call) -> Any:
        parts = list(result) if isinstance(result, list | tuple) else [result]
        symbols = []
        for part in (part for part in parts if part is not None or len(parts) == 1):
            if isinstance(part, torch.Tensor):
                part = self.symbol(part) or self.grid(part)
            symbols.append(part.symbol() if isinstance(part, Grid) else part)
        return symbols if isinstance(result, list | tuple) else symbols[0]
