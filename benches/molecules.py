"""Times whole calls of models that compute with row numbers, beside PyTorch, and measures two peaks of memory.

Each call gets another batch of generated molecules. It needs the wgnn package, torch and torch-geometric, and Linux.
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
import torch_geometric.nn as pyg
import wgnn
from timing import median_ms
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

ATOM_FEATURES, BOND_FEATURES = 72, 14


def molecule(random: torch.Generator) -> Data:
    """A tree of 10 to 40 atoms with two rings. Edges `2 i` and `2 i + 1` are the two directions of a bond."""
    atoms = int(torch.randint(10, 41, (), generator=random))
    later = torch.arange(1, atoms)
    tree = torch.stack([later, (later - torch.randint(1, 4, later.shape, generator=random)).clamp(min=0)])
    bonds = torch.cat([tree, torch.tensor([[5, atoms - 1], [0, atoms - 6]])], 1)
    return Data(
        x=torch.randn(atoms, ATOM_FEATURES, generator=random),
        edge_index=torch.stack([bonds, bonds.flip(0)], 2).flatten(1),
        edge_attr=torch.randn(bonds.size(1), BOND_FEATURES, generator=random).repeat_interleave(2, 0),
        y=torch.randn(1, 1, generator=random),
    )


def molecules(count: int, seed: int) -> list[Data]:
    random = torch.Generator().manual_seed(seed)
    return [molecule(random) for _ in range(count)]


class GPS(nn.Module):
    """As in PyG's `graph_gps.py`, with four layers."""

    fields = ("x", "edge_index", "edge_attr", "batch")

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.atoms, self.bonds = nn.Linear(ATOM_FEATURES, width), nn.Linear(BOND_FEATURES, width)
        local = (pyg.GINEConv(pyg.MLP([width] * 3, norm=None)) for _ in range(4))
        self.convs = nn.ModuleList(pyg.GPSConv(width, conv, heads=4) for conv in local)
        self.out = pyg.MLP([width, width // 2, 1], norm=None)

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor, batch: Tensor) -> Any:
        x, edge_attr = self.atoms(x), self.bonds(edge_attr)
        for conv in self.convs:
            x = conv(x, edge_index, batch, edge_attr=edge_attr)
        return self.out(pyg.global_add_pool(x, batch))


class TopK(nn.Module):
    """As in PyG's `proteins_topk_pool.py`."""

    fields = ("x", "edge_index", "batch")

    def __init__(self, width: int = 128) -> None:
        super().__init__()
        self.convs = nn.ModuleList(pyg.GraphConv(given, width) for given in (ATOM_FEATURES, width, width))
        self.pools = nn.ModuleList(pyg.TopKPooling(width, 0.8) for _ in range(3))
        self.out = pyg.MLP([2 * width, width, 64, 2], norm=None)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Any:
        readouts = []
        for conv, pool in zip(self.convs, self.pools, strict=True):
            x, edge_index, _, batch, _, _ = pool(conv(x, edge_index).relu(), edge_index, None, batch)
            readouts.append(torch.cat([pyg.global_max_pool(x, batch), pyg.global_mean_pool(x, batch)], 1))
        return self.out(sum(readouts)).log_softmax(1)


def graph_model(make: Callable[[], Any], size: int) -> tuple[nn.Module, list[tuple[Any, ...]]]:
    model, batches = make(), [Batch.from_data_list(molecules(size, seed)) for seed in range(8)]
    return model, [tuple(batch[name] for name in model.fields) for batch in batches]


def chemprop_model(size: int) -> tuple[nn.Module, list[tuple[Any, ...]]]:
    """chemprop's own D-MPNN, with its default sizes."""
    from chemprop import data, models
    from chemprop import nn as parts

    def batch(seed: int) -> Any:
        graphs = molecules(size, seed)
        arrays = [(own.x, own.edge_attr, own.edge_index, torch.arange(own.num_edges) ^ 1) for own in graphs]
        return data.BatchMolGraph([data.MolGraph(*(array.numpy() for array in own)) for own in arrays])

    model = models.MPNN(parts.BondMessagePassing(), parts.MeanAggregation(), parts.RegressionFFN())
    return model, [(batch(seed),) for seed in range(8)]


MODELS: dict[str, Callable[[int], tuple[nn.Module, list[tuple[Any, ...]]]]] = {
    "gps": lambda size: graph_model(GPS, size),
    "topk": lambda size: graph_model(TopK, size),
    "d-mpnn": chemprop_model,
}


def compare(name: str, size: int, device: str, rounds: int, path: Path) -> str:
    torch.manual_seed(1)
    model, batches = MODELS[name](size)
    wgnn.export(model.eval(), batches[0], path)
    session, turns = wgnn.Session(path, device, returns="torch"), cycle(batches)
    with torch.inference_mode():
        torch.testing.assert_close(session.run(*batches[1]), model(*batches[1]), rtol=1e-3, atol=1e-3)
        sides = [lambda: session.run(*next(turns)), lambda: model(*next(turns))]
        samples = [[median_ms(side) for side in sides] for _ in range(rounds)]
    own, peer = (statistics.median(side) for side in zip(*samples, strict=True))
    return f"{name:8}{size:4} molecules: wgnn {own:.2f} ms, PyTorch {peer:.2f} ms, {peer / own:.2f}x"


class Recommender(nn.Module):
    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        return (users @ items.T).topk(20).indices


def peak_mib(is_reset: bool = False) -> float:
    """The process's peak of resident memory. A reset lowers it to the current amount."""
    if is_reset:
        Path("/proc/self/clear_refs").write_text("5")
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def added_mib(what: str, path: Path) -> float:
    """Returns what the work adds to the peak of a new process, in which a small export has loaded all the code."""
    wgnn.export(Recommender(), (torch.randn(7, 64), torch.randn(30, 64)), path, sample=False)
    if what == "top 20":
        session, arguments = wgnn.Session(path, "cpu"), (torch.randn(10_000, 64), torch.randn(50_000, 64))
        before = peak_mib(is_reset=True)
        session.run(*arguments)
        return peak_mib() - before
    model = pyg.GAT(64, 64, 2, heads=4).eval()
    example, before = (torch.randn(100_000, 64), torch.randint(100_000, (2, 2_000_000))), peak_mib(is_reset=True)
    with torch.no_grad():
        wgnn.export(model, example, path) if what == "export" else model(*example)
    return peak_mib() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="wgnn's device")
    parser.add_argument("--only", nargs="*", default=["gps", "topk"], choices=MODELS, help="d-mpnn needs chemprop")
    parser.add_argument("--sizes", nargs="+", type=int, default=[32, 256], help="molecules in a batch")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--memory", action="store_true", help="measure the peaks of memory too")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.safetensors"
        for name in options.only:
            for size in options.sizes:
                print(compare(name, size, options.device, options.rounds, path), flush=True)
        for what in ("top 20", "export", "PyG's forward") if options.memory else ():
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                print(f"{what}: {process.submit(added_mib, what, path).result():.0f} MiB", flush=True)


if __name__ == "__main__":
    main()
