"""The example: what each of its tensors stands for, and the field that it becomes."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, combinations, islice
from numbers import Integral
from typing import Any

import torch

from .._values import flatten, has_attributes, root_of, typed_name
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
    #: Whether the whole input is the field's only row, as a number is.
    is_one_row: bool = False

    @property
    def axis(self) -> int:
        return (self.symbol.axis or 0) if isinstance(self.symbol, Matrix) else 0

    @property
    def rows(self) -> Rows | None:
        """What the input's dimension `axis` counts, or `None` for an edge list."""
        if isinstance(self.symbol, Index):
            return self.symbol.steps[0].domain
        return self.symbol.rows if isinstance(self.symbol, Matrix) else None


def _split(name: str) -> tuple[str, str]:
    """Returns the field name and the type for an input's `name`."""
    base, _, kind = name.partition(".")
    return re.sub(r"\[(\d+)\]", r"_\1", base), kind


def _is_count(name: str, value: Any) -> bool:
    """Whether an input is a number of rows, or several, judged by its name."""
    root = root_of(name)
    is_named_so = root != "num_nodes" and (root == "size" or root.endswith("_size") or root.startswith("num_"))
    items = value if isinstance(value, tuple | list) and value else [value]
    return is_named_so and all(isinstance(own, Integral) and not isinstance(own, bool) for own in items)


