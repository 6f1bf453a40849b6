"""The calls that take a tensor's size or values into Python, where it would become a constant of the exported model.

Sizes may go there, since `size_tracer` follows them. Values may not.
"""

from typing import Any

import torch

from .symbols import Index, Symbol, Unexportable

#: Calls that return a tensor's size.
MEASURES = {"size", "shape", "numel", "nelement", "nbytes", "len"}
#: Calls that make a constant of the first argument's shape or type.
LIKE = {"zeros_like", "ones_like", "empty_like", "full_like"}
NEW = {"new_zeros", "new_ones", "new_empty", "new_full", "new_tensor"}
#: Calls that do not read their first argument's values.
IGNORE_VALUES = {
    *(*MEASURES, *LIKE, *NEW, "dim", "ndim", "ndimension", "dtype", "device", "layout", "stride", "requires_grad"),
    *("grad_fn", "grad", "names", "element_size", "get_device", "repr", "format", "hash", "_version", "_base"),
    *("register_hook", "retain_grad", "data_ptr"),
}
AS_INTEGER = {"item", "int", "index"}
#: Calls that take the tensor's values out of torch.
ESCAPES = {
    *AS_INTEGER,
    "storage",
    "untyped_storage",
    "is_same_size",
    "bool",
    "float",
    "tolist",
    "numpy",
    "array",
    "is_nonzero",
    "equal",
    "allclose",
    "contains",
    "_nnz",
}

#: Calls that take sizes, which may be tensors: from their first argument on, or from their second.
FACTORIES = {"zeros", "ones", "empty", "full"}
SIZED = {*FACTORIES, *NEW, "expand", "repeat", "tile", "view", "reshape"}
#: The steps from `batch` to the number of graphs.
COUNTING = {"max", "amax", "getitem", "add", "radd", "unique", "unique_consecutive", "to", "cpu", "long", "detach"}
#: Calls whose result has a length that may depend on values.
SELECTING = {
    *("nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "repeat_interleave", "arange"),
    *("bincount", "one_hot", "scatter", "add_self_loops", "add_remaining_self_loops"),
}

ADVICE = "pass the number of nodes, such as x.size(0), as `num_nodes`, `dim_size` or `minlength`"


def ignores_values(name: str) -> bool:
    return name in IGNORE_VALUES or (name.startswith("is_") and name not in ESCAPES)


def is_size(symbol: Symbol | None) -> bool:
    return isinstance(symbol, Unexportable) and symbol.is_size


def counts_graphs(name: str, given: list[Symbol]) -> bool:
    return name in COUNTING and all(
        is_size(symbol) or (isinstance(symbol, Index) and symbol.is_batch) for symbol in given
    )


def is_selection(symbol: Symbol | None) -> bool:
    return isinstance(symbol, Unexportable) and symbol.is_selection and not symbol.is_size


def selects(name: str, args: tuple[Any, ...], keys: list[torch.Tensor]) -> bool:
    """`keys` are the tensors after the first argument that depend on the graph."""
    by_values = name == "getitem" and any(key.dtype == torch.bool or key.ndim == 0 for key in keys)
    return by_values or name in SELECTING or name in FACTORIES | NEW or (name == "where" and len(args) == 1)
