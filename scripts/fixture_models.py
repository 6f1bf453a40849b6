"""The descriptions of the test fixtures. Together they have every layer, and each of its options.

A name that begins with `typed` runs on the graph with types. One with `ranked` makes choices that rounding may change.
"""

from typing import Any

Layer = dict[str, Any]

WIDTH = 6
NODES = 48
RELATIONS = 4
TYPES = {"author": 5, "paper": WIDTH, "venue": 3}
EDGE_TYPES = [
    ["author", "writes", "paper"],
    ["paper", "cites", "paper"],
    ["paper", "by", "author"],
    ["venue", "prints", "paper"],
    ["paper", "in", "venue"],
]


def layer(kind: str, **options: Any) -> Layer:
    return {"type": kind, **options}


def conv(kind: str, source: Any, target: int, **options: Any) -> Layer:
    return layer(f"{kind}Conv", in_channels=source, out_channels=target, **options)


def linear(source: int, target: int, **options: Any) -> Layer:
    return layer("Linear", in_features=source, out_features=target, **options)


def between_linears(*activations: Layer) -> list[Layer]:
    return [step for activation in activations for step in (linear(WIDTH, WIDTH), activation)]


def weighted(source: str, **options: Any) -> Layer:
    return conv("GCN", WIDTH, WIDTH, inputs=[source, "edge_weight"], **options)


def side_by_side(*layers: Layer, inputs: list[Any]) -> list[Layer]:
    """Each on the same inputs unless it names its own, so that no error in one is lost in the next."""
    named = [{"name": f"part{at}", "inputs": inputs, **part} for at, part in enumerate(layers)]
    return [*named, layer("Concat", inputs=[part["name"] for part in named])]


def expression(tree: Any, *inputs: str, **options: Any) -> Layer:
    return layer("Expression", expression=tree, inputs=list(inputs), **options)


def mlp(source: int, target: int) -> list[Layer]:
    return [linear(source, 7), layer("ReLU"), linear(7, target)]


def relational(kind: str, source: Any, target: int, **options: Any) -> Layer:
    return conv(kind, source, target, num_relations=RELATIONS, **options)


def pna(**options: Any) -> Layer:
    return conv("PNA", WIDTH, 4, deg=[1, 5, 9, 4, 0, 2], **options)


def hetero(make: Any, **options: Any) -> Layer:
    convs = [{"edge_type": edges, "conv": make([TYPES[edges[0]], TYPES[edges[2]]])} for edges in EDGE_TYPES]
    return layer("HeteroConv", convs=convs, **{"inputs": ["x"], **options})


def for_papers(*layers: Layer) -> list[Layer]:
    named = [{"name": f"all{at}", **part} for at, part in enumerate(layers)]
    selected = [layer("Select", node_type="paper", inputs=[part["name"]]) for part in named]
    return [*named, *side_by_side(*selected, inputs=[])]


def on_found_edges(search: Layer) -> list[Layer]:
    """Every kind of traversal, on edges that a search finds."""
    walks = [
        *(conv("SAGE", WIDTH, 2, aggr=aggr) for aggr in ("sum", "mean", "max", "min")),
        conv("GCN", WIDTH, 2),
        conv("GAT", WIDTH, 2, heads=2),
        conv("GATv2", WIDTH, 2, add_self_loops=False),
        conv("Transformer", WIDTH, 2),
        layer("EdgeConv", nn=mlp(2 * WIDTH, 2), aggr="mean"),
        pna(aggregators=["std"], scalers=["linear"]),
    ]
    return [
        {"name": "near", "inputs": ["pos"], **search},
        *side_by_side(*({"edges": "near", **walk} for walk in walks), inputs=["x"]),
    ]


MULTIPLIED = {"attention_mode": "multiplicative-self-attention"}
UNARY = ["abs", "square", "floor", "exp", "sin", "cos", "erf", "tanh", "sigmoid", "relu", "is_inf", "is_nan"]

