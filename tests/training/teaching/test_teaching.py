"""`balanced`, and a student that a real encoder has taught."""

import json
import random

import numpy as np
import pytest

from sortal import Classifier, train
from sortal_model.scoring.blend import ENCODER, NETWORK, Blend, Stage
from sortal_model.text.tokenizer import tokenize
from sortal_training.calibration.blend import keeping_the_gain
from sortal_training.fit.options import DEFAULT_ENCODER
from sortal_training.fit.targets import OneLabel
from sortal_training.pretrained.sentence_config import load_pipeline
from sortal_training.teaching import teacher
from support.commands import TEXTS, TRAINING, UNSEEN, accuracy, json_lines, pairs, run, write_texts
from support.encoders import write_encoder
from support.recipes import cued
from support.stream import document

pytestmark = pytest.mark.usefixtures("short_lessons", "few_epochs")


@pytest.mark.slow
def test_the_default_passes_its_least_sure_on_to_the_encoder_and_gains_by_it(models, stream):
    classifier = Classifier.load(models, explain=True)
    results = classifier.classify(TEXTS)
    passed = [(text, each) for text, each in zip(TEXTS, results, strict=True) if each.stage == "encoder"]
    assert {each.stage for each in results} == {"fast", "encoder"} and len(passed) < len(TEXTS) / 3
    assert accuracy(classifier, UNSEEN) > 0.91
    assert np.mean([each.confidence for each in results]) == pytest.approx(
        accuracy(classifier, UNSEEN), abs=0.05
    )
    for text, result in passed:
        [alone] = classifier.classify([text])
        assert alone.stage == "encoder" and alone.scores == pytest.approx(result.scores, abs=1e-3)
        assert any(each.kind == "word" and each.text in text for each in result.evidence)
    assert "go on to encoder" in run("models", "show", "v1", "--models", models).stdout

    stream.create().produce(document(str(n), text) for n, (text, _) in enumerate(passed))
    worker = stream.start_worker()
    assert {each["stage"] for each in stream.results(len(passed))} == {"encoder"}
    assert worker.metrics()[("encoder_results_total",)] == len(passed)


@pytest.mark.slow
def test_unlabelled_text_makes_the_student_better_and_leaves_no_rare_word_in_it(tmp_path):
    texts = [*(row.text for row in TRAINING[48:]), "My card was charged twice, says Zyxwvut Qponml."]
    train(pairs(TRAINING[:48]), models=tmp_path, recipe="linear")
    file = write_texts(tmp_path / "texts.jsonl", texts)
    manifest = train(pairs(TRAINING[:48]), models=tmp_path, recipe="fast", unlabelled=file).manifest
    alone, taught = (accuracy(Classifier.load(tmp_path, name), UNSEEN) for name in ("v1", "v2"))
    assert taught > max(0.75, alone + 0.15) and manifest.teaching.unlabelled > 500
    assert Classifier.load(tmp_path, "v2").classify(TEXTS[:1])[0].stage is None
    stored = b"".join(
        path.read_bytes() for path in (tmp_path / "versions" / "v2").rglob("*") if path.is_file()
    )
    rare, common = tokenize(["zyxwvut", "password"]).keys
    assert common.tobytes() in stored and rare.tobytes() not in stored and b"yxwvut" not in stored
    assert not (tmp_path / "versions" / "v2" / "encoder").exists()


def test_a_teacher_that_knows_nothing_does_not_make_the_student_worse(tmp_path):
    file = write_texts(tmp_path / "texts.jsonl", [row.text for row in TRAINING[300:]])
    train(pairs(TRAINING[:300]), models=tmp_path, recipe="linear")
    source = write_encoder(tmp_path / "random")
    taught = train(pairs(TRAINING[:300]), models=tmp_path, recipe="linear", unlabelled=file, teacher=source)
    before, after = (accuracy(Classifier.load(tmp_path, name), UNSEEN) for name in ("v1", "v2"))
    assert taught.manifest.teaching.teacher == str(source) and after > before - 0.03


