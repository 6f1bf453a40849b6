"""Traces a model in the modes that its parts are in, and checks the trace against PyTorch.

The checks are those of `export`, which runs a description as for inference. So for them torch's dropout is turned off,
its random numbers are those of `draws` without dropout, and its batch norms take their running statistics, while
`forward` still takes the branches of its modes.
"""

import threading
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from .._errors import ExportError
from .._export import caches, original, training
from .._export.arguments import UPDATED, assembled, invoke, sparse_inputs
from .._export.attempts import trace
from .._export.checks import compare
from .._export.general.draws import by_dropout
from .._export.hooks import without_checkpoints
from .._export.traced import Traced
from .._export.tracer import RANDOM, name_of, tensors_in
from .._signature import Signature, as_constant
from .._values import flatten, is_data
from .guards import Guards, Reads
from .settings import attributes

#: For each call that acts otherwise in training, the argument that says so: its place, its name and its other value.
SWITCHES = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d"), (2, "training", False)),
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
        (name, overwrites), kwargs = name_of(function), kwargs or {}
        if name in RANDOM:
            with self:
                if (drawn := by_dropout(name, overwrites, args, kwargs)) is not None:
                    return drawn
        if name in SWITCHES and not (name == "batch_norm" and args[1] is None):
            place, keyword, value = SWITCHES[name]
            args = (*args[:place], value, *args[place + 1 :]) if place < len(args) else args
            kwargs = kwargs if place < len(args) else kwargs | {keyword: value}
        return function(*args, **kwargs)


