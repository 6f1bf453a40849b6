"""How the arguments of an exported `forward` become a graph's fields, and its outputs the value that it returned.

`export` stores this as JSON under the metadata key `wgnn.python`.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from ._doubles import refuse_lost_differences
from ._errors import InputError
from ._values import (
    Array,
    SparseParts,
    as_array,
    as_field,
    flatten,
    has_attributes,
    is_data,
    is_sparse,
    item_name,
    root_of,
    typed_name,
    whole_of,
)

KEY = "wgnn.python"
FORMAT = 1
DIGEST = "sha256:"


def as_constant(value: Any) -> str | None:
    """Returns text that identifies a setting's value, or `None` for a value that may hold a graph's data."""
    if isinstance(value, list | tuple | Mapping):
        parts = [as_constant(part) for part in (value.items() if isinstance(value, Mapping) else value)]
        return None if None in parts else f"[{', '.join(map(str, parts))}]"
    plain = value.item() if isinstance(value, np.generic) else value
    is_setting = isinstance(plain, bool | int | float | str | Enum | None) or type(plain).__name__ in (
        "device",
        "dtype",
    )
    return repr(plain) if is_setting else None


def digest(constant: str) -> str:
    """Returns a hash that stands for a setting whose value the file must not hold."""
    return DIGEST + hashlib.sha256(constant.encode()).hexdigest()


def shaped(rows: Array, entry: Mapping[str, Any], outputs: Mapping[str, Array]) -> Array:
    """Returns an output in the shape and type in which `forward` returned it.

    If several of its dimensions depend on the graph, the entry has their `axes`, and the `outputs` that are their
    `lengths`.
    """
    if axes := entry.get("axes"):
        lengths = [int(outputs[name].item()) for name in entry["lengths"]]
        return np.moveaxis(rows.reshape(*lengths, *entry["shape"]), range(len(axes)), axes).astype(entry["dtype"])
    array = (rows if entry["shape"] is None else rows.reshape(len(rows), *entry["shape"])).astype(
        entry["dtype"], copy=False
    )
    # `squeeze` removes the rows' dimension only where there is one row.
    if len(array) == 1 and (entry["axis"] is None or entry.get("squeezes")):
        return array[0, ...]
    return np.moveaxis(array, 0, entry["axis"]) if entry["axis"] else array


def as_rows(array: Array, entry: Mapping[str, Any]) -> Array:
    """The inverse of `shaped`."""
    axes = entry.get("axes") or ([entry["axis"]] if entry["axis"] and array.ndim > len(entry["shape"]) else [])
    return np.moveaxis(array, axes, range(len(axes))).reshape(-1, math.prod(entry["shape"]))


def arrays_in(part: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Yields the path of keys and positions to each of a result's tensors, and that tensor's entry."""
    kind, content = part
    if kind == "array":
        yield path, content
    for key, inner in enumerate(content) if kind == "tuple" else content if kind == "dict" else ():
        yield from arrays_in(inner, (*path, tuple(key) if isinstance(key, list) else key))


