"""Catalogue recipes in the whole loop: retraining, swapping, several labels, and texts without labels."""

import json
import random
from functools import partial

import numpy as np
import pytest

from sortal import Classifier, SortalError, train
from sortal_model.catalogue.systems import CATALOGUE
from sortal_model.recipes.presets import RECIPES
from sortal_model.runtime.parts import open_network
from sortal_model.text.labels import text_key
from sortal_training.examples import stored
from sortal_training.examples.membership import Membership
from support.commands import eventually, json_lines
from support.recipes import CUES, cued, sources_for
from support.stream import document

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("few_epochs")]

# What differs between recipes here is their last weights, and whether they can be trained further.
ONE_OF_EACH_KIND = list(
    {(each.assembly.readout["part"], each.can_train_further): each.name for each in CATALOGUE}.values()
)


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_retraining_learns_a_new_label(name, loop, small_sources):
    recipe = RECIPES[name]
    loop.train(cued(300, labels=["money", "access"]), recipe=name, **sources_for(recipe, small_sources))
    loop.correct([text for text, _ in cued(150, labels=["post"])], "post")
    [attempt] = loop.retrain(gate_margin=0.2).attempts
    assert attempt.promoted and loop.store.manifest("v2").lineage.warm_start == recipe.can_train_further
    texts, labels = zip(*cued(30, seed=1), strict=True)
    given = [result.label for result in Classifier.load(loop.models).classify(texts)]
    assert np.mean(np.equal(given, labels)) >= 0.9


@pytest.mark.parametrize("name", ONE_OF_EACH_KIND)
def test_several_labels(name, small_sources, tmp_path):
    chance = random.Random(0)
    sets = [chance.sample(["card", "login", "parcel"], chance.randrange(3)) for _ in range(1500)]
    pairs = [(f"about {' '.join(own)} number {n}", [CUES[cue] for cue in own]) for n, own in enumerate(sets)]
    train(
        pairs[50:],
        models=tmp_path,
        recipe=name,
        multi_label=True,
        **sources_for(RECIPES[name], small_sources),
    )
    results = Classifier.load(tmp_path).classify(text for text, _ in pairs[:50])
    assert (
        np.mean([set(each.labels) == set(own) for each, (_, own) in zip(results, pairs, strict=False)]) >= 0.9
    )


def test_a_worker_swaps_to_a_corpus_graph(stream, small_sources, tmp_path):
    stream.create(partitions=1).models = tmp_path / "store"
    fit = partial(train, cued(90), models=stream.models, promote=True)
    fit(recipe="linear")
    worker, texts = stream.start_worker(), [text for text, _ in cued(20, seed=1)]
    fit(recipe="tensorgcn", vectors=small_sources / "vectors.txt")
    eventually(lambda: worker.events("swapped"))
    stream.produce(document(str(number), text) for number, text in enumerate(texts))
    expected = Classifier.load(stream.models).classify(texts)
    for result in stream.results(len(texts)):
        assert result["model"] == "v2"
        assert result["scores"] == pytest.approx(expected[int(result["id"])].scores, abs=1e-3)


def test_a_text_with_no_known_word_gets_the_commonest_label_and_needs_review(tmp_path):
    train(cued(90, labels=["money", "post", "post", "post", "access"]), models=tmp_path, recipe="sgc")
    for result in Classifier.load(tmp_path, explain=True).classify(["qzx vvk", "?"]):
        assert (result.label, result.needs_review, result.evidence) == ("post", True, [])


def test_a_version_cannot_name_code_or_another_kind_of_model(small_sources, tmp_path):
    train(cued(9), models=tmp_path, recipe="bert", encoder=small_sources / "encoder")
    version, plan = tmp_path / "versions" / "v1", RECIPES["bert"].plan
    config = json.loads((version / "config.json").read_text())
    for crafted in ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, {"model_type": "vit"}):
        (version / "config.json").write_text(json.dumps(config | crafted))
        with pytest.raises(SortalError, match="no encoder in BERT's manner"):
            open_network(version, plan)


def test_examples_without_words_are_refused(tmp_path):
    with pytest.raises(SortalError, match="only punctuation"):
        train([("?", "a"), ("!", "b")], models=tmp_path, recipe="sgc")


@pytest.fixture
def unlabelled(tmp_path):
    """Only these tell that a courier goes with parcels, and a receipt with invoices."""
    texts = [
        f"{pair} {n}" for n in range(30) for pair in ("courier parcel delivery", "receipt invoice refund")
    ]
    path = tmp_path / "unlabelled.jsonl"
    rows = [{"id": f"u{n}", "text": text, "label": "ignored"} for n, text in enumerate(texts)]
    path.write_text(
        "".join(json.dumps(row) + "\n" for row in [*rows, *({"text": text} for text, _ in cued(150))])
    )
    return path


def test_unlabelled_texts_teach_new_words_and_are_stored_retrained_and_deleted(loop, unlabelled, monkeypatch):
    def labels():
        return [each.label for each in Classifier.load(loop.models).classify(["courier", "receipt"])]

    loop.train(cued(150), recipe="induct-gcn", unlabelled=unlabelled)
    assert labels() == ["post", "money"]
    # Those that have labels are left out, so a held-out text is in no graph.
    assert len(json_lines(loop.command("examples", "export", "--unlabelled"))) == 60
    assert loop.retrain().idle_because == "nothing is new since v1"

    unlabelled.unlink()
    monkeypatch.setattr(stored, "_SECONDS_BEFORE_ORPHANED", -1)
    assert loop.retrain().idle_because  # it prunes what no version uses
    before = Membership.of(loop.store, "v1").unlabelled
    loop.command("examples", "delete", "file:unlabelled.jsonl:u0", *loop.stream.flags)
    assert loop.retrain().refitted == "v2" and labels() == ["post", "money"]
    gone = before - Membership.of(loop.store, "v2").unlabelled
    assert gone == {text_key("courier parcel delivery 0")}


def test_dagnn_trains_against_unlabelled_texts_and_is_trained_further_without_its_critic(
    loop, unlabelled, small_sources
):
    loop.train(cued(150), recipe="dagnn", unlabelled=unlabelled, vectors=small_sources / "vectors.txt")
    loop.correct([f"{text} soon" for text, _ in cued(20, labels=["post"])], "post")
    [attempt] = loop.retrain().attempts
    assert loop.store.manifest(attempt.version).lineage.warm_start
    assert Classifier.load(loop.models, attempt.version).classify(["parcel address"])[0].label == "post"


def test_what_a_recipe_would_not_use_is_refused(unlabelled, small_sources, tmp_path):
    (empty := tmp_path / "empty.csv").write_text("id,text\n")
    for options, cause in [
        ({"recipe": "sgc", "unlabelled": empty}, "empty.csv: it has no texts"),
        ({"recipe": "cnn", "unlabelled": unlabelled}, "learns nothing from --unlabelled.*textgcn"),
        ({"recipe": "sgc", "vectors": small_sources / "vectors.txt"}, "leave out --vectors"),
        ({"recipe": "sgc:layers=1"}, "no parts that can be changed"),
    ]:
        with pytest.raises(SortalError, match=cause):
            train(cued(9), models=tmp_path / "models", **options)
