"""Graph neural networks on any GPU.

    wgnn.export(model, (x, edge_index), "model.safetensors")
    out = wgnn.Session("model.safetensors").run(x=x, edge_index=edge_index)

Only `export` needs PyTorch, and only `sparse` needs SciPy.
"""

import os
from typing import Any

from . import sparse
from ._devices import adapters, tune
from ._errors import Error, ExportError, InputError
from ._native import VERSION as __version__
from ._session import Graph, Session

__all__ = [
    "Error",
    "ExportError",
    "Graph",
    "InputError",
    "Session",
    "__version__",
    "adapters",
    "export",
    "sparse",
    "tune",
]


def export(model: Any, example: Any, path: str | os.PathLike[str], *, sample: bool = True) -> None:
    """Writes a PyTorch Geometric model as one file, which runs on graphs of any size.

    `example` holds the arguments of `forward`: a tuple of them, a dictionary by name, or a `Data` or `HeteroData`.
    The model is traced in evaluation mode, and left as it was. Both sides then run on the example and on graphs
    made of it. If they disagree, or an operation cannot be exported, this raises `ExportError` and writes nothing.

    A small part is stored with PyTorch's answer, for `wgnn check --model`. It holds the example's own values, so
    pass `sample=False` if they are private.
    """
    from ._export import export_model

    export_model(model, example, path, sample)
