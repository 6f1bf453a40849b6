"""What `forward` returns, as tensors in tuples and dictionaries, and the way back to its own types."""

from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from typing import Any

import torch

from .sizes import Size

Restore = Callable[[Any], Any]


def _is_record(part: Any) -> bool:
    return is_dataclass(part) and not isinstance(part, type | Mapping)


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
        return lambda tensor: tensor.item()
    if isinstance(part, int | float):
        return lambda _: part
    if isinstance(part, Mapping) or _is_record(part):
        by_key, is_record = {key: restorer_of(inner) for key, inner in _items(part).items()}, is_dataclass(part)

        def restored(given: Mapping[Any, Any]) -> Any:
            items = {key: by_key[key](inner) for key, inner in given.items()}
            return _record(kind, items) if is_record else items

        return restored
    if isinstance(part, tuple | list):
        # torch's own results, such as that of `max`, take a sequence.
        make, inner = getattr(kind, "_make", kind), [restorer_of(own) for own in part]
        return lambda given: make([restore(own) for restore, own in zip(inner, given, strict=True)])
    return lambda given: given


def _record(kind: Any, items: Mapping[str, Any]) -> Any:
    """`__post_init__` has been traced already, and must not change the fields again."""
    if issubclass(kind, Mapping):
        return kind(**items)
    record = object.__new__(kind)
    for name, value in items.items():
        object.__setattr__(record, name, value)
    return record
