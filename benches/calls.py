"""Times what a user calls, `session.run(x, edge_index)` with new features, beside the resident run and every peer.

The peers keep their prepared adjacency. Each form is checked against wgnn's output, the sides take turns, and the
fastest form counts. It needs the wgnn package, torch, torch-geometric, safetensors and numpy.
"""

import argparse
import json
import statistics
import subprocess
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
import torch_geometric
import wgnn
from dgl_peer import DglPeer
from pyg_model import Fields, Layer, Network
from timing import as_cuda_graph, event_ms, median_ms
from torch_geometric.nn import MessagePassing
from workloads import MeshNetwork, difference, model_forms, triangulated_grid, two_layers

WORKLOADS = [
    "cora-gcn",
    "tolokers-gcn-64",
    "slashdot-sage-64",
    "slashdot-sage-256",
    "tolokers-gat-64",
    "slashdot-gat-64",
    "mesh-128",
]
#: Its features take 512 MiB, far beyond any cache. It runs only if it is named.
LARGE = "large-gcn-64"
GRAPHS = {
    "cora": "graphs/cora.npz",
    "tolokers": "graphs/tolokers.npz",
    "slashdot": "graphs/slashdot.txt.gz",
    "large": "rmat:nodes=2097152,edges=30000000,seed=1",
}
# Both sides round in f32, and the peer sums long rows in one run. TF32 keeps ten bits of each factor.
TOLERANCE, TF32_TOLERANCE = 2e-4, 2e-2
#: A form that is this many times slower than the fastest in the first round is not timed again.
HOPELESS = 2.0

Result = dict[str, Any]
Timer = Callable[[], float]


