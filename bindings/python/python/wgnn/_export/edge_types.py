"""`HeteroConv` and `HANConv` skip an edge type that a graph lacks, and so must the exported model.

Both collect a result for each edge type, and combine them in a function named `group`. It is exported with
`CombineEdgeTypes`, which leaves out the results of absent types.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch_geometric.nn as pyg

from .._values import typed_name
from .recorder import Recorder, names_in
from .size_tracer import SizeTracer
from .symbols import Matrix

REDUCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
}


def _last_edge_type(recorder: Recorder, matrix: Matrix) -> str | None:
    """Returns the edge list that was traversed last in computing `matrix`."""
    needed = {name for name, _ in matrix.sources}
    for name, layer in reversed(recorder.layers.items()):
        if name in needed:
            if str(layer.get("edges")).startswith("edge_index."):
                return str(layer["edges"])
            needed.update(names_in([layer["inputs"], layer.get("edges")]))
    return None


def _edge_types(tracer: SizeTracer, results: list[torch.Tensor]) -> list[str] | None:
    """Returns the edge list of each result, if there are several results and each has a different list."""
    symbols = [symbol for symbol in tracer.symbols_in(results) if isinstance(symbol, Matrix) and symbol.axis == 0]
    lists = [name for symbol in symbols if (name := _last_edge_type(tracer.recorder, symbol))]
    return lists if len(set(lists)) == len(results) > 1 and len({own.rows for own in symbols}) == 1 else None


def _combined(tracer: SizeTracer, parts: list[torch.Tensor], lists: list[str], how: str) -> torch.Tensor:
    symbols = [symbol for symbol in tracer.symbols_in(parts) if isinstance(symbol, Matrix)]
    if len(symbols) < len(parts):
        return REDUCTIONS[how](torch.stack(parts), dim=0)
    with tracer.paused():
        result, first = REDUCTIONS[how](torch.stack(parts), dim=0), symbols[0]
        inputs = map(tracer.recorder.name_of, symbols)
        name = tracer.recorder.add("CombineEdgeTypes", inputs, edge_lists=lists, aggr=how)
        tracer.bind(result, Matrix.of(name, first.rows, first.axis, first.width))
    return result


def _group(tracer: SizeTracer, original: Callable[..., Any], xs: list[torch.Tensor], aggr: str | None) -> Any:
    lists = _edge_types(tracer, xs)
    return _combined(tracer, xs, lists, aggr) if lists and aggr in REDUCTIONS else original(xs, aggr)


def _attend(tracer: SizeTracer, original: Callable[..., Any], xs: list[torch.Tensor], q: Any, k_lin: Any) -> Any:
    """HAN's softmax over the edge types, in steps that each belong to one type or combine all."""
    if not (lists := _edge_types(tracer, xs)):
        return original(xs, q, k_lin)
    scores = [(q * torch.tanh(k_lin(x)).mean(0)).sum(-1) for x in xs]
    peak = _combined(tracer, scores, lists, "max").detach()
    powers = [(score - peak).exp() for score in scores]
    total = _combined(tracer, powers, lists, "sum")
    shares = [power / total for power in powers]
    return _combined(tracer, [share * x for share, x in zip(shares, xs, strict=True)], lists, "sum"), torch.cat(shares)


#: What is traced in place of a function, by its module and name.
GROUPS: dict[tuple[str, str], Callable[..., Any]] = {
    (pyg.HeteroConv.__module__, "group"): _group,
    (pyg.HANConv.__module__, "group"): _attend,
}


def known_to(model: torch.nn.Module) -> set[str]:
    """Returns the edge lists that a `HeteroConv` or a `HANConv` of the model has weights for."""
    kinds = []
    for module in model.modules():
        if isinstance(module, pyg.HeteroConv):
            kinds += list(module.convs.keys())
        elif isinstance(module, pyg.HANConv):
            kinds += module.metadata[1]
    return {typed_name("edge_index", tuple(kind)) for kind in kinds}
