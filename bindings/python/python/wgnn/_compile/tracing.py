"""Traces a model in the modes that its parts are in, and checks the trace against PyTorch.

The checks are those of `export`, which runs a description as for inference. So for them torch's dropout is turned off,
and its batch norms take their running statistics, while `forward` still takes the branches of its modes.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .._errors import ExportError
from .._export import caches, original, training
from .._export.arguments import assembled, invoke, sparse_inputs
from .._export.attempts import trace
from .._export.checks import compare
from .._export.traced import Traced
from .._export.tracer import name_of, tensors_in
from .._signature import as_constant
from .settings import attributes

#: For each call that acts otherwise in training, the argument that says so: its place, its name and its other value.
SWITCHES = {
    "dropout": (2, "training", False),
    "batch_norm": (5, "training", False),
    "multi_head_attention_forward": (13, "training", False),
    "scaled_dot_product_attention": (4, "dropout_p", 0.0),
    "lstm": (6, "train", False),
    "gru": (6, "train", False),
}


class AsForInference(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = name_of(function)[0], kwargs or {}
        if name in SWITCHES and not (name == "batch_norm" and args[1] is None):
            place, keyword, value = SWITCHES[name]
            args = (*args[:place], value, *args[place + 1 :]) if place < len(args) else args
            kwargs = kwargs if place < len(args) else kwargs | {keyword: value}
        result = function(*args, **kwargs)
        # `dropout_edge` keeps the edges whose number reaches its chance. The trace has refused any other use.
        return result.fill_(1) if name == "rand" else result


def _refuse_effects(model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """Refuses a model that does more than return its result, since its Python code will not run again."""
    for path, module in model.named_modules():
        if any(own for name, own in vars(module).items() if name.endswith(("forward_hooks", "forward_pre_hooks"))):
            raise ExportError(f"`{path or 'the model'}` has a forward hook, which would never be called; remove it")
    trial, seen = original.copy_for_evaluation(model), []
    # What the first run leaves and the second keeps is a cache.
    for _ in range(2):
        given = original.converted(arguments, torch.float32)
        invoke(trial, assembled(given))
        seen.append({name: holder[key] for name, holder, key in attributes(trial)})
    for name, after in seen[1].items():
        before = seen[0].get(name)
        if before is not after and (tensors_in(after) or as_constant(before) != as_constant(after)):
            raise ExportError(f"`forward` sets `{name}`, which would keep its old value; return that value instead")


def _checked(model: torch.nn.Module, given: Mapping[str, Any], is_general: bool) -> Traced:
    arguments = original.converted(given, torch.float32)
    traced = trace(model, arguments, set(), is_general)
    if changed := traced.recorder.weights.changed():
        raise ExportError(f"`forward` changes `{changed[0]}`")
    caches.refuse_captured_inputs(traced)
    with AsForInference():
        exact, given = original.copy_for_evaluation(model), original.converted(given, None)
        small = compare(traced, exact, given, original.required_output(exact, given, "the example"))
        _refuse_effects(model, small)
        training.require_same_gradients(traced, model, small)
    return traced


def _traced(model: torch.nn.Module, given: Mapping[str, Any]) -> Traced:
    plain = None
    with suppress(ExportError):
        plain = None if sparse_inputs(given) else _checked(model, given, is_general=False)
    if plain is None:
        return _checked(model, given, is_general=True)
    if pinned := plain.pinned_sizes():
        with suppress(ExportError):
            general = _checked(model, given, is_general=True)
            return general if general.pinned_sizes() < pinned else plain
    return plain


def traced_in_its_modes(model: torch.nn.Module, given: Mapping[str, Any]) -> Traced:
    """`given` holds the arguments by name."""
    training.refuse_what_copies_lose(model)
    with torch.inference_mode(False), torch.autocast("cpu", enabled=False), torch.random.fork_rng(devices=[]):
        copied = original.plain_copy(caches.without_caches(model, original.converted(given, torch.float32)))
        vars(copied)[original.KEEPS_MODES] = True
        frozen = [own for own in copied.parameters() if not own.requires_grad and own.is_floating_point()]
        # A frozen parameter is traced as learned, so that changing or thawing it needs no other trace.
        for are_learned in (True, False) if frozen else (True,):
            for parameter in frozen:
                parameter.requires_grad = are_learned
            try:
                return original.with_autograd_if_needed(copied, given, lambda own: _traced(own, given))
            except ExportError as cause:
                failure = cause
    raise failure
