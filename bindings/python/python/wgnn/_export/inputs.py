"""The example: what each of its tensors stands for, and the field that it becomes."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, combinations, islice
from numbers import Integral
from typing import Any

import torch

from .._values import flatten, is_data, root_of, typed_name
from .symbols import GRAPHS, Edges, Index, Matrix, Rows, Step, Symbol, Unexportable

#: Names that PyG gives to values for each node, which decide what the rows are when there are as many nodes as edges.
NODE_NAMES = ("x", "pos", "z", "h", "batch")
#: Names that PyG gives to the number of graphs.
GRAPH_COUNTS = ("batch_size", "num_graphs")
MOST_READINGS = 32
PTR_LENGTH = ("add", ("graphs", ""), 1)


@dataclass
class Input:
    field: str
    symbol: Symbol

    @property
    def rows(self) -> Rows | None:
        """What the input's first dimension counts, or `None` for an edge list."""
        if isinstance(self.symbol, Index):
            return self.symbol.steps[0].domain
        return self.symbol.rows if isinstance(self.symbol, Matrix) else None


def _split(name: str) -> tuple[str, str]:
    """Returns the field name and the type for an input's `name`."""
    base, _, kind = name.partition(".")
    return re.sub(r"\[(\d+)\]", r"_\1", base), kind


