"""Traces a model again and again, until one trace of the example succeeds."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch

from .._errors import ExportError
from . import original, stock, training, variants
from .arguments import sparse_inputs
from .inputs import Example, interpretations
from .places import located_message
from .size_tracer import SizeHandling
from .stand_ins import StandIns
from .traced import Traced
from .tracer import Mode


def _trace_once(model: torch.nn.Module, example: Example, asked: set[str], sizes: SizeHandling) -> Traced:
    """Traces a fresh copy of the model, since values that one run leaves in a model would be constants to the next."""
    try:
        if original.keeps_modes(model):
            sizes.is_for_one_mode = True
            return training.in_mode(model, example, asked, sizes, Mode.LEARNING)
        return Traced(original.copy_for_evaluation(model), example, asked, sizes)
    except ExportError:
        raise
    except Exception as cause:
        original.required_output(model, example.arguments, "the example")
        raise ExportError(located_message("tracing fails", original.described(cause), cause=cause)) from cause


def _trace_with(model: torch.nn.Module, example: Example, asked: set[str], sizes: SizeHandling) -> Traced:
    """Traces repeatedly, until a trace finds nothing new, such as a use of `len` or `int` on a size."""
    while True:
        before = sizes.progress()
        try:
            traced = _trace_once(model, example, asked, sizes)
        except ExportError:
            if sizes.progress() == before:
                raise
        else:
            if sizes.progress() == before:
                sizes.stand_ins.settle()
                return traced


def trace(model: torch.nn.Module, arguments: Mapping[str, Any], asked: set[str], is_general: bool) -> Traced:
    """Traces for inference, unless the model keeps its modes. If computing with sizes fails, they get conditions."""
    failures = []
    for example in interpretations(arguments, is_general):
        sizes: SizeHandling | None = SizeHandling()
        while sizes is not None:
            try:
                return _trace_with(model, example, asked, sizes)
            except ExportError as cause:
                failures.append(cause)
                if is_general:
                    sizes = None
                elif cause.__cause__ is not None and len(sizes.stand_ins):
                    sizes = SizeHandling(StandIns(is_enabled=False), sizes.computes)
                else:
                    sizes = SizeHandling(sizes.stand_ins, computes=False) if sizes.has_computed else None
    if changed := next(filter(stock.is_changed, model.modules()), None):
        note = f"A {type(changed).__name__} of the model has a hook or a replaced part, so PyG's own code was traced."
        raise ExportError(f"{failures[0]}\n{note}") from failures[0]
    raise failures[0]


def large_parts(given: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    with suppress(ExportError):
        if not sparse_inputs(given):
            yield from variants.large_parts(next(iter(interpretations(given, is_general=False))))
