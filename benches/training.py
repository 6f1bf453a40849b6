"""Measures training: accuracy over seeds, epochs beside PyTorch Geometric and DGL, setup, offloading, and MaxK.

Before a form of the peer is timed, both sides train the model without its dropout, and must have the same losses.
The fastest form counts, and the two sides take turns. It needs torch, torch-geometric, safetensors and numpy.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from dgl_peer import DglPeer
from pyg_model import Layer, Network, load_fields
from recipes import DECAY, recipes, stored_layers
from safetensors.torch import load_file, save_file
from timing import median_ms
from workloads import WIDTH, model_forms, two_layers

STORED = ["cora-gcn", "aifb-rgcn"]
EPOCHS = [*STORED, "tolokers-sage", "tolokers-gat"]
CHECKED_STEPS = 4

Result = dict[str, Any]


def without_dropout(layers: list[Layer]) -> list[Layer]:
    return [layer | {key: 0.0 for key in ("p", "dropout") if key in layer} for layer in layers]


def stepper(form: partial[torch.Tensor]) -> Callable[[], float]:
    """One epoch of the peer, with its fused optimiser."""
    network, fields = form.func, form.args[0]
    assert isinstance(network, Network)
    optimizer = torch.optim.Adam(network.train().parameters(), lr=0.01, weight_decay=DECAY, fused=True)
    chosen = fields["train_mask"].nonzero().flatten()
    labels = fields["y"][chosen]

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(form()[chosen], labels)
        loss.backward()
        optimizer.step()
        return float(loss.detach())

    return step


def traced(trace: Result, step_ms: float) -> str:
    """A step against its own compute, which a drift in the machine's speed does not change."""

    def spans(*names: str) -> list[tuple[float, float]]:
        return [(own["ts"], own["ts"] + own["dur"]) for own in trace["traceEvents"] if own["name"] in names]

    transfers, work = spans("unpack", "pack"), spans("compute")
    if not work:
        return "the adapter has no clock for a trace"
    moving, computing = (sum(end - start for start, end in own) for own in (transfers, work))
    shared = sum(max(0, min(a[1], b[1]) - max(a[0], b[0])) for a in transfers for b in work)
    return (
        f"the step takes {1e3 * step_ms / computing:.3f} of its compute, "
        f"and transfers {moving / computing:.3f}, {100 * shared / moving:.0f}% of them overlapped"
    )


