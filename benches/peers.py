"""Times SpMM beside PyTorch's (MKL or cuSPARSE), and relational models beside PyTorch Geometric, with inputs in place.

Every form of a peer is checked against wgnn's output before it is timed, and the fastest form counts.
The two sides take turns. It needs torch, torch-geometric, safetensors and numpy.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch_geometric
from pyg_model import Network, load_fields
from safetensors.torch import load_file, save_file
from timing import as_cuda_graph, event_ms, median_ms
from workloads import WIDTH, Forms, compressed, difference, model_forms, two_layers, typed_graph

RMAT = "rmat:nodes=65536,edges=1000000,seed=1"
RELATIONAL = ["fb15k237-rgcn", "aifb-rgat", "typed-hgt"]
# Both sides round in f32, and the peer sums long rows in one run.
TOLERANCE = 2e-4

Result = dict[str, Any]


class Comparison:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.folder, self.wgnn_device = options, folder, options.device
        graphs = options.data / "graphs"
        self.graphs = {
            "cora": graphs / "cora.npz",
            "tolokers": graphs / "tolokers.npz",
            "slashdot": graphs / "slashdot.txt.gz",
            "rmat": RMAT,
            "fb15k237": graphs / "fb15k237.npz",
            "aifb": graphs / "aifb.npz",
        }

    def wgnn(self, *arguments: Any) -> Result:
        command = [self.options.wgnn, *map(str, arguments), "--device", self.options.device, "--json"]
        result: Result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        self.wgnn_device = result.get("device", self.wgnn_device)
        return result

    def peer_ms(self, call: Callable[[], torch.Tensor]) -> float:
        # wgnn's kernel times come from timestamps, so the peer's come from events.
        return event_ms(call) if self.options.torch == "cuda" else median_ms(call)

    def compare(self, name: str, ours: Callable[[], float], output: torch.Tensor, forms: Forms) -> Result:
        for form, call in forms.items():
            if not (found := difference(call(), output)) <= TOLERANCE:
                sys.exit(f"{name}: wgnn and the peer's form '{form}' differ by {found:.1e}")
        rounds = [
            {"wgnn": ours()} | {form: self.peer_ms(call) for form, call in forms.items()}
            for _ in range(self.options.rounds)
        ]
        times = {side: statistics.median(turn[side] for turn in rounds) for side in rounds[0]}
        wgnn_ms, fastest = times.pop("wgnn"), min(times, key=lambda form: times[form])
        return {
            "workload": name,
            "wgnn_ms": wgnn_ms,
            "peer_ms": times,
            "fastest": fastest,
            "ratio": times[fastest] / wgnn_ms,
        }

    def spmm(self, graph: str, width: int) -> Result:
        arguments, saved = (
            ["bench", "--op", "spmm", "--width", width, "--graph", self.graphs[graph]],
            self.folder / "spmm.npz",
        )
        self.wgnn(*arguments, "--save", saved)
        fields = load_fields(saved, device=self.options.torch)
        x, out = fields["x"], torch.zeros_like(fields["x"])
        forms: dict[str, Callable[[], torch.Tensor]] = {}
        for bits, index in ((32, torch.int32), (64, torch.int64)):
            matrix = compressed(fields["edge_index"], fields["edge_weight"], len(x), index)
            forms[f"addmm, {bits}-bit"] = partial(torch.addmm, out, matrix, x, beta=0, out=out)
        if self.options.torch == "cuda":
            # PyTorch always takes this algorithm, and builds its descriptors in each call, which a replay leaves out.
            forms = {f"{label}, cuSPARSE CSR_ALG2, CUDA graph": as_cuda_graph(form) for label, form in forms.items()}
        return self.compare(
            f"{graph}-{width}", lambda: self.wgnn(*arguments)["results"][0]["tuned_ms"], fields["out"], forms
        )

    def model_files(self, name: str) -> tuple[Path, Path, Path]:
        graph, kind = name.split("-")
        if graph == "cora":
            case = self.options.data / "cases" / "trained" / name
            return case / "model.json", case / "weights.safetensors", self.graphs[graph]
        description, weights, converted = (
            self.folder / file for file in ("model.json", "weights.safetensors", f"{graph}.npz")
        )
        torch.manual_seed(1)
        if graph == "typed":
            fields = typed_graph()
        else:
            nodes = self.wgnn("convert", self.graphs[graph], converted)["nodes"]
            fields = {name: array for name, array in np.load(converted).items() if name.startswith("edge_")}
            fields["x"] = torch.randn(nodes, WIDTH).numpy()
        np.savez(converted, **fields)
        layers = two_layers(kind, fields)
        outputs = [layer["name"] for layer in reversed(layers) if layer["type"] == "Select"]
        description.write_text(json.dumps({"format": 1, "layers": layers, "outputs": outputs}))
        save_file(Network(layers).state_dict(), weights)
        return description, weights, converted

    def model(self, name: str) -> Result:
        description, weights, graph = self.model_files(name)
        files, output = ["--model", description, "--weights", weights, "--graph", graph], self.folder / "out.npz"
        if self.options.tune:
            self.wgnn("tune", *files, "--budget", self.options.tune)
        first = self.wgnn("infer", *files, "--output", output, "--repeat", 1)
        repeats = max(5, min(1000, int(500 / first["median_ms"])))
        fields, layers = load_fields(graph, device=self.options.torch), json.loads(description.read_text())["layers"]
        forms = model_forms(name.split("-")[1], layers, load_file(weights, device=self.options.torch), fields)
        ours = torch.from_numpy(next(iter(np.load(output).values()))).to(self.options.torch)
        with torch.inference_mode():
            result = self.compare(
                name, lambda: self.wgnn("infer", *files, "--repeat", repeats)["median_ms"], ours, forms
            )
        return result | {"dispatches": first["dispatches"], "peak_bytes": first["peak_bytes"]}

    def passes(self, name: str) -> Result:
        """wgnn against itself with each of the relational passes switched off."""
        description, weights, graph = self.model_files(name)
        run = partial(self.wgnn, "infer", "--model", description, "--weights", weights, "--graph", graph, "--repeat", 5)
        sides = {"wgnn": [], **{f"without {off}": ["--without", off] for off in ("compaction", "linear-reordering")}}
        rounds = [{side: run(*flags) for side, flags in sides.items()} for _ in range(self.options.rounds)]
        gains = {
            side: statistics.median(turn[side]["median_ms"] / turn["wgnn"]["median_ms"] for turn in rounds)
            for side in sides
        }
        for side, gain in gains.items():
            print(
                f"passes     {name:15}{side}: {gain:.2f}x the time, {rounds[0][side]['peak_bytes'] / 2**20:.0f} MiB",
                flush=True,
            )
        return {"workload": name, "times_as_long": gains}

    def startup(self) -> Result:
        description, weights, graph = self.model_files("cora-gcn")
        files = ["--model", description, "--weights", weights, "--graph", graph, "--output", self.folder / "out.npy"]
        ours = median_ms(partial(self.wgnn, "infer", *files))
        peer = median_ms(partial(subprocess.run, [sys.executable, "-c", "import torch_geometric"], check=True))
        return {
            "workload": "cora-gcn",
            "wgnn_ms": ours,
            "peer_ms": {"import": peer},
            "fastest": "import",
            "ratio": peer / ours,
        }

    def results(self) -> Iterator[Result]:
        tasks: dict[str, Callable[[], Result]] = {}
        for graph in ("tolokers", "slashdot", "rmat"):
            tasks |= {f"spmm {graph}-{width}": partial(self.spmm, graph, width) for width in (16, 64, 256)}
        tasks |= {f"relational {name}": partial(self.model, name) for name in RELATIONAL}
        tasks |= {f"passes {name}": partial(self.passes, name) for name in RELATIONAL}
        tasks["startup cora-gcn"] = self.startup
        for name, task in tasks.items():
            if any(word in name for word in self.options.only):
                yield {"part": name.split()[0]} | task()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgnn", help="the built command")
    parser.add_argument("data", type=Path, help="the folder that holds graphs/ and cases/")
    parser.add_argument("--device", default="cpu", help="wgnn's device")
    parser.add_argument("--torch", default="cpu", choices=["cpu", "cuda"], help="the peer's device")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of workloads' names, such as spmm or typed-hgt")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--tune", metavar="BUDGET", help="tune each model first, for this long")
    parser.add_argument("--output", type=Path, help="a JSON file, rewritten after each workload")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", message="Sparse")
    hardware = torch.cuda.get_device_name() if options.torch == "cuda" else f"cpu, {torch.get_num_threads()} threads"
    versions = f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    peer = f"{versions}, MKL: {torch.backends.mkl.is_available()}, {hardware}"
    print(peer)

    results = []
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(options, Path(folder))
        for result in comparison.results():
            results.append(result)
            if "peer_ms" in result:
                forms = "; ".join(f"{form} {ms:.3g}" for form, ms in result["peer_ms"].items())
                heading = f"{result['part']:11}{result['workload']:15}{result['ratio']:7.2f}x"
                print(f"{heading}  wgnn {result['wgnn_ms']:.3g} ms; {forms}", flush=True)
            if options.output:
                draft = options.output.with_name(f".{options.output.name}.tmp")
                draft.write_text(
                    json.dumps(
                        {"format": 1, "device": comparison.wgnn_device, "peer": peer, "results": results}, indent=1
                    )
                )
                draft.replace(options.output)
    if ratios := [result["ratio"] for result in results if result["part"] == "spmm"]:
        print(f"spmm geometric mean: {statistics.geometric_mean(ratios):.2f}x on {comparison.wgnn_device}")


if __name__ == "__main__":
    main()
