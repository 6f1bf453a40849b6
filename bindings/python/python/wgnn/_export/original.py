"""The original PyTorch model: copies of it that are safe to run, and their outputs."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
import torch_geometric.nn as pyg
from torch_geometric.nn.models.rev_gnn import InvertibleModule

from .._errors import ExportError
from .._values import flatten
from .arguments import DIFFERENTIATED, assembled, bind, invoke, with_values
from .places import located_message
from .tracer import tensors_in

Result = TypeVar("Result")

#: An attribute of the copy that `wgnn.compile` traces. Its parts stay in the modes that they are in.
KEEPS_MODES = "_wgnn_keeps_modes"


def _call_quietly(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Calls a `torch.fx.GraphModule`, such as `to_hetero` returns, without the wrapper that prints its errors."""
    return super(type(module), module).__call__(*args, **kwargs)


def modules_in(model: torch.nn.Module, prefix: str = "") -> list[tuple[str, torch.nn.Module]]:
    """As `named_modules`, with those that are kept in a Python list, tuple or dictionary, which torch does not know."""
    found = dict((module, path) for path, module in model.named_modules(prefix=prefix))
    for module, path in list(found.items()):
        for name, value in vars(module).items():
            if name != "_modules" and type(value) in (list, tuple, dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if isinstance(item, torch.nn.Module) and item not in found:
                        inner = modules_in(item, f"{path}.{name}.{key}".lstrip("."))
                        found |= {own: at for at, own in inner if own not in found}
    return [(path, module) for module, path in found.items()]


def _unregistered(model: torch.nn.Module) -> list[torch.nn.Module]:
    registered = set(model.modules())
    return [module for _, module in modules_in(model) if module not in registered]


def uninitialised(model: torch.nn.Module) -> list[torch.Tensor]:
    """Returns the weights that PyG neither sets nor reads. They hold NaN, or whatever the memory held before."""
    return [own.l2 for _, own in modules_in(model) if isinstance(own, pyg.RGATConv) and own.mod != "scaled"]


def plain_copy(model: torch.nn.Module, keeps_doubles: bool = False) -> torch.nn.Module:
    """Copies the model to the CPU in single precision, without what PyG's layers have cached of another graph."""
    # torch cannot copy a tensor with autograd history, which a layer may keep from training.
    kept = {
        id(tensor): tensor.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        for tensor in tensors_in(value)
        if isinstance(value, torch.Tensor) or not tensor.is_leaf
    }
    try:
        copied = copy.deepcopy(model, kept).cpu()
    except Exception as cause:
        raise ExportError(f"the model must be copied to be traced, and `copy.deepcopy` failed: {cause}") from cause
    # No optimiser finds their parameters, so they are constants.
    for module in _unregistered(copied):
        _frozen(module.cpu().float()).eval()
    for _, module in modules_in(copied):
        if isinstance(module, torch.fx.GraphModule):
            vars(module)["_wrapped_call"] = _call_quietly
        if getattr(module, "cached", None) is True:
            vars(module).update({name: None for name in vars(module) if name.startswith("_cached")}, cached=False)
        # A reversible layer then computes the same values, and leaves its gradients to autograd.
        if isinstance(module, InvertibleModule):
            module.disable = True
    for weight in uninitialised(copied):
        weight.detach().zero_()
    return copied if keeps_doubles and has_doubles(copied, {}) else copied.float()


def unwrapped(model: Any) -> torch.nn.Module:
    """Returns the user's own module, which `torch.compile` or `wgnn.compile` may have wrapped."""
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise ExportError(f"expected a torch.nn.Module that is not scripted, found {type(model).__name__}")
    return getattr(model, "_orig_mod", model)


def with_autograd_if_needed(model: torch.nn.Module, example: Any, work: Callable[[torch.nn.Module], Result]) -> Result:
    """Copies run without gradients. If `forward` calls autograd itself, `work` is repeated on one that has them."""
    try:
        return work(model)
    except ExportError as cause:
        if "not require grad" not in str(cause):
            raise
    values, copied = flatten(bind(model, example)[0]), plain_copy(model, keeps_doubles=True)
    vars(copied)[DIFFERENTIATED] = {name for name, own in values.items() if getattr(own, "requires_grad", False)}
    try:
        return work(copied)
    except ExportError as cause:
        if "not require grad" not in str(cause):
            raise
    # A hidden value requires a gradient through the parameters, which copies have frozen, so the inputs must.
    tensors = {name: own for name, own in values.items() if isinstance(own, torch.Tensor)}
    vars(copied)[DIFFERENTIATED] = {name for name, own in tensors.items() if own.is_floating_point()}
    return work(copied)


def has_doubles(model: torch.nn.Module, arguments: Mapping[str, Any]) -> bool:
    tensors = tensors_in([*model.parameters(), *model.buffers(), flatten(arguments)])
    return any(tensor.dtype == torch.float64 for tensor in tensors)


def _frozen(model: torch.nn.Module) -> torch.nn.Module:
    for parameter in model.parameters():
        parameter.requires_grad = False
    return model


def keeps_modes(model: torch.nn.Module) -> bool:
    return KEEPS_MODES in vars(model)


def evaluating(model: torch.nn.Module) -> torch.nn.Module:
    if not keeps_modes(model):
        model.eval()
    return model


def copy_for_evaluation(model: torch.nn.Module, keeps_doubles: bool = False) -> torch.nn.Module:
    return _frozen(evaluating(plain_copy(model, keeps_doubles)))


def copy_for_training(model: torch.nn.Module, learns: bool) -> torch.nn.Module:
    """Returns a copy in training mode. If the model is already being trained, its parts in evaluation mode stay so."""
    if not (copied := plain_copy(model)).training and not keeps_modes(copied):
        copied.train()
    return copied if learns else _frozen(copied)


def copies(tensors: Mapping[str, torch.Tensor], dtype: torch.dtype | None) -> dict[str, torch.Tensor]:
    """Returns plain copies of `tensors` on the CPU, since a model may change its inputs in place.

    Floats get the `dtype`. Without one, doubles stay so and the others get single precision.
    """
    plain = {
        name: getattr(value, "as_tensor", value.detach)().detach().cpu().clone() for name, value in tensors.items()
    }
    return {
        name: value.to(dtype or torch.promote_types(value.dtype, torch.float32)) if value.is_floating_point() else value
        for name, value in plain.items()
    }


def converted(arguments: Mapping[str, Any], dtype: torch.dtype | None) -> dict[str, Any]:
    tensors = {name: value for name, value in flatten(arguments).items() if isinstance(value, torch.Tensor)}
    return with_values(arguments, copies(tensors, dtype))


def described(cause: Exception) -> str:
    return f"{type(cause).__name__}: {cause}"


def are_same(first: list[torch.Tensor], second: list[torch.Tensor]) -> bool:
    """Whether two runs had the same results, apart from the order of their sums."""
    return [own.shape for own in first] == [own.shape for own in second] and all(
        torch.allclose(a.double(), b.double(), 1e-5, 1e-5 * float(b.double().nan_to_num(0, 0, 0).abs().max()), True)
        for a, b in zip(first, second, strict=True)
        if a.numel()
    )


def model_output(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    """Returns the model's output. The modules' attributes are then restored, so that nothing is cached for the next
    graph.
    """
    scopes = [own for module in model.modules() for own in (vars(module), *vars(module).values()) if type(own) is dict]
    before = [dict(scope) for scope in scopes]
    try:
        with torch.no_grad():
            return invoke(model, assembled(arguments))
    finally:
        for scope, items in zip(scopes, before, strict=True):
            scope.clear()
            scope.update(items)


def required_output(model: torch.nn.Module, arguments: Mapping[str, Any], place: str) -> Any:
    """Returns the model's output, or raises `ExportError`.

    The arguments keep their precision, unless the model cannot mix it with its own. Both then get the same precision.
    """
    try:
        return model_output(model, converted(arguments, None))
    except ExportError:
        raise
    except Exception as cause:
        for dtype in (torch.float64, torch.float32) if has_doubles(model, arguments) else ():
            if (result := output_in(dtype, model, arguments)) is not None:
                return result
        raise ExportError(
            located_message(f"the model itself fails on {place}", described(cause), cause=cause)
        ) from cause


def output_in(dtype: torch.dtype, model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    """Returns the model's output in `dtype`, or `None` if the model cannot run in that precision."""
    try:
        return model_output(copy_for_evaluation(model, keeps_doubles=True).to(dtype), converted(arguments, dtype))
    except Exception:
        return None


def refuse_branches_on_identity(model: torch.nn.Module, given: Mapping[str, Any]) -> None:
    """Refuses a model that tells its arguments from the plain copies that it is traced on."""
    tensors = {name: own for name, own in flatten(given).items() if isinstance(own, torch.Tensor)}
    last_names = {id(own): name for name, own in tensors.items()}
    if len(last_names) == len(tensors) and not any(own.requires_grad for own in tensors.values()):
        return
    fresh = copies(tensors, torch.float32)
    alike = {name: fresh[last_names[id(own)]].requires_grad_(own.requires_grad) for name, own in tensors.items()}
    both = converted(given, torch.float32), with_values(given, alike)
    if not are_same(*(tensors_in(model_output(model, own)) for own in both)):
        raise ExportError(
            "the result depends on whether two arguments are the same tensor, as with `x is y` or a change in place, "
            "or on an argument's `requires_grad`; pass a flag instead"
        )