class Example:
    """`per_edge` names the `ambiguous` inputs that have a row for each edge. The others have one for each node.

    If it `is_general`, an input without a row for each node, edge or graph is a list with rows of its own. If it
    `is_stacked`, features of three dimensions are several signals on one graph, and have their nodes in the second.
    """

    def __init__(
        self,
        arguments: Mapping[str, Any],
        per_edge: Collection[str] = (),
        is_general: bool = False,
        is_stacked: bool = False,
    ) -> None:
        self.arguments, self.values, self.per_edge = arguments, flatten(arguments), per_edge
        self.is_general, self.is_stacked = is_general, is_stacked
        #: The inputs that came in a `Data`, or in another object.
        self.attributes = flatten({name: value for name, value in arguments.items() if has_attributes(value)}).keys()
        self.tensors: dict[str, torch.Tensor] = {
            name: value for name, value in self.values.items() if isinstance(value, torch.Tensor)
        }
        self.inputs: dict[str, Input] = {}
        self.counts: dict[Rows, int] = {}
        #: The inputs that may have a row for each node or for each edge.
        self.ambiguous: list[str] = []
        for name in sorted(filter(self._is_edge_list, self.tensors), key=lambda name: _split(name)[0] != "edge_index"):
            if is_general and not self._joins_nodes(name):
                self._add_list(name, axis=1)
            else:
                self._add_edges(name)
        for name in sorted(self.tensors.keys() - self.inputs.keys(), key=self._priority):
            self._add_values(name)
        #: The inputs that state the number of graphs. A sampler's `batch_size` counts something else.
        self.graph_counts = [
            name
            for name in GRAPH_COUNTS
            if isinstance(count := self.values.get(name), Integral) and count == self.counts.get(GRAPHS)
        ]
        #: The inputs that are whole numbers, and that may differ from the example's.
        self.numbers = {
            name: self._fresh(f"list_{_split(name)[0]}_values", _split(name)[1])
            for name, value in self.values.items()
            if is_general and _is_count(name, value) and name not in self.graph_counts
        }

    @property
    def has_lists(self) -> bool:
        return any(rows.kind == "list" for rows in self.counts) or bool(self.numbers)

    def _node_axis(self, name: str) -> int:
        tensor = self.tensors[name]
        return int(self.is_stacked and tensor.ndim == 3 and tensor.is_floating_point() and not name.startswith("edge"))

    def reaches(self) -> int:
        """Returns the number of nodes that the lists of edges name."""
        lists = [self.tensors[name] for name in filter(self._is_edge_list, self.tensors)]
        return max((int(own.max()) + 1 for own in lists if own.numel()), default=0)

    def _joins_nodes(self, name: str) -> bool:
        """Whether a list of pairs is one of the graph's. Those of a bipartite layer number two sets of rows."""
        if _split(name)[1]:
            return True
        if any("." in other for other in self.tensors) or (self.tensors[name] < 0).any():
            return False
        pairs = [
            (own, self.tensors.get(f"{other[:-3]}[0]")) for other, own in self.tensors.items() if other.endswith("[1]")
        ]
        sizes = [
            value
            for other, value in self.values.items()
            if root_of(other).endswith("size") and isinstance(value, tuple)
        ]
        if any(
            a.is_floating_point() and (b is None or b.is_floating_point() and len(a) != len(b))
            for a, b in pairs
            if a.ndim
        ):
            return False
        first = next(
            (other for other in self.tensors if root_of(other) in NODE_NAMES and self.tensors[other].ndim), None
        )
        count = self.tensors[first].size(self._node_axis(first)) if first else math.inf
        return all(len(set(own)) == 1 for own in sizes) and bool((self.tensors[name] < count).all())

    def _add_list(self, name: str, axis: int = 0) -> None:
        tensor, (base, kind) = self.tensors[name], _split(name)
        rows = Rows("list", self._fresh(f"list_{base}_values", kind))
        self.counts[rows] = tensor.size(axis) if tensor.ndim else 1
        width = math.prod(size for dim, size in enumerate(tensor.shape) if dim != axis)
        self.inputs[name] = Input(rows.name, Matrix.of(rows.name, rows, axis, width), is_one_row=not tensor.ndim)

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

    def _fields(self) -> set[str]:
        return {own.field for own in self.inputs.values()}

    def _fresh(self, wanted: str, kind: str) -> str:
        taken, field = self._fields(), f"{wanted}.{kind}".removesuffix(".")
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
        tensor = tensor.movedim(1, 0) if self._node_axis(name) else tensor
        nodes, edges = Rows("nodes", kind), Rows("edges", typed_name("edge_index", kind or None))
        if tensor.ndim == 0 or base == "ptr":
            return None
        fits_edges = len(tensor) == self.counts.get(edges)
        if (base.startswith("edge") and edges in self.counts) or "." in kind or name in self.per_edge:
            return edges if fits_edges else None
        # Whole numbers of any other name are more likely a list of nodes than their features.
        is_list = (
            self.is_general and not tensor.is_floating_point() and base not in NODE_NAMES and not self._is_batch(name)
        )
        if nodes not in self.counts and is_list and tensor.dtype != torch.bool and len(tensor) != self.count_of(nodes):
            return edges if fits_edges else None
        if nodes not in self.counts and (base in NODE_NAMES or len(tensor) >= self.count_of(nodes)):
            self.counts[nodes] = int(self.values.get(typed_name("num_nodes", kind or None), len(tensor)))
        if len(tensor) == self.counts.get(nodes):
            self.ambiguous += [name] if fits_edges and base not in NODE_NAMES else []
            return nodes
        fits_graphs = len(tensor) == self.count_of(GRAPHS) and (GRAPHS in self.counts or not self.is_general)
        return edges if fits_edges else GRAPHS if fits_graphs else None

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
        is_second_batch = rows and self._is_batch(name) and typed_name("batch", kind or None) in self._fields()
        if self.is_general and (rows is None or is_second_batch):
            self._add_list(name, int(tensor.ndim == 2 and not tensor.is_floating_point() and base in ("face", "tetra")))
        elif rows is None:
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
            axis = self._node_axis(name)
            self.inputs[name] = Input(field, Matrix.of(field, rows, axis, math.prod(tensor.movedim(axis, 0).shape[1:])))


def interpretations(arguments: Mapping[str, Any], is_general: bool) -> Iterator[Example]:
    """Yields each interpretation of the inputs. With as many nodes as edges, only an input's use shows what its rows
    are.
    """
    first = Example(arguments, (), is_general)
    x = next((own for name, own in first.tensors.items() if own.ndim == 3 and not name.startswith("edge")), None)
    can_stack = is_general and x is not None and 0 < first.reaches() <= x.size(1)
    if not (can_stack and x is not None and len(x) < first.reaches()):
        yield first
        choices = chain.from_iterable(combinations(first.ambiguous, size + 1) for size in range(len(first.ambiguous)))
        for per_edge in islice(choices, MOST_READINGS):
            yield Example(arguments, per_edge, is_general)
    if can_stack:
        yield Example(arguments, (), is_general, is_stacked=True)
