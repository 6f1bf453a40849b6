"""Sparse matrices, as their lists of entries."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch_geometric.utils import scatter

from ..sized_constants import Lengths
from ..sizes import Size
from ..symbols import Composite, require
from .calls import COPIES, SPARSE_PRODUCTS
from .sorting import starts_of_runs
from .tracer import RULES, GeneralTracer, Rule


@dataclass(frozen=True, eq=False)
class Sparse(Composite):
    """Its tensors have symbols, and list the entries in the order in which torch's own tensor stores them."""

    rows: torch.Tensor
    columns: torch.Tensor
    values: torch.Tensor
    size: tuple[Any, Any]
    #: What the entries are known to be sorted by, with no place twice.
    sorted_by: Literal["rows", "columns"] | None

    def lengths(self) -> Lengths:
        return {dim: own.tree for dim, own in enumerate(self.size) if isinstance(own, Size)}

    def transposed(self) -> "Sparse":
        other: Any = {"rows": "columns", "columns": "rows", None: None}[self.sorted_by]
        return Sparse(self.columns, self.rows, self.values, self.size[::-1], other)

    def coalesced(self) -> "Sparse":
        if self.sorted_by == "rows":
            return self
        first, groups = coalescing(self.rows, self.columns, self.size[1])
        values = scatter(self.values, groups, 0, first.size(0))
        return Sparse(self.rows[first], self.columns[first], values, self.size, "rows")

    def like(self, result: torch.Tensor) -> "Sparse":
        """Returns it in the order in which `result` has the same entries."""
        if result.layout == torch.sparse_csc:
            return self.transposed().coalesced().transposed()
        return self.coalesced() if result.layout == torch.sparse_csr or result.is_coalesced() else self


