import numpy as np
import pytest

from tests.e2e.scaled import make_repository
from tests.e2e.serving import MODELS, ROWS, add_model, linear
from tests.harness import Server


@pytest.fixture(scope="session")
def _common_server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("common")
    for name in MODELS:
        add_model(repository, name)
    (repository / "linear" / "labels.txt").write_bytes(b"\xef\xbb\xbfcat\r\ndog \r\nsea lion")
    with Server(repository) as server:
        yield server


@pytest.fixture
def common(_common_server):
    """One server of all the models in serving.py. Whatever a test does to it, it must then still serve."""
    yield _common_server
    _common_server.get("/v2/health/ready").ok()
    np.testing.assert_allclose(_common_server.infer("linear", {"x": ROWS})["y"], linear(ROWS))


@pytest.fixture
def models(tmp_path):
    for name in ("linear", "echo_FP32"):
        add_model(tmp_path / "models", name)
    return tmp_path / "models"


@pytest.fixture
def server(tmp_path):
    """A server of its own, of the model in scaled.py and one snapshot, unless a file brings another."""
    with Server(make_repository(tmp_path, a=2)) as running:
        yield running
