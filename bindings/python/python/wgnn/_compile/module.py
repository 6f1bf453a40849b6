"""The module that stands in for the user's."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any

import torch

from .._devices import Path, open_device
from .._errors import Error, ExportError, InputError
from .._export import original
from .._export.arguments import bind, parameters_of
from .._export.attempts import large_parts
from .._export.hooks import refusing_random_starts
from .._values import flatten
from .guards import Guards, Reads
from .passes import Passes
from .settings import Settings
from .tracing import traced_in_its_modes

#: A model that needs more traces depends on something that changes in every step.
MOST_TRACES = 32
#: The containers that the wrapper shares with the model.
SHARED = ("_parameters", "_buffers", "_modules", "_non_persistent_buffers_set")
#: The wrapper's own attributes. Any other is the model's.
OWN = ("_orig_mod", "_opening", "_settings", "_traces")


Trace = tuple[Passes, Guards]


def _form(positional: tuple[Any, ...], named: Mapping[str, Any]) -> Hashable:
    """Returns what a trace's signature does not check of the arguments: which are given, their types, which are one
    tensor, and which require gradients.
    """
    values = flatten({f"{place}": own for place, own in enumerate(positional)} | dict(named))
    last_names = {id(own): name for name, own in values.items()}
    return len(positional), *(
        (name, own.dtype, own.ndim, own.requires_grad, last_names[id(own)]) if isinstance(own, torch.Tensor) else name
        for name, own in values.items()
    )


class Compiled(torch.nn.Module):
    """It has the model's parameters, buffers and parts under their own names, and passes on any other attribute."""

    _settings: Any

    def __init__(
        self, model: torch.nn.Module, device: str | int, database: Path | None, options: dict[str, Any]
    ) -> None:
        super().__init__()
        model = original.unwrapped(model)
        open_device(device, database)
        self.__dict__.update({name: vars(model)[name] for name in SHARED})
        self.__dict__.update(_orig_mod=model, _opening=(device, database, options), _settings=None, _traces={})
        del self.__dict__["training"]

    def __getattr__(self, name: str) -> Any:
        if name in OWN:
            raise AttributeError(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if "_orig_mod" in vars(self) and name not in vars(self):
            setattr(self._orig_mod, name, value)
        else:
            self.__dict__[name] = value

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy or a pickle holds the model and the options, and traces again."""
        return Compiled, (self._orig_mod, *self._opening)

    def train(self, mode: bool = True) -> "Compiled":
        self._orig_mod.train(mode)
        return self

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod.state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._orig_mod._load_from_state_dict(*args, **kwargs)

    def forward(self, *positional: Any, **named: Any) -> Any:
        if self._settings is None or not self._settings.is_current():
            self._initialise_lazy_parameters(positional, named)
            self._settings = Settings(self._orig_mod)
        tensors = self._settings.tensors
        self._refuse_other_tensors(tensors)
        traces = self._traces.setdefault((self._settings.key, _form(positional, named)), [])
        cause = "the model's attributes, its buffers or the types of its arguments changed"
        for passes, guards in reversed(traces):
            try:
                if changed := guards.changed():
                    cause = f"`{changed}` changed"
                elif passes.has_constants_of(tensors):
                    return passes.run(tensors, positional, named)
            except InputError as refusal:
                cause = str(refusal)
        if sum(map(len, self._traces.values())) >= MOST_TRACES:
            raise Error(f"the model was traced {MOST_TRACES} times, and would be again, since {cause}")
        names = list(parameters_of(self._orig_mod))
        given = bind(self._orig_mod, dict(zip(names, positional, strict=False)) | named if named else positional)[0]
        for part in large_parts(given):
            with suppress(ExportError, InputError):
                return self._run_new(traces, part, positional, named)
        return self._run_new(traces, given, positional, named)

    def _run_new(
        self, traces: list[Trace], example: Mapping[str, Any], positional: tuple[Any, ...], named: Mapping[str, Any]
    ) -> Any:
        (device, database, options), tensors = self._opening, self._settings.tensors
        with refusing_random_starts():
            traced = traced_in_its_modes(self._orig_mod, example, reads := Reads())
        passes = Passes(traced, tensors, open_device(device, database), options)
        result = passes.run(tensors, positional, named)
        traces.append((passes, Guards(self._orig_mod, reads)))
        return result

    def _initialise_lazy_parameters(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> None:
        """They get their values when the model first runs. In evaluation mode that run changes nothing else."""
        if self._traces or not any(map(torch.nn.parameter.is_lazy, self.parameters())):
            return
        modes = {module: module.training for module in self._orig_mod.modules()}
        try:
            self._orig_mod.eval()(*positional, **named)
        finally:
            for module, mode in modes.items():
                module.training = mode

    @staticmethod
    def _refuse_other_tensors(tensors: Mapping[str, torch.Tensor]) -> None:
        for name, own in tensors.items():
            if not own.is_cpu or (own.dtype != torch.float32 and isinstance(own, torch.nn.Parameter)):
                raise InputError(f"{name}: expected float32 on the CPU, found {own.dtype} on {own.device}")