class Stack(torch.nn.Module):
    """A network's layers with the usual signature, for export."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(network.children())

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x, edge_index) if isinstance(layer, MessagePassing) else layer(x)
        return x


def by_keywords(call: Callable[..., torch.Tensor], fields: Fields) -> torch.Tensor:
    return call(**fields)


def with_tf32(call: Callable[[], torch.Tensor]) -> torch.Tensor:
    torch.set_float32_matmul_precision("high")
    try:
        return call()
    finally:
        torch.set_float32_matmul_precision("highest")


class Workload:
    def __init__(self, name: str, options: argparse.Namespace, folder: Path) -> None:
        self.name, self.options, self.folder, self.failures = name, options, folder, dict[str, str]()
        self.kind, self.layers = "mesh" if name.startswith("mesh") else name.split("-")[1], list[Layer]()
        torch.manual_seed(1)
        self.model: torch.nn.Module
        if self.kind == "mesh":
            self.model, self.inputs = MeshNetwork(128).eval(), triangulated_grid(100)
        else:
            self.inputs = self.graph_inputs()
            self.network = Network(self.layers)
            self.model = Stack(self.network).eval()
        self.features = [self.inputs["x"], self.inputs["x"].flip(0)]

    def command(self, *arguments: Any) -> Result:
        command = [self.options.wgnn, *map(str, arguments), "--device", self.options.device, "--json"]
        result: Result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return result

    def graph_inputs(self) -> Fields:
        graph, _, *width = self.name.split("-")
        source = GRAPHS[graph] if ":" in GRAPHS[graph] else self.options.data / GRAPHS[graph]
        nodes = self.command("convert", source, self.folder / "graph.npz")["nodes"]
        arrays = np.load(self.folder / "graph.npz")
        if width:
            self.layers, x = two_layers(self.kind, {}, int(width[0])), torch.randn(nodes, int(width[0]))
        else:
            description = self.options.data / "cases" / "trained" / self.name / "model.json"
            self.layers, x = json.loads(description.read_text())["layers"], torch.from_numpy(arrays["x"])
        return {"x": x, "edge_index": torch.from_numpy(arrays["edge_index"])}

    def own_timers(self) -> tuple[dict[str, Timer], torch.Tensor, str]:
        """Also returns wgnn's output, and its device."""
        model, graph, (x, *rest) = self.folder / "model.safetensors", self.folder / "graph.npz", self.inputs.values()
        # A small example exports the same model sooner.
        small = [x[:64], torch.randint(64, (2, 300)), *(part[:300] for part in rest[1:])]
        wgnn.export(self.model, tuple(small), model)
        np.savez(graph, **{name: tensor.numpy() for name, tensor in self.inputs.items()})
        session, features = wgnn.Session(model, self.options.device, returns="torch"), cycle(self.features)
        output = session.run(x, *rest)
        if self.options.tune:
            session.tune(session.graph(x, *rest), self.options.tune)
        kept, infer = session.graph(x, *rest), partial(self.command, "infer", "--model", model, "--graph", graph)
        repeats = max(3, min(2000, int(400 / infer("--repeat", 1)["median_ms"])))
        timers: dict[str, Timer] = {
            "resident": lambda: infer("--repeat", repeats)["median_ms"],
            "whole call": partial(median_ms, lambda: session.run(next(features), *rest)),
            "kept graph": partial(median_ms, lambda: session.run(kept, x=next(features))),
        }
        return timers, output, session.device

    def torch_forms(self, fields: Fields) -> dict[str, Callable[[], torch.Tensor]]:
        """Each reads `fields["x"]`, which stays the same tensor on CUDA."""
        forms: dict[str, Callable[[], torch.Tensor]] = {}

        def on_features(call: Callable[[Fields], torch.Tensor], others: Fields) -> torch.Tensor:
            return call(others | {"x": fields["x"]})

        if self.kind == "mesh":
            model = self.model.to(self.options.torch)
            forms["PyTorch"] = lambda: model(**fields)
            if self.options.compile:
                compiled = torch.compile(model)
                forms["torch.compile"] = lambda: compiled(**fields)
            return forms
        weights = {name: tensor.to(self.options.torch) for name, tensor in self.network.state_dict().items()}
        for label, form in model_forms(self.kind, self.layers, weights, fields).items():
            # New features come dense.
            if not form.args[0]["x"].is_sparse_csr:
                forms[f"PyG, {label}"] = partial(on_features, form.func, form.args[0])
            if label == "edge list" and self.options.compile and isinstance(form.func, Network):
                form()
                stack = torch.compile(Stack(form.func))
                forms["torch.compile"] = partial(on_features, partial(by_keywords, stack), form.args[0])
        return forms

    def attempt(self, label: str, work: Callable[[], Any]) -> Any:
        """Returns `None` if a peer's form fails, which loses only that form."""
        try:
            return work()
        except Exception as cause:
            self.failures[label] = f"{type(cause).__name__}: {cause}".splitlines()[0]
            return None

    def peer_timers(self, expected: torch.Tensor, stack: ExitStack) -> dict[str, Timer]:
        is_cuda, timers = self.options.torch == "cuda", dict[str, Timer]()
        fields = {name: tensor.to(self.options.torch, copy=True) for name, tensor in self.inputs.items()}
        forms, features = self.torch_forms(fields), cycle(self.features)
        if is_cuda:
            forms |= {f"{label}, TF32": partial(with_tf32, form) for label, form in forms.items()}
            captured = {f"{label}, CUDA graph": partial(as_cuda_graph, form) for label, form in forms.items()}
            forms |= {label: form for label, capture in captured.items() if (form := self.attempt(label, capture))}

        def whole(form: Callable[[], torch.Tensor], x: torch.Tensor | None = None) -> torch.Tensor:
            x = next(features) if x is None else x
            fields["x"] = fields["x"].copy_(x) if is_cuda else x
            return form().cpu()

        def agrees(label: str, output: torch.Tensor) -> bool:
            if not (found := difference(output, expected)) <= (TF32_TOLERANCE if "TF32" in label else TOLERANCE):
                sys.exit(f"{self.name}: wgnn and '{label}' differ by {found:.1e}")
            return True

        for label, form in forms.items():
            output = self.attempt(label, partial(whole, form, self.features[0]))
            if output is not None and agrees(label, output):
                timers[label] = partial(median_ms, partial(whole, form))
                timers |= {f"{label}, resident": partial(event_ms, form)} if is_cuda else {}
        if self.options.dgl and self.kind != "mesh":
            convs = [layer.state_dict() for layer in self.network.children() if isinstance(layer, MessagePassing)]
            settings = {"kind": self.kind, "device": self.options.torch}
            peer = self.attempt("DGL", partial(DglPeer, self.options.dgl, self.folder, settings, convs, self.inputs))
            # DGL's network ends with its second convolution.
            after = list(self.network.children())[-1]
            if peer and agrees("DGL", peer.first if isinstance(after, MessagePassing) else after(peer.first)):
                timers["DGL"] = stack.enter_context(closing(peer)).ms
        return timers

    def measure(self) -> Result:
        own, output, device = self.own_timers()
        with ExitStack() as stack, torch.no_grad():
            timers = self.peer_timers(output, stack)
            samples = {side: [timer()] for side, timer in (own | timers).items()}
            best = min(samples[side][0] for side in timers if is_comparable(side))
            for _ in range(self.options.rounds - 1):
                for side, timer in (own | timers).items():
                    samples[side] += [timer()] if side in own or samples[side][0] < HOPELESS * best else []
        times = {side: statistics.median(own) for side, own in samples.items()}
        fastest = min(filter(is_comparable, timers), key=lambda side: times[side])
        return {
            "workload": self.name,
            "device": device,
            "wgnn_ms": {side: times[side] for side in own},
            "peer_ms": {side: times[side] for side in timers},
            "failed": self.failures,
            "fastest": fastest,
            "ratio": times[fastest] / times["whole call"],
        }