class Example:
    """`per_edge` names the `ambiguous` inputs that have a row for each edge. The others have one for each node."""

    def __init__(self, arguments: Mapping[str, Any], per_edge: Collection[str] = ()) -> None:
        self.arguments, self.values, self.per_edge = arguments, flatten(arguments), per_edge
        #: The inputs that came in a `Data`.
        self.attributes = flatten({name: value for name, value in arguments.items() if is_data(value)}).keys()
        self.tensors: dict[str, torch.Tensor] = {
            name: value for name, value in self.values.items() if isinstance(value, torch.Tensor)
        }
        self.inputs: dict[str, Input] = {}
        self.counts: dict[Rows, int] = {}
        #: The inputs that may have a row for each node or for each edge.
        self.ambiguous: list[str] = []
        for name in sorted(filter(self._is_edge_list, self.tensors), key=lambda name: _split(name)[0] != "edge_index"):
            self._add_edges(name)
        for name in sorted(self.tensors.keys() - self.inputs.keys(), key=self._priority):
            self._add_values(name)
        #: The inputs that state the number of graphs. A sampler's `batch_size` counts something else.
        self.graph_counts = [
            name
            for name in GRAPH_COUNTS
            if isinstance(count := self.values.get(name), Integral) and count == self.counts.get(GRAPHS)
        ]

    @property
    def node_sets(self) -> set[Rows]:
        lists = [own.symbol for own in self.inputs.values() if isinstance(own.symbol, Edges)]
        ends = {end for edges in lists for end in (edges.sources, edges.targets)}
        return ends | {rows for rows in self.counts if rows.kind == "nodes"}

    def ends_at(self, nodes: Rows) -> list[torch.Tensor]:
        """Returns each row of an edge list that holds numbers of `nodes`."""
        return [
            self.tensors[name][row]
            for name, own in self.inputs.items()
            if isinstance(own.symbol, Edges)
            for row, end in enumerate((own.symbol.sources, own.symbol.targets))
            if end == nodes
        ]

    def count_of(self, rows: Rows) -> int:
        """Returns the number of `rows`. Nodes without any input are counted from `num_nodes`, or else from the
        edges.
        """
        if rows in self.counts or rows == GRAPHS:
            return self.counts.get(rows, 1)
        reach = max((int(end.max()) + 1 for end in self.ends_at(rows) if len(end)), default=0)
        return int(self.values.get(typed_name("num_nodes", rows.name or None), reach))

    def _priority(self, name: str) -> tuple[int, bool, bool, int]:
        """Sorts first the inputs that certainly count the nodes, and `batch` before inputs with a row for each
        graph.
        """
        base = _split(name)[0]
        return (
            NODE_NAMES.index(base) if base in NODE_NAMES else len(NODE_NAMES),
            not self._is_batch(name),
            self.tensors[name].shape[:1] in [(count,) for count in self.counts.values()],
            list(self.tensors).index(name),
        )

    def _is_batch(self, name: str) -> bool:
        """Whether an input is `batch`, judged by its name. An item of a tuple has no name, and is judged by its
        values.
        """
        tensor = self.tensors[name]
        if tensor.ndim != 1 or tensor.is_floating_point() or tensor.dtype == torch.bool:
            return False
        if name.partition(".")[0].endswith("]") and len(tensor) and not root_of(name).endswith("batch"):
            return int(tensor[0]) == 0 and set(tensor.diff().unique().tolist()) in ({0}, {0, 1})
        return root_of(name).endswith("batch")

    def _is_edge_list(self, name: str) -> bool:
        tensor, base = self.tensors[name], _split(name)[0]
        is_shaped_so = tensor.ndim == 2 and len(tensor) == 2 and tensor.dtype in (torch.int32, torch.int64)
        return is_shaped_so and base not in (*NODE_NAMES, "y", "edge_attr")

    def _fresh(self, wanted: str, kind: str) -> str:
        taken, field = {own.field for own in self.inputs.values()}, f"{wanted}.{kind}".removesuffix(".")
        return (
            self._fresh(wanted.replace("_", "_other_", 1) if "_" in wanted else f"{wanted}_other", kind)
            if field in taken
            else field
        )

    def _add_edges(self, name: str) -> None:
        base, kind = _split(name)
        is_main = Rows("edges", f"edge_index.{kind}".removesuffix(".")) not in self.counts and "label" not in base
        is_named_so = base.startswith("edge_") and base.endswith("_index")
        field = self._fresh(base if is_named_so else "edge_index" if is_main else f"edge_{base}_index", kind)
        ends = kind.split(".")
        self.inputs[name] = Input(field, Edges(field, Rows("nodes", ends[0]), Rows("nodes", ends[-1])))
        self.counts[Rows("edges", field)] = self.tensors[name].size(1)

    def _rows_of(self, name: str) -> Rows | None:
        tensor, (base, kind) = self.tensors[name], _split(name)
        nodes, edges = Rows("nodes", kind), Rows("edges", typed_name("edge_index", kind or None))
        if tensor.ndim == 0 or base == "ptr":
            return None
        fits_edges = len(tensor) == self.counts.get(edges)
        if (base.startswith("edge") and edges in self.counts) or "." in kind or name in self.per_edge:
            return edges if fits_edges else None
        if nodes not in self.counts and (base in NODE_NAMES or len(tensor) >= self.count_of(nodes)):
            self.counts[nodes] = int(self.values.get(typed_name("num_nodes", kind or None), len(tensor)))
        if len(tensor) == self.counts.get(nodes):
            self.ambiguous += [name] if fits_edges and base not in NODE_NAMES else []
            return nodes
        return edges if fits_edges else GRAPHS if len(tensor) == self.count_of(GRAPHS) else None

    def _add_batch(self, name: str, nodes: Rows) -> None:
        tensor, field = self.tensors[name], typed_name("batch", nodes.name or None)
        if any(
            own.field == field and not torch.equal(self.tensors[other], tensor) for other, own in self.inputs.items()
        ):
            self.inputs[name] = Input(name, Unexportable(f"cannot export the input `{name}`: a graph has one `batch`"))
        else:
            self.counts[GRAPHS] = max(self.counts.get(GRAPHS, 0), int(tensor.max()) + 1 if len(tensor) else 0)
            self.inputs[name] = Input(field, Index((Step("graph", nodes, GRAPHS),)))

    def _add_values(self, name: str) -> None:
        tensor, (base, kind), rows = self.tensors[name], _split(name), self._rows_of(name)
        if rows is None:
            why = f"cannot export the input `{name}`: it has no row for each node, edge or graph"
            self.inputs[name] = Input(
                name, Unexportable(why, is_size=base == "ptr", length=PTR_LENGTH if base == "ptr" else None)
            )
        elif rows.kind == "nodes" and self._is_batch(name):
            self._add_batch(name, rows)
        else:
            prefix = {"edges": "edge_", "graphs": "graph_"}.get(rows.kind, "")
            # These names are reserved in a graph's file.
            is_reserved = (
                base.startswith(("edge_", "graph_")) != bool(prefix)
                or base in ("y", "num_nodes")
                or base.endswith(("_mask", "_index"))
            )
            field = self._fresh(
                f"{prefix or 'node_'}{base}_values" if is_reserved else base, "" if rows == GRAPHS else kind
            )
            self.inputs[name] = Input(field, Matrix.of(field, rows, 0, math.prod(tensor.shape[1:])))


def interpretations(arguments: Mapping[str, Any]) -> Iterator[Example]:
    """Yields each interpretation of the inputs. With as many nodes as edges, only an input's use shows what its rows
    are.
    """
    yield (first := Example(arguments))
    choices = chain.from_iterable(combinations(first.ambiguous, size + 1) for size in range(len(first.ambiguous)))
    for per_edge in islice(choices, MOST_READINGS):
        yield Example(arguments, per_edge)
