"""Attention and recurrent layers along a dimension that depends on the graph."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ..places import REQUIRED
from ..symbols import Rows, require
from ..tracer import Mode
from .grid import Grid, common
from .tracer import GeneralTracer, rule

#: A recurrent layer is unrolled for at least this many steps, and twice the example's.
LEAST_STEPS = 64


def _kept_keys(tracer: GeneralTracer, mask: torch.Tensor) -> torch.Tensor | None:
    """Returns a mask as truth values if it only leaves keys out, the same for each query and head."""
    if mask.requires_grad or tracer.symbol(mask) is None or mask.size(-2) != 1:
        return None
    grid = tracer.grid(mask)
    if any(size != 1 for dim, size in enumerate(mask.shape[:-1]) if dim not in grid.order):
        return None
    if mask.dtype == torch.bool:
        return mask
    if not bool(((mask == 0) | (mask == -math.inf)).all()):
        return None
    with tracer.tracing():
        is_kept = mask == 0
        test = (is_kept | (mask == -math.inf)).all()
    tracer.sets.require(tracer.grid(test).matrix, f"{REQUIRED} a mask of 0 and -inf, for {tracer.conditions.source()}")
    return is_kept


def _weights(q: torch.Tensor, k: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
    scores = q @ k.transpose(-2, -1)
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype == torch.bool else scores + mask
    return scores.softmax(-1)


def _fused(tracer: GeneralTracer, tensors: list[torch.Tensor], kept: torch.Tensor | None, shape: Any) -> Grid:
    """The dimensions before the last two are groups where they have rows, and heads where they have columns."""
    ndim, sets = len(shape), tracer.sets
    along, grids = ndim - 2, [grid.padded(ndim) for grid in tracer.grids([*tensors, *([] if kept is None else [kept])])]
    grids = common([grid.lowered(ndim - 1).lifted(along) for grid in grids], apart=along)
    groups = [dim for dim in sorted(grids[0].order) if dim != along]
    q, k, v, *mask = (grid.on_rows(grid.shape, (*groups, along)) for grid in grids)
    v = v.on_rows(k.shape, k.order)
    q, k, v = (own.spread((*shape[:along], 1, own.shape[-1])) for own in (q, k, v))
    numbers = [sets.projection(own.row_sets, range(len(groups))) for own in (q, k)]
    keys = [k.matrix, v.matrix, numbers[1]]
    for own in mask:
        chosen = sets.repeated(own.on_rows(k.shape, k.order).matrix, 0)
        keys = [sets.take(matrix, chosen) for matrix in keys]
    like = sets.position(sets.product(q.row_sets[:-1]))
    heads = q.matrix.width // q.length(ndim - 1)
    inputs = [q.matrix, *keys[:2], numbers[0], keys[2], like]
    matrix = sets.layer("Attention", inputs, q.matrix.rows, v.matrix.width, heads=heads)
    return replace(q, matrix=matrix, shape=(*q.shape[:-1], v.shape[-1]))


@rule("scaled_dot_product_attention")
def _attention(
    tracer: GeneralTracer,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: Any = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    require(not dropout_p or tracer.mode is not Mode.INFERENCE, "it drops values even in evaluation mode")
    shape, drops = tracer.call.result.shape, dropout_p and tracer.mode is Mode.LEARNING
    kept = None if attn_mask is None else _kept_keys(tracer, attn_mask)
    with tracer.tracing():
        query = query * (query.size(-1) ** -0.5 if scale is None else scale)
        if enable_gqa:
            key, value = (own.repeat_interleave(query.size(-3) // own.size(-3), -3) for own in (key, value))
        if is_causal:
            attn_mask = torch.arange(query.size(-2))[:, None] >= torch.arange(key.size(-2))
        if drops or (attn_mask is not None and kept is None):
            sums = functional.dropout(_weights(query, key, attn_mask), dropout_p, bool(drops)) @ value
            if attn_mask is None:
                return sums
            # torch returns zeros for a query whose keys are all masked.
            return sums * (attn_mask if attn_mask.dtype == torch.bool else attn_mask != -math.inf).any(-1, keepdim=True)
        kept = None if kept is None else kept.transpose(-2, -1)
    before, result = tracer.grid(query).padded(len(shape)), _fused(tracer, [query, key, value], kept, shape)
    is_few = len(shape) - 2 not in before.order and shape[-2] <= LEAST_STEPS
    return result.lowered(len(shape) - 2) if is_few else result


@rule("multi_head_attention_forward")
def _multi_head(
    tracer: GeneralTracer,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Any,
    in_proj_bias: Any,
    bias_k: Any,
    bias_v: Any,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: torch.Tensor,
    out_proj_bias: Any,
    training: bool = True,
    key_padding_mask: Any = None,
    need_weights: bool = True,
    attn_mask: Any = None,
    use_separate_proj_weight: bool = False,
    static_k: Any = None,
    static_v: Any = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
    **projections: Any,
) -> list[torch.Tensor]:
    require(all(own is None for own in (bias_k, static_k, static_v)) and not add_zero_attn, "it adds keys of its own")

    def additive(mask: torch.Tensor) -> torch.Tensor:
        return (
            mask if mask.is_floating_point() else torch.zeros_like(mask, dtype=query.dtype).masked_fill(mask, -math.inf)
        )

    with tracer.tracing():
        separate = [projections.get(f"{name}_proj_weight") for name in "qkv"]
        weights = separate if use_separate_proj_weight else in_proj_weight.chunk(3)
        biases = [None] * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        # From [length, batch, width] to [batch, head, length, width].
        q, k, v = (
            functional.linear(*own).unflatten(-1, (num_heads, -1)).movedim(0, -2)
            for own in zip((query, key, value), weights, biases, strict=True)
        )
        mask = None if key_padding_mask is None else additive(key_padding_mask)[..., None, None, :]
        if attn_mask is not None:
            own = additive(attn_mask)
            own = own.unflatten(0, (-1, num_heads)) if own.ndim == 3 == query.ndim else own
            mask = own if mask is None else mask + own
        sums = functional.scaled_dot_product_attention(q, k, v, mask, dropout_p if training else 0)
        result = functional.linear(sums.movedim(-2, 0).flatten(-2), out_proj_weight, out_proj_bias)
        if not need_weights:
            return [result]
        shares = _weights(q * q.size(-1) ** -0.5, k, mask)
        return [result, shares.mean(-3) if average_attn_weights else shares]


def _cell(given: torch.Tensor, state: list[torch.Tensor], weight: torch.Tensor, bias: Any) -> list[torch.Tensor]:
    """One step. `given` is the input after its own linear map."""
    old = functional.linear(state[0], weight, bias)
    if len(state) == 1:
        (reset, update, new), (own_reset, own_update, own_new) = given.chunk(3, 1), old.chunk(3, 1)
        candidate = (new + (reset + own_reset).sigmoid() * own_new).tanh()
        return [torch.lerp(candidate, state[0], (update + own_update).sigmoid())]
    take, keep, value, show = (given + old).chunk(4, 1)
    cell = keep.sigmoid() * state[1] + take.sigmoid() * value.tanh()
    return [show.sigmoid() * cell.tanh(), cell]


@rule("gru", "lstm")
def _sequence(tracer: GeneralTracer, x: torch.Tensor, first: Any, weights: Any, *options: Any) -> Any:
    """Along a dimension of rows, each step past its length has no rows, and so costs next to nothing."""
    require(isinstance(weights, list | tuple), "its sequences are packed")
    has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = options
    time, each = int(is_batch_first), 4 if has_biases else 2
    if tracer.symbol(x) is None or not isinstance(tracer.grid(x).shape[time], Rows):
        return NotImplemented
    require(len(weights) == layers * (1 + is_bidirectional) * each, "it has `proj_size`")
    most = max(LEAST_STEPS, 2 ** int(np.ceil(np.log2(2 * x.size(time)))))

    def walk(x: torch.Tensor, state: list[torch.Tensor], own: list[Any]) -> tuple[torch.Tensor, list[torch.Tensor]]:
        given, (steps, batch) = functional.linear(x, own[0], own[2]).flatten(0, 1), x.shape[:2]
        rows, states = torch.arange(batch), []
        for step in range(most):
            alive = (torch.full_like(rows, step) < steps).nonzero()[:, 0]
            state = _cell(given[alive + step * batch], [part[alive] for part in state], own[1], own[3])
            states.append(state)
        stacked = [torch.cat(parts).unflatten(0, (steps, batch)) for parts in zip(*states, strict=True)]
        return stacked[0], [part[-1] for part in stacked]

    with tracer.tracing():
        x, last_states = x.movedim(time, 0), []
        if not x.size(0) <= most:
            raise ValueError("the sequence is too long")
        for layer in range(layers):
            x, outputs = functional.dropout(x, dropout, is_training) if layer else x, []
            for direction in range(1 + is_bidirectional):
                at = layer * (1 + is_bidirectional) + direction
                state = [part[at] for part in ([first] if isinstance(first, torch.Tensor) else first)]
                own = [*weights[at * each : (at + 1) * each], None, None]
                hidden, state = walk(x.flip(0) if direction else x, state, own)
                outputs.append(hidden.flip(0) if direction else hidden)
                last_states.append(state)
            x = torch.cat(outputs, -1)
        return [x.movedim(0, time), *(torch.stack(parts) for parts in zip(*last_states, strict=True))]
