"""`wgnn.export`: traces a PyTorch model, checks the result against PyTorch, and builds the model's file.

The model's `forward` really runs, on the user's example, under a `TorchFunctionMode` that sees every torch call. For
each call that depends on the inputs, a handler writes the equivalent wgnn layers.

Terms
-----
example
    The arguments of `forward` that the user passed. `inputs.Example` decides which field of a graph each tensor is.
symbol
    What the tracer knows of a tensor that depends on the inputs (`symbols`): chiefly a `Matrix` of values with a row
    for each node, edge or graph, an `Edges` list, or an `Index` of row numbers. A call that cannot be exported returns
    an `Unexportable` symbol, which carries the error message.
constant
    A tensor without a symbol, such as a parameter. Those that layers read become the exported weights.
handler
    The function that exports one kind of torch call, registered with `tracer.handles`. It receives the call with its
    real result, and returns the result's symbol or raises `Unsupported`.
description
    The exported model's list of layers, as in a `model.json`. `recorder.Recorder` collects it.
stock layer
    An unmodified PyG layer that wgnn implements. It is exported as that one layer, and not traced inside (`stock`).
size
    A number such as `x.size(0)`, which differs from graph to graph. A `sizes.Size` holds the example's value, and an
    expression tree that computes it for any graph.
condition
    A test on sizes that the trace relied on, as in `if x.size(0) > 100`. The exported model refuses a graph that fails
    one.
signature
    How the arguments of `forward` map to fields, and the outputs to its return value (`wgnn._signature`).

Steps
-----
1. Copy the model, and drop what it has cached from earlier runs (`original`, `caches`). Take a part of a large example.
2. Trace it in evaluation mode (`attempts`, `traced`). If that or the comparison fails, start again with the general
   trace (`general`), in which row numbers are values.
3. Trace it in training mode (`training`). If that fails, the model is exported for inference only, with the reason.
4. Compare wgnn's outputs with PyTorch's on the example and on graphs derived from it (`checks`, `variants`), and
   compare the gradients of a trainable model.
5. Store a small random graph with PyTorch's output, for later checks (`sample`).

Invariants
----------
- The user's model and example are never changed. Every trace runs on fresh copies.
- Values that depend on the inputs never reach Python control flow: `item()`, `bool()` and the like are refused
  (`escapes`), unless the statement only asserts or prints. Sizes may reach it, and then add a condition.
- An `Unexportable` symbol propagates through later calls. It is an error only if an output, or Python's control flow,
  depends on it.
- Tensors are identified by `id`, so each table that is keyed by one keeps its tensor alive. A symbol is valid only for
  the tensor's version at the time of binding, which detects changes in place through another view.
- Tracing cannot see code outside torch. The comparisons are the guard against that, and nothing is written unless they
  pass.
"""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch
from torch_geometric.nn.models import TGNMemory

from .. import _native
from .._devices import open_device
from .._errors import Error, ExportError
from .._models import fields_for, signature_of
from . import absent, caches, original, sample, training
from .arguments import bind, sparse_inputs
from .attempts import large_parts, trace
from .checks import compare
from .hooks import sampling_from_the_first_point, without_checkpoints
from .traced import Traced


def _refuse_lazy_parameters(model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """Refuses a model whose lazy parameters are not yet initialised. One that `forward` never reaches is harmless."""
    if before := sum(map(torch.nn.parameter.is_lazy, model.parameters())):
        original.required_output(model, arguments, "the example")
        if sum(map(torch.nn.parameter.is_lazy, model.parameters())) < before:
            raise ExportError(
                "the model has lazy parameters, which get their values when it first runs; run it before exporting"
            )


def _checked_trace(
    model: torch.nn.Module, cleared: torch.nn.Module, given: Mapping[str, Any], inference: Traced
) -> tuple[Traced, Mapping[str, Any], str | None]:
    """Returns the trace for training if it agrees with PyTorch, and otherwise `inference` with the reason. Between them
    is the smallest graph compared on. `cleared` is `model` without its caches.
    """
    caches.refuse_captured_inputs(inference)
    exact = original.copy_for_evaluation(cleared, keeps_doubles=True)
    given = original.converted(given, None)
    result = original.required_output(exact, given, "the example")
    try:
        training.refuse_what_copies_lose(model)
        traced = training.trace_for_training(inference, cleared)
        small = compare(traced, exact, given, result)
        training.require_same_gradients(traced, cleared, small)
        return traced, small, None
    except ExportError as cause:
        return inference, compare(inference, exact, given, result), str(cause)


def exported(model: Any, example: Any, stores_sample: bool) -> _native.Model:
    model = original.unwrapped(model)
    # The caller may be in inference mode, which would hide what depends on a parameter.
    with torch.inference_mode(False), sampling_from_the_first_point() as random_starts, without_checkpoints():
        result = original.with_autograd_if_needed(model, example, lambda own: _exported(own, example, stores_sample))
    if any(random_starts):
        warnings.warn(
            "`fps` starts from each cloud's first point in the exported model, and not at random", stacklevel=3
        )
    return result


def _exported(model: Any, example: Any, stores_sample: bool) -> _native.Model:
    copied = original.copy_for_evaluation(model)
    given, asked = bind(copied, example)
    for part in large_parts(given):
        with suppress(Error):
            result = _exported_on(model, copied, part, asked, stores_sample)
            # The whole example may take a branch that the part did not.
            fields = fields_for(signature_of(result), (), given)
            _native.Session(open_device("cpu"), result, {}).run(_native.Graph(fields))
            return result
    return _exported_on(model, copied, given, asked, stores_sample)


def _exported_on(
    model: torch.nn.Module, copied: torch.nn.Module, given: Mapping[str, Any], asked: set[str], stores_sample: bool
) -> _native.Model:
    """`copied` is `model` for evaluation."""
    arguments = original.converted(given, torch.float32)
    _refuse_lazy_parameters(copied, arguments)
    if (cleared := caches.without_caches(model, arguments)) is not model:
        copied = original.copy_for_evaluation(cleared)
    if memory := next((own for own in copied.modules() if isinstance(own, TGNMemory)), None):
        raise ExportError(
            f"`{type(memory).__name__}` keeps a state that `update_state` changes between calls, and a file would not "
            "follow it; pass the memory's rows to the rest of the model as an input"
        )
    plain = None
    with suppress(ExportError):
        if not sparse_inputs(arguments):
            plain = _checked_trace(model, cleared, given, trace(copied, arguments, asked, is_general=False))
    if plain and (pinned := plain[0].pinned_sizes()):
        with suppress(ExportError):
            if (general := trace(copied, arguments, asked, is_general=True)).pinned_sizes() < pinned:
                # It fails if the model's own code needs those sizes.
                sample.build(general, copied)
                plain = _checked_trace(model, cleared, given, general)
    if plain and plain[2]:
        # The general trace has gradients for more, such as products with weights that are computed.
        with suppress(ExportError):
            checked = _checked_trace(model, cleared, given, trace(copied, arguments, asked, is_general=True))
            plain = plain if checked[2] else checked
    traced, small, untrainable = plain or _checked_trace(model, cleared, given, trace(copied, arguments, asked, True))
    original.refuse_branches_on_identity(copied, given)
    traced.signature.omitted = absent.unexported_arguments(copied, small)

    stored = None
    try:
        stored = sample.build(traced, copied) if stores_sample else None
    except ExportError as cause:
        warnings.warn(f"the file has no sample: {cause}", stacklevel=7)
    if traced.unread:
        warnings.warn(f"`forward` never reads these weights: {', '.join(traced.unread)}", stacklevel=7)
    return traced.model(stored, untrainable)