def coalescing(rows: torch.Tensor, columns: torch.Tensor, width: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns one entry for each distinct place, in the order of the places, and each entry's number among those."""
    keys, order = (rows * width + columns).sort(stable=True)
    is_first = starts_of_runs(keys)
    return order[is_first], (is_first.long().cumsum(0) - 1)[order.argsort(stable=True)]


def offsets_of(numbers: torch.Tensor, count: Any) -> torch.Tensor:
    """Returns where each number's run starts among the sorted `numbers`, and then their end."""
    return numbers.new_zeros(count + 1).index_add(0, numbers + 1, torch.ones_like(numbers)).cumsum(0)


def members_of(numbers: torch.Tensor, offsets: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Pairs each of `numbers` with each entry of its run. Returns the places of both."""
    starts, counts = offsets[numbers], offsets[numbers + 1] - offsets[numbers]
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(owners.size(0)) + (starts + counts - counts.cumsum(0))[owners]


def _opened(tracer: GeneralTracer, value: Any) -> Any:
    """Returns a sparse matrix as its entries, whether it is traced or the model's own. Other values stay."""
    symbol = tracer.symbol(value)
    if symbol is not None or getattr(value, "layout", torch.strided) == torch.strided:
        return symbol if isinstance(symbol, Sparse) else value
    require(not value.requires_grad, "its sparse matrix is learned; pass messages with its values as edge weights")
    require(value.ndim == value.sparse_dim() == 2, "only matrices can be sparse")
    entries = value.to_sparse_coo().coalesce()
    rows, columns = entries.indices()
    return Sparse(rows, columns, entries.values(), (value.size(0), value.size(1)), "rows")


def sparse_rule(*names: str) -> Callable[[Rule], Rule]:
    """Registers a function of sparse symbols, ahead of the rules for dense tensors. It runs under the tracer."""

    def register(function: Rule) -> Rule:
        def applied(tracer: GeneralTracer, *given: Any, **named: Any) -> Any:
            parts = [_opened(tracer, part) for part in given]
            is_made = any(own.layout != torch.strided for own in [tracer.call.result] if isinstance(own, torch.Tensor))
            if not is_made and not any(isinstance(part, Sparse) for part in parts):
                return NotImplemented
            call = tracer.call
            with tracer.tracing():
                result = function(call.name, *parts, **named)
                sorts = isinstance(result, Sparse) and call.name.startswith(("coalesce", "to_sparse"))
                return result.like(call.result) if sorts else result

        for name in names:
            RULES.setdefault(name, []).insert(0, applied)
        return function

    return register


@sparse_rule("sparse_coo_tensor")
def _of_entries(_: str, indices: Any, values: Any, size: Any = None, *, is_coalesced: Any = None, **__: Any) -> Sparse:
    require(indices.size(0) == 2, "only matrices can be sparse")
    size = [own.max().item() + 1 for own in indices] if size is None else size
    return Sparse(indices[0], indices[1], values, (size[0], size[1]), "rows" if is_coalesced else None)


@sparse_rule("sparse_csr_tensor", "sparse_csc_tensor")
def _of_runs(name: str, *given: Any, **named: Any) -> Sparse:
    names = ("crow_indices", "col_indices") if "csr" in name else ("ccol_indices", "row_indices")
    named |= dict(zip((*names, "values", "size"), given, strict=False))
    require("size" in named, "it needs its `size`")
    offsets, size = named[names[0]], tuple(named["size"][:2])[:: 1 if "csr" in name else -1]
    own = Sparse(torch.repeat_interleave(offsets.diff()), named[names[1]], named["values"], size, "rows")
    return own if "csr" in name else own.transposed()


@sparse_rule(
    "coalesce", "_coalesced", "to_sparse", "to_sparse_coo", "to_sparse_csr", "to_sparse_csc", *COPIES, "to", "float"
)
def _same(name: str, x: Any, *_: Any, **__: Any) -> Sparse:
    if not isinstance(x, Sparse):
        require(x.ndim == 2, "only matrices can be sparse")
        rows, columns = x.nonzero(as_tuple=True)
        return Sparse(rows, columns, x[rows, columns], (x.size(0), x.size(1)), "rows")
    return replace(x, values=x.values.detach()) if name in ("detach", "data") else x


@sparse_rule("t", "T", "mT", "transpose")
def _transposed(_: str, x: Sparse, *dims: int) -> Sparse:
    return x.transposed() if not dims or dims[0] != dims[1] else x


@sparse_rule("indices", "_indices", "values", "_values", "crow_indices", "col_indices", "ccol_indices", "row_indices")
def _part(name: str, x: Sparse) -> torch.Tensor:
    if name in ("crow_indices", "ccol_indices"):
        return offsets_of(x.rows, x.size[0]) if name == "crow_indices" else offsets_of(x.columns, x.size[1])
    parts = {"values": x.values, "col_indices": x.columns, "row_indices": x.rows}
    return parts[name.lstrip("_")] if name.lstrip("_") in parts else torch.stack([x.rows, x.columns])


@sparse_rule("to_dense")
def _dense(_: str, x: Sparse) -> torch.Tensor:
    return x.values.new_zeros(*x.size, *x.values.shape[1:]).index_put((x.rows, x.columns), x.values, accumulate=True)


@sparse_rule("index_select")
def _selected(_: str, x: Sparse, dim: int, index: torch.Tensor) -> Sparse:
    own = (x.transposed() if dim else x).coalesced()
    rows, entries = members_of(index, offsets_of(own.rows, own.size[0]))
    own = Sparse(rows, own.columns[entries], own.values[entries], (index.size(0), own.size[1]), "rows")
    # torch leaves the order of its entries open, so only the result's coalesced forms are right.
    return replace(own.transposed() if dim else own, sorted_by=None)


@sparse_rule(*SPARSE_PRODUCTS)
def _product(_: str, a: Any, b: Any, reduce: str = "sum") -> Any:
    if not isinstance(a, Sparse):
        return _product("", b.transposed(), a.transpose(0, 1)).transpose(0, 1)
    if not isinstance(b, Sparse):
        messages = b[a.columns] * a.values[(..., *[None] * (b.ndim - 1))]
        return scatter(messages, a.rows, 0, a.size[0], reduce.removeprefix("a"))
    b = b.coalesced()
    left, right = members_of(a.columns, offsets_of(b.rows, b.size[0]))
    return Sparse(
        a.rows[left], b.columns[right], a.values[left] * b.values[right], (a.size[0], b.size[1]), None
    ).coalesced()


@sparse_rule("linear")
def _linear(_: str, x: Sparse, weight: torch.Tensor, bias: Any = None) -> torch.Tensor:
    return _product("", x, weight.T) if bias is None else _product("", x, weight.T) + bias
