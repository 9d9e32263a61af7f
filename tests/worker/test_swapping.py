import json
import shutil
from pathlib import Path

import pytest

import sortal
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from support.commands import TEXTS, TRAINING, eventually, run
from support.stream import document


@pytest.fixture(scope="module")
def two_versions(models, tmp_path_factory):
    folder = shutil.copytree(models, tmp_path_factory.mktemp("two") / "models")
    sortal.train([(row.text, f"not-{row.label}") for row in TRAINING[:40]], models=folder)
    return folder


@pytest.fixture
def store(two_versions, stream, tmp_path):
    stream.create(partitions=2).models = shutil.copytree(two_versions, tmp_path / "store")
    return ModelStore(Settings(models=str(stream.models)))


def model_that_answers(stream):
    before = len(stream.results())
    stream.produce([{"key": b"probe", "value": document("probe", TEXTS[0])}])
    return [result["model"] for result in stream.results(before + 1) if result["id"] == "probe"][-1]


@pytest.mark.slow
def test_a_slow_loading_version_with_other_labels_leaves_no_gap(stream, store):
    worker, sent = stream.start_worker(), 0

    def send_more():
        nonlocal sent
        stream.produce(document(str(sent + n), text) for n, text in enumerate(TEXTS))
        sent += len(TEXTS)

    stream.switch("load-slowly").touch()
    run("models", "promote", "v2", "--models", stream.models)
    eventually(stream.switch("loading").exists)
    for _ in range(3):
        send_more()
        assert {result["model"] for result in stream.results(sent)} == {"v1"}
    stream.switch("load-slowly").unlink()
    # Each round waits for half of the last one's results, so that no backlog piles up on a slow machine.
    eventually(lambda: send_more() or (stream.results(sent - len(TEXTS) // 2) and worker.events("swapped")))
    send_more()

    results = stream.results(sent)
    assert sorted(int(result["id"]) for result in results) == list(range(sent))
    expected = {name: sortal.Classifier.load(stream.models, name).classify(TEXTS) for name in ("v1", "v2")}
    assert {result["model"] for result in results} == expected.keys()
    for result in results:
        assert result["scores"] == pytest.approx(
            expected[result["model"]][int(result["id"]) % len(TEXTS)].scores, abs=1e-3
        )
    assert 'sortal_model_info{version="v2"} 1.0' in worker.get("/metrics")[1]


@pytest.mark.slow
def test_the_last_good_version_keeps_serving(stream, store, tmp_path):
    folder = Path(stream.models)
    worker = stream.start_worker()
    (folder / "versions/v2/network.safetensors").rename(tmp_path / "late")
    assert (
        "network.safetensors is missing"
        in run("models", "promote", "v2", "--models", folder, status=1).stderr
    )
    store.promote("v2", "promote", store.pointer())
    assert "network.safetensors is missing" in worker.await_event("version refused")["cause"]
    assert 'sortal_model_swaps_total{outcome="refused"} 1.0' in worker.get("/metrics")[1]
    assert model_that_answers(stream) == "v1"

    worker.stop()
    worker = stream.start_worker(copies_dir=tmp_path / "a machine with no copies")
    assert model_that_answers(stream) == "v1"
    (tmp_path / "late").rename(folder / "versions/v2/network.safetensors")
    worker.await_event("swapped")
    assert model_that_answers(stream) == "v2"

    folder.rename(tmp_path / "unreachable")
    worker.await_event("cannot read the model store")
    assert model_that_answers(stream) == "v2"
    worker.stop()
    stream.start_worker(copies_dir=tmp_path / "a machine with no copies")
    assert model_that_answers(stream) == "v2"


@pytest.mark.slow
def test_a_version_that_matches_its_checksums_but_cannot_load_is_refused(stream, store):
    worker = stream.start_worker()
    path = Path(stream.models) / "versions/v2/manifest.json"
    manifest = json.loads(path.read_text())
    path.write_text(json.dumps(manifest | {"labels": manifest["labels"][:3]}))
    store.promote("v2", "promote", store.pointer())
    worker.await_event("version refused")
    path.write_text(json.dumps(manifest | {"checksums": {"../../champion.json": ""}}))
    store.promote("v2", "promote", store.pointer())
    assert "outside its folder" in worker.await_event("version refused", 2)["cause"]
    assert model_that_answers(stream) == "v1"
