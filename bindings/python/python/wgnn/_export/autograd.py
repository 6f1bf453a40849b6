"""`torch.autograd.grad` inside `forward`, as for forces from an energy."""

from dataclasses import replace
from typing import Any

import torch

from .symbols import Matrix, Symbol, Unsupported, require
from .tracer import Call, handles, tensors_in


def _total(call: Call, outputs: Any, upstreams: Any) -> Matrix:
    """Returns the sum of the outputs, each times its upstream."""
    outputs = tensors_in(outputs)
    upstreams = upstreams if isinstance(upstreams, list | tuple) else [upstreams] * len(outputs)
    with call.tracer.tracing():
        terms = [y if own is None else y * own for y, own in zip(outputs, upstreams, strict=True)]
        total = sum((term.sum() for term in terms[1:]), terms[0].sum())
    return call.matrix(total)


@handles("autograd.grad")
def _gradients(
    call: Call, outputs: Any, inputs: Any, grad_outputs: Any = None, create_graph: bool = False, **options: Any
) -> list[Symbol | None]:
    require(not options.get("is_grads_batched"), "it takes a batch of gradients")
    recorder = call.recorder
    total = recorder.name_of(_total(call, outputs, grad_outputs))
    if any(layer["type"] in ("knn_graph", "radius_graph") for layer in recorder.needed_by([total])[0]):
        # The backward pass walks the edges by their sources, for which the host must list them.
        call.tracer.list_neighbours()
        raise Unsupported("it passes along the edges that a search finds")

    def gradient(tensor: torch.Tensor) -> Symbol | None:
        symbol: Any = call.symbol(tensor)
        matrix = getattr(symbol, "matrix", symbol)
        require(isinstance(matrix, Matrix), "it is taken by a parameter or a constant, and not by a value of the graph")
        parts = [(recorder.add("Gradient", [total, name]), width) for name, width in matrix.sources]
        is_whole = sorted(matrix.columns) == list(range(sum(width for _, width in parts)))
        require(is_whole, "it is taken by a part of another tensor")
        found = replace(matrix, sources=tuple(parts))
        result: Symbol = found if symbol is matrix else replace(symbol, matrix=found)
        return result if create_graph else call.tracer.detached(result)

    return [gradient(own) for own, found in zip(tensors_in(inputs), call.result, strict=True) if found is not None]
