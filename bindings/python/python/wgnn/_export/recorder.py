"""Collects the layers of the exported model's description, and their weights."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
import torch

from .origins import as_part
from .symbols import ALL, Matrix, Rows, Step, require
from .weights import Prefix, Weights

Layer = dict[str, Any]

#: With more runs of columns than this, it is shorter to join their layers whole and then select columns.
MOST_RUNS = 16
#: Layers whose values are row numbers or counts.
NUMBERING = {"Position", "RowNumber", "Repeat", "Argsort", "CumulativeSum", "Neighbours", "FarthestPoints"}
#: Layers that pass such values on from their first input, and those that do so from any.
MOVING = {"Take", "Align", "Broadcast", "Gather", "Scatter", "ScatterInto", "Columns", "ReduceColumns", "Detach"}
JOINING = {"Concat", "Stack"}


def names_in(entry: Any) -> list[str]:
    """The names in a layer's `inputs`, however they are grouped."""
    if isinstance(entry, dict | list):
        return [name for part in (entry.values() if isinstance(entry, dict) else entry) for name in names_in(part)]
    return [] if entry is None else [entry]


def batch_of(nodes: Rows) -> str:
    return f"batch.{nodes.name}".removesuffix(".")


class Recorder:
    def __init__(self, model: torch.nn.Module) -> None:
        self.layers: dict[str, Layer] = {}
        self.weights = Weights(model)
        #: The module that is running, after which layers are named.
        self.module = ""
        #: The number of nodes of each type for which the model has per-node parameters.
        self.fixed_nodes: dict[str, int] = {}
        #: The graph's fields that a layer reads without naming them.
        self.implied: dict[str, list[str]] = {}
        #: Writes the layers that compute a tensor from parameters. The tracer provides this function.
        self.retrace: Callable[[torch.Tensor], Matrix]
        #: The model's batch norms, by the `id` of their running mean.
        self.norms = {id(own.running_mean): own for own in model.modules() if hasattr(own, "running_mean")}
        #: Whether every part of the model is in evaluation mode.
        self.is_evaluating = not any(own.training for own in model.modules())
        #: Whether a table may be indexed by computed numbers.
        self.is_general = False
        #: The fields and layers whose values follow from row numbers and counts, which can be too large for `f32`.
        self.numbers: set[str] = set()
        #: The layers that hold one of the graph's sizes, with its tree.
        self.sizes: dict[str, Any] = {}
        #: Whether the host computes the expressions that are added, in whole numbers.
        self.is_exact = False
        #: The input of each `Detach` layer.
        self._detached: dict[str, str] = {}
        self._written: dict[Any, str] = {}
        #: The input of each layer that truncates.
        self._truncated: dict[str, Matrix] = {}

    def add(self, kind: str, inputs: Iterable[Any] = (), **options: Any) -> str:
        """Adds a layer, unless an identical one exists, and returns its name."""
        layer = {"type": kind, "inputs": list(inputs), **options}
        if layer.get("edges") == "edge_index":
            del layer["edges"]
            options["edges"] = "edge_index"
        # In training these layers draw random numbers or update statistics on each run, so they are never merged.
        is_unique = kind in ("Dropout", "BatchNorm1d") or "dropout" in options
        key = (repr(layer), len(self.layers) if is_unique else None)
        if key not in self._written:
            name = self._written[key] = f"{self.module}:{kind}{len(self.layers)}"
            self.layers[name] = {"name": name, **layer}
            self.implied[name] = names_in(options.get("edges"))
            if self._gives_numbers(layer):
                self.numbers.add(name)
        return self._written[key]

    def _gives_numbers(self, layer: Layer) -> bool:
        kind, inputs = layer["type"], names_in(layer["inputs"])
        if kind == "Expression" and not layer.get("exact"):
            inputs = [name for name in inputs if self.layers.get(name, {}).get("type") != "Parameter"]
            return bool(inputs) and self.numbers.issuperset(inputs)
        passed = inputs[:1] if kind in MOVING else inputs if kind in JOINING else []
        return kind in NUMBERING or kind == "Expression" or not self.numbers.isdisjoint(passed)

    def holds_numbers(self, matrix: Matrix) -> bool:
        return any(name in self.numbers for name, _ in matrix.sources)

    @contextmanager
    def exactly(self, is_exact: bool = True) -> Iterator[None]:
        before, self.is_exact = self.is_exact, is_exact
        try:
            yield
        finally:
            self.is_exact = before

    def store(self, tensors: Mapping[str, torch.Tensor | None], prefix: str | None = None) -> Prefix:
        """Stores a layer's weights, under their names in the model if they have any, and returns their prefix."""
        return self.weights.store(tensors, prefix, self.module)

    def name_of(self, matrix: Matrix) -> str:
        """Returns the name of a layer whose output is `matrix`, adding layers as needed."""
        names, widths = zip(*matrix.sources, strict=True)
        starts = np.cumsum([0, *widths])
        owners = np.searchsorted(starts, matrix.columns, side="right") - 1
        runs = [
            (owner, [int(column - starts[owner]) for _, column in run])
            for owner, run in groupby(zip(owners, matrix.columns, strict=True), key=lambda pair: pair[0])
        ]
        if len(runs) > MOST_RUNS:
            return self.add("Columns", [self.add("Concat", names)], columns=matrix.columns.tolist())
        parts = [
            names[owner] if own == list(range(widths[owner])) else self.add("Columns", [names[owner]], columns=own)
            for owner, own in runs
        ]
        return parts[0] if len(parts) == 1 else self.add("Concat", parts)

    def apply(self, kind: str, x: Matrix, width: int | None = None, rows: Rows | None = None, **options: Any) -> Matrix:
        return Matrix.of(self.add(kind, [self.name_of(x)], **options), rows or x.rows, x.axis, width or x.width)

    def expression(self, tree: Any, *inputs: Matrix) -> Matrix:
        exact = {"exact": True} if self.is_exact else {}
        name = self.add("Expression", map(self.name_of, inputs), expression=tree, **exact)
        leader = next((x for x in inputs if x.rows != ALL), inputs[0])
        return Matrix.of(name, leader.rows, leader.axis, max(x.width for x in inputs))

    def noting_batch(self, matrix: Matrix, step: Step) -> Matrix:
        if step.side == "graph":
            self.implied[matrix.sources[0][0]].append(batch_of(step.domain))
        return matrix

    def degree(self, step: Step) -> Matrix:
        nodes = {"node_type": step.domain.name} if step.domain.kind == "nodes" else {}
        return self.noting_batch(Matrix.of(self.add("Degree", **step.options(), **nodes), step.range, 0, 1), step)

    def detached(self, x: Matrix) -> Matrix:
        sources = {name: self.add("Detach", [name]) for name, _ in self.attached(x).sources}
        self._detached |= {after: before for before, after in sources.items()}
        return replace(x, sources=tuple((sources[name], width) for name, width in self.attached(x).sources))

    def attached(self, x: Matrix) -> Matrix:
        """Returns `x` without its `Detach` layers, for a use that has no gradient anyway."""
        return replace(x, sources=tuple((self._detached.get(name, name), width) for name, width in x.sources))

    def is_detached(self, x: Matrix) -> bool:
        return all(name in self._detached for name, _ in x.sources)

    def may_have_gradient(self, x: Matrix) -> bool:
        """Whether `x` depends on a field or a learned weight, other than through a `Detach` layer."""
        reached = {name for name, _ in x.sources}
        for name, layer in reversed(self.layers.items()):
            if name in reached and layer["type"] != "Detach":
                if "weights" in layer and not all(map(self.weights.is_fixed, layer["weights"].names)):
                    return True
                reached.update(names_in(layer["inputs"]))
        return bool(reached - self.layers.keys() - self.numbers)

    def are_equal(self, a: Matrix, b: Matrix) -> bool:
        same_sources = self.attached(a).sources == self.attached(b).sources
        return same_sources and a.axis == b.axis and np.array_equal(a.columns, b.columns)

    def truncated(self, x: Matrix) -> Matrix:
        x = self.attached(x)
        x = self.before_truncation(x) or x
        size = ["floor", ["abs", "$0"]]
        result = self.expression(["where", ["less", "$0", 0], ["sub", 0, size], size], x)
        self._truncated[result.sources[0][0]] = x
        return result

    def before_truncation(self, x: Matrix) -> Matrix | None:
        """Returns the value that `x` was truncated from, if any.

        This is for layers that take whole numbers only from a field, and refuse a fraction themselves.
        """
        first = 0
        for name, width in x.sources:
            if name in self._truncated and np.all((first <= x.columns) & (x.columns < first + width)):
                return self._truncated[name].choose(x.columns - first, x.axis)
            first += width
        return None

    def numbers_in(self, column: Matrix) -> str:
        """Returns the name of a layer that holds one column of whole numbers, which wgnn checks before it runs."""
        name = self.name_of(column if self.is_general else self.before_truncation(column) or column)
        layer = self.layers.get(name)
        while layer and layer["type"] == "Gather":
            layer = self.layers.get(layer["inputs"][0])
        is_field = not layer or (layer["type"] == "Columns" and layer["inputs"][0] not in self.layers)
        require(is_field or self.is_general, "it looks up numbers that were computed, and not a column of an input")
        return name

    def parameter(self, values: torch.Tensor) -> Matrix:
        """Returns `values` as one row. A view of a learned parameter is read from the whole, so that all uses
        share it.
        """
        if values.requires_grad and (found := self.weights.origins.elements(values) or as_part(values)):
            if found[0] is not values:
                return self.parameter(found[0]).choose(found[1], None)
        elif values.requires_grad:
            return self.retrace(values)
        name = self.add("Parameter", width=values.numel(), weights=self.store({"": values}))
        return Matrix.of(name, ALL, None, values.numel())

    def constant(self, tensor: torch.Tensor, rows: Rows, axis: int) -> Matrix:
        """Returns a constant as a matrix with `rows`. If its rows are all equal, it becomes one row that is
        broadcast.
        """
        table = tensor if (axis, tensor.ndim) == (0, 2) else tensor.movedim(axis, 0).unsqueeze(-1).flatten(1)
        # Rows that are learned separately may start out equal.
        found = self.weights.origins.elements(table) if table.requires_grad else None
        compared = found[1] if found else table
        if not len(table) or bool((compared == compared[:1]).all()):
            return self.parameter(table[0] if len(table) else table.new_zeros(table.size(1)))
        require(rows.kind == "nodes", f"it has a constant for each of the example's {rows}, which other graphs lack")
        require(
            self.fixed_nodes.setdefault(rows.name, len(table)) == len(table), "its tables of nodes differ in length"
        )
        sizes = {"num_embeddings": len(table), "embedding_dim": table.size(1)}
        name = self.add("Embedding", node_type=rows.name, weights=self.store({"weight": table}), **sizes)
        return Matrix.of(name, rows, axis, table.size(1))

    def needed_by(self, outputs: Iterable[str]) -> tuple[list[Layer], set[str]]:
        """Returns the layers and the graph's fields that `outputs` depend on."""
        needed = {*outputs, *(name for name, layer in self.layers.items() if layer["type"] == "Require")}
        for name in reversed(self.layers):
            if name in needed:
                needed.update(names_in(self.layers[name]["inputs"]), self.implied[name])
        return [layer for name, layer in self.layers.items() if name in needed], needed - self.layers.keys()
