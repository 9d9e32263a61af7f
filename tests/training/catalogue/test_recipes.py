import random
import shutil

import numpy as np
import pytest

from sortal import Classifier, train
from sortal_model.catalogue.systems import CATALOGUE
from sortal_model.parsing.builtin import BuiltinParser
from sortal_model.recipes.presets import RECIPES, recipe_named
from sortal_model.runtime.parts import open_network
from sortal_training.fit import network as fitting
from support.recipes import AWKWARD, CUES, cued, sources_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_epochs")]


@pytest.mark.parametrize("name", [*RECIPES, "fast:vectors=tuned"])
def test_every_recipe_learns_survives_saving_and_ignores_its_batch(
    name, small_sources, parser, monkeypatch, tmp_path
):
    recipe, unseen = recipe_named(name), cued(30, seed=1)
    texts, before_saving = [text for text, _ in unseen], []

    def save_network(network, *rest, save=fitting.save_network):
        before_saving.append(network(parser.parse(texts)).detach().numpy())
        save(network, *rest)

    monkeypatch.setattr(fitting, "save_network", save_network)
    options = sources_for(recipe, shutil.copytree(small_sources, tmp_path / "sources"))
    train(cued(450), models=tmp_path / "models", recipe=name, **options)
    shutil.rmtree(tmp_path / "sources")
    models = shutil.move(tmp_path / "models", tmp_path / "moved")

    if recipe.plan:
        loaded = open_network(models / "versions" / "v1", recipe.plan).score(parser.parse(texts))
        is_rounded = recipe.plan.transformer or (recipe.network and recipe.network.eight_bits)
        np.testing.assert_allclose(loaded, before_saving[0], atol=0.1 if is_rounded else 1e-4)

    if not recipe.parses:
        monkeypatch.delattr(BuiltinParser, "attach")
    classifier = Classifier.load(models, explain=True)
    results = classifier.classify(texts)
    assert np.mean([result.label == label for result, (_, label) in zip(results, unseen, strict=True)]) >= 0.9
    cues = [any(CUES.get(each.text) == result.label for each in result.evidence[:2]) for result in results]
    assert np.mean(cues) >= 0.7

    mixed = [*texts[:12], *AWKWARD, ". ".join(texts * 10)]
    alone = {text: classifier.classify([text])[0].scores for text in mixed}
    for seed in range(2):
        random.Random(seed).shuffle(mixed)
        for text, result in zip(mixed, classifier.classify(mixed), strict=True):
            assert result.scores == pytest.approx(alone[text], abs=1e-3)


@pytest.mark.parametrize("recipe", CATALOGUE, ids=lambda recipe: recipe.name)
def test_a_handful_of_odd_examples_is_enough_to_train(recipe, small_sources, tmp_path):
    pairs = [("card", "a"), ("card card", "b"), ("\0", "a"), ("?", "b"), ("a. a. a. a. a.", "c")]
    train(pairs, models=tmp_path, recipe=recipe.name, **sources_for(recipe, small_sources))
    results = Classifier.load(tmp_path).classify(AWKWARD)
    assert all(sorted(each.scores) == ["a", "b", "c"] for each in results)
    assert [sum(each.scores.values()) for each in results] == pytest.approx([1] * len(AWKWARD), abs=1e-3)
    assert results[AWKWARD.index("qzx")].needs_review


@pytest.mark.parametrize("name", ["texting", "textgcn", "paper:vectors=tuned"])
def test_a_very_long_text_is_read_to_its_end_and_alike_in_any_batch(name, small_sources, tmp_path):
    train(cued(300), models=tmp_path, recipe=name, **sources_for(recipe_named(name), small_sources))
    classifier = Classifier.load(tmp_path, explain=True)
    opening = "Please help with this today. " * 5000
    texts = [opening + f"My {cue} is new. " * 7000 for cue in ("card", "parcel")]
    together = classifier.classify(["login", texts[0], "refund", texts[1]])
    assert [each.label for each in together[::2]] == ["access", "money"]
    assert together[1].scores["money"] > together[3].scores["money"]
    assert "parcel" in " ".join(each.text for each in together[3].evidence)
    assert classifier.classify(texts[1:])[0].scores == pytest.approx(together[3].scores, abs=1e-3)
