"""The example as the arguments of `forward`."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

import torch
import torch_geometric.nn as pyg

from .._errors import ExportError, InputError
from .._values import flatten, holds_tensors, is_data, item_name, parts_of

#: The first two arguments of `HeteroConv`, whose `forward` has no names for them.
BY_TYPE = ("x_dict", "edge_index_dict")


def _parameters(model: torch.nn.Module) -> Mapping[str, inspect.Parameter]:
    # An autoencoder hands its arguments on to the encoder, which has names for them.
    if type(model).forward is pyg.GAE.forward:
        return _parameters(model.encoder)
    return inspect.signature(model.forward).parameters


def bind(model: torch.nn.Module, example: Any) -> tuple[dict[str, Any], set[str]]:
    """Returns the example's arguments by name, in the order of `forward`, and the names that were looked for in a
    `Data`.
    """
    parameters = _parameters(model)
    if type(model) is pyg.HeteroConv and (is_data(example) or isinstance(example, tuple | list) and len(example) == 2):
        parameters = {name: inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in BY_TYPE}
    names = [name for name, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    required = [name for name in names if parameters[name].default is inspect.Parameter.empty]
    rest = {own.kind: name for name, own in parameters.items()}
    if isinstance(example, Mapping) and not is_data(example):
        takes_any = inspect.Parameter.VAR_KEYWORD in rest and all(name in example for name in required)
        if all(name in names or (takes_any and isinstance(name, str)) for name in example):
            return _checked({name: example[name] for name in names if name in example} | dict(example)), set()
    if is_data(example) and len(names) > 1 and names[1] in required:
        # As in model(data.x, data.edge_index), where to_hetero's model takes a dictionary for each.
        if hasattr(type(example), "node_types"):
            held = {name: example.collect(name.removesuffix("_dict"), allow_empty=True) or None for name in names}
            asked = {f"{name.removesuffix('_dict')}.*" for name in names}
        else:
            # `size` is an argument of PyG's layers, and a method of a `Data`.
            held, asked = {name: getattr(example, name, None) for name in names}, set(names)
        return _checked(
            {name: value for name, value in held.items() if value is not None and not callable(value)}
        ), asked
    positional = example if isinstance(example, tuple | list) else (example,)
    if variadic := rest.get(inspect.Parameter.VAR_POSITIONAL):
        names = [name for name in names if parameters[name].kind != inspect.Parameter.KEYWORD_ONLY]
        names += [item_name(variadic, at) for at in range(len(positional) - len(names))]
    if len(positional) > len(names):
        raise ExportError(
            f"the example has {len(positional)} arguments, and `forward` names only {', '.join(names) or 'none'}"
        )
    return _checked(dict(zip(names, positional, strict=False))), set()


def left_out(model: torch.nn.Module, arguments: Mapping[str, Any]) -> list[str]:
    """Returns the optional arguments of `forward` that have no value in `arguments`.

    `*args` and `**kwargs` stand for the optional arguments of the model's convolutions, to which they may be passed.
    """
    parameters = list(_parameters(model).values())
    optional = [own.name for own in parameters if own.default is not own.empty or own.name in arguments]
    if any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in parameters):
        layers = [module for module in model.modules() if isinstance(module, pyg.MessagePassing)]
        names = [name for layer in layers for name, own in _parameters(layer).items() if own.default is None]
        suffix = "_dict" if any(name.endswith("_dict") for name in arguments) else ""
        optional += [name + suffix for name in names]
    return [name for name in dict.fromkeys(optional) if arguments.get(name) is None]


def _checked(arguments: dict[str, Any]) -> dict[str, Any]:
    if len(graphs := [name for name, value in arguments.items() if is_data(value)]) > 1:
        raise ExportError(f"`{graphs[0]}` and `{graphs[1]}` are each a Data; a model takes one graph")
    try:
        values = flatten(arguments)
    except InputError as cause:
        raise ExportError(str(cause)) from None
    for name, value in values.items():
        is_sparse = isinstance(value, torch.Tensor) and value.layout != torch.strided
        if is_sparse or type(value).__name__ == "SparseTensor":
            raise ExportError(f"`{name}` is sparse; export with dense features and an `edge_index`")
    return arguments


def invoke(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    is_variadic = any(name.endswith("]") for name in arguments)
    is_variadic |= type(model) is pyg.HeteroConv and tuple(arguments) == BY_TYPE
    return model(*arguments.values()) if is_variadic else model(**arguments)


def _replaced(name: str, value: Any, values: Mapping[str, Any]) -> Any:
    if not holds_tensors(name, value):
        return values.get(name, value)
    items = [_replaced(item_name(name, at), item, values) for at, item in enumerate(value)]
    return getattr(value, "_make", type(value))(items)


def with_values(arguments: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of `arguments`, with `values` in place of the parts of the same names."""
    changed: dict[str, Any] = {}
    for argument, value in arguments.items():
        changed[argument] = copy.copy(value) if is_data(value) else dict(value) if isinstance(value, Mapping) else value
        for name, part, put in parts_of(argument, value):
            if put is None:
                changed[argument] = _replaced(name, part, values)
            else:
                put(changed[argument], _replaced(name, part, values))
        if is_data(value) and "_num_graphs" in values and hasattr(value, "_num_graphs"):
            changed[argument]._num_graphs = values["_num_graphs"]
    return changed
