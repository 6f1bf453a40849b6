"""The traffic and the test accuracy of each setting that saves traffic, on Cora with four MPI ranks.

usage: traffic.py WGNN DATA
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SEEDS = range(5)
RANKS = ["mpirun", "--oversubscribe", "-n", "4"]
# A model with its flags, and the settings that are compared on it.
RECIPES = [
    (
        "cora-gcn",
        "",
        [
            "--strategy graph",
            "--halo f16",
            "--halo int8",
            "--staleness 1",
            "--halo int8 --staleness 1",
            "--gradient-share 0.05",
        ],
    ),
    (
        "cora-sage",
        "--fan-out 10,10 --batch-size 32 --epochs 20",
        ["--strategy auto", "--gradient-share 0.05", "--local-steps 5"],
    ),
]


def train(launcher: list[str], model: str, flags: str, seed: int) -> Any:
    wgnn, data = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    files = ["--model", f"{data}/cases/trained/{model}/model.json", "--graph", f"{data}/graphs/cora.npz"]
    line = f"--device cpu --weight-decay 5e-4 --output out.safetensors --json --seed {seed} {flags}"
    with tempfile.TemporaryDirectory() as scratch:
        return json.loads(subprocess.check_output([*launcher, wgnn, "train", *files, *line.split()], cwd=scratch))


def main() -> None:
    for model, recipe, settings in RECIPES:
        for launcher, setting in [([], ""), *((RANKS, setting) for setting in settings)]:
            reports = [train(launcher, model, f"{recipe} {setting}", seed) for seed in SEEDS]
            accuracy = statistics.mean(report["test_accuracy"] for report in reports)
            halo, gradient, sent, predicted = (
                statistics.mean((report["team"] or {}).get(f"{kind}_bytes", 0) for report in reports) / 2**20
                for kind in ("halo", "gradient", "sent", "predicted")
            )
            print(
                f"{model} {setting or 'in one process'}: {accuracy:.2%}; MiB of halos {halo:.1f}, "
                f"of gradients {gradient:.1f}, sent {sent:.1f}, predicted {predicted:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
