"""The table in docs/pyg.md, against PyG itself. Each class is exported on one batch, and run on a larger one."""

import importlib
import inspect
import re
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as pyg
import wgnn
from checks import answer, assert_same, trained
from models import METADATA, batch_of, typed_graph
from torch import nn
from torch_geometric import utils

FAMILIES = ("conv", "aggr", "norm", "pool", "dense", "models", "kge", "attention")
CLASSES = {
    name: own
    for module in (importlib.import_module(f"torch_geometric.nn.{family}") for family in FAMILIES)
    for name in module.__all__
    if inspect.isclass(own := getattr(module, name)) and issubclass(own, nn.Module)
}


def listed(heading):
    page = (Path(__file__).resolve().parents[3] / "docs" / "pyg.md").read_text()
    rows = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    column = 2 if heading == "Exported" else 1
    cells = [row.split("|")[column] for row in rows.splitlines() if row.startswith("|")]
    return re.findall(r"`(\w+)`", " ".join(cells))


def conv():
    return pyg.SAGEConv(8, 8)


def mlp(*widths):
    return lambda: nn.Sequential(nn.Linear(*widths), nn.Tanh())


#: The constructors' required arguments. Any other is 2. A function is called for its value.
SETTINGS = {
    **dict.fromkeys(["in_channels", "channels", "out_channels", "hidden_channels", "input_dim", "hidden_dim"], 8),
    **dict.fromkeys(["alpha", "q", "correction_alpha", "smoothing_alpha"], 0.5),
    **dict.fromkeys(["num_relations", "num_types", "num_node_types", "num_edge_types", "edge_dim", "dim"], 3),
    **{"nn": mlp(8, 8), "gate_nn": mlp(8, 1), "conv": conv, "encoder": conv, "discriminator": mlp(8, 1)},
    **{"aggregators": ["mean", "max"], "aggrs": ["mean", "max"], "aggr": "mean", "mode": "max", "first_aggr": True},
    **{"scalers": ["amplification"], "scaler": "amplification", "deg": torch.tensor([1, 3, 2]), "metadata": METADATA},
    **{"num_nodes": 40, "num_classes": 6, "max_num_elements": 30, "types": METADATA[0]},
}
OWN_SETTINGS = {
    "DNAConv": {"heads": 2},
    "DynamicEdgeConv": {"nn": mlp(16, 4)},
    "EdgeConv": {"nn": mlp(16, 4)},
    "GINEConv": {"edge_dim": 3},
    "GroupAddRev": {"conv": lambda: pyg.SAGEConv(4, 4), "num_groups": 2, "disable": True},
    "HGTConv": {"in_channels": -1},
    "HANConv": {"in_channels": -1},
    "HeteroConv": {"convs": lambda: {kind: pyg.SAGEConv((-1, -1), 4) for kind in METADATA[1]}},
    "HeteroDictLinear": {"in_channels": {"paper": 8, "author": 5, "venue": 4}},
    "NNConv": {"nn": mlp(3, 64)},
    "PointGNNConv": {"mlp_h": mlp(8, 3), "mlp_f": mlp(11, 8), "mlp_g": mlp(8, 8)},
    "MLP": {"channel_list": [8, 4, 2]},
    "PNA": {name: SETTINGS[name] for name in ("aggregators", "scalers", "deg")},
    "DeepGCNLayer": {"conv": conv, "norm": lambda: nn.LayerNorm(8), "act": nn.ReLU},
    "DeepSetsAggregation": {"local_nn": mlp(8, 4)},
    "EquilibriumAggregation": {"num_layers": [4]},
    "MLPAggregation": {"num_layers": 1},
    "DeepGraphInfomax": {"encoder": conv, "summary": lambda: summary, "corruption": lambda: corrupted},
    "SchNet": {"hidden_channels": 8, "num_filters": 8, "num_interactions": 1, "num_gaussians": 4, "cutoff": 2.0},
    "ViSNet": {"hidden_channels": 8, "num_heads": 2, "num_layers": 1, "num_rbf": 4, "cutoff": 2.0},
    "Polynormer": {"local_layers": 1, "global_layers": 1},
    "GPSENodeEncoder": {"dim_emb": 12, "dim_pe_in": 3, "dim_pe_out": 4},
    "MetaLayer": {"node_model": lambda: Summed()},
    "VGAE": {"encoder": lambda: Twice()},
    "ARGVA": {"encoder": lambda: Twice()},
}
GRAPH, SETS = "x edge_index", "x index"
#: The arguments of `forward`, where they are not just its required ones.
OWN_ARGUMENTS = {
    **dict.fromkeys(["GINEConv", "GMMConv", "NNConv", "PDNConv"], f"{GRAPH} edge_attr"),
    **dict.fromkeys(["RGCNConv", "FastRGCNConv", "RGATConv"], f"{GRAPH} edge_type"),
    **dict.fromkeys(["GAE", "VGAE", "ARGA", "ARGVA", "DeepGCNLayer", "GroupAddRev", "PMLP"], GRAPH),
    **dict.fromkeys(["AntiSymmetricConv", "DeepGraphInfomax"], GRAPH),
    **dict.fromkeys(["TopKPooling", "SAGPooling", "ASAPooling"], f"{GRAPH} edge_weight batch"),
    **dict.fromkeys(["InstanceNorm", "LayerNorm", "GraphNorm", "GraphSizeNorm", "PairNorm", "MemPooling"], "x batch"),
    **{name: SETS for name, own in CLASSES.items() if issubclass(own, pyg.aggr.Aggregation)},
    **{name: "dense adj" for name in CLASSES if name.startswith(("Dense", "DMoN"))},
    **{name: "dense" for name in CLASSES if name.endswith(("Attention", "QFormer"))},
    **{"DNAConv": "layers edge_index", "GPSConv": f"{GRAPH} batch", "HeteroConv": "x_dict edge_index_dict"},
    **{"HEATConv": f"{GRAPH} node_type edge_type edge_attr", "HeteroLayerNorm": "x type_vec"},
    **{"InnerProductDecoder": GRAPH, "LabelPropagation": "y_soft edge_index", "WLConv": "z edge_index"},
    **{"MeshCNNConv": "x mesh", "LINKX": "fixed edge_index", "XConv": "x pos batch"},
    **{"GraphUNet": f"{GRAPH} batch", "SchNet": "z pos batch"},
}


