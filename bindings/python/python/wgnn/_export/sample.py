"""The small graph that a model's file carries, with PyTorch's answer."""

import io
from collections.abc import Mapping

import numpy as np

from .._values import Array


def encode(fields: Mapping[str, Array], answers: list[tuple[Array, Array]]) -> bytes:
    """As `wgnn check --model` reads it: the fields, and for each output some rows and their values."""
    arrays = dict(fields)
    for position, (rows, answer) in enumerate(answers):
        arrays |= {f"wgnn_rows.{position}": rows, f"wgnn_answer.{position}": answer[rows].astype(np.float32)}
    np.savez_compressed(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return file.getvalue()
