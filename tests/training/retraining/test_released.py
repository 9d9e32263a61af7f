import json
import shutil
from operator import itemgetter

import pytest

from sortal import Classifier
from sortal_model.catalogue.systems import CATALOGUE
from sortal_training.fit.options import DEFAULT_ENCODER
from sortal_training.retraining.run import retrain
from support.commands import RELEASED, UNSEEN
from support.recipes import stored_catalogue

RELEASES = sorted(RELEASED.glob("format-*"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_store_gives_the_same_answers_and_is_trained_further(release, loop):
    shutil.copytree(release / "store", loop.models)
    answers = json.loads((release / "answers.json").read_text())
    results = Classifier.load(loop.models).classify(answer["text"] for answer in answers)
    for answer, result in zip(answers, results, strict=True):
        assert result.scores == pytest.approx(answer["scores"], abs=1e-3)
        assert result.needs_review == answer["needs_review"]

    assert Classifier.load(loop.models, explain=True).classify([answers[0]["text"]])[0].evidence

    loop.correct([row.text for row in UNSEEN if row.label == "login"][:10], "login")
    [attempt] = loop.retrain().attempts
    old, new = loop.store.manifest("v1"), loop.store.manifest(attempt.version)
    assert new.lineage.warm_start and new.trained_on > old.trained_on
    assert (new.recipe, new.review_below) == (old.recipe, old.review_below)


@pytest.mark.usefixtures("short_lessons")
@pytest.mark.slow
def test_a_released_store_moves_to_balanced_with_its_corrections(loop):
    shutil.copytree(RELEASES[-1] / "store", loop.models)
    loop.correct([row.text for row in UNSEEN if row.label == "login"][:10], "login")
    loop.retrain()
    corrections = loop.corrections()
    [attempt] = retrain(loop.settings, recipe="balanced").attempts
    new = loop.store.manifest(attempt.version)
    assert (new.recipe.name, new.teaching.encoder) == ("balanced", DEFAULT_ENCODER)
    assert len(corrections) == 10 and loop.corrections() == corrections
    assert new.trained_on == loop.store.manifest("v2").trained_on


@pytest.mark.parametrize("stored", stored_catalogue(), ids=itemgetter("recipe"))
def test_a_stored_catalogue_version_gives_the_same_answers(stored):
    """Its arithmetic is in today's code, and not in the version."""
    classifier = Classifier.load(stored["store"], stored["version"])
    for result, scores in zip(classifier.classify(stored["texts"]), stored["scores"], strict=True):
        assert result.scores == pytest.approx(scores, abs=1e-3)


def test_a_stored_version_keeps_its_text_columns_and_its_encoder_settings():
    answers = json.loads((RELEASED / "encoder-6" / "answers.json").read_text())
    columns = {name: [answer[name] for answer in answers] for name in ("body", "title")}
    results = Classifier.load(RELEASED / "encoder-6" / "store").classify(columns)
    for answer, result in zip(answers, results, strict=True):
        assert result.stage == answer["stage"]
        assert result.scores == pytest.approx(answer["scores"], abs=1e-3)
    assert "encoder" in {answer["stage"] for answer in answers}


def test_every_catalogue_recipe_has_a_stored_version():
    assert {each["recipe"] for each in stored_catalogue()} == {recipe.name for recipe in CATALOGUE}


@pytest.mark.parametrize("version", ["v1", "v2"], ids=["one label", "several"])
def test_a_released_cascade_answers_from_the_same_stages_with_the_same_evidence(version):
    answers = json.loads((RELEASED / "cascade-3" / "answers.json").read_text())[version]
    classifier = Classifier.load(RELEASED / "cascade-3" / "store", version, explain=True)
    for answer, result in zip(answers, classifier.classify(each["text"] for each in answers), strict=True):
        assert (result.stage, result.labels) == (answer["stage"], answer["labels"])
        assert result.scores == pytest.approx(answer["scores"], abs=1e-3)
        assert [each.weight for each in result.evidence] == pytest.approx(answer["weights"], abs=1e-3)
    assert {each["stage"] for each in answers} == {"linear", "fast"}
