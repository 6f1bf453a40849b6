"""Time and memory of MPI ranks with one CPU thread each, beside one process.

usage: ranks.py WGNN INSIDE TASK...

INSIDE is the percentage of the graph's edges that stay within a community, and a TASK is inference or training.
It needs `mpirun` and GNU time.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

GRAPH = "planted:nodes=1000000,edges=10000000,classes=8,features=128,inside={}"
WIDTHS = [128, 128, 128, 8]
ROUNDS = 9
TASKS = {
    "inference": ("infer --repeat 7", "median_ms"),
    "training": ("train --epochs 3 --output out.safetensors", "epoch_ms"),
}


def run(wgnn: Path, folder: Path, ranks: int, line: str, threads: int = 1) -> tuple[dict[str, Any], list[int]]:
    """The report, and each rank's peak of resident memory in KiB."""
    peaks = folder / "peaks"
    peaks.unlink(missing_ok=True)
    launcher = ["mpirun", "--oversubscribe", "-n", str(ranks)] if ranks > 1 else []
    command = [*launcher, "time", "-f", "%M", "-a", "-o", str(peaks), str(wgnn), *line.split(), "--json"]
    output = subprocess.check_output(command, cwd=folder, env={**os.environ, "RAYON_NUM_THREADS": str(threads)})
    return json.loads(output), [int(peak) for peak in peaks.read_text().split()]


def prepare(wgnn: Path, folder: Path, inside: str) -> None:
    layers: list[dict[str, object]] = []
    for before, after in zip(WIDTHS, WIDTHS[1:], strict=False):
        layers += [{"type": "GCNConv", "in_channels": before, "out_channels": after}, {"type": "ReLU"}]
    (folder / "model.json").write_text(json.dumps({"format": 1, "layers": layers[:-1]}))
    run(wgnn, folder, 1, f"convert {GRAPH.format(inside)} whole.npz")
    run(wgnn, folder, 1, "train --device cpu --model model.json --graph whole.npz --epochs 1 --output gcn.safetensors")
    for parts in (2, 4):
        report, _ = run(wgnn, folder, 1, f"partition --graph whole.npz --parts {parts} --save parts-{parts}")
        print(f"{parts} parts cut {report['cut']:.1%} of the edges, with {report['halo_rows']} halo rows")


def compare(wgnn: Path, folder: Path, name: str, line: str, key: str) -> None:
    def on(ranks: int, threads: int = 1) -> tuple[float, int]:
        graph = f"parts-{ranks}" if ranks > 1 else "whole.npz"
        arguments = f"{line} --device cpu --model gcn.safetensors --graph {graph}"
        report, peaks = run(wgnn, folder, ranks, arguments, threads)
        return report[key], max(peaks)

    rounds = [(on(2), on(1), on(1, threads=2)) for _ in range(ROUNDS)]

    def gain(side: int) -> str:
        gains = sorted(sides[1][0] / sides[side][0] for sides in rounds)
        return f"{statistics.median(gains):.2f}× ({gains[0]:.2f} to {gains[-1]:.2f})"

    ms, peak = (statistics.median(sides[1][at] for sides in rounds) for at in (0, 1))
    print(
        f"{name}: one thread takes {ms:.0f} ms and {peak / 1024:.0f} MiB; two ranks {gain(0)}; two threads {gain(2)}; "
        f"the fullest of four ranks holds {on(4)[1] / peak:.1%} of that memory",
        flush=True,
    )


def main() -> None:
    wgnn = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        prepare(wgnn, folder, sys.argv[2])
        for task in sys.argv[3:]:
            compare(wgnn, folder, task, *TASKS[task])


if __name__ == "__main__":
    main()
