"""Lets the tracer see what is not a torch call: PyG's modules, and some of its functions."""

import inspect
import sys
import threading
import types
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg
from torch.utils.checkpoint import checkpoint
from torch_geometric import backend

from .._errors import ExportError
from . import stock
from .edge_types import GROUPS
from .general import REWRITES
from .graph import WHOLE_FUNCTIONS, found_edges, modules_of
from .original import modules_in
from .size_tracer import SizeTracer
from .sizes import plain, sizes_in
from .symbols import Unexportable, Unsupported
from .tracer import Call, Tracer, tensors_in

_patching = threading.RLock()


def _redirected(*args: Any, wgnn_target: Any = None, **kwargs: Any) -> Any:
    return wgnn_target(*args, **kwargs)


def _as_one_call(
    handler: Callable[..., Any], tracer: SizeTracer, original: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    if not tracer.symbols_in([args, kwargs]):
        return original(*args, **kwargs)
    with tracer.paused():
        return tracer.whole_function(original, handler, args, kwargs)


def _rewritten(
    rewrite: Callable[..., Any], tracer: SizeTracer, original: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    is_traced = tracer.symbols_in([args, kwargs]) or sizes_in([args, kwargs])
    return rewrite(tracer, original, *args, **kwargs) if is_traced else original(*args, **kwargs)


@contextmanager
def _unscripted() -> Iterator[None]:
    """TorchScript's calls pass no Python, so the functions that they were compiled from run in their place."""
    call, thread = torch.jit.ScriptFunction.__call__, threading.get_ident()

    def from_source(function: Any, *args: Any, **kwargs: Any) -> Any:
        source = getattr(function, "_torchdynamo_inline", None) if threading.get_ident() == thread else None
        return source(*args, **kwargs) if source else call(function, *args, **kwargs)

    torch.jit.ScriptFunction.__call__ = from_source
    try:
        yield
    finally:
        torch.jit.ScriptFunction.__call__ = call


@contextmanager
def _replaced(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """The function's code is swapped, since every module that imported it holds the function itself.

    In this thread `replacement` is called in its place, with the original function and its arguments.
    """
    saved, thread = (function.__code__, function.__defaults__, function.__kwdefaults__), threading.get_ident()
    original = types.FunctionType(saved[0], function.__globals__, function.__name__, saved[1])
    original.__kwdefaults__ = saved[2]

    def target(*args: Any, **kwargs: Any) -> Any:
        return replacement(original, *args, **kwargs) if threading.get_ident() == thread else original(*args, **kwargs)

    function.__code__, function.__defaults__, function.__kwdefaults__ = (
        _redirected.__code__,
        None,
        {"wgnn_target": target},
    )
    try:
        yield
    finally:
        function.__code__, function.__defaults__, function.__kwdefaults__ = saved


def _unless_paused(
    replacement: Any, tracer: SizeTracer, original: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    return original(*args, **kwargs) if tracer.is_paused else replacement(tracer, original, *args, **kwargs)


@contextmanager
def sampling_from_the_first_point() -> Iterator[list[bool]]:
    """Makes `fps` start where the exported model does, so that the two can be compared. Yields a list that says for
    each call whether it would have started at random.
    """
    calls: list[bool] = []

    def sample(
        original: Any, x: Any, batch: Any = None, ratio: Any = 0.5, random_start: bool = True, *rest: Any, **named: Any
    ) -> Any:
        calls.append(random_start)
        return original(x, batch, ratio, False, *rest, **named)

    with _patching, _replaced(pyg.fps, sample):
        yield calls


@contextmanager
def refusing_random_starts() -> Iterator[None]:
    """In training, starting `fps` at random is a part of the recipe."""
    with sampling_from_the_first_point() as calls:
        yield
    if any(calls):
        raise ExportError("wgnn's `fps` starts from each cloud's first point; pass random_start=False")


@contextmanager
def without_checkpoints() -> Iterator[None]:
    """Makes `torch.utils.checkpoint` a plain call. wgnn's own memory planner chooses what to compute again."""
    options = inspect.signature(checkpoint).parameters

    def call(_: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("preserve_rng_state", None)
        return function(*args, **{key: own for key, own in kwargs.items() if key not in options})

    with _patching, _replaced(inspect.unwrap(checkpoint), call):
        yield


def _follow(module: torch.nn.Module, path: str, tracer: SizeTracer, is_stock: bool) -> None:
    forward = module.forward

    def whole(*args: Any, **kwargs: Any) -> Any:
        with tracer.paused():
            call = Call(tracer, type(module).__name__, forward, args, kwargs, forward(*plain(args), **plain(kwargs)))
            inputs = [(own, symbol) for own in tensors_in([args, kwargs]) if (symbol := tracer.symbol(own))]
            tracer.record(call, lambda *_, **__: stock.describe(call, module, forward, path))
            is_described = not any(isinstance(symbol, Unexportable) for symbol in tracer.symbols_in(call.result))
            # A layer may return its edges, which stay what they were even if it must be traced.
            for own, symbol in inputs:
                tracer.bind(own, symbol)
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
    replacements: dict[tuple[Any, str], Callable[..., Any]] = {
        (module, name): partial(_as_one_call, own)
        for name, own in WHOLE_FUNCTIONS.items()
        for module in modules_of(name)
    }
    if tracer.is_general:
        replacements = {place: partial(_rewritten, own) for place, own in REWRITES.items()}
    stock_layers = {module for _, module in modules_in(model) if stock.is_stock(module)}
    with _patching, tracer.conditions.stand_ins.installed(), _unscripted(), ExitStack() as undo:
        # PyG would choose between two equal ways by the example's values, and one of them is compiled code.
        undo.callback(setattr, backend, "use_segment_matmul", backend.use_segment_matmul)
        backend.use_segment_matmul = False
        done = set()
        for (owner, name), replacement in (replacements | GROUPS).items():
            function = getattr(sys.modules.get(owner) if isinstance(owner, str) else owner, name, None)
            function = inspect.unwrap(function) if function else None
            if isinstance(function, types.FunctionType) and function not in done:
                done.add(function)
                undo.enter_context(_replaced(function, partial(_unless_paused, replacement, tracer)))
        for path, module in modules_in(model):
            own = vars(module).get("forward")
            if isinstance(module, pyg.DynamicEdgeConv):
                _follow_search(module, tracer)
            _follow(module, path, tracer, module in stock_layers)
            undo.callback(*((setattr, module, "forward", own) if own else (delattr, module, "forward")))
        with tracer:
            yield
