"""What `forward` reads beside its arguments and its modules' own attributes, and whether any of it has changed.

A trace takes such values as constants: global and enclosed variables, class attributes, and the contents of
configuration objects, arrays and graphs. Only names on the user's lines that ran are watched, so that a counter or a
log elsewhere causes no new trace.
"""

import dis
import gc
import pickle
import random
import sys
import sysconfig
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from inspect import getattr_static
from operator import is_
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .._export.original import modules_in
from .._export.places import is_users_file
from .._signature import as_constant
from .._values import is_data

#: How far objects within each other are followed.
DEEPEST = 8
NUMPY, STANDARD = f"{np.__path__[0]}/", (f"{sysconfig.get_path('stdlib')}/", "<frozen")
ABSENT = object()
ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
SEQUENCES, PLAIN = (list, tuple, deque), {bool, int, float, str, type(None)}
#: What reads an attribute whose name may be computed, or absent.
REFLECTION = {"getattr", "hasattr", "vars", "asdict", "astuple", "__dict__"}
#: Where each kind of callable holds the values that it passes to its code.
BOUND: dict[type, tuple[str, ...]] = {
    MethodType: ("__self__",),
    FunctionType: ("__defaults__",),
    partial: ("func", "args", "keywords"),
}


class Use(NamedTuple):
    """What a line does with a value: takes a constant key or an attribute, or passes it to a call with a text."""

    kind: Literal["key", "attribute", "argument", "any"]
    name: Any = None


