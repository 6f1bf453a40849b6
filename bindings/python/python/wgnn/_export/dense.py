"""Linear maps, reductions, norms and lookups, within rows or over all of them."""

import math
from functools import reduce
from typing import Any

import numpy as np
import torch

from .columns import width_of
from .pointwise import NARROW_INTEGERS, is_learned, pointwise
from .symbols import ALL, Largest, Matrix, Symbol, require
from .tracer import Call, Mode, handles

#: The most slices for which a reduction is written as a chain of operations, which moves no columns.
LONGEST_CHAIN = 16
#: The most slices of a row for which a learned linear map is written as a layer for each slice.
MOST_SLICES = 64
#: The most products in a row that are written out and then summed. The general trace contracts more without them.
MOST_PRODUCTS = 256


def linear_layer(call: Call, x: Matrix, weight: torch.Tensor, bias: torch.Tensor | None) -> Matrix:
    weights = call.recorder.weights
    # Weights are named after their layer, so one that is shared without its bias needs a layer of its own.
    if (
        bias is not None
        and (is_learned(weight) or is_learned(bias))
        and not weights.are_siblings({"weight": weight, "bias": bias})
    ):
        product = linear_layer(call, x, weight, None)
        return call.recorder.expression(["add", "$0", "$1"], product, call.recorder.parameter(bias))
    sizes = {"in_features": weight.size(1), "out_features": weight.size(0), "bias": bias is not None}
    return call.recorder.apply(
        "Linear", x, weight.size(0), weights=call.recorder.store({"weight": weight, "bias": bias}), **sizes
    )


def by_slices(call: Call, x: Matrix, weight: torch.Tensor, bias: torch.Tensor | None) -> Matrix:
    """Applies the same linear map to each slice of columns. In a single matrix, its copies would be learned
    separately.
    """
    runs = np.arange(x.width).reshape(-1, weight.size(1))
    require(len(runs) <= MOST_SLICES, f"it maps more than {MOST_SLICES} slices of each row")
    sources = tuple(linear_layer(call, x.choose(run), weight, bias).sources[0] for run in runs)
    return Matrix(x.rows, x.axis, sources, np.arange(len(runs) * weight.size(0)))


def by_basis(call: Call, x: torch.Tensor) -> Matrix:
    """Exports a call that is affine in each row of `x` as a linear layer, found by running the call on unit rows."""
    matrix = call.matrix(x)
    require(matrix.axis is not None, "it multiplies a value that has lost its dimension of rows")
    # More rows than any other dimension has, so that the row axis can be found in the result. The last row is zero.
    axis, count = (
        matrix.axis or 0,
        max([matrix.width, *(size for size in call.result.shape if size != x.size(matrix.axis or 0))]) + 1,
    )
    basis = torch.eye(count, matrix.width, dtype=x.dtype).reshape(count, *x.movedim(axis, 0).shape[1:]).movedim(0, axis)
    outputs = call.again(lambda given: basis if given is x else given)
    require(list(outputs.shape).count(count) == 1, f"it sums over {matrix.rows}, or pairs them with each other")
    axis = outputs.shape.index(count)
    table = outputs.movedim(axis, 0).reshape(count, -1)
    result = linear_layer(call, matrix, (table[: matrix.width] - table[-1]).T, table[-1] if table[-1].any() else None)
    return result.choose(range(result.width), axis)


