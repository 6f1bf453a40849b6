"""PyTorch's side: a copy of the model that is safe to run, and its answers."""

import copy
from collections.abc import Mapping
from typing import Any

import torch

from .._errors import ExportError
from .._values import flatten
from .arguments import invoke, with_values
from .places import placed


def plain_copy(model: torch.nn.Module) -> torch.nn.Module:
    """On the CPU in single precision, and without what layers have cached of another graph."""
    # torch copies no tensor that has a history, as a layer may keep from training.
    kept = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, torch.Tensor)
    }
    try:
        copied = copy.deepcopy(model, kept).cpu().float()
    except Exception as cause:
        raise ExportError(f"the model must be copied to be traced, and `copy.deepcopy` failed: {cause}") from cause
    for module in copied.modules():
        if getattr(module, "cached", None) is True:
            vars(module).update({name: None for name in vars(module) if name.startswith("_cached")}, cached=False)
    return copied


def _frozen(model: torch.nn.Module) -> torch.nn.Module:
    for parameter in model.parameters():
        parameter.requires_grad = False
    return model


def copy_for_evaluation(model: torch.nn.Module) -> torch.nn.Module:
    (copied := plain_copy(model)).eval()
    return _frozen(copied)


def copy_for_training(model: torch.nn.Module, learns: bool) -> torch.nn.Module:
    """A model that is being trained may have parts in evaluation mode, which stay so."""
    if not (copied := plain_copy(model)).training:
        copied.train()
    return copied if learns else _frozen(copied)


def copies(tensors: Mapping[str, torch.Tensor], dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Plain tensors of their own on the CPU, since a model may change its inputs in place."""
    plain = {
        name: getattr(value, "as_tensor", value.detach)().detach().cpu().clone() for name, value in tensors.items()
    }
    return {name: value.to(dtype) if value.is_floating_point() else value for name, value in plain.items()}


def converted(arguments: Mapping[str, Any], dtype: torch.dtype) -> dict[str, Any]:
    tensors = {name: value for name, value in flatten(arguments).items() if isinstance(value, torch.Tensor)}
    return with_values(arguments, copies(tensors, dtype))


def described(cause: Exception) -> str:
    return f"{type(cause).__name__}: {cause}"


def required_answer(model: torch.nn.Module, arguments: Mapping[str, Any], place: str) -> Any:
    try:
        with torch.no_grad():
            return invoke(model, converted(arguments, torch.float32))
    except Exception as cause:
        raise ExportError(placed(f"the model itself fails on {place}", described(cause), cause=cause)) from cause


def precise_answer(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    """In double precision, or `None` for a model that cannot run so. PyG's own long sums round more than wgnn's."""
    try:
        with torch.no_grad():
            return invoke(copy_for_evaluation(model).double(), converted(arguments, torch.float64))
    except Exception:
        return None
