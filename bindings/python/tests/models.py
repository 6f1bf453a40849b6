"""Models as people write them, each with the arguments that its `forward` takes from a graph."""

import math

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import nn
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import add_self_loops, degree, remove_self_loops, scatter, softmax

MODELS = {}


def model(*arguments):
    """An argument is a field's name. `data` is the whole graph, and one that ends in `_dict` is from a typed graph."""

    def register(make):
        MODELS[make.__name__] = (make, arguments)
        return make

    return register


def graph(nodes, seed):
    random, edges = torch.Generator().manual_seed(seed), 4 * nodes + 1
    return Data(
        x=torch.randn(nodes, 8, generator=random),
        pos=torch.randn(nodes, 3, generator=random),
        z=torch.randint(6, (nodes,), generator=random),
        atoms=torch.randint(4, (nodes, 2), generator=random),
        edge_index=torch.randint(nodes - 1, (2, edges), generator=random),
        edge_attr=torch.randn(edges, 3, generator=random),
        edge_weight=torch.rand(edges, generator=random),
        edge_type=torch.randint(3, (edges,), generator=random),
        edge_label_index=torch.randint(nodes, (2, 7), generator=random),
        u=torch.randn(1, 2, generator=random),
        y=torch.zeros(nodes),
    )


def batch_of(sizes, seed):
    return Batch.from_data_list([graph(size, seed + at) for at, size in enumerate(sizes)])


