"""The graphs that an exported model is compared with PyTorch on."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import torch

from .._errors import ExportError
from . import absent, caches, original, variants
from .comparison import Comparison, Unsuitable, is_finite
from .traced import Traced

ON_THE_EXAMPLE = "Randomness, code outside torch, or ties among neighbours or largest values can cause that."
IN_DOUBLES = "The model or the example has float64 values, and wgnn rounds them to float32; try subtracting an offset."
NOT_FINITE = "PyTorch's is not finite, and wgnn's must be; mask a result with a large number in place of infinity."
NESTED = (
    "A `TransformerEncoder` gives zeros for padding, but only without gradients; "
    "leave the padding out of the result, or pass enable_nested_tensor=False."
)
ON_ANOTHER_GRAPH = (
    "The model may depend on the example through code outside torch, or through a size written as a number."
)


def _compare_on_a_part(comparison: Comparison) -> dict[str, Any] | None:
    """Compares on a small subgraph, and returns its arguments. Returns `None` if no subgraph meets the model's
    conditions and has a finite output.
    """
    traced, failure = comparison.traced, None
    parts = (part.arguments() for part in variants.small_parts(traced.example, traced.recorder.fixed_nodes))
    for small in filter(traced.accepts, parts):
        try:
            result, failure = original.required_output(comparison.model, small, "a smaller graph"), None
        except ExportError as cause:
            # An input may hold the numbers of rows that the subgraph lacks.
            failure = None if traced.example.is_general else cause
            continue
        if is_finite(result):
            with suppress(Unsuitable):
                comparison.require_same(small, result, "a smaller graph", ON_ANOTHER_GRAPH)
                return small
    if failure:
        raise failure
    return None


def _compare_on_extremes(comparison: Comparison) -> None:
    traced = comparison.traced
    for place, arguments in variants.extremes(
        traced.example, traced.recorder.fixed_nodes, traced.finds_edges or traced.ranks
    ):
        if not traced.accepts(arguments):
            continue
        try:
            result = original.required_output(comparison.model, arguments, place)
        except ExportError:
            continue
        if is_finite(result):
            with suppress(Unsuitable):
                comparison.require_same(arguments, result, place, ON_ANOTHER_GRAPH)


def compare(traced: Traced, model: torch.nn.Module, given: Mapping[str, Any], result: Any) -> Mapping[str, Any]:
    """Compares the exported model with PyTorch's, and returns the arguments of the smallest graph compared on.

    `model` and `given` keep their float64 values, and `result` is PyTorch's output for them.
    """
    has_doubles = original.has_doubles(model, given)
    causes = f"{IN_DOUBLES} {ON_THE_EXAMPLE}" if has_doubles else ON_THE_EXAMPLE
    if not is_finite(result):
        causes = NOT_FINITE
    elif any(getattr(own, "use_nested_tensor", False) and not own.training for own in model.modules()):
        causes = f"{NESTED} {causes}"
    Comparison(traced, model, result).require_same(given, result, "the example", causes)
    comparison = Comparison(traced, original.copy_for_evaluation(model) if has_doubles else model, result)
    small = _compare_on_a_part(comparison) or traced.example.arguments
    caches.refuse_state(model, small)
    _compare_on_extremes(comparison)
    absent.allow_absent_edge_types(comparison, small)
    absent.allow_empty_last_graphs(comparison, small)
    return small
