"""Adapters, and tuning them."""

import json
import os
from collections.abc import Sequence
from datetime import timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from . import _native
from ._errors import InputError

if TYPE_CHECKING:
    from ._session import Graph

Path = str | os.PathLike[str]
Strategy = Literal["auto", "graph", "feature", "tensor", "pipeline", "hybrid"]


_open = cache(_native.Device)


def open_device(name: str | int, database: Path | None = None) -> _native.Device:
    """Opens a device. Each is opened only once, so that sessions share its compiled kernels."""
    return _open(str(name), None if database is None else os.fspath(database))


def duration(budget: float) -> timedelta:
    if not 0 <= budget <= timedelta.max.total_seconds() / 2:
        raise InputError(f"budget: expected a number of seconds, found {budget}")
    return timedelta(seconds=budget)


def adapters() -> list[dict[str, Any]]:
    """Returns each adapter with its `id`, `name`, `backend` and `class`, as `wgnn adapters --json` lists it.

    The `id` is a device's name that can be saved. If its adapter has gone, opening it raises `NoAdapterError`.
    """
    listed: list[dict[str, Any]] = json.loads(_native.adapters())
    return listed


def set_threads(count: int) -> None:
    """Sets the number of threads that wgnn computes with on the CPU. 0 is the default, a thread for each core."""
    if count < 0:
        raise InputError(f"count: expected a number of threads, found {count}")
    _native.set_threads(count)


def tune(
    op: str | Sequence[str] = (),
    width: int | Sequence[int] = (),
    graph: "Graph | None" = None,
    *,
    device: str | int = "gpu",
    budget: float = 60,
    database: Path | None = None,
) -> list[dict[str, Any]]:
    """Finds and stores an adapter's fastest configurations, in about `budget` seconds, as `wgnn tune` does.

    An omitted argument takes the command's default. To tune a model, use `Session.tune`.
    """
    ops, widths = [op] if isinstance(op, str) else list(op), [width] if isinstance(width, int) else list(width)
    native = open_device(device, database)
    entries: list[dict[str, Any]] = json.loads(
        native.tune(ops, widths, graph._native if graph else None, duration(budget))
    )
    return entries
