"""Times a step of a user's own training loop with `wgnn.compile`, beside the same loop on PyG's forms and on DGL.

Every side has torch's fused Adam. Without dropout they must first give the same losses. The sides take turns, and the
fastest peer counts. It needs the wgnn package, torch, torch-geometric and numpy.
"""

import argparse
import copy
import json
import statistics
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_geometric.nn as pyg
import wgnn
from calls import Stack
from dgl_peer import DglPeer
from molecules import ATOM_FEATURES, molecules
from pyg_model import Fields, Layer, Network, load_fields
from recipes import DECAY
from timing import median_ms
from torch import Tensor, nn
from torch_geometric.loader import DataLoader
from training import CHECKED_STEPS, stepper, without_dropout
from workloads import WIDTH, model_forms, two_layers

WORKLOADS = ["cora-gcn", "tolokers-sage", "tolokers-gat", "molecules-gin"]

Step = Callable[[], float]


def loop(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=DECAY, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        (found := loss()).backward()
        optimizer.step()
        return float(found.detach())

    return step


def require_same_losses(steps: dict[str, Step]) -> list[float]:
    ours, *others = ([step() for _ in range(CHECKED_STEPS)] for step in steps.values())
    for label, theirs in zip(list(steps)[1:], others, strict=True):
        if not np.allclose(theirs, ours, rtol=1e-3):
            sys.exit(f"wgnn's losses are {ours}, and those of '{label}' are {theirs}")
    return ours


def node_steps(kind: str, layers: list[Layer], weights: Any, fields: Fields, device: str) -> dict[str, Step]:
    (network := Network(layers)).load_state_dict(weights)
    fast, chosen = wgnn.compile(Stack(network), device), fields["train_mask"].nonzero().flatten()
    x, edge_index, labels = fields["x"], fields["edge_index"], fields["y"][chosen]
    own = loop(fast, lambda: nn.functional.cross_entropy(fast(x, edge_index)[chosen], labels))
    forms = model_forms(kind, layers, weights, fields)
    return {"wgnn": own} | {f"PyG, {label}": stepper(form) for label, form in forms.items()}


def node_timers(name: str, options: argparse.Namespace, stack: ExitStack) -> dict[str, Step]:
    torch.manual_seed(1)
    (graph, kind), device = name.split("-"), options.device
    fields = load_fields(options.data / "graphs" / f"{graph}.npz")
    if graph == "cora":
        layers = json.loads((options.data / "cases" / "trained" / name / "model.json").read_text())["layers"]
    else:
        layers, fields["x"] = two_layers(kind, {}), torch.randn(len(fields["y"]), WIDTH)
    weights = Network(layers).state_dict()
    losses = require_same_losses(node_steps(kind, without_dropout(layers), weights, fields, device))
    steps = node_steps(kind, layers, weights, fields, device)
    timers: dict[str, Step] = {label: partial(median_ms, step) for label, step in steps.items()}
    if options.dgl and graph != "cora":
        convs = [{key[3:]: own for key, own in weights.items() if key[:3] == f"_{at}."} for at in (0, 2)]
        settings = {"kind": kind, "device": "cpu", "decay": DECAY, "steps": CHECKED_STEPS}
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = stack.enter_context(closing(DglPeer(options.dgl, folder, settings, convs, fields)))
        if not np.allclose(peer.first, losses, rtol=1e-3):
            sys.exit(f"{name}: wgnn's losses are {losses}, and DGL's are {peer.first}")
        timers["DGL"] = peer.ms
    return timers


class GIN(nn.Module):
    """As in PyG's `mutag_gin.py`: five layers with batch norms, and a pooled head."""

    def __init__(self, width: int = 64) -> None:
        super().__init__()
        widths = [ATOM_FEATURES, *[width] * 4]
        self.convs = nn.ModuleList(pyg.GINConv(pyg.MLP([given, width, width])) for given in widths)
        self.out = pyg.MLP([width, width, 1], norm=None)

    def forward(self, x: Tensor, edge_index: Tensor, batch: Tensor) -> Any:
        for conv in self.convs:
            x = conv(x, edge_index).relu()
        return self.out(pyg.global_add_pool(x, batch))


def molecule_timers(device: str) -> dict[str, Step]:
    """The batches are shuffled and collated beforehand, so that neither side's time holds the loader's."""
    torch.manual_seed(1)
    model, batches = GIN(), list(DataLoader(molecules(2048, 1), batch_size=32, shuffle=True))

    def step_of(own: nn.Module) -> Step:
        def loss() -> Tensor:
            batch = next(turns)
            return nn.functional.mse_loss(own(batch.x, batch.edge_index, batch.batch), batch.y)

        turns = cycle(batches)
        return loop(own, loss)

    steps = {"wgnn": step_of(wgnn.compile(copy.deepcopy(model), device)), "PyG": step_of(model)}
    require_same_losses(steps)
    return {label: partial(median_ms, step) for label, step in steps.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds graphs/ and cases/")
    parser.add_argument("--device", default="cpu", help="wgnn's device")
    parser.add_argument("--dgl", metavar="PYTHON", help="an interpreter that has DGL")
    parser.add_argument("--only", nargs="+", default=WORKLOADS, choices=WORKLOADS, metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    for name in options.only:
        with ExitStack() as stack:
            timers = molecule_timers(options.device) if name == "molecules-gin" else node_timers(name, options, stack)
            rounds = [{side: timer() for side, timer in timers.items()} for _ in range(options.rounds)]
        times = {side: statistics.median(turn[side] for turn in rounds) for side in timers}
        fastest = min(list(times)[1:], key=lambda side: times[side])
        listed = "; ".join(f"{side} {ms:.3g} ms" for side, ms in times.items())
        print(f"{name}: {times[fastest] / times['wgnn']:.2f}x against {fastest}; {listed}", flush=True)


if __name__ == "__main__":
    main()
