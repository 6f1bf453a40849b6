"""The exported weights: their names, and which of the model's tensors each is."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import torch

from .._state import Entry, positions
from .._values import Array
from .origins import Origins
from .symbols import require


class Prefix(str):
    """The prefix of a layer's weights. It also holds their full names."""

    names: list[str]


@dataclass
class Weight:
    values: Array
    #: The model's name for the tensor that this weight is, or is a view of. A constant has none.
    source: str | None = None
    view: Any = None

    def is_same(self, other: "Weight") -> bool:
        return (self.source, self.view) == (other.source, other.view) and np.array_equal(self.values, other.values)


def _values(tensor: torch.Tensor) -> Array:
    """Returns a copy, since the model may yet change a constant in place."""
    values: Array = tensor.detach().float().numpy().copy()
    return values


def _as_view(elements: Array) -> Any:
    """Returns the offset, the shape and the strides that pick `elements`, or `None` if none do."""
    offset = int(elements.flat[0])
    strides = [
        int(elements.take(1, axis).flat[0]) - offset if size > 1 else 0 for axis, size in enumerate(elements.shape)
    ]
    view: list[Any] = [offset, list(elements.shape), strides]
    return view if np.array_equal(positions(*view), elements) else None


class Weights:
    def __init__(self, model: torch.nn.Module) -> None:
        self.state = {
            name: tensor
            for name, tensor in model.state_dict(keep_vars=True).items()
            if isinstance(tensor, torch.Tensor) and not torch.nn.parameter.is_lazy(tensor)
            # A sparse matrix is a constant, of which layers store the entries.
            if tensor.layout == torch.strided
        }
        self.paths = {id(tensor): name for name, tensor in reversed(self.state.items())}
        self.origins = Origins()
        self.stored: dict[str, Weight] = {}
        #: Training moves running statistics before their layer is written.
        self._buffers = {id(tensor): tensor.clone() for tensor in model.buffers() if id(tensor) in self.paths}
        self._versions = {id(tensor): tensor._version for tensor in self.state.values()}
        #: The buffers that wgnn's training updates too, by `id`.
        self.statistics: set[int] = set()
        #: The weights whose values do not count: second names of others, and under `compile` uninitialised ones.
        self.copies: set[str] = set()

    def _weight(self, tensor: torch.Tensor) -> Weight:
        path = self.paths.get(id(tensor))
        if path and id(tensor) in self.statistics:
            return Weight(_values(self._buffers[id(tensor)]), path)
        if path or not tensor.requires_grad:
            return Weight(_values(tensor), path)
        found = self.origins.elements(tensor)
        require(found and id(found[0]) in self.paths, "its weights are computed from parameters")
        assert found is not None
        parameter, elements = found
        is_whole = np.array_equal(elements, np.arange(parameter.numel()).reshape(parameter.shape))
        view = None if is_whole else _as_view(elements)
        require(is_whole or view, "its weights are picked from a parameter unevenly")
        return Weight(_values(tensor), self.paths[id(parameter)], view)

    def can_store(self, tensor: torch.Tensor) -> bool:
        """Whether `tensor` can be a layer's weight: a constant, a parameter or a view of one."""
        if not tensor.requires_grad or tensor.is_leaf:
            return True
        found = self.origins.elements(tensor)
        return found is not None and _as_view(found[1]) is not None

    def are_siblings(self, tensors: Mapping[str, torch.Tensor]) -> bool:
        """Whether the model has all of `tensors` in one module, under the same names."""
        places = {key: self.paths.get(id(tensor), ".").rpartition(".") for key, tensor in tensors.items()}
        return all(key == place[2] for key, place in places.items()) and len({own[0] for own in places.values()}) == 1

    def store(self, tensors: Mapping[str, torch.Tensor | None], prefix: str | None, module: str) -> Prefix:
        weights = {key: self._weight(own) for key, own in tensors.items() if own is not None}
        require(all(np.isfinite(own.values).all() for own in weights.values()), "its weights are not all finite")
        key, first = next(iter(weights.items()), ("", None))
        if prefix is None and first and first.source:
            prefix = f"{first.source}:part" if first.view else first.source.removesuffix(f".{key}")
        wanted = prefix or f"{module}:constant"
        for number in count():
            found = Prefix(f"{wanted}:{number}" if number else wanted)
            named = {f"{found}.{key}".removesuffix("."): own for key, own in weights.items()}
            if all(self.stored.get(name, own).is_same(own) for name, own in named.items()):
                break
        self.stored |= named
        found.names = list(named)
        return found

    def changed(self) -> list[str]:
        """Returns the names of the model's tensors that the run has changed, other than running statistics."""
        return [
            name
            for name, tensor in self.state.items()
            if id(tensor) not in self.statistics
            and (
                tensor._version != self._versions[id(tensor)]
                or not np.array_equal(_values(self._buffers.get(id(tensor), tensor)), _values(tensor), equal_nan=True)
            )
        ]

    def is_fixed(self, name: str) -> bool:
        source = self.state.get(self.stored[name].source or "")
        return source is None or not (source.requires_grad or id(source) in self.statistics)

    def entries(self, names: Iterable[str], may_overlap: bool) -> tuple[dict[str, Entry], dict[str, Array]]:
        """Returns the `state_dict` in terms of the weights `names`, and the further weights that are needed to complete
        it. Two weights `may_overlap` in one tensor if torch keeps that tensor.
        """
        parts: dict[str | None, list[tuple[str, Any]]] = {}
        for name in names:
            if name not in self.copies:
                parts.setdefault(self.stored[name].source, []).append((name, self.stored[name].view))
        entries, further = {}, {}
        for name, tensor in self.state.items():
            first = self.paths[id(tensor)]
            own, uses = parts.setdefault(first, []), np.zeros(tensor.numel(), np.int32)
            for _, view in own if name == first else []:
                np.add.at(uses, positions(*view).flatten(), 1) if view else np.add(uses, 1, out=uses)
            if name == first and (uses > 1).any() and not may_overlap and not self.is_fixed(own[0][0]):
                require(False, f"`{name}` is used in two forms, which would be learned apart")
            if name == first and not uses.all():
                # Nothing reads these values, and a model's file holds only finite ones.
                values = _values(self._buffers.get(id(tensor), tensor).float().nan_to_num(0, 0, 0))
                rest = f"{name}:rest" if own or name in self.stored and self.stored[name].source != name else name
                further[rest] = values
                own.insert(0, (rest, None))
            dtype = str(tensor.dtype).removeprefix("torch.")
            entries[name] = Entry(list(tensor.shape), dtype, own, tensor.requires_grad and name == first)
        return entries, further
