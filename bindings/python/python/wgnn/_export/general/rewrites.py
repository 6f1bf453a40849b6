"""What is traced in place of PyG's functions that branch on values, write through views, or search in compiled code.

Each takes the tracer, the original function and its arguments, and gives the original's result.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch_geometric.nn as pyg
import torch_geometric.utils as utils

from ..graph import WHOLE_FUNCTIONS
from ..places import REQUIRED
from ..sizes import Size, plain
from ..symbols import ALL, Edges, Matrix, Rows, Unexportable, Unsupported
from ..tracer import Mode
from .sparse import coalescing, offsets_of
from .tracer import GeneralTracer

Original = Callable[..., Any]


def _whole(tracer: GeneralTracer, original: Original, args: Any, kwargs: Any) -> Any:
    """Records the call as the plain trace does. Returns `None` if that cannot export it."""
    with tracer.paused():
        result = tracer.whole_function(original, WHOLE_FUNCTIONS[original.__name__], args, kwargs)
    return None if any(isinstance(own, Unexportable) for own in tracer.symbols_in(result)) else result


def _edit(tracer: GeneralTracer, original: Original, *args: Any, **kwargs: Any) -> Any:
    """Edits a list of edges as such where it can, since the passes know those edits."""
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    edges, count = tracer.symbol(given["edge_index"]), given.get("num_nodes")
    if isinstance(edges, Edges) and edges.sources == edges.targets:
        is_all = original.__name__.startswith("remove") or getattr(count, "tree", None) == tracer.count_of(
            edges.targets
        )
        if is_all and (result := _whole(tracer, original, args, kwargs)):
            return result
    return original(*args, **kwargs)


def _count_for(index: torch.Tensor, given: Any) -> Any:
    return index.max().item() + 1 if given is None else given


def _scatter(_: Any, __: Any, src: Any, index: Any, dim: int = 0, dim_size: Any = None, reduce: str = "sum") -> Any:
    dim, how = dim % src.ndim, {"add": "sum", "max": "amax", "min": "amin", "mul": "prod"}.get(reduce, reduce)
    shape = (*src.shape[:dim], _count_for(index, dim_size), *src.shape[dim + 1 :])
    spread = index[(..., *[None] * (src.ndim - 1 - dim))].expand_as(src)
    if how == "any":
        return src.new_zeros(shape).scatter(dim, spread, src)
    src = src.float() if how == "mean" and not src.is_floating_point() else src
    return src.new_full(shape, int(how == "prod")).scatter_reduce(
        dim, spread, src, how, include_self=how in ("sum", "prod")
    )


def _softmax(
    tracer: GeneralTracer, _: Any, src: Any, index: Any = None, ptr: Any = None, num_nodes: Any = None, dim: int = 0
) -> Any:
    if ptr is not None:
        index, num_nodes = torch.repeat_interleave(ptr.diff()), ptr.size(0) - 1
    numbers, scores, count = tracer.symbol(index), tracer.symbol(src), _count_for(index, num_nodes)
    shifted = src - utils.scatter(src.detach(), index, dim, count, "max").index_select(dim, index)
    result = shifted.exp() / utils.scatter(shifted.exp(), index, dim, count).index_select(dim, index)
    with tracer.paused():
        if isinstance(numbers, Matrix) and isinstance(scores, Matrix) and scores.axis == dim % src.ndim:
            if (edges := tracer.targets.get(tracer.recorder.name_of(numbers))) and edges.rows == scores.rows:
                tracer.bind(result, tracer.recorder.apply("EdgeSoftmax", scores, edges=edges.name))
    return result


def _cumsum(_: Any, __: Any, x: torch.Tensor, dim: int = 0) -> torch.Tensor:
    return torch.cat([x.new_zeros(*x.shape[:dim], 1, *x.shape[dim + 1 :]), x.cumsum(dim)], dim)


def _require_sorted(tracer: GeneralTracer, batch: torch.Tensor, name: str) -> None:
    if tracer.symbol(test := (batch.diff() >= 0).all()) is not None:
        with tracer.paused():
            tracer.sets.require(tracer.grid(test).matrix, f"{REQUIRED} a sorted `batch`, as PyG's `{name}` does")


def _to_dense_batch(
    tracer: GeneralTracer,
    original: Original,
    x: torch.Tensor,
    batch: Any = None,
    fill_value: Any = 0.0,
    max_num_nodes: Any = None,
    batch_size: Any = None,
) -> Any:
    if batch is None and max_num_nodes is None:
        return original(x)
    batch = x.new_zeros(x.size(0), dtype=torch.long) if batch is None else batch
    _require_sorted(tracer, batch, "to_dense_batch")
    counts = utils.scatter(torch.ones_like(batch), batch, 0, _count_for(batch, batch_size))
    slots = tracer.range_of(counts.max().item() if max_num_nodes is None else max_num_nodes)
    mask = slots < counts[:, None]
    rows = x[((counts.cumsum(0) - counts)[:, None] + slots) * mask]
    return torch.where(mask[(..., *[None] * (x.ndim - 1))], rows, torch.as_tensor(fill_value, dtype=x.dtype)), mask


def _to_dense_adj(
    tracer: GeneralTracer,
    _: Any,
    edge_index: torch.Tensor,
    batch: Any = None,
    edge_attr: Any = None,
    max_num_nodes: Any = None,
    batch_size: Any = None,
) -> torch.Tensor:
    if batch is None:
        batch, batch_size = edge_index.new_zeros(edge_index.max().item() + 1), batch_size or 1
    counts = utils.scatter(torch.ones_like(batch), batch, 0, _count_for(batch, batch_size))
    slots, starts = (
        tracer.range_of(counts.max().item() if max_num_nodes is None else max_num_nodes),
        counts.cumsum(0) - counts,
    )
    places = [batch[edge_index[0]], *(end - starts[batch[end]] for end in edge_index)]
    values = torch.ones(edge_index.size(1)) if edge_attr is None else edge_attr
    if max_num_nodes is not None:
        is_kept = (places[1] < max_num_nodes) & (places[2] < max_num_nodes)
        places, values = [own[is_kept] for own in places], values[is_kept]
    cells = torch.zeros_like(counts[:, None, None] + slots[:, None] + slots, dtype=values.dtype)
    blank = cells[(..., *[None] * (values.ndim - 1))].expand(*cells.shape, *values.shape[1:])
    return blank.index_put(tuple(places), values, accumulate=True)


def _coalesce(
    _: Any,
    original: Original,
    edge_index: Any,
    edge_attr: Any = "???",
    num_nodes: Any = None,
    reduce: str = "sum",
    is_sorted: bool = False,
    sort_by_row: bool = True,
) -> Any:
    major, minor = edge_index[1 - sort_by_row], edge_index[int(sort_by_row)]
    first, groups = coalescing(major, minor, _count_for(minor, num_nodes))
    is_pair = isinstance(edge_index, tuple)
    edges = tuple(end[first] for end in edge_index) if is_pair else edge_index[:, first]

    def merged(values: Any) -> Any:
        if isinstance(values, list | tuple):
            return [merged(own) for own in values]
        return None if values is None else utils.scatter(values, groups, 0, first.size(0), reduce)

    return edges if isinstance(edge_attr, str) else (edges, merged(edge_attr))


def _index2ptr(_: Any, __: Any, index: torch.Tensor, size: Any = None) -> torch.Tensor:
    return offsets_of(index, _count_for(index, size))


def _one_hot(tracer: GeneralTracer, _: Any, index: torch.Tensor, num_classes: Any = None, dtype: Any = None) -> Any:
    count = _count_for(index, num_classes)
    if isinstance(count, Size):
        tracer.conditions.allowed.add(("equal", count.tree, count.value))
    return torch.nn.functional.one_hot(index, int(count)).to(dtype or torch.float32)


def _by_type(_: Any, __: Any, module: Any, x: torch.Tensor, type_vec: torch.Tensor) -> torch.Tensor:
    members = [(type_vec == kind).nonzero()[:, 0] for kind in range(module.num_types)]
    out = torch.cat([x[own] @ module.weight[kind] for kind, own in enumerate(members)])
    out = out[torch.cat(members).argsort(stable=True)]
    return out if module.bias is None else module.bias[type_vec] + out


def _sort_aggregation(
    tracer: GeneralTracer,
    _: Any,
    module: Any,
    x: Any,
    index: Any = None,
    ptr: Any = None,
    dim_size: Any = None,
    *__: Any,
    **___: Any,
) -> torch.Tensor:
    module.assert_sorted_index(index)
    order = x[:, -1].argsort(descending=True, stable=True)
    order = order[index[order].argsort(stable=True)]
    rows, _ = utils.to_dense_batch(x[order], index, max_num_nodes=module.k, batch_size=dim_size)
    return rows.flatten(1)


def _clouds(tracer: GeneralTracer, points: torch.Tensor, batch: Any) -> list[Matrix]:
    own = tracer.grid(points.reshape(points.size(0), -1))
    numbers = tracer.grid(points.new_zeros(points.size(0), dtype=torch.long) if batch is None else batch)
    return [tracer.recorder.attached(own.matrix), tracer.aligned(numbers.matrix, own.matrix.rows)]


def _as_found(tracer: GeneralTracer, name: str, result: torch.Tensor, symbol: Callable[[], Any]) -> torch.Tensor:
    """Binds what compiled code has returned."""
    try:
        tracer.bind(result, symbol())
    except Unsupported as why:
        tracer.bind(result, tracer.unexportable(f"`{name}`", str(why)))
    return result


def _neighbours(tracer: GeneralTracer, original: Original, *args: Any, **kwargs: Any) -> torch.Tensor:
    """`knn`, `radius`, `knn_graph` and `radius_graph`, whose edges the host lists."""
    call = inspect.signature(original).bind(*args, **kwargs)
    call.apply_defaults()
    given, name = call.arguments, original.__name__
    is_graph = name.endswith("_graph")
    if (
        is_graph
        and not tracer.handling.lists_neighbours
        and (result := _whole(tracer, original, args, kwargs)) is not None
    ):
        return result
    points = _clouds(tracer, given["x"], given["batch" if is_graph else "batch_x"])
    centres = points if is_graph else _clouds(tracer, given["y"], given["batch_y"])
    most, skips_itself = given["k" if "k" in given else "max_num_neighbors"], is_graph and not given["loop"]

    def symbol() -> Matrix:
        if given.get("cosine"):
            raise Unsupported("it measures by cosine")
        sets, reach = tracer.sets, {"r": float(given["r"])} if "r" in given else {}
        slots = [centres[0].rows, Rows("fixed", str(most + skips_itself))]
        slots[1] = ALL if most + skips_itself == 1 else slots[1]
        found = sets.layer("Neighbours", [*points, *centres], Rows("made", ""), k=most + skips_itself, **reach)
        found = sets.aligned(found, sets.product(slots))
        owners = sets.projection(slots, [0])
        is_other = ["sub", 1, ["mul", ["equal", "$0", "$1"], int(skips_itself)]]
        kept = sets.repeated(sets.exact(["mul", ["less", -1, "$0"], is_other], found, owners), result.size(1))
        ends = [sets.take(own, kept).sources[0] for own in (owners, found)]
        is_flipped = is_graph and given["flow"] == "source_to_target"
        return replace(Matrix.of("", kept.rows, 1, 2), sources=tuple(ends[:: -1 if is_flipped else 1]))

    with tracer.paused():
        result = original(*plain(args), **plain(kwargs))
        return _as_found(tracer, name, result, symbol)


def _farthest(
    tracer: GeneralTracer,
    original: Original,
    x: Any,
    batch: Any = None,
    ratio: Any = 0.5,
    random_start: bool = True,
    *_: Any,
    **__: Any,
) -> torch.Tensor:
    batch = x.new_zeros(x.size(0), dtype=torch.long) if batch is None else batch
    points, counts = (
        _clouds(tracer, x, batch),
        (utils.scatter(torch.ones_like(batch), batch).float() * ratio).ceil().long(),
    )

    def symbol() -> Matrix:
        sets, wanted = tracer.sets, tracer.grid(counts).matrix
        return sets.layer("FarthestPoints", [*points, wanted], sets.repeated(wanted, len(result)).rows)

    with tracer.paused():
        result = original(x, batch, plain(ratio), random_start)
        return _as_found(tracer, "fps", result, symbol)


def _dropout_edge(
    tracer: GeneralTracer,
    original: Original,
    edge_index: torch.Tensor,
    p: float = 0.5,
    force_undirected: bool = False,
    training: bool = True,
) -> Any:
    if not training or p == 0 or tracer.mode is Mode.TRAINING_CHECK:
        return original(edge_index, p, force_undirected, False)
    # Where dropout is off, as in the comparison with PyTorch, a chance of 1 must still drop every edge.
    kept = torch.nn.functional.dropout(torch.ones(edge_index.size(1)), p) > int(p == 1)
    if not force_undirected:
        return edge_index[:, kept], kept
    kept &= edge_index[0] <= edge_index[1]
    return torch.cat([edge_index[:, kept], edge_index[:, kept].flip(0)], 1), kept.nonzero().flatten().repeat(2)


_IN_UTILS = {
    "dropout_edge": _dropout_edge,
    **{"scatter": _scatter, "softmax": _softmax, "cumsum": _cumsum, "coalesce": _coalesce, "one_hot": _one_hot},
    **{"to_dense_batch": _to_dense_batch, "to_dense_adj": _to_dense_adj},
    **dict.fromkeys(("add_self_loops", "add_remaining_self_loops", "remove_self_loops"), _edit),
}
_SEARCHES = {**dict.fromkeys(("knn", "radius", "knn_graph", "radius_graph"), _neighbours), "fps": _farthest}
#: By the module or the class that has the function, and its name.
REWRITES: dict[tuple[Any, str], Callable[..., Any]] = {
    **{("torch_geometric.utils", name): own for name, own in _IN_UTILS.items()},  # type: ignore[misc]
    **{(module, name): own for module in ("torch_geometric.nn", "torch_cluster") for name, own in _SEARCHES.items()},
    ("torch_geometric.index", "index2ptr"): _index2ptr,
    (pyg.HeteroLinear, "forward"): _by_type,
    (pyg.SortAggregation, "forward"): _sort_aggregation,
}