class Benchmark:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.graphs = options, folder, options.data / "graphs"

    def wgnn(self, *arguments: Any, **environment: str) -> Result:
        command = [self.options.wgnn, *map(str, arguments), "--device", self.options.device, "--json"]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | environment)
        result: Result = json.loads(done.stdout)
        return result

    def train(self, layers: list[Layer], graph: Path, *flags: Any, **environment: str) -> Result:
        (model := self.folder / "model.json").write_text(json.dumps({"format": 1, "layers": layers}))
        files = ["--model", model, "--graph", graph, "--output", self.folder / "trained.safetensors"]
        return self.wgnn("train", *files, *flags, **environment)

    def saved(self, arrays: dict[str, Any]) -> Path:
        np.savez(path := self.folder / "graph.npz", **arrays)
        return path

    def workload(self, name: str) -> tuple[list[Layer], Path]:
        graph, kind = name.split("-")
        if name in STORED:
            return stored_layers(self.options.data, name), self.graphs / f"{graph}.npz"
        arrays = dict(np.load(self.graphs / f"{graph}.npz"))
        arrays["x"] = np.random.default_rng(1).normal(size=(len(arrays["y"]), WIDTH)).astype(np.float32)
        return two_layers(kind, arrays), self.saved(arrays)

    def accuracy(self, name: str) -> str:
        recipe, start = recipes(self.options.data)[name], self.folder / "start.safetensors"

        def run(seed: int) -> Result:
            flags = [*recipe.flags, "--seed", seed]
            if recipe.shapes:
                save_file({key: torch.from_numpy(own) for key, own in recipe.glorot_weights(seed).items()}, start)
                flags += ["--weights", start]
            return self.train(recipe.layers, self.graphs / f"{name.split('-')[0]}.npz", *flags)

        scores = [100 * run(seed)["test_accuracy"] for seed in range(self.options.seeds)]
        return f"{statistics.mean(scores):.1f}% over {len(scores)} seeds, from {min(scores):.1f} to {max(scores):.1f}"

    def epoch(self, name: str) -> str:
        (layers, graph), kind = self.workload(name), name.split("-")[1]
        torch.manual_seed(1)
        fields, weights = load_fields(graph, device=self.options.torch), Network(layers).state_dict()
        save_file(weights, self.folder / "start.safetensors")
        weights = {key: value.to(self.options.torch) for key, value in weights.items()}
        flags = ["--weights", self.folder / "start.safetensors", "--weight-decay", DECAY, "--epochs"]
        checked = self.train(without_dropout(layers), graph, *flags, CHECKED_STEPS)
        ours = [epoch["loss"] for epoch in checked["history"]]
        for label, form in model_forms(kind, without_dropout(layers), weights, fields).items():
            step = stepper(form)
            if not np.allclose(theirs := [step() for _ in ours], ours, rtol=1e-3):
                sys.exit(f"{name}: wgnn's losses are {ours}, and those of the form '{label}' are {theirs}")
        forms = model_forms(kind, layers, weights, fields)
        steps: dict[str, Callable[[], float]] = {
            label: partial(median_ms, stepper(own)) for label, own in forms.items()
        }
        epochs = max(5, min(200, int(1000 / checked["epoch_ms"])))
        with ExitStack() as stack:
            if self.options.dgl and name not in STORED:
                convs = [{key[3:]: own for key, own in weights.items() if key[:3] == f"_{at}."} for at in (0, 2)]
                settings = {"kind": kind, "device": self.options.torch, "decay": DECAY, "steps": CHECKED_STEPS}
                peer = stack.enter_context(closing(DglPeer(self.options.dgl, self.folder, settings, convs, fields)))
                if not np.allclose(peer.first, ours, rtol=1e-3):
                    sys.exit(f"{name}: wgnn's losses are {ours}, and DGL's are {peer.first}")
                steps["DGL"] = peer.ms
            rounds = [
                {"wgnn": self.train(layers, graph, *flags, epochs)["epoch_ms"]}
                | {label: time() for label, time in steps.items()}
                for _ in range(self.options.rounds)
            ]
        times = {side: statistics.median(turn[side] for turn in rounds) for side in rounds[0]}
        fastest = min(steps, key=lambda label: times[label])
        listed = "; ".join(f"{side} {ms:.3g} ms" for side, ms in times.items())
        return f"{times[fastest] / times['wgnn']:.2f}x against {fastest}; {listed}"

    def setup(self) -> str:
        """A run of no epochs: reading the model, compiling both steps, scoring and saving."""
        graph, times = Path("planted:nodes=100,edges=400,classes=4,features=8"), []
        for depth in (200, 2000):
            layers: list[Layer] = [{"type": "GCNConv", "in_channels": 8, "out_channels": 8}, {"type": "ReLU"}] * depth
            run = partial(self.train, layers, graph, "--epochs", 0)
            times.append(f"{min(timeit.repeat(run, number=1, repeat=self.options.rounds)):.2f} s for {depth} layers")
        return ", ".join(times)

    def offloading(self) -> str:
        nodes = self.wgnn("convert", self.graphs / "slashdot.txt.gz", self.folder / "edges.npz")["nodes"]
        random, width = np.random.default_rng(1), 128
        arrays = dict(np.load(self.folder / "edges.npz"), x=random.normal(size=(nodes, width)).astype(np.float32))
        graph = self.saved(arrays | {"y": random.integers(0, width, nodes), "train_mask": random.random(nodes) < 0.1})
        layers: list[Layer] = [{"type": "SAGEConv", "in_channels": width, "out_channels": width}, {"type": "ReLU"}] * 8

        def run(*flags: Any, **environment: str) -> Result:
            report = self.train(layers[:-1], graph, "--epochs", self.options.steps, *flags, **environment)
            weights = load_file(self.folder / "trained.safetensors")
            return report | {"weights": {name: own.numpy().tobytes() for name, own in weights.items()}}

        whole, trace = run(), self.folder / "trace.json"
        limit = ["--memory-limit", f"{whole['peak_bytes'] * 53 // 100 // 1024}KiB", "--trace", trace]
        rate = 0.0
        sides: dict[str, Callable[[], Result]] = {
            "host memory": partial(run, *limit),
            "a file": partial(run, *limit, "--offload-dir", self.folder),
            "a slowed store": lambda: run(*limit, WGNN_STORE_RATE=f"{int(rate / 1024)}KiB"),
        }
        # The planner answers a slow store by moving less, so it is slowed again to suit what is left.
        sides["a store slowed again"] = sides["a slowed store"]
        ratios: dict[str, list[float]] = {side: [] for side in sides}
        notes, plain_ms = {}, whole["epoch_ms"]
        for _ in range(self.options.rounds):
            for side, call in sides.items():
                if (own := call())["weights"] != whole["weights"]:
                    sys.exit(f"offloading to {side} changed the weights")
                before_ms, plain_ms = plain_ms, run()["epoch_ms"]
                ratios[side].append(2 * own["epoch_ms"] / (before_ms + plain_ms))
                # Each byte goes out and comes back, in half the time of a step.
                rate = 2 * own["offloaded_bytes"] / (plain_ms / 2e3)
                notes[side] = (
                    f"{100 * (1 - own['peak_bytes'] / whole['peak_bytes']):.1f}% less memory, "
                    f"{own['offloaded_bytes'] / 2**20:.0f} MiB offloaded, {own['recomputed']} recomputed; "
                    + traced(json.loads(trace.read_text()), own["history"][-1]["ms"])
                )
        return f"{whole['epoch_ms']:.0f} ms in {whole['peak_bytes'] / 2**20:.0f} MiB" + "".join(
            f"\n  {side}: {statistics.median(own):.2f}x the time ({min(own):.2f} to {max(own):.2f}), {notes[side]}"
            for side, own in ratios.items()
        )

    def maxk(self) -> str:
        width, lines = 256, []
        for activation in ({"type": "ReLU"}, {"type": "MaxK", "k": 32}):
            conv = {"type": "SAGEConv", "in_channels": width, "out_channels": width}
            layers: list[Layer] = [
                {"type": "BatchNorm1d", "num_features": 10},
                {"type": "Linear", "in_features": 10, "out_features": width},
                *[activation, conv] * 2,
                {"type": "ReLU"},
                {"type": "Linear", "in_features": width, "out_features": 1},
            ]
            run = partial(self.train, layers, self.graphs / "tolokers.npz", "--lr", 0.003, "--epochs", 200)
            reports = [run("--patience", 30, "--seed", seed) for seed in range(min(3, self.options.seeds))]
            areas = [report["test"]["roc_auc"] for report in reports]
            ms = statistics.median(report["epoch_ms"] for report in reports)
            each = ", ".join(f"{area:.3f}" for area in areas)
            lines.append(
                f"\n  {activation['type']}: ROC AUC {statistics.mean(areas):.3f} ({each}), {ms:.3g} ms an epoch"
            )
        return "".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgnn", help="the built command")
    parser.add_argument("data", type=Path, help="the folder that holds graphs/ and cases/")
    parser.add_argument("--device", default="cpu", help="wgnn's device; offloading needs an adapter")
    parser.add_argument("--torch", default="cpu", choices=["cpu", "cuda"], help="the peer's device")
    parser.add_argument("--dgl", metavar="PYTHON", help="an interpreter that has DGL")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the tasks' names, such as epoch or cora-gcn")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--seeds", type=int, default=10, help="runs for each accuracy; MaxK takes three at most")
    parser.add_argument("--steps", type=int, default=3, help="steps in each run of offloading")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    with tempfile.TemporaryDirectory() as folder:
        benchmark = Benchmark(options, Path(folder))
        tasks: dict[str, Callable[[], str]] = {f"epoch {name}": partial(benchmark.epoch, name) for name in EPOCHS}
        tasks |= {f"accuracy {name}": partial(benchmark.accuracy, name) for name in recipes(options.data)}
        tasks |= {"setup": benchmark.setup, "maxk": benchmark.maxk}
        tasks |= {} if options.device == "cpu" else {"offloading": benchmark.offloading}
        for name, task in tasks.items():
            if any(word in name for word in options.only):
                print(f"{name}: {task()}", flush=True)


if __name__ == "__main__":
    main()
