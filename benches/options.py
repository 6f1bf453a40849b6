"""Times compact MaxK, half precision, reordering and unchecked shaders, each in turns with its plain form.

usage: options.py WGNN DATA DEVICE

It needs only numpy.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS = 5
RMAT = "rmat:nodes=16384,edges=200000"
FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "models"


def wgnn(*arguments: Any, checked: bool = False) -> Any:
    command = [sys.argv[1], *map(str, arguments), "--device", sys.argv[3], "--json"]
    environment = os.environ | {"WGNN_CHECKED": str(int(checked))}
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def gain(name: str, milliseconds: Callable[[bool], float]) -> None:
    ratios = [milliseconds(False) / milliseconds(True) for _ in range(ROUNDS)]
    print(f"{name}: {statistics.median(ratios):.2f}x as fast ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def kernel_ms(op: str, *flags: str, checked: bool = False) -> float:
    return float(
        wgnn("bench", "--op", op, "--width", 64, "--graph", RMAT, *flags, checked=checked)["results"][0]["tuned_ms"]
    )


def max_k(data: Path) -> None:
    """Both kernels are tuned first, in a database of their own."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--width", 256, "--graph", data / "graphs" / "tolokers.npz", "--db", folder]
        if sys.argv[3] != "cpu":
            wgnn("tune", "--op", "spmm,maxk_spmm", "--budget", "10m", *flags)
        gain(
            "MaxK's aggregation at k = 16",
            lambda on: float(wgnn("bench", "--op", "maxk_spmm" if on else "spmm", *flags)["results"][0]["tuned_ms"]),
        )


def half_errors(data: Path) -> None:
    for name in ("cora-gcn", "cora-sage", "cora-gat", "citeseer-gcn", "mutag-gin"):
        case, graph = data / "cases" / "trained" / name, data / "graphs" / f"{name.split('-')[0]}.npz"
        with tempfile.TemporaryDirectory() as folder:
            files = ["--model", case / "model.json", "--weights", case / "weights.safetensors", "--graph", graph]
            run = wgnn("infer", *files, "--precision", "f16", "--verify", "--output", Path(folder) / "out.npy")
            changed = np.load(Path(folder) / "out.npy").argmax(axis=1) != np.load(case / "expected.npy").argmax(axis=1)
        print(f"{name} in f16: difference {run['difference']:.1e}, {changed.sum()} of {len(changed)} classes changed")


def main() -> None:
    max_k(Path(sys.argv[2]))
    if sys.argv[3] == "cpu":
        files = ["--model", FIXTURES / "gat.safetensors", "--graph", "grid:nodes=1000000,shuffle=1,features=6"]
        gain("reordered", lambda on: wgnn("infer", *files, "--repeat", 5, *["--reorder"] * on)["median_ms"])
        return
    gain("spmm unchecked", lambda on: kernel_ms("spmm", checked=not on))
    gain("attention unchecked", lambda on: kernel_ms("attention", checked=not on))
    gain("gemm unchecked", lambda on: kernel_ms("gemm", checked=not on))
    gain("spmm in f16", lambda on: kernel_ms("spmm", "--precision", "f16" if on else "f32"))
    half_errors(Path(sys.argv[2]))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main()
