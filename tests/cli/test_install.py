import os
import re
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.commands import RELEASED, ROOT, TEXTS, TRAINING, run, write_rows
from support.stream import document

UV = [sys.executable, "-m", "uv"]


@pytest.mark.slow
def test_a_clean_install_of_the_wheel_trains(tmp_path):
    """Here no development package can hide a missing dependency."""
    run("build", "--wheel", "--out-dir", tmp_path, ROOT, program=UV)
    run("venv", "--python", sys.executable, venv := tmp_path / "venv", program=UV)
    run(
        "pip",
        "install",
        "--python",
        venv,
        "-c",
        ROOT / "constraints.txt",
        *tmp_path.glob("*.whl"),
        program=UV,
    )
    file, program = write_rows(tmp_path / "a.jsonl", TRAINING[:40]), [str(venv / "bin" / "sortal")]
    assert run("train", file, "--models", tmp_path / "m", program=program).stdout.startswith(
        "v1 is the champion"
    )
    assert list((tmp_path / "venv").glob("lib/*/site-packages/sortal_dashboard/static/index.html"))


@pytest.mark.slow
def test_an_install_for_serving_is_small_serves_every_codec_and_says_what_it_lacks(
    stream, servers, models, tmp_path
):
    environment = {"PYTHON": sys.executable, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    run(tmp_path / "venv", program=[str(ROOT / "scripts" / "install-worker")], env=environment)
    program = [str(tmp_path / "venv" / "bin" / "sortal")]
    assert sum(path.lstat().st_size for path in (tmp_path / "venv").rglob("*")) < 500e6

    codecs = ["gzip", "snappy", "lz4", "zstd"]
    stream.create()
    for codec in codecs:
        stream.produce([document(codec, TEXTS[0] * 20)], compression_type=codec)
    stream.start_worker(program=program, redis=servers.redis.url)
    assert [result["id"] for result in stream.results(4)] == codecs
    run("doctor", "--models", models, *stream.flags, program=program)

    catalogue, file = RELEASED / "catalogue-4" / "store", write_rows(tmp_path / "a.jsonl", TRAINING[:40])
    for words in (
        ["worker", "--models", catalogue, *stream.flags],
        ["train", file, "--models", tmp_path / "m"],
    ):
        said = run(*words, program=program, status=1).stderr.splitlines()[-1]
        assert "an install for serving leaves out; run `pip install .`" in said


def test_the_kubernetes_example_names_this_release():
    release = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert set(re.findall(r"image: .*:(.*)", (ROOT / "deploy" / "kubernetes.yml").read_text())) == {release}


def expand_requirements(specifiers):
    """Return a (distribution, extra) pair for each extra, and a pair with None for each distribution."""
    requirements = map(Requirement, specifiers)
    return {
        (requirement.name, extra) for requirement in requirements for extra in (None, *requirement.extras)
    }


def test_the_whole_image_installs_everything_that_the_worker_image_does():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    [extras] = re.findall(r"'\.\[(.+)\]'", (ROOT / "Dockerfile").read_text())
    specifiers = [*pyproject["project"]["dependencies"]]
    for extra in extras.split(","):
        specifiers += pyproject["project"]["optional-dependencies"][extra]
    worker_requirements = expand_requirements(pyproject["dependency-groups"]["serving"])
    assert worker_requirements - expand_requirements(specifiers) == set()
