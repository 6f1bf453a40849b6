"""What the tests of `export` share."""

import inspect
import json

import numpy as np
import torch
from safetensors import safe_open
from torch import nn


class Calls(nn.Module):
    """A model whose `forward` is this function, with the same arguments."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def description(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["wgnn.model"])


def taken_by(function, data):
    """The arguments that a function names, from a graph. `data` is the graph itself."""
    return tuple(data if name == "data" else getattr(data, name) for name in inspect.signature(function).parameters)


def trained(make, arguments):
    """With no parameter or statistic left at a default that would hide its being ignored."""
    torch.manual_seed(1)
    model = make()
    model(*arguments)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def answer(model, *arguments):
    for module in model.modules():
        vars(module).update({name: None for name in vars(module) if name.startswith("_cached")})
    with torch.no_grad():
        return model.eval()(*arguments)


def assert_same(actual, expected):
    if expected is None:
        assert actual is None
        return None
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        return assert_same(tuple(actual.values()), tuple(expected.values()))
    if isinstance(expected, tuple):
        return [assert_same(*pair) for pair in zip(actual, expected, strict=True)]
    assert (actual.shape, actual.dtype) == (tuple(expected.shape), expected.numpy().dtype)
    np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-4, atol=1e-4)
