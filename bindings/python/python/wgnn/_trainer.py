"""Training a model."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from . import _models, _native
from ._devices import Path, Strategy, duration, open_device
from ._errors import InputError
from ._session import Graph
from ._signature import Signature
from ._state import state_dict_of
from ._values import as_field, flatten, is_data, root_of, typed_name

#: What training reads of a graph, whether or not the model does.
ANSWERS = ("y", "train_mask", "val_mask", "test_mask", "batch")


def _is_answer(name: str, signature: Signature | None) -> bool:
    is_input = signature is not None and (name in signature.fields or name in signature.others)
    return root_of(name) in ANSWERS and not is_input


def _labelled(graph: Any, signature: Signature | None) -> _native.Graph:
    if isinstance(graph, Graph):
        return graph._native
    if is_data(graph):
        given, fields = flatten({"": graph}), _models.fields_for(signature, (graph,), {})
    elif isinstance(graph, Mapping):
        inputs = {name: value for name, value in graph.items() if not _is_answer(name, signature)}
        given, fields = flatten(graph), _models.fields_for(signature, (), inputs)
    else:
        hint = "; join graphs with Batch.from_data_list" if hasattr(graph, "__len__") else ""
        raise InputError(f"graph: expected a Data, a Graph or a dictionary, found {type(graph).__name__}{hint}")
    answers = {name: as_field(value, name) for name, value in given.items() if root_of(name) in ANSWERS}
    return _native.Graph(answers | fields)


def _start(model: Any, weights: Path | None, graph: Any, seed: int) -> tuple[_native.Model, _native.Graph]:
    if hasattr(model, "state_dict") and hasattr(model, "forward"):
        from ._export import exported

        if weights is not None or not is_data(graph):
            raise InputError("a torch module goes with a Data and its own weights; otherwise call `export` first")
        start = exported(model, graph, stores_sample=False)
    elif weights is None and isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(".json"):
        if not 0 <= seed < 2**64:
            raise InputError(f"seed: expected a whole number of 64 bits from 0 up, found {seed}")
        labelled = _labelled(graph, None)
        return _native.Model.load_untrained(model, labelled, seed), labelled
    else:
        start = _models.load(model, weights)
    return start, _labelled(graph, _models.signature_of(start))


class Trainer:
    """A run of training. Iterating over it trains an epoch at a time, and gives each one's losses and scores.

    `model` is a torch module, which is exported and left as it is; a model's file or bytes; or a `model.json`, which
    gets new weights unless `weights` has some. `graph` is a `Data`, `HeteroData`, `Batch` or `Graph`, or a dictionary
    of arguments, with `y` and any of `train_mask`, `val_mask` and `test_mask`.

    The keywords are the flags of `wgnn train`. Other threads run meanwhile, and Ctrl-C stops between epochs.
    """

    def __init__(
        self,
        model: Any,
        graph: Any,
        device: str | int = "auto",
        *,
        weights: Path | None = None,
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
        seed: int = 0,
        patience: int | None = None,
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
        start, labelled = _start(model, weights, graph, seed)
        if labels_of is not None and (signature := _models.signature_of(start)):
            labels_of = signature.output(labels_of, "labels_of")["output"]
        if links is True or isinstance(links, tuple):
            links = typed_name("edge_index", None if links is True else links)
        self._native = _native.Trainer(
            open_device(device, database),
            start,
            labelled,
            dict(epochs=epochs, lr=lr, weight_decay=weight_decay, loss=loss, seed=seed, patience=patience)
            | dict(links=links or None, checkpoint=checkpoint, checkpoint_every=checkpoint_every)
            | dict(tune=None if tune is None else duration(tune)),
            dict(optimizer=optimizer, betas=betas, eps=eps)
            | dict(momentum=momentum, dampening=dampening, nesterov=nesterov or None),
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
        """Runs the epochs that are left."""
        for _ in self:
            pass
        return self

    def history(self) -> list[dict[str, Any]]:
        """Every epoch so far, with a checkpoint's."""
        epochs: list[dict[str, Any]] = json.loads(self._native.history())
        return epochs

    def state_dict(self) -> dict[str, Any]:
        """The latest weights, or with `patience` the best, as tensors for the torch module's `load_state_dict`."""
        return state_dict_of(self._native.model())

    def report(self) -> dict[str, Any]:
        """The scores of those weights on each part of the examples, and what the run cost."""
        report: dict[str, Any] = json.loads(self._native.report())
        return report

    def save(self, path: Path) -> dict[str, Any]:
        """Writes the model as `NAME.safetensors`, with `NAME.card.md` and `NAME.curves.svg`, and gives the report."""
        report: dict[str, Any] = json.loads(self._native.save(path))
        return report
