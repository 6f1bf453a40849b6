"""Timing that the benchmarks share. It needs only torch, so that DGL's environment can import it."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

WARM_UP_MS = 100


def median_ms(call: Callable[[], Any], least_ms: float = 300) -> float:
    """Times `call` by the wall clock, after a warm-up. It must wait for its own work."""

    def once() -> float:
        start = time.perf_counter()
        call()
        return 1e3 * (time.perf_counter() - start)

    warm_up = once()
    while warm_up < WARM_UP_MS:
        warm_up += once()
    samples = [once()]
    while sum(samples) < least_ms or (len(samples) < 3 and sum(samples) < 5 * least_ms):
        samples.append(once())
    return statistics.median(samples)


def event_ms(call: Callable[[], Any], batch: int = 20) -> float:
    """Times a batch of calls with CUDA's events, which leaves out the wait at the end."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    samples = []

    def run() -> None:
        start.record()
        for _ in range(batch):
            call()
        end.record()
        end.synchronize()
        samples.append(start.elapsed_time(end) / batch)

    median_ms(run)
    return float(statistics.median(samples[len(samples) // 2 :]))


def as_cuda_graph(call: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """Captures `call`. The result replays it on whatever its input tensors hold then, with no Python in between."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        output = call()

    def replay() -> torch.Tensor:
        graph.replay()
        return output

    return replay
