import json
import random

import numpy as np
import pytest
from aiokafka.admin import NewTopic
from sklearn.metrics import f1_score
from sklearn.preprocessing import MultiLabelBinarizer

from sortal import Classifier, SortalError, train
from sortal_model.runtime.exported import ExportedNetwork
from sortal_model.scoring.blend import Blend
from sortal_training.calibration.blend import fit_thresholds
from support.commands import eventually, json_lines, run
from support.encoders import write_encoder
from support.loop import LABELS, made_up
from support.stream import document


def tagged(count, seed=0, labels=LABELS, sizes=(0, 1, 1, 2, 2, 3)):
    chance = random.Random(seed)
    sets = [sorted(chance.sample(labels, chance.choice(sizes))) for _ in range(count)]
    return [(text_with(own, f"{seed} {number}"), own) for number, own in enumerate(sets)]


def text_with(labels, seed):
    return " ".join(made_up(label, 1, seed)[0] for label in labels or ["plain"])


def as_file(path, pairs):
    path.write_text("".join(json.dumps({"text": text, "labels": labels}) + "\n" for text, labels in pairs))
    return path


@pytest.mark.parametrize("recipe", ["linear", "cascade:percent=30", "paper:lstm=no", "accurate"])
@pytest.mark.usefixtures("few_epochs", "short_lessons")
@pytest.mark.slow
def test_every_kind_of_recipe_learns_several_labels(recipe, tmp_path, parser):
    words = {"card": "money", "password": "access", "parcel": "post"}
    chance = random.Random(0)
    sets = [
        chance.sample(sorted(words), chance.randrange(4))
        for _ in range(400 if recipe != "accurate" else 1500)
    ]
    pairs = [
        (f"About {' and '.join(own) or 'nothing'}, number {n}.", [words[each] for each in own])
        for n, own in enumerate(sets)
    ]
    options = {"encoder": write_encoder(tmp_path / "encoder")} if recipe == "accurate" else {}
    manifest = train(pairs[100:], models=tmp_path, recipe=recipe, multi_label=True, **options).manifest
    texts, classifier = [text for text, _ in pairs[:100]], Classifier.load(tmp_path, explain=True)
    results = classifier.classify(texts)
    assert [set(each.labels) for each in results] == [set(labels) for _, labels in pairs[:100]]
    for text, result in zip(texts[:10], results, strict=False):
        assert result.labels == [label for label, score in result.scores.items() if score >= 0.5]
        assert result.label == next(iter(result.scores))
        assert not result.labels or result.label in [words.get(each.text) for each in result.evidence]
        assert classifier.classify([text])[0].scores == pytest.approx(result.scores, abs=1e-3)
    if plan := manifest.recipe.network:  # the linear part would hide a network that had learnt nothing
        logits = ExportedNetwork(tmp_path / "versions" / "v1", plan).score(parser.parse(texts))
        truth = [[label in own for label in manifest.labels] for _, own in pairs[:100]]
        assert np.mean((logits > 0) == truth) > 0.9


def test_more_labels_than_scores_usually_shows(tmp_path):
    many = [f"kind{letter}" for letter in "abcdefgh"]
    train(tagged(500, labels=many, sizes=range(9)), models=tmp_path, recipe="linear", multi_label=True)
    full, empty = Classifier.load(tmp_path).classify([text_with(many, "x"), text_with([], "x")])
    assert (sorted(full.labels), len(full.scores), empty.labels, len(empty.scores)) == (many, 8, [], 5)
    with pytest.raises(SortalError, match="multi_label=True"):
        train(tagged(20), models=tmp_path, recipe="linear")


def test_a_label_that_is_hard_to_see_gets_a_lower_threshold():
    random = np.random.default_rng(0)
    logits = random.normal([0, -3], [8, 1], (20_000, 2))
    truth = random.random(logits.shape) < 1 / (1 + np.exp(-logits))
    clear, faint = fit_thresholds({"network": logits}, truth, truth).thresholds
    assert faint < 0.2 and 0.35 < clear < 0.6


def test_many_rare_labels_with_low_thresholds_do_not_make_every_result_unsure():
    blend = Blend({"network": 1}, bias=[0] * 61, thresholds=[0.3] + [0.02] * 60)
    logits = blend.logits({"network": np.array([[6.0] + [-8.0] * 60])})
    assert blend.sureness(blend.probabilities(logits))[0] == pytest.approx(0.99, abs=0.005)


