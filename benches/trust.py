"""Measures how far `wgnn bench`, `compare`, `tune` and the cost model can be trusted on this machine.

Each task prints its figures. They need a quiet machine, and `scores` takes about six minutes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import combinations
from pathlib import Path
from typing import Any

#: No shipped entry and no fit of the CPU is from these, and no term of the model was chosen on them.
UNSEEN = [
    "uniform:nodes=40000,edges=450000,seed=7",
    "rmat:nodes=24000,edges=500000,seed=7",
    "planted:nodes=12000,edges=500000,seed=7",
    "grid:nodes=78400",
    "grid:nodes=78400,shuffle=1",
    "batch:graphs=3500,size=28,seed=7",
]


def run(wgnn: str, *arguments: Any, **environment: str) -> Any:
    command = [wgnn, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, env=os.environ | environment).stdout)


def scores(wgnn: str, folder: Path) -> None:
    def quick(name: str, **environment: str) -> Any:
        start = time.monotonic()
        result = run(wgnn, "bench", "--quick", "--device", "cpu", "--output", folder / f"{name}.json", **environment)
        print(f"{name}: {result['score']} in {time.monotonic() - start:.0f} s", *result["warnings"], flush=True)
        return result

    def alarms(pairs: list[tuple[str, str]]) -> str:
        commands = [[wgnn, "compare", *(f"{folder / name}.json" for name in pair)] for pair in pairs]
        return f"{sum(subprocess.run(own, capture_output=True).returncode == 1 for own in commands)} of {len(pairs)}"

    names = [f"plain-{number}" for number in range(5)]
    plain = [quick(name)["score"] for name in names]
    print(f"furthest from the median: {max(abs(own / statistics.median(plain) - 1) for own in plain):.1%}")
    print(f"false alarms: {alarms(list(combinations(names, 2)))}")
    quick("halved", RAYON_NUM_THREADS=str(max(1, (os.cpu_count() or 2) // 2)))
    print(f"half the threads is caught in {alarms([(name, 'halved') for name in names])}")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as loop:
        try:
            print(f"beside a busy loop, flagged: {quick('beside-a-loop')['conditions']['busy']}")
        finally:
            loop.kill()


def predictions(wgnn: str, folder: Path) -> None:
    graphs = [word for graph in UNSEEN for word in ("--graph", graph)]
    for device in ("gpu", "cpu"):
        for number in range(3):
            database = ["--db", folder / f"{device}-{number}"]
            result = run(wgnn, "bench", "--device", device, "--op", "spmm", "--width", "16,64", *graphs, *database)
            errors = [abs(own["predicted_ms"] / own["tuned_ms"] - 1) for own in result["results"]]
            print(f"{result['device']}: median error {statistics.median(errors):.0%}", flush=True)


def tuning(wgnn: str, folder: Path) -> None:
    graph, start = "rmat:nodes=500000,edges=20000000,seed=1", time.monotonic()
    workload = ["--op", "spmm", "--width", 64, "--graph", graph]
    result = run(wgnn, "tune", "--device", "gpu", *workload, "--budget", "120s", "--db", folder / "tuned")
    entry, seconds = result["results"][0], time.monotonic() - start
    print(f"{seconds:.0f} s of 120, {result['checking_ms'] / 1e3:.1f} s of them checking; {entry['trials']} trials")
    print(f"from {entry['default_ms']} ms to {entry['best_ms']} ms")


def main() -> None:
    tasks = {task.__name__: task for task in (scores, predictions, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wgnn", help="the built command")
    parser.add_argument("--only", nargs="+", default=list(tasks), choices=tasks)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the runs in this folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            tasks[name](options.wgnn, options.keep or Path(folder))


if __name__ == "__main__":
    main()
