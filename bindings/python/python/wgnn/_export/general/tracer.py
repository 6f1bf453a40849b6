"""Passes each call to its rule, or else to its handler on the rows that its tensors have in common."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import torch

from ..._errors import ExportError
from .. import escapes, places
from ..dense import looked_up
from ..origins import Producer, as_part, with_tensors
from ..pointwise import LARGEST, is_learned
from ..recorder import Recorder
from ..size_tracer import ARITHMETIC, SCATTERS, Request, SizeHandling, SizeTracer
from ..sized_constants import Lengths
from ..sizes import Size, Tree, measures_in, plain, sizes_in, tree_of_call
from ..symbols import ALL, GRAPHS, Edges, Index, Matrix, Rows, Symbol, Unexportable, Unsupported, require
from ..tracer import HANDLERS, Call, Mode, Tracer, tensors_in
from .decompositions import decomposed, has_decomposition
from .grid import Grid, common, shape_of
from .rows import RowSets, fixed, is_fixed, is_run_time

Rule = TypeVar("Rule", bound=Callable[..., Any])

#: The rules, by call name. Each takes the tracer and the call's own arguments. It returns symbols, or tensors that it
#: has computed under `GeneralTracer.tracing`.
RULES: dict[str, list[Callable[..., Any]]] = {}
#: The modules whose handlers work on each element.
ELEMENTWISE = ("pointwise", "rounding")
#: Calls that make a tensor, and read no values.
MAKERS = {*escapes.FACTORIES, *escapes.NEW, *escapes.LIKE, "arange", "eye", "tensor", "as_tensor"}
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "less", "less_equal", "greater", "greater_equal", "not_equal"}
#: Calls that return the tensor's values as they are.
COPIES = {"clone", "contiguous", "cpu", "requires_grad", "deepcopy", "detach", "data"}
#: Calls that return a number of tensors which may depend on a size.
PIECES = {"split", "chunk", "tensor_split", "vsplit", "hsplit", "unbind", "unsafe_split", "unsafe_chunk"}
#: Calls that pick rows by their numbers, and all those that move rows so.
PICKING = {"getitem", "index_select", "gather", "embedding"}
MOVING_ROWS = {*PICKING, *SCATTERS, "scatter", "setitem", "index_put", "index_copy"}
#: Calls with a result that has no gradient.
WITHOUT_GRADIENT = {*COMPARISONS, "detach", "data", "argmax", "argmin", "argsort", "sort", "topk"}
JOINS = {"cat", "concat", "concatenate", "vstack"}
SPARSE_PRODUCTS = ("matmul", "mm", "_sparse_mm", "spmm")
#: Weights are `f32`, which holds whole numbers up to this.
EXACT = 2**24
#: A constant with more rows than this is stored as a table, and not as columns.
MOST_COLUMNS = 32
#: The lengths that stand for row sets when a call is made again on small tensors.
PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in names:
            RULES.setdefault(name, []).append(function)
        return function

    return register


def is_whole(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and not tensor.is_floating_point() and tensor.dtype != torch.bool


class GeneralTracer(SizeTracer):
    is_general = True

    def __init__(self, recorder: Recorder, counts: dict[Rows, int], mode: Mode, handling: SizeHandling) -> None:
        super().__init__(recorder, dict(counts), mode, handling)
        recorder.is_general = True
        self.sets = RowSets(recorder, self.conditions, self.counts, self)
        #: The call whose rule is running.
        self.call: Call
        #: By its `id`, each matrix of dot products between all pairs of rows: its symbol, and both sets of rows.
        self.products: dict[int, tuple[Any, torch.Tensor, torch.Tensor]] = {}
        #: The list of edges whose targets each layer holds.
        self.targets: dict[str, Edges] = {}
        #: The definitions that are being traced in place of calls.
        self.decomposing: list[Callable[..., Any]] = []
        self._requests: list[Request] = []
        #: What `_computed` has returned, by the tensor's `id` and its dimensions of rows.
        self._retraced: dict[tuple[int, ...], Grid] = {}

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
            return self._constant(torch.as_tensor(value), tables)
        if isinstance(symbol, Grid):
            return symbol
        if not isinstance(symbol, Matrix):
            raise Unsupported(symbol.message if isinstance(symbol, Unexportable) else "it takes a sparse tensor")
        shape = tuple(symbol.rows if dim == symbol.axis else size for dim, size in enumerate(self.plain_shape(value)))
        return Grid(self.sets, replace(symbol, axis=0), shape, () if symbol.axis is None else (symbol.axis,))

    def plain_shape(self, tensor: torch.Tensor) -> tuple[int, ...]:
        with torch._C.DisableTorchFunction():
            return tuple(tensor.shape)

    def _constant(self, tensor: torch.Tensor, tables: Sequence[int]) -> Grid:
        require(tensor.numel() > 0, "it takes a constant that is empty")
        require(not is_whole(tensor) or tensor.abs().max() <= EXACT, "it has a constant that f32 cannot hold")
        tables = [dim % tensor.ndim for dim in tables if tensor.size(dim) > 1]
        if not is_learned(tensor) and id(tensor) not in self.recorder.weights.statistics:
            require(not tensor.is_floating_point() or not tensor.isnan().any(), "it has a NaN")
            tensor = tensor.clamp(-LARGEST, LARGEST) if tensor.is_floating_point() and tensor.isinf().any() else tensor
            if bool((tensor == tensor.flatten()[0]).all()):
                row = self.sets.constant(float(tensor.flatten()[0])).choose(np.zeros(tensor.numel(), int))
                return Grid(self.sets, row, tuple(tensor.shape), ())
        if not tables:
            return Grid(self.sets, self.recorder.parameter(tensor), tuple(tensor.shape), ())
        if is_learned(tensor) and self.recorder.weights.origins.elements(tensor) is None:
            return self._computed(tensor, tables)
        shape = tuple(fixed(size) if dim in tables else size for dim, size in enumerate(tensor.shape))
        rows = self.sets.product([fixed(tensor.size(dim)) for dim in tables])
        table = tensor if (tables, tensor.ndim) == ([0], 2) else tensor.movedim(tables, list(range(len(tables))))
        table = table if table.ndim == 2 and len(tables) == 1 else table.reshape(self.sets.count(rows), -1)
        sizes = {"num_embeddings": len(table), "embedding_dim": table.size(1)}
        weights, position = self.recorder.store({"weight": table}), self.sets.position(rows)
        matrix = self.sets.layer("Lookup", [position], rows, table.size(1), weights=weights, **sizes)
        if is_whole(tensor):
            self.recorder.numbers.add(matrix.sources[0][0])
        return Grid(self.sets, matrix, shape, tuple(tables))

    def _retrace(self, tensor: torch.Tensor) -> Matrix:
        grid = self._computed(tensor, ())
        for dim in grid.order:
            grid = grid.lowered(dim)
        return replace(grid.matrix, axis=None)

    def _computed(self, tensor: torch.Tensor, tables: Sequence[int]) -> Grid:
        """Traces the call that computed a constant from parameters. Its operands have rows where the result has."""
        producer = self.recorder.weights.origins.producer(tensor)
        if part := as_part(tensor) if producer is None else None:
            return Grid(self.sets, self.recorder.parameter(part[0]).choose(part[1]), tuple(tensor.shape), ())
        require(producer, "it takes a value that is computed from parameters in a way that has no layer")
        assert producer is not None

        dims = self._tables_of(producer, tables)

        def as_symbol(operand: torch.Tensor) -> torch.Tensor:
            # Beside an operand with rows, weights stay constants, which layers such as `Linear` take.
            is_traced = dims[id(operand)] if any(dims.values()) else is_learned(operand)
            return self.tensor_for(self._constant(operand, dims[id(operand)]), operand) if is_traced else operand

        key = (id(tensor), *tables)
        if key not in self._retraced:
            args, kwargs = with_tensors((producer.args, producer.kwargs), as_symbol)
            # The call had gradients on when it was made, whatever the call that uses its result has.
            with torch.enable_grad(), self.tracing():
                result = producer.function(*args, **kwargs)
            require(self.symbol(result) is not None, "it takes a value that is computed from parameters in place")
            self._retraced[key] = reduce(Grid.lifted, tables, self.grid(result))
        return self._retraced[key]

    def _tables_of(self, producer: Producer, tables: Sequence[int]) -> dict[int, list[int]]:
        """Returns, by each operand's `id`, its dimensions that lead to the dimensions `tables` of the result.

        Any choice gives the same values. A poor one makes a layer for each row.
        """
        result, operands = producer.result, tensors_in([producer.args, producer.kwargs])

        def leading(operand: torch.Tensor) -> list[int]:
            found = set()
            for dim in tables if operand.is_floating_point() else ():
                aligned, length = dim - result.ndim + operand.ndim, result.size(dim)
                if aligned >= 0 and (producer.name in JOINS or operand.size(aligned) == length):
                    found.add(aligned)
                elif length > MOST_COLUMNS and length in operand.shape:
                    found.add(operand.shape.index(length))
            return sorted(dim for dim in found if operand.size(dim) > 1)

        dims = {id(own): leading(own) for own in operands}
        if producer.name in ("linear", "matmul", "mm") and list(tables) == [0] and operands[0].ndim == 2:
            # A dense adjacency matrix sums over rows, and a weight matrix over columns.
            is_adjacency = producer.name != "linear" and not is_learned(operands[0]) and dims[id(operands[1])] == [0]
            is_adjacency &= not self.recorder.weights.can_store(operands[1])
            dims |= {id(operands[0]): [0, 1]} if is_adjacency else {id(own): [] for own in operands[1:]}
        return dims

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
        grid = self._constant(buffer, [0] if buffer.ndim == 2 else [])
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
            request = self._with_tables(request)
        self._requests.append(request)
        try:
            return self._follow_values(request)
        finally:
            self._requests.pop()

    def _with_tables(self, request: Request) -> Request:
        """Gives symbols to the operands of a call on constants that `_computed` could not trace afterwards.

        A model that holds its graph passes messages among constants, and drops out or normalises them.
        """
        name, tensors = request.name, tensors_in(request.arguments)
        learned = [own for own in tensors if is_learned(own)]
        is_cut_off = name in WITHOUT_GRADIENT or not torch.is_grad_enabled()
        tables: dict[int, Sequence[int]] = {}
        if name in MOVING_ROWS and learned:
            indexes = [own for own in tensors if not own.is_floating_point() and own.layout == torch.strided]
            # An index that is expanded over columns has its rows along the other dimensions.
            tables = {
                id(own): [dim for dim in range(own.ndim) if own.stride(dim)]
                for own in indexes
                if own.numel() > MOST_COLUMNS or name not in PICKING
            }
        elif request.overwrites or request.kwargs.get("inplace"):
            return request
        elif name in SPARSE_PRODUCTS and any(own.layout != torch.strided for own in tensors):
            tables = {id(own): [0] for own in learned if own.layout == torch.strided}
        elif (name == "dropout" and request.kwargs.get("training") and request.kwargs["p"]) or name == "batch_norm":
            tables = {id(tensors[0]): range(min(tensors[0].ndim, 1))}
        elif is_cut_off and name not in MAKERS | escapes.ESCAPES and not places.cannot_change_the_result():
            tables = {id(own): range(int(own.ndim > 1)) for own in learned}

        def as_table(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in tables:
                return tensor
            self.read.add(id(tensor))
            try:
                with torch.enable_grad():
                    grid = reduce(Grid.lifted, tables[id(tensor)], self.grid(tensor, tables[id(tensor)]))
            except Unsupported as why:
                self.bind(copy := tensor.detach().clone(), self.unexportable(f"`{name}`", str(why)))
                return copy
            copy = self.tensor_for(grid, tensor)
            if (tensor if tensor._base is None else tensor._base).is_leaf and is_learned(tensor):
                self.parameter_copies.add(copy.untyped_storage().data_ptr())
            return copy

        args, kwargs = with_tensors(request.arguments, as_table)
        return replace(request, args=args, kwargs=kwargs)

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
            return self._symbols_of(self.by_handler(call), call)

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

    def by_handler(self, call: Call) -> Any:
        """Exports a call that leaves row sets alone."""
        handler, operands = HANDLERS.get(call.name), tensors_in([call.args, call.kwargs])
        if handler is None:
            return decomposed(self, call)
        if call.name in COPIES and not isinstance(self.symbol(call.args[0]), Grid):
            return handler(call, *call.args, **call.kwargs)
        if getattr(handler, "func", handler).__module__.endswith(ELEMENTWISE):
            return self._elementwise(call, handler, operands)
        is_plain = all(isinstance(symbol, Matrix) for symbol in self.symbols_in(operands))
        return handler(call, *call.args, **call.kwargs) if is_plain or call.name in BY_PARTS else self.by_rows(call)

    def stand_in(self, grid: Grid, like: torch.Tensor, lengths: Sequence[int] = PRIMES[:1]) -> torch.Tensor:
        """Returns a small tensor that stands for `grid`'s matrix, with `lengths` for its row sets."""
        sizes = dict(zip(sorted(grid.order), lengths, strict=False))
        shape = [sizes.get(dim, 1) if isinstance(own, Rows) else own for dim, own in enumerate(grid.shape)]
        tensor = like.detach().flatten()[:1].expand(shape).clone() if like.numel() else like.new_ones(shape)
        Tracer.bind(self, tensor, replace(grid.matrix, axis=min(grid.order, default=None)))
        return tensor

    def _again(self, call: Call, stand_ins: dict[int, torch.Tensor]) -> Call:
        args, kwargs = with_tensors((call.args, call.kwargs), lambda own: stand_ins.get(id(own), own))
        return Call(self, call.name, call.function, args, kwargs, call.function(*args, **kwargs))

    def _elementwise(self, call: Call, handler: Callable[..., Any], operands: list[torch.Tensor]) -> Any:
        if call.name in ("type_as", "to", "type"):
            operands = operands[:1]
        ndim, traced = call.result.ndim, [own for own in operands if self.symbol(own) is not None]
        if not traced:
            return None
        dims = {dim - own.ndim for own in traced for dim in self.grid(own).order}
        has_rows = [own for own in operands if any(-dim <= own.ndim and own.size(dim) != 1 for dim in dims)]
        layouts = {(grid.matrix.rows, grid.order[0] - grid.ndim) for grid in map(self.grid, traced) if grid.order}
        is_plain = all(isinstance(self.symbol(own), Matrix) for own in traced) and len(layouts) <= 1
        origins = self.recorder.weights.origins
        is_plain &= not any(is_learned(own) and not self.symbol(own) and not origins.elements(own) for own in has_rows)
        for rows, dim in layouts:
            is_plain &= self.sets.count(rows) == call.result.size(dim) and all(
                self.grid(own).order if self.symbol(own) else rows.kind == "nodes" for own in has_rows
            )
        if is_plain:
            return handler(call, *call.args, **call.kwargs)
        moved = list({id(own): own for own in traced + has_rows}.values())
        grids = common([grid.padded(ndim) for grid in self.grids(moved)], keeps_single=True)
        leader = max(grids, key=lambda grid: len(grid.order))
        stand_ins = {id(own): self.stand_in(grid, own, PRIMES[:1]) for own, grid in zip(moved, grids, strict=True)}
        again = self._again(call, stand_ins)
        if not isinstance(symbol := handler(again, *again.args, **again.kwargs), Matrix):
            return symbol
        shape = [own if dim in leader.order else call.result.size(dim) for dim, own in enumerate(shape_of(grids))]
        return Grid(self.sets, replace(symbol, axis=0), tuple(shape), leader.order)

    def by_rows(self, call: Call, grids: Sequence[tuple[torch.Tensor, Grid]] = ()) -> Any:
        """Exports a call that works on columns alone, by its handler. `grids` are its operands, on the same rows."""
        if not grids:
            traced = [own for own in tensors_in([call.args, call.kwargs]) if self.symbol(own) is not None]
            require(
                len(traced) == 1 and call.name in WITHIN_ROWS, "it takes several dimensions that depend on the graph"
            )
            grids = [(traced[0], self.grid(traced[0]))]
        leader = grids[0][1]
        taken = {size for own in tensors_in([call.args, call.kwargs, call.result]) for size in own.shape}
        lengths = [own for own in PRIMES if own not in taken][: len(leader.order)]
        probe = self._again(call, {id(own): self.stand_in(grid, own, lengths) for own, grid in grids})
        again = self._again(call, {id(own): self.stand_in(grid, own, lengths[:1]) for own, grid in grids})
        symbols, results = HANDLERS[call.name](again, *again.args, **again.kwargs), tensors_in(probe.result)

        def with_sets(symbol: Any, result: torch.Tensor) -> Any:
            if not isinstance(symbol, Matrix):
                return symbol
            require(all(result.shape.count(own) == 1 for own in lengths), f"it mixes {leader.matrix.rows}")
            places = {dim: result.shape.index(own) for dim, own in zip(sorted(leader.order), lengths, strict=True)}
            cells = np.arange(symbol.width).reshape([1 if own in lengths else own for own in result.shape])
            return leader.with_cells(cells, places, replace(symbol, axis=0))

        if isinstance(symbols, list):
            return [with_sets(*own) for own in zip(symbols, results, strict=True)]
        return with_sets(symbols, results[0])

    def looked_up(self, numbers: torch.Tensor, table: torch.Tensor) -> Grid:
        """Returns rows of a constant that can be stored."""
        grid = self.grid(numbers)
        stand_in = self.stand_in(grid, numbers, PRIMES[:1])
        call = replace(self.call, result=table.detach()[stand_in])
        matrix = replace(looked_up(call, stand_in, table), axis=0)
        if is_whole(table):
            self.recorder.numbers.update(name for name, _ in matrix.sources)
        return Grid(self.sets, matrix, (*grid.shape, *table.shape[1:]), grid.order)


#: Calls whose handlers only trace other calls.
BY_PARTS = {
    *("norm", "vector_norm", "normalize", "cosine_similarity", "pairwise_distance", "cross", "rms_norm", "glu"),
    "addmm",
}
#: Calls whose handlers can work on the columns of a grid. Those that take a dimension have a rule that checks it.
WITHIN_ROWS = {"linear", "embedding", "one_hot", "layer_norm", "pad"}
