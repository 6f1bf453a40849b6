"""NumPy, SciPy, torch and PyG values as named arrays, without importing the last three."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import MemberDescriptorType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import InputError

Array = NDArray[Any]


def is_tensor(value: Any) -> bool:
    return hasattr(type(value), "requires_grad") and hasattr(type(value), "layout")


def is_data(value: Any) -> bool:
    """Whether `value` is PyG's `Data`, `HeteroData` or a batch of either."""
    return hasattr(type(value), "node_stores")


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr") or (is_tensor(value) and "sparse" in str(value.layout))


def unlisted(value: Any) -> Any:
    """Returns the object in a list of one, which is how some packages take a graph, or else `value`."""
    return value[0] if type(value) in (list, tuple) and len(value) == 1 and attributes_of(value[0]) else value


def attributes_of(value: Any) -> dict[str, Any]:
    """Returns the attributes of a dataclass or another plain object that holds arrays, and none of any other value."""
    value = unlisted(value)
    if is_tensor(value) or is_sparse(value) or is_data(value) or callable(value) or isinstance(value, SparseParts):
        return {}
    if isinstance(value, Mapping | list | tuple | np.ndarray):
        return {}
    slots = [
        name
        for kind in type(value).__mro__
        for name, own in vars(kind).items()
        if isinstance(own, MemberDescriptorType) and not name.startswith("__")
    ]
    found = {name: getattr(value, name) for name in (*slots, *getattr(value, "__dict__", ())) if hasattr(value, name)}
    has_arrays = any(
        is_tensor(own) or isinstance(own, np.ndarray | SparseParts) or holds_tensors("", own) for own in found.values()
    )
    return found if has_arrays else {}


def has_attributes(value: Any) -> bool:
    """Whether `value` may hold more than a model reads."""
    return is_data(value) or bool(attributes_of(value))


@dataclass
class SparseParts:
    """A sparse `adj_t` as inputs: its edges, their values, and its size."""

    #: The entries' columns above their rows, which are the sources and the targets of the edges.
    edges: Any
    values: Any
    size: Any
    #: `sparse_coo`, `sparse_csr` or `sparse_csc`, or `coalesced`.
    layout: str
    #: Whether its size is the graph's number of nodes.
    is_square: bool

    @staticmethod
    def of(matrix: Any, is_square: bool) -> "SparseParts":
        """Takes a torch tensor or a SciPy matrix, and keeps the order of its entries."""
        if is_tensor(matrix):
            layout, entries = str(matrix.layout).removeprefix("torch."), matrix.detach().to_sparse_coo()
            edges, values = entries._indices().flip(0), entries._values()
            if layout == "sparse_csc":
                order = (edges[0] * matrix.size(0) + edges[1]).argsort()
                edges, values = edges[:, order], values[order]
            layout = "coalesced" if layout == "sparse_coo" and matrix.is_coalesced() else layout
        else:
            layout, entries = f"sparse_{matrix.format}", matrix.tocoo()
            edges, values = np.stack([entries.col, entries.row]), entries.data
        return SparseParts(edges, values, tuple(matrix.shape[:2]), layout, is_square)

    def named(self, name: str) -> dict[str, Any]:
        root, dot, kind = name.partition(".")
        size = {"num_nodes": self.size[0]} if self.is_square else {f"{root}_size{dot}{kind}": self.size}
        return {name: self.edges, f"{root}_values{dot}{kind}": self.values, **size}


def as_array(value: Any, name: str, keeps_doubles: bool = False) -> Array:
    """Converts to a row-major array of float32 or int64. With `keeps_doubles`, wider floats become float64."""
    if is_tensor(value):
        if not value.is_cpu:
            raise InputError(f"{name}: expected a tensor on the CPU, found one on {value.device}; call .cpu()")
        dense = value.detach().to_dense() if is_sparse(value) else value.detach()
        value = (dense.float() if dense.is_floating_point() and dense.element_size() < 4 else dense).numpy()
    try:
        array = np.asarray(value.toarray() if is_sparse(value) else value)
    except ValueError as cause:
        raise InputError(f"{name}: expected an array: {cause}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name}: expected real numbers, found {type(value).__name__} of {array.dtype}")
    floats = np.float64 if keeps_doubles and array.itemsize > 4 else np.float32
    return np.asarray(array, dtype=floats if array.dtype.kind == "f" else np.int64, order="C")


def as_field(value: Any, name: str) -> Array:
    """Converts to an array with each row's values flattened, however many dimensions they have."""
    if is_sparse(value) and name.split(".")[0].endswith("_index"):
        raise InputError(f"{name}: expected a 2 × E array, sources above targets, found a sparse matrix")
    # The library checks that rounding keeps the differences between an input's values. Labels need no such check.
    array = as_array(value, name, keeps_doubles=root_of(name) != "y")
    return array.reshape(len(array), math.prod(array.shape[1:])) if array.ndim > 2 else array