@dataclass
class Signature:
    arguments: list[str]
    #: The field for each input that the model reads.
    fields: dict[str, str]
    #: The other inputs that the example had. A setting that the model saw is kept as text, and may not change.
    others: dict[str, str | None]
    #: For each node type, an input that has a row per node, or their number if the model fixes it.
    node_counts: dict[str, str | int]
    #: Whether the model would mix the graphs of a batch.
    takes_one_graph: bool
    result: Any
    #: What the model looked for in a `Data`, found or not. `x.*` stands for every type's `x`, and `*` for any name.
    asked: list[str] = field(default_factory=list)
    #: The inputs that state the number of graphs.
    graph_counts: list[str] = field(default_factory=list)
    #: The shape of one row of each input.
    row_shapes: dict[str, list[int]] = field(default_factory=dict)
    #: The optional arguments of `forward` that the example left out, and that would change the result.
    omitted: list[str] = field(default_factory=list)
    #: The lists of edges that a graph may lack.
    optional_edges: list[str] = field(default_factory=list)
    #: PyTorch's type for each input.
    dtypes: dict[str, str] = field(default_factory=dict)
    #: The dimension that counts an input's rows, if it is not the first. With `None`, the whole input is one row.
    row_axes: dict[str, int | None] = field(default_factory=dict)
    #: For each sparse matrix, its layout, and whether its size is the number of nodes.
    sparse: dict[str, tuple[str, bool]] = field(default_factory=dict)
    #: Whether the last graphs of a batch may have no nodes.
    takes_empty_graphs: bool = False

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
        given = flatten(arguments, self._has_items, self._opened)
        loose = {name: value for name, value in arguments.items() if not has_attributes(value)}
        passed = {name for name, value in loose.items() for name in flatten({name: value}, self._has_items)}
        data = next(filter(is_data, arguments.values()), None)
        self._refuse_what_would_be_ignored(given, passed)
        self._refuse_other_settings({**arguments, **given}, data)
        absent = self._absent_types(given)
        if missing := [name for name in self.fields if name not in given and name.partition(".")[2] not in absent]:
            raise InputError(
                f"the model reads {', '.join(missing)}, and was given only {', '.join(given) or 'nothing'}"
            )
        fields: dict[str, Array] = {}
        for name, own in self.fields.items():
            if name not in given:
                continue
            array = self._field(name, given[name])
            if fields.setdefault(own, array) is not array and not np.array_equal(fields[own], array):
                raise InputError(f"{name}: expected the same as the other `{own}`, as it was in the example")
        num_graphs = self._graph_count(given, data, fields)
        refuse_lost_differences({name: fields[own] for name, own in self.fields.items() if own in fields})
        return fields | self._node_counts(given, absent) | num_graphs

    def replaced_fields(self, arguments: Mapping[str, Any]) -> dict[str, Array]:
        """Returns the fields for some inputs. The nodes, the edges and the batch cannot be among them."""
        given = flatten(arguments, self._has_items)
        for name in given:
            if name not in self.fields:
                raise InputError(f"the model was exported without `{name}`; it reads {', '.join(self.fields)}")
            if root_of(own := self.fields[name]) == "batch":
                raise InputError(f"{name}: another batch makes a new graph")
            if twins := [other for other, field in self.fields.items() if field == own and other != name]:
                raise InputError(f"{name}: it was the same as `{twins[0]}` in the example; pass all arguments")
        arrays = {name: self._field(name, value) for name, value in given.items()}
        refuse_lost_differences(arrays)
        return {self.fields[name]: array for name, array in arrays.items()}

    def _absent_types(self, given: Mapping[str, Any]) -> set[str]:
        """Returns the optional edge types that are not given, and their node types, whose inputs the model may not
        need.
        """
        lists = [own for name, own in self.fields.items() if own in self.optional_edges and name not in given]
        kinds = [name.partition(".")[2] for name in lists]
        return {*kinds, *(end for kind in kinds for end in kind.split(".")[::2])}

    def _has_items(self, name: str, value: Any) -> bool:
        """Whether the list `name` held separate inputs in the example. Any other list is an array."""
        first = item_name(name, 0).partition(".")[0].removesuffix("0]")
        return isinstance(value, list | tuple) and any(own.startswith(first) for own in (*self.fields, *self.others))

    def _opened(self, name: str, value: Any) -> Any:
        if name not in self.sparse or isinstance(value, SparseParts) or value is None:
            return value
        if not is_sparse(value):
            raise InputError(f"{name}: expected a sparse matrix, as in the example, found {type(value).__name__}")
        layout, is_square = self.sparse[name]
        parts = SparseParts.of(value, is_square)
        if is_square and parts.size[0] != parts.size[1]:
            raise InputError(f"{name}: expected a square matrix, as in the example, found the shape {parts.size}")
        # PyG pairs such values with the entries in the order that the layout stores them.
        others = [own for own, at in self.fields.items() if at.startswith("edge_") and own not in parts.named(name)]
        if others and parts.layout != layout:
            raise InputError(f"{name}: expected the example's layout, {layout}, since `{others[0]}` follows its order")
        return parts

    def _field(self, name: str, value: Any) -> Array:
        if name in self.row_axes:
            axis, value = self.row_axes[name], as_array(value, name, keeps_doubles=True)
            if axis is not None and value.ndim <= axis:
                raise InputError(f"{name}: expected {len(self.row_shapes[name]) + 1} dimensions, found {value.ndim}")
            value = value.reshape(1, -1) if axis is None else np.moveaxis(value, axis, 0)
        array, expected = as_field(value, self.fields[name]), self.row_shapes.get(name)
        if array.ndim == 0:
            raise InputError(f"{name}: expected an array, found the number {value}")
        # A row's values may be flattened, but not in another arrangement.
        if expected is not None and len(shape := np.shape(value)) > 2 and list(shape[1:]) != expected:
            raise InputError(f"{name}: expected rows of the shape {tuple(expected)}, found {tuple(shape[1:])}")
        return array

    def _node_counts(self, given: Mapping[str, Any], absent: set[str]) -> dict[str, Array]:
        counts = {}
        for kind, source in self.node_counts.items():
            name = typed_name("num_nodes", kind or None)
            if isinstance(source, int):
                counts[name] = np.array(source, dtype=np.int64)
                continue
            rows = np.shape(given[source])[self.row_axes.get(source) or 0 :][:1] if source in given else ()
            is_needed = not self.asked or self._was_asked(source)
            if name in given:
                counts[name] = as_field(given[name], name)
                if is_needed and rows and not np.array_equal(counts[name].flatten(), rows):
                    raise InputError(f"{name}: expected {rows[0]}, the rows of `{source}`, found {given[name]}")
            elif rows:
                counts[name] = np.array(rows[0], dtype=np.int64)
            elif is_needed and kind not in absent:
                raise InputError(f"the model counts the nodes by `{source}`; pass it, or `{name}`")
        return counts

    def _was_asked(self, name: str) -> bool:
        return not {whole_of(name), f"{root_of(name)}.*", "*"}.isdisjoint(self.asked)

    def _refuse_what_would_be_ignored(self, given: Mapping[str, Any], passed: set[str]) -> None:
        """Refuses inputs that the model would ignore. `passed` omits those in a `Data`, which may hold more than is
        needed.
        """
        for name, value in given.items():
            if self.takes_one_graph and root_of(name) == "batch" and as_field(value, name).any():
                raise InputError(
                    "the model was exported without `batch`, and would mix these graphs; export it with one"
                )
            if name in self.fields or name in self.others or name in self.graph_counts or root_of(name) == "num_nodes":
                continue
            if (
                name in passed
                or self._was_asked(name)
                or root_of(name) in self.omitted
                or name.startswith("edge_index.")
            ):
                raise InputError(f"the model was exported without `{name}`; it reads {', '.join(self.fields)}")

    def _refuse_other_settings(self, given: Mapping[str, Any], data: Any) -> None:
        """Refuses settings that differ from the example's.

        An argument that is left out keeps the example's value. An attribute that a `Data` lacks does not.
        """
        for name, constant in self.others.items():
            if constant is not None and (name in given or (data is not None and self._was_asked(name))):
                value = given[name] if name in given else getattr(data, name, None)
                if constant.startswith(DIGEST):
                    if digest(as_constant(value) or "") != constant:
                        raise InputError(f"the model was exported for the example's `{name}`, found {value!r}")
                elif as_constant(value) != constant:
                    raise InputError(f"the model was exported for {name}={constant}, found {value!r}")

    def _graph_count(self, given: Mapping[str, Any], data: Any, fields: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the field `num_graphs`, if the last graphs of the batch have no nodes."""
        batches = [array for name, array in fields.items() if root_of(name) == "batch"]
        for name in self.graph_counts if batches else []:
            stated = given.get(name, getattr(data, name, None))
            count = max(int(batch.max(initial=-1)) + 1 for batch in batches)
            if stated is not None and not np.array_equal(stated, count):
                if self.takes_empty_graphs and stated > count:
                    return {"num_graphs": np.array(stated, dtype=np.int64)}
                raise InputError(f"{name}: expected {count}, the graphs that `batch` reaches, found {stated}")
        return {}

    def output(self, key: Any, keyword: str) -> dict[str, Any]:
        """Returns the entry of the result's tensor at `key`, or of its only tensor. A nested tensor's `key` is
        a tuple.
        """
        found = dict(arrays_in(self.result))
        for path, entry in found.items():
            if key in (path, *path[: len(path) == 1], entry["output"]) or (key is None and len(found) == 1):
                return entry
        keys = " or ".join(repr(path[0] if len(path) == 1 else path or None) for path in found)
        raise InputError(f"{keyword}: expected {keys}, for what `forward` returns, found {key!r}")

    def rebuild(self, outputs: Mapping[str, Array], convert: Callable[[Array], Any] = np.asarray) -> Any:
        return self.rebuilt(outputs, lambda *given: convert(shaped(*given)))

    def rebuilt(self, outputs: Mapping[str, Any], shape: Callable[..., Any], part: Any = None) -> Any:
        """Returns what `forward` would. `shape` makes one of its tensors, as `shaped` does."""
        kind, content = part or self.result
        if kind == "tuple":
            return tuple(self.rebuilt(outputs, shape, inner) for inner in content)
        if kind == "dict":
            return {
                tuple(key) if isinstance(key, list) else key: self.rebuilt(outputs, shape, inner)
                for key, inner in content
                if inner[0] != "array" or inner[1]["output"] in outputs or inner[1].get("absent") != "omitted"
            }
        if kind == "array" and content["output"] in outputs:
            return shape(outputs[content["output"]], content, outputs)
        # Export has seen whether PyG omits such an output or returns `None`, unless PyG fails there.
        if kind == "array" and "absent" not in content:
            raise InputError("the graph lacks edge types that one of the model's outputs needs")
        return None
