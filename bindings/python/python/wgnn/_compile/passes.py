"""One trace's forward and backward passes, as autograd functions.

The functions take and give plain matrices and weights. torch's own views lead to and from those, so that autograd
follows the shapes.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .. import _native
from .._errors import Error, ExportError
from .._export.traced import Traced
from .._state import positions
from .._values import Array, flatten
from .guards import is_still
from .openmp import torch_threads


@dataclass
class Call:
    """What one forward pass was given, and what it leaves for the backward pass."""

    native: _native.Autograd
    graph: _native.Graph
    weights: list[Array]
    seed: int | None
    #: The places of the variables that have gradients, among the weights and then the inputs.
    wanted: list[int]
    variables: int
    names: tuple[str, ...] = ()
    statistics: Any = None
    tape: Any = None

    def forward(self) -> tuple[torch.Tensor, ...]:
        found = self.native.forward(self.graph, self.weights, self.seed, self.wanted, torch_threads())
        outputs, self.statistics, self.tape = found
        self.names, self.weights = tuple(name for name, _ in outputs), []
        return tuple(torch.from_numpy(own) for _, own in outputs)

    def backward(self, upstreams: Any, second: Any = ()) -> tuple[list[Any], list[Any]]:
        """Returns the gradients by the wanted variables, and by the upstreams."""
        given = dict(enumerate(upstreams, self.variables)) | dict(zip(self.wanted, second, strict=False))
        arrays = {place: own.detach().numpy() for place, own in given.items() if own is not None}
        found = self.native.backward(self.tape, arrays, len(upstreams), torch_threads())
        tensors = [None if own is None else torch.from_numpy(own) for own in found]
        return [tensors[place] for place in self.wanted], tensors[self.variables :]


class Forward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, *variables: torch.Tensor) -> tuple[torch.Tensor, ...]:
        context.call = call
        context.set_materialize_grads(False)
        # torch then refuses a backward pass after they were changed in place, or after an earlier one freed the graph.
        context.save_for_backward(*variables)
        return call.forward()

    @staticmethod
    def backward(context: Any, *upstreams: Any) -> tuple[Any, ...]:
        variables = context.saved_tensors
        if torch.is_grad_enabled():
            return None, *Backward.apply(context.call, *variables, *upstreams)
        return None, *context.call.backward(upstreams)[0]


class Backward(torch.autograd.Function):
    """The backward pass under `create_graph`, as a function of the variables and the upstreams."""

    @staticmethod
    def forward(context: Any, call: Call, *tensors: Any) -> tuple[Any, ...]:
        context.call = call
        context.set_materialize_grads(False)
        context.save_for_backward(*tensors)
        return tuple(call.backward(tensors[len(call.wanted) :])[0])

    @staticmethod
    def backward(context: Any, *second: Any) -> tuple[Any, ...]:
        if torch.is_grad_enabled():
            raise Error("wgnn takes first and second gradients, and `create_graph` asks for a third")
        tensors = context.saved_tensors
        if all(own is None for own in second):
            return (None,) * (1 + len(tensors))
        by_variables, by_upstreams = context.call.backward(tensors[len(context.call.wanted) :], second)
        return None, *by_variables, *by_upstreams


def _view(tensor: torch.Tensor, view: Any) -> torch.Tensor:
    if not view:
        return tensor
    offset, shape, strides = view
    whole = tensor.contiguous()
    if min(strides, default=0) >= 0:
        return whole.as_strided(shape, strides, whole.storage_offset() + offset)
    return whole.flatten()[torch.from_numpy(positions(*view))]


def _shaped(rows: torch.Tensor, entry: Mapping[str, Any], outputs: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """As `_signature.shaped`, in torch."""
    rows = rows.to(getattr(torch, entry["dtype"]))
    if axes := entry.get("axes"):
        lengths = [int(outputs[name]) for name in entry["lengths"]]
        return rows.reshape(*lengths, *entry["shape"]).movedim(list(range(len(axes))), axes)
    if list(rows.shape[1:]) != entry["shape"]:
        rows = rows.reshape(len(rows), *entry["shape"])
    if len(rows) == 1 and (entry["axis"] is None or entry.get("squeezes")):
        return rows[0]
    return rows.movedim(0, entry["axis"]) if entry["axis"] else rows


class Passes:
    def __init__(
        self, traced: Traced, tensors: Mapping[str, torch.Tensor], device: _native.Device, options: dict[str, Any]
    ) -> None:
        """`tensors` are the model's, by name."""
        weights, model = traced.recorder.weights, traced.model()
        self.signature, self.is_training = traced.signature, not traced.recorder.is_evaluating
        #: For each weight that is sent, the model's name for it, and its view of that tensor.
        self.sources = {
            name: (str(weights.stored[name].source), weights.stored[name].view)
            for name in traced.tensors
            if not weights.is_fixed(name) and name not in weights.copies
        }
        followed = {name for name, own in weights.state.items() if own.requires_grad or id(own) in weights.statistics}
        # An LSTM has its parameters under second names too.
        held = {id(tensors[name]) for name in followed if name in tensors}
        #: The values of the other tensors, from which the trace may have computed constants.
        self.constants = {name: own.detach().clone() for name, own in tensors.items() if id(own) not in held}
        if learned := [name for name in self.constants if tensors[name].requires_grad]:
            raise ExportError(f"`{learned[0]}` requires a gradient, and is no parameter of the model; register it")
        self.shapes = {source: tensors[source].shape for source, _ in self.sources.values()}
        self.inputs = [name for name, dtype in self.signature.dtypes.items() if "float" in dtype]
        fields = [self.signature.fields[name] for name in self.inputs]
        self.native = _native.Autograd(device, model, list(self.sources), fields, options)
        self.layers = {own["name"]: own["stored_name"] for own in json.loads(model.interface())[1]}
        self.detached = traced.detached
        #: Whether it draws random numbers. torch's generator is otherwise left as the model would leave it.
        self.drops = any(layer["type"] == "Dropout" or "dropout" in layer for layer in traced.layers)
        self._latest: _native.Graph | None = None

    def has_constants_of(self, tensors: Mapping[str, torch.Tensor]) -> bool:
        has_shapes = all(tensors[name].shape == own for name, own in self.shapes.items())
        constants = ((own, tensors[name]) for name, own in self.constants.items())
        return has_shapes and all(not now.requires_grad and is_still(own, now) for own, now in constants)

    def _rows(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        axis = self.signature.row_axes.get(name, 0)
        rows = tensor.to_dense().float()
        rows = rows[None] if axis is None else rows.movedim(axis, 0)
        return rows.reshape(len(rows), math.prod(rows.shape[1:]))

    def _wanted(self, weights: list[torch.Tensor], arguments: Mapping[str, Any]) -> dict[int, torch.Tensor]:
        wanted = {place: own for place, own in enumerate(weights) if own.requires_grad}
        for name, value in flatten(arguments).items():
            if not getattr(value, "requires_grad", False):
                continue
            if name in self.signature.sparse:
                raise Error(f"{name}: wgnn gives no gradient to a sparse matrix; pass its values as `edge_weight`")
            if name in self.inputs:
                wanted[len(weights) + self.inputs.index(name)] = self._rows(name, value)
        return wanted

    def run(self, tensors: Mapping[str, torch.Tensor], positional: tuple[Any, ...], named: Mapping[str, Any]) -> Any:
        """Raises `InputError` for arguments that the trace does not serve."""
        arguments = self.signature.bind(positional, named)
        graph = self._latest = self.native.graph(self.signature.graph_fields(arguments), self._latest, torch_threads())
        weights = [_view(tensors[source], view) for source, view in self.sources.values()]
        arrays = [np.asarray(own.detach().numpy(), np.float32) for own in weights]
        wanted = self._wanted(weights, arguments) if torch.is_grad_enabled() else {}
        seed = (int(torch.randint(2**62, ())) if self.drops else 0) if self.is_training else None
        call = Call(self.native, graph, arrays, seed, list(wanted), len(weights) + len(self.inputs))
        matrices = Forward.apply(call, *wanted.values()) if wanted else call.forward()
        for name, values in call.statistics:
            tensors[self.sources[name][0]].detach().numpy()[...] = values
        outputs = {self.layers.get(name, name): own for name, own in zip(call.names, matrices, strict=True)}
        outputs |= {name: outputs[name].detach() for name in self.detached if name in outputs}
        return self.signature.rebuilt(outputs, _shaped)