def test_a_lesson_that_harms_the_held_out_examples_is_dropped(tmp_path, monkeypatch, small_sources):
    def ruin(network, *_):
        network.readout.output[1].weight.data *= -1
        return []

    monkeypatch.setattr("sortal_training.fit.network.fit_taught", ruin)
    monkeypatch.setattr("sortal_training.fit.corpus.ENOUGH_TO_COMPARE", 20)
    file = write_texts(tmp_path / "texts.jsonl", [text for text, _ in cued(300, seed=1)])
    sources = {"vectors": small_sources / "vectors.txt", "teacher": small_sources / "encoder"}
    manifest = train(cued(400), models=tmp_path, recipe="fast", unlabelled=file, **sources).manifest
    assert manifest.teaching.unlabelled and manifest.blend.weights[NETWORK] > 0.3


@pytest.mark.parametrize("method", ["fine-tuned", "frozen"])
def test_fine_tuning_is_kept_unless_it_scores_worse(method, tmp_path, monkeypatch):
    """The linear part can tell nothing from these words, for it sees each only once."""
    chance = random.Random(0)
    rows = [("".join(chance.choices(letters, k=14)), letters) for letters in ["abcdefgh", "ghijklmn"] * 300]

    def spoilt(*arguments, fine_tuned=teacher.fine_tuned):
        encoder = fine_tuned(*arguments)
        if method == "frozen":
            encoder.transformer.body.get_input_embeddings().weight.data[:] = 0
        return encoder

    monkeypatch.setattr(teacher, "fine_tuned", spoilt)
    monkeypatch.setattr(teacher, "_LITTLE_ROOM", 1)
    options = {"recipe": "linear", "teacher": write_encoder(tmp_path / "encoder")}
    teaching = train(rows, models=tmp_path, **options).manifest.teaching
    assert teaching.method == method and teaching.scores.keys() == {"frozen", "fine-tuned"}


@pytest.mark.slow
def test_several_labels_are_taught_too(tmp_path):
    chance = random.Random(0)

    def mixed(rows, count):
        some = [chance.sample(rows, chance.choice([1, 2])) for _ in range(count)]
        return [(" ".join(row.text for row in own), sorted({row.label for row in own})) for own in some]

    examples, unseen = mixed(TRAINING[:150], 150), mixed(UNSEEN, 300)
    file = write_texts(tmp_path / "texts.jsonl", [text for text, _ in mixed(TRAINING[150:], 500)])
    train(examples, models=tmp_path, recipe="linear", multi_label=True)
    train(examples, models=tmp_path, multi_label=True, unlabelled=file)
    (test := tmp_path / "test.jsonl").write_text(
        "".join(json.dumps({"text": text, "labels": labels}) + "\n" for text, labels in unseen)
    )
    linear, taught = (
        json_lines(run("evaluate", test, "--models", tmp_path, "--version", name, "--json").stdout)[0][
            "micro_f1"
        ]
        for name in ("v1", "v2")
    )
    assert taught > linear + 0.14


def test_e5_is_given_the_prefix_that_its_card_asks_for(models):
    assert load_pipeline(DEFAULT_ENCODER).card.prefix == "query: "
    assert (
        json.loads((models / "versions" / "v1" / "encoder" / "card.json").read_text())["prefix"] == "query: "
    )


@pytest.mark.parametrize(
    ("mended", "share"),
    [(range(200), 0.096), (range(0), None), (range(0, 1400, 10), 0.646)],
    ids=["a few", "none", "many, so it gives up half a point"],
)
def test_as_few_go_on_as_keep_the_gain_and_none_where_there_is_none(mended, share):
    own = np.stack([np.linspace(0.01, 5, 2000), np.zeros(2000)], axis=1)
    truth = np.isin(np.arange(2000), mended).astype(int)
    outputs = {NETWORK: own, ENCODER: 20 * np.eye(2)[truth]}
    stage = keeping_the_gain(
        Stage(Blend({NETWORK: 1})),
        Blend({NETWORK: 1, ENCODER: 1}),
        outputs,
        np.ones(2000),
        OneLabel(truth, 2),
        False,
    )
    assert (stage and stage.passed_on) == (share and pytest.approx(share, abs=0.002))
