"""How the arguments of an exported `forward` become a graph's fields, and its outputs the value that it returned.

`export` stores this as JSON under the metadata key `wgnn.python`.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ._errors import InputError
from ._values import Array, as_field, flatten, is_data, typed_name

KEY = "wgnn.python"
FORMAT = 1


@dataclass
class Signature:
    arguments: list[str]
    #: The field for each input that the model reads.
    fields: dict[str, str]
    #: The other inputs that the example had. What is not a tensor is kept as its `repr`, and may not change.
    others: dict[str, str | None]
    #: For each node type, an input that has a row per node, or their number if the model fixes it.
    node_counts: dict[str, str | int]
    #: Whether the model would mix the graphs of a batch.
    takes_one_graph: bool
    result: Any

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)})

    @staticmethod
    def from_json(text: str) -> "Signature":
        try:
            stored = json.loads(text)
            if (found := stored.pop("format")) != FORMAT:
                raise InputError(f"{KEY}: expected format {FORMAT}, which this release reads, found {found}")
            return Signature(**stored)
        except (json.JSONDecodeError, AttributeError, KeyError, TypeError) as cause:
            raise InputError(f"{KEY}: the model's metadata is damaged: {cause}") from None

    def bind(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        if len(positional) == 1 and is_data(positional[0]):
            return {"": positional[0], **named}
        if len(positional) > len(self.arguments):
            raise InputError(f"expected the arguments {', '.join(self.arguments)}, found {len(positional)}")
        if twice := set(self.arguments[: len(positional)]) & set(named):
            raise InputError(f"`{min(twice)}` is given twice")
        return {**dict(zip(self.arguments, positional, strict=False)), **named}

    def graph_fields(self, arguments: Mapping[str, Any]) -> dict[str, Array]:
        given = flatten(arguments)
        self._refuse_what_would_be_ignored(arguments, given)
        if missing := [name for name in self.fields if name not in given]:
            raise InputError(
                f"the model reads {', '.join(missing)}, and was given only {', '.join(given) or 'nothing'}"
            )
        fields = {field: as_field(given[name], field) for name, field in self.fields.items()}
        for kind, source in self.node_counts.items():
            name = typed_name("num_nodes", kind or None)
            if isinstance(source, int) or source in given:
                fields[name] = np.array(
                    source if isinstance(source, int) else np.shape(given[source])[0], dtype=np.int64
                )
            elif name in given:
                fields[name] = as_field(given[name], name)
        return fields

    def _refuse_what_would_be_ignored(self, arguments: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        for name, value in flatten({name: value for name, value in arguments.items() if not is_data(value)}).items():
            if name not in self.fields and name not in self.others and name.split(".")[0] != "num_nodes":
                raise InputError(f"the model was exported without `{name}`; it reads {', '.join(self.fields)}")
            if self.others.get(name) not in (None, repr(value)):
                raise InputError(f"the model was exported for {name}={self.others[name]}, found {value!r}")
        for name in given:
            if self.takes_one_graph and name.split(".")[0] == "batch" and as_field(given[name], name).any():
                raise InputError(
                    "the model was exported without `batch`, and would mix these graphs; export it with one"
                )

    def rebuild(self, outputs: Mapping[str, Array], part: Any = None) -> Any:
        kind, content = part or self.result
        if kind == "tuple":
            return tuple(self.rebuild(outputs, inner) for inner in content)
        if kind == "dict":
            return {
                tuple(key) if isinstance(key, list) else key: self.rebuild(outputs, inner) for key, inner in content
            }
        rows = outputs[content["output"]]
        shaped = rows.reshape(len(rows), *content["shape"]).astype(content["dtype"], copy=False)
        if content["axis"] is not None:
            return np.moveaxis(shaped, 0, content["axis"])
        # `squeeze` removes the rows' dimension only where there is one row.
        return shaped[0, ...] if len(shaped) == 1 else shaped
