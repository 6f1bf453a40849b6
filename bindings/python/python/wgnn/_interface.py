"""A model's account of its inputs and outputs."""

import json
from dataclasses import dataclass
from typing import Literal

from . import _native


@dataclass(frozen=True)
class TensorInfo:
    """One of a model's inputs or outputs. An attribute that does not apply to it is `None`."""

    #: PyTorch's name: an argument of `forward`, or a key of its result.
    name: str
    #: The name within the model's description: an input's field, or an output's layer.
    stored_name: str
    role: Literal["values", "edges", "batch"]
    #: What it has a row for. An edge list is 2 × E, and has a column for each edge.
    rows: Literal["nodes", "edges", "graphs", "fixed", "any", "computed"]
    #: The number of values in a row, or `None` if the model takes any.
    width: int | None
    type: Literal["float32", "int64", "bool"]
    #: If its values pick rows of a table, any whole number from 0 that is below this is valid.
    limit: int | None
    #: Whether a graph may lack it.
    optional: bool
    node_type: str | None
    #: The input whose edges it has a row for, and the types of node at their ends.
    edge_list: str | None
    source_type: str | None
    target_type: str | None
    #: The number of its rows, if that is fixed.
    row_count: int | None


def interface_of(model: _native.Model) -> tuple[list[TensorInfo], list[TensorInfo]]:
    """Returns the inputs and the outputs."""
    inputs, outputs = ([TensorInfo(**entry) for entry in listed] for listed in json.loads(model.interface()))
    return inputs, outputs


def layer_of(model: _native.Model, key: object) -> object:
    """Returns the layer of the output whose name is `key`. Any other key is returned as it is."""
    return next((own.stored_name for own in interface_of(model)[1] if own.name == key), key)
