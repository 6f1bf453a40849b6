"""`wgnn.export`: trace the model, compare both sides, and write the file."""

import json
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from .. import _native, _signature
from .._devices import open_device
from .._errors import Error, ExportError
from .._signature import Signature
from .._values import Array
from . import original, sample
from .columns import width_of
from .hooks import following
from .inputs import Example, bind, with_values
from .recorder import Recorder
from .symbols import Broken, Matrix, Rows
from .tracer import Tracer, tensors_in

#: As in `wgnn infer --verify`: of each row's largest magnitude, or of 1 if that is more.
TOLERANCE = 1e-4


class Traced:
    """A model's description, weights and signature, from one run on the example."""

    def __init__(self, model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
        self.example, self.recorder = Example(original.converted(arguments, torch.float32)), Recorder(model)
        self.tracer = Tracer(self.recorder, self.example.counts)
        for name, own in self.example.inputs.items():
            self.tracer.bind(self.example.tensors[name], own.symbol)
        with torch.no_grad(), following(model, self.tracer):
            result = model(**self.example.arguments)
        #: Each of the result's tensors, in order, with the layer that holds it.
        self.results: list[tuple[str, Matrix]] = []
        structure = self._describe(result)
        self.outputs = list(dict.fromkeys(name for name, _ in self.results))
        self.layers, fields = self.recorder.needed_by(self.outputs)
        self.signature = self._sign(fields, structure)

    def _describe(self, part: Any) -> Any:
        if isinstance(part, tuple | list) and part:
            return ["tuple", [self._describe(inner) for inner in part]]
        if isinstance(part, Mapping) and part:
            return ["dict", [[key, self._describe(inner)] for key, inner in part.items()]]
        symbol = self.tracer.symbol(part)
        if isinstance(symbol, Broken):
            raise ExportError(symbol.message)
        if not isinstance(symbol, Matrix):
            found = "node numbers or a constant" if isinstance(part, torch.Tensor) else type(part).__name__
            raise ExportError(
                f"expected `forward` to return computed tensors, or tuples or dictionaries of them, found {found}"
            )
        name = self.recorder.name_of(symbol)
        name = name if name in self.recorder.layers else self.recorder.add("Identity", [name])
        self.results.append((name, symbol))
        shape = [size for dimension, size in enumerate(part.shape) if dimension != symbol.axis]
        return ["array", {"output": name, "shape": shape, "axis": symbol.axis, "dtype": part.numpy().dtype.name}]

    def _sign(self, fields: set[str], structure: Any) -> Signature:
        example = self.example
        read = {name: own.field for name, own in example.inputs.items() if own.field in fields}
        others = {
            name: None if name in example.tensors else repr(value)
            for name, value in example.values.items()
            if name not in read
            and not name.startswith("num_nodes")
            and isinstance(value, torch.Tensor | bool | int | float | str)
        }
        by_node = [
            (own.rows.name, name) for name, own in example.inputs.items() if own.rows and own.rows.kind == "nodes"
        ]
        counts: dict[str, str | int] = dict(sorted(reversed(by_node), key=lambda entry: entry[1] in read))
        has_batch = any(own.field.split(".")[0] == "batch" for own in example.inputs.values())
        mixes = any(
            layer["type"] in ("knn_graph", "radius_graph") or (layer["type"] == "Scatter" and layer["side"] == "all")
            for layer in self.layers
        )
        return Signature(
            list(example.arguments),
            read,
            others,
            counts | self.recorder.fixed_nodes,
            mixes and not has_batch,
            structure,
        )

    def model(self, stored_sample: bytes | None = None) -> _native.Model:
        description = json.dumps({"format": 1, "layers": self.layers, "outputs": self.outputs})
        return _native.Model(
            description,
            self.recorder.tensors_of(self.layers),
            stored_sample,
            {_signature.KEY: self.signature.to_json()},
        )

    def as_outputs(self, result: Any) -> dict[str, tuple[Rows, Array]]:
        """PyTorch's result, as the matrix of each output."""
        outputs = {}
        for (name, symbol), tensor in zip(self.results, tensors_in(result), strict=True):
            rows = tensor if symbol.axis is None else tensor.movedim(symbol.axis, 0)
            width = (
                symbol.width
                if symbol.axis is None and tensor.numel() % symbol.width == 0
                else width_of(tensor, symbol.axis)
            )
            outputs[name] = (symbol.rows, rows.reshape(-1, width).double().numpy())
        return outputs


def _difference(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    scale = np.abs(expected).max(axis=1, keepdims=True, initial=1.0)
    return float(np.nan_to_num(np.abs(actual - expected) / scale, nan=np.inf, posinf=np.inf).max(initial=0.0))


def _compare(
    traced: Traced, model: torch.nn.Module, arguments: Mapping[str, Any], place: str, causes: str
) -> dict[str, tuple[Rows, Array]]:
    """PyTorch's outputs, once wgnn has given the same."""
    try:
        session = _native.Session(open_device("cpu"), traced.model(), False, False)
        actual = dict(session.run(_native.Graph(traced.signature.graph_fields(arguments))))
    except Error as cause:
        raise ExportError(f"the exported model fails on {place}: {cause}") from cause
    for answer in (original.answer, original.precise_answer):
        if (result := answer(model, arguments)) is not None:
            expected = traced.as_outputs(result)
            worst = max(expected, key=lambda name: _difference(actual[name], expected[name][1]))
            if (difference := _difference(actual[worst], expected[worst][1])) <= TOLERANCE:
                return expected
    shapes = actual[worst].shape, expected[worst][1].shape
    gap = (
        f"differs from PyTorch's by {difference:.1e}, and {TOLERANCE:.0e} is allowed"
        if shapes[0] == shapes[1]
        else f"is {shapes[0]}, and PyTorch's is {shapes[1]}"
    )
    raise ExportError(f"on {place} the exported model's output {gap}. {causes}")


def export_model(model: Any, example: Any, path: str | os.PathLike[str], stores_sample: bool) -> None:
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        raise ExportError(f"expected a torch.nn.Module that is not scripted, found {type(model).__name__}")
    copied = original.copy_for_evaluation(getattr(model, "_orig_mod", model))
    arguments = original.converted(bind(copied, example), torch.float32)
    if any(map(torch.nn.parameter.is_lazy, copied.parameters())):
        before = sum(map(torch.nn.parameter.is_lazy, copied.parameters()))
        original.answer(copied, arguments)
        if sum(map(torch.nn.parameter.is_lazy, copied.parameters())) < before:
            raise ExportError(
                "the model has lazy parameters, which get their values when it first runs; run it before exporting"
            )
    traced = Traced(copied, arguments)
    causes = "Randomness, code outside torch, or ties among neighbours or largest values can cause that."
    _compare(traced, copied, arguments, "the example", causes)

    part = sample.Part(Example(arguments), traced.recorder.fixed_nodes)
    small = with_values(arguments, part.values())
    causes = "The model may compute with a size, as in x / x.size(0), which was then exported as a constant."
    try:
        answers = _compare(traced, copied, small, "a smaller graph", causes)
    except (RuntimeError, IndexError, AssertionError, ValueError) as cause:
        raise ExportError(
            f"the model itself fails on a smaller graph, so it cannot be exported for any size: {cause}"
        ) from cause
    kept = [(part.answered_rows(answers[name][0], len(answers[name][1])), answers[name][1]) for name in traced.outputs]
    traced.model(sample.encode(traced.signature.graph_fields(small), kept) if stores_sample else None).save(path)

    if unused := [name for name, weight in copied.named_parameters() if id(weight) not in traced.tracer.read]:
        warnings.warn(f"`forward` never reads these weights, so they are left out: {', '.join(unused)}", stacklevel=3)
