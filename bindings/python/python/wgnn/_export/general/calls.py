"""Kinds of calls, by name, and of their results."""

from typing import Any

import torch

from .. import escapes

#: Calls that make a tensor, and read no values.
MAKERS = {*escapes.FACTORIES, *escapes.NEW, *escapes.LIKE, "arange", "eye", "tensor", "as_tensor"}
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne", "less", "less_equal", "greater", "greater_equal", "not_equal"}
#: Calls that return the tensor's values as they are.
COPIES = {"clone", "contiguous", "cpu", "requires_grad", "deepcopy", "detach", "data"}
#: Calls that return a number of tensors which may depend on a size.
PIECES = {"split", "chunk", "tensor_split", "vsplit", "hsplit", "unbind", "unsafe_split", "unsafe_chunk"}
SPARSE_PRODUCTS = ("matmul", "mm", "_sparse_mm", "spmm")


def is_whole(tensor: Any) -> bool:
    return isinstance(tensor, torch.Tensor) and not tensor.is_floating_point() and tensor.dtype != torch.bool
