"""Keeps torch's idle threads off the cores while wgnn computes on them.

After a parallel operation OpenMP's threads spin, for up to 200 ms, and a pass between two such operations would get
only the cores that they leave.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

import torch

#: After a shorter pass, waking the threads again costs more than it saves.
SHORTEST_SECONDS = 0.004
SOFT_PAUSE = 1

# The lookup reaches the libraries that torch links. OpenMP before 5.0 lacks the function.
_pause = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", None)


class IdleThreads:
    def __init__(self, is_on_cpu: bool) -> None:
        self._is_on_cpu, self._latest_seconds = is_on_cpu, 0.0

    @contextmanager
    def asleep(self) -> Iterator[None]:
        """They wake by themselves for torch's next parallel operation."""
        if _pause and self._is_on_cpu and self._latest_seconds > SHORTEST_SECONDS:
            _pause(SOFT_PAUSE)
        start = perf_counter()
        yield
        self._latest_seconds = perf_counter() - start
