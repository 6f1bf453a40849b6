"""Exports a call that has no handler by torch's own definition of it, in terms of other calls.

A function that torch writes in Python is entered. A compiled one is looked up among the decompositions that
`torch.export` uses. Either way, the calls that it makes come back to the tracer under their usual names.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..symbols import Unsupported
from ..tracer import Call

if TYPE_CHECKING:
    from .tracer import GeneralTracer

#: A definition in terms of primitives that have no handlers would only hide which call is the cause.
DEEPEST = 3


def _definition(call: Call) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table

    redispatch = getattr(torch.overrides, "redispatch_function", None)
    if redispatch and getattr(call.function, "__module__", None) in ("torch.nn.functional", "torch.functional"):
        if hasattr(call.function, "__code__"):
            return lambda *args, **kwargs: redispatch(call.function, (), args, kwargs)
    if packet := getattr(torch.ops.aten, call.name, None):
        forms = (getattr(packet, name) for name in packet.overloads())
        return next((decomposition_table[form] for form in forms if form in decomposition_table), None)
    return None


def has_decomposition(call: Call) -> bool:
    return _definition(call) is not None


def decomposed(tracer: "GeneralTracer", call: Call) -> Any:
    definition = _definition(call)
    if definition is None or len(tracer.decomposing) >= DEEPEST or definition in tracer.decomposing:
        raise Unsupported("wgnn has no such operation")
    tracer.decomposing.append(definition)
    try:
        with tracer.tracing():
            result = definition(*call.args, **call.kwargs)
    except Exception:
        raise Unsupported("wgnn has no such operation") from None
    finally:
        tracer.decomposing.pop()
    if any(hasattr(symbol, "message") for symbol in tracer.symbols_in(result)):
        raise Unsupported("wgnn has no such operation")
    return result