class Summed(nn.Module):
    def forward(self, x, edge_index, edge_attr, u, batch):
        return utils.scatter(x[edge_index[0]], edge_index[1], dim_size=len(x))


class Twice(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = conv()

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).chunk(2, 1)


def summary(z, *_):
    return z.mean(0).sigmoid()


def corrupted(x, edge_index):
    return x.flip(0), edge_index


class Convolved(nn.Module):
    """A pooling layer whose edges have no defined order, and a convolution along them."""

    def __init__(self, pool):
        super().__init__()
        self.pool, self.conv = pool, pyg.GraphConv(8, 4)

    def forward(self, x, edge_index, edge_weight, batch):
        return self.conv(*self.pool(x, edge_index, edge_weight, batch)[:3])


def made(name):
    parameters = inspect.signature(CLASSES[name]).parameters.values()
    required = [own.name for own in parameters if own.default is own.empty and own.kind == own.POSITIONAL_OR_KEYWORD]
    settings = {own: SETTINGS.get(own, 2) for own in required} | OWN_SETTINGS.get(name, {})
    module = CLASSES[name](**{key: own() if callable(own) else own for key, own in settings.items()})
    return Convolved(module) if name == "ASAPooling" else module


def arguments(name, sizes, seed):
    data, typed = batch_of(sizes, seed), typed_graph(sum(sizes), seed)
    x, edges, nodes = data.x, data.edge_index, torch.arange(data.num_nodes)
    around = (nodes[:, None] + torch.arange(1, 5)).flatten() % len(x)
    values = dict(data) | {
        **{"index": data.batch, "x_0": x.flip(1), "msg": x.flip(1), "normal": data.pos.flip(1), "pos_enc": data.pos},
        **{"pos_edge_index": edges, "neg_edge_index": edges.flip(0), "hyperedge_index": edges, "y": data.z},
        **{"node_type": data.z % 3, "type_vec": data.z % 3, "mask": data.z > 2, "y_soft": x.softmax(1)},
        **{"head_index": edges[0], "rel_type": data.edge_type, "tail_index": edges[1], "xs": [x, x.flip(1)]},
        **{"x_dict": typed.x_dict, "edge_index_dict": typed.edge_index_dict, "layers": torch.stack([x, -x], 1)},
        "xs_dict": {kind: [own, own.flip(1)] for kind, own in typed.x_dict.items()},
        "dense": utils.to_dense_batch(x, data.batch, max_num_nodes=15)[0],
        "adj": utils.to_dense_adj(edges, data.batch, max_num_nodes=15),
        "mesh": torch.stack([around, nodes.repeat_interleave(4)]),
        "fixed": torch.randn(40, 8),
    }
    parameters = list(inspect.signature(CLASSES[name].forward).parameters.values())[1:]
    names = OWN_ARGUMENTS.get(name, "").split() or [own.name for own in parameters if own.default is own.empty]
    return tuple(values[own] for own in names)


def test_the_page_names_each_class_once():
    assert sorted(listed("Exported") + listed("Refused") + listed("Not tried")) == sorted(CLASSES)


@pytest.mark.parametrize("name", listed("Exported"))
def test_an_exported_class_gives_pygs_answer(name, path, point_searches):
    example, larger = arguments(name, [7, 9], 1), arguments(name, [14, 6, 11], 5)
    model = trained(lambda: made(name), example)
    wgnn.export(model, example, path, sample=False)
    assert_same(wgnn.Session(path, "cpu").run(*larger), answer(model, *larger))


@pytest.mark.parametrize("name", listed("Refused"))
def test_a_refused_class_runs_in_pyg_and_is_refused(name, path, point_searches):
    example = arguments(name, [7, 9], 1)
    model = trained(lambda: made(name), example)
    with pytest.raises(wgnn.ExportError):
        wgnn.export(model, example, path, sample=False)
