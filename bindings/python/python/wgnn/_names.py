"""The names that a trained model keeps of the files that it was trained on."""

import json
from dataclasses import dataclass

from . import _models


@dataclass(frozen=True)
class Names:
    """A trained model's names, each list in the model's own order.

    Whatever the training files did not name is absent here, and is matched by position.
    """

    #: Column names by field, such as `x` or `edge_attr`.
    columns: dict[str, list[str]]
    #: The class of each column of the output, under `y`, or under `y.TYPE` with node types.
    classes: dict[str, list[str]]
    #: Relation names, indexed by the number in `edge_type`.
    relations: list[str] | None
    #: The node of each row of an `Embedding`, by node type, which is `""` in a graph without types.
    node_ids: dict[str, list[str]]


def names(model: _models.Source) -> Names:
    """Returns the names of a trained model's columns, classes and relations, and the ids of the nodes it has weights
    for.

    A graph from `Graph.load` that has names is matched to the model by name. Arrays have no names, and must be in the
    model's order.
    """
    return Names(**json.loads(_models.load(model, None).names()))
