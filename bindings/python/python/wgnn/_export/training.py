"""Traces a model for training, and finds out whether wgnn would train it as torch does."""

import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import _native
from .._devices import open_device
from .._errors import Error, ExportError
from .._signature import as_rows
from . import original
from .arguments import assembled, invoke
from .inputs import Example
from .size_tracer import SizeHandling
from .traced import Traced
from .tracer import Mode, tensors_in

#: Relative to a gradient's largest magnitude. It is meant to catch a missing or extra term, and not rounding.
TOLERANCE = 1e-3
#: A gradient that should be zero holds the rounding of the others, so it is held to this share of the largest.
FLOOR = 1e-2


def in_mode(model: torch.nn.Module, example: Example, asked: set[str], sizes: SizeHandling, mode: Mode) -> Traced:
    """Traces the model in training mode. The random generators are left as they were, since the user may have seeded
    them.
    """
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            copied = original.copy_for_training(model, learns=mode is Mode.LEARNING)
            # A copy of PyG's `Sequential` draws a name for itself.
            before = repr((random.getstate(), np.random.get_state()))
            traced = Traced(copied, example, asked, sizes, mode)
        if before != repr((random.getstate(), np.random.get_state())):
            raise ExportError("in training mode `forward` draws random numbers outside torch")
        return traced
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _trace(inference: Traced, model: torch.nn.Module, mode: Mode) -> Traced:
    try:
        return in_mode(model, inference.example, inference.asked, inference.sizes, mode)
    except ExportError:
        raise
    except Exception as cause:
        raise ExportError(f"in training mode `forward` fails on the example: {original.described(cause)}") from cause


def refuse_what_copies_lose(model: torch.nn.Module) -> None:
    for name, parameter in model.named_parameters():
        if not torch.nn.parameter.is_lazy(parameter) and parameter._backward_hooks:
            raise ExportError(f"`{name}` has a hook, which may change its gradient")
    for path, module in model.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            raise ExportError(f"`{path or 'the model'}` has a backward hook, which may change its gradients")
        for name, value in vars(module).items():
            if isinstance(value, torch.Tensor) and isinstance(value._base, torch.nn.Parameter):
                raise ExportError(f"`{f'{path}.{name}'.lstrip('.')}` is a view of a parameter; take it in `forward`")


def trace_for_training(inference: Traced, model: torch.nn.Module) -> Traced:
    """Traces the model for training. One description serves both modes, so they may differ only in dropout and batch
    norms.
    """
    checked = _trace(inference, model, Mode.TRAINING_CHECK)
    if changed := checked.recorder.weights.changed():
        raise ExportError(f"in training mode `forward` changes `{changed[0]}`")
    if checked.layers != inference.layers or not checked.has_weights_of(inference):
        pairs = zip(checked.layers, inference.layers, strict=False)
        module = next((own["name"].rpartition(":")[0] for own, other in pairs if own != other), "")
        place = f", from the module `{module}` on" if module else ""
        raise ExportError(f"`forward` computes something else in training mode{place}")
    learning = _trace(inference, model, Mode.LEARNING)
    learning.conditions = inference.conditions | learning.conditions
    if inference.read.keys() - learning.read.keys():
        raise ExportError("`forward` reads other inputs in training mode")
    return learning


def require_same_gradients(traced: Traced, model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """Compares wgnn's gradients with torch's, which shows what tracing cannot: a hook, or a parameter that happens to
    be 0.
    """
    copied = original.evaluating(original.copy_for_training(model, learns=True))
    learned = {name: entry for name, entry in traced.state.entries.items() if entry.is_learned}
    parameters = copied.state_dict(keep_vars=True)
    exported, graph = traced.model(), _native.Graph(traced.signature.graph_fields(arguments))
    with torch.enable_grad():
        results = tensors_in(invoke(copied, assembled(original.converted(arguments, torch.float32))))
    for (entry, _), result in zip(traced.results, results, strict=True):
        if not result.requires_grad or not result.numel() or not learned:
            continue
        upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(0), dtype=result.dtype)
        try:
            found = torch.autograd.grad(
                result, [parameters[name] for name in learned], upstream, retain_graph=True, allow_unused=True
            )
        except RuntimeError as cause:
            raise ExportError(f"PyTorch cannot take them: {original.described(cause).splitlines()[0]}") from cause
        expected = {
            name: np.float32(0) if own is None else own.to_dense().numpy()
            for name, own in zip(learned, found, strict=True)
        }
        sizes = {name: float(np.abs(own).max(initial=0)) for name, own in expected.items()}
        if not np.isfinite(sum(sizes.values())):
            continue
        rows = as_rows(upstream.float().numpy(), entry)
        try:
            differentiator = _native.Differentiator(open_device("cpu"), exported, True, [], entry["output"], {})
            actual = traced.state.gradients(differentiator.run(graph, rows)[1])
        except Error as cause:
            raise ExportError(f"taking them fails on a part of the example: {cause}") from cause
        for name, own in expected.items():
            if np.abs(actual[name] - own).max(initial=0) > TOLERANCE * max(sizes[name], FLOOR * max(sizes.values())):
                raise ExportError(f"the gradient by `{name}` differs from PyTorch's on a part of the example")
