"""Gradients of a model's output, with no optimiser."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _models, _native
from ._devices import Path, open_device
from ._errors import InputError
from ._interface import layer_of
from ._read_only import ReadOnly
from ._session import graph_for
from ._signature import as_rows, shaped
from ._state import State
from ._values import Array, as_array, as_field


@dataclass(frozen=True)
class Gradients:
    """The model's output, and the gradients with respect to its parameters and inputs, each under its name and in its
    shape.
    """

    output: Array
    weights: dict[str, Array]
    inputs: dict[str, Array]


class Differentiator(ReadOnly):
    """Computes gradients of a model as a `Session` runs it: with no dropout, and with running statistics.

    `by_inputs` names arguments of `forward` or fields, such as `pos`, whose gradients are wanted too. If the model has
    several outputs, `output` is the key or the position of the one to differentiate. The other arguments are as for
    `Session`.
    """

    def __init__(
        self,
        model: _models.Source,
        device: str | int = "auto",
        *,
        weights: _models.Weights | None = None,
        by_weights: bool = True,
        by_inputs: str | Sequence[str] = (),
        output: Any = None,
        database: Path | None = None,
        memory_limit: int | str | None = None,
        offload_dir: Path | None = None,
    ) -> None:
        loaded = _models.load(model, weights)
        self._signature, self._state, self._by_weights = _models.signature_of(loaded), State.of(loaded), by_weights
        self._fields = {name: name for name in ([by_inputs] if isinstance(by_inputs, str) else by_inputs)}
        if self._state and self._state.undifferentiable:
            raise InputError(f"this model has no gradients: {self._state.undifferentiable}")
        if self._signature:
            read, self._entry = self._signature.fields, self._signature.output(layer_of(loaded, output), "output")
            if unread := self._fields.keys() - read.keys():
                raise InputError(f"by_inputs: the model reads {', '.join(read)}, and not `{min(unread)}`")
            self._fields, output = {name: read[name] for name in self._fields}, self._entry["output"]
        options = {"memory_limit": memory_limit, "offload_dir": offload_dir}
        self._native = _native.Differentiator(
            open_device(device, database), loaded, by_weights, list(self._fields.values()), output, options
        )

    def run(self, /, *arguments: Any, upstream: Any = None, **named: Any) -> Gradients:
        """Returns the gradients of the sum of the output, weighted by `upstream` if that is given, as by
        `grad_outputs`.

        The other arguments are those of `Session.run`.
        """
        graph, signature = graph_for(self._signature, arguments, named), self._signature
        output, weights, inputs = self._native.run(graph._native, None if upstream is None else self._rows(upstream))
        if signature is None:
            return Gradients(output, weights, inputs)
        return Gradients(
            shaped(output, self._entry, {}) if "axes" not in self._entry else output,
            self._state.gradients(weights) if self._state and self._by_weights else weights,
            {
                name: np.moveaxis(
                    inputs[field].reshape(len(inputs[field]), *signature.row_shapes[name]),
                    0,
                    signature.row_axes.get(name) or 0,
                )
                for name, field in self._fields.items()
            },
        )

    def _rows(self, upstream: Any) -> Array:
        array = as_array(upstream, "upstream")
        if self._signature and "axes" in self._entry:
            array = as_rows(array, self._entry)
        elif self._signature:
            row, axis = self._entry["shape"], self._entry["axis"] or 0
            if list(array.shape) == row:
                array = array[None]
            elif array.ndim > axis and [*array.shape[:axis], *array.shape[axis + 1 :]] == row:
                array = np.moveaxis(array, axis, 0)
            else:
                raise InputError(f"upstream: expected the output's rows of {tuple(row)}, found {array.shape} in all")
        array = as_field(array.astype(np.float32), "upstream")
        return array if array.ndim == 2 else array.reshape(-1, 1)
