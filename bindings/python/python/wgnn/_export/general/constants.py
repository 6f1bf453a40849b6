"""Tensors that do not depend on the graph: weights, buffers, and what is computed from them.

A constant is one row of columns, or a *table*, which has rows along some dimensions so that an index can pick them.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import torch

from .. import escapes, places
from ..origins import Producer, as_part, with_tensors
from ..pointwise import LARGEST, is_learned
from ..size_tracer import SCATTERS, Request
from ..symbols import Unsupported, require
from ..tracer import tensors_in
from .calls import COMPARISONS, MAKERS, SPARSE_PRODUCTS, is_whole
from .grid import Grid
from .rows import fixed

if TYPE_CHECKING:
    from .tracer import GeneralTracer

#: Calls that pick rows by their numbers, and all those that move rows so.
PICKING = {"getitem", "index_select", "gather", "embedding"}
MOVING_ROWS = {*PICKING, *SCATTERS, "scatter", "setitem", "index_put", "index_copy"}
#: Calls with a result that has no gradient.
WITHOUT_GRADIENT = {*COMPARISONS, "detach", "data", "argmax", "argmin", "argsort", "sort", "topk"}
JOINS = {"cat", "concat", "concatenate", "vstack"}
#: Weights are `f32`, which holds whole numbers up to this.
EXACT = 2**24
#: A constant with more rows than this is stored as a table, and not as columns.
MOST_COLUMNS = 32


class Constants:
    def __init__(self, tracer: "GeneralTracer") -> None:
        self.tracer, self.recorder, self.sets = tracer, tracer.recorder, tracer.sets
        #: What `computed` has returned, by the tensor's `id` and its dimensions of rows.
        self._retraced: dict[tuple[int, ...], Grid] = {}

    def grid(self, tensor: torch.Tensor, tables: Sequence[int]) -> Grid:
        """Returns a constant as a grid, with rows along the dimensions `tables`."""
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
            return self.computed(tensor, tables)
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

    def computed(self, tensor: torch.Tensor, tables: Sequence[int]) -> Grid:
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
            return self.tracer.tensor_for(self.grid(operand, dims[id(operand)]), operand) if is_traced else operand

        key = (id(tensor), *tables)
        if key not in self._retraced:
            args, kwargs = with_tensors((producer.args, producer.kwargs), as_symbol)
            # The call had gradients on when it was made, whatever the call that uses its result has.
            with torch.enable_grad(), self.tracer.tracing():
                result = producer.function(*args, **kwargs)
            require(
                self.tracer.symbol(result) is not None, "it takes a value that is computed from parameters in place"
            )
            self._retraced[key] = reduce(Grid.lifted, tables, self.tracer.grid(result))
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

    def with_tables(self, request: Request) -> Request:
        """Gives symbols to the operands of a call on constants that `computed` could not trace afterwards.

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
            # A vector as long as some value is wide is likely to mask its columns. Either choice gives right values.
            is_one_row = tensors[0].ndim == 1 and len(tensors[0]) in self.tracer.widths()
            tables = {id(tensors[0]): () if is_one_row else range(min(tensors[0].ndim, 1))}
        elif is_cut_off and name not in MAKERS | escapes.ESCAPES and not places.cannot_change_the_result():
            tables = {id(own): range(int(own.ndim > 1)) for own in learned}

        def as_table(tensor: torch.Tensor) -> torch.Tensor:
            if id(tensor) not in tables:
                return tensor
            self.tracer.read.add(id(tensor))
            try:
                with torch.enable_grad():
                    grid = reduce(Grid.lifted, tables[id(tensor)], self.tracer.grid(tensor, tables[id(tensor)]))
            except Unsupported as why:
                self.tracer.bind(copy := tensor.detach().clone(), self.tracer.unexportable(f"`{name}`", str(why)))
                return copy
            copy = self.tracer.tensor_for(grid, tensor)
            if (tensor if tensor._base is None else tensor._base).is_leaf and is_learned(tensor):
                self.tracer.parameter_copies.add(copy.untyped_storage().data_ptr())
            return copy

        args, kwargs = with_tensors(request.arguments, as_table)
        return replace(request, args=args, kwargs=kwargs)
