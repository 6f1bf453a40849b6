"""Times mutag-gin with a different molecule on each call, in turns with PyG, and shows wgnn's memory over 10,000 calls.

usage: stream.py DATA [DEVICE]

PyG gets each molecule's tensors ready made, and its fastest form counts. wgnn's time includes building its graph.
"""

import json
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pyg_model import Fields, Network, load_fields
from safetensors.torch import load_file
from torch_geometric.utils import unbatch, unbatch_edge_index
from workloads import compressed

ROUNDS = 5


def ours(data: Path, device: str) -> Any:
    command = ["cargo", "bench", "--quiet", "--bench", "stream", "--", str(data), device]
    return json.loads(subprocess.run(command, cwd=Path(__file__).parent, check=True, stdout=subprocess.PIPE).stdout)


def forms(data: Path) -> dict[str, list[Fields]]:
    whole = load_fields(data / "graphs" / "mutag.npz")
    pairs = zip(
        unbatch(whole["x"], whole["batch"]), unbatch_edge_index(whole["edge_index"], whole["batch"]), strict=True
    )
    listed: list[Fields] = [{"x": x, "edge_index": edges} for x, edges in pairs]
    matrices = [
        compressed(own["edge_index"], torch.ones(own["edge_index"].size(1)), len(own["x"]), torch.int32)
        for own in listed
    ]
    return {
        "edge list": listed,
        "CSR": [own | {"edge_index": matrix} for own, matrix in zip(listed, matrices, strict=True)],
    }


def plain_forward(network: Network) -> Callable[[Fields], torch.Tensor]:
    """As a user would write it, with no description to interpret."""
    modules = [getattr(network, name) for name, layer in network.steps if not layer["type"].endswith("_pool")]
    layers, head = list(zip(modules[:-1:2], modules[1::2], strict=True)), modules[-1]

    def forward(molecule: Fields) -> torch.Tensor:
        x = molecule["x"]
        for conv, activation in layers:
            x = activation(conv(x, molecule["edge_index"]))
        return head(x.sum(dim=0, keepdim=True))

    return forward


def peer_us(forward: Callable[[Fields], torch.Tensor], molecules: list[Fields], threads: int) -> float:
    torch.set_num_threads(threads)
    samples = []
    for _ in range(5):
        start = time.perf_counter()
        for molecule in molecules:
            forward(molecule)
        samples.append(1e6 * (time.perf_counter() - start) / len(molecules))
    return statistics.median(samples)


def main(data: Path, device: str) -> None:
    case, inputs = data / "cases" / "trained" / "mutag-gin", forms(data)
    network = Network(json.loads((case / "model.json").read_text())["layers"]).eval()
    network.load_state_dict(load_file(case / "weights.safetensors"))
    forward = plain_forward(network)
    first, ratios, all_threads = ours(data, device), [], torch.get_num_threads()
    for molecules in inputs.values():
        expected = torch.cat([forward(molecule) for molecule in molecules])
        torch.testing.assert_close(torch.tensor(first["outputs"]), expected, rtol=1e-4, atol=1e-4)
    print({key: value for key, value in first.items() if key != "outputs"})
    for _ in range(ROUNDS):
        own = ours(data, device)["call_us"]
        peers = {
            (form, threads): peer_us(forward, inputs[form], threads) for form in inputs for threads in {1, all_threads}
        }
        form, threads = min(peers, key=lambda key: peers[key])
        ratios.append(peers[form, threads] / own)
        print(f"wgnn {own:.1f} µs; PyG {peers[form, threads]:.0f} µs ({form}, threads: {threads})", flush=True)
    print(f"median ratio: {statistics.median(ratios):.2f}x")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    warnings.filterwarnings("ignore", message="Sparse")
    with torch.inference_mode():
        main(Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else "cpu")
