"""Runs the exported model beside PyTorch's."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch

from .. import _native
from .._devices import open_device
from .._errors import Error, ExportError
from .._signature import arrays_in, as_rows, shaped
from .._values import Array
from . import original
from .places import REQUIRED
from .traced import Traced
from .tracer import tensors_in

#: As in `wgnn infer --verify`, this is relative to each row's largest magnitude, or to a floor if that is larger.
TOLERANCE = 1e-4
#: An error within this factor of PyTorch's own rounding is reported as rounding. It is refused all the same.
SIMILAR = 10
ROUNDING = (
    "PyTorch's own float32 answer is about as far from its float64 one, as for a small difference of large values; "
    "return those values, and compute the rest outside the model."
)


class Unsuitable(ExportError):
    """The inputs do not meet a requirement that the exported model checks."""


def is_finite(result: Any) -> bool:
    return all(bool(tensor.isfinite().all()) for tensor in tensors_in(result))


def _floor(tensor: torch.Tensor) -> float:
    """Returns 1, or less if the example's whole output is smaller than 1, since any output would then pass."""
    return min(1.0, float(np.abs(tensor.detach().double().numpy()).max(initial=0.0))) or 1.0


def _difference(actual: Array, expected: Array, floor: float) -> float:
    scale = np.abs(expected).max(axis=1, keepdims=True, initial=floor)
    return float(np.nan_to_num(np.abs(actual - expected) / scale, nan=np.inf, posinf=np.inf).max(initial=0.0))


def _as_matrix(tensor: torch.Tensor, entry: dict[str, Any], outputs: Mapping[str, Array]) -> Array | None:
    """Returns PyTorch's tensor laid out as a wgnn output, or `None` if the user would get that output in
    another shape.
    """
    expected, like = tensor.detach().double().numpy(), outputs[entry["output"]]
    # `squeeze` drops the rows' dimension where there is one row, which only such a graph can show.
    if len(like) == 1 and list(expected.shape) == entry["shape"]:
        entry["squeezes"] = True
        return np.reshape(expected, like.shape)
    return as_rows(expected, entry) if shaped(like, entry, outputs).shape == expected.shape else None


class Comparison:
    def __init__(self, traced: Traced, model: torch.nn.Module, on_example: Any) -> None:
        self.traced, self.model = traced, model
        self.floors = [_floor(tensor) for tensor in tensors_in(on_example)]

    def run(self, arguments: Mapping[str, Any], place: str) -> dict[str, Array]:
        """Returns the exported model's outputs."""
        try:
            session = _native.Session(open_device("cpu"), self.traced.model(), {})
            return dict(session.run(_native.Graph(self.traced.signature.graph_fields(arguments))))
        except Error as cause:
            kind = Unsuitable if REQUIRED in str(cause) else ExportError
            raise kind(f"the exported model fails on {place}: {cause}") from cause

    def agrees_by_key(self, actual: Mapping[str, Array], result: Any) -> bool:
        """Whether wgnn's outputs `actual` match all of PyTorch's `result`, whose dictionaries may have another
        order.
        """
        found = 0
        for (path, entry), floor in zip(arrays_in(self.traced.signature.result), self.floors, strict=True):
            if (own := actual.get(entry["output"])) is not None:
                try:
                    expected = _as_matrix(reduce(getitem, path, result), entry, actual)
                except (LookupError, TypeError, AttributeError):
                    return False
                if expected is None or _difference(own, expected, floor) > TOLERANCE:
                    return False
                found += 1
        return found == len(tensors_in(result))

    def require_same(self, arguments: Mapping[str, Any], result: Any, place: str, causes: str) -> dict[str, Array]:
        """Raises unless wgnn's outputs on `arguments` match PyTorch's `result`. Returns PyTorch's outputs."""
        actual = self.run(arguments, place)
        found = self._matched(actual, result)
        # PyG's own long sums round more than wgnn's.
        if isinstance(found, str) and (precise := original.output_in(torch.float64, self.model, arguments)) is not None:
            found = self._matched(actual, precise)
            may_be_rounding = is_finite(result) and not original.has_doubles(self.model, arguments)
            if isinstance(found, str) and may_be_rounding and self._is_sensitive(actual, result, precise):
                causes = ROUNDING
        if isinstance(found, str):
            raise ExportError(f"on {place} the exported model's output {found}. {causes}")
        return found

    def _is_sensitive(self, actual: Mapping[str, Array], result: Any, precise: Any) -> bool:
        """Whether wgnn is about as far from PyTorch's `precise` result in float64 as PyTorch's own `result` is."""
        tensors = tensors_in(result), tensors_in(precise)
        if not len(tensors[0]) == len(tensors[1]) == len(self.floors):
            return False
        for (entry, _), floor, *both in zip(self.traced.results, self.floors, *tensors, strict=True):
            single, double = (_as_matrix(own, entry, actual) for own in both)
            if single is None or double is None:
                return False
            rounding = SIMILAR * _difference(single, double, floor)
            if _difference(actual[entry["output"]], double, floor) > max(TOLERANCE, rounding):
                return False
        return True

    def _matched(self, actual: Mapping[str, Array], result: Any) -> dict[str, Array] | str:
        """Returns PyTorch's outputs if wgnn's match them, and otherwise a description of the difference."""
        tensors, results = tensors_in(result), self.traced.results
        if not len(tensors) == len(results) == len(self.floors):
            return f"has {len(results)} tensors, and PyTorch's has {len(tensors)}"
        outputs = dict(actual)
        for (entry, _), tensor, floor in zip(results, tensors, self.floors, strict=True):
            own = actual[entry["output"]]
            if (expected := _as_matrix(tensor, entry, actual)) is None:
                return f"is {shaped(own, entry, actual).shape}, and PyTorch's is {tuple(tensor.shape)}"
            if (difference := _difference(own, expected, floor)) > TOLERANCE:
                return f"differs from PyTorch's by {difference:.1e}, and {TOLERANCE:.0e} is allowed"
            outputs[entry["output"]] = expected
        return outputs
