import gc
import os
import shutil

import pytest
from hypothesis import settings

from flappy_trainer.resources import create_thread_environment
from flappy_trainer.training.run import import_tensorflow
from support import PRETRAINED, ROOT, Server, run_server

os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ.update(create_thread_environment(2))
gc.set_threshold(100_000)  # as in the command, where it speeds up TensorFlow's import and tracing
import_tensorflow()
settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_addoption(parser):
    for kind in ("rest", "grpc"):
        parser.addoption(
            f"--{kind}-address", help="HOST:PORT of a server that has the fixture model"
        )


def pytest_collection_modifyitems(items):
    """Run the slow files first, so that both workers finish together."""
    slow = ("tests/cli/", "tests/trainer/", "tests/test_project.py")
    items.sort(key=lambda item: not item.nodeid.startswith(slow))


@pytest.fixture(scope="session")
def fixture_base(tmp_path_factory):
    import fixture_model

    base = tmp_path_factory.mktemp("fixture")
    fixture_model.save(base / "1")
    return base


@pytest.fixture(scope="session")
def server(request):
    """Serves the fixture model: the server at the given address, or else our own."""
    rest, grpc = (request.config.getoption(f"--{kind}-address") for kind in ("rest", "grpc"))
    if rest or grpc:
        yield Server(rest, grpc)
        return
    monitoring = f"--monitoring_config_file={ROOT / 'deploy/monitoring.config'}"
    with run_server(request.getfixturevalue("fixture_base"), monitoring) as started:
        yield started


@pytest.fixture
def embedded(server):
    if server.process is None:
        pytest.skip("the embedded server differs here on purpose")
    return server


@pytest.fixture(scope="session")
def policy_server():
    """Serves the bundled policy, and the browser game."""
    with run_server(
        PRETRAINED, "--no-browser", "--rest_api_enable_cors_support", command="web"
    ) as started:
        yield started


@pytest.fixture
def stored_run(tmp_path):
    """A copy of a short, finished run in format 1."""
    return shutil.copytree(ROOT / "tests/samples/run-format-1", tmp_path / "run")
