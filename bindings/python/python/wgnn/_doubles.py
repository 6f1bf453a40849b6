"""Checks whether float64 columns still differ from each other once they are rounded to float32.

The library checks each column by itself. That does not show that `end - start` is lost, where both hold Unix times.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ._errors import InputError
from ._values import Array

#: The largest share of a difference that rounding may change.
TOLERANCE = 1e-3
#: Above this limit float32 cannot hold every whole number.
WHOLE_LIMIT = 2**24
#: Values that differ by less than this share of their size are one value with the rounding errors of float64.
NOISE = 1e-14
#: About this many rows of each column are compared.
SAMPLE = 64


class Column(NamedTuple):
    name: str
    field_rows: int
    sample: Array


def _large_columns(inputs: Mapping[str, Array]) -> list[Column]:
    columns = []
    for name, array in inputs.items():
        if array.dtype == np.float64 and array.size:
            sample = array[:: max(1, len(array) // SAMPLE)]
            sample = np.where(np.abs(sample) <= np.finfo(np.float32).max, sample, 0).reshape(len(sample), -1)
            for at in np.flatnonzero((np.abs(sample) > WHOLE_LIMIT).any(axis=0)):
                columns.append(Column(f"column {at} of `{name}`", len(array), sample[:, at]))
    return columns


def refuse_lost_differences(inputs: Mapping[str, Array]) -> None:
    """Raises `InputError` if rounding changes most of the differences between two columns with the same rows."""

    def order(column: Column) -> tuple[int, float]:
        return column.field_rows, float(np.median(column.sample[np.abs(column.sample) > WHOLE_LIMIT]))

    # Columns that lie close together are neighbours in this order.
    for first, second in pairwise(sorted(_large_columns(inputs), key=order)):
        if first.field_rows != second.field_rows:
            continue
        a, b = first.sample, second.sample
        differ = (np.minimum(np.abs(a), np.abs(b)) > WHOLE_LIMIT) & (np.abs(a - b) > NOISE * np.abs(a))
        exact, rounded = (a - b)[differ], (a.astype(np.float32).astype(np.float64) - b.astype(np.float32))[differ]
        if 2 * np.count_nonzero(np.abs(rounded - exact) > TOLERANCE * np.abs(exact)) > len(exact):
            raise InputError(
                f"{first.name} and {second.name} differ by about {np.median(np.abs(exact)):.1e}, which rounding them "
                "to f32 would lose; subtract an offset from both, pass their difference, or convert them to f32 "
                "yourself if the difference does not matter"
            )
