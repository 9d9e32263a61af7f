import os
import shutil
import uuid
from contextlib import closing
from functools import partial

import hypothesis
import pytest
import s3fs

import sortal
from sortal.local.redis import RedisServer
from sortal.local.server import find_program, free_port
from sortal.local.servers import local_servers
from sortal_model.parsing.builtin import BuiltinParser
from sortal_services.settings import Settings
from support.commands import TRAINING, pairs
from support.default_store import copy_default_store
from support.loop import Loop
from support.s3 import S3Server
from support.secured import Certificates
from support.stream import Stream

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Tests with the longest timeouts go first, so that the demo does not run on alone at the end."""

    def get_timeout(item):
        marker = item.get_closest_marker("timeout")
        return marker.args[0] if marker else 0

    items.sort(key=get_timeout, reverse=True)


@pytest.fixture(scope="session", autouse=True)
def away_from_the_developers_settings(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SORTAL_")]:
            patch.delenv(name)
        patch.setenv("SORTAL_COPIES_DIR", str(tmp_path_factory.mktemp("copies")))
        patch.chdir(tmp_path_factory.mktemp("working"))
        yield


@pytest.fixture
def few_epochs(monkeypatch):
    """On a set that can be learnt perfectly, the held-out loss keeps falling and nothing stops training early."""
    from sortal_training.fit import epochs as fitting

    def fit(network, train, epochs, *rest, fit=fitting._fit, **named):
        is_cheap = network.plan.schedule.whole_steps
        return fit(network, train, epochs if is_cheap else epochs[:6], *rest, **named)

    monkeypatch.setattr(fitting, "_fit", fit)


@pytest.fixture
def short_lessons(monkeypatch):
    monkeypatch.setattr("sortal_training.teaching.variations._MOST_TEXTS", 500)


@pytest.fixture(scope="session")
def parser():
    return BuiltinParser()


@pytest.fixture(scope="session")
def models(tmp_path_factory, pytestconfig):
    """A store whose champion is the default recipe, briefly trained. Tests must not change it."""
    return copy_default_store(pytestconfig.cache.mkdir("models"), tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="session")
def linear_versions(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linear")
    for rows in (TRAINING, TRAINING[:60]):
        sortal.train(pairs(rows), models=folder, recipe="linear")
    return folder


@pytest.fixture
def quick_models(linear_versions, tmp_path):
    """A store that the test may change. Its champion is v1, and v2 has learnt much less."""
    return shutil.copytree(linear_versions, tmp_path / "quick")


@pytest.fixture(scope="session")
def classifier(models):
    with sortal.Classifier.load(models) as loaded:
        yield loaded


@pytest.fixture(scope="session")
def servers():
    with local_servers(Settings()) as running:
        yield running


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def redis_server(tmp_path):
    """One of its own, which the test may pause or stop."""
    server = RedisServer(tmp_path / "redis", free_port())
    server.start()
    yield server
    server.stop()


@pytest.fixture
def stream(servers, request, tmp_path):
    """Only a test that uses its default store waits for that to be trained."""
    with closing(
        Stream(servers.kafka.address, tmp_path, partial(request.getfixturevalue, "models"))
    ) as opened:
        yield opened


@pytest.fixture
def loop(stream, tmp_path):
    return Loop(stream, tmp_path / "models")


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"), free_port())
    try:
        find_program("weed", "", "")
    except sortal.SortalError:
        if os.environ.get("CI"):
            raise
        pytest.skip("SeaweedFS is not installed")
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem().mkdir("tests")
        yield server
    server.child.stop()


@pytest.fixture(params=["folder", "s3"])
def location(request, tmp_path):
    """An empty model store of each kind."""
    if request.param == "folder":
        return str(tmp_path / "store")
    request.getfixturevalue("s3_server")
    return f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def small_sources(tmp_path_factory):
    from support.recipes import write_sources  # brings torch

    return write_sources(tmp_path_factory.mktemp("sources"))
