"""Runs a GCN and a GAT on a million nodes, with and without a memory limit in turns, and checks both against the CPU.

usage: size.py WGNN DEVICE

It needs numpy and safetensors.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

ROUNDS = 3
GRAPHS = [f"{shape}:nodes=1000000,edges=10000000,features=64" for shape in ("uniform", "rmat")]
LIMIT_MIB = 128


def write_model(kind: str, path: Path) -> None:
    layer: dict[str, Any] = {"type": f"{kind}Conv", "in_channels": 64, "out_channels": 64}
    shapes: dict[str, tuple[int, ...]] = {"lin.weight": (64, 64), "bias": (64,)}
    if kind == "GAT":
        layer |= {"out_channels": 16, "heads": 4}
        shapes |= {"att_src": (1, 4, 16), "att_dst": (1, 4, 16)}
    random = np.random.default_rng(1)
    weights = {
        f"{prefix}.{name}": random.normal(0, 0.2, shape).astype(np.float32)
        for prefix in ("_0", "_2")
        for name, shape in shapes.items()
    }
    save_file(weights, path, {"wgnn.model": json.dumps({"format": 1, "layers": [layer, {"type": "ReLU"}, layer]})})


def infer(folder: Path, graph: str, *flags: str) -> tuple[Any, Any]:
    files = ["--model", str(folder / "model.safetensors"), "--graph", graph, "--output", str(folder / "out.npy")]
    run = subprocess.run([sys.argv[1], "infer", *files, *flags, "--json"], check=True, stdout=subprocess.PIPE)
    return json.loads(run.stdout), np.load(folder / "out.npy")


def compare(folder: Path, graph: str) -> str:
    expected = infer(folder, graph, "--device", "cpu")[1]
    scale, differences = np.abs(expected).max(axis=1, keepdims=True).clip(min=1), []

    def checked(*flags: str) -> Any:
        summary, output = infer(folder, graph, "--device", sys.argv[2], "--repeat", "1", *flags)
        differences.append((np.abs(output - expected) / scale).max())
        return summary

    turns = [(checked(), checked("--memory-limit", f"{LIMIT_MIB}MiB")) for _ in range(ROUNDS)]
    ratios = [held["median_ms"] / free["median_ms"] for free, held in turns]
    free, held = (run["peak_bytes"] / 2**20 for run in turns[0])
    if not (max(differences) <= 1e-4 and held <= LIMIT_MIB):
        sys.exit(f"{graph}: off by {max(differences):.1e}, in {held:.0f} MiB")
    return (
        f"{statistics.median(run['median_ms'] for run, _ in turns):.0f} ms in {free:.0f} MiB; "
        f"{statistics.median(ratios):.2f}x the time ({min(ratios):.2f} to {max(ratios):.2f}) in {held:.0f} MiB; "
        f"within {max(differences):.1e} of the CPU"
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for kind in ("GCN", "GAT"):
            write_model(kind, Path(folder) / "model.safetensors")
            for graph in GRAPHS:
                print(f"{kind} on {graph}: {compare(Path(folder), graph)}", flush=True)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main()
