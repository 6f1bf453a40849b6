"""Running a model."""

import json
from collections.abc import Callable, Collection, Mapping
from functools import partial
from importlib import import_module
from typing import Any, Literal

import numpy as np

from . import _models, _native
from ._devices import Path, Strategy, duration, open_device
from ._errors import InputError
from ._interface import TensorInfo, interface_of
from ._read_only import ReadOnly
from ._signature import Signature
from ._values import Array, as_field, as_pairs, as_rows


class Graph(ReadOnly):
    """A graph's fields, copied and sorted once. Running on the same `Graph` again only computes.

    The constructor takes a `Data`, or fields under PyG's names. `Session.graph` takes an exported model's own
    arguments.
    """

    def __init__(self, *data: Any, **fields: Any) -> None:
        self._native = _native.Graph(_models.fields_for(None, data, fields))
        #: The field of each of `forward`'s arguments, if a session made the graph.
        self._stored_names: Mapping[str, str] = {}

    @classmethod
    def load(cls, source: Path, *, model: "Session | None" = None, **reading: Any) -> "Graph":
        """Loads a graph file, or generates a graph such as `rmat:nodes=1000,edges=9000,features=16`.

        The keywords are the command's flags for reading, such as `features="people.csv"`, `undirected=True`,
        `feature_columns=["age", "5-9"]`, `label_column="role"` and `node_types=("user", "item")`. With `model`, a
        file's arrays may have the names of that session's inputs.
        """
        return cls._from_native(_native.Graph.load(source, reading, model._model if model else None))

    def save(self, path: Path) -> None:
        """Writes the graph as a `.npz` with PyG's field names."""
        self._native.save(path)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_graph, (type(self), self._native.to_bytes()), _own_attributes(self, ["_native"])

    @property
    def num_nodes(self) -> int:
        """The number of nodes, of all types."""
        return self._native.sizes()[0]

    @property
    def num_edges(self) -> int:
        """The number of edges in `edge_index`, of all types."""
        return self._native.sizes()[1]

    @property
    def num_graphs(self) -> int:
        """The number of graphs in the batch, which is 1 if the graph is no batch."""
        return self._native.sizes()[2]

    def add_edges(self, edges: Any, /, name: str = "edge_index", **fields: Any) -> "Graph":
        """Returns the graph with these 2 × E edges after those of the list `name`.

        The keywords are the new edges' rows of each field of that list. All other values stay.
        """
        arrays = {self._stored(own): as_field(value, own).astype(np.float32) for own, value in fields.items()}
        rows = {own: array if array.ndim == 2 else array.reshape(-1, 1) for own, array in arrays.items()}
        return self._edited(self._native.with_added_edges(self._stored(name), as_pairs(edges, name), rows))

    def remove_edges(self, edges: Any, /, name: str = "edge_index") -> "Graph":
        """Returns the graph without those edges of the list `name` that are among these 2 × E ones."""
        return self._edited(self._native.without_edges(self._stored(name), as_pairs(edges, name)))

    def partition(self, parts: int, *, seed: int = 0) -> Array:
        """Returns a part for each node, with few edges between the parts."""
        return self._native.partition(parts, seed)

    def _stored(self, name: str) -> str:
        return self._stored_names.get(name, name)

    def _edited(self, native: _native.Graph) -> "Graph":
        return Graph._from_native(native, self._stored_names)

    def node_ids(self, node_type: str = "") -> list[str]:
        """Returns the id that the graph's file gave to the node of each row. A heterogeneous graph needs a
        `node_type`.
        """
        return self._native.node_ids(node_type)

    @classmethod
    def _from_native(cls, native: _native.Graph, stored_names: Mapping[str, str] | None = None) -> "Graph":
        graph = cls.__new__(cls)
        graph._native, graph._stored_names = native, stored_names or {}
        return graph


def _unpickled_graph(kind: type[Graph], npz: bytes) -> Graph:
    return kind._from_native(_native.Graph.from_bytes(npz))


def _own_attributes(owner: object, rebuilt: Collection[str]) -> dict[str, Any]:
    """Returns what unpickling must restore, such as the attributes of a user's subclass."""
    return {name: value for name, value in vars(owner).items() if name not in rebuilt}


def graph_for(
    signature: Signature | None, arguments: tuple[Any, ...], named: Mapping[str, Any], earlier: Graph | None = None
) -> Graph:
    """Returns the graph that a call's arguments stand for. Edges that `earlier` has too are not sorted again."""
    if len(arguments) == 1 and isinstance(kept := arguments[0], Graph):
        return kept._edited(kept._native.with_fields(_models.new_fields(signature, named))) if named else kept
    fields = _models.fields_for(signature, arguments, named)
    native = _native.Graph(fields, earlier._native if earlier else None)
    return Graph._from_native(native, signature.fields if signature else None)


