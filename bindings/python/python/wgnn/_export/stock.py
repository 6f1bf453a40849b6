"""PyG's own layers, each exported as the one layer of its name. A layer with an option that wgnn lacks is traced
instead.
"""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch_geometric.nn as pyg

from .._errors import ExportError
from .._values import typed_name
from .graph import REDUCTIONS, edges_of
from .symbols import Edges, Matrix, Rows, Symbol, require
from .tracer import Call, Mode

CHANNELS = "in_channels out_channels"
ATTENTION = f"{CHANNELS} heads concat edge_dim"
GAT = f"{ATTENTION} negative_slope add_self_loops fill_value residual"
RELATIONS = f"{CHANNELS} num_relations num_bases num_blocks"

#: For each class, the arguments that it keeps as attributes, and the attribute that is `None` without a bias.
LAYERS: dict[type, tuple[str, str]] = {
    pyg.GCNConv: (f"{CHANNELS} improved add_self_loops normalize", "bias"),
    pyg.SAGEConv: (f"{CHANNELS} normalize root_weight project", "lin_l.bias"),
    pyg.GraphConv: (CHANNELS, "lin_rel.bias"),
    pyg.GATConv: (GAT, "bias"),
    pyg.GATv2Conv: (f"{GAT} share_weights", "bias"),
    pyg.TransformerConv: (f"{ATTENTION} beta root_weight", "lin_skip.bias"),
    pyg.SGConv: (f"{CHANNELS} K add_self_loops", "lin.bias"),
    pyg.TAGConv: (f"{CHANNELS} K normalize", "bias"),
    pyg.ChebConv: (f"{CHANNELS} normalization", "bias"),
    pyg.APPNP: ("K alpha add_self_loops normalize", ""),
    pyg.LGConv: ("normalize", ""),
    pyg.RGCNConv: (RELATIONS, "bias"),
    pyg.FastRGCNConv: (RELATIONS, "bias"),
    pyg.RGATConv: (
        f"{RELATIONS} mod attention_mechanism attention_mode heads dim concat negative_slope edge_dim",
        "bias",
    ),
}
#: The arguments of `forward` that are a layer's further inputs, in their order.
EDGE_INPUTS = ("edge_type", "edge_weight", "edge_attr")
#: The modules that PyG's layers are made of, beside aggregations.
PARTS = {"Linear", "HeteroLinear", "HeteroDictLinear", "ReLU", "ModuleList", "ModuleDict", "ParameterDict"}
#: The methods in which a layer or a part of it computes.
STEPS = ("forward", "propagate", "message", "aggregate", "message_and_aggregate", "update", "edge_update")
#: torch's hooks for all modules.
GLOBAL_HOOKS = ("_global_forward_hooks", "_global_forward_pre_hooks")


def _has_hooks(module: torch.nn.Module, names: Iterable[str]) -> bool:
    """Whether `module` has hooks, other than the one that a lazy module has until it first runs."""
    hooks = [hook for name in names for hook in getattr(module, name).values()]
    return any(getattr(hook, "__name__", "") != "initialize_parameters" for hook in hooks)


def _is_unchanged(module: torch.nn.Module, is_part: bool) -> bool:
    """Whether `module` has no hook and no replaced method. The hooks around a whole layer run outside it, and are
    traced.
    """
    hooks = [name for name in vars(module) if name.endswith(("forward_hooks", "forward_pre_hooks"))]
    if _has_hooks(module, [name for name in hooks if is_part or not name.startswith("_forward")]):
        return False
    steps = STEPS if isinstance(module, pyg.MessagePassing) else ["forward"]
    # A wrapper takes over the `__module__` of what it wraps, but not its globals.
    scopes = [getattr(getattr(module, name), "__globals__", {}) for name in steps]
    return all(scope.get("__name__", "").startswith(("torch.", "torch_geometric.")) for scope in scopes)


def is_changed(module: Any) -> bool:
    """Whether `module` would be exported as one layer, but for a hook or a replaced part."""
    return (
        (type(module) in LAYERS or type(module) is pyg.HGTConv)
        and str(module.aggr) in REDUCTIONS
        and not is_stock(module)
    )


def is_stock(module: Any) -> bool:
    """Whether `module` computes what its class does. A layer with a hook inside it, or with another part, is traced."""
    if type(module) not in LAYERS and type(module) is not pyg.HGTConv:
        return False
    parts = [part for part in module.modules() if part is not module]
    aggregation = type(module.aggr_module).__name__.removesuffix("Aggregation").lower()
    return (
        REDUCTIONS.get(aggregation) == REDUCTIONS.get(str(module.aggr))
        and not module.explain
        and not any(getattr(torch.nn.modules.module, name) for name in GLOBAL_HOOKS)
        and all(type(part).__name__ in PARTS or part is module.aggr_module for part in parts)
        and all(_is_unchanged(part, part is not module) for part in module.modules())
    )