@pytest.mark.slow
def test_evaluate_and_compare_give_scikit_learns_f1(tmp_path):
    training = as_file(tmp_path / "train.jsonl", tagged(300))
    true = [labels if n % 4 else ["red"] for n, (_, labels) in enumerate(tagged(100, seed=1))]
    test = as_file(tmp_path / "test.jsonl", zip((text for text, _ in tagged(100, seed=1)), true, strict=True))
    models, recipe = ("--models", tmp_path / "m"), ("--recipe", "linear")
    assert "--multi-label" in run("train", training, *recipe, *models, status=1).stderr
    assert "held-out micro F1" in run("train", training, *recipe, *models, "--multi-label").stdout
    given = [each["labels"] for each in json_lines(run("classify", test, *models).stdout)]
    scores = json.loads(run("evaluate", test, *models, "--json").stdout)
    flags = ("--test", test, "--multi-label", "--out", tmp_path / "out", "--json")
    [row] = json.loads(run("compare", training, *recipe, *flags).stdout)
    table = MultiLabelBinarizer().fit([LABELS]).transform
    for mean in ("micro", "macro"):
        expected = pytest.approx(f1_score(table(true), table(given), average=mean))
        assert scores[f"{mean}_f1"] == expected and row[f"{mean}_f1"] == expected
    assert 0.5 < scores["micro_f1"] < 0.95


def test_a_result_follows_the_route_of_each_of_its_labels(loop):
    loop.train(tagged(600), multi_label=True, target_precision=0.6)
    stream = loop.stream
    stream.as_admin(
        lambda admin: admin.create_topics([NewTopic(stream.topic(name), 1, 1) for name in ("warm", "cold")])
    )
    routes = f"red={stream.topic('warm')},blue={stream.topic('cold')},green={stream.topic('cold')}"
    worker = stream.start_worker(models=loop.models, routes=routes)
    sets = [["red", "blue", "green"], ["red", "black"], [], ["green"]]
    stream.produce(
        {"value": document(str(n), text_with(own, "x")), "partition": 0} for n, own in enumerate(sets)
    )
    eventually(lambda: stream.committed() == len(sets))
    ids = {
        name: [json.loads(each.value)["id"] for each in stream.read(name)]
        for name in ("warm", "cold", "results")
    }
    assert ids == {"warm": ["0", "1"], "cold": ["0", "3"], "results": ["1", "2"]}
    assert [sorted(each["labels"]) for each in stream.results()] == [["black", "red"], []]
    metrics = worker.get("/metrics")[1]
    assert (
        'documents_total{outcome="result"} 4' in metrics and 'predictions_total{label="green"} 2' in metrics
    )


def test_corrections_teach_a_new_tag_and_the_gate_refuses_a_tag_put_everywhere(loop, tmp_path):
    loop.train(tagged(1200), multi_label=True)
    good = tagged(150, seed=1, labels=[*LABELS, "pink"])
    (file := tmp_path / "fixes.csv").write_text(
        "text,tags\n" + "".join(f"{t},{';'.join(own) or '[]'}\n" for t, own in good)
    )
    run("correct", file, "--multi-label", *loop.stream.flags)
    [attempt] = loop.retrain().attempts
    assert attempt.promoted and "micro F1" in attempt.verdict.reason
    assert sorted(Classifier.load(loop.models).classify([text_with(["pink", "red"], "x")])[0].labels) == [
        "pink",
        "red",
    ]
    exported = [
        row["labels"]
        for row in json_lines(loop.command("examples", "export"))
        if row["origin"] == "correction"
    ]
    assert sorted(exported) == sorted(own for _, own in good)

    loop.send(*({"text": text, "labels": [*own, "blue"]} for text, own in tagged(1500, seed=2)))
    [attempt] = loop.retrain().attempts
    assert (attempt.verdict.decision, attempt.verdict.harmed_labels) == ("worse", ["blue"])


def test_a_result_is_a_correction_only_if_its_labels_were_changed(loop, tmp_path):
    loop.train(tagged(300), multi_label=True)
    pairs = [(text_with(["red", "blue"], seed), []) for seed in range(3)]
    results = json_lines(loop.command("classify", as_file(tmp_path / "texts.jsonl", pairs)))
    for result, (text, _), labels in zip(results, pairs, (results[0]["labels"], [], ["red"]), strict=True):
        result.update(text=text, labels=labels)
    (file := tmp_path / "edited.jsonl").write_text("".join(json.dumps(each) + "\n" for each in results))
    run("correct", file, *loop.stream.flags)
    loop.send(results[0])
    loop.retrain()
    rows = json_lines(loop.command("examples", "export"))
    assert {row["id"]: row["labels"] for row in rows if row["origin"] == "correction"} == {
        "2": [],
        "3": ["red"],
    }
    assert [entry["note"] for entry in loop.unused()] == ["it is a result, not a correction"]


def test_a_champion_of_one_label_takes_no_list(loop):
    loop.train()
    loop.send(
        {"id": "a", "text": "red1", "labels": ["red", "blue"]}, {"id": "b", "text": "red2", "labels": ["red"]}
    )
    loop.send({"id": "c", "text": "red3", "label": "red", "labels": ["urgent", "vip"]})
    loop.retrain()
    assert loop.corrections() == {"b": ("red2", "red"), "c": ("red3", "red")}
    assert [(entry["id"], entry["state"]) for entry in loop.unused()] == [("a", "invalid")]
