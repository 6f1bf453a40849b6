"""Other graphs derived from the example. Comparing on them shows a dependence on the example that tracing did
not see.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._values import flatten, typed_name
from .arguments import with_values
from .inputs import Example
from .symbols import GRAPHS, Edges, Index, Rows

MOST_NODES = 48
MOST_EDGES = 256
MOST_GRAPHS = 3
#: An example with more nodes or edges of one kind is traced on a part, since a trace keeps every value that it sees.
LARGE = 2**17


class Variant:
    """A graph derived from the example. A node type whose count the model fixes keeps all its nodes, and their
    graphs.
    """

    def __init__(self, example: Example, fixed_nodes: Mapping[str, int]) -> None:
        self.example, self.fixed = example, {Rows("nodes", kind) for kind in fixed_nodes}
        self.batches = {
            own.symbol.steps[0].domain: example.tensors[name]
            for name, own in example.inputs.items()
            if isinstance(own.symbol, Index)
        }
        self.fixed |= {own.rows for own in example.inputs.values() if own.rows and own.is_one_row}
        if not self.batches or not self.fixed.isdisjoint(self.batches):
            self.fixed.add(GRAPHS)

    def _arguments(self, values: dict[str, Any], counts: Mapping[Rows, int]) -> dict[str, Any]:
        """Returns the example's arguments with the tensors in `values`, and the sizes that go with them."""
        for rows, count in counts.items():
            if rows.kind == "nodes" and rows not in self.fixed:
                values[typed_name("num_nodes", rows.name or None)] = count
        if GRAPHS not in self.fixed:
            values |= dict.fromkeys(["_num_graphs", *self.example.graph_counts], counts[GRAPHS])
            for name, own in self.example.inputs.items():
                if isinstance(own.symbol, Index):
                    ends = values[name].bincount(minlength=counts[GRAPHS]).cumsum(0)
                    starts = name.replace("batch", "ptr", 1) if "batch" in name else "ptr"
                    values[starts] = torch.cat([ends.new_zeros(1), ends])
        return with_values(self.example.arguments, values)


