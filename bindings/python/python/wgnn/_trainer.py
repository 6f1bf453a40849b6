"""Training a model."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from . import _models, _native
from ._devices import Path, Strategy, duration, open_device
from ._errors import InputError
from ._interface import interface_of, layer_of
from ._labels import held_out_pairs, is_training_field, training_fields
from ._read_only import ReadOnly
from ._session import Graph
from ._signature import Signature
from ._state import state_dict_of
from ._values import Array, is_data, typed_name


def _is_dataset(graph: Any) -> bool:
    """Whether `graph` is a list of graphs, or one of PyG's datasets."""
    is_indexed = hasattr(graph, "__len__") and hasattr(graph, "__getitem__")
    return is_indexed and not is_data(graph) and not isinstance(graph, Mapping | str | bytes)


def _joined(dataset: Any) -> Any:
    """Returns PyG's graphs as one `Batch`, and any others as a list."""
    graphs = [dataset[position] for position in range(len(dataset))]
    if not graphs:
        raise InputError("graph: expected at least one graph, found none")
    if not all(map(is_data, graphs)):
        return graphs
    from torch_geometric.data import Batch

    for position, graph in enumerate(graphs):
        if differing := set(graph.keys()) ^ set(graphs[0].keys()):
            raise InputError(f"graph: only one of the graphs 0 and {position} has `{min(differing)}`")
    try:
        return Batch.from_data_list(graphs)
    except (KeyError, RuntimeError, TypeError) as cause:
        raise InputError(f"graph: the graphs cannot be joined in a batch: {cause}") from cause


def _scores_edges(model: _native.Model) -> bool:
    """Whether an output has a row for each edge, so that `edge_label` and its masks may be what it learns."""
    return any(own.rows == "edges" for own in interface_of(model)[1])


def _numbers(name: str, values: Any) -> list[float] | None:
    """Returns a number, a sequence or a tensor as a list."""
    try:
        values = values.tolist() if hasattr(values, "tolist") else values
        return None if values is None else [float(value) for value in np.ravel(values)]
    except (TypeError, ValueError) as cause:
        raise InputError(f"{name}: expected numbers, found {values!r}") from cause


def _labelled(graph: Any, signature: Signature | None, reads_pairs: bool, held_out: dict[str, Array]) -> _native.Graph:
    """With `reads_pairs`, the graph keeps the labels and masks of its edges and pairs."""

    def is_input(name: str) -> bool:
        is_declared = signature is not None and (name in signature.fields or name in signature.others)
        return is_declared or not is_training_field(name, reads_pairs)

    if isinstance(graph, Graph):
        return graph._native
    if isinstance(graph, list):
        return _native.Graph.batch_of([_labelled(own, signature, reads_pairs, held_out) for own in graph])
    if is_data(graph):
        fields = _models.fields_for(signature, (graph,), {})
    elif isinstance(graph, Mapping):
        fields = _models.fields_for(signature, (), {name: value for name, value in graph.items() if is_input(name)})
    else:
        found = type(graph).__name__
        raise InputError(f"graph: expected a Data, a Graph, a dictionary or a list of them, found {found}")
    return _native.Graph(training_fields(graph, reads_pairs) | fields | held_out)


def _start(
    model: Any, weights: _models.Weights | None, graph: Any, seed: int, learns_links: bool
) -> tuple[_native.Model, _native.Graph]:
    held_out = {}
    if learns_links and isinstance(graph, tuple | list) and len(graph) == 3 and all(map(is_data, graph)):
        graph, held_out = graph[0], held_out_pairs(*graph[1:])
    elif _is_dataset(graph):
        graph = _joined(graph)
    if hasattr(model, "state_dict") and hasattr(model, "forward"):
        from ._export import exported

        if weights is not None or not is_data(graph):
            raise InputError("a torch module goes with a Data and its own weights; otherwise call `export` first")
        start = exported(model, graph, stores_sample=False)
    elif weights is None and isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".json"):
        if not 0 <= seed < 2**64:
            raise InputError(f"seed: expected a whole number of 64 bits from 0 up, found {seed}")
        labelled = _labelled(graph, None, learns_links, held_out)
        start = _native.Model.load_untrained(model, labelled, seed)
        return start, _labelled(graph, None, True, held_out) if _scores_edges(start) else labelled
    else:
        start = _models.load(model, weights)
    return start, _labelled(graph, _models.signature_of(start), learns_links or _scores_edges(start), held_out)


