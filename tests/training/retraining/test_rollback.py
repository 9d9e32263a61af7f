import os
import shutil
from contextlib import closing

import pytest

import sortal
from sortal.local.server import free_port
from support.commands import run
from support.dashboard import Dashboard
from support.loop import examples


@pytest.fixture(scope="module")
def three_champions(tmp_path_factory):
    store_directory = tmp_path_factory.mktemp("champions")
    for _ in range(3):
        sortal.train(examples(each=6), models=store_directory, recipe="linear", promote=True)
    return store_directory


@pytest.fixture
def store_directory(three_champions, tmp_path):
    return shutil.copytree(three_champions, tmp_path / "store")


def truncate_file(store_directory, version, file_name="ngrams.safetensors"):
    os.truncate(store_directory / "versions" / version / file_name, 100)


@pytest.mark.parametrize("file_name", ["ngrams.safetensors", "manifest.json"])
def test_a_rollback_skips_a_damaged_version(store_directory, file_name):
    truncate_file(store_directory, "v2", file_name)
    completed = run("models", "rollback", "--models", store_directory)
    assert completed.stdout == "v1 is the champion\n"
    assert "skips a damaged version" in completed.stderr and file_name in completed.stderr
    assert "no earlier champion" in run("models", "rollback", "--models", store_directory, status=1).stderr


def test_a_rollback_fails_if_every_earlier_champion_is_damaged(store_directory):
    for version in ("v1", "v2"):
        truncate_file(store_directory, version)
    stderr = run("models", "rollback", "--models", store_directory, status=1).stderr
    assert "no earlier champion" in stderr and "v1 in" in stderr and "v2 in" in stderr


def test_the_dashboard_rolls_back_only_to_the_intact_version_that_it_offered(store_directory):
    flags = ["--models", store_directory, "--brokers", f"127.0.0.1:{free_port()}"]
    with closing(Dashboard(flags)) as dashboard:
        assert dashboard.get("models")["rolls_back_to"] == "v2"
        truncate_file(store_directory, "v2")
        response = dashboard.post("promote", version="v2", champion="v3", is_rollback=True)
        assert "now goes to v1, not v2" in response["error"] and response["champion"] == "v3"
        assert dashboard.get("models")["rolls_back_to"] == "v1"
        assert dashboard.post("promote", version="v1", champion="v3", is_rollback=True)["champion"] == "v1"
