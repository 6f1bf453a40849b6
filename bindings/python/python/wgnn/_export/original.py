"""PyTorch's side: a copy of the model that is safe to run, and its answers."""

import copy
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import ExportError
from .._values import flatten
from .inputs import with_values


def copy_for_evaluation(model: torch.nn.Module) -> torch.nn.Module:
    """On the CPU in single precision, and without what layers have cached of another graph."""
    # torch copies no tensor that has a history, as a layer may keep from training.
    kept = {
        id(value): value.detach()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor)
    }
    try:
        copied = copy.deepcopy(model, kept).cpu().float().eval()
    except Exception as cause:
        raise ExportError(f"the model must be copied to be traced, and `copy.deepcopy` failed: {cause}") from cause
    for module in copied.modules():
        if getattr(module, "cached", None) is True:
            vars(module).update({name: None for name in vars(module) if name.startswith("_cached")}, cached=False)
    return copied


def converted(arguments: Mapping[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    """With plain tensors of their own on the CPU, since a model may change its inputs in place."""
    tensors = {name: value for name, value in flatten(arguments).items() if isinstance(value, torch.Tensor)}
    plain = {
        name: getattr(value, "as_tensor", value.detach)().detach().cpu().clone() for name, value in tensors.items()
    }
    return with_values(
        arguments, {name: value.to(dtype) if value.is_floating_point() else value for name, value in plain.items()}
    )


def answer(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    with torch.no_grad():
        return model(**converted(arguments, torch.float32))


def precise_answer(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    """In double precision, or `None` for a model that cannot run so. PyG's own long sums round more than wgnn's."""
    try:
        with torch.no_grad():
            return copy_for_evaluation(model).double()(**converted(arguments, torch.float64))
    except RuntimeError:
        return None
