"""What `forward` returns, as tensors in tuples and dictionaries, and the way back to its own types."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map
from torch_geometric.data import Data, HeteroData

from .._errors import ExportError
from .._values import is_data, typed_name
from .sizes import Size

#: Takes a result as tensors, and the `Data` that the call was given, if any.
Restore = Callable[[Any, Any], Any]


class Attributes(dict[str, Any]):
    """What `forward` has set in a `Data` that it returns, by names such as `x` and `x.paper`."""

    def __init__(self, changes: Mapping[tuple[Any, str], Any], made_as: type | None) -> None:
        super().__init__({typed_name(key, kind): own for (kind, key), own in changes.items()})
        #: For each name, its node or edge type and its key.
        self.places = dict(zip(self, changes, strict=True))
        #: The class of a new `Data`, or `None` for the argument of `forward`.
        self.made_as = made_as


def _held(data: Any) -> dict[tuple[Any, str], Any]:
    # Reading the mapping itself does not count as a use of the attribute.
    return {(store._key, key): own for store in data.stores for key, own in store._mapping.items()}


def with_attributes(call: Callable[[], Any], argument: Any) -> Any:
    """Returns the result of `call`, with `Attributes` for each `Data`. `argument` is the one it takes, or `None`."""
    before = {} if argument is None else _held(argument)
    versions = {at: own._version for at, own in before.items() if torch.is_tensor(own) and not own.is_inference()}

    def attributes(data: Any) -> Attributes:
        after = _held(data)
        if data is argument:
            same = {at for at, own in before.items() if after.get(at) is own}
            same -= {at for at, version in versions.items() if before[at]._version != version}
            return Attributes({at: after.get(at) for at in before | after if at not in same}, None)
        if type(data) not in (Data, HeteroData):
            raise ExportError(
                "`forward` returns a copy of its argument, or a batch or a graph of another class; "
                "return the argument itself, or a new `Data` or `HeteroData`"
            )
        return Attributes(after, type(data))

    result = call()
    if not any(map(is_data, tree_leaves(result))):
        return result
    return tree_map(lambda part: attributes(part) if is_data(part) else part, result)


def _as_data(
    made_as: type | None, places: Mapping[str, tuple[Any, str]], items: Mapping[str, Any], argument: Any
) -> Any:
    data = made_as() if made_as else copy.copy(argument)
    for name, (kind, key) in places.items():
        (data if kind is None else data[kind])[key] = items[name]
    return data


def _is_record(part: Any) -> bool:
    return is_dataclass(part) and not isinstance(part, type | Mapping)


def refuse_records(result: Any) -> None:
    """A file holds no Python class, so a session could not return what `forward` does."""
    if records := list(filter(_is_record, tree_leaves(result))):
        name = type(records[0]).__name__
        raise ExportError(f"`forward` returns a `{name}`, which a file cannot make; return its fields in a dictionary")


def as_tensors(part: Any) -> Any:
    """Returns a result with a dictionary for each dataclass, and a tensor for each number."""
    if isinstance(part, int | float):
        return torch.tensor(part)
    if isinstance(part, Mapping) or _is_record(part):
        return {key: as_tensors(inner) for key, inner in _items(part).items()}
    if isinstance(part, tuple | list):
        return getattr(part, "_make", tuple)(map(as_tensors, part))
    return part


def _items(part: Any) -> Mapping[Any, Any]:
    return part if isinstance(part, Mapping) else {name: getattr(part, name) for name in part.__dataclass_fields__}


def restorer_of(part: Any) -> Restore:
    """Returns the inverse of `as_tensors` for results of this form. It holds none of the result's tensors."""
    kind = type(part)
    if isinstance(part, Size):
        return lambda tensor, _: tensor.item()
    if isinstance(part, int | float):
        return lambda *_: part
    if isinstance(part, Mapping) or _is_record(part):
        by_key, is_record = {key: restorer_of(inner) for key, inner in _items(part).items()}, is_dataclass(part)
        as_data = partial(_as_data, part.made_as, part.places) if isinstance(part, Attributes) else None

        def restored(given: Mapping[Any, Any], data: Any) -> Any:
            items = {key: by_key[key](inner, data) for key, inner in given.items()}
            if as_data:
                return as_data(items, data)
            return _record(kind, items) if is_record else items

        return restored
    if isinstance(part, tuple | list):
        # torch's own results, such as that of `max`, take a sequence.
        make, inner = getattr(kind, "_make", kind), [restorer_of(own) for own in part]
        return lambda given, data: make([restore(own, data) for restore, own in zip(inner, given, strict=True)])
    return lambda given, _: given


def _record(kind: Any, items: Mapping[str, Any]) -> Any:
    """`__post_init__` has been traced already, and must not change the fields again."""
    if issubclass(kind, Mapping):
        return kind(**items)
    record = object.__new__(kind)
    for name, value in items.items():
        object.__setattr__(record, name, value)
    return record
