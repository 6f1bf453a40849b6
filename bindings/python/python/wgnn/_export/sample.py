"""A small part of the example. It shows that no size was exported as a constant, and is stored as the sample."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._values import Array
from .inputs import Example
from .symbols import GRAPHS, Edges, Index, Rows

MOST_NODES = 48
MOST_EDGES = 256
MOST_GRAPHS = 3


class Part:
    """Some nodes of each type, and the edges among them. A type whose size the model fixes keeps every node."""

    def __init__(self, example: Example, fixed_nodes: Mapping[str, int]) -> None:
        self.example, self.fixed_nodes = example, fixed_nodes
        self.lists = {name: own.symbol for name, own in example.inputs.items() if isinstance(own.symbol, Edges)}
        self.batches = {
            own.symbol.steps[0].domain: example.tensors[name]
            for name, own in example.inputs.items()
            if isinstance(own.symbol, Index)
        }
        node_sets = {end for edges in self.lists.values() for end in (edges.sources, edges.targets)}
        self.kept = {
            nodes: self._choose(nodes)
            for nodes in node_sets | {rows for rows in example.counts if rows.kind == "nodes"}
        }
        for name, edges in self.lists.items():
            sources, targets = example.tensors[name]
            inside = (
                (torch.isin(sources, self.kept[edges.sources]) & torch.isin(targets, self.kept[edges.targets]))
                .nonzero()
                .flatten()
            )
            self.kept[edges.rows] = inside[: max(1, min(MOST_EDGES, len(sources) - 1))]
        graphs = [batch[self.kept[nodes]] for nodes, batch in self.batches.items()]
        self.kept[GRAPHS] = torch.cat(graphs).unique() if graphs else torch.tensor([0])

    def _choose(self, nodes: Rows) -> torch.Tensor:
        ends = [
            self.example.tensors[name][row]
            for name, edges in self.lists.items()
            for row, end in enumerate((edges.sources, edges.targets))
            if end == nodes
        ]
        count = self.example.counts.get(nodes) or max((int(end.max()) + 1 for end in ends if len(end)), default=0)
        # The ends of each list's first edges come first, in turn, so that every list keeps some.
        turns = [(place, int(node)) for end in ends for place, node in enumerate(end[:MOST_EDGES])]
        ranking = [node for _, node in sorted(turns)] + list(range(min(count, MOST_NODES)))
        if nodes in self.batches:
            batch = self.batches[nodes]
            ranking = [
                int(node)
                for graph in range(MOST_GRAPHS)
                for node in (batch == graph).nonzero()[: MOST_NODES // MOST_GRAPHS]
            ]
        return torch.tensor(
            sorted(list(dict.fromkeys(ranking))[: max(1, min(MOST_NODES, count - 1))]), dtype=torch.long
        )

    def _renumbered(self, numbers: torch.Tensor, rows: Rows) -> torch.Tensor:
        is_fixed = rows.kind == "nodes" and rows.name in self.fixed_nodes
        return numbers if is_fixed else torch.searchsorted(self.kept[rows], numbers.contiguous()).to(numbers.dtype)

    def values(self) -> dict[str, Any]:
        """What replaces each of the example's inputs."""
        values: dict[str, Any] = {}
        for name, own in self.example.inputs.items():
            tensor, rows = self.example.tensors[name], own.rows
            if isinstance(edges := own.symbol, Edges):
                ends = zip(tensor[:, self.kept[edges.rows]], (edges.sources, edges.targets), strict=True)
                values[name] = torch.stack([self._renumbered(*end) for end in ends])
            elif rows is not None and rows.kind == "nodes" and rows.name in self.fixed_nodes:
                # Zeros take no room once they are compressed.
                values[name] = (
                    tensor
                    if isinstance(own.symbol, Index)
                    else torch.zeros_like(tensor).index_copy(0, self.kept[rows], tensor[self.kept[rows]])
                )
            elif rows is not None:
                values[name] = (
                    self._renumbered(tensor[self.kept[rows]], GRAPHS)
                    if isinstance(own.symbol, Index)
                    else tensor[self.kept[rows]]
                )
        for nodes, kept in self.kept.items():
            if nodes.kind == "nodes" and nodes.name not in self.fixed_nodes:
                values[f"num_nodes.{nodes.name}".removesuffix(".")] = len(kept)
        if "batch" in values:
            values["ptr"] = torch.cat([torch.tensor([0]), values["batch"].bincount().cumsum(0)])
        return values

    def answered_rows(self, rows: Rows, count: int) -> Array:
        is_fixed = rows.kind == "nodes" and rows.name in self.fixed_nodes
        chosen: Array = self.kept[rows].numpy() if is_fixed else np.arange(min(count, MOST_EDGES))
        return chosen


def encode(fields: Mapping[str, Array], answers: list[tuple[Array, Array]]) -> bytes:
    """As `wgnn check --model` reads it: the fields, and for each output some rows and their values."""
    arrays = dict(fields)
    for position, (rows, answer) in enumerate(answers):
        arrays |= {f"wgnn_rows.{position}": rows, f"wgnn_answer.{position}": answer[rows].astype(np.float32)}
    np.savez_compressed(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return file.getvalue()
