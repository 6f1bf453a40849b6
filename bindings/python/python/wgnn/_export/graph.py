"""Operations between rows: indexing by an edge's end or by `batch`, scattering, and editing or finding edges."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from .columns import rearranged, require_every_row
from .dense import looked_up
from .escapes import ADVICE
from .pointwise import NARROW_INTEGERS, is_learned, pointwise
from .recorder import batch_of
from .symbols import ALL, GRAPHS, Edges, Index, Largest, Matrix, Rows, Step, Symbol, Unsupported, require
from .tracer import Call, handles, tensors_in

REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "max", "amax": "max", "min": "min", "amin": "min"}


def index_of(call: Call, index: torch.Tensor, domain: Rows | None = None) -> Index:
    symbol = call.symbol(index)
    # PyG's norms make a `batch` of zeros where they are given none.
    if symbol is None and not index.any():
        return Index((Step("all", domain or ALL, ALL),))
    if not isinstance(symbol, Index):
        raise Unsupported("only an edge's end or `batch` can index rows")
    return symbol


def gathered(call: Call, x: torch.Tensor, index: torch.Tensor, axis: int) -> Symbol:
    steps, symbol = index_of(call, index).steps, call.symbol(x)
    if isinstance(symbol, Index):
        return Index(steps + symbol.steps)
    if steps[0].side == "all":
        require(call.matrix(x).rows == ALL, "it picks the first row")
        nodes = [rows for rows, count in call.tracer.counts.items() if rows.kind == "nodes" and count == len(index)]
        require(len(nodes) == 1, "it repeats a row, and not once for each node")
        return call.tracer.repeated(call.matrix(x), nodes[0], axis)
    recorder, given = call.recorder, call.with_rows(x, steps[-1].range, axis)
    # Truncating after the gather lets a later `Lookup` find the field.
    matrix = (untruncated := recorder.before_truncation(given)) or given
    for step in reversed(steps):
        own: dict[str, Any] = {"node_type": step.domain.name} if step.side == "graph" else {}
        matrix = recorder.noting_batch(
            recorder.apply("Gather", matrix, rows=step.domain, **step.options(), **own), step
        )
    return recorder.truncated(matrix) if untruncated else matrix


def require_size(call: Call, index: torch.Tensor, is_stated: bool) -> None:
    """Checks the size of a scatter: wgnn returns a row for every node or graph, but torch only up to the
    largest index.
    """
    by_edges = index_of(call, index).steps[0].domain.kind == "edges"
    require(is_stated or not by_edges, f"its result would end at the last row that an edge names; {ADVICE}")


def scattered(call: Call, source: torch.Tensor, index: torch.Tensor, axis: int, how: str) -> Matrix:
    require(how in REDUCTIONS, f"it reduces by {how}")
    how, symbol, dtype = REDUCTIONS[how], call.symbol(source), call.result.dtype
    require(how not in ("sum", "mean") or source.dtype not in NARROW_INTEGERS, f"a sum of {source.dtype} wraps around")
    require(how != "mean" or (dtype.is_floating_point and source.dtype != torch.bool), f"it averages {source.dtype}")
    # torch adds truth values by `or`.
    how = "max" if how == "sum" and dtype == torch.bool else how
    steps = index_of(call, index, symbol.rows if isinstance(symbol, Matrix) else None).steps
    require(len(steps) == 1 or how in ("sum", "mean"), "through two indexes it can only sum or average")

    def along(x: Matrix, path: tuple[Step, ...], how: str) -> Matrix:
        for step in path:
            x = call.recorder.noting_batch(
                call.recorder.apply("Scatter", x, rows=step.range, reduce=how, **step.options()), step
            )
        return replace(x, axis=None if x.rows == ALL else axis)

    is_constant = symbol is None and not is_learned(source)
    if is_constant and how == "sum" and source.numel() == source.size(axis) and bool((source == 1).all()):
        return along(call.recorder.degree(steps[0]), steps[1:], how)
    x = call.with_rows(source, steps[0].domain, axis)
    if len(steps) == 1 or how == "sum":
        return along(x, steps, how)
    counts = along(call.recorder.degree(steps[0]), steps[1:], "sum")
    return call.recorder.expression(["div", "$0", ["max", "$1", 1]], along(x, steps, "sum"), counts)


@handles("getitem")
def _get(call: Call, x: torch.Tensor, key: Any) -> Any:
    symbol, keys = call.symbol(x), key if isinstance(key, tuple) else (key,)
    is_whole = all(
        part is None or part is ... or (isinstance(part, slice) and part == slice(None)) for part in keys[1:]
    )
    if isinstance(symbol, Edges):
        if isinstance(keys[0], int) and is_whole:
            return symbol.end(keys[0] % 2)
        require(is_whole and torch.as_tensor(keys[0]).tolist() == [1, 0], "it selects edges")
        return replace(symbol, is_flipped=not symbol.is_flipped)
    if isinstance(call.symbol(keys[0]), Index) and keys[0].ndim == 1:
        if len(keys) > 1:
            return call.composed(lambda: x[keys[0]][(slice(None), *keys[1:])])
        return gathered(call, x, keys[0], 0)
    if symbol is None:
        require(len(keys) == 1, "it indexes by values that depend on the graph")
        return looked_up(call, keys[0], x)
    if isinstance(symbol, Index):
        require(is_whole and isinstance(keys[0], slice) and keys[0] == slice(None), "it selects among node numbers")
        return symbol
    require_every_row(x, key, call.matrix(x))
    return rearranged(call, [x])


@handles("setitem")
def _set(call: Call, x: torch.Tensor, key: Any, value: Any) -> Any:
    if isinstance(call.symbol(key), Matrix) and key.dtype == torch.bool:
        require(torch.as_tensor(value).numel() == 1 and call.symbol(value) is None, "it assigns to a selection of rows")
        return call.composed(lambda: x.masked_fill(key.reshape(*key.shape, *[1] * (x.ndim - key.ndim)), value))
    if call.symbol(value) is None:
        chosen = torch.zeros_like(x, dtype=torch.bool)
        require(not call.tracer.symbols_in(key), "it assigns to a selection of rows")
        require_every_row(x, key, call.matrix(x))
        chosen[key] = True
        require(not is_learned(value), "it assigns a parameter")
        require(call.matrix(x).axis == 0 and bool((chosen == chosen[:1]).all()), "it assigns to a selection of rows")
        return pointwise(call, lambda *parts: ["where", *parts], chosen[:1], call.result[:1].detach() * chosen[:1], x)
    if value.dtype != x.dtype:
        return call.composed(lambda: call.function(x, key, value.to(x.dtype)))
    (result,) = rearranged(call, [x, value])
    if isinstance(result, Matrix):
        require_every_row(x, key, result)
    return result


@handles("unbind", "flip", "stack")
def _on_edges_or_columns(call: Call, first: Any, *rest: Any, **named: Any) -> Any:
    symbols, dimension = [call.symbol(x) for x in tensors_in(first)], [*rest, *named.values(), 0][0]
    if not isinstance(symbols[0], Edges | Index):
        return rearranged(call, tensors_in(first))
    require(dimension in (0, [0], (0,)), "it reorders edges")
    if isinstance(edges := symbols[0], Edges) and call.name != "stack":
        return (
            [edges.end(0), edges.end(1)] if call.name == "unbind" else replace(edges, is_flipped=not edges.is_flipped)
        )
    for edges in call.tracer.edges.values():
        for either in (edges, replace(edges, is_flipped=not edges.is_flipped)):
            if symbols == [either.end(0), either.end(1)]:
                return either
    raise Unsupported("it makes new edges")


@handles("index_select")
def _select(call: Call, x: torch.Tensor, dim: int, index: torch.Tensor) -> Any:
    symbol = call.symbol(x)
    if symbol is None and isinstance(call.symbol(index), Matrix) and dim == 0:
        return looked_up(call, index, x)
    is_within_rows = isinstance(symbol, Matrix) and dim % x.ndim != (symbol.axis or 0)
    return rearranged(call, [x]) if is_within_rows else gathered(call, x, index, dim % x.ndim)


@handles("gather")
def _gather(call: Call, x: torch.Tensor, dim: int, index: torch.Tensor) -> Symbol:
    require(dim % x.ndim == 0 and index.shape[1:] == x.shape[1:], "it takes parts of rows")
    return gathered(call, x, index, 0)


@handles("scatter_add", "index_add", "scatter_reduce", "index_reduce")
def _scatter_into(
    call: Call,
    x: torch.Tensor,
    dim: int,
    index: torch.Tensor,
    src: Any = None,
    reduce: str = "sum",
    *,
    source: Any = None,
    include_self: bool = True,
) -> Symbol | None:
    src = source if src is None else src
    require(call.name.startswith("index") or index.shape == src.shape, "it scatters parts of rows")
    result = scattered(call, src, index, dim % x.ndim, reduce)
    if call.symbol(x) is None and not is_learned(x) and not x.any() and (reduce == "sum" or not include_self):
        return result
    require(reduce == "sum" and include_self, "only zeros can be reduced into, with include_self=False")
    call.tracer.bind(sums := call.result.clone(), result)
    return call.composed(lambda: x | sums if x.dtype == torch.bool else x + sums)


@handles("scatter")
def _keep_largest(
    call: Call, x: torch.Tensor, dim: int, index: torch.Tensor, src: Any = None, *, value: Any = None
) -> Symbol:
    places, values = call.symbol(index), value if src is None else src
    if (
        isinstance(places, Largest)
        and places.part == "indices"
        and dim % 2 == 1
        and call.symbol(x) is None
        and not x.any()
    ):
        if call.symbol(values) == replace(places, part="values"):
            return call.recorder.apply("MaxK", places.of, k=places.k)
        if call.symbol(values) is None and bool((torch.as_tensor(values) == 1).all()):
            return replace(places, part="mask")
    raise Unsupported("where several values go to one place its result is not defined; use scatter_add")


@handles("bincount")
def _count(call: Call, index: torch.Tensor, weights: torch.Tensor | None = None, minlength: int = 0) -> Matrix:
    require_size(call, index, minlength == len(call.result))
    return scattered(call, torch.ones(len(index)) if weights is None else weights, index, 0, "sum")


def _scatter(
    call: Call, src: torch.Tensor, index: torch.Tensor, dim: int = 0, dim_size: Any = None, reduce: str = "sum"
) -> Matrix:
    require_size(call, index, dim_size is not None)
    return scattered(call, src, index, dim % src.ndim, reduce)


def _softmax(
    call: Call, src: torch.Tensor, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Symbol | None:
    require(index is not None, "it needs `index`")
    steps = index_of(call, index, call.matrix(src).rows).steps
    x = call.with_rows(src, steps[0].domain, dim % src.ndim)
    if [step.side for step in steps] == ["target"]:
        return call.recorder.apply("EdgeSoftmax", x, edges=x.rows.name)

    def for_each_row(values: Matrix, how: str) -> Matrix:
        call.tracer.bind(stand_in := src.clone(), values)
        call.tracer.bind(reduced := src.clone(), scattered(call, stand_in, index, dim % src.ndim, how))
        call.tracer.bind(stand_in, gathered(call, reduced, index, dim % src.ndim))
        return call.matrix(stand_in)

    powers = call.recorder.expression(["exp", ["sub", "$0", "$1"]], x, for_each_row(x, "max"))
    return call.recorder.expression(["div", "$0", "$1"], powers, for_each_row(powers, "sum"))


def edges_of(call: Call, edge_index: Any, ends: tuple[Rows, Rows] | None = None) -> Edges:
    """`ends` are the rows that the edges must come from and go to."""
    edges = call.symbol(edge_index)
    if ends and call.tracer.is_general and not (isinstance(edges, Edges) and (edges.sources, edges.targets) == ends):
        return call.tracer.listed_edges(edge_index, *ends)
    if not isinstance(edges, Edges):
        raise Unsupported("its edges are not an `edge_index` among the model's inputs")
    return edges


def _edit(
    call: Call, edge_index: torch.Tensor, edge_attr: Any = None, fill_value: Any = None, num_nodes: Any = None
) -> list[Symbol]:
    before = edges_of(call, edge_index)
    require(
        call.name == "remove_self_loops" or num_nodes is not None,
        f"it would add loops only up to the last node that an edge names; {ADVICE}",
    )
    after = replace(before, name=call.recorder.add(call.name, edges=before.name))
    call.tracer.edges.setdefault(after.name, after)
    if edge_attr is None:
        return [after]
    require(not (before.is_flipped and isinstance(fill_value, str)), "it fills loops from edges that were flipped")
    require(not call.tracer.symbols_in(fill_value), "its `fill_value` depends on the graph")
    fill: dict[str, Any] = (
        {} if fill_value is None else {"fill_value": fill_value if isinstance(fill_value, str) else float(fill_value)}
    )
    return [
        after,
        call.recorder.apply(
            "CarryEdges", call.with_rows(edge_attr, before.rows), rows=after.rows, edges=after.name, **fill
        ),
    ]


def _is_batch_of(call: Call, batch: torch.Tensor, nodes: Rows) -> bool:
    if isinstance(symbol := call.symbol(batch), Matrix) and call.tracer.is_general:
        layer = call.recorder.layers.get(call.recorder.name_of(symbol), {})
        return layer.get("side") == "graph" and symbol.rows == nodes
    return index_of(call, batch).steps == (Step("graph", nodes, GRAPHS),)


def found_edges(call: Call, kind: str, x: torch.Tensor, batch: torch.Tensor | None, **options: Any) -> Edges:
    points = call.matrix(x)
    require(points.rows.kind == "nodes" and points.axis == 0, "its points are not nodes")
    require(batch is None or _is_batch_of(call, batch, points.rows), "it needs the graph's own `batch`")
    name = call.recorder.add(kind, [call.recorder.name_of(points)], **options)
    call.recorder.implied[name] += [] if batch is None else [batch_of(points.rows)]
    return Edges(name, points.rows, points.rows)


def _knn(
    call: Call,
    x: torch.Tensor,
    k: int,
    batch: Any = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    *_: Any,
    **__: Any,
) -> Edges:
    require(not cosine, "it measures by cosine")
    return replace(found_edges(call, "knn_graph", x, batch, k=k, loop=loop), is_flipped=flow != "source_to_target")


def _radius(
    call: Call,
    x: torch.Tensor,
    r: float,
    batch: Any = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    *_: Any,
    **__: Any,
) -> Edges:
    edges = found_edges(call, "radius_graph", x, batch, r=float(r), loop=loop, max_num_neighbors=max_num_neighbors)
    return replace(edges, is_flipped=flow != "source_to_target")


#: Python functions that are exported whole, by their name.
WHOLE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"scatter": _scatter, "softmax": _softmax, "knn_graph": _knn, "radius_graph": _radius},
    **dict.fromkeys(("add_self_loops", "add_remaining_self_loops", "remove_self_loops"), _edit),
}


def modules_of(name: str) -> tuple[str, ...]:
    """Returns the modules that have one of `WHOLE_FUNCTIONS`."""
    return ("torch_geometric.nn", "torch_cluster") if name.endswith("_graph") else ("torch_geometric.utils",)