class Part(Variant):
    """Some nodes of each type from the first graphs, and some of the edges among them."""

    def __init__(
        self, example: Example, fixed_nodes: Mapping[str, int], graphs: int, most_edges: int = MOST_EDGES
    ) -> None:
        super().__init__(example, fixed_nodes)
        self.lists = {name: own.symbol for name, own in example.inputs.items() if isinstance(own.symbol, Edges)}
        self.kept = {nodes: self._choose(nodes, graphs) for nodes in example.node_sets}
        for name, edges in self.lists.items():
            sources, targets = example.tensors[name]
            inside = torch.isin(sources, self.kept[edges.sources]) & torch.isin(targets, self.kept[edges.targets])
            self.kept[edges.rows] = inside.nonzero().flatten()[: min(most_edges, max(1, len(sources) - 1))]
        self.kept[GRAPHS] = (
            torch.arange(example.counts.get(GRAPHS, 1))
            if GRAPHS in self.fixed
            else torch.cat([batch[self.kept[nodes]].long() for nodes, batch in self.batches.items()]).unique()
        )

    def _choose(self, nodes: Rows, graphs: int) -> torch.Tensor:
        count = self.example.count_of(nodes)
        if nodes in self.batches:
            batch = self.batches[nodes]
            ranking = [
                int(node)
                for graph in torch.cat(list(self.batches.values())).unique()[:graphs]
                for node in (batch == graph).nonzero()[: MOST_NODES // MOST_GRAPHS]
            ]
        else:
            # The ends of each list's first edges come first, in turn, so that every list keeps some.
            ends = self.example.ends_at(nodes)
            turns = [(place, int(node)) for end in ends for place, node in enumerate(end[:MOST_EDGES])]
            ranking = [node for _, node in sorted(turns)] + list(range(min(count, MOST_NODES)))
        return torch.tensor(
            sorted(list(dict.fromkeys(ranking))[: max(1, min(MOST_NODES, count - 1))]), dtype=torch.long
        )

    def _renumbered(self, numbers: torch.Tensor, rows: Rows) -> torch.Tensor:
        if rows in self.fixed:
            return numbers
        return torch.searchsorted(self.kept[rows], numbers.contiguous()).to(numbers.dtype)

    def arguments(self) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, own in self.example.inputs.items():
            tensor, rows = self.example.tensors[name], own.rows
            if isinstance(edges := own.symbol, Edges):
                ends = zip(tensor[:, self.kept[edges.rows]], (edges.sources, edges.targets), strict=True)
                values[name] = torch.stack([self._renumbered(*end) for end in ends])
            elif rows is None or rows.kind == "list":
                continue
            elif isinstance(own.symbol, Index):
                values[name] = tensor if rows in self.fixed else self._renumbered(tensor[self.kept[rows]], GRAPHS)
            elif rows in self.fixed:
                values[name] = tensor
            else:
                values[name] = tensor.index_select(own.axis, self.kept[rows])
        return self._arguments(values, {rows: len(kept) for rows, kept in self.kept.items()})


class LargePart(Part):
    """As `Part`, with thousands of nodes."""

    def _choose(self, nodes: Rows, graphs: int) -> torch.Tensor:
        count, most = self.example.count_of(nodes), LARGE // 32
        if nodes in self.fixed or count <= most:
            return torch.arange(count)
        if nodes not in self.batches:
            return torch.cat([torch.arange(most), *(end[:most].long() for end in self.example.ends_at(nodes))]).unique()
        batch = self.batches[nodes]
        chosen = torch.cat(list(self.batches.values())).unique()[:graphs]
        return torch.cat([(batch == graph).nonzero().flatten()[: most // 16] for graph in chosen]).unique()


class UnevenPart(Part):
    """As `Part`, with only half of the first graph's nodes, so that a dense batch has padding."""

    def _choose(self, nodes: Rows, graphs: int) -> torch.Tensor:
        chosen = super()._choose(nodes, graphs)
        return chosen[int((self.batches[nodes][chosen] == 0).sum()) // 2 :] if nodes in self.batches else chosen


class Doubled(Variant):
    """The disjoint union of the example and a copy of it."""

    def arguments(self) -> dict[str, Any]:
        counts = {rows: self.example.count_of(rows) for rows in (*self.example.node_sets, GRAPHS)}
        shifts = {rows: 0 if rows in self.fixed else count for rows, count in counts.items()}
        values: dict[str, Any] = {}
        for name, own in self.example.inputs.items():
            tensor = self.example.tensors[name]
            if isinstance(edges := own.symbol, Edges):
                shift = tensor.new_tensor([[shifts[edges.sources]], [shifts[edges.targets]]])
                values[name] = torch.cat([tensor, tensor + shift], dim=1)
            elif own.rows and own.rows.kind == "list" and "ptr" in name:
                values[name] = torch.cat([tensor, tensor[1:] + tensor[-1]])
            elif own.rows is not None and own.rows not in self.fixed:
                second = tensor + shifts[GRAPHS] if isinstance(own.symbol, Index) else tensor
                values[name] = torch.cat([tensor, second], own.axis)
        return self._arguments(values, {rows: 2 * count for rows, count in counts.items()})


def _has_parts(example: Example) -> bool:
    """A list may hold the numbers of any rows, so no row can be left out. The `ptr` of a batch is made anew."""
    lists = [
        name for name, own in example.inputs.items() if own.rows and own.rows.kind == "list" and not own.is_one_row
    ]
    return not example.numbers and all(name == "ptr" and GRAPHS in example.counts for name in lists)


def _has_equal_graphs(example: Example) -> bool:
    batches = [example.tensors[name] for name, own in example.inputs.items() if isinstance(own.symbol, Index)]
    return any(len(own.bincount().unique()) == 1 for own in batches)


def small_parts(example: Example, fixed_nodes: Mapping[str, int]) -> Iterator[Part]:
    """Yields a subgraph that drops a graph of the batch, and then one that need not, for a model that needs several."""
    graphs = example.count_of(GRAPHS)
    for kept in (
        dict.fromkeys(max(1, min(MOST_GRAPHS, most)) for most in (graphs - 1, graphs)) if _has_parts(example) else ()
    ):
        yield Part(example, fixed_nodes, kept)


def large_parts(example: Example) -> Iterator[dict[str, Any]]:
    """Yields arguments to trace in place of a large example. The second keeps all nodes, for a model with a table."""
    if max(example.counts.values(), default=0) > LARGE and _has_parts(example):
        for fixed in ({}, {nodes.name: example.count_of(nodes) for nodes in example.node_sets}):
            yield LargePart(example, fixed, 64, LARGE // 8).arguments()


def with_an_empty_graph(example: Example, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `arguments`, which are the example or a part of it, with one more graph that has no nodes."""
    given, values = flatten(arguments), dict[str, Any]()
    for name, own in example.inputs.items():
        if isinstance(own.symbol, Index):
            count = max(values.get("_num_graphs", 0), int(given[name].max()) + 2)
            values |= dict.fromkeys(["_num_graphs", *example.graph_counts], count)
        elif own.rows == GRAPHS or name == "ptr":
            values[name] = torch.cat([given[name], given[name][-1:]])
    return with_values(arguments, values)


def extremes(
    example: Example, fixed_nodes: Mapping[str, int], finds_edges: bool
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields edge cases derived from the example, each as a description and arguments."""
    if example.count_of(GRAPHS) > 2 and _has_parts(example):
        yield "one graph of the batch", Part(example, fixed_nodes, 1).arguments()
    if any(rows.kind == "edges" for rows in example.counts) and _has_parts(example):
        yield "a graph without edges", Part(example, fixed_nodes, MOST_GRAPHS, most_edges=0).arguments()
    # Two copies in one graph would tie for every neighbour.
    if GRAPHS in example.counts or not finds_edges:
        yield "the example doubled", (doubled := Doubled(example, fixed_nodes).arguments())
        if example.is_general and _has_equal_graphs(example) and _has_parts(example) and not fixed_nodes:
            twice = Example(doubled, example.per_edge, example.is_general, example.is_stacked)
            yield "graphs of different sizes", UnevenPart(twice, fixed_nodes, 2).arguments()
