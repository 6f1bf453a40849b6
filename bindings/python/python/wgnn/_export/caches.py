"""Finds values that the user's model has cached from an earlier run, such as normalised edges or propagated features.

Exported as constants, such values would put the example's data in the file and be used for every other graph. PyG's own
caches are known by name and dropped when the model is copied. Others are found by clearing them and running the model.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .._errors import ExportError
from . import original
from .arguments import assembled, invoke
from .traced import Traced
from .tracer import tensors_in

#: A shorter constant may equal an input by chance.
SHORTEST_COPY = 8


def _kept_values(model: torch.nn.Module) -> list[tuple[str, str]]:
    """Returns the module and the name of each attribute that holds tensors and is not in the `state_dict`."""
    return [
        (path, name)
        for path, module in model.named_modules()
        if not type(module).__module__.startswith(("torch.", "torch_geometric."))
        for name in [*vars(module), *module._non_persistent_buffers_set]
        if name not in ("_parameters", "_buffers") and tensors_in(getattr(module, name, None))
    ]


def _clear(model: torch.nn.Module, path: str, name: str) -> None:
    module = model.get_submodule(path)
    setattr(module, name, {} if isinstance(getattr(module, name), dict) else None)


def _run(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    """Runs the model, keeping whatever the run caches in it. Returns copies of the result's tensors."""
    with torch.no_grad():
        return [
            own.clone() for own in tensors_in(invoke(model, assembled(original.converted(arguments, torch.float32))))
        ]


def without_caches(model: torch.nn.Module, arguments: Mapping[str, Any]) -> torch.nn.Module:
    """Returns the model, or a copy without the values that `forward` recomputes once they are cleared."""
    caches = []
    for path, name in _kept_values(model):
        trial = original.copy_for_evaluation(model)
        try:
            expected = _run(original.copy_for_evaluation(model), arguments)
            _clear(trial, path, name)
            is_same = original.are_same(_run(trial, arguments), expected)
        except Exception:
            continue
        caches += [(path, name)] if is_same and tensors_in(getattr(trial.get_submodule(path), name)) else []
    cleared = original.plain_copy(model, keeps_doubles=True) if caches else model
    for path, name in caches:
        _clear(cleared, path, name)
    return cleared


def refuse_state(model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """Refuses a model whose output depends on its earlier runs. The model must be known to draw no random numbers."""
    trial = original.copy_for_evaluation(model)
    try:
        first, second = _run(trial, arguments), _run(trial, arguments)
    except Exception as cause:
        raise ExportError(f"the model itself fails when it runs a second time: {original.described(cause)}") from cause
    if not original.are_same(first, second):
        raise ExportError("`forward` gives another answer when it runs a second time; it must not keep a state")


def _is_table(traced: Traced, layer: Mapping[str, Any]) -> bool:
    """The general trace may store any constant that has rows, in a row of its own too."""
    is_wide = layer["type"] == "Parameter" and layer["width"] > SHORTEST_COPY
    return layer["type"] == "Embedding" or (traced.example.is_general and (layer["type"] == "Lookup" or is_wide))


def refuse_captured_inputs(traced: Traced) -> None:
    """Refuses a `forward` that reads the example from a global or an attribute, and not from its arguments."""
    for layer in traced.layers:
        weight = traced.recorder.weights.stored[layer["weights"].names[0]] if _is_table(traced, layer) else None
        for name, tensor in traced.example.tensors.items() if weight and weight.source is None else ():
            if weight and np.array_equal(weight.values.flatten(), tensor.float().flatten().numpy()):
                raise ExportError(
                    f"the model holds the example's `{name}` itself, which would be stored in the file and used for "
                    "every graph; take it from the arguments of `forward`, or register it as a buffer to store it"
                )