class _OwnSignature(Signature):
    """Does what a file cannot: it returns the types that `forward` did, and updates the model's buffers."""

    def __init__(self, traced: Traced, model: torch.nn.Module, updated: list[str]) -> None:
        super().__init__(**vars(traced.signature))
        self._restore, self._model, self._updated = traced.restore, model, updated
        self._call = threading.local()

    def bind(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        """Also notes the `Data` among the arguments, which `forward` may return."""
        arguments = super().bind(positional, named)
        self._call.data = next(filter(is_data, arguments.values()), None)
        return arguments

    def rebuilt(self, outputs: Mapping[str, Any], shape: Callable[..., Any], part: Any = None) -> Any:
        plain = super().rebuilt(outputs, shape, part)
        if part:
            return plain
        restored = self._restore(plain, vars(self._call).pop("data", None))
        result, values = restored if self._updated else (restored, [])
        for name, own in zip(self._updated, values, strict=True):
            self._model.get_buffer(name).data = own.clone()
        return result


def _are_equal(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.shape == b.shape and bool(a.allclose(b, 0, 0, equal_nan=True))


def _updated_buffers(model: torch.nn.Module, arguments: Mapping[str, Any]) -> list[str]:
    """Returns the names of the buffers that `forward` writes, other than those of torch's batch norms."""
    trial = original.copy_for_evaluation(model)
    of_norms = {id(own.num_batches_tracked) for own in trial.modules() if isinstance(own, _BatchNorm)}
    stored = trial.state_dict(keep_vars=True)
    before = {
        name: (own, own._version, own.clone())
        for name, own in trial.named_buffers()
        if name in stored and id(own) not in of_norms and own.layout == torch.strided
    }
    if before:
        # The trace reports a model that fails, with the place.
        with AsForInference(), suppress(Exception):
            invoke(trial, assembled(original.converted(arguments, torch.float32)))
    after = dict(trial.named_buffers())
    return [
        name
        for name, (own, version, values) in before.items()
        if name in after and (after[name] is not own or own._version != version or not _are_equal(own, values))
    ]


def _changed_arguments(model: torch.nn.Module, arguments: Mapping[str, Any]) -> list[str]:
    """Returns the names of the tensors that `forward` changes in place, or sets in an argument."""
    given = original.converted(arguments, torch.float32)
    before = {name: (own, own._version) for name, own in flatten(given).items() if isinstance(own, torch.Tensor)}
    invoke(original.copy_for_evaluation(model), assembled(given))
    after = {name: own for name, own in flatten(given).items() if isinstance(own, torch.Tensor)}
    return [
        name
        for name, own in after.items()
        if name not in before or before[name][0] is not own or before[name][1] != own._version
    ]


def _refuse_effects(model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """Refuses a model that does more than return its result, since its Python code will not run again."""
    for path, module in model.named_modules():
        if any(own for name, own in vars(module).items() if name.endswith(("forward_hooks", "forward_pre_hooks"))):
            raise ExportError(f"`{path or 'the model'}` has a forward hook, which would never be called; remove it")
    trial, seen = original.copy_for_evaluation(model), []
    stored = {id(own) for own in trial.state_dict(keep_vars=True).values()}
    held = {name: holder[key] for name, holder, key in attributes(trial) if isinstance(holder[key], torch.Tensor)}
    copies = {name: own.clone() for name, own in held.items() if id(own) not in stored and own.layout == torch.strided}
    # What the first run leaves and the second keeps is a cache.
    for _ in range(2):
        given = original.converted(arguments, torch.float32)
        invoke(trial, assembled(given))
        seen.append({name: holder[key] for name, holder, key in attributes(trial)})
    for name, after in seen[1].items():
        before = seen[0].get(name)
        if before is not after and (tensors_in(after) or as_constant(before) != as_constant(after)):
            raise ExportError(f"`forward` sets `{name}`, which would keep its old value; return that value instead")
    for name, before in copies.items():
        if not _are_equal(held[name], before):
            raise ExportError(
                f"`forward` changes `{name}`, which would keep its old value; make it a persistent buffer"
            )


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
        if changed := _changed_arguments(model, small):
            warnings.warn(f"`forward` changes its argument's `{changed[0]}`, which wgnn leaves as it was", stacklevel=1)
    return traced


def _record_reads(model: torch.nn.Module, given: Mapping[str, Any], reads: Reads) -> None:
    trial = original.copy_for_evaluation(model)
    with AsForInference():
        with reads.recording():
            original.required_output(trial, given, "the example")
        # What the first run leaves and the second keeps is a cache.
        if name := Guards(trial, reads).written_by(lambda: original.required_output(trial, given, "the example")):
            raise ExportError(f"`forward` changes `{name}`, which would keep its old value; do that outside the model")
        original.refuse_branches_on_identity(trial, given)


def _traced(model: torch.nn.Module, given: Mapping[str, Any], reads: Reads) -> Traced:
    try:
        traced = _plain_or_general(model, given)
    except ExportError:
        # What `forward` keeps is the cause to name, since no other change to the model would help.
        original.required_output(original.copy_for_evaluation(model), given, "the example")
        _refuse_effects(model, given)
        _record_reads(model, given, reads)
        raise
    _record_reads(model, given, reads)
    if "manual_seed" in reads.uses() and any(own["type"] == "Dropout" or "dropout" in own for own in traced.layers):
        raise ExportError("`forward` seeds torch's generator, which wgnn's numbers would not follow; seed it outside")
    return traced


def _plain_or_general(model: torch.nn.Module, given: Mapping[str, Any]) -> Traced:
    plain = None
    with suppress(ExportError):
        plain = None if sparse_inputs(given) or vars(model)[UPDATED] else _checked(model, given, is_general=False)
    if plain is None:
        return _checked(model, given, is_general=True)
    if pinned := plain.pinned_sizes():
        with suppress(ExportError):
            general = _checked(model, given, is_general=True)
            return general if general.pinned_sizes() < pinned else plain
    return plain


def _leave_out_uninitialised(traced: Traced, model: torch.nn.Module) -> None:
    """Keeps the trace's zeros for them, since a weight that is sent must be finite."""
    unset, weights = set(map(id, original.uninitialised(model))), traced.recorder.weights
    names = {name for name, own in model.named_parameters() if id(own) in unset}
    weights.copies |= {name for name, own in weights.stored.items() if own.source in names}


def traced_in_its_modes(model: torch.nn.Module, given: Mapping[str, Any], reads: Reads) -> Traced:
    """`given` holds the arguments by name. `reads` is told what the user's code reads."""
    training.refuse_what_copies_lose(model)
    with (
        torch.inference_mode(False),
        torch.autocast("cpu", enabled=False),
        torch.random.fork_rng(devices=[]),
        without_checkpoints(),
    ):
        copied = original.plain_copy(caches.without_caches(model, original.converted(given, torch.float32)))
        vars(copied)[original.KEEPS_MODES] = True
        updated = vars(copied)[UPDATED] = _updated_buffers(copied, given)
        frozen = [own for own in copied.parameters() if not own.requires_grad and own.is_floating_point()]
        # A frozen parameter is traced as learned, so that changing or thawing it needs no other trace.
        for are_learned in (True, False) if frozen else (True,):
            for parameter in frozen:
                parameter.requires_grad = are_learned
            try:
                traced = original.with_autograd_if_needed(copied, given, lambda own: _traced(own, given, reads))
            except ExportError as cause:
                failure = cause
            else:
                _leave_out_uninitialised(traced, model)
                traced.signature = _OwnSignature(traced, model, updated)
                return traced
    raise failure
