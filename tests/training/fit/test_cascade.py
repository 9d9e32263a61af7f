import shutil
from contextlib import closing
from itertools import product

import numpy as np
import pytest
import redis

from sortal import Classifier, SortalError, train
from sortal_model.recipes.presets import recipe_named
from sortal_model.runtime.exported import ExportedNetwork
from sortal_model.runtime.model import open_parser
from sortal_model.runtime.parts import open_parts
from sortal_model.version.manifest import read_manifest
from sortal_services.serving.blame import KNOWN_GOOD, ComputeFailure
from sortal_services.serving.pipeline import Pipeline
from sortal_services.settings import Settings
from sortal_services.store.models import ModelStore
from sortal_training.teaching import variations
from support.commands import TEXTS, TRAINING, UNSEEN, json_lines, pairs, run, write_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cascade")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(variations, "_MOST_TEXTS", 1000)
        patch.setattr("sortal_training.teaching.teacher._LITTLE_ROOM", 0)
        train(pairs(TRAINING), models=folder, recipe="cascade:percent=40")
    return folder


def test_each_stage_gets_what_the_one_before_is_least_sure_of(store):
    results, folder = Classifier.load(store).classify(TEXTS), store / "versions" / "v1"
    manifest, stages = read_manifest(folder), np.array([result.stage for result in results])
    parses = open_parser(folder, manifest).parse(TEXTS)
    outputs = {name: part.score(parses) for name, part in open_parts(folder, manifest).items()}
    for name, stage in zip(("linear", "fast", "encoder"), manifest.stages, strict=True):
        best = stage.blend.probabilities(stage.blend.logits(outputs)).max(axis=1)
        given = np.array([result.confidence for result in results])
        assert (stages == name).any() and given[stages == name] == pytest.approx(
            best[stages == name], abs=1e-3
        )
    passed_on = stages != "linear"
    wrong = np.array(manifest.labels)[manifest.stages[0].blend.logits(outputs).argmax(axis=1)] != [
        row.label for row in UNSEEN
    ]
    assert 0.2 < passed_on.mean() < 0.55 and passed_on[wrong].mean() > 1.5 * passed_on.mean()


def test_the_first_stage_gains_by_words_that_no_example_had(tmp_path, parser):
    train(pairs(TRAINING[:90]), models=tmp_path, recipe="cascade:encoder=no")
    manifest, parses = read_manifest(folder := tmp_path / "versions" / "v1"), parser.parse(TEXTS)
    parts, true = open_parts(folder, manifest), [manifest.labels.index(row.label) for row in UNSEEN]
    outputs = {name: part.score(parses) for name, part in parts.items()}
    first, alone = (
        np.mean(each.argmax(axis=1) == true)
        for each in (manifest.stages[0].blend.logits(outputs), outputs["ngrams"])
    )
    assert len(manifest.stages) == 2 and first > alone + 0.02, (first, alone)

    # The words' evidence for one label against another is all that they add to it.
    labels, slopes = np.tile([0, 1], (len(TEXTS), 1)), np.tile([1.0, -1.0], (len(TEXTS), 1))
    credit = np.bincount(
        parses.words.text_of_word, parts["pooled"].attribution(parses, [], labels, slopes).words
    )
    assert np.ptp(outputs["pooled"][:, 0] - outputs["pooled"][:, 1] - credit) < 1e-3


def test_the_stage_follows_a_threshold_and_not_the_batch(store):
    cascade = Classifier.load(store)
    results = cascade.classify(TEXTS)
    for stage in ("linear", "fast", "encoder"):
        texts, before = zip(
            *(pair for pair in zip(TEXTS, results, strict=True) if pair[1].stage == stage), strict=True
        )
        for again in (cascade.classify(texts), [cascade.classify([text])[0] for text in texts[:10]]):
            for old, new in zip(before, again, strict=False):
                assert new.stage == stage and new.scores == pytest.approx(old.scores, abs=1e-3)


def test_only_the_later_stages_have_arcs_for_evidence(store):
    results = Classifier.load(store, explain=True).classify(TEXTS)
    kinds = {(result.stage, each.kind) for result in results for each in result.evidence}
    assert kinds == {("linear", "word"), *product(("fast", "encoder"), ("word", "arc"))}


def test_only_what_goes_on_is_parsed(store, redis_server, tmp_path):
    file = write_rows(tmp_path / "rows.jsonl", UNSEEN)
    printed = run(
        "classify",
        file,
        "--models",
        store,
        "--redis",
        redis_server.url,
        env={"SORTAL_CACHE_TIMEOUT_MS": "2000"},
    )
    passed_on = {
        row.text
        for row, each in zip(UNSEEN, json_lines(printed.stdout), strict=True)
        if each["stage"] != "linear"
    }
    assert redis.Redis.from_url(redis_server.url).dbsize() == len(passed_on) > 0


def test_with_too_few_examples_to_fit_a_threshold_everything_goes_on(tmp_path):
    train([("good film", "good"), ("bad film", "bad")], models=tmp_path, recipe="cascade")
    assert Classifier.load(tmp_path).classify(["good film"])[0].stage == "encoder"


def test_a_cascade_is_retrained_as_a_cascade(store, loop):
    shutil.copytree(store, loop.models)
    loop.correct([row.text for row in UNSEEN if row.label == "login"][:10], "login")
    [attempt] = loop.retrain(gate_margin=0.2).attempts
    assert attempt.promoted
    assert {each.stage for each in Classifier.load(loop.models).classify(TEXTS)} >= {"linear", "fast"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("fast:percent=5", "is none"), ("cascade:percent=0", "from 1 to 99"), ("fast:depth=2", "has none")],
)
def test_a_change_that_does_not_apply_is_refused(name, cause):
    with pytest.raises(SortalError, match=cause):
        recipe_named(name)


def test_a_broken_second_stage_blames_no_document_though_the_first_still_answers(store, monkeypatch):
    def broken(*_):
        raise OSError("its file is gone")

    with closing(Pipeline(ModelStore(Settings(models=str(store))).open("v1"), Settings())) as pipeline:
        stages = [each.stage for each in pipeline.submit(TEXTS).result().outcomes()]
        sure = TEXTS[stages.index("linear")]
        monkeypatch.setattr(ExportedNetwork, "score", broken)
        known_good = KNOWN_GOOD[0]
        KNOWN_GOOD[0] = sure
        try:
            with pytest.raises(ComputeFailure, match="every document"):
                pipeline.submit(TEXTS).result()
        finally:
            KNOWN_GOOD[0] = known_good
