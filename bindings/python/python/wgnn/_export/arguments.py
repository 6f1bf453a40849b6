"""The example as the arguments of `forward`."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch_geometric.nn as pyg

from .._errors import ExportError, InputError
from .._values import (
    SparseParts,
    flatten,
    has_attributes,
    holds_tensors,
    is_data,
    is_sparse,
    item_name,
    parts_of,
    root_of,
    unlisted,
)
from .results import as_tensors, with_attributes

#: The first two arguments of `HeteroConv`, whose `forward` has no names for them.
BY_TYPE = ("x_dict", "edge_index_dict")
#: An attribute of the copy of a model that calls autograd itself. It names the inputs that require gradients.
DIFFERENTIATED = "_wgnn_differentiated"
#: An attribute of the copy that `wgnn.compile` traces. It names the buffers that `forward` updates.
UPDATED = "_wgnn_updated"


def parameters_of(model: torch.nn.Module) -> Mapping[str, inspect.Parameter]:
    # An autoencoder hands its arguments on to the encoder, which has names for them.
    if type(model).forward is pyg.GAE.forward:
        return parameters_of(model.encoder)
    return inspect.signature(model.forward).parameters


def bind(model: torch.nn.Module, example: Any) -> tuple[dict[str, Any], set[str]]:
    """Returns the example's arguments by name, in the order of `forward`, and the names that were looked for in a
    `Data`.
    """
    parameters = parameters_of(model)
    if type(model) is pyg.HeteroConv and (is_data(example) or isinstance(example, tuple | list) and len(example) == 2):
        parameters = {name: inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in BY_TYPE}
    names = [name for name, own in parameters.items() if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]
    required = [name for name in names if parameters[name].default is inspect.Parameter.empty]
    rest = {own.kind: name for name, own in parameters.items()}
    if isinstance(example, Mapping) and not is_data(example):
        takes_any = inspect.Parameter.VAR_KEYWORD in rest and all(name in example for name in required)
        if all(name in names or (takes_any and isinstance(name, str)) for name in example):
            return _checked({name: example[name] for name in names if name in example} | dict(example)), set()
    if is_data(example) and names and (names[1:2] and names[1] in required or names[0] in example.keys()):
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
    parameters = list(parameters_of(model).values())
    optional = [own.name for own in parameters if own.default is not own.empty or own.name in arguments]
    if any(own.kind in (own.VAR_POSITIONAL, own.VAR_KEYWORD) for own in parameters):
        layers = [module for module in model.modules() if isinstance(module, pyg.MessagePassing)]
        names = [name for layer in layers for name, own in parameters_of(layer).items() if own.default is None]
        suffix = "_dict" if any(name.endswith("_dict") for name in arguments) else ""
        optional += [name + suffix for name in names]
    return [name for name in dict.fromkeys(optional) if arguments.get(name) is None]


def _checked(arguments: dict[str, Any]) -> dict[str, Any]:
    if len(graphs := [name for name, value in arguments.items() if is_data(value)]) > 1:
        raise ExportError(f"`{graphs[0]}` and `{graphs[1]}` are each a Data; a model takes one graph")
    arguments = _mapped(arguments, _opened)
    try:
        values = flatten(arguments)
    except InputError as cause:
        raise ExportError(str(cause)) from None
    for name, value in values.items():
        if type(value).__name__ == "SparseTensor":
            raise ExportError(f"`{name}` is torch_sparse's; pass `{name}.to_torch_sparse_csr_tensor()`")
    return arguments


def _opened(name: str, value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or not is_sparse(value):
        return value
    if root_of(name) == "x":
        return value.to_dense()
    if value.sparse_dim() != 2 or value.layout not in (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc):
        raise ExportError(f"`{name}`: expected a sparse matrix in the COO, CSR or CSC layout")
    return SparseParts.of(value.cpu(), value.size(0) == value.size(1) and "." not in name)


def _assembled(_: str, parts: Any) -> Any:
    if not isinstance(parts, SparseParts):
        return parts
    ends, size = torch.stack([parts.edges[1], parts.edges[0]]), (*parts.size, *parts.values.shape[1:])
    matrix = torch.sparse_coo_tensor(ends, parts.values, size, check_invariants=True)
    if parts.layout in ("sparse_csr", "sparse_csc"):
        return getattr(matrix.coalesce(), f"to_{parts.layout}")()
    return matrix.coalesce() if parts.layout == "coalesced" else matrix


def sparse_inputs(arguments: Mapping[str, Any]) -> dict[str, SparseParts]:
    found: dict[str, SparseParts] = {}
    _mapped(arguments, lambda name, own: found.setdefault(name, own) if isinstance(own, SparseParts) else own)
    return found


def assembled(arguments: Mapping[str, Any]) -> Mapping[str, Any]:
    """Returns the arguments with their sparse matrices as torch's tensors again."""
    return _mapped(arguments, _assembled) if sparse_inputs(arguments) else arguments