MODELS: dict[str, list[Layer]] = {
    "gcn": [
        conv("GCN", WIDTH, 40),
        layer("ReLU"),
        layer("Dropout", p=0.3),
        conv("GCN", 40, 3),
        layer("LogSoftmax", dim=1),
    ],
    "gcn-options": [
        weighted("x", name="a", improved=True, cached=True),
        weighted("a", name="b", normalize=False, bias=False),
        weighted("b", name="c", add_self_loops=False),
        conv("GCN", -1, WIDTH, inputs=["c", None], improved=True, aggr="mean"),
        conv("GCN", WIDTH, 5, aggr="max"),
    ],
    "gcn-batch-norm": [
        conv("GCN", WIDTH, WIDTH),
        layer("BatchNorm", in_channels=WIDTH),
        layer("ReLU"),
        layer("BatchNorm1d", num_features=WIDTH, affine=False, eps=0.1),
    ],
    "sparse-features": [conv("SAGE", 90, 16, inputs=["words"]), layer("ReLU"), conv("GCN", 16, 3)],
    "sage": [conv("SAGE", WIDTH, 40), layer("ReLU"), conv("SAGE", 40, 3), layer("Softmax", dim=-1)],
    "sage-options": [
        conv("SAGE", [WIDTH, WIDTH], 7, aggr="max", project=True, normalize=True),
        conv("SAGE", 7, 9, aggr="min", root_weight=False, bias=False),
        conv("SAGE", 9, 2, aggr="sum"),
    ],
    "gat": [conv("GAT", WIDTH, 8, heads=5, dropout=0.5), layer("ELU"), conv("GAT", 40, 3)],
    "gat-options": [
        conv("GAT", [WIDTH, WIDTH], 5, heads=3, concat=False, residual=True, negative_slope=0.4),
        conv("GAT", 5, 3, heads=2, add_self_loops=False, bias=False, residual=True),
        conv("GAT", WIDTH, 2, heads=3, aggr="max"),
        conv("GAT", WIDTH, 5, aggr="mean"),
    ],
    "gin": [
        layer("GINConv", nn=[linear(WIDTH, 40), layer("BatchNorm1d", num_features=40), layer("ReLU")], train_eps=True),
        layer("GINConv", nn=[linear(40, 4), layer("Tanh")], eps=0.5),
        layer("GINConv", nn=[layer("Identity")], aggr="max"),
        layer("global_add_pool"),
        layer("Sequential", layers=[linear(4, 5), layer("Sequential", layers=[linear(5, 2, bias=False)])]),
    ],
    "mean-pool": [linear(WIDTH, 30), layer("global_mean_pool")],
    "max-pool": [layer("global_max_pool"), linear(WIDTH, 2)],
    "edge-rows": [linear(3, 5, inputs=["edge_attr"]), layer("Sigmoid")],
    "in-place": [
        linear(WIDTH, WIDTH, name="a"),
        layer("Sequential", layers=[layer("ReLU", inplace=True)]),
        linear(WIDTH, 2, inputs=["a"]),
    ],
    "detach": [linear(WIDTH, 3, name="a"), layer("Detach", name="held"), layer("Mul", inputs=["a", "held"])],
    "no-operations": [layer("Dropout")],
    "piecewise-activations": between_linears(
        layer("LeakyReLU", negative_slope=0.3),
        layer("PReLU"),
        layer("PReLU", num_parameters=WIDTH),
        layer("ReLU6"),
        layer("Hardtanh", min_val=-2.0, max_val=3.0),
    ),
    "smooth-activations": between_linears(
        layer("ELU", alpha=0.7),
        layer("SELU"),
        layer("GELU"),
        layer("GELU", approximate="tanh"),
        layer("SiLU"),
        layer("Mish"),
        layer("Softplus", beta=2.0, threshold=3.0),
    ),
    "gat-edges": side_by_side(
        conv("GAT", WIDTH, 2, heads=3, edge_dim=3),
        conv("GAT", WIDTH, 4, edge_dim=3, fill_value=0.5, concat=False, heads=2),
        conv("GAT", WIDTH, 2, edge_dim=3, fill_value="max"),
        conv("GAT", WIDTH, 2, edge_dim=3, add_self_loops=False),
        conv("GAT", WIDTH, 2, edge_dim=1, fill_value="add", inputs=["x", "edge_weight"]),
        inputs=["x", "edge_attr"],
    ),
    "gatv2": side_by_side(
        conv("GATv2", WIDTH, 4, heads=2, inputs=["x"]),
        conv("GATv2", WIDTH, 3, heads=3, edge_dim=3, concat=False, residual=True, negative_slope=0.4),
        conv("GATv2", [WIDTH, WIDTH], 5, edge_dim=3, add_self_loops=False, bias=False, aggr="max"),
        conv("GATv2", -1, 2, share_weights=True, inputs=["x"]),
        inputs=["x", "edge_attr"],
    ),
    "transformer": side_by_side(
        conv("Transformer", WIDTH, 4, heads=2, beta=True, inputs=["x"]),
        conv("Transformer", -1, 3, heads=3, edge_dim=3, concat=False, bias=False),
        conv("Transformer", WIDTH, 5, edge_dim=3, root_weight=False, beta=True, aggr="mean"),
        inputs=["x", "edge_attr"],
    ),
    "gated": side_by_side(
        conv("ResGatedGraph", WIDTH, 5, inputs=["x"]),
        conv("ResGatedGraph", WIDTH, 4, edge_dim=3, act=layer("Tanh"), aggr="max"),
        conv("ResGatedGraph", WIDTH, 3, edge_dim=3, root_weight=False, bias=False, aggr="mean"),
        inputs=["x", "edge_attr"],
    ),
    "gine": [
        linear(3, WIDTH, name="wide", inputs=["edge_attr"]),
        *side_by_side(
            layer("GINEConv", nn=mlp(WIDTH, 3), edge_dim=3, train_eps=True),
            layer("GINEConv", nn=mlp(WIDTH, 2), aggr="mean", inputs=["x", "wide"]),
            inputs=["x", "edge_attr"],
        ),
    ],
    "hops": side_by_side(
        conv("Graph", WIDTH, 3, aggr="max"),
        conv("Graph", [WIDTH, WIDTH], 9, bias=False, inputs=["x"]),
        conv("SG", WIDTH, 2, K=3),
        conv("SG", WIDTH, 9, add_self_loops=False, bias=False, inputs=["x"]),
        conv("SG", WIDTH, 2, K=2, aggr="max"),
        conv("TAG", WIDTH, 3),
        conv("TAG", WIDTH, 3, K=1, normalize=False, bias=False, aggr="mean"),
        conv("TAG", WIDTH, 2, K=0),
        layer("APPNP", K=4, alpha=0.2, dropout=0.5),
        layer("APPNP", K=2, alpha=0.5, normalize=False, aggr="mean", inputs=["x"]),
        layer("LGConv"),
        layer("LGConv", normalize=False, aggr="min"),
        inputs=["x", "edge_weight"],
    ),
    "cheb": side_by_side(
        *(conv("Cheb", WIDTH, 3, K=4, normalization=kind) for kind in ("sym", "rw", None)),
        conv("Cheb", WIDTH, 2, K=2, normalization=None, aggr="mean", inputs=["x"]),
        conv("Cheb", WIDTH, 2, K=1, bias=False),
        inputs=["x", "edge_weight"],
    ),
    "gcn2": [
        linear(WIDTH, WIDTH, name="first"),
        *side_by_side(
            layer("GCN2Conv", channels=WIDTH, alpha=0.1),
            layer(
                "GCN2Conv", channels=WIDTH, alpha=0.3, theta=0.5, layer=2, shared_weights=False, add_self_loops=False
            ),
            layer("GCN2Conv", channels=WIDTH, alpha=0.3, normalize=False, aggr="mean", inputs=["x", "first"]),
            inputs=["x", "first", "edge_weight"],
        ),
    ],
    "learned-weights": [
        linear(3, 1, inputs=["edge_attr"]),
        layer("Sigmoid", name="gate"),
        *side_by_side(
            conv("GCN", WIDTH, 3, improved=True), layer("LGConv"), conv("Cheb", WIDTH, 2, K=3), inputs=["x", "gate"]
        ),
    ],
    "edge-conv": side_by_side(
        layer("EdgeConv", nn=mlp(2 * WIDTH, 3)),
        layer("EdgeConv", nn=mlp(2 * WIDTH, 3), aggr="sum"),
        layer("EdgeConv", nn=[linear(2 * WIDTH, 4), layer("BatchNorm1d", num_features=4), layer("ReLU")]),
        inputs=["x"],
    ),
    "pna": side_by_side(
        pna(
            aggregators=["mean", "min", "max", "std"], scalers=["identity", "amplification", "attenuation"], edge_dim=3
        ),
        pna(aggregators=["var"], scalers=["inverse_linear"], towers=2, divide_input=True, inputs=["x"]),
        pna(
            aggregators=["mean"],
            scalers=["identity"],
            towers=2,
            pre_layers=2,
            post_layers=3,
            act="leaky_relu",
            act_kwargs={"negative_slope": 0.3},
            train_norm=True,
            inputs=["x"],
        ),
        inputs=["x", "edge_attr"],
    ),
    "norms": side_by_side(
        layer("LayerNorm", normalized_shape=[WIDTH]),
        layer("LayerNorm", normalized_shape=WIDTH, elementwise_affine=False, eps=0.1),
        layer("LayerNorm", normalized_shape=WIDTH, bias=False),
        layer("GraphLayerNorm", in_channels=WIDTH, eps=0.1),
        layer("GraphLayerNorm", in_channels=WIDTH, mode="node", affine=False),
        layer("GraphNorm", in_channels=WIDTH),
        inputs=["x"],
    ),
    "embeddings": [
        layer("Embedding", name="own", num_embeddings=NODES, embedding_dim=5),
        layer("Columns", name="charge", columns=[1], inputs=["atoms"]),
        layer("Gather", name="of_graph", side="graph", inputs=["graph_u"]),
        layer("Parameter", name="shared", width=3),
        *side_by_side(
            layer("LGConv", inputs=["own"]),
            layer("Lookup", num_embeddings=5, embedding_dim=3, inputs=["charge"]),
            layer("Concat", inputs=["shared", "of_graph", "own"]),
            inputs=[],
        ),
    ],
    "expressions": [
        layer("Parameter", name="row", width=WIDTH),
        layer("ReduceColumns", name="pair", reduce="max", heads=2, inputs=["x"]),
        layer("Scatter", name="centre", reduce="mean", side="all", inputs=["x"]),
        *side_by_side(
            *(expression([name, "$0"], "pos") for name in UNARY),
            *(expression([name, ["add", ["abs", "$0"], 0.5]], "x") for name in ("sqrt", "log")),
            *(expression(["pow", "$0", exponent], "pos") for exponent in (0, 3, 4)),
            *(expression(["pow", ["add", ["abs", "$0"], 1], exponent], "x") for exponent in (-0.5, -2, 1.7)),
            expression(["pow", ["add", 1, 0.5], "$0"], "x"),
            expression(["where", ["less", "$0", "$1"], ["max", "$1", 0], ["div", "$0", 3]], "x", "row"),
            expression(
                ["sub", "$0", ["min", ["mul", "$1", "$2"], ["equal", "$1", "$1"]]], "row", "pair", "centre", "x"
            ),
            layer("Add", inputs=["x", "centre", "row", "x"]),
            layer("Mul", inputs=["x", "row"]),
            inputs=[],
        ),
    ],
    "columns": side_by_side(
        layer("Columns", columns=[5, 0, 1, 2, 2, 2, 3, 3, 4, 4]),
        layer("Columns", columns=[5, 3, 1, 4, 2, 0] * 4),
        *(layer("ReduceColumns", reduce=name, heads=heads) for name, heads in [("sum", 3), ("mean", 1), ("min", 2)]),
        inputs=["x"],
    ),
    "own-attention": [
        layer(
            "Block",
            name="conv",
            layers=[
                linear(WIDTH, 8, name="lin"),
                layer("Parameter", name="att", width=8),
                layer("Gather", name="j", side="source", inputs=["lin"]),
                layer("Gather", name="i", side="target", inputs=["lin"]),
                layer("Mul", inputs=["j", "att"]),
                layer("ReduceColumns", name="left", reduce="sum", heads=2),
                layer("ReduceColumns", name="right", reduce="mean", heads=2, inputs=["i"]),
                layer("Add", inputs=["left", "right"]),
                layer("LeakyReLU"),
                layer("EdgeSoftmax", name="alpha"),
                expression(["mul", "$0", "$1"], "alpha", "j"),
                layer("Scatter", reduce="sum"),
            ],
        )
    ],
    "interaction": [
        layer("Gather", name="j", side="source"),
        layer("Gather", name="i", side="target", inputs=["x"]),
        layer("Concat", inputs=["edge_attr", "j", "i"]),
        layer("Sequential", name="edge", layers=[*mlp(2 * WIDTH + 3, 5), layer("LayerNorm", normalized_shape=5)]),
        layer("Degree", name="out", side="source"),
        layer("Degree", name="in"),
        *side_by_side(
            layer("Scatter", reduce="mean"),
            layer("Scatter", reduce="max", side="source"),
            expression(["div", ["sub", "$0", "$1"], 100], "in", "out"),
            linear(WIDTH, WIDTH, inputs=["x"], name="shared"),
            linear(WIDTH, WIDTH, inputs=["shared"], weights="shared"),
            inputs=["edge"],
        ),
    ],
    "edited-edges": [
        layer("remove_self_loops", name="plain"),
        layer("CarryEdges", edges="plain", inputs=["edge_attr"]),
        layer("add_self_loops", name="looped", edges="plain"),
        layer("CarryEdges", edges="looped", fill_value="mean"),
        layer("add_self_loops", name="twice", edges="looped"),
        layer("CarryEdges", edges="twice"),
        layer("add_remaining_self_loops", name="once", edges="twice"),
        layer("CarryEdges", edges="once", fill_value=2.0),
        layer("reverse_edges", name="back", edges="once"),
        layer("CarryEdges", name="carried", edges="back"),
        conv("GCN", WIDTH, 2, edges="back", inputs=["x"]),
        layer("Gather", name="j", side="source", edges="back"),
        layer("Concat", inputs=["carried", "j"]),
    ],
    "link-scores": [
        conv("SAGE", WIDTH, 8, name="z"),
        layer("Gather", name="j", side="source", edges="edge_label_index"),
        layer("Gather", name="i", side="target", edges="edge_label_index", inputs=["z"]),
        layer("Mul", inputs=["i", "j"]),
        layer("ReduceColumns", reduce="sum"),
    ],
    "ranked-maxk": [
        linear(WIDTH, 128),
        layer("MaxK", k=3),
        conv("SAGE", 128, 128),
        layer("MaxK", k=5, name="kept"),
        *side_by_side(
            conv("GCN", 128, 128), conv("SAGE", 128, 2, aggr="max"), layer("MaxK", k=2, inputs=["pos"]), inputs=["kept"]
        ),
        linear(133, 4),
    ],
    "ranked-dynamic": [
        layer("DynamicEdgeConv", nn=mlp(6, 5), k=4, inputs=["pos"]),
        layer("DynamicEdgeConv", nn=mlp(10, 3), k=20, aggr="mean"),
    ],
    "ranked-knn": on_found_edges(layer("knn_graph", k=3)),
    "ranked-knn-loops": on_found_edges(layer("knn_graph", k=2, loop=True)),
    "ranked-radius": on_found_edges(layer("radius_graph", r=1.0, max_num_neighbors=3)),
    "ranked-knn-edges": [
        layer("knn_graph", name="near", k=3, inputs=["pos"]),
        layer("Gather", side="source", edges="near"),
    ],
    "rgcn": [
        linear(WIDTH, 16, name="wide"),
        *side_by_side(
            relational("RGCN", WIDTH, 5),
            relational("FastRGCN", WIDTH, 3, num_bases=2, aggr="sum", bias=False),
            relational("RGCN", WIDTH, 9, num_blocks=3, root_weight=False),
            relational("RGCN", 16, 8, num_blocks=4, inputs=["wide", "edge_type"]),
            relational("RGCN", 16, 8, num_blocks=2, aggr="max", inputs=["wide", "edge_type"]),
            relational("RGCN", NODES, 3, inputs=[None, "edge_type"]),
            relational("RGCN", NODES, 2, num_bases=2, aggr="min", inputs=[None, "edge_type"]),
            inputs=["x", "edge_type"],
        ),
    ],
    "rgat": [
        linear(WIDTH, 8, name="wide"),
        *side_by_side(
            relational("RGAT", WIDTH, 4, heads=2),
            relational("RGAT", 8, 4, heads=2, num_blocks=2, concat=False, inputs=["wide", "edge_type"]),
            relational("RGAT", WIDTH, 3, num_bases=2, attention_mechanism="within-relation", bias=False),
            relational(
                "RGAT", WIDTH, 2, heads=2, dim=3, edge_dim=3, inputs=["x", "edge_type", "edge_attr"], **MULTIPLIED
            ),
            relational("RGAT", WIDTH, 2, edge_dim=3, aggr="max", inputs=["x", "edge_type", "edge_attr"]),
            inputs=["x", "edge_type"],
        ),
    ],
    "rgat-degree": side_by_side(
        *(
            relational("RGAT", WIDTH, 3, heads=2, mod=mod, aggr="mean")
            for mod in ("additive", "scaled", "f-additive", "f-scaled")
        ),
        *(
            relational("RGAT", WIDTH, 2, heads=2, dim=2, concat=False, mod=mod, aggr="mean", **MULTIPLIED)
            for mod in ("additive", "scaled")
        ),
        inputs=["x", "edge_type"],
    ),
    "typed-hetero": for_papers(
        hetero(lambda widths: conv("SAGE", widths, 3)),
        hetero(lambda widths: conv("GAT", widths, 2, heads=2, add_self_loops=False, residual=True), aggr="max"),
        hetero(lambda widths: conv("Graph", [-1, -1], 2), aggr="cat", inputs=["x", "edge_weight"]),
        hetero(lambda widths: conv("Transformer", widths, 2), aggr="mean"),
        hetero(lambda widths: conv("GATv2", widths, 2, add_self_loops=False), aggr="min"),
        hetero(lambda widths: conv("ResGatedGraph", widths, 2)),
    ),
    "typed-hgt": [
        conv("HGT", TYPES, WIDTH, heads=2, metadata=[list(TYPES), EDGE_TYPES]),
        layer("ReLU"),
        conv("HGT", -1, 8, heads=2, metadata=[list(TYPES), EDGE_TYPES]),
        layer("Select", node_type="paper"),
    ],
    "typed-pair": [
        conv("SAGE", [5, WIDTH], 3, inputs=[["x.author", "x.paper"]], edges="edge_index.author.writes.paper")
    ],
}