class Session(ReadOnly):
    """A model on a device. Other Python threads run while it computes, and may share the session.

    `model` is a file's path or its bytes. `weights` is the safetensors file of a `model.json`. With an exported file it
    is a `state_dict`, or a safetensors file of one, to use in place of the file's own. `device` is `auto` (the best
    hardware GPU, or else the CPU), `gpu`, `cpu`, `reference`, or an adapter's id, number or part of its name. With
    commas, as in
    `"0,1"`, it names several devices, which share the work as `strategy` says. `memory_limit` is a number of bytes, or
    text such as `"64MiB"`. A model that needs more GPU memory than that is streamed from the host, or from
    `offload_dir`. With `returns="torch"`, results are torch tensors, which share the arrays' memory.
    """

    def __init__(
        self,
        model: _models.Source,
        device: str | int = "auto",
        *,
        weights: _models.Weights | None = None,
        precision: Literal["f32", "f16"] = "f32",
        reorder: bool = False,
        database: Path | None = None,
        memory_limit: int | str | None = None,
        offload_dir: Path | None = None,
        strategy: Strategy = "auto",
        returns: Literal["numpy", "torch"] = "numpy",
    ) -> None:
        if returns not in ("numpy", "torch"):
            raise InputError(f'returns: expected "numpy" or "torch", found {returns!r}')
        self._convert: Callable[[Array], Any] = import_module("torch").from_numpy if returns == "torch" else np.asarray
        self._latest: Graph | None = None
        self._model = loaded = _models.load(model, weights)
        self._signature = _models.signature_of(loaded)
        self._inputs, self._outputs = interface_of(loaded)
        self._device = open_device(device, database)
        options = {"precision": precision, "reorder": reorder, "memory_limit": memory_limit, "offload_dir": offload_dir}
        self._native = _native.Session(self._device, loaded, {**options, "strategy": strategy})
        self._settings = {**options, "strategy": strategy, "device": device, "database": database, "returns": returns}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the model and the settings. Unpickling opens the device of the same name, and plans anew."""
        rebuild = partial(_unpickled_session, type(self), self._model.to_bytes(), self._settings)
        return rebuild, (), _own_attributes(self, _SESSION_STATE)

    @property
    def inputs(self) -> list[TensorInfo]:
        """What the model reads, in the order of `forward`."""
        return list(self._inputs)

    @property
    def outputs(self) -> list[TensorInfo]:
        """What the model returns, in order."""
        return list(self._outputs)

    @property
    def metadata(self) -> dict[str, str]:
        """The metadata in the model's file. The keys that begin with `wgnn.` are wgnn's own."""
        return {key: self._model.metadata(key) or "" for key in self._model.metadata_keys()}

    @property
    def device(self) -> str:
        """The device's name. A software adapter is labelled as such."""
        return self._device.name()

    @property
    def placement(self) -> str | None:
        """Why the latest graph ran on the CPU although `auto` chose a GPU, or `None` if it ran on `device`."""
        return self._native.placement()

    def graph(self, /, *arguments: Any, **named: Any) -> Graph:
        """Returns the `Graph` that `run` would build from these arguments, so that it can be run on many times."""
        return graph_for(self._signature, arguments, named, self._latest)

    def run(self, /, *arguments: Any, **named: Any) -> Any:
        """Runs the model on the arguments of the exported `forward`, on a `Data` or on a `Graph`.

        Values may be NumPy arrays, SciPy matrices or CPU torch tensors. Returns NumPy arrays, shaped and nested as
        `forward` returned its tensors. A model that was not exported takes its fields by name, and returns one matrix,
        or a dictionary if it has several outputs.

        Edges that equal those of the call before are not prepared again. `run(graph, x=new)` replaces fields of a
        `Graph` for this call, and saves even the comparison.
        """
        self._latest = graph = self.graph(*arguments, **named)
        outputs = dict(self._native.run(graph._native))
        if self._signature is not None:
            return self._signature.rebuild(outputs, self._convert)
        converted = {name: self._convert(output) for name, output in outputs.items()}
        return next(iter(converted.values())) if len(converted) == 1 else converted

    def run_nodes(self, graph: Any, nodes: Any, **batches: Any) -> Any:
        """Returns the output's rows for `nodes` as a matrix, computing only what those rows depend on.

        `graph` is a `Graph` or a `Data`; pass the same `Graph` to keep what was prepared. `nodes` are row numbers, or a
        mask. The keywords are `batch_size`, `fan_out` (PyG's `num_neighbors`), `seed`, `output`, `cache` (a size),
        `ranking` and `cold_path`.
        """
        native = self.graph(graph)._native
        rows = as_rows(nodes, "nodes", lambda: self._native.output_nodes(native, batches))
        return self._convert(self._native.run_nodes(native, rows, batches))

    def feature_traffic(self) -> dict[str, Any] | None:
        """Statistics of the features that the latest `run_nodes` read, or `None` if it had no cache."""
        traffic: dict[str, Any] | None = json.loads(self._native.feature_traffic())
        return traffic

    def specialize(self, graph: Graph) -> None:
        """Plans again for graphs like `graph`. Otherwise a session keeps the plan that it made for its first graph."""
        self._native.specialize(self.graph(graph)._native)

    def check(self) -> float:
        """Runs the model's stored sample, and returns the difference from PyTorch's output. Raises if that is too
        large.
        """
        return self._native.check_sample()

    def tune(self, graph: Graph, budget: float = 60) -> None:
        """Measures this model's kernels on `graph` for about `budget` seconds, stores the winners, and uses them."""
        self._native.tune(self.graph(graph)._native, duration(budget))


_SESSION_STATE = ("_convert", "_latest", "_model", "_signature", "_inputs", "_outputs", "_device", "_native")


def _unpickled_session(kind: type[Session], model: bytes, settings: dict[str, Any]) -> Session:
    session = kind.__new__(kind)
    Session.__init__(session, model, **settings)
    return session
