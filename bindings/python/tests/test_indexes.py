"""Models that compute with row numbers, exported on one batch and run on a larger one."""

import warnings

import numpy as np
import pytest
import torch
import wgnn
from checks import answer, assert_same, trained
from indexed_models import MODELS, arguments_of, inputs
from torch.utils._pytree import tree_leaves

EXAMPLE, LARGER = inputs([9, 14, 7], 1), inputs([31, 12, 40, 6, 22], 7)


@pytest.fixture(scope="module", params=MODELS)
def exported(request, tmp_path_factory, point_searches):
    """The model, its file, and its arguments for the larger batch."""
    make, path = MODELS[request.param], tmp_path_factory.mktemp("models") / "model.safetensors"
    model = trained(make, arguments_of(make(), EXAMPLE).values())
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the file has no sample")
        wgnn.export(model, arguments_of(model, EXAMPLE), path)
    return model, path, arguments_of(model, LARGER)


@pytest.mark.parametrize("device", ["cpu", "reference", "gpu", pytest.param("cpu,cpu", id="several")])
def test_it_gives_pytorchs_answer_on_other_graphs(exported, device):
    model, path, larger = exported
    session = wgnn.Session(path, device, **({"strategy": "graph"} if "," in device else {}))
    for arguments in (larger, arguments_of(model, EXAMPLE), larger):
        assert_same(session.run(**arguments), answer(model, *arguments.values()))
    if device == "cpu":
        assert session.check() <= 1e-4


def test_it_gives_pytorchs_gradients(exported):
    model, path, larger = exported
    learned = {name: own for name, own in model.eval().named_parameters()}
    if not learned:
        return
    session = wgnn.Session(path, "cpu")
    outputs = [own for own in tree_leaves(model(**larger)) if own is not None]
    for output, listed in list(zip(outputs, session.outputs, strict=False))[:3]:
        if not output.requires_grad:
            continue
        upstream = torch.randn(output.shape, generator=torch.Generator().manual_seed(3))
        expected = torch.autograd.grad(output, list(learned.values()), upstream, retain_graph=True, allow_unused=True)
        largest = max(float(own.abs().max()) for own in expected if own is not None)
        for device in ("cpu", "gpu"):
            found = wgnn.Differentiator(path, device, output=listed.name).run(**larger, upstream=upstream).weights
            for name, own in zip(learned, expected, strict=True):
                np.testing.assert_allclose(
                    found[name], 0 if own is None else own.numpy(), atol=1e-3 * largest, err_msg=name
                )
