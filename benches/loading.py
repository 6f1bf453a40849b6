"""Times reading a text edge list in turns with pandas, and how loading grows with ten times the edges.

usage: loading.py WGNN

Parsing includes reading the file. Loading also sorts the edges into compressed rows. It needs pandas, and Linux.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

ROUNDS = 9
MODEL = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "models" / "gcn.safetensors"
#: A process inherits its parent's peak memory, so a small one stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def wgnn(*arguments: Any) -> tuple[Any, int]:
    """Its JSON, and its peak memory in KiB."""
    command = [sys.executable, "-S", "-c", PEAK, sys.argv[1], *map(str, arguments), "--json"]
    printed, peak = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return json.loads(printed), int(peak)


def write(folder: Path, edges: int) -> list[Any]:
    random, nodes = np.random.default_rng(1), edges // 10
    ends = random.integers(0, nodes, (edges, 2))
    ends[0] = 0
    pd.DataFrame(ends, columns=["source", "target"]).to_csv(folder / f"{edges}.csv", index=False)
    np.save(folder / f"{edges}.npy", random.normal(size=(nodes, 6)).astype(np.float32))
    return ["--graph", folder / f"{edges}.csv", "--features", folder / f"{edges}.npy"]


def against_pandas(path: Path) -> None:
    def pandas_ms(**options: Any) -> float:
        start = time.perf_counter()
        pd.read_csv(path, **options)
        return 1e3 * (time.perf_counter() - start)

    turns = [
        (wgnn("inspect", path)[0], min(pandas_ms(), pandas_ms(dtype=np.int32, na_filter=False))) for _ in range(ROUNDS)
    ]
    print(f"{path.stem} edges: pandas {statistics.median(peer for _, peer in turns):.0f} ms")
    for key in ("parse_ms", "load_ms"):
        ratios = [peer / ours[key] for ours, peer in turns]
        ratio = f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"  {key} {statistics.median(ours[key] for ours, _ in turns):.0f}, {ratio}")


def cost(files: list[Any]) -> tuple[float, int]:
    run, peak = wgnn("infer", "--device", "cpu", "--model", MODEL, *files)
    return wgnn("inspect", *files)[0]["load_ms"] + run["prepare_ms"], peak


def main() -> None:
    print(f"pandas {pd.__version__}, {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        small, large = write(Path(folder), 1_000_000), write(Path(folder), 10_000_000)
        against_pandas(small[1])
        against_pandas(large[1])
        turns = [np.divide(cost(large), cost(small)) for _ in range(ROUNDS)]
    print(
        "ten times the edges: {:.1f}x the time to load and prepare, {:.1f}x the memory".format(
            *np.median(turns, axis=0)
        )
    )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main()
