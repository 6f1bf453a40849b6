"""Finds out what later inputs may have or lack, compared with the example, by running PyTorch's side."""

import copy
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import torch

from .._errors import ExportError
from .._signature import arrays_in
from .._values import is_data, root_of, typed_name
from . import original
from .arguments import left_out
from .comparison import Comparison
from .symbols import Edges
from .tracer import tensors_in
from .variants import with_an_empty_graph


class _FailsWhenUsed(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *_: Any, **__: Any) -> Any:
        raise TypeError("it was used")


def _failing_argument(arguments: Mapping[str, Any]) -> Any:
    """Returns an argument that raises when it is used. A model that takes dictionaries by type gets one for
    each type.
    """
    kinds = [kind for value in arguments.values() if isinstance(value, Mapping) for kind in value]
    return dict.fromkeys(kinds, _FailsWhenUsed()) if kinds else _FailsWhenUsed()


def unexported_arguments(model: torch.nn.Module, arguments: Mapping[str, Any]) -> list[str]:
    """Returns the arguments of `forward` that the example left out, except those that `forward` never uses."""
    names, expected = left_out(model, arguments), None
    for name in names if not any(own.endswith("]") for own in arguments) else []:
        expected = expected or tensors_in(original.required_output(model, arguments, "the example"))
        try:
            probed = {**original.converted(arguments, torch.float32), name: _failing_argument(arguments)}
            if original.are_same(tensors_in(original.model_output(model, probed)), expected):
                names = [own for own in names if own != name]
        except Exception:
            continue
    return [name.removesuffix("_dict") for name in names]


def _without_edge_types(arguments: Mapping[str, Any], lists: Collection[str]) -> dict[str, Any]:
    def is_dropped(kind: Any) -> bool:
        return typed_name("edge_index", kind) in lists

    changed = dict(arguments)
    for name, value in arguments.items():
        if is_data(value):
            changed[name] = copy.copy(value)
            for kind in filter(is_dropped, value.edge_types):
                del changed[name][kind]
        elif isinstance(value, Mapping):
            changed[name] = {kind: part for kind, part in value.items() if not is_dropped(kind)}
    return changed


def _runs_without(comparison: Comparison, arguments: Mapping[str, Any], lists: Collection[str]) -> bool:
    """Whether PyTorch and wgnn agree without the edge `lists`. Also records how PyTorch omits an output that needs
    them.
    """
    traced, fewer = comparison.traced, _without_edge_types(arguments, lists)
    traced.allow_absent(lists)
    try:
        result = original.required_output(comparison.model, fewer, "fewer edge types")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*passed over")
            actual = comparison.run(fewer, "fewer edge types")
    except ExportError:
        return False
    lacking = []
    for path, entry in arrays_in(traced.signature.result):
        if entry["output"] not in actual:
            holder = result
            try:
                for key in path[:-1]:
                    holder = holder[key]
                lacking.append((entry, "omitted" if isinstance(holder, Mapping) and path[-1] not in holder else "none"))
                if lacking[-1][1] == "none" and holder[path[-1]] is not None:
                    return False
            except (LookupError, TypeError):
                return False
    if not comparison.agrees_by_key(actual, result):
        return False
    for entry, how in lacking:
        entry["absent"] = how
    return True


def allow_absent_edge_types(comparison: Comparison, arguments: Mapping[str, Any]) -> None:
    """Marks an edge type as optional if the exported model matches PyTorch on a graph without it."""
    traced = comparison.traced
    lists = [own.symbol for own in traced.read.values() if isinstance(own.symbol, Edges)]
    typed = [edges for edges in lists if edges.name.startswith("edge_index.")] if traced.skips_absent_types else []
    optional = [edges for edges in typed if _runs_without(comparison, arguments, [edges.name])]
    # A node type that loses all of its edge types has no output.
    for nodes in {edges.targets for edges in optional}:
        if len(incoming := [edges.name for edges in optional if edges.targets == nodes]) > 1:
            _runs_without(comparison, arguments, incoming)
    traced.allow_absent([edges.name for edges in optional])


def allow_empty_last_graphs(comparison: Comparison, arguments: Mapping[str, Any]) -> None:
    """Lets the last graphs of a batch lack nodes, if the model is told their number and then matches PyTorch."""
    traced, place = comparison.traced, "a batch whose last graph is empty"
    if traced.signature.graph_counts and "batch" in map(root_of, traced.signature.fields.values()):
        traced.signature.takes_empty_graphs = True
        try:
            longer = with_an_empty_graph(traced.example, arguments)
            comparison.require_same(longer, original.required_output(comparison.model, longer, place), place, "")
        except ExportError:
            traced.signature.takes_empty_graphs = False