def is_comparable(side: str) -> bool:
    """Whether it is a whole call in full precision. The others are listed apart."""
    return "TF32" not in side and not side.endswith("resident")


def describe(result: Result) -> str:
    def listed(times: dict[str, Any]) -> str:
        return "; ".join(f"{side} {ms:.3g}" for side, ms in times.items())

    apart = {side: ms for side, ms in result["peer_ms"].items() if not is_comparable(side)}
    lines = [
        f"{result['workload']:18}{result['ratio']:6.2f}x against {result['fastest']}",
        f"  wgnn, ms: {listed(result['wgnn_ms'])}",
        f"  peers, ms: {listed({side: ms for side, ms in result['peer_ms'].items() if side not in apart})}",
        *([f"  resident or in TF32, ms: {listed(apart)}"] if apart else []),
        *(f"  {side} failed: {cause}" for side, cause in result["failed"].items()),
    ]
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgnn", help="the built command")
    parser.add_argument("data", type=Path, help="the folder that holds graphs/ and cases/")
    parser.add_argument("--device", default="cpu", help="wgnn's device")
    parser.add_argument("--torch", default="cpu", choices=["cpu", "cuda"], help="the peers' device")
    parser.add_argument("--dgl", metavar="PYTHON", help="an interpreter that has DGL")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True, help="time torch.compile")
    parser.add_argument("--only", nargs="+", default=WORKLOADS, choices=[*WORKLOADS, LARGE], metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--tune", type=float, metavar="SECONDS", help="tune each model first")
    parser.add_argument("--output", type=Path, help="a file to which each result is added as a line of JSON")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    hardware = torch.cuda.get_device_name() if options.torch == "cuda" else f"cpu, {torch.get_num_threads()} threads"
    print(peer := f"torch {torch.__version__}, PyG {torch_geometric.__version__}, {hardware}")
    ratios = list[float]()
    for name in options.only:
        with tempfile.TemporaryDirectory() as folder:
            result = Workload(name, options, Path(folder)).measure() | {"peer": peer}
        ratios.append(float(result["ratio"]))
        print(describe(result), flush=True)
        if options.output:
            with options.output.open("a") as file:
                print(json.dumps(result), file=file)
    print(f"geometric mean: {statistics.geometric_mean(ratios):.2f}x on {result['device']}")


if __name__ == "__main__":
    main()
