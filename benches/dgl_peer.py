"""DGL as a peer. It needs an older torch than PyG does, so it runs in a process and an environment of its own.

As a script it loads a workload, prints a result for the caller to check, and then prints a time for each line it reads.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import median_ms


class DglPeer:
    """The process. `weights` are those of two PyG layers, and `fields` has `edge_index` and `x`, or to train also `y`
    and `train_mask`. `first` is the output for `x`, or the first losses.
    """

    def __init__(self, python: str, folder: Path, settings: dict[str, Any], weights: Any, fields: Any) -> None:
        arrays = {name: tensor.cpu().numpy() for name, tensor in fields.items()}
        for number, layer in enumerate(weights):
            arrays |= {f"{number}/{name}": tensor.cpu().numpy() for name, tensor in layer.items()}
        np.savez(folder / "dgl.npz", **arrays)
        command = [python, __file__, str(folder), json.dumps(settings)]
        # Without a back end, DGL's first import prints a notice among the answers.
        pipe, environment = subprocess.PIPE, os.environ | {"DGLBACKEND": "pytorch"}
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)
        self.version = self._line()
        self.first = torch.from_numpy(np.load(folder / "dgl.npy"))

    def _line(self) -> str:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError("DGL's process has ended")
        return str(line.strip())

    def ms(self) -> float:
        print(file=self.process.stdin, flush=True)
        return float(self._line())

    def close(self) -> None:
        self.process.communicate()


def converted(kind: str, weights: dict[str, torch.Tensor]) -> Any:
    """DGL's layer with the weights of PyG's."""
    import dgl.nn

    if kind == "gcn":
        conv = dgl.nn.GraphConv(*weights["lin.weight"].T.shape)
        state = {"weight": weights["lin.weight"].T, "bias": weights["bias"]}
    elif kind == "sage":
        conv = dgl.nn.SAGEConv(*weights["lin_l.weight"].T.shape, "mean")
        state = {"fc_neigh.weight": weights["lin_l.weight"], "fc_self.weight": weights["lin_r.weight"]}
        state["fc_self.bias"] = weights["lin_l.bias"]
    else:
        _, heads, width = weights["att_src"].shape
        conv = dgl.nn.GATConv(weights["lin.weight"].shape[1], width, heads)
        state = {"fc.weight": weights["lin.weight"], "attn_l": weights["att_src"], "attn_r": weights["att_dst"]}
        state["bias"] = weights["bias"]
    conv.load_state_dict(state)
    return conv


def serve(folder: Path, kind: str, device: str, decay: float | None = None, steps: int = 0) -> None:
    """With a weight `decay`, it times epochs of training, and first takes `steps`."""
    import dgl

    arrays = {name: torch.from_numpy(array) for name, array in np.load(folder / "dgl.npz").items()}
    graph = dgl.graph(tuple(arrays["edge_index"]), num_nodes=len(arrays["x"]), idtype=torch.int32)
    graph = (graph if kind == "sage" else graph.remove_self_loop().add_self_loop()).to(device)
    graph.create_formats_()
    layers = [{name[2:]: own for name, own in arrays.items() if name[:2] == f"{number}/"} for number in range(2)]
    convs = torch.nn.ModuleList(converted(kind, layer) for layer in layers).to(device)

    def forward(x: torch.Tensor) -> torch.Tensor:
        output: torch.Tensor = convs[1](graph, convs[0](graph, x).flatten(1).relu()).flatten(1)
        return output

    def inference() -> Callable[[], Any]:
        features = cycle([arrays["x"], arrays["x"].flip(0)])
        convs.requires_grad_(False)
        return lambda: forward(next(features).to(device)).cpu()

    def training() -> Callable[[], Any]:
        optimizer = torch.optim.Adam(convs.parameters(), lr=0.01, weight_decay=decay or 0, fused=True)
        x, chosen = arrays["x"].to(device), arrays["train_mask"].nonzero().flatten().to(device)
        labels = arrays["y"].to(device)[chosen]

        def step() -> float:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(forward(x)[chosen], labels)
            loss.backward()
            optimizer.step()
            return float(loss.detach())

        return step

    call = inference() if decay is None else training()
    np.save(folder / "dgl.npy", call() if decay is None else [call() for _ in range(steps)])
    print(f"DGL {dgl.__version__} on torch {torch.__version__}", flush=True)
    for _ in sys.stdin:
        print(median_ms(call), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]), **json.loads(sys.argv[2]))