def require_gradients(model: torch.nn.Module, arguments: Mapping[str, Any]) -> None:
    """Marks the inputs that a model differentiates by."""
    names = vars(model).get(DIFFERENTIATED, ())
    for name, value in flatten(arguments).items() if names else ():
        if name in names:
            value.requires_grad_()


def call_forward(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    """If the model has `UPDATED`, returns its result and the new values of those buffers, which keep their old ones."""
    if not (names := vars(model).get(UPDATED)):
        return _called(model, arguments)
    places = [(model.get_submodule(path)._buffers, key) for path, _, key in (own.rpartition(".") for own in names)]
    before = [buffers[key] for buffers, key in places]
    try:
        for buffers, key in places:
            buffers[key] = buffers[key].clone()
        return _called(model, arguments), [buffers[key].detach() for buffers, key in places]
    finally:
        for (buffers, key), own in zip(places, before, strict=True):
            buffers[key] = own


def _called(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    is_variadic = any(name.endswith("]") for name in arguments)
    is_variadic |= type(model) is pyg.HeteroConv and tuple(arguments) == BY_TYPE
    call = partial(model, *arguments.values()) if is_variadic else partial(model, **arguments)
    return with_attributes(call, next(filter(is_data, arguments.values()), None))


def invoke(model: torch.nn.Module, arguments: Mapping[str, Any]) -> Any:
    with torch.set_grad_enabled(torch.is_grad_enabled() or DIFFERENTIATED in vars(model)):
        require_gradients(model, arguments)
        return as_tensors(call_forward(model, arguments))


def _mapped(arguments: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """Returns a copy of `arguments` with `change` applied to each part, which it is given with its name."""

    def changed(name: str, value: Any) -> Any:
        if not holds_tensors(name, value):
            return change(name, value)
        items = [changed(item_name(name, at), item) for at, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)

    copies: dict[str, Any] = {}
    for argument, value in arguments.items():
        own = copy.copy(value) if has_attributes(value) else dict(value) if isinstance(value, Mapping) else value
        own = own if unlisted(value) is value else type(value)(map(copy.copy, value))
        for name, part, put in parts_of(argument, value):
            if put is None:
                own = changed(name, part)
            else:
                put(own, changed(name, part))
        copies[argument] = own
    return copies


def with_values(arguments: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of `arguments`, with `values` in place of the parts of the same names."""

    def replaced(name: str, value: Any) -> Any:
        if not isinstance(value, SparseParts):
            return values.get(name, value)
        edges, entries, size = (values.get(*own) for own in value.named(name).items())
        return replace(value, edges=edges, values=entries, size=(size, size) if value.is_square else size)

    changed = _mapped(arguments, replaced)
    for value in changed.values():
        if is_data(value) and "_num_graphs" in values and hasattr(value, "_num_graphs"):
            value._num_graphs = values["_num_graphs"]
    return changed
