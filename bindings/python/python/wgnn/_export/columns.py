"""Operations that only move values within rows: reshaping, slicing, joining and repeating.

None needs a rule of its own. The call is made again on tensors that hold each element's row and column, and the
result says where every column came from.
"""

import math
from typing import Any

import numpy as np
import torch

from .symbols import ALL, Index, Matrix, Symbol, Unsupported, require
from .tracer import Call, handles, tensors_in

RESHAPES = ("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as")
EXPANSIONS = ("expand", "expand_as", "broadcast_to", "repeat")
OTHERS = (
    *(
        "repeat_interleave",
        "tile",
        "permute",
        "transpose",
        "t",
        "T",
        "mT",
        "movedim",
        "swapaxes",
        "narrow",
        "select",
        "roll",
    ),
    *("cat", "concat", "concatenate", "hstack", "column_stack", "split", "split_with_sizes", "chunk", "tensor_split"),
)
#: These calls take their second argument only for its shape.
BY_EXAMPLE = ("view_as", "reshape_as", "expand_as")


def width_of(tensor: torch.Tensor, axis: int | None) -> int:
    return math.prod(size for dimension, size in enumerate(tensor.shape) if dimension != axis)


@handles(*RESHAPES, *EXPANSIONS)
def _reshape(call: Call, x: torch.Tensor, *_: Any, **__: Any) -> Any:
    symbol, result = call.symbol(x), call.result
    if symbol is None:
        return None
    require(result.dtype == x.dtype, "it reads the bits as another type")
    if isinstance(symbol, Index):
        # Row numbers are spread over a row's columns for `scatter` and `gather`, which check the rest.
        require(call.name != "repeat" or result.size(0) == x.size(0), "it repeats node numbers")
        return symbol
    matrix = call.matrix(x)
    if (
        call.name in RESHAPES
        and matrix.axis == 0
        and result.shape[:1] == x.shape[:1]
        and (len(x) != 1 or call.name != "squeeze")
    ):
        return matrix
    return rearranged(call, [x])


@handles(*OTHERS)
def _rearrange(call: Call, first: Any, *_: Any, **__: Any) -> Any:
    if call.name in ("split", "tensor_split"):
        dimension = call.kwargs.get("dim", call.args[2] if len(call.args) > 2 else 0)
        require(dimension % first.ndim != call.matrix(first).axis, f"it splits {call.matrix(first).rows}")
    return rearranged(call, tensors_in(first))


def require_every_row(x: torch.Tensor, key: Any, matrix: Matrix) -> None:
    """Refuses a slice such as `x[:1000]`, which takes every row of a small example but not of a larger graph."""
    if matrix.axis is None:
        return
    parts = [part for part in (key if isinstance(key, tuple) else (key,)) if part is not None]
    spans = [part.ndim if getattr(part, "dtype", None) == torch.bool else int(part is not ...) for part in parts]
    dimension, count = 0, x.size(matrix.axis)
    for part, span in zip(parts, spans, strict=True):
        if dimension == matrix.axis and isinstance(part, slice):
            require(
                (part.start or 0) >= -count and (part.stop or 0) <= count,
                f"on a larger graph it would select among {matrix.rows}",
            )
        dimension += x.ndim - sum(spans) if part is ... else span


def rearranged(call: Call, inputs: list[torch.Tensor]) -> list[Symbol]:
    """Returns a symbol for each result of a call that takes its values from `inputs`."""
    others = [tensor for tensor in tensors_in([call.args, call.kwargs]) if not any(tensor is x for x in inputs)]
    require(
        call.name in BY_EXAMPLE or not call.tracer.symbols_in(others), "it indexes by values that depend on the graph"
    )
    leader = next(x for x in inputs if call.symbol(x) is not None)
    rows, axis = call.matrix(leader).rows, call.matrix(leader).axis
    matrices = [call.matrix(x) if axis is None else call.with_rows(x, rows, axis) for x in inputs]
    require(all(matrix.rows == rows for matrix in matrices), "it joins values that have different rows")
    count, total = 1 if axis is None else leader.size(axis), sum(matrix.width for matrix in matrices)
    require(count > 0, f"the example has no {rows}")

    probes, first, source_width = {}, 0, 0
    for x, matrix in zip(inputs, matrices, strict=True):
        require(axis is None or x.size(axis) == count, "it joins values that have different rows")
        places = torch.arange(count)[:, None] * total + first + torch.arange(matrix.width)
        probes[id(x)] = (
            places.reshape(x.shape)
            if axis is None
            else places.reshape(x.movedim(axis, 0).shape).movedim(0, axis).contiguous()
        )
        first += matrix.width
    columns = []
    for matrix in matrices:
        columns.append(matrix.columns + source_width)
        source_width += sum(width for _, width in matrix.sources)
    joined = Matrix(rows, axis, sum((matrix.sources for matrix in matrices), ()), np.concatenate(columns))
    return [_read(call, probe, joined, count) for probe in tensors_in(call.again(lambda x: probes.get(id(x), x)))]


def _read(call: Call, probe: torch.Tensor, joined: Matrix, count: int) -> Symbol:
    if not probe.numel():
        return call.tracer.unexportable(f"`{call.name}`", "its result is empty")
    if joined.rows == ALL:
        return joined.choose(probe, None)
    # With one row, any dimension of that size could be the rows', so the input's row axis is tried first.
    for axis in sorted(range(probe.ndim), key=lambda axis: axis != joined.axis):
        if probe.size(axis) == count and (
            call.name != "squeeze"
            or count != 1
            or probe.ndim == call.args[0].ndim - 1
            and _squeezes_columns(call, joined)
        ):
            table = probe.movedim(axis, 0).reshape(count, -1)
            if table[0].max() < joined.width and torch.equal(
                table, table[:1] + torch.arange(count)[:, None] * joined.width
            ):
                return joined.choose(table[0], axis)
    if count == 1 and (call.name == "squeeze" or joined.axis is None):
        return joined.choose(probe, None)
    raise Unsupported(f"it selects, moves or mixes {joined.rows}; only an edge's end or `batch` can index them")


def _squeezes_columns(call: Call, joined: Matrix) -> bool:
    dimension = call.kwargs.get("dim", call.args[1] if len(call.args) > 1 else None)
    return isinstance(dimension, int) and dimension % call.args[0].ndim != joined.axis


@handles("pad")
def _pad(
    call: Call, x: torch.Tensor, pad: list[int], mode: str = "constant", value: float | None = None
) -> Symbol | None:
    require(
        mode == "constant" and len(pad) == 2 and min(pad) >= 0, "only constants beside the last dimension can be added"
    )
    left, right = ([x.new_full((*x.shape[:-1], size), value or 0)] if size else [] for size in pad)
    return call.composed(lambda: torch.cat([*left, x, *right], dim=-1))
