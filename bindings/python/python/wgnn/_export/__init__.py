"""`wgnn.export`: trace the model, compare both sides, and write the file."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch

from .. import _native
from .._errors import ExportError
from . import original, sample, training, variants
from .arguments import bind
from .comparison import Comparison, is_finite
from .inputs import readings
from .places import placed
from .traced import Traced

ON_THE_EXAMPLE = "Randomness, code outside torch, or ties among neighbours or largest values can cause that."
ON_ANOTHER_GRAPH = "The model may compute with a size, as in x / x.size(0), which was then exported as a constant."


def _refuse_lazy_parameters(model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """One that `forward` never reaches stays lazy, and does no harm."""
    if before := sum(map(torch.nn.parameter.is_lazy, model.parameters())):
        original.required_answer(model, arguments, "the example")
        if sum(map(torch.nn.parameter.is_lazy, model.parameters())) < before:
            raise ExportError(
                "the model has lazy parameters, which get their values when it first runs; run it before exporting"
            )


def _trace(model: torch.nn.Module, arguments: Mapping[str, Any], asked: set[str]) -> Traced:
    """Each run has a copy of the model, since what one run leaves in it would be a constant to the next."""
    failures = []
    for example in readings(arguments):
        try:
            return Traced(original.copy_for_evaluation(model), example, asked)
        except ExportError as cause:
            failures.append(cause)
        except Exception as cause:
            original.required_answer(model, arguments, "the example")
            raise ExportError(placed("tracing fails", original.described(cause), cause=cause)) from cause
    raise failures[0]


def _compare_on_a_part(comparison: Comparison) -> tuple[bytes, dict[str, Any]] | None:
    """Gives the sample and its arguments, unless PyTorch's answer is not finite."""
    traced, failure = comparison.traced, None
    for part in variants.small_parts(traced.example, traced.recorder.fixed_nodes):
        small, failure = part.arguments(), None
        try:
            result = original.required_answer(comparison.model, small, "a smaller graph")
        except ExportError as cause:
            failure = cause
            continue
        if is_finite(result):
            answers = comparison.require_same(small, result, "a smaller graph", ON_ANOTHER_GRAPH)
            rows = {entry["output"]: symbol.rows for entry, symbol in traced.results}
            kept = [(part.answered_rows(rows[name], len(answers[name])), answers[name]) for name in traced.outputs]
            return sample.encode(traced.signature.graph_fields(small), kept), small
    if failure:
        raise failure
    return None


def _compare_on_extremes(comparison: Comparison) -> None:
    traced = comparison.traced
    for place, arguments in variants.extremes(traced.example, traced.recorder.fixed_nodes, traced.finds_edges):
        try:
            result = original.required_answer(comparison.model, arguments, place)
        except ExportError:
            continue
        if is_finite(result):
            comparison.require_same(arguments, result, place, ON_ANOTHER_GRAPH)


def _compare(
    traced: Traced, model: torch.nn.Module, arguments: Mapping[str, Any], result: Any
) -> tuple[bytes | None, Mapping[str, Any]]:
    """Gives the sample if there is one, and the smallest graph that was compared on."""
    comparison = Comparison(traced, model, result)
    comparison.require_same(arguments, result, "the example", ON_THE_EXAMPLE)
    part = _compare_on_a_part(comparison)
    _compare_on_extremes(comparison)
    return part or (None, arguments)


def exported(model: Any, example: Any, stores_sample: bool) -> _native.Model:
    # The caller may be in it, and then nothing would show what depends on a parameter.
    with torch.inference_mode(False):
        return _exported(model, example, stores_sample)


def _exported(model: Any, example: Any, stores_sample: bool) -> _native.Model:
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise ExportError(f"expected a torch.nn.Module that is not scripted, found {type(model).__name__}")
    model = getattr(model, "_orig_mod", model)
    copied = original.copy_for_evaluation(model)
    given, asked = bind(copied, example)
    arguments = original.converted(given, torch.float32)
    _refuse_lazy_parameters(copied, arguments)
    inference = _trace(copied, arguments, asked)

    result = original.required_answer(copied, arguments, "the example")
    untrainable = None
    try:
        traced = training.trace_for_training(inference, model)
        stored, small = _compare(traced, copied, arguments, result)
        training.require_same_gradients(traced, model, small)
    except ExportError as cause:
        traced, untrainable = inference, str(cause)
        stored, _ = _compare(traced, copied, arguments, result)

    if stores_sample and stored is None:
        warnings.warn("the file has no sample, as PyTorch's answer on a smaller graph is not finite", stacklevel=4)
    if traced.unread:
        warnings.warn(f"`forward` never reads these weights: {', '.join(traced.unread)}", stacklevel=4)
    return traced.model(stored if stores_sample else None, untrainable)
