import random

import numpy as np
import pytest

from sortal import Classifier
from sortal_model.explain.attribution import Activations, attribution_of
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.presets import FAST
from sortal_model.runtime.exported import ExportedNetwork
from sortal_model.text.words import Words
from support.commands import TEXTS, UNSEEN, json_lines, run, write_rows
from support.stream import document


@pytest.fixture(scope="module")
def explaining(models):
    return Classifier.load(models, explain=True)


def test_evidence_points_into_its_text_changes_no_score_and_ignores_the_batch(explaining, classifier):
    texts = ["😀 " + TEXTS[0], *TEXTS[1:40], "x" * 5000, "?"]
    for text, result, plain in zip(
        texts, explaining.classify(texts), classifier.classify(texts), strict=True
    ):
        assert result.scores == plain.scores and plain.evidence is None
        assert all(text[each.start : each.end] == each.text and each.weight > 0 for each in result.evidence)
        alone = explaining.classify([text])[0].evidence
        assert [each.text for each in alone] == [each.text for each in result.evidence]
    assert {each.kind for each in explaining.classify(TEXTS[:1])[0].evidence} == {"word", "arc"}


@pytest.mark.slow
def test_deleting_the_evidence_costs_far_more_than_deleting_as_many_other_words(explaining, parser):
    chance, falls = random.Random(0), []
    for text, result in zip(TEXTS[:100], explaining.classify(TEXTS[:100]), strict=True):
        words, named = parser.tokenize([text]), [(each.start, each.end) for each in result.evidence[:2]]
        at_random = chance.sample(list(zip(words.starts, words.ends, strict=True)), len(named))
        cut = [
            "".join(c for n, c in enumerate(text) if not any(a <= n < b for a, b in own))
            for own in (named, at_random)
        ]
        falls.append(
            [result.confidence - each.scores.get(result.label, 0) for each in explaining.classify(cut)]
        )
    assert np.mean(falls, axis=0)[0] > 3 * np.mean(falls, axis=0)[1] > 0


def test_credit_follows_attention_on_a_graph_worked_out_by_hand():
    # Word 0 depends on word 1, which supplies the one feature and pays a quarter of its attention to word 0.
    to_head, from_head = np.array([[0.5], [0]]), np.array([[0.25], [0]])
    trace = Activations(np.array([0, 0]), np.array([[2.0]]), np.array([[1.0], [2.0]]), [to_head, from_head])
    parses = Parses(Words.given([["big", "dog"]]), np.array([1, 0]))
    attribution = attribution_of(parses, [trace], np.array([[4.0]]), "max")
    assert [part.tolist() for part in vars(attribution).values()] == [[2, 6], [2, 0], [0.375, 0]]


def test_the_networks_credit_adds_up_to_its_logit(models, parser):
    network, parses, activations = (
        ExportedNetwork(models / "versions" / "v1", FAST.network),
        parser.parse(TEXTS[:20]),
        [],
    )
    logits = network.score(parses, activations)
    credit = network.attribution(parses, activations, np.zeros((20, 1), int), np.ones((20, 1))).words
    bias = logits[:, 0] - np.bincount(parses.words.text_of_word, credit)
    assert np.ptp(bias) < 1e-3


def test_texts_that_are_read_in_parts_keep_their_scores_and_evidence(models, monkeypatch):
    texts = [*TEXTS[:5], " ".join(TEXTS[:60]), "word " * 300, "你好。" * 90, *TEXTS[5:9]]
    with Classifier.load(models, explain=True) as explaining:
        whole = explaining.classify(texts)
        monkeypatch.setattr("sortal_model.text.words.WORDS_AT_ONCE", 50)
        in_parts = explaining.classify(texts)
    for found, expected in zip(in_parts, whole, strict=True):
        assert found.scores == pytest.approx(expected.scores, abs=1e-4)
        assert [each.weight for each in found.evidence] == pytest.approx(
            [each.weight for each in expected.evidence], abs=0.011
        )


def test_the_command_and_the_worker_give_the_same_evidence(models, stream, tmp_path):
    [printed] = json_lines(
        run("classify", write_rows(tmp_path / "a.jsonl", UNSEEN[:1]), "--models", models, "--explain").stdout
    )
    stream.create().produce([document("a", TEXTS[0])])
    stream.start_worker(explain=True)
    assert stream.results(1)[0]["evidence"] == printed["evidence"]
    assert printed["evidence"][0].keys() == {"kind", "text", "start", "end", "weight"}
