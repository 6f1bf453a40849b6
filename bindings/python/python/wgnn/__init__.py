"""Graph neural networks on any GPU.

    wgnn.export(model, (x, edge_index), "model.safetensors")
    out = wgnn.Session("model.safetensors").run(x=x, edge_index=edge_index)

Only `compile`, `export` and `state_dict` need PyTorch, and only `sparse` needs SciPy.
"""

import os
from typing import Any

from . import _models, _state, sparse
from ._devices import adapters, set_threads, tune
from ._errors import Error, ExportError, InputError, NoAdapterError
from ._gradients import Differentiator, Gradients
from ._interface import TensorInfo
from ._names import Names, names
from ._native import VERSION as __version__
from ._session import Graph, Session
from ._trainer import Trainer

__all__ = [
    "Differentiator",
    "Error",
    "ExportError",
    "Gradients",
    "Graph",
    "InputError",
    "Names",
    "NoAdapterError",
    "Session",
    "TensorInfo",
    "Trainer",
    "__version__",
    "adapters",
    "compile",
    "export",
    "names",
    "set_threads",
    "sparse",
    "state_dict",
    "tune",
]


def compile(
    model: Any,
    device: str | int = "auto",
    *,
    database: str | os.PathLike[str] | None = None,
    memory_limit: int | str | None = None,
    offload_dir: str | os.PathLike[str] | None = None,
) -> Any:
    """Returns a `torch.nn.Module` that shares the model's parameters and buffers, and runs its forward and backward
    passes on `device`.

    The first call in each mode traces the model and checks it against PyTorch, as `export` does, and raises
    `ExportError` if it cannot. The keywords are those of `Session`.
    """
    from ._compile import Compiled

    return Compiled(model, device, database, {"memory_limit": memory_limit, "offload_dir": offload_dir})


def export(model: Any, example: Any, path: str | os.PathLike[str], *, sample: bool = True) -> None:
    """Writes a PyTorch Geometric model to `path` as one file, which also runs on graphs other than the example.

    `example` holds the arguments of `forward`: a tuple of them, a dictionary by name, or a `Data` or `HeteroData`. A
    copy of the model is traced, for evaluation and for training. PyTorch and the exported model then both run on the
    example, and on graphs derived from it. If they disagree, or an operation cannot be exported, this raises
    `ExportError` and writes nothing.

    Arithmetic on a size, such as `x / x.size(0)`, is exported. A branch or a loop on a size becomes a condition, and
    the exported model refuses a graph that breaks it.

    A small random graph is stored with PyTorch's output, for `wgnn check --model`, unless `sample` is false. It holds
    none of the example's values.
    """
    from ._export import exported

    exported(model, example, sample).save(path)


def state_dict(model: _models.Source) -> dict[str, Any]:
    """Returns a model's weights as tensors, for `load_state_dict` of the torch module that the model was
    exported from.
    """
    return _state.state_dict_of(_models.load(model, None))
