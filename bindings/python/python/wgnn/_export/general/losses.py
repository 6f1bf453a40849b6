"""Losses that `forward` computes itself."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..places import REQUIRED
from ..symbols import require
from .definitions import definition, xlogy
from .tracer import GeneralTracer, Rule, rule


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "batchmean":
        return losses.sum() / losses.size(0)
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def _refuse_old_options(size_average: Any, reduce: Any) -> None:
    require(size_average is None and reduce is None, "it has `size_average` or `reduce`; pass `reduction`")


def loss(name: str) -> Callable[[Rule], Rule]:
    """Registers a function that returns the loss of each element. `torch.nn.functional` passes options by name."""

    def register(function: Rule) -> Rule:
        @definition(name)
        def reduced(*given: Any, reduction: str, size_average: Any = None, reduce: Any = None, **named: Any) -> Tensor:
            _refuse_old_options(size_average, reduce)
            require(named.pop("weight", None) is None, "it has a `weight`; multiply the unreduced loss by it")
            return _reduced(function(*given, **named), reduction)

        return function

    return register


@loss("mse_loss")
def _squared_error(x: Tensor, target: Tensor) -> Tensor:
    return (x - target).square()


@loss("l1_loss")
def _absolute_error(x: Tensor, target: Tensor) -> Tensor:
    return (x - target).abs()


@loss("huber_loss")
def _huber(x: Tensor, target: Tensor, delta: float) -> Tensor:
    error = (x - target).abs()
    return torch.where(error < delta, error.square() / 2, delta * (error - delta / 2))


@loss("smooth_l1_loss")
def _smooth_absolute_error(x: Tensor, target: Tensor, beta: float) -> Tensor:
    return _huber(x, target, beta) / beta if beta else _absolute_error(x, target)


@loss("kl_div")
def _divergence(x: Tensor, target: Tensor, log_target: bool) -> Any:
    return target.exp() * (target - x) if log_target else xlogy(target, target) - target * x


@loss("margin_ranking_loss")
def _ranking(first: Tensor, second: Tensor, target: Tensor, margin: float) -> Tensor:
    return (margin - target * (first - second)).clamp(min=0)


@loss("triplet_margin_loss")
def _triplets(
    anchor: Tensor, positive: Tensor, negative: Tensor, margin: float, p: float, eps: float, swap: bool
) -> Any:
    near, far = (functional.pairwise_distance(anchor, own, p, eps) for own in (positive, negative))
    far = torch.minimum(far, functional.pairwise_distance(positive, negative, p, eps)) if swap else far
    return (margin + near - far).clamp(min=0)


@loss("cosine_embedding_loss")
def _cosines(first: Tensor, second: Tensor, target: Tensor, margin: float) -> Tensor:
    # torch adds this to each squared length.
    lengths = [own.square().sum(-1) + 1e-12 for own in (first, second)]
    cosine = (first * second).sum(-1) / (lengths[0] * lengths[1]).sqrt()
    return (target == 1) * (1 - cosine) + (target == -1) * (cosine - margin).clamp(min=0)


@rule("cross_entropy", "nll_loss")
def _of_classes(
    tracer: GeneralTracer,
    x: Tensor,
    target: Tensor,
    *,
    weight: Any,
    size_average: Any,
    ignore_index: int,
    reduce: Any,
    reduction: str,
    label_smoothing: float = 0,
) -> Tensor:
    _refuse_old_options(size_average, reduce)
    takes_logits, dim = tracer.call.name == "cross_entropy", min(x.ndim - 1, 1)
    with tracer.tracing():
        costs = -(x.log_softmax(dim) if takes_logits else x).movedim(dim, -1)
        costs = costs if weight is None else costs * weight
        if target.is_floating_point():
            losses, counted = (costs * target.movedim(dim, -1)).sum(-1), None
        else:
            counted = target != ignore_index
            is_valid = (~counted | ((target >= 0) & (target < costs.size(-1)))).all()
            is_chosen = (target.unsqueeze(-1) == torch.arange(costs.size(-1))) & counted.unsqueeze(-1)
            losses = torch.where(is_chosen, costs, 0).sum(-1)
        if label_smoothing:
            even = costs.mean(-1) if counted is None else costs.mean(-1) * counted
            losses = (1 - label_smoothing) * losses + label_smoothing * even
        if counted is None or reduction != "mean":
            result = _reduced(losses, reduction)
        else:
            result = losses.sum() / (counted.float() if weight is None else is_chosen * weight).sum()
    if counted is not None and tracer.symbol(is_valid) is not None:
        source = tracer.conditions.source()
        tracer.sets.require(tracer.grid(is_valid).matrix, f"{REQUIRED} targets among its classes, for {source}")
    return result