@handles("linear")
def _linear(call: Call, input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Matrix:
    require(not call.tracer.symbols_in([weight, bias]), "its weights depend on the graph")
    x = call.matrix(input)
    if x.width == input.size(-1) and weight.ndim == 2 and x.axis != input.ndim - 1:
        return linear_layer(call, x, weight, bias)
    if (is_learned(weight) or is_learned(bias)) and weight.ndim == 2 and x.axis != input.ndim - 1:
        return by_slices(call, x, weight, bias)
    return by_basis(call, input)


@handles("matmul", "mm", "bmm", "mv", "rmatmul")
def _matmul(call: Call, a: torch.Tensor, *second: torch.Tensor, **named: torch.Tensor) -> Symbol | None:
    (b,) = (*second, *named.values())
    if call.name == "rmatmul":
        return call.composed(lambda: torch.matmul(b, a))
    if call.symbol(a) is not None and call.symbol(b) is not None:
        require(min(a.ndim, b.ndim) > 2, "it multiplies rows with other rows")
        left, right = call.matrix(a), call.matrix(b)
        if (left.rows, left.axis, a.shape[:-2]) == (right.rows, 0, b.shape[:-2]) and right.axis == 0:
            sizes = {"heads": math.prod(a.shape[1:-2]), "rows": a.size(-2), "depth": a.size(-1), "columns": b.size(-1)}
            name = call.recorder.add("Contract", map(call.recorder.name_of, (left, right)), **sizes)
            return Matrix.of(name, left.rows, 0, width_of(call.result, 0))
        require(width_of(call.result, left.axis) * a.size(-1) <= MOST_PRODUCTS, "it broadcasts large matrices")
        return call.composed(lambda: (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(dim=-2))
    if a.ndim == b.ndim == 2 and call.symbol(b) is None and call.matrix(a).axis == 0:
        return linear_layer(call, call.matrix(a), b.T, None)
    if call.symbol(b) is None and is_learned(b) and call.matrix(a).axis != a.ndim - 1:
        if b.ndim <= 2:
            return by_slices(call, call.matrix(a), b.T if b.ndim == 2 else b[None], None)
        if a.ndim >= 2 and all(size == 1 for size in b.shape[:-2]):
            return call.composed(lambda: (a @ b.view(b.shape[-2:])).view(call.result.shape))
    return by_basis(call, b if call.symbol(a) is None else a)


@handles("addmm")
def _addmm(
    call: Call, x: torch.Tensor, mat1: torch.Tensor, mat2: torch.Tensor, *, beta: float = 1, alpha: float = 1
) -> Symbol | None:
    return call.composed(lambda: beta * x + alpha * (mat1 @ mat2))


@handles("einsum")
def _einsum(call: Call, equation: str, *operands: Any) -> Symbol | None:
    factors = list(operands[0] if isinstance(operands[0], list | tuple) else operands)
    traced = [factor for factor in factors if call.symbol(factor) is not None]
    is_fixed = not any(is_learned(factor) for factor in factors if call.symbol(factor) is None)
    if len(traced) == 1 and is_fixed:
        return by_basis(call, traced[0])
    given, kept = equation.replace(" ", "").split("->")
    letters = kept + "".join(sorted(set(given) - set(kept) - {","}))

    sizes = {
        a: size for x, own in zip(factors, given.split(","), strict=True) for a, size in zip(own, x.shape, strict=True)
    }
    rows = {own[call.matrix(x).axis or 0] for x, own in zip(factors, given.split(","), strict=True) if call.symbol(x)}
    products = math.prod(size for letter, size in sizes.items() if letter not in rows)
    widest = max(call.matrix(x).width for x in traced)
    require(products <= max(MOST_PRODUCTS, widest), "it contracts large tensors")

    def aligned(factor: torch.Tensor, own: str) -> torch.Tensor:
        ordered = factor.permute(sorted(range(len(own)), key=lambda at: letters.index(own[at])))
        return ordered[tuple(slice(None) if letter in own else None for letter in letters)]

    def steps() -> torch.Tensor:
        product = reduce(torch.mul, map(aligned, factors, given.split(",")))
        return product.sum(dim=tuple(range(len(kept), len(letters)))) if letters != kept else product

    return call.composed(steps)


@handles("cumsum", "conv1d")
def _other_linear(call: Call, x: torch.Tensor, *_: Any, **__: Any) -> Matrix:
    dimension = call.kwargs.get("dim", call.args[1] if len(call.args) > 1 else 0)
    require(call.name != "cumsum" or dimension % x.ndim != call.matrix(x).axis, f"it sums along {call.matrix(x).rows}")
    require(call.name != "conv1d" or call.matrix(x).axis == 0 and x.ndim == 3, f"it slides along {call.matrix(x).rows}")
    require(len(call.tracer.symbols_in([call.args, call.kwargs])) == 1, "its weights depend on the graph")
    return by_basis(call, x)


def _dimensions(x: torch.Tensor, dim: Any) -> list[int]:
    listed = [] if dim is None else [dim] if isinstance(dim, int) else list(dim)
    return sorted(dimension % x.ndim for dimension in listed) if listed else list(range(x.ndim))


@handles("sum", "mean", "amax", "amin")
def _reduce(call: Call, x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Matrix:
    matrix, recorder, how = call.matrix(x), call.recorder, call.name.removeprefix("a")
    require(call.name != "sum" or dtype is None or dtype.is_floating_point or not x.is_floating_point(), "it rounds")
    require(dtype not in (torch.bool, *NARROW_INTEGERS), f"it sums in {dtype}")
    reduced = _dimensions(x, dim)
    one_row = [1 if dimension == matrix.axis else size for dimension, size in enumerate(x.shape)]
    places = np.moveaxis(np.arange(matrix.width).reshape(one_row), reduced, range(-len(reduced), 0))
    runs = places.reshape(-1, math.prod(one_row[dimension] for dimension in reduced))
    heads, length = runs.shape
    is_in_order = np.array_equal(runs.flatten(), np.arange(matrix.width))
    if length <= LONGEST_CHAIN and (length == 1 or not is_in_order or len(matrix.sources) == length):
        tree: Any = "$0"
        for at in range(1, length):
            tree = ["add" if how in ("sum", "mean") else how, tree, f"${at}"]
        parts = [matrix.choose(column) for column in runs.T]
        result = recorder.expression(["div", tree, length] if how == "mean" else tree, *parts) if length > 1 else matrix
    elif is_in_order or how in ("max", "min"):
        result = recorder.apply("ReduceColumns", matrix.choose(runs), heads, reduce=how, heads=heads)
    else:
        shares = torch.zeros(heads, matrix.width).scatter(1, torch.tensor(runs), 1 / length if how == "mean" else 1)
        result = linear_layer(call, matrix, shares, None)
    if matrix.axis in reduced:
        return recorder.apply("Scatter", result, rows=ALL, reduce=how, side="all").choose(range(heads), None)
    moved = 0 if keepdim else sum(dimension < (matrix.axis or 0) for dimension in reduced)
    return result.choose(range(heads), None if matrix.axis is None else matrix.axis - moved)


@handles("max", "min")
def _extreme(call: Call, x: torch.Tensor, dim: Any = None, keepdim: bool = False, *, other: Any = None) -> Any:
    if isinstance(other := dim if other is None else other, torch.Tensor):
        return pointwise(call, lambda a, b: [call.name, a, b], x, other)
    values = _reduce(call, x, dim, keepdim)
    return (
        values
        if dim is None
        else [values, call.tracer.unexportable(f"`{call.name}`", "the places of extremes are not values")]
    )


@handles("topk")
def _largest(
    call: Call, x: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Symbol]:
    matrix = call.matrix(x)
    require(x.ndim == 2 and dim % 2 == 1 and matrix.axis == 0 and largest, "only each row's largest values can be kept")
    return [Largest("values", matrix, k), Largest("indices", matrix, k)]


@handles("var", "std")
def _spread(
    call: Call,
    x: torch.Tensor,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Symbol | None:
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    reduced, lost = _dimensions(x, dim), int(unbiased) if correction is None else correction

    def steps() -> torch.Tensor:
        squares = (x - x.mean(reduced, keepdim=True)).square()
        # The number of rows is counted as the model runs.
        count = (
            (squares * 0 + 1).sum(reduced, keepdim)
            if call.matrix(x).axis in reduced
            else math.prod(x.size(at) for at in reduced)
        )
        variance = squares.sum(reduced, keepdim) / (count - lost) if lost else squares.mean(reduced, keepdim)
        return _root(variance) if call.name == "std" else variance

    return call.composed(steps)


def _root(x: torch.Tensor) -> torch.Tensor:
    """Returns the square root, with a gradient of zero at zero, as torch's norms have."""
    return (x + (x == 0)).sqrt() * (x != 0)


def _length(x: torch.Tensor, p: Any, dim: Any, keepdim: bool) -> torch.Tensor:
    if p in ("fro", None, 2):
        return _root(x.square().sum(dim, keepdim))
    require(isinstance(p, int | float) and p > 0, f"it takes the norm {p}")
    if p in (1, math.inf):
        return x.abs().sum(dim, keepdim) if p == 1 else x.abs().amax(dim, keepdim)
    total = x.abs().pow(p).sum(dim, keepdim)
    # As for `_root`.
    return (total + (total == 0)).pow(1 / p) * (total != 0)


@handles("norm", "vector_norm")
def _norm(
    call: Call,
    x: torch.Tensor,
    p: Any = 2,
    dim: Any = None,
    keepdim: bool = False,
    *,
    ord: Any = None,
    dtype: Any = None,
) -> Symbol | None:
    return call.composed(lambda: _length(x, p if ord is None else ord, _dimensions(x, dim), keepdim))


@handles("normalize")
def _normalize(call: Call, x: torch.Tensor, p: float = 2, dim: int = 1, eps: float = 1e-12) -> Symbol | None:
    return call.composed(lambda: x / _length(x, p, dim, True).clamp(min=eps))


@handles("cosine_similarity")
def _cosine(call: Call, x1: torch.Tensor, x2: torch.Tensor, dim: int = 1, eps: float = 1e-8) -> Symbol | None:
    def length(x: torch.Tensor) -> torch.Tensor:
        return _length(x, 2, dim, False).clamp(min=eps)

    return call.composed(lambda: (x1 * x2).sum(dim) / (length(x1) * length(x2)))


@handles("pairwise_distance")
def _distance(
    call: Call, x1: torch.Tensor, x2: torch.Tensor, p: float = 2, eps: float = 1e-6, keepdim: bool = False
) -> Symbol | None:
    return call.composed(lambda: _length(x1 - x2 + eps, p, -1, keepdim))


@handles("cross")
def _cross(call: Call, a: torch.Tensor, other: torch.Tensor, dim: int = -1) -> Symbol | None:
    return call.composed(lambda: a.roll(-1, dim) * other.roll(1, dim) - a.roll(1, dim) * other.roll(-1, dim))


@handles("softmax", "log_softmax", "logsumexp")
def _softmax(call: Call, x: torch.Tensor, dim: int | None = None, keepdim: bool = False, **_: Any) -> Symbol | None:
    matrix, dim = call.matrix(x), (int(x.ndim not in (0, 1, 3)) if dim is None else dim) % x.ndim
    if call.name != "logsumexp" and dim != matrix.axis and x.size(dim) == matrix.width:
        return call.recorder.apply("Softmax" if call.name == "softmax" else "LogSoftmax", matrix)

    def steps() -> torch.Tensor:
        peak = x.amax(dim, keepdim=True)
        total = (x - peak).exp().sum(dim, keepdim=True)
        if call.name == "logsumexp":
            return total.log() + peak if keepdim else (total.log() + peak).squeeze(dim)
        return (x - peak).exp() / total if call.name == "softmax" else x - peak - total.log()

    return call.composed(steps)


def _standardized(x: torch.Tensor, dim: list[int], eps: float) -> torch.Tensor:
    return (x - x.mean(dim, keepdim=True)) / (x.var(dim, unbiased=False, keepdim=True) + eps).sqrt()


def _affine(x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None) -> torch.Tensor:
    scaled = x if weight is None else x * weight
    return scaled if bias is None else scaled + bias


@handles("layer_norm")
def _layer_norm(
    call: Call, x: torch.Tensor, normalized_shape: list[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Symbol | None:
    matrix, has_own = (
        call.matrix(x),
        not call.tracer.symbols_in([weight, bias]) and (weight is not None or bias is None),
    )
    if list(normalized_shape) == [matrix.width] and matrix.axis != x.ndim - 1 and has_own:
        options: dict[str, Any] = {
            "elementwise_affine": weight is not None,
            "bias": bias is not None,
            "weights": call.recorder.store({"weight": weight, "bias": bias}),
        }
        return call.recorder.apply("LayerNorm", matrix, normalized_shape=matrix.width, eps=eps, **options)
    return call.composed(lambda: _affine(_standardized(x, list(range(-len(normalized_shape), 0)), eps), weight, bias))


@handles("rms_norm")
def _rms_norm(
    call: Call, x: torch.Tensor, normalized_shape: list[int], weight: Any = None, eps: float | None = None
) -> Symbol | None:
    dim, least = list(range(-len(normalized_shape), 0)), torch.finfo(x.dtype).eps if eps is None else eps
    return call.composed(lambda: _affine(x / (x.square().mean(dim, keepdim=True) + least).sqrt(), weight, None))


@handles("batch_norm")
def _batch_norm(
    call: Call,
    x: torch.Tensor,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Symbol | None:
    matrix = call.matrix(x)
    require(x.ndim == 2 and matrix.axis == 0, "only a matrix with a column for each feature can be normalised")
    mode, is_evaluating = call.tracer.mode, call.recorder.is_evaluating
    if training and (mode is Mode.INFERENCE or running_mean is None):
        return call.composed(lambda: _affine(_standardized(x, [0], eps), weight, bias))
    require(not training or not is_evaluating, "it updates its statistics in evaluation mode")
    if not training and mode is Mode.LEARNING and not is_evaluating:
        # In training the layer would take the batch's statistics.
        return call.composed(lambda: _affine((x - running_mean) / (running_var + eps).sqrt(), weight, bias))
    if training:
        call.tracer.require_several(matrix.rows)
    module = call.recorder.norms.get(id(running_mean))
    statistics = {"running_mean": running_mean, "running_var": running_var}
    if (counter := getattr(module, "num_batches_tracked", None)) is not None:
        statistics["num_batches_tracked"] = counter
    call.recorder.weights.statistics.update(map(id, statistics.values()))
    stored = call.recorder.store(statistics | {"weight": weight, "bias": bias})
    options: dict[str, Any] = {"eps": eps, "momentum": getattr(module, "momentum", momentum)}
    options["affine"] = weight is not None
    return call.recorder.apply("BatchNorm1d", matrix, num_features=matrix.width, weights=stored, **options)


@handles("glu")
def _gated(call: Call, x: torch.Tensor, dim: int = -1) -> Symbol | None:
    return call.composed(lambda: x.chunk(2, dim)[0] * x.chunk(2, dim)[1].sigmoid())


@handles("embedding")
def _embedding(
    call: Call,
    input: torch.Tensor,
    weight: torch.Tensor,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Matrix:
    require(max_norm is None, "`max_norm` changes its weights as it runs")
    require(not (scale_grad_by_freq and is_learned(weight)), "wgnn has no `scale_grad_by_freq`")
    return looked_up(call, input, weight, **({} if padding_idx is None else {"padding_idx": padding_idx}))


@handles("one_hot")
def _one_hot(call: Call, x: torch.Tensor, num_classes: int = -1) -> Matrix:
    require(num_classes > 0, "without `num_classes` its width depends on the example")
    return looked_up(call, x, torch.eye(num_classes))


def looked_up(call: Call, numbers: torch.Tensor, table: torch.Tensor, **options: Any) -> Matrix:
    """Looks up each of `numbers` in a constant `table`, and concatenates the rows found."""
    x, recorder = call.matrix(numbers), call.recorder
    require(call.symbol(table) is None and numbers.dtype != torch.bool, "it indexes by values that depend on the graph")
    rows = table if table.ndim == 2 else table.reshape(len(table), -1)
    options |= {"num_embeddings": len(rows), "embedding_dim": rows.size(1), "weights": recorder.store({"weight": rows})}
    parts = [recorder.add("Lookup", [recorder.numbers_in(x.choose([column]))], **options) for column in range(x.width)]
    return Matrix(
        x.rows, x.axis, tuple((name, rows.size(1)) for name in parts), np.arange(width_of(call.result, x.axis))
    )
