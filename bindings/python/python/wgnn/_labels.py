"""What training reads of a graph beside the model's inputs: labels, the split, and labelled pairs of nodes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import _native
from ._errors import InputError
from ._values import Array, as_field, flatten, is_data, root_of

_WHOLE_SPLITS = ("split", "splits", "split_idx")


def is_training_field(name: str, learns_links: bool) -> bool:
    return root_of(name) == "batch" or _native.Trainer.reads(name, learns_links)


def training_fields(graph: Any, learns_links: bool) -> dict[str, Array]:
    """Returns the labels, split and labelled pairs of a `Data` or a dictionary, whether they are tensors, arrays or
    lists.
    """
    if is_data(graph):
        given = flatten({"": graph}, lambda *_: False)
    else:
        given = {name: value for name, value in graph.items() if name in _WHOLE_SPLITS}
        given |= flatten({name: value for name, value in graph.items() if name not in given}, lambda *_: False)
    fields: dict[str, Array] = {}
    for name, value in given.items():
        root, dot, kind = name.partition(".")
        if root in _WHOLE_SPLITS and isinstance(value, Mapping):
            # The form that OGB's `get_idx_split` returns. With node types, each split is a dictionary by type.
            parts = flatten({f"{part}_idx{dot}{kind}": rows for part, rows in value.items()}, lambda *_: False)
            fields |= {part: as_field(rows, name) for part, rows in parts.items()}
        elif root in _WHOLE_SPLITS:
            # Only the name is passed on: the library refuses such a field, whatever it holds, unless there are masks
            # too.
            fields[name] = np.zeros(0, np.int64)
        elif is_training_field(name, learns_links):
            fields[name] = as_field(value, name)
            _refuse_unshifted_rows(graph, name, fields[name])
    return fields


def _refuse_unshifted_rows(graph: Any, name: str, values: Array) -> None:
    """`Batch.from_data_list` shifts a graph's node numbers only under a name that has "index" in it."""
    root = root_of(name)
    sliced = (getattr(graph, "_slice_dict", None) or {}) if getattr(graph, "num_graphs", 1) > 1 else {}
    was_joined = root in sliced or any(isinstance(by_name, dict) and root in by_name for by_name in sliced.values())
    is_split = root != "y" and _native.Trainer.reads(name, False)
    if was_joined and is_split and "index" not in root and values.max(initial=0) > 1:
        raise InputError(f"{name}: in a Batch it holds each graph's own node numbers; give each graph a mask")


def held_out_pairs(validation: Any, test: Any) -> dict[str, Array]:
    """Returns the labelled pairs of the last two results of `RandomLinkSplit`, under names such as
    `val_edge_label_index`.
    """
    fields: dict[str, Array] = {}
    for prefix, data in ("val", validation), ("test", test):
        own = {name: value for name, value in training_fields(data, True).items() if "edge_label" in root_of(name)}
        if not own:
            raise InputError(f"graph: expected `edge_label_index` and `edge_label` in the {prefix} data, found neither")
        fields |= {f"{prefix}_{name}": value for name, value in own.items() if value.size}
    return fields
