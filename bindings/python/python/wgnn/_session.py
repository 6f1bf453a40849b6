"""Running a model."""

import json
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, Literal

import numpy as np

from . import _models, _native
from ._devices import Path, Strategy, duration, open_device
from ._errors import InputError
from ._read_only import ReadOnly
from ._signature import Signature
from ._values import Array, as_rows


class Graph(ReadOnly):
    """A graph's fields, copied and sorted once. Running on the same `Graph` again only computes.

    The constructor takes a `Data`, or fields under PyG's names. `Session.graph` takes an exported model's own
    arguments.
    """

    def __init__(self, *data: Any, **fields: Any) -> None:
        self._native = _native.Graph(_models.fields_for(None, data, fields))

    @classmethod
    def load(cls, source: Path, **reading: Any) -> "Graph":
        """Loads a graph file, or generates a graph such as `rmat:nodes=1000,edges=9000,features=16`.

        The keywords are the command's flags for reading, such as `features="people.csv"`, `undirected=True`,
        `feature_columns=["age", "5-9"]`, `label_column="role"` and `node_types=("user", "item")`.
        """
        return cls._from_native(_native.Graph.load(source, reading))

    def node_ids(self, node_type: str = "") -> list[str]:
        """Returns the id that the graph's file gave to the node of each row. A heterogeneous graph needs a
        `node_type`.
        """
        return self._native.node_ids(node_type)

    @classmethod
    def _from_native(cls, native: _native.Graph) -> "Graph":
        graph = cls.__new__(cls)
        graph._native = native
        return graph


def graph_for(
    signature: Signature | None, arguments: tuple[Any, ...], named: Mapping[str, Any], earlier: Graph | None = None
) -> Graph:
    """Returns the graph that a call's arguments stand for. Edges that `earlier` has too are not sorted again."""
    if len(arguments) == 1 and isinstance(kept := arguments[0], Graph):
        return Graph._from_native(kept._native.with_fields(_models.new_fields(signature, named))) if named else kept
    fields = _models.fields_for(signature, arguments, named)
    return Graph._from_native(_native.Graph(fields, earlier._native if earlier else None))


class Session(ReadOnly):
    """A model on a device. Other Python threads run while it computes, and may share the session.

    `model` is a file's path or its bytes; `weights` goes with a `model.json`. `device` is `auto` (the best hardware
    GPU, or else the CPU), `gpu`, `cpu`, `reference`, or an adapter's number or part of its name. With commas, as in
    `"0,1"`, it names several devices, which share the work as `strategy` says. `memory_limit` is a number of bytes, or
    text such as `"64MiB"`. A model that needs more GPU memory than that is streamed from the host, or from
    `offload_dir`. With `returns="torch"`, results are torch tensors, which share the arrays' memory.
    """

    def __init__(
        self,
        model: _models.Source,
        device: str | int = "auto",
        *,
        weights: Path | None = None,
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
        loaded = _models.load(model, weights)
        self._signature = _models.signature_of(loaded)
        self._device = open_device(device, database)
        options = {"precision": precision, "reorder": reorder, "memory_limit": memory_limit, "offload_dir": offload_dir}
        self._native = _native.Session(self._device, loaded, {**options, "strategy": strategy})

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
