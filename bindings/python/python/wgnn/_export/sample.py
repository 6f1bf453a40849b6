"""The small graph that a model's file carries, with PyTorch's output.

Models are shared, so it is made of random numbers. From the example it takes the inputs' names, types and widths, and
no values, edges or statistics. Its sizes are the example's only where the model's conditions leave no choice.
"""

import io
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np
import torch

from .._errors import ExportError
from .._values import Array, root_of
from . import original
from .comparison import Comparison, is_finite
from .conditions import hold
from .sizes import Tree, is_call
from .symbols import GRAPHS, Edges, Index, Rows
from .traced import Traced
from .variants import Variant

USUAL_SIZES = {"nodes": 36, "edges": 120, "self_loops": 2, "graphs": 3, "has_edges": 0}
USUAL_LIST = 12
#: Whole numbers are below this, unless they index a table.
USUAL_NUMBERS = 4
#: Further rows repeat, so that they take no room once they are compressed, and their outputs are not stored.
MOST_RANDOM_ROWS = 128
#: A wider row is mostly zeros, for the same reason.
MOST_RANDOM_COLUMNS = 32
#: A model may take a logarithm of its input, or assert that it holds flags. The first kind of values that it runs on is
#: stored.
VALUE_KINDS = ("signed", "positive", "flags")


def _numbers_in(tree: Tree) -> Iterator[int]:
    if is_call(tree):
        yield from (number for argument in tree[1:] for number in _numbers_in(argument))
    elif not isinstance(tree, tuple):
        yield int(abs(tree))


def _sizes(traced: Traced) -> dict[Tree, int]:
    """Returns small sizes that meet the model's conditions."""
    fixed = traced.fixed_sizes
    sizes = traced.measures(traced.example.arguments) | fixed
    usual = {measure: USUAL_SIZES[measure[0]] for measure in sizes} | fixed
    if GRAPHS not in traced.example.counts:
        usual["graphs", ""] = 1
    if hold(traced.conditions, usual):
        return usual
    bounds = {number + step for test in traced.conditions for number in _numbers_in(test) for step in (0, 1)}
    # The example meets the conditions, so each size is lowered from there. Lowering one may free another.
    for measure in 2 * [measure for measure in sizes if measure not in fixed]:
        near = {*bounds, *range(usual[measure], 2 * usual[measure])}
        choices = [usual[measure], *sorted(own for own in near if usual[measure] <= own < sizes[measure])]
        sizes[measure] = next(
            (own for own in choices if hold(traced.conditions, sizes | {measure: own})), sizes[measure]
        )
    return sizes


def _index_limits(traced: Traced) -> dict[tuple[str, int], int]:
    """Returns the number of embeddings or relations for each column of a field that indexes them."""
    limits: dict[tuple[str, int], int] = {}
    for layer in traced.layers:
        if layer["type"] == "Lookup" or "num_relations" in layer:
            name, column = layer["inputs"][int(layer["type"] != "Lookup")], 0
            while (source := traced.recorder.layers.get(name)) and source["inputs"] and source["type"] != "Repeat":
                name, column = source["inputs"][0], source.get("columns", [column])[0]
            limit: int = layer["num_embeddings" if layer["type"] == "Lookup" else "num_relations"]
            limits[name, column] = min(limit, limits.get((name, column), limit))
    return limits


def _sorted_as(like: torch.Tensor, edges: Array) -> Array:
    """A layer may need its edges sorted by one end, as the example's are."""
    row = next((row for row in (1, 0) if bool((like[row].diff() >= 0).all())), None)
    return edges if row is None else edges[:, np.argsort(edges[row], kind="stable")]