def typed_graph(papers, seed):
    random, data = torch.Generator().manual_seed(seed), HeteroData()
    for kind, (count, width) in {"paper": (papers, 8), "author": (papers // 2, 5), "venue": (3, 4)}.items():
        data[kind].x = torch.randn(count, width, generator=random)
    for edges in METADATA[1]:
        data[edges].edge_index = torch.stack(
            [torch.randint(data[end].num_nodes, (2 * papers,), generator=random) for end in edges[::2]]
        )
    return data


METADATA = (
    ["paper", "author", "venue"],
    [
        ("author", "writes", "paper"),
        ("paper", "by", "author"),
        ("paper", "cites", "paper"),
        ("paper", "in", "venue"),
        ("venue", "prints", "paper"),
    ],
)


def mlp(*widths):
    return nn.Sequential(nn.Linear(widths[0], widths[1]), nn.SiLU(), nn.Linear(widths[1], widths[2]))


@model("data")
class Tutorial(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = pyg.GCNConv(8, 16, cached=True), pyg.GCNConv(16, 3, cached=True)

    def forward(self, data):
        x, edge_index = data.x, data.edge_index
        x = F.dropout(F.relu(self.conv1(x, edge_index)), training=self.training)
        return F.log_softmax(self.conv2(x, edge_index), dim=1)


@model("x", "edge_index", "batch")
class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(
            [pyg.SAGEConv(8, 8), pyg.GATv2Conv(8, 4, heads=2), pyg.TransformerConv(8, 8), pyg.ChebConv(8, 8, 3)]
        )
        self.norms = nn.ModuleList([pyg.BatchNorm(8), nn.LayerNorm(8), pyg.GraphNorm(8), pyg.LayerNorm(8)])
        self.head = nn.Linear(16, 1)

    def forward(self, x, edge_index, batch):
        assert not torch.isnan(x).any()
        for conv, norm in zip(self.convs, self.norms, strict=True):
            h = conv(x, edge_index)
            h = norm(h, batch) if isinstance(norm, pyg.GraphNorm | pyg.LayerNorm) else norm(h)
            h += x
            x = F.elu(h, inplace=True)
        return self.head(torch.cat([pyg.global_mean_pool(x, batch), pyg.global_max_pool(x, batch)], dim=1)).squeeze(-1)


@model("x", "edge_index")
class WithoutABatch(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.Sequential(pyg.GraphNorm(8), pyg.LayerNorm(8), pyg.PairNorm())
        self.pool = pyg.AttentionalAggregation(nn.Linear(8, 1))

    def forward(self, x, edge_index):
        return self.norms(x), self.pool(x), pyg.global_add_pool(x, None)


@model("x", "edge_index", "batch")
def sequential():
    return pyg.Sequential(
        "x, edge_index, batch",
        [
            (pyg.GraphConv(8, 6), "x, edge_index -> a"),
            nn.PReLU(),
            (pyg.TAGConv(6, 6), "a, edge_index -> b"),
            (lambda a, b: [a, b], "a, b -> both"),
            (pyg.JumpingKnowledge("max"), "both -> x"),
            (pyg.global_add_pool, "x, batch -> x"),
            nn.Linear(6, 2),
        ],
    )


@model("x", "edge_index", "edge_weight")
def stock_gcn():
    return pyg.GCN(8, 12, 3, 4, norm="batch_norm", dropout=0.5, jk="cat")


@model("x", "edge_index")
def stock_graphsage():
    return pyg.GraphSAGE(-1, 12, 2, 4, act="gelu", norm="layer_norm", aggr=["mean", "max", "std"])


@model("x", "edge_index")
def stock_gat():
    return pyg.GAT(8, 12, 2, 4, heads=4, v2=False, jk="max")


@model("x", "edge_index")
def stock_gin():
    return pyg.GIN(8, 12, 3, 4, norm="batch_norm", train_eps=True)


@model("x")
def stock_mlp():
    return pyg.MLP([8, 16, 16, 2], dropout=0.3, act="leaky_relu")


@model("x", "edge_index")
def stock_pna():
    return pyg.PNA(
        8,
        8,
        2,
        aggregators=["mean", "min", "std"],
        scalers=["identity", "attenuation"],
        deg=torch.tensor([1, 4, 9, 3]),
        towers=2,
    )


@model("x_dict", "edge_index_dict")
def converted_to_types():
    return pyg.to_hetero(pyg.GraphSAGE((-1, -1), 8, 2, 3), METADATA, aggr="mean")


@model("x_dict", "edge_index_dict")
class ByType(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = pyg.HeteroConv({edges: pyg.GATConv((-1, -1), 8, add_self_loops=False) for edges in METADATA[1]})
        self.second = pyg.HGTConv(8, 8, METADATA, heads=2)
        self.head = pyg.Linear(-1, 2)

    def forward(self, x_dict, edge_index_dict):
        x_dict = {kind: x.relu() for kind, x in self.first(x_dict, edge_index_dict).items()}
        return self.head(self.second(x_dict, edge_index_dict)["author"])


@model("x", "edge_index")
class OwnGCN(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="add")
        self.lin, self.bias = nn.Linear(8, 5, bias=False), nn.Parameter(torch.randn(5))

    def forward(self, x, edge_index):
        edge_index, _ = add_self_loops(edge_index, num_nodes=x.size(0))
        row, col = edge_index
        scale = degree(col, x.size(0), dtype=x.dtype).pow(-0.5)
        scale[scale == float("inf")] = 0
        return self.propagate(edge_index, x=self.lin(x), norm=scale[row] * scale[col]) + self.bias

    def message(self, x_j, norm):
        return norm.view(-1, 1) * x_j


@model("x", "edge_index")
class OwnAttention(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="add", node_dim=0)
        self.qkv, self.temperature = nn.Linear(8, 36), nn.Parameter(torch.rand(3, 1))

    def forward(self, x, edge_index):
        q, k, v = self.qkv(x).view(-1, 3, 3, 4).unbind(dim=1)
        return self.propagate(remove_self_loops(edge_index)[0], q=q * self.temperature, k=k, v=v).mean(dim=1)

    def message(self, q_i, k_j, v_j, index, ptr, size_i):
        return v_j * softmax(torch.einsum("ehc,ehc->eh", q_i, k_j) / math.sqrt(4), index, ptr, size_i).unsqueeze(-1)


@model("x", "pos", "edge_index", "edge_attr")
class Equivariant(pyg.MessagePassing):
    def __init__(self):
        super().__init__(aggr="mean")
        self.edge, self.node, self.step = mlp(20, 16, 16), mlp(24, 16, 8), mlp(16, 8, 1)

    def forward(self, h, pos, edge_index, edge_attr):
        h, moved = self.propagate(edge_index, h=h, pos=pos, edge_attr=edge_attr)
        return h, pos + moved

    def message(self, h_i, h_j, pos_i, pos_j, edge_attr):
        offset = pos_i - pos_j
        message = self.edge(torch.cat([h_i, h_j, offset.norm(dim=-1, keepdim=True), edge_attr], dim=-1))
        return torch.cat([message, offset * self.step(message)], dim=-1)

    def update(self, sums, h):
        return h + self.node(torch.cat([h, sums[:, :-3]], dim=-1)), sums[:, -3:]


@model("x", "edge_index", "edge_attr", "u", "batch")
class GraphNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.edge, self.node, self.whole = mlp(21, 8, 3), mlp(13, 8, 8), mlp(13, 8, 2)

    def forward(self, nodes, links, features, u, batch):
        senders, receivers = links[0], links[1]
        features = features + self.edge(torch.cat([nodes[senders], nodes[receivers], features, u[batch[senders]]], 1))
        sums = nodes.new_zeros(len(nodes), 3).index_add_(0, receivers, features)
        nodes = self.node(torch.cat([nodes, sums, u[batch]], dim=1))
        pooled = [
            scatter(nodes, batch, reduce="mean"),
            scatter(features, batch[senders], dim_size=len(u), reduce="mean"),
        ]
        return {"nodes": nodes, "edges": features, "graphs": self.whole(torch.cat([u, *pooled], dim=1))}


@model("z", "atoms", "pos", "edge_index", "batch")
class Molecules(nn.Module):
    def __init__(self):
        super().__init__()
        self.element, self.others = nn.Embedding(6, 8), nn.ModuleList([nn.Embedding(4, 8), nn.Embedding(4, 8)])
        self.register_buffer("centres", torch.linspace(0, 4, 5))
        self.conv, self.gru = pyg.GINEConv(mlp(8, 8, 8), edge_dim=5), nn.GRUCell(8, 8)
        self.pool = pyg.AttentionalAggregation(nn.Linear(8, 1), nn.Linear(8, 2))

    def forward(self, z, atoms, pos, edge_index, batch):
        x = self.element(z) + sum(table(atoms[:, at]) for at, table in enumerate(self.others))
        length = (pos[edge_index[0]] - pos[edge_index[1]]).pow(2).sum(-1).sqrt()
        cutoff = 0.5 * (torch.cos(length * math.pi / 4) + 1) * (length < 4).float()
        radial = torch.exp(-((length[:, None] - self.centres) ** 2)) * cutoff.unsqueeze(1)
        return self.pool(self.gru(self.conv(x, edge_index, radial), x), batch)


@model("x", "edge_index", "edge_label_index")
class Links(nn.Module):
    def __init__(self):
        super().__init__()
        self.forth, self.back = pyg.SGConv(8, 6, K=2), pyg.GCNConv(8, 6)

    def forward(self, x, edge_index, edge_label_index):
        z = F.normalize(self.forth(x, edge_index) + self.back(x, edge_index.flip(0)), dim=-1)
        return (z[edge_label_index[0]] * z[edge_label_index[1]]).sum(dim=-1).sigmoid()


@model("x", "edge_index", "edge_type")
class Relations(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = pyg.RGCNConv(8, 8, 3, num_bases=2), pyg.RGATConv(8, 4, 3, heads=2)

    def forward(self, x, edge_index, edge_type):
        return self.second(self.first(x, edge_index, edge_type.long()).tanh(), edge_index, edge_type)


@model("x", "edge_index", "edge_attr", "edge_weight")
class OtherConvolutions(nn.Module):
    """wgnn has no layers of these names, so PyG's own code is traced."""

    def __init__(self):
        super().__init__()
        self.with_features = nn.ModuleList(
            [
                pyg.NNConv(8, 4, mlp(3, 8, 32), aggr="mean"),
                pyg.CGConv(8, 3, batch_norm=True),
                pyg.GENConv(8, 4, edge_dim=3),
                pyg.ResGatedGraphConv(8, 4, edge_dim=3),
                pyg.GMMConv(8, 4, dim=3, kernel_size=2),
            ]
        )
        self.with_weights = nn.ModuleList(
            [
                pyg.GatedGraphConv(10, 2),
                pyg.SSGConv(8, 4, 0.1, K=2),
                pyg.GCNConv(8, 4, flow="target_to_source"),
                pyg.LEConv(8, 4),
                pyg.ARMAConv(8, 4, 2, 2),
            ]
        )
        self.plain = nn.ModuleList(
            [
                pyg.HypergraphConv(8, 4),
                pyg.EdgeConv(mlp(16, 8, 4)),
                pyg.FiLMConv(8, 4),
                pyg.AGNNConv(),
                pyg.FeaStConv(8, 4, heads=2),
            ]
        )
        self.deep = pyg.GCN2Conv(8, 0.1, 0.5, 1)

    def forward(self, x, edge_index, edge_attr, edge_weight):
        return (
            *(conv(x, edge_index, edge_attr) for conv in self.with_features),
            *(conv(x, edge_index, edge_weight) for conv in self.with_weights),
            *(conv(x, edge_index) for conv in self.plain),
            self.deep(x, x.relu(), edge_index),
        )


@model("x", "edge_index", "batch")
class VirtualNode(nn.Module):
    def __init__(self):
        super().__init__()
        self.virtual, self.token, self.mix = nn.Embedding(1, 8), nn.Parameter(torch.randn(1, 2)), mlp(8, 8, 8)

    def forward(self, x, edge_index, batch):
        virtual = self.virtual(torch.zeros(batch[-1].item() + 1).to(edge_index.dtype))
        virtual = self.mix(pyg.global_add_pool(x + virtual[batch], batch) + virtual)
        return x + virtual[batch], torch.cat([virtual, self.token.expand(batch.max() + 1, -1)], dim=1)


@model("x", "batch")
class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.deep = nn.GRU(8, 8), nn.GRU(4, 3, num_layers=2, bias=False)
        self.jump, self.pool = pyg.JumpingKnowledge("lstm", 8, 2), pyg.Set2Set(8, 2)

    def forward(self, x, batch):
        out, state = self.gru(x.relu().unsqueeze(0), x.unsqueeze(0))
        return self.pool(self.jump([out.squeeze(0), x]), batch), state, *self.deep(torch.stack(x.chunk(2, dim=1)))


@model("x", "edge_index")
def autoencoder():
    return pyg.GAE(pyg.GCN(8, 4, 1))


@model("x", "edge_index")
class KeepsTheLargest(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin, self.conv = nn.Linear(8, 64), pyg.SAGEConv(64, 4)

    def forward(self, x, edge_index):
        x = self.lin(x)
        mask = torch.zeros_like(x).scatter_(1, x.topk(8, dim=1).indices, 1)
        return self.conv(x * mask, edge_index)


@model("x")
class Functions(nn.Module):
    def forward(self, x):
        grid, out = x.view(-1, 2, 4), torch.zeros(len(x), 6)
        out[:, 1:4] = x[:, ::3]
        out[:, 4] = 2
        return (
            torch.where(x > 0, x, -x.abs().log1p()).clamp(-1, 0.5),
            grid.softmax(dim=1).transpose(1, 2),
            F.layer_norm(grid, (4,)).flatten(1)[:, [3, 0, 0]],
            torch.stack([x, 1 - x, 2 / (1 + x * x)]).std(dim=0),
            x.max(dim=1).values * x.logsumexp(1),
            x - x.mean(dim=0),
            x.std(),
            torch.linalg.cross(x[:, :3], x[:, 3:6]),
            F.cosine_similarity(x, x.cumsum(1)),
            F.glu(F.pad(x, (1, 1), value=0.5)),
            F.hardswish(x).masked_fill(x.le(-1) | (x >= 1), 3.0),
            x.repeat(1, 2).t(),
            x[:, 0] > x[:, 1],
            out,
        )


def arguments_for(names, size, seed):
    if names[0].endswith("_dict"):
        return tuple(getattr(typed_graph(size, seed), name) for name in names)
    data = batch_of([size // 2, 3, size // 3, 5][: 2 + seed], seed) if "batch" in names else graph(size, seed)
    return tuple(data if name == "data" else data[name] for name in names)