def describe(call: Call, module: Any, forward: Callable[..., Any], path: str) -> Any:
    """Returns the symbols of the layer's results. Raises `Unsupported` for what only tracing can express."""
    given = {
        name: value
        for name, value in inspect.signature(forward).bind(*call.args, **call.kwargs).arguments.items()
        if value is not None
    }
    require(
        module.flow == "source_to_target" and isinstance(module.aggr, str) and module.aggr in REDUCTIONS,
        "its aggregation",
    )
    state = {
        key: tensor
        for key, tensor in module.state_dict(keep_vars=True).items()
        if not torch.nn.parameter.is_lazy(tensor)
    }
    call.tracer.read.update(map(id, state.values()))
    weights = call.recorder.store(state, path or "model")
    if getattr(module, "share_weights", False):
        call.recorder.weights.copies.update(name for name in weights.names if name.startswith(f"{weights}.lin_r."))
    if type(module) is pyg.HGTConv:
        return _transformer_by_type(call, module, given, weights)

    require(set(given) <= {"x", "edge_index", *EDGE_INPUTS}, "its further arguments")
    pair = given["x"] if isinstance(given.get("x"), tuple | list) else [given.get("x")] * 2
    rows = [symbol.rows for part in pair if isinstance(symbol := call.symbol(part), Matrix) and symbol.axis == 0]
    edges = edges_of(call, given["edge_index"], (rows[0], rows[1]) if len(rows) == 2 else None)
    if call.tracer.is_general and "edge_type" in given:
        require(
            call.recorder.name_of(call.with_rows(given["edge_type"], edges.rows)) not in call.recorder.layers,
            "its relations",
        )
    walked, carry = _as_walked(call, edges)
    inputs = [
        _features(call, module, given.get("x"), walked),
        *(carry(_edge_values(call, name, given[name], edges)) for name in EDGE_INPUTS if name in given),
    ]
    options = _options(module)
    require(walked.sources == walked.targets or not options.get("add_self_loops"), "its loops between two sets")
    if call.tracer.mode is Mode.LEARNING and module.training and getattr(module, "dropout", 0):
        options["dropout"] = module.dropout
    name = call.recorder.add(type(module).__name__, inputs, edges=walked.name, weights=weights, **options)
    return Matrix.of(name, walked.targets, 0, call.result.size(1))


def _options(module: Any) -> dict[str, Any]:
    names, bias = LAYERS[type(module)]
    options = {name: getattr(module, name) for name in names.split()} | {"aggr": REDUCTIONS[module.aggr]}
    require(not isinstance(options.get("fill_value"), torch.Tensor), "its `fill_value`")
    if bias:
        owner, _, attribute = bias.rpartition(".")
        options["bias"] = getattr(module.get_submodule(owner), attribute) is not None
    if isinstance(module, pyg.ChebConv):
        options["K"] = len(module.lins)
    if isinstance(module, pyg.RGCNConv):
        options["root_weight"] = module.root is not None
    return options


def _edge_values(call: Call, name: str, values: torch.Tensor, edges: Edges) -> Matrix:
    matrix = call.with_rows(values, edges.rows)
    return (call.recorder.before_truncation(matrix) if name == "edge_type" else None) or matrix


def _as_walked(call: Call, edges: Edges) -> tuple[Edges, Callable[[Matrix], str]]:
    """Returns the edges as a list of their own, and a function that maps an edge value onto that list and names it."""
    recorder = call.recorder
    walked = (
        Edges(recorder.add("reverse_edges", edges=edges.name), edges.targets, edges.sources)
        if edges.is_flipped
        else edges
    )

    def carry(values: Matrix) -> str:
        name = recorder.name_of(values)
        return recorder.add("CarryEdges", [name], edges=walked.name) if edges.is_flipped else name

    return walked, carry


def _features(call: Call, module: Any, x: Any, edges: Edges) -> Any:
    if x is None:
        call.recorder.fixed_nodes[edges.sources.name] = module.in_channels_l
        return None
    pair = x if isinstance(x, tuple | list) else (x, x)
    require(all(part is not None and part.ndim == 2 for part in pair), "its features")
    sources, targets = (
        call.recorder.name_of(call.with_rows(part, rows))
        for part, rows in zip(pair, (edges.sources, edges.targets), strict=True)
    )
    return sources if sources == targets else [sources, targets]


def _transformer_by_type(call: Call, module: Any, given: dict[str, Any], weights: str) -> list[Symbol]:
    if (order := list(given["edge_index_dict"])) != [kind for kind in module.edge_types if kind in order]:
        why = "PyG's own layer gives edge types each other's weights unless they come in the order of its `metadata`"
        raise ExportError(call.tracer.unexportable("`HGTConv`", why).message)
    lists = [typed_name("edge_index", edge_type) for edge_type in given["edge_index_dict"]]
    found = [edges_of(call, edges) for edges in given["edge_index_dict"].values()]
    require(
        all(edges.name == name and not edges.is_flipped for edges, name in zip(found, lists, strict=True)),
        "it takes the graph's own edges",
    )
    parts = {kind: call.recorder.name_of(call.with_rows(x, Rows("nodes", kind))) for kind, x in given["x_dict"].items()}
    sizes = {"in_channels": -1, "out_channels": module.out_channels, "heads": module.heads}
    name = call.recorder.add(
        "HGTConv", [parts], metadata=[list(module.node_types), list(module.edge_types)], weights=weights, **sizes
    )
    call.recorder.implied[name] += lists
    return [
        Matrix.of(call.recorder.add("Select", [name], node_type=kind), Rows("nodes", kind), 0, module.out_channels)
        for kind in call.result
    ]
