"""Times neighbour search in three dimensions, as a whole call with new points, beside SciPy's cKDTree on all threads.

wgnn's time includes a sum over the edges that it finds, which is checked against SciPy's neighbours.
It needs the wgnn package, scipy, torch and numpy.
"""

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import wgnn
from safetensors.numpy import save_file
from scipy.spatial import cKDTree
from timing import median_ms

#: For a radius search, this is the mean, and the cap is far above it.
NEIGHBOURS = 16
CAP = 1024


def session(folder: Path, search: dict[str, Any], device: str) -> wgnn.Session:
    layers = [
        {"name": "near", "inputs": ["pos"], "loop": True, **search},
        {"type": "Gather", "inputs": ["pos"], "edges": "near", "side": "source"},
        {"type": "Scatter", "edges": "near", "reduce": "sum"},
    ]
    (folder / "model.json").write_text(json.dumps({"format": 1, "layers": layers}))
    save_file({}, folder / "weights.safetensors")
    return wgnn.Session(folder / "model.json", device, weights=folder / "weights.safetensors")


def measure(kind: str, count: int, options: argparse.Namespace) -> dict[str, float]:
    random, radius = np.random.default_rng(1), (NEIGHBOURS / count * 3 / (4 * np.pi)) ** (1 / 3)
    clouds = [random.random((count, 3), dtype=np.float32) for _ in range(2)]
    search = {"k": NEIGHBOURS} if kind == "knn" else {"r": radius, "max_num_neighbors": CAP}
    with tempfile.TemporaryDirectory() as folder:
        own = session(Path(folder), {"type": f"{kind}_graph", **search}, options.device)
    forms: dict[str, Callable[[Any], Any]] = {
        "query": lambda points: cKDTree(points).query(points, NEIGHBOURS, workers=-1)[1]
    }
    if kind == "radius":
        forms = {
            "query_ball_point": lambda points: cKDTree(points).query_ball_point(points, radius, workers=-1),
            "query_pairs": lambda points: cKDTree(points).query_pairs(radius, output_type="ndarray"),
        }
    expected = np.stack([clouds[0][found].sum(axis=0) for found in next(iter(forms.values()))(clouds[0])])
    # Distances in f32 and in f64 may rank a close pair otherwise.
    if (share := (np.abs(own.run(pos=clouds[0]) - expected).max(axis=1) > 1e-4).mean()) > 1e-3:
        sys.exit(f"{kind}: {share:.1%} of the points have other neighbours than SciPy's")
    sides, points = {"wgnn": lambda points: own.run(pos=points), **forms}, cycle(clouds)

    def call(side: str) -> Any:
        return sides[side](next(points))

    rounds = [{side: median_ms(partial(call, side)) for side in sides} for _ in range(options.rounds)]
    return {side: statistics.median(turn[side] for turn in rounds) for side in sides}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", help="wgnn's device")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    options = parser.parse_args()
    for kind in ("knn", "radius"):
        few, many = (measure(kind, count, options) for count in (10_000, 100_000))
        for count, times in (("10,000", few), ("100,000", many)):
            print(f"{kind}, {count} points: " + "; ".join(f"{side} {ms:.3g} ms" for side, ms in times.items()))
        print(f"{kind}: ten times the points take {many['wgnn'] / few['wgnn']:.1f}x the time", flush=True)


if __name__ == "__main__":
    main()
