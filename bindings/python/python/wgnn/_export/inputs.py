"""The example: what each of its tensors stands for, and the field that it becomes."""

import copy
import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .._errors import ExportError
from .._values import flatten, is_data, parts_of
from .symbols import GRAPHS, Broken, Edges, Index, Matrix, Rows, Step, Symbol

#: Names that PyG gives to values for each node, which settle a count that nodes and edges share.
NODE_NAMES = ("x", "pos", "z", "h", "batch")


def bind(model: torch.nn.Module, example: Any) -> dict[str, Any]:
    """The example's arguments by name, in the order of `forward`."""
    parameters = inspect.signature(model.forward).parameters
    names = [name for name, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    if isinstance(example, Mapping) and not is_data(example) and all(name in parameters for name in example):
        return {name: example[name] for name in names if name in example}
    if is_data(example) and len(names) > 1 and parameters[names[1]].default is inspect.Parameter.empty:
        # As in model(data.x, data.edge_index), where to_hetero's model takes a dictionary for each.
        is_typed = hasattr(type(example), "node_types")
        held = {
            name: example.collect(name.removesuffix("_dict"), allow_empty=True) or None
            if is_typed
            else getattr(example, name, None)
            for name in names
        }
        return {name: value for name, value in held.items() if value is not None}
    positional = example if isinstance(example, tuple | list) else (example,)
    if len(positional) > len(names):
        raise ExportError(
            f"the example has {len(positional)} arguments, and `forward` names only {', '.join(names) or 'none'}"
        )
    return dict(zip(names, positional, strict=False))


def with_values(arguments: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The same arguments, with these in place of the parts of the same names. The originals do not change."""
    changed: dict[str, Any] = {}
    for argument, value in arguments.items():
        changed[argument] = copy.copy(value) if is_data(value) else dict(value) if isinstance(value, Mapping) else value
        for name, _, put in parts_of(argument, value):
            if name in values and put is not None:
                put(changed[argument], values[name])
            elif name in values:
                changed[argument] = values[name]
        if is_data(value) and "batch" in values and hasattr(value, "_num_graphs"):
            changed[argument]._num_graphs = int(values["batch"].max()) + 1
    return changed


@dataclass
class Input:
    field: str
    symbol: Symbol

    @property
    def rows(self) -> Rows | None:
        """What its first dimension counts, unless it is a list of edges."""
        if isinstance(self.symbol, Index):
            return self.symbol.steps[0].domain
        return self.symbol.rows if isinstance(self.symbol, Matrix) else None


def _split(name: str) -> tuple[str, str]:
    base, _, kind = name.partition(".")
    return base, kind


class Example:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        self.arguments, self.values = arguments, flatten(arguments)
        self.tensors: dict[str, torch.Tensor] = {
            name: value for name, value in self.values.items() if isinstance(value, torch.Tensor)
        }
        for name, value in self.values.items():
            if (isinstance(value, torch.Tensor) and value.layout != torch.strided) or type(
                value
            ).__name__ == "SparseTensor":
                raise ExportError(f"`{name}` is sparse; export with dense features and an `edge_index`")
        self.inputs: dict[str, Input] = {}
        self.counts: dict[Rows, int] = {}
        for name in sorted(filter(self._is_edge_list, self.tensors), key=lambda name: _split(name)[0] != "edge_index"):
            self._add_edges(name)
        for name in sorted(self.tensors.keys() - self.inputs.keys(), key=self._priority):
            self._add_values(name)

    def _priority(self, name: str) -> tuple[int, int]:
        base = _split(name)[0]
        return NODE_NAMES.index(base) if base in NODE_NAMES else len(NODE_NAMES), list(self.tensors).index(name)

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

    def _add_values(self, name: str) -> None:
        tensor, (base, kind) = self.tensors[name], _split(name)
        nodes, edges = Rows("nodes", kind), Rows("edges", f"edge_index.{kind}".removesuffix("."))
        is_for_edges = base.startswith("edge") or "." in kind
        count = len(tensor) if tensor.ndim else -1
        if (
            nodes not in self.counts
            and not is_for_edges
            and count >= 0
            and (base in NODE_NAMES or count != self.counts.get(edges))
        ):
            self.counts[nodes] = int(self.values.get(f"num_nodes.{kind}".removesuffix("."), count))
        rows = next(
            (
                rows
                for rows in ([edges] if is_for_edges else [nodes, edges, GRAPHS])
                if self.counts.get(rows, int(rows == GRAPHS) or None) == count
            ),
            None,
        )
        if rows is None or base == "ptr":
            self.inputs[name] = Input(
                name,
                Broken(f"cannot export the input `{name}`: it has no row for each node, edge or graph", base == "ptr"),
            )
        elif base.endswith("batch") and rows == nodes and tensor.ndim == 1 and not tensor.is_floating_point():
            self.counts[GRAPHS] = max(self.counts.get(GRAPHS, 0), int(tensor.max()) + 1 if count else 0)
            self.inputs[name] = Input(f"batch.{kind}".removesuffix("."), Index((Step("graph", nodes, GRAPHS),)))
        else:
            prefix = {"edges": "edge_", "graphs": "graph_"}.get(rows.kind, "")
            # These names mean something of their own in a graph's file.
            is_reserved = (
                base.startswith(("edge_", "graph_")) != bool(prefix)
                or base in ("y", "num_nodes")
                or base.endswith(("_mask", "_index"))
            )
            field = self._fresh(
                f"{prefix or 'node_'}{base}_values" if is_reserved else base, "" if rows == GRAPHS else kind
            )
            self.inputs[name] = Input(field, Matrix.of(field, rows, 0, math.prod(tensor.shape[1:])))