class Trainer(ReadOnly):
    """A training run. Iterating over it trains an epoch at a time, and yields each epoch's losses and scores.

    `model` is a torch module, which is exported and left as it is; a model's file or bytes; or a `model.json`, which
    gets new weights unless `weights` has some. `graph` is a `Data`, `HeteroData`, `Batch` or `Graph`, or a dictionary
    of arguments, with `y` and any split, such as `train_mask` or `train_idx`; or a list or dataset of such graphs.
    With `links`, three graphs are the results of `RandomLinkSplit`.

    The keywords are the flags of `wgnn train`. Other threads run meanwhile, and Ctrl-C stops between steps.
    """

    def __init__(
        self,
        model: Any,
        graph: Any,
        device: str | int = "auto",
        *,
        weights: _models.Weights | None = None,
        epochs: int = 200,
        lr: float = 0.01,
        weight_decay: float = 0,
        optimizer: Literal["adam", "adamw", "sgd"] = "adam",
        betas: tuple[float, float] | None = None,
        eps: float | None = None,
        momentum: float | None = None,
        dampening: float | None = None,
        nesterov: bool = False,
        loss: str | None = None,
        class_weights: Any = None,
        positive_weights: Any = None,
        huber_delta: float | None = None,
        schedule: Literal["constant", "cosine", "linear", "step", "exponential"] = "constant",
        warmup: int = 0,
        decay_epochs: int | None = None,
        final_lr: float | None = None,
        gamma: float | None = None,
        clip_norm: float | None = None,
        seed: int = 0,
        split_seed: int | None = None,
        split_column: int | None = None,
        patience: int | None = None,
        monitor: str | Sequence[str] = "loss",
        hits_at: int | None = None,
        links: bool | str | tuple[str, str, str] = False,
        labels_of: Any = None,
        batch_size: int | None = None,
        fan_out: Sequence[int] | None = None,
        cache: int | str | None = None,
        ranking: str | None = None,
        cold_path: str | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: int | None = None,
        memory_limit: int | str | None = None,
        offload_dir: Path | None = None,
        tune: float | None = None,
        database: Path | None = None,
        strategy: Strategy = "auto",
    ) -> None:
        if checkpoint_every is not None and checkpoint is None:
            raise InputError("checkpoint_every: it needs a `checkpoint` to write")
        start, labelled = _start(model, weights, graph, seed, bool(links))
        if labels_of is not None and (signature := _models.signature_of(start)):
            labels_of = signature.output(layer_of(start, labels_of), "labels_of")["output"]
        if links is True or isinstance(links, tuple):
            links = typed_name("edge_index", None if links is True else links)
        if schedule in ("cosine", "linear") and decay_epochs is None:
            decay_epochs = max(epochs - warmup, 1)
        self._native = _native.Trainer(
            open_device(device, database),
            start,
            labelled,
            dict(epochs=epochs, lr=lr, weight_decay=weight_decay, loss=loss, seed=seed, patience=patience)
            | dict(links=links or None, checkpoint=checkpoint, checkpoint_every=checkpoint_every)
            | dict(split_seed=split_seed, split_column=split_column)
            | dict(class_weights=_numbers("class_weights", class_weights), huber_delta=huber_delta)
            | dict(positive_weights=_numbers("positive_weights", positive_weights))
            | dict(warmup=warmup, clip_norm=clip_norm, monitor=monitor, hits_at=hits_at)
            | dict(tune=None if tune is None else duration(tune)),
            dict(optimizer=optimizer, betas=betas, eps=eps)
            | dict(momentum=momentum, dampening=dampening, nesterov=nesterov or None),
            dict(schedule=schedule, decay_epochs=decay_epochs, final_lr=final_lr, gamma=gamma),
            dict(output=labels_of, batch_size=batch_size, fan_out=fan_out)
            | dict(cache=cache, ranking=ranking, cold_path=cold_path),
            dict(memory_limit=memory_limit, offload_dir=offload_dir, strategy=strategy),
        )

    def __iter__(self) -> "Trainer":
        return self

    def __next__(self) -> dict[str, Any]:
        epoch: dict[str, Any] | None = json.loads(self._native.epoch())
        if epoch is None:
            raise StopIteration
        return epoch

    def fit(self) -> "Trainer":
        """Runs the remaining epochs, and returns the trainer."""
        for _ in self:
            pass
        return self

    def history(self) -> list[dict[str, Any]]:
        """The losses and scores of every epoch so far, including those restored from a checkpoint."""
        epochs: list[dict[str, Any]] = json.loads(self._native.history())
        return epochs

    def state_dict(self) -> dict[str, Any]:
        """Returns the latest weights, or with `patience` the best, as tensors for the torch module's
        `load_state_dict`.
        """
        return state_dict_of(self._native.model())

    def report(self) -> dict[str, Any]:
        """Returns the scores of the weights in `state_dict()` on each split, and what the run cost."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report

    def save(self, path: Path) -> dict[str, Any]:
        """Writes the model as `NAME.safetensors`, with `NAME.card.md` and `NAME.curves.svg`, and returns the report."""
        report: dict[str, Any] = json.loads(self._native.save(path))
        return report
