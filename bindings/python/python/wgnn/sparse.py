"""The sparse kernels on their own. Sparse matrices are SciPy's or torch's, and sparse results are SciPy's.

Entries that a matrix repeats are summed first, as SciPy does.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._devices import open_device
from ._errors import InputError
from ._values import as_array, is_sparse, is_tensor

__all__ = ["edge_softmax", "sddmm", "spmm"]


def spmm(
    a: Any, x: Any, reduce: Literal["sum", "mean", "max", "min"] = "sum", *, device: str | int = "auto"
) -> NDArray[np.float32]:
    """Returns `a @ x`, with each row's terms combined by `reduce`. An empty row yields zeros."""
    dense = as_array(x, "x")
    product = _uploaded(_rows(a), device).spmm(_matrix(dense[:, None] if dense.ndim == 1 else dense, "x"), reduce)
    return product[:, 0] if dense.ndim == 1 else product


def sddmm(pattern: Any, left: Any, right: Any, *, device: str | int = "auto") -> Any:
    """Returns `left @ right.T` at the stored entries of `pattern`, whose own values are not used."""
    rows = _rows(pattern)
    rows.data = _uploaded(rows, device).sddmm(_matrix(left, "left"), _matrix(right, "right"))
    return rows


def edge_softmax(scores: Any, *, device: str | int = "auto") -> Any:
    """Returns the softmax of each row's stored entries."""
    rows = _rows(scores)
    rows.data = _uploaded(rows, device).edge_softmax()
    return rows


def _matrix(value: Any, name: str) -> NDArray[np.float32]:
    array = as_array(value, name)
    if array.ndim != 2:
        raise InputError(f"{name}: expected two dimensions, found the shape {array.shape}")
    return array.astype(np.float32, copy=False)


def _rows(matrix: Any) -> Any:
    """Returns a copy in CSR form, sorted and without repeats."""
    if not is_sparse(matrix) or len(matrix.shape) != 2:
        raise InputError(f"expected a sparse matrix of SciPy's or torch's, found {type(matrix).__name__}")
    if is_tensor(matrix) and matrix.dense_dim():
        raise InputError("expected a matrix that is sparse in both dimensions, found a hybrid tensor")
    from scipy.sparse import csr_array

    if is_tensor(matrix):
        entries = matrix.detach().to_sparse_coo().coalesce()
        values, places = (
            as_array(entries.values(), "the sparse matrix"),
            as_array(entries.indices(), "the sparse matrix"),
        )
        return csr_array((values, tuple(places)), shape=tuple(matrix.shape))
    rows = csr_array(matrix, copy=True)
    rows.sum_duplicates()
    return rows


def _uploaded(rows: Any, device: str | int) -> _native.Sparse:
    if max(*rows.shape, rows.nnz) >= 2**31:
        raise InputError(f"the sparse matrix is too large: {rows.shape}, with {rows.nnz} entries")
    values = as_array(rows.data, "the sparse matrix").astype(np.float32, copy=False)
    return _native.Sparse(
        open_device(device), rows.shape, rows.indptr.astype(np.uint32), rows.indices.astype(np.uint32), values
    )
