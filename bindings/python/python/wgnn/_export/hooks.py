"""Lets the tracer see what is not a torch call: PyG's modules, and some of its functions."""

import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg

from . import stock
from .edge_types import GROUPS
from .graph import WHOLE_FUNCTIONS, found_edges
from .size_tracer import SizeTracer
from .symbols import Unexportable, Unsupported
from .tracer import Call, Tracer, tensors_in

_patching = threading.Lock()


def _redirected(*args: Any, wgnn_target: Any = None, **kwargs: Any) -> Any:
    return wgnn_target(*args, **kwargs)


def _as_one_call(
    handler: Callable[..., Any], tracer: SizeTracer, original: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if not tracer.symbols_in([args, kwargs]):
        return original(*args, **kwargs)
    with tracer.paused():
        return tracer.whole_function(original, handler, args, kwargs)


@contextmanager
def _intercepted(function: Any, tracer: SizeTracer, replacement: Callable[..., Any]) -> Iterator[None]:
    """The function's code is swapped, since every module that imported it holds the function itself.

    `replacement` takes the tracer, the original function and its arguments.
    """
    saved, thread = (function.__code__, function.__defaults__, function.__kwdefaults__), threading.get_ident()
    original = types.FunctionType(saved[0], function.__globals__, function.__name__, saved[1])
    original.__kwdefaults__ = saved[2]

    def traced(*args: Any, **kwargs: Any) -> Any:
        if threading.get_ident() != thread or tracer.is_paused:
            return original(*args, **kwargs)
        return replacement(tracer, original, *args, **kwargs)

    function.__code__, function.__defaults__, function.__kwdefaults__ = (
        _redirected.__code__,
        None,
        {"wgnn_target": traced},
    )
    try:
        yield
    finally:
        function.__code__, function.__defaults__, function.__kwdefaults__ = saved


def _follow(module: torch.nn.Module, path: str, tracer: SizeTracer, is_stock: bool) -> None:
    forward = module.forward

    def whole(*args: Any, **kwargs: Any) -> Any:
        with tracer.paused():
            call = Call(tracer, type(module).__name__, forward, args, kwargs, forward(*args, **kwargs))
            tracer.record(call, lambda *_, **__: stock.describe(call, module, forward, path))
            is_described = not any(isinstance(symbol, Unexportable) for symbol in tracer.symbols_in(call.result))
            if is_described:
                given = tracer.symbols_in([args, kwargs, call.result])
                tracer.match_constants(tracer.constant_shapes([args, kwargs]), given)
        return call.result if is_described and tensors_in(call.result) else forward(*args, **kwargs)

    def traced(*args: Any, **kwargs: Any) -> Any:
        outer, tracer.recorder.module = tracer.recorder.module, path
        try:
            return (whole if is_stock and not tracer.is_paused else forward)(*args, **kwargs)
        finally:
            tracer.recorder.module = outer

    module.forward = traced


def _follow_search(module: Any, tracer: Tracer) -> None:
    """`DynamicEdgeConv` finds its edges in compiled code, so they are recognised where it uses them."""
    forward = module.forward

    def traced(x: Any, batch: Any = None) -> Any:
        def name_edges(_: Any, inputs: tuple[Any, ...]) -> None:
            with tracer.paused():
                try:
                    edges = found_edges(
                        Call(tracer, "", forward, (), {}, None), "knn_graph", x, batch, k=module.k, loop=True
                    )
                    tracer.bind(inputs[0], edges)
                except Unsupported as why:
                    tracer.bind(inputs[0], tracer.unexportable("`DynamicEdgeConv`", str(why)))

        with module.register_propagate_forward_pre_hook(name_edges):
            return forward(x, batch)

    module.forward = traced


@contextmanager
def following(model: torch.nn.Module, tracer: SizeTracer) -> Iterator[None]:
    replacements = {place: partial(_as_one_call, handler) for place, handler in WHOLE_FUNCTIONS.items()}
    stock_layers = set(filter(stock.is_stock, model.modules()))
    with _patching, tracer.conditions.stand_ins.installed(), ExitStack() as undo:
        for (module_name, name), replacement in (replacements | GROUPS).items():
            function = getattr(sys.modules.get(module_name), name, None)
            if isinstance(function, types.FunctionType):
                undo.enter_context(_intercepted(function, tracer, replacement))
        for path, module in model.named_modules():
            own = vars(module).get("forward")
            if isinstance(module, pyg.DynamicEdgeConv):
                _follow_search(module, tracer)
            _follow(module, path, tracer, module in stock_layers)
            undo.callback(*((setattr, module, "forward", own) if own else (delattr, module, "forward")))
        with tracer:
            yield