ANY = Use("any")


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

    def _instructions(self) -> Iterator[tuple[CodeType, dis.Instruction, list[dis.Instruction]]]:
        """Yields each instruction of the lines that ran, with its code and the next few instructions."""
        for code, lines in self._lines.items():
            offsets = {at for start, end, line in code.co_lines() if line in lines for at in range(start, end)}
            listed = [own for own in dis.get_instructions(code) if own.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
            yield from ((code, own, listed[at + 1 : at + 5]) for at, own in enumerate(listed) if own.offset in offsets)

    def keys(self) -> set[str]:
        """Returns the attributes, and the texts, which may be keys."""
        kinds = (*ATTRIBUTES, "STORE_ATTR", "IMPORT_FROM", "LOAD_CONST")
        return {own.argval for _, own, _ in self._instructions() if own.opname in kinds and isinstance(own.argval, str)}

    def uses(self) -> dict[str, set[Use]]:
        """Returns, for each variable, attribute and key, what the lines do with its value."""
        found = defaultdict(set)
        for _, own, following in self._instructions():
            if own.opname in (*ATTRIBUTES, "LOAD_GLOBAL", "LOAD_DEREF", "IMPORT_FROM"):
                found[own.argval].add(_use(following))
            elif own.opname == "LOAD_CONST" and isinstance(own.argval, str):
                found[own.argval].add(_use(following[1:]) if _is_subscript(following[0]) else ANY)
        return found

    def variables(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """Yields the name of each global variable, enclosed variable and imported module, and a function to read it."""
        kinds = ("GLOBAL", "DEREF", "IMPORT_NAME")
        loads = {(code, own.opname, own.argval) for code, own, _ in self._instructions() if own.opname.endswith(kinds)}
        for code, kind, name in loads:
            if kind.endswith("GLOBAL"):
                yield name, partial(self._globals[code].get, name, ABSENT)
            elif kind == "IMPORT_NAME":
                yield name, partial(sys.modules.get, name)
        # A frame shows the values of its cells, and only the function has the cells.
        cells = {(code, name) for code, _, name in loads if name in code.co_freevars and name != "__class__"}
        codes = {code for code, _ in cells}
        for function in gc.get_referrers(*codes) if codes else ():
            if isinstance(function, FunctionType) and (code := function.__code__) in codes:
                for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                    if (code, name) in cells and id(_contents(cell)) in self._enclosed[code]:
                        yield name, partial(_contents, cell)


def _is_subscript(instruction: dis.Instruction) -> bool:
    return instruction.opname == "BINARY_SUBSCR" or (instruction.opname, instruction.argrepr) == ("BINARY_OP", "[]")


def _is_whole_text(instructions: list[dis.Instruction]) -> bool:
    """Whether they load a text as an argument by itself: the call follows, after at most a constant default."""
    first, *rest = instructions
    after = [own.opname for own in rest[:2] if own.opname not in ("LOAD_CONST", "LOAD_SMALL_INT")]
    return first.opname == "LOAD_CONST" and isinstance(first.argval, str) and any("CALL" in own for own in after[:1])


def _use(following: list[dis.Instruction]) -> Use:
    """Returns what these instructions do with the value that was loaded before them."""
    if len(following) < 2:
        return ANY
    first, second = following[:2]
    if first.opname == "LOAD_CONST" and _is_subscript(second):
        return Use("key", first.argval)
    if first.opname not in ATTRIBUTES:
        # As in `getattr(value, "name", default)`.
        return Use("argument", first.argval) if _is_whole_text(following) else ANY
    if first.argval == "get" and _is_whole_text(following[1:]):
        return Use("key", second.argval)
    return Use("attribute", first.argval)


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


def _state(value: Any) -> Any:
    """Returns a copy of the contents of an array, a generator or a collection of plain values, or else `None`."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return pickle.dumps(value)
    if isinstance(value, set):
        return set(value)
    return list(value) if isinstance(value, SEQUENCES) and set(map(type, value)) <= PLAIN else None


def _matcher(value: Any) -> Callable[[Any], bool]:
    """Returns a test of whether a later value is the same, apart from its own parts."""
    if isinstance(value, torch.Tensor):
        return partial(is_still, value.detach().clone())
    if (held := _state(value)) is not None:
        return lambda now: type(now) is type(value) and _state(now) == held
    if not isinstance(value, list | tuple | Mapping) and (text := as_constant(value)):
        return lambda now: now is value or as_constant(now) == text
    return partial(is_, value)


class Guards:
    def __init__(self, model: torch.nn.Module, reads: Reads) -> None:
        self._keys, self._uses, modules = reads.keys(), reads.uses(), modules_in(model)
        self._checks: list[tuple[str, Callable[[], Any], Callable[[Any], bool]]] = []
        self._modules = {id(module) for _, module in modules}
        self._seen: set[tuple[int, str | None]] = set()
        for name, read in reads.variables():
            self._watch(name, name, read, DEEPEST)
        for kind in {type(module) for _, module in modules}:
            self._watch_parts(kind.__name__, None, kind, DEEPEST)
        own_to_torch = vars(torch.nn.Module()).keys()
        for path, module in modules:
            for key in self._keys & vars(module).keys() - own_to_torch:
                name, value = f"{path}.{key}".lstrip("."), vars(module)[key]
                # `Settings` watches these attributes themselves, and the items of lists and tuples.
                if isinstance(value, list | tuple) or _state(value) is None:
                    self._watch_parts(name, key, value, DEEPEST)
                else:
                    self._watch(name, key, partial(vars(module).get, key), DEEPEST)

    def _watch(self, name: str, key: str | None, read: Callable[[], Any], depth: int) -> None:
        """`key` is the variable, attribute or key that the user's lines reach the value by, if that is known."""
        if not (isinstance(value := read(), torch.nn.Parameter) and value.requires_grad):
            self._checks.append((name, read, _matcher(value)))
            self._watch_parts(name, key, value, depth - 1)

    def _watch_parts(self, name: str, key: str | None, value: Any, depth: int) -> None:
        if depth and id(value) not in self._modules and (id(value), key) not in self._seen and _state(value) is None:
            self._seen.add((id(value), key))
            uses = self._uses.get(key, {ANY}) if key else {ANY}
            if (named := _named_items(value, uses)) is not None:
                for own, read in named.items():
                    self._watch(f"{name}.{own}", own if isinstance(own, str) else None, read, depth)
                return
            for own, read in _all_items(value):
                self._watch(f"{name}.{own}", None, read, depth)
            for own, is_named in self._attributes(value, uses).items():
                self._watch(f"{name}.{own}", own if is_named else None, partial(_attribute, value, own), depth)

    def _attributes(self, value: Any, uses: set[Use]) -> dict[str, bool]:
        """Returns the attributes that may be read, and for each whether the lines can only do so by its name."""
        if _is_a_librarys(value) or is_data(value):
            return {}
        present = {key: part for key in self._keys if (part := _attribute(value, key)) is not ABSENT}
        found = dict.fromkeys((key for key, part in present.items() if not hasattr(type(part), "__get__")), True)
        if REFLECTION.isdisjoint(self._uses) or callable(value) or not hasattr(value, "__dict__"):
            return found
        if not uses.isdisjoint({ANY, Use("attribute", "__dict__")}):
            found |= dict.fromkeys(vars(value), False)
        # `getattr` takes a default for an attribute that may be set later.
        return found | {own.name: False for own in uses if own.kind == "argument" and own.name not in present}

    def changed(self) -> str | None:
        """Returns the name of something that has changed."""
        return next((name for name, read, matches in self._checks if not matches(read())), None)

    def written_by(self, work: Callable[[], Any]) -> str | None:
        """Returns the name of something that `work` changes, or replaces with an equal tensor."""
        tensors = [(name, read, own) for name, read, _ in self._checks if isinstance(own := read(), torch.Tensor)]
        work()
        return self.changed() or next((name for name, read, own in tensors if read() is not own), None)


def _named_items(value: Any, uses: set[Use]) -> dict[Any, Callable[[], Any]] | None:
    """Returns the items that are read of a dictionary or a `Data`, or `None` unless the lines spell out all of them."""
    if is_data(value) and not hasattr(type(value), "node_types"):
        store = value.stores[0]
    elif isinstance(value, Mapping):
        store = value
    else:
        return None
    # Many configuration classes are dictionaries that offer their items as attributes.
    are_items = (
        own.kind == "key" or (own.kind == "attribute" and own.name in store and not hasattr(type(store), own.name))
        for own in uses
    )
    return {own.name: partial(store.get, own.name, ABSENT) for own in uses} if all(are_items) else None


def _all_items(value: Any) -> Iterator[tuple[Any, Callable[[], Any]]]:
    """Yields the name of each part that is no plain attribute, and a function that reads it."""
    if is_data(value):
        yield "types", lambda: len(value.stores)
        yield from (item for store in value.stores for item in _all_items(store._mapping))
    elif isinstance(value, torch.nn.Module):
        for parts in (value._buffers, value._parameters, value._modules):
            yield from _all_items(parts)
        yield from ((key, partial(vars(value).get, key)) for key, own in vars(value).items() if type(own) in PLAIN)
    elif isinstance(value, Mapping):
        yield "length", partial(len, value)
        yield from ((key, partial(value.get, key, ABSENT)) for key in value)
    elif isinstance(value, SEQUENCES):
        yield "length", partial(len, value)
        yield from ((at, partial(value.__getitem__, at)) for at in range(len(value)))
    elif type(value) in BOUND:
        yield from ((key, partial(getattr, value, key)) for key in BOUND[type(value)])


def _is_a_librarys(value: Any) -> bool:
    """Whether it is a module of a library, or a value whose attributes `_matcher` has compared."""
    if isinstance(value, ModuleType):
        return not _is_users(getattr(value, "__file__", None) or "<frozen")
    return isinstance(value, torch.Tensor | np.ndarray) or as_constant(value) is not None
