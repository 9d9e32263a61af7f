import asyncio
import json
from contextlib import closing

import pytest

from sortal_model.text.preparing import Refusal
from sortal_services.messages.types import Record, Unread, encode
from sortal_services.serving.blame import KNOWN_GOOD, ComputeFailure, one_by_one
from sortal_services.serving.codec import Records
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from support.commands import FAULTY, TEXTS


@pytest.mark.slow
def test_a_text_that_kills_or_hangs_its_process_is_refused_alone(models, classifier, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(FAULTY))
    monkeypatch.setenv("FAULT_SWITCHES", str(tmp_path))
    with closing(
        Pipeline(ModelStore(Settings(models=str(models))).open(), Settings(compute_timeout_seconds=1), 1)
    ) as pipeline:
        first, crash, hang, last = pipeline.submit([TEXTS[0], "CRASH", "HANG", TEXTS[1]]).result().outcomes()
    assert [first.label, last.label] == [result.label for result in classifier.classify(TEXTS[:2])]
    assert "ended with status 9" in crash.message and "no answer within 1 s" in hang.message


def test_a_fault_that_passes_blames_nobody():
    fates = iter([True, False, True, True])

    def predict(texts):
        if not next(fates):
            assert texts != KNOWN_GOOD
            raise ComputeFailure("out of memory")
        return "a label"

    assert one_by_one(predict, ["innocent"]) == ["a label"]


def test_a_model_that_breaks_during_the_search_blames_nobody():
    fates = iter([True, False, False])

    def predict(texts):
        if not next(fates):
            raise ComputeFailure("out of memory")
        return [Refusal("", "")]

    with pytest.raises(ComputeFailure, match="every document"):
        one_by_one(predict, ["innocent"])


def test_a_stream_is_read_only_a_few_batches_ahead(models):
    taken = 0

    def endless():
        nonlocal taken
        while True:
            taken += 1
            yield TEXTS[0]

    with closing(
        Pipeline(ModelStore(Settings(models=str(models))).open(), Settings(batch_words=1))
    ) as pipeline:
        for given, _ in zip(range(1, 50), pipeline.stream(endless(), str), strict=False):
            assert taken - given <= pipeline.capacity


def test_requests_share_a_batch_and_each_gets_its_own_stretch(models, classifier):
    requests = [TEXTS[:2], [], [" ", TEXTS[2]], [TEXTS[3], ""]]
    with closing(
        Pipeline(ModelStore(Settings(models=str(models))).open(), Settings(), wait_seconds=0.3)
    ) as pipeline:
        answers = [future.result() for future in [pipeline.submit(texts) for texts in requests]]
    assert len({id(answer.batch) for answer in answers}) == 1
    for texts, answer in zip(requests, answers, strict=True):
        found = [None if isinstance(each, Refusal) else each.label for each in answer.outcomes()]
        assert found == [each.label for each in classifier.classify(texts)]


def test_submitting_never_blocks_and_room_comes_only_as_batches_are_taken(models, monkeypatch, tmp_path):
    async def flood(pipeline):
        futures = [pipeline.submit(["STALL"]) for _ in range(50)]
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(pipeline.room(), 0.3)
        (tmp_path / "stall").unlink()
        await pipeline.room()
        assert sum(not each.done() for each in futures) <= 1
        return futures[-1].result()

    monkeypatch.setenv("PYTHONPATH", str(FAULTY))
    monkeypatch.setenv("FAULT_SWITCHES", str(tmp_path))
    (tmp_path / "stall").touch()
    with closing(
        Pipeline(ModelStore(Settings(models=str(models))).open(), Settings(batch_words=1), 1)
    ) as pipeline:
        assert len(asyncio.run(flood(pipeline)).outcomes()) == 1
    with pytest.raises(ComputeFailure, match="closed"):
        pipeline.submit(TEXTS)


def records_of(*values):
    records = [Record("in", 3, offset, 7, None, value, ()) for offset, value in enumerate(values)]
    return Records.of(records, values, b"")


@pytest.mark.parametrize("last", ["CRASH", " "])
def test_records_go_in_as_bytes_and_results_come_out_as_bytes(
    last, models, classifier, monkeypatch, tmp_path
):
    monkeypatch.setenv("PYTHONPATH", str(FAULTY))
    monkeypatch.setenv("FAULT_SWITCHES", str(tmp_path))
    good = encode({"id": 5, "text": TEXTS[1], "metadata": [1]})
    records = records_of(b"{", Unread(10**9), good, encode({"text": last}))
    version = ModelStore(Settings(models=str(models))).open()
    with closing(Pipeline(version, Settings(), 1, wait_seconds=0.3)) as pipeline:
        plain, answer = (each.result() for each in [pipeline.submit(TEXTS[:1]), pipeline.submit(records)])
    expected = classifier.classify(TEXTS[:2])
    assert plain.batch is answer.batch and plain.outcomes()[0].scores == expected[0].scores
    causes = {place: each.cause for place, each in answer.predictions.refusals.items()}
    assert causes == {0: "not-json", 1: "too-large", 3: "model-failed" if last == "CRASH" else "blank"}
    assert list(answer.encoded.undecoded) == [1, 2]
    result = json.loads(answer.encoded.values[answer.start + 2])
    assert (result["id"], result["metadata"], result["scores"]) == ("5", [1], expected[1].scores)
    assert result["source"] == {"topic": "in", "partition": 3, "offset": 2, "timestamp": 7}


def test_records_that_are_mostly_metadata_still_fill_a_batch(quick_models):
    records = records_of(encode({"text": "my parcel is late", "metadata": "x" * 600}))
    version = ModelStore(Settings(models=str(quick_models))).open()
    with closing(Pipeline(version, Settings(batch_words=100), wait_seconds=0.3)) as pipeline:
        pipeline.submit(records).result()
        answers = [future.result() for future in [pipeline.submit(records) for _ in range(10)]]
    assert len(answers[0].batch) == 10
