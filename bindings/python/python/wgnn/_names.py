"""The names that a trained model keeps of the files that it was trained on."""

import json
from dataclasses import dataclass

from . import _models


@dataclass(frozen=True)
class Names:
    """Each list is in the model's own order. What the training files did not name is absent, and goes by position."""

    #: By field, such as `x` or `edge_attr`.
    columns: dict[str, list[str]]
    #: The class of each column of the output, under `y`, or under `y.TYPE` with node types.
    classes: dict[str, list[str]]
    #: By the number in `edge_type`.
    relations: list[str] | None
    #: The node of each row of an `Embedding`, by node type, which is `""` in a graph without types.
    node_ids: dict[str, list[str]]


def names(model: _models.Source) -> Names:
    """The names of a trained model's columns, classes and relations, and the ids of the nodes that it has weights for.

    A `Graph.load` with names is joined by them. Arrays have none, and must be in this order.
    """
    return Names(**json.loads(_models.load(model, None).names()))
