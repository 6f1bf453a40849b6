"""Models that compute with row numbers. A `forward`'s arguments name the fields of a batch that it takes."""

import inspect
from dataclasses import dataclass

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from models import batch_of
from torch import nn
from torch_geometric import utils

MODELS = {}


def model(make):
    MODELS[make.__name__] = make
    return make


def inputs(sizes, seed):
    """A batch, with lists and numbers beside it."""
    data, random = batch_of(sizes, seed), torch.Generator().manual_seed(seed)
    nodes, edges = data.num_nodes, data.num_edges
    adjacency = utils.to_torch_coo_tensor(data.edge_index.flip(0), data.edge_weight, nodes)
    targets = torch.randint(nodes // 3, (edges,), generator=random)
    return dict(data) | {
        "root": torch.randint(nodes, (nodes // 4,), generator=random),
        "reverse": torch.randperm(edges, generator=random),
        "mask": torch.rand(nodes, generator=random) < 0.4,
        "cluster": torch.randint(nodes // 5, (nodes,), generator=random),
        "label_attr": torch.randn(data.edge_label_index.size(1), 2, generator=random),
        "batch_size": nodes // 3,
        "pair": (data.x, torch.randn(nodes // 3, 5, generator=random)),
        "links": torch.stack([data.edge_index[0], targets]),
        "size": (nodes, nodes // 3),
        "adj_t": adjacency.to_sparse_csr(),
        "coo": adjacency,
        "signals": torch.randn(2, nodes, 8, generator=random),
        "by_target": utils.sort_edge_index(data.edge_index, sort_by_row=False),
        "molecules": Molecules(data.x, data.edge_attr, data.edge_index, torch.arange(edges).flip(0), data.batch),
    }


def arguments_of(module, given):
    return {name: given[name] for name in inspect.signature(module.forward).parameters}


@dataclass(slots=True)
class Molecules:
    atoms: torch.Tensor
    bonds: torch.Tensor
    edge_index: torch.Tensor
    reverse: torch.Tensor
    batch: torch.Tensor


class With(nn.Module):
    """Has the layers of `parts` as attributes."""

    parts = {}

    def __init__(self):
        super().__init__()
        for name, make in self.parts.items():
            setattr(self, name, make())


def linear(*widths):
    return lambda: nn.Linear(*widths)


# Indexes as values


@model
class Lookups(With):
    parts = {"lin": linear(8, 4), "bond": linear(3, 4)}

    def forward(self, x, edge_attr, root, reverse, mask, batch_size):
        h, e = self.lin(x), self.bond(edge_attr)
        return h[root], e - e[reverse], h[mask], h[:batch_size], h[-2:], h[0], h[1::2], h.flip(0)


@model
class Scatters(With):
    parts = {"lin": linear(8, 4)}

    def forward(self, x, cluster, ptr, root, mask):
        h = self.lin(x)
        marked = h.clone()
        marked[mask] = 2 * h[mask]
        marked[root, 1:3] = 0
        sums = [utils.scatter(h, cluster, reduce=how) for how in ("sum", "mean", "max", "mul")]
        return *sums, marked, utils.segment(h, ptr, "max"), utils.softmax(h, ptr=ptr), h[ptr[:-1]]


@model
class IntegerOutputs(With):
    parts = {"lin": linear(8, 6), "conv": lambda: pyg.GATConv(8, 2, heads=2), "table": lambda: nn.Embedding(6, 3)}

    def forward(self, x, edge_index, batch, cluster):
        h, attention = self.conv(x, edge_index, return_attention_weights=True)
        classes, best = self.lin(x).argmax(1), self.lin(x).topk(3)
        distinct = cluster.unique(return_inverse=True, return_counts=True)
        return (
            h,
            attention,
            classes,
            self.table(classes),
            best.values,
            best.indices,
            batch.bincount(),
            distinct,
            torch.ones(2),
        )


@model
class LargeNumbers(With):
    """The keys are far beyond what `f32` holds."""

    def forward(self, x, edge_index):
        keys = edge_index[0] * 1_000_000_007 + edge_index[1]
        return x[keys % 1_000_000_007] - x[keys // 1_000_000_007], keys.argsort(stable=True)


# Signatures


@model
class Bipartite(With):
    parts = {"sage": lambda: pyg.SAGEConv((8, 5), 4), "gat": lambda: pyg.GATConv((8, 5), 4, add_self_loops=False)}

    def forward(self, pair, links, size):
        return self.sage(pair, links) + self.gat(pair, links), self.sage((pair[0], None), links, size=size)


@model
class LabelledEdges(With):
    parts = {"conv": lambda: pyg.SAGEConv(8, 4), "out": linear(6, 1)}

    def forward(self, x, edge_index, edge_label_index, label_attr):
        h = self.conv(x, edge_index)
        return self.out(torch.cat([h[edge_label_index[0]] * h[edge_label_index[1]], label_attr], 1))


@model
class SparseAdjacency(With):
    parts = {"gcn": lambda: pyg.GCNConv(8, 4), "sage": lambda: pyg.SAGEConv(4, 4), "gat": lambda: pyg.GATConv(4, 3)}

    def forward(self, x, adj_t):
        return self.gat(self.sage(self.gcn(x, adj_t).relu(), adj_t), adj_t)


@model
class SparseProduct(With):
    parts = {"lin": linear(8, 4)}

    def forward(self, x, coo):
        return torch.sparse.mm(coo.t(), coo @ self.lin(x))


@model
class Signals(With):
    parts = {"gcn": lambda: pyg.GCNConv(8, 4), "sage": lambda: pyg.SAGEConv(4, 3)}

    def forward(self, signals, edge_index):
        return self.sage(self.gcn(signals, edge_index).relu(), edge_index)


@torch.jit.script
def scripted_gate(x: torch.Tensor) -> torch.Tensor:
    return x * torch.sigmoid(2 * x)


@model
class BondMessages(With):
    """Takes a dataclass, keeps layers in a plain list, and calls TorchScript."""

    parts = {"first": linear(11, 6), "steps": lambda: [nn.Linear(6, 6), nn.Linear(6, 6)]}

    def forward(self, molecules):
        sources, targets = molecules.edge_index
        h = start = self.first(torch.cat([molecules.atoms[sources], molecules.bonds], 1))
        for step in self.steps:
            sums = torch.zeros(len(molecules.atoms), 6).index_add_(0, targets, h)
            h = scripted_gate(start + step(sums[sources] - h[molecules.reverse]))
        return pyg.global_mean_pool(h, molecules.batch[targets])


# Edges that are computed


@model
class EditedEdges(With):
    parts = {"gcn": lambda: pyg.GCNConv(8, 4), "gat": lambda: pyg.GATConv(8, 4), "score": linear(3, 1)}

    def forward(self, x, pos, edge_index, edge_attr, edge_weight):
        both = torch.cat([edge_index, edge_index.flip(0)], 1)
        undirected, weights = utils.to_undirected(edge_index, edge_weight)
        short = (pos[edge_index[0]] - pos[edge_index[1]]).norm(dim=1) < 2
        liked = self.score(edge_attr)[:, 0] > 0
        outputs = self.gcn(x, both), self.gcn(x, undirected, weights), self.gat(x, edge_index[:, short])
        return *outputs, self.gcn(x, edge_index[:, liked]), undirected


@model
class Fingerprint(With):
    parts = {"net": lambda: pyg.AttentiveFP(8, 8, 2, 3, 2, 2)}

    def forward(self, x, edge_index, edge_attr, batch):
        return self.net(x, edge_index, edge_attr, batch)


@model
class Triplets(With):
    """Each edge j → i gets a message from every edge k → j, by their angle."""

    parts = {"bond": linear(3, 4), "angle": linear(1, 4)}

    def forward(self, pos, edge_attr, edge_index):
        j, i = edge_index
        order, degree = i.argsort(stable=True), utils.degree(i, len(pos), torch.long)
        later = torch.repeat_interleave(degree[j])
        place = torch.arange(len(later)) - utils.cumsum(degree[j])[later]
        earlier = order[utils.cumsum(degree)[j[later]] + place]
        kept = j[earlier] != i[later]
        earlier, later = earlier[kept], later[kept]
        a, b = (pos[i] - pos[j] + 0.1)[later], (pos[i] - pos[j] - 0.2)[earlier]
        angles = torch.atan2(torch.linalg.cross(a, b).norm(dim=1), (a * b).sum(1))
        return utils.scatter(self.bond(edge_attr)[earlier] * self.angle(angles[:, None]), later, 0, len(j))


# Attention within each graph


@model
class GPS(With):
    parts = {"conv": lambda: pyg.GPSConv(8, pyg.SAGEConv(8, 8), heads=2)}

    def forward(self, x, edge_index, batch):
        return pyg.global_add_pool(self.conv(x, edge_index, batch), batch)


@model
class Performer(GPS):
    parts = {"conv": lambda: pyg.GPSConv(8, None, heads=2, attn_type="performer", attn_kwargs={"head_channels": 4})}


@model
class SGFormer(With):
    parts = {"net": lambda: pyg.SGFormer(8, 8, 3, gnn_num_layers=1, trans_num_layers=1)}

    def forward(self, x, edge_index, batch):
        return self.net(x, edge_index, batch)


@model
class SetTransformers(With):
    parts = {
        "sets": lambda: pyg.aggr.SetTransformerAggregation(8, 2, heads=4),
        "multisets": lambda: pyg.aggr.GraphMultisetTransformer(8, k=3, heads=2),
    }

    def forward(self, x, batch):
        return self.sets(x, batch), self.multisets(x, batch)


@model
class Transformer(With):
    parts = {"layer": lambda: nn.TransformerEncoderLayer(8, 2, 16, 0, batch_first=True), "lin": linear(8, 5)}

    def forward(self, x, batch):
        dense, mask = utils.to_dense_batch(x, batch)
        whole = F.scaled_dot_product_attention(x[None], x[None], self.lin(x)[None])[0]
        causal = F.scaled_dot_product_attention(dense, dense, self.lin(dense), is_causal=True)
        return self.layer(dense, src_key_padding_mask=~mask)[mask], whole, causal


@model
class DensePooling(With):
    parts = {
        "assign": lambda: pyg.DenseSAGEConv(8, 3),
        "embed": lambda: pyg.DenseGCNConv(8, 4),
        "dmon": lambda: pyg.DMoNPooling(4, 3),
    }

    def forward(self, x, edge_index, batch):
        (x, mask), adj = utils.to_dense_batch(x, batch), utils.to_dense_adj(edge_index, batch)
        s, h = self.assign(x, adj, mask), self.embed(x, adj, mask)
        return pyg.dense_diff_pool(h, adj, s, mask), pyg.dense_mincut_pool(h, adj, s, mask), self.dmon(h, adj, mask)


# Selecting nodes


@model
class Pooling(With):
    parts = {
        "first": lambda: pyg.GraphConv(8, 8),
        "top": lambda: pyg.TopKPooling(8, 0.8),
        "second": lambda: pyg.GCNConv(8, 8),
        "attend": lambda: pyg.SAGPooling(8, 0.5, nonlinearity=F.softsign),
    }

    def forward(self, x, edge_index, batch):
        x, edge_index, _, batch, _, _ = self.top(0.2 * self.first(x, edge_index), edge_index, None, batch)
        early = pyg.global_max_pool(x, batch)
        x, edge_index, _, batch, kept, _ = self.attend(self.second(x, edge_index), edge_index, None, batch)
        return early + pyg.global_mean_pool(x, batch), kept, edge_index


@model
class UNet(With):
    parts = {"net": lambda: pyg.GraphUNet(8, 8, 3, depth=2, act="tanh")}

    def forward(self, x, edge_index, batch):
        return self.net(x, edge_index, batch)


@model
class OrderedAggregations(With):
    parts = {
        "lin": linear(8, 3),
        "sort": lambda: pyg.aggr.SortAggregation(4),
        "median": lambda: pyg.SAGEConv(3, 2, aggr="median"),
    }

    def forward(self, x, edge_index, batch):
        h = self.lin(x)
        return self.sort(h, batch), self.median(h, edge_index), h.sort(dim=0).values, h.sort(dim=1).indices


@model
class Recurrent(With):
    parts = {"conv": lambda: pyg.SAGEConv(8, 2, aggr="lstm")}

    def forward(self, x, by_target):
        return self.conv(x, by_target)


@model
class PointNet2(With):
    parts = {"conv": lambda: pyg.PointNetConv(nn.Linear(11, 4), add_self_loops=False)}

    def forward(self, x, pos, batch):
        kept = pyg.fps(pos, batch, ratio=0.3, random_start=False)
        centres, points = pyg.radius(pos, pos[kept], 1.5, batch, batch[kept], max_num_neighbors=64)
        h = self.conv((x, None), (pos, pos[kept]), torch.stack([points, centres]))
        return pyg.knn_interpolate(h, pos[kept], pos, batch[kept], batch, k=2)


# All pairs, and small gaps


@model
class Recommender(With):
    parts = {"user": linear(8, 6), "item": linear(3, 6), "table": lambda: nn.Embedding(70, 6)}

    def forward(self, x, edge_attr, root):
        users = self.user(x)[root]
        return (
            tuple((users @ self.item(edge_attr).T).topk(5)),
            tuple((users @ self.table.weight.T).topk(3)),
            users @ users.T,
        )


@model
class SmallGaps(With):
    parts = {"lin": linear(8, 9), "norm": lambda: pyg.InstanceNorm(9, affine=True)}

    def forward(self, x):
        h = self.lin(x)
        square = h.view(-1, 3, 3)
        angles = torch.atan2(h, h.roll(1, 1)), h.tanh().acos()
        return *angles, h.prod(1), square.diagonal(0, 1, 2), square @ square, self.norm(h), h.sinh(), F.softshrink(h)