class RandomGraph(Variant):
    def __init__(self, traced: Traced) -> None:
        super().__init__(traced.example, {})
        self.sizes, self.limits = _sizes(traced), _index_limits(traced)
        self.constants = traced.sizes.constants
        self.random = np.random.default_rng(0)

    def _count(self, rows: Rows) -> int:
        if rows.kind != "list":
            return self.sizes[rows.kind, rows.name]
        # A list that is as long as the graph's rows in the example, or has one more, may have to be.
        counts = self.example.counts
        for other, more in product((own for own in counts if own.kind != "list"), (0, 1)):
            if counts[other] + more == counts[rows]:
                return self._count(other) + more
        return 1 if counts[rows] == 1 else USUAL_LIST

    def _batch(self, nodes: Rows) -> Array:
        return np.arange(self._count(nodes)) * self._count(GRAPHS) // max(1, self._count(nodes))

    def _edges(self, edges: Edges) -> Array:
        """Returns random edges, each of which joins two nodes of one graph."""
        count, loops = self._count(edges.rows), self.sizes.get(("self_loops", edges.name), 0)
        graphs = [self._batch(nodes)[:MOST_RANDOM_ROWS] for nodes in (edges.sources, edges.targets)]
        allowed = graphs[0][:, None] == graphs[1]
        if edges.sources == edges.targets and allowed.sum() > len(allowed):
            np.fill_diagonal(allowed, False)
        pairs = self.random.permutation(np.argwhere(allowed))[:MOST_RANDOM_ROWS]
        chosen = np.resize(pairs, (count, 2)).T
        if edges.sources == edges.targets:
            chosen[1, :loops] = chosen[0, :loops]
        return chosen

    def _values(self, field: str, like: torch.Tensor, count: int, kind: str) -> Array:
        shape = (min(count, MOST_RANDOM_ROWS), like.shape[1:].numel())
        if kind == "flags" or like.dtype == torch.bool:
            values = self.random.integers(2, size=shape).astype(float)
        elif not like.is_floating_point():
            values = self.random.integers(int(kind == "positive"), USUAL_NUMBERS, size=shape).astype(float)
            if self.example.is_general and like.ndim == 1 and bool((like.diff() >= 0).all()):
                values.sort(axis=0)
        elif kind == "positive" or root_of(field) == "edge_weight":
            values = self.random.uniform(0.1, 1, shape)
        else:
            values = self.random.normal(size=shape) * (self.random.random(shape) * shape[1] < MOST_RANDOM_COLUMNS)
        for (name, column), limit in self.limits.items():
            if name == field:
                # A relational layer may have been told that its edge types are sorted.
                values[:, column] = np.sort(self.random.integers(limit, size=len(values)))
        rest = np.repeat(values[-1:], count - len(values), axis=0)
        return np.concatenate([values, rest]).reshape(count, *like.shape[1:])

    def _number(self, value: Any) -> Any:
        """Returns a count that stands to the random graph as `value` does to the example."""
        if isinstance(value, tuple | list):
            return type(value)(map(self._number, value))
        return next((self._count(rows) for rows, count in self.example.counts.items() if count == value), USUAL_NUMBERS)

    def arguments(self, kind: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        by_field: dict[str, Array] = {}
        for name, own in self.example.inputs.items():
            like = self.example.tensors[name]
            if isinstance(own.symbol, Edges):
                by_field[own.field] = _sorted_as(like, self._edges(own.symbol))
            elif own.rows is None:
                continue
            elif isinstance(own.symbol, Index):
                by_field[own.field] = self._batch(own.rows)
            elif own.rows.kind == "list" and "ptr" in name:
                by_field[own.field] = np.linspace(0, self._number(int(like[-1])), self._count(own.rows)).round()
            elif own.is_one_row:
                by_field[own.field] = self._values(own.field, like[None], 1, "positive")[0]
            else:
                rows = self._values(own.field, like.movedim(own.axis, 0), self._count(own.rows), kind)
                by_field[own.field] = np.moveaxis(rows, 0, own.axis)
            values[name] = torch.tensor(by_field[own.field]).to(like.dtype).contiguous()
        for name in self.example.numbers.keys() - self.constants:
            values[name] = self._number(self.example.values[name])
        return self._arguments(values, {rows: self._count(rows) for rows in (*self.example.node_sets, GRAPHS)})


def _encode(fields: Mapping[str, Array], outputs: list[Array]) -> bytes:
    """Encodes the sample as `wgnn check --model` reads it: the fields, and for each output some rows and their
    values.
    """
    arrays = dict(fields)
    for position, output in enumerate(outputs):
        rows = np.arange(min(len(output), MOST_RANDOM_ROWS))
        arrays |= {f"wgnn_rows.{position}": rows, f"wgnn_answer.{position}": output[rows].astype(np.float32)}
    np.savez_compressed(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def build(traced: Traced, model: torch.nn.Module) -> bytes:
    """Returns the encoded sample, or raises `ExportError` with the reason why there is none."""
    graph, place, failures = RandomGraph(traced), "a random graph", []
    for kind in VALUE_KINDS:
        arguments = graph.arguments(kind)
        try:
            if not is_finite(result := original.required_output(model, arguments, place)):
                raise ExportError(f"PyTorch's answer on {place} is not finite")
            causes = "The model may magnify rounding errors there."
            outputs = Comparison(traced, model, result).require_same(arguments, result, place, causes)
        except ExportError as cause:
            failures.append(cause)
        else:
            return _encode(traced.signature.graph_fields(arguments), [outputs[name] for name in traced.outputs])
    raise failures[0]
