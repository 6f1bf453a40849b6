"""A model's description, weights and signature, from one run on the example."""

import json
from collections.abc import Collection, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import torch

from .. import _native, _signature, _state
from .._errors import ExportError
from .._signature import Signature, as_constant, digest
from .._state import State
from .._values import Array, flatten, has_attributes, root_of, unlisted, whole_of
from . import autograd, edge_types, original, recurrent, rounding  # noqa: F401 (some only register their handlers)
from .arguments import UPDATED, assembled, call_forward, require_gradients, sparse_inputs, with_values
from .attribute_reads import watch
from .conditions import hold, undecided
from .general import GeneralTracer
from .hooks import following
from .inputs import Example
from .original import keeps_modes
from .recorder import Recorder
from .results import as_tensors, refuse_records, restorer_of
from .size_tracer import SizeHandling, SizeTracer
from .sizes import Tree, measures_in
from .symbols import GRAPHS, Edges, Index, Matrix, Unexportable, Unsupported, report
from .tracer import Mode, tensors_in


class Traced:
    """The result of one trace.

    `asked` holds the names that were looked for in a `Data` to make the example's arguments.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        example: Example,
        asked: set[str],
        sizes: SizeHandling,
        mode: Mode = Mode.INFERENCE,
    ) -> None:
        self.example, self.asked, self.sizes, self.recorder = example, set(asked), sizes, Recorder(model)
        self.tracer = (GeneralTracer if example.is_general else SizeTracer)(self.recorder, example.counts, mode, sizes)
        tensors = original.copies(example.tensors, torch.float32)
        for name, own in example.inputs.items():
            self.tracer.bind(tensors[name], own.symbol)
        #: The inputs that are whole numbers, as fields.
        self.numbers = {name: field for name, field in example.numbers.items() if name not in sizes.constants}
        arguments: Mapping[str, Any] = with_values(example.arguments, tensors | self._stated_sizes())
        if isinstance(self.tracer, GeneralTracer):
            self.tracer.note_inputs({own.field: tensors[name] for name, own in example.inputs.items()})
            for name in vars(model).get(UPDATED, ()):
                self.tracer.note_updated(model.get_buffer(name))
        # Gradients are on, so that the tracer sees where the model turns them off.
        with torch.enable_grad(), following(model, self.tracer):
            arguments = assembled(arguments)
            require_gradients(model, arguments)
            with self.tracer.paused():
                for data in filter(has_attributes, arguments.values()):
                    watch(unlisted(data), self.asked)
            returned = call_forward(model, arguments)
            result = as_tensors(returned)
        if not keeps_modes(model):
            refuse_records(returned)
        #: Gives the signature's result the types that `forward` returned.
        self.restore = restorer_of(returned)
        if causes := [own for own in self.tracer.symbols_in(result) if isinstance(own, Unexportable)]:
            raise ExportError(report(causes))
        if not example.is_general and not all(map(self.tracer.symbol, tensors_in(result))):
            raise ExportError("`forward` returns a constant")
        self.unread = [name for name, weight in model.named_parameters() if id(weight) not in self.tracer.read]
        #: Each of the result's tensors, in order: its entry in the signature, and its symbol.
        self.results: list[tuple[dict[str, Any], Matrix]] = []
        structure = self._describe(result)
        #: The outputs that `forward` has detached.
        self.detached = {entry["output"] for entry, own in self.results if self.recorder.is_detached(own)}
        if not self.results:
            raise ExportError("expected `forward` to return a tensor, found only None")
        lengths = [name for entry, _ in self.results for name in entry.get("lengths", ())]
        # In torch a batch norm updates its statistics even if no result depends on it.
        layers = self.recorder.layers if sizes.is_for_one_mode and not self.recorder.is_evaluating else {}
        used = {layer["name"] for layer in self.recorder.needed_by(entry["output"] for entry, _ in self.results)[0]}
        norms = [name for name, layer in layers.items() if layer["type"] == "BatchNorm1d" and name not in used]
        # A session lists the outputs that `forward` returns first.
        self.outputs = list(dict.fromkeys([entry["output"] for entry, _ in self.results] + lengths + norms))
        #: The sizes of the types of node that the model has a table for.
        self.fixed_sizes = {("nodes", kind): count for kind, count in self.recorder.fixed_nodes.items()}
        #: What must be true of a graph's sizes, and where each test comes from.
        self.conditions = undecided(self.tracer.known_conditions(), self.fixed_sizes)
        self.layers, fields = self.recorder.needed_by(self.outputs)
        if isinstance(self.tracer, GeneralTracer) and all(self._is_constant(own) for _, own in self.results):
            advice = (
                ""
                if example.tensors
                else "; it must take the graph as an argument, and not from a global or an attribute"
            )
            raise ExportError(f"`forward` returns only constants, as far as torch's calls show{advice}")
        fields |= {field for test in self.conditions for field in self.tracer.fields_for(test)}
        known = edge_types.known_to(model)
        if any(name.startswith("edge_index.") for name in fields):
            for name in sorted(known - {own.field for own in example.inputs.values()}):
                self.conditions["equal", ("has_edges", name), 0] = "an edge type of the model's that the example lacked"
        #: Whether PyG would run the model on a graph that lacks an edge type.
        self.skips_absent_types = bool(known) or any(layer["type"] == "HGTConv" for layer in self.layers)
        # A value for each edge needs its list, even if no layer walks that.
        fields |= {
            own.rows.name
            for own in example.inputs.values()
            if own.field in fields and own.rows and own.rows.kind == "edges"
        }
        self.read = {name: own for name, own in example.inputs.items() if own.field in fields}
        # A count that no result depends on stays an input, since as a setting it could not change.
        self.numbers = {name: field for name, field in self.numbers.items() if field in fields or self._is_seen(name)}
        self.finds_edges = any(layer["type"] in ("knn_graph", "radius_graph") for layer in self.layers)
        #: Whether rows with equal values may come in another order than PyTorch's.
        self.ranks = any(
            layer["type"] in ("Argsort", "BestScores", "Neighbours", "FarthestPoints") for layer in self.layers
        )
        self.signature = self._sign(structure)
        weights = self.recorder.weights
        stored = dict.fromkeys(name for layer in self.layers if "weights" in layer for name in layer["weights"].names)
        self.tensors = {name: weights.stored[name].values for name in stored}
        self.state = State({}, self.tracer.undifferentiable)
        #: The entries of the model's `state_dict` that no layer reads.
        self.unread_weights: dict[str, Array] = {}
        if mode is not Mode.INFERENCE and (why := self.tracer.undifferentiable or self.tracer.untrainable):
            raise ExportError(why)
        if mode is Mode.LEARNING:
            try:
                self.state.entries, self.unread_weights = weights.entries(stored, original.keeps_modes(model))
            except Unsupported as why:
                raise ExportError(str(why)) from None

    def _is_constant(self, result: Matrix) -> bool:
        """In a user's own loop, a model that holds its graph needs no input."""
        assert isinstance(self.tracer, GeneralTracer)
        is_learned = self.sizes.is_for_one_mode and not self.example.tensors and self.recorder.may_have_gradient(result)
        return self.tracer.is_constant(result) and not is_learned

    def _stated_sizes(self) -> dict[str, Any]:
        """Returns a `Size` for each input that states a number of rows."""
        example, stated = self.example, dict[str, Any]()
        for name, field in self.numbers.items():
            assert isinstance(self.tracer, GeneralTracer)
            stated[name] = self.tracer.stated_sizes(name, field, example.values[name])
        for name, value in example.values.items():
            if root_of(name) == "num_nodes" and isinstance(value, Integral):
                stated[name] = self.tracer.size(("nodes", name.partition(".")[2]), int(value))
        if GRAPHS in example.counts:
            graphs = self.tracer.size(self.tracer.count_of(GRAPHS), example.counts[GRAPHS])
            stated |= dict.fromkeys(["_num_graphs", *example.graph_counts], graphs)
        return stated

    def measures(self, arguments: Mapping[str, Any]) -> dict[Tree, int]:
        """Returns the sizes of the example, or of a graph with the same inputs."""
        values, example = flatten(arguments), self.example
        found = {("nodes", nodes.name): example.count_of(nodes) for nodes in example.node_sets} | {("graphs", ""): 1}
        for name, own in example.inputs.items():
            if isinstance(own.symbol, Edges):
                found["edges", own.field] = values[name].size(1)
                found["self_loops", own.field] = int((values[name][0] == values[name][1]).sum())
            elif own.rows and own.rows.kind == "nodes":
                found["nodes", own.rows.name] = values[name].size(own.axis)
            if isinstance(own.symbol, Index) and len(values[name]):
                found["graphs", ""] = max(found["graphs", ""], int(values[name].max()) + 1)
        found |= {
            ("nodes", name.partition(".")[2]): int(values[name]) for name in values if root_of(name) == "num_nodes"
        }
        absent = [measure for test in self.conditions for measure in measures_in(test) if measure[0] == "has_edges"]
        return found | dict.fromkeys(absent, 0)

    def accepts(self, arguments: Mapping[str, Any]) -> bool:
        return not self.conditions or hold(self.conditions, self.measures(arguments) | self.fixed_sizes)

    def pinned_sizes(self) -> int:
        """Returns how many of the conditions hold a number of nodes, edges or graphs at the example's."""
        pinned = [test[1] for test in self.conditions if test[0] == "equal" and isinstance(test[2], int)]
        return sum(own[0] in ("nodes", "edges", "graphs") for own in pinned)

    def allow_absent(self, lists: Collection[str]) -> None:
        """Sets the lists of edges that a graph may lack."""
        self.signature.optional_edges = sorted(lists)

    def has_weights_of(self, other: "Traced") -> bool:
        return all(np.array_equal(own, other.tensors[name]) for name, own in self.tensors.items())

    def _describe(self, part: Any) -> Any:
        if part is None:
            return ["none", None]
        if isinstance(part, tuple | list) and part:
            items = [self._describe(inner) for inner in part]
            for name, (kind, entry) in zip(getattr(part, "_fields", ()), items, strict=False):
                if kind == "array":
                    entry["name"] = name
            return ["tuple", items]
        if isinstance(part, Mapping) and part:
            return ["dict", [[key, self._describe(inner)] for key, inner in part.items()]]
        symbol, layout = self.tracer.symbol(part), dict[str, Any]()
        if isinstance(self.tracer, GeneralTracer) and isinstance(part, torch.Tensor):
            try:
                symbol, layout = self.tracer.as_output(part)
            except Unsupported as why:
                raise ExportError(f"cannot export what `forward` returns: {why}") from None
        if not isinstance(symbol, Matrix):
            found = "node numbers" if isinstance(part, torch.Tensor) else type(part).__name__
            found = f"an empty {found}" if isinstance(part, Mapping | tuple | list) else found
            raise ExportError(f"expected `forward` to return tensors, or tuples or dictionaries of them, found {found}")
        name = self.recorder.name_of(symbol)
        name = name if name in self.recorder.layers else self.recorder.add("Identity", [name])
        shape = [
            size for dimension, size in enumerate(part.shape) if dimension not in layout.get("axes", [symbol.axis])
        ]
        entry = {"output": name, "shape": shape, "axis": symbol.axis, "dtype": part.detach().numpy().dtype.name}
        entry |= layout
        self.results.append((entry, symbol))
        return ["array", entry]

    def _is_seen(self, name: str) -> bool:
        """Whether `forward` had access to the input `name`."""
        return name not in self.example.attributes or whole_of(name) in self.asked

    def _other(self, name: str, value: Any) -> str | None:
        """Returns the value that an input which is not a field must keep, or `None` if it may change."""
        is_size = root_of(name) == "num_nodes" or name in self.example.graph_counts
        if is_size or name in self.example.tensors or not self._is_seen(name):
            return None
        if (constant := as_constant(value)) is None:
            raise ExportError(
                f"cannot export the input `{name}`: its {type(value).__name__} would become a constant of the model; "
                "pass a tensor, or a list or tuple of them"
            )
        # A list or a text in a `Data` may be the user's data, such as names.
        return (
            digest(constant) if name in self.example.attributes and isinstance(value, str | list | tuple) else constant
        )

    def _sign(self, structure: Any) -> Signature:
        example = self.example
        by_node = [
            (own.rows.name, name) for name, own in example.inputs.items() if own.rows and own.rows.kind == "nodes"
        ]
        preferred_last = sorted(reversed(by_node), key=lambda entry: (entry[1] in self.read, self._is_seen(entry[1])))
        # A graph needs a field, even if `forward` takes none.
        counts: dict[str, str | int] = dict(preferred_last) if example.tensors else {"": 1}
        has_batch = any(root_of(own.field) == "batch" for own in example.inputs.values())
        pools = any(layer["type"] in ("Scatter", "Degree") and layer["side"] == "all" for layer in self.layers)
        # Without `batch`, a model that numbers rows takes all of them for one graph.
        pools |= example.is_general and any(
            layer["type"] in ("Argsort", "Attention", "all_pairs") for layer in self.layers
        )
        fields = {name: own.field for name, own in self.read.items()} | self.numbers
        shapes = {name: example.tensors[name].shape for name, own in self.read.items() if own.rows}
        return Signature(
            arguments=list(example.arguments),
            fields=fields,
            others={name: self._other(name, value) for name, value in example.values.items() if name not in fields},
            node_counts=counts | self.recorder.fixed_nodes,
            takes_one_graph=(pools or self.finds_edges) and not has_batch,
            result=structure,
            asked=sorted(self.asked),
            graph_counts=sorted({*filter(self._is_seen, example.graph_counts), *self.asked & {"num_graphs"}}),
            dtypes={name: str(example.tensors[name].dtype).removeprefix("torch.") for name in self.read}
            | dict.fromkeys(self.numbers, "int64"),
            row_shapes={name: [*own[: (at := self.read[name].axis)], *own[at + 1 :]] for name, own in shapes.items()},
            row_axes={
                name: None if own.is_one_row else own.axis
                for name, own in example.inputs.items()
                if own.axis or own.is_one_row
            }
            | dict.fromkeys(self.numbers),
            sparse={name: (own.layout, own.is_square) for name, own in sparse_inputs(example.arguments).items()},
        )

    def model(self, stored_sample: bytes | None = None, untrainable: str | None = None) -> _native.Model:
        # No output depends on these layers, so they never run. They only hold the unread weights.
        holders = [
            {"name": f"{name}:idle", "type": "Parameter", "inputs": [], "width": values.size, "weights": name}
            for name, values in self.unread_weights.items()
        ]
        # wgnn searches within each graph of a batch, and a search that was given no `batch` does not.
        searches_across = self.finds_edges and "batch" not in map(root_of, self.signature.fields.values())
        description = {
            "format": 1,
            "layers": holders + self.layers,
            "outputs": self.outputs,
            "fields": {own.field: own.symbol.width for own in self.read.values() if isinstance(own.symbol, Matrix)}
            | {field: int(np.size(self.example.values[name])) for name, field in self.numbers.items()},
            "one_graph": self.signature.takes_one_graph or searches_across,
            "conditions": [{"test": test, "source": source} for test, source in self.conditions.items()],
            "optional_edges": self.signature.optional_edges,
            "fixed": []
            if untrainable
            else [*filter(self.recorder.weights.is_fixed, self.tensors), *self.unread_weights],
            "untrainable": untrainable,
        }
        return _native.Model(
            json.dumps(description),
            self.tensors | self.unread_weights,
            stored_sample,
            {_signature.KEY: self.signature.to_json(), _state.KEY: self.state.to_json()},
        )