def as_rows(value: Any, name: str, count: Callable[[], int]) -> Array:
    """Returns row numbers. `value` may also be a mask of `count()` entries."""
    array = as_array(value, name)
    if str(value.dtype if is_tensor(value) else np.asarray(value).dtype).endswith("bool") and array.ndim == 1:
        if len(array) != (expected := count()):
            raise InputError(f"{name}: expected a mask of {expected} entries, one per node, found {len(array)}")
        array = np.flatnonzero(array)
    if array.ndim != 1 or (array.size and (array.dtype.kind == "f" or array.min() < 0 or array.max() >= 2**32)):
        raise InputError(f"{name}: expected row numbers from 0 up, or a mask, in one dimension")
    return array.astype(np.uint32)


def as_pairs(value: Any, name: str) -> NDArray[np.uint32]:
    """Returns a 2 × E list of edges as E × 2 node numbers."""
    array = as_array(value, name)
    is_whole = not array.size or (array.dtype.kind != "f" and array.min() >= 0 and array.max() < 2**32)
    if array.ndim != 2 or len(array) != 2 or not is_whole:
        raise InputError(f"{name}: expected node numbers from 0 up in the shape 2 × E, found the shape {array.shape}")
    return array.T.astype(np.uint32)


def typed_name(name: str, kind: Any) -> str:
    """Returns `x.paper` for a node type, and `edge_index.paper.cites.paper` for an edge type."""
    return name if kind is None else ".".join([name, *(kind if isinstance(kind, tuple) else [str(kind)])])


def item_name(name: str, position: int) -> str:
    """Returns `xs[0]` for an item of a list or tuple, before any type."""
    base, dot, kind = name.partition(".")
    return f"{base}[{position}]{dot}{kind}"


def whole_of(name: str) -> str:
    """Returns the name of the list or tuple that an item is in. Any other name is returned unchanged."""
    return re.sub(r"^([^.[]*)(\[\d+\])+", r"\1", name) if "[" in name else name


def root_of(name: str) -> str:
    """Returns `name` without its type or position."""
    return whole_of(name).split(".")[0]


def holds_tensors(_: str, value: Any) -> bool:
    return isinstance(value, list | tuple) and any(
        is_tensor(item) or isinstance(item, SparseParts) or holds_tensors(_, item) for item in value
    )


def _set_attribute(name: str, owner: Any, new: Any) -> None:
    # A dataclass may be frozen.
    object.__setattr__(unlisted(owner), name, new)


def parts_of(name: str, value: Any) -> list[tuple[str, Any, Callable[[Any, Any], None] | None]]:
    """Returns an argument's parts, each with its name and a function that replaces it in a copy of the argument."""

    def in_store(kind: Any, key: str) -> Callable[[Any, Any], None]:
        return lambda data, new: (data if kind is None else data[kind]).__setitem__(key, new)

    def under(kind: Any) -> Callable[[Any, Any], None]:
        return lambda parts, new: parts.__setitem__(kind, new)

    if is_data(value):
        stores = [(getattr(store, "_key", None), store) for store in value.stores]
        return [
            (typed_name(key, kind), part, in_store(kind, key)) for kind, store in stores for key, part in store.items()
        ]
    if isinstance(value, Mapping):
        return [(typed_name(name.removesuffix("_dict"), kind), part, under(kind)) for kind, part in value.items()]
    if attributes := attributes_of(value):
        return [(key, part, partial(_set_attribute, key)) for key, part in attributes.items()]
    return [(name, value, None)]


def flatten(
    arguments: Mapping[str, Any],
    has_items: Callable[[str, Any], bool] = holds_tensors,
    opened: Callable[[str, Any], Any] = lambda _, value: value,
) -> dict[str, Any]:
    """Returns every input by name. `has_items` tells a list of inputs from one that is an array, and `opened` turns a
    sparse matrix into its parts.
    """

    def items(name: str, value: Any) -> Iterator[tuple[str, Any]]:
        if has_items(name, value):
            for position, item in enumerate(value):
                yield from items(item_name(name, position), item)
        elif isinstance(value := opened(name, value), SparseParts):
            yield from value.named(name).items()
        elif value is not None:
            yield name, value

    flat: dict[str, Any] = {}
    for argument, value in arguments.items():
        for whole, part, _ in parts_of(argument, value):
            for name, item in items(whole, part):
                if flat.setdefault(name, item) is not item and not (name == "num_nodes" and flat[name] == item):
                    raise InputError(f"two inputs are named `{name}`; a model takes one graph")
    return flat
