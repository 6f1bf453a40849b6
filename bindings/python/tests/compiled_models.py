"""Models of different kinds for `wgnn.compile`. A `forward`'s arguments name the fields of a batch that it takes."""

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from indexed_models import MODELS as INDEXED
from indexed_models import With, linear
from torch import nn

MODELS = {name: INDEXED[name] for name in ("GPS", "Fingerprint", "LabelledEdges", "SparseAdjacency")}


def model(make):
    MODELS[make.__name__] = make
    return make


class Stack(With):
    def forward(self, x, edge_index):
        return self.net(x, edge_index)


class Pooled(With):
    def forward(self, x, edge_index, batch):
        return self.pool(self.net(x, edge_index), batch)


@model
class GCN(With):
    parts = {"net": lambda: pyg.GCN(8, 8, 2, 3)}

    def forward(self, x, edge_index, edge_weight):
        return self.net(x, edge_index, edge_weight).log_softmax(1)


@model
class GAT(Stack):
    parts = {"net": lambda: pyg.GAT(8, 8, 2, 3, heads=2, act="elu")}


@model
class GIN(Pooled):
    parts = {"net": lambda: pyg.GIN(8, 8, 2, 3, norm="batch_norm", act="silu"), "pool": pyg.aggr.MeanAggregation}


@model
class ARMA(Stack):
    parts = {"net": lambda: pyg.ARMAConv(8, 3, num_stacks=2, num_layers=2, act=torch.tanh)}


@model
class DeeperGCN(Stack):
    parts = {"net": lambda: pyg.DeepGCNLayer(pyg.GENConv(8, 8, learn_t=True, norm="layer"), nn.LayerNorm(8), nn.ELU())}


@model
class JumpingKnowledge(Stack):
    parts = {"net": lambda: pyg.GraphSAGE(8, 4, 2, 3, jk="lstm", act="tanh")}


@model
class Set2Set(Pooled):
    parts = {"net": lambda: pyg.SAGEConv(8, 3), "pool": lambda: pyg.aggr.Set2Set(3, 2)}


@model
class LightGCN(With):
    parts = {"net": lambda: pyg.LightGCN(100, 4, 2)}

    def forward(self, edge_index, edge_label_index):
        return self.net(edge_index, edge_label_index)


@model
class Relations(With):
    parts = {"conv": lambda: pyg.RGCNConv(8, 3, 3, num_bases=2)}

    def forward(self, x, edge_index, edge_type):
        return self.conv(x, edge_index, edge_type)


@model
class EdgeScores(With):
    parts = {"conv": lambda: pyg.TransformerConv(8, 2, heads=2, edge_dim=3), "out": linear(7, 2)}

    def forward(self, x, edge_index, edge_attr):
        h = self.conv(x, edge_index, edge_attr)
        return self.out(torch.cat([h[edge_index[0]] - h[edge_index[1]], edge_attr], 1))


@model
class TopK(With):
    parts = {"conv": lambda: pyg.GraphConv(8, 4), "top": lambda: pyg.TopKPooling(4, 0.5), "out": linear(4, 2)}

    def forward(self, x, edge_index, batch):
        x, _, _, batch, _, _ = self.top(0.2 * self.conv(x, edge_index), edge_index, None, batch)
        return self.out(pyg.global_mean_pool(x, batch))


@model
class PointCloud(With):
    parts = {"conv": lambda: pyg.EdgeConv(nn.Sequential(nn.Linear(6, 4), nn.Tanh()))}

    def forward(self, pos, batch):
        return pyg.global_add_pool(self.conv(pos, pyg.knn_graph(pos, 3, batch)), batch)


@model
class ComputedWeights(With):
    parts = {"low": linear(8, 2), "high": linear(2, 4), "conv": lambda: pyg.GCNConv(4, 3)}

    def forward(self, x, edge_index):
        weight = F.normalize(self.high.weight @ self.low.weight, dim=1)
        return self.conv(F.linear(x, weight, self.high.bias.tanh()), edge_index)


class Dropping(With):
    parts = {"first": lambda: pyg.GATConv(8, 4, dropout=0.3), "norm": lambda: nn.BatchNorm1d(4), "out": linear(4, 3)}

    def forward(self, x, edge_index):
        return self.out(F.dropout(self.norm(self.first(x, edge_index)), 0.5, self.training))


def schnet():
    return pyg.SchNet(hidden_channels=16, num_filters=16, num_interactions=2, num_gaussians=8, cutoff=2.5)


class Forces(With):
    parts = {"net": schnet}

    def forward(self, z, pos, batch):
        energy = self.net(z, pos.requires_grad_(), batch)
        (slope,) = torch.autograd.grad(energy, pos, torch.ones_like(energy), create_graph=True)
        return energy, -slope


def lennard_jones(clusters, seed):
    """Clusters of 4 to 8 atoms near the corners of a cube, with their energies and forces."""
    random, corners = torch.Generator().manual_seed(seed), torch.cartesian_prod(*[torch.tensor([0.0, 1.15])] * 3)
    sizes = torch.randint(4, 9, (clusters,), generator=random)
    pos = torch.cat([corners[:size] + 0.04 * torch.randn(size, 3, generator=random) for size in sizes.tolist()])
    pos.requires_grad_()
    energy = torch.stack([(4 * (own**-12 - own**-6)).sum() for own in map(torch.pdist, pos.split(sizes.tolist()))])
    forces = -torch.autograd.grad(energy.sum(), pos)[0]
    return torch.full((len(pos),), 18), pos.detach(), torch.repeat_interleave(sizes), energy.detach()[:, None], forces
