"""What `forward` reads beside its arguments and its modules' own attributes, and whether any of it has changed.

A trace takes such values as constants: global and enclosed variables, class attributes, and the contents of
configuration objects, arrays and graphs. Only names on the user's lines that ran are watched, so that a counter or a
log elsewhere causes no new trace.
"""

import dis
import gc
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import getattr_static
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np
import torch

from .._export.original import modules_in
from .._export.places import is_users_file
from .._signature import as_constant
from .._values import is_data

#: How far objects within each other are followed.
DEEPEST = 4
NUMPY, STANDARD = f"{np.__path__[0]}/", (f"{sysconfig.get_path('stdlib')}/", "<frozen")
ABSENT = object()


def _is_users(file: str) -> bool:
    is_standard = file.startswith(STANDARD) and "-packages" not in file
    return is_users_file(file) and not is_standard and not file.startswith(NUMPY)


class Reads:
    """The names that the user's lines load."""

    def __init__(self) -> None:
        self._lines: dict[CodeType, set[int]] = defaultdict(set)
        self._globals: dict[CodeType, dict[str, Any]] = {}
        self._enclosed: dict[CodeType, set[int]] = defaultdict(set)

    @contextmanager
    def recording(self) -> Iterator[None]:
        earlier = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(earlier)

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        if not _is_users((code := frame.f_code).co_filename):
            return None
        self._globals[code] = frame.f_globals
        self._enclosed[code] |= {id(frame.f_locals.get(name)) for name in code.co_freevars}
        return self._on_line

    def _on_line(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        self._lines[frame.f_code].add(frame.f_lineno)
        return self._on_line

    def _loads(self) -> Iterator[tuple[CodeType, dis.Instruction]]:
        for code, lines in self._lines.items():
            spans = [range(start, end) for start, end, line in code.co_lines() if line in lines]
            offsets = {offset for span in spans for offset in span}
            yield from ((code, own) for own in dis.get_instructions(code) if own.offset in offsets)

    def keys(self) -> set[str]:
        """Returns the attributes, and the texts, which may be keys."""
        kinds = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_CONST")
        return {own.argval for _, own in self._loads() if own.opname in kinds and isinstance(own.argval, str)}

    def variables(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Yields each global or enclosed variable's name, and a function that reads it."""
        loads = {
            (code, own.opname, own.argval) for code, own in self._loads() if own.opname.endswith(("GLOBAL", "DEREF"))
        }
        for code, kind, name in loads:
            if kind == "LOAD_GLOBAL":
                yield name, partial(self._globals[code].get, name, ABSENT)
        # A frame shows the values of its cells, and only the function has the cells.
        codes = {code for code, _, name in loads if name in code.co_freevars and name != "__class__"}
        for function in gc.get_referrers(*codes) if codes else ():
            if isinstance(function, FunctionType) and (code := function.__code__) in codes:
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    if (code, "LOAD_DEREF", name) in loads and id(_contents(cell)) in self._enclosed[code]:
                        yield name, partial(_contents, cell)


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def _attribute(owner: Any, name: str) -> Any:
    """Reads an attribute without running any property."""
    value = getattr_static(owner, name, ABSENT)
    return getattr(owner, name, ABSENT) if isinstance(value, MemberDescriptorType) else value


def is_still(constant: torch.Tensor, tensor: Any) -> bool:
    if not isinstance(tensor, torch.Tensor) or (constant.shape, constant.dtype) != (tensor.shape, tensor.dtype):
        return False
    if tensor.layout != torch.strided:
        a, b = (own.to_sparse_coo().coalesce() for own in (constant, tensor))
        return bool(torch.equal(a.indices(), b.indices()) and torch.equal(a.values(), b.values()))
    return bool(torch.equal(constant, tensor) or torch.allclose(constant, tensor, 0, 0, equal_nan=True))


def _matcher(value: Any) -> Callable[[Any], bool]:
    """Returns a test of whether a later value is the same, apart from its own parts."""
    if isinstance(value, torch.Tensor):
        return partial(is_still, value.detach().clone())
    if isinstance(value, np.ndarray):
        held = value.shape, value.dtype, value.tobytes()
        return lambda now: isinstance(now, np.ndarray) and (now.shape, now.dtype, now.tobytes()) == held
    if not isinstance(value, list | tuple | Mapping) and (text := as_constant(value)):
        return lambda now: now is value or as_constant(now) == text
    return lambda now: now is value


class Surroundings:
    def __init__(self, model: torch.nn.Module, reads: Reads) -> None:
        self._keys, modules = reads.keys(), modules_in(model)
        self._checks: list[tuple[str, Callable[[], Any], Callable[[Any], bool]]] = []
        self._seen = {id(module) for _, module in modules}
        for name, read in reads.variables():
            self._watch(name, read, DEEPEST)
        for kind in {type(module) for _, module in modules}:
            self._watch_parts(kind.__name__, kind, DEEPEST)
        for path, module in modules:
            # `Settings` watches these attributes themselves.
            for name in self._keys & vars(module).keys() - vars(torch.nn.Module()).keys():
                self._watch_parts(f"{path}.{name}".lstrip("."), vars(module)[name], DEEPEST)

    def _watch(self, name: str, read: Callable[[], Any], depth: int) -> None:
        if not (isinstance(value := read(), torch.nn.Parameter) and value.requires_grad):
            self._checks.append((name, read, _matcher(value)))
            self._watch_parts(name, value, depth - 1)

    def _watch_parts(self, name: str, value: Any, depth: int) -> None:
        if isinstance(value, np.ndarray) and depth == DEEPEST:
            self._watch(name, lambda: value, 1)
        elif depth and id(value) not in self._seen:
            self._seen.add(id(value))
            for key, read in self._parts(value):
                self._watch(f"{name}.{key}", read, depth)

    def _parts(self, value: Any) -> Iterator[tuple[Any, Callable[[], Any]]]:
        if is_data(value):
            for store in value.stores:
                yield from ((key, partial(store.get, key, ABSENT)) for key in store)
        elif isinstance(value, torch.nn.Module):
            yield from ((key, partial(value.get_buffer, key)) for key, _ in value.named_buffers())
            yield from ((key, partial(value.get_parameter, key)) for key, _ in value.named_parameters())
            yield "training", partial(getattr, value, "training")
        elif isinstance(value, Mapping):
            named = [key for key in value if key in self._keys]
            yield from ((key, partial(value.get, key, ABSENT)) for key in named or value)
            yield from () if named else [("length", partial(len, value))]
        elif isinstance(value, list | tuple):
            yield "length", partial(len, value)
            yield from ((at, partial(value.__getitem__, at)) for at in range(len(value)))
        elif not _is_a_librarys(value):
            for key in self._keys:
                if (part := _attribute(value, key)) is not ABSENT and not hasattr(type(part), "__get__"):
                    yield key, partial(_attribute, value, key)

    def changed(self) -> str | None:
        """Returns the name of something that has changed."""
        return next((name for name, read, matches in self._checks if not matches(read())), None)


def _is_a_librarys(value: Any) -> bool:
    """Whether it is a module of a library, or a value whose attributes `_matcher` has compared."""
    if isinstance(value, ModuleType):
        return not _is_users(getattr(value, "__file__", None) or "<frozen")
    return isinstance(value, torch.Tensor | np.ndarray) or as_constant(value) is not None
