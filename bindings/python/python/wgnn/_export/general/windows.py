"""Sliding windows: convolution, pooling, and the dropout of whole channels that goes with them."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..symbols import require
from ..tracer import Mode
from .definitions import definition
from .shapes import along
from .tracer import GeneralTracer, rule


def _each(given: Any, count: int) -> list[Any]:
    listed = list(given) if isinstance(given, list | tuple) else [given]
    return listed * (count // len(listed))


def _slid(x: Tensor, dim: int, size: int, step: int, dilation: int = 1) -> Tensor:
    """As `Tensor.unfold`."""
    starts = torch.arange((x.size(dim) - dilation * (size - 1) - 1) // step + 1) * step
    return x[along(dim, x.ndim, starts[:, None] + torch.arange(size) * dilation)].movedim(dim % x.ndim + 1, -1)


@definition("unfold")
def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    return _slid(x, dimension, size, step)


def _windows(x: Tensor, sizes: Sequence[int], stride: Any, padding: Any, dilation: Any, fill: float = 0) -> Tensor:
    """Slides along the last dimensions, one for each of `sizes`. A window's elements are a new last dimension."""
    count, first = len(sizes), x.ndim - len(sizes)
    dilations = _each(dilation, count)
    if padding == "same":
        spans = [own * (size - 1) for own, size in zip(dilations, sizes, strict=True)]
        widths = [(span // 2, span - span // 2) for span in spans]
    else:
        widths = [(own, own) for own in _each(0 if padding == "valid" else padding, count)]
    x = functional.pad(x, [own for pair in reversed(widths) for own in pair], value=fill)
    for dim, window in enumerate(zip(sizes, _each(stride, count), dilations, strict=True), first):
        x = _slid(x, dim, *window)
    return x.flatten(-count)


@rule("conv1d", "conv2d")
def _convolution(
    tracer: GeneralTracer,
    x: Tensor,
    weight: Tensor,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    is_pointwise = weight.shape[2:].numel() == 1 and set(_each(stride, 2)) == {1} and set(_each(padding, 2)) == {0}
    channels = x.ndim - weight.ndim + 1
    with tracer.tracing():
        windows = x.unsqueeze(-1) if is_pointwise else _windows(x, weight.shape[2:], stride, padding, dilation)
        parts = zip(windows.movedim(channels, -2).chunk(groups, -2), weight.chunk(groups), strict=True)
        result = torch.cat([functional.linear(own.flatten(-2), kernel.flatten(1)) for own, kernel in parts], -1)
        return (result if bias is None else result + bias).movedim(-1, channels)


@rule("max_pool1d", "max_pool2d")
def _largest_in_windows(
    tracer: GeneralTracer,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor:
    require(not ceil_mode and not return_indices, "it has `ceil_mode` or `return_indices`")
    sizes = _each(kernel_size, int(tracer.call.name[-2]))
    with tracer.tracing():
        return _windows(x, sizes, stride or sizes, padding, dilation, -math.inf).amax(-1)


@rule("avg_pool1d", "avg_pool2d")
def _mean_in_windows(
    tracer: GeneralTracer,
    x: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    require(not ceil_mode and count_include_pad and not divisor_override, "it divides by another number than its size")
    sizes = _each(kernel_size, int(tracer.call.name[-2]))
    with tracer.tracing():
        return _windows(x, sizes, stride or sizes, padding, 1).mean(-1)


@rule("adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d")
def _pooled_whole(tracer: GeneralTracer, x: Tensor, output_size: Any, return_indices: bool = False) -> Tensor:
    count, is_mean = int(tracer.call.name[-2]), "avg" in tracer.call.name
    require(set(_each(output_size, count)) == {1} and not return_indices, "it can only pool to one value")
    with tracer.tracing():
        return (x.mean if is_mean else x.amax)(list(range(-count, 0)), keepdim=True)


@rule("dropout1d", "dropout2d")
def _drop_channels(
    tracer: GeneralTracer, x: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Any:
    if not training or tracer.mode is Mode.TRAINING_CHECK:
        return x
    # `dropout2d` takes its first two dimensions for the batch and the channels, however few it has.
    channel = (..., *[slice(0, 1)] * (1 if tracer.call.name == "dropout1d" else x.ndim - 2))
    with tracer.tracing():
        return x * functional.dropout(torch.ones_like(x[channel]), p)
