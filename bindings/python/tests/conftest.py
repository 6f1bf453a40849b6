import os
import signal
import sys
from pathlib import Path

import pytest

FIXTURES = Path(__file__).resolve().parents[3] / "tests" / "fixtures"


@pytest.fixture(scope="session", autouse=True)
def own_database(tmp_path_factory):
    os.environ["WGNN_DB"] = str(tmp_path_factory.mktemp("db"))


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_interrupts():
    """A shell starts a background job with the signal ignored."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def fixtures():
    return FIXTURES


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture(scope="session")
def point_searches():
    import torch
    import torch_geometric.typing
    from searches import OPERATIONS

    with pytest.MonkeyPatch.context() as patch:
        if not getattr(torch_geometric.typing, "WITH_KNN", "torch_cluster" in sys.modules):
            patch.setattr(torch.ops, "pyg", OPERATIONS, raising=False)
            for flag in ("WITH_KNN", "WITH_RADIUS", "WITH_FPS"):
                patch.setattr(torch_geometric.typing, flag, True)
        yield
