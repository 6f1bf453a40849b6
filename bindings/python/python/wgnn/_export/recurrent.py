"""GRUs and LSTMs whose batch is the rows, unrolled over their steps."""

from typing import Any

import torch

from .symbols import Symbol, require
from .tracer import Call, Mode, handles

#: The hidden state, and for an LSTM also the cell's.
State = list[torch.Tensor]


def _step(
    x: torch.Tensor, state: State, w_in: torch.Tensor, w_state: torch.Tensor, b_in: Any = None, b_state: Any = None
) -> State:
    def gates(given: torch.Tensor, weight: torch.Tensor, bias: Any) -> list[torch.Tensor]:
        count = 3 if len(state) == 1 else 4
        biases = [None] * count if bias is None else bias.chunk(count)
        return [torch.nn.functional.linear(given, *own) for own in zip(weight.chunk(count), biases, strict=True)]

    new, old = gates(x, w_in, b_in), gates(state[0], w_state, b_state)
    if len(state) == 1:
        candidate = (new[2] + (new[0] + old[0]).sigmoid() * old[2]).tanh()
        return [torch.lerp(candidate, state[0], (new[1] + old[1]).sigmoid())]
    take, keep, value, show = map(torch.add, new, old)
    cell = keep.sigmoid() * state[1] + take.sigmoid() * value.tanh()
    return [show.sigmoid() * cell.tanh(), cell]


def _as_state(given: Any) -> State:
    return [given] if isinstance(given, torch.Tensor) else list(given)


@handles("gru_cell", "lstm_cell")
def _cell(call: Call, x: torch.Tensor, state: Any, *weights: Any) -> list[Symbol | None]:
    with call.tracer.tracing():
        results = _step(x, _as_state(state), *weights)
    return [call.symbol(result) for result in results]


@handles("gru", "lstm")
def _sequence(call: Call, x: torch.Tensor, first: Any, weights: Any, *options: Any) -> list[Symbol | None]:
    require(isinstance(weights, list | tuple), "its sequences are packed")
    has_biases, layers, dropout, is_training, is_bidirectional, is_batch_first = options
    directions, each, time = 1 + is_bidirectional, 4 if has_biases else 2, int(is_batch_first)
    require(len(weights) == layers * directions * each, "it has `proj_size`")
    require(
        not (is_training and dropout) or call.tracer.mode is not Mode.INFERENCE,
        "it drops values even in evaluation mode",
    )
    require(call.symbol(x) is None or call.matrix(x).axis != time, "it steps along rows, which must be its batch")

    with call.tracer.tracing():
        steps, last_states = list(x.unbind(time)), []
        for layer in range(layers):
            outputs = []
            steps = [torch.nn.functional.dropout(step, dropout, is_training) for step in steps] if layer else steps
            for direction in range(directions):
                at, order = layer * directions + direction, -1 if direction else 1
                state, hidden = [part[at] for part in _as_state(first)], []
                for step in steps[::order]:
                    state = _step(step, state, *weights[at * each : (at + 1) * each])
                    hidden.append(state[0])
                outputs.append(hidden[::order])
                last_states.append(state)
            steps = [torch.cat(both, dim=1) for both in zip(*outputs, strict=True)]
        results = [torch.stack(steps, time), *(torch.stack(parts) for parts in zip(*last_states, strict=True))]
    return [call.symbol(result) for result in results]
