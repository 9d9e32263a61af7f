"""Topics that nobody taught."""

import json

import numpy as np
import pytest

from sortal import Classifier, train
from sortal_model.linear.ngrams import NgramScorer
from sortal_model.recipes.presets import USUAL_NGRAMS
from sortal_model.runtime.graphs import graphs_of
from sortal_model.runtime.sentence_encoder import unit
from sortal_training.fit.targets import OneLabel
from sortal_training.teaching.novelty import fit_novelty, new_topics
from support.commands import TEXTS, TRAINING, UNSEEN, pairs, run, write_texts
from support.stream import document

OFF_TOPIC = [
    "My daughter has had a high temperature since this morning",
    "What time does the match start, and who is playing?",
    "I have a question about the book that we read last month",
    "Who won the election in the end?",
    "How many people live on the moon",
    "What is the best way to cook rice?",
    "Tell me a story about a dog",
    "Which is the longest river in the world?",
    "Play some music for the party",
    "Why do cats sleep all day?",
    "The tomatoes in my garden have turned black at the bottom",
    "Is it going to rain in Lisbon on Saturday?",
    "My knee hurts whenever I climb the stairs",
    "Translate good evening into Japanese",
    "Who painted the ceiling of that famous chapel?",
    "We are looking for a flat with two bedrooms near the station",
    "How long should an egg be boiled?",
    "The neighbours' dog barks all night",
    "Remind me to call my grandmother on her birthday",
    "What is the square root of two hundred?",
    "I would like to learn the violin, but I am fifty",
    "Our team lost the final on penalties",
    "Which vaccines does a baby need in its first year?",
    "The volcano erupted twice during the winter",
    "Can you recommend a good film about the war?",
    "My car makes a grinding noise on hills",
    "How do bees find their way home?",
    "She was elected mayor by a narrow margin",
    "Where can we go skiing in April?",
    "I cannot sleep because of the heat",
    "Write a poem about autumn leaves",
    "The exam covers chemistry and some biology",
    "What should I wear to a wedding on a beach?",
    "He has been sentenced to three years in prison",
    "How far is the nearest star?",
    "The bread did not rise, though the yeast was fresh",
    "Are there sharks in the Mediterranean?",
    "Our choir rehearses on Thursday evenings",
    "What caused the fall of the Roman empire?",
    "I have been offered a job as a nurse abroad",
]


def test_a_cluster_between_the_labels_is_found_and_ordinary_texts_are_let_be():
    random = np.random.default_rng(0)
    middles = random.normal(size=(5, 64))
    middles[4] = 0.8 * middles[0] + 0.6 * middles[4]

    def drawn(labels):
        return unit(3 + middles[labels] + random.normal(size=(len(labels), 64))).astype(np.float32)

    labels = np.arange(600) % 4
    examples, ordinary, new = drawn(labels), drawn(np.arange(2000) % 4), drawn(np.full(200, 4))
    novelty = fit_novelty(examples, OneLabel(labels, 4), drawn(labels[:60]))
    assert 0.02 < np.mean(novelty.score(ordinary) > 1) < 0.08 < 0.4 < np.mean(novelty.score(new) > 1)
    assert new_topics(novelty, ordinary, examples) == []
    [group] = new_topics(novelty, np.concatenate([new, ordinary]), examples)
    assert np.sum(group < 200) > 0.9 * max(200, len(group))


@pytest.mark.slow
def test_the_default_calls_a_text_on_another_topic_unfamiliar(models, stream):
    classifier = Classifier.load(models)
    reasons = [each.review_reason for each in classifier.classify(OFF_TOPIC)]
    assert reasons.count("unfamiliar") >= 0.8 * len(OFF_TOPIC)
    assert np.mean([each.review_reason == "unfamiliar" for each in classifier.classify(TEXTS)]) < 0.07

    stream.create().produce(document(str(n), text) for n, text in enumerate(OFF_TOPIC))
    worker = stream.start_worker()
    stream.results(len(OFF_TOPIC))
    assert worker.metrics()[("unfamiliar_total",)] == reasons.count("unfamiliar")


def test_the_linear_part_learns_to_doubt_a_new_topic_in_the_unlabelled_text(tmp_path, parser):
    known = [row for row in TRAINING[:300] if row.label != "returns"]
    file = write_texts(tmp_path / "texts.jsonl", [row.text for row in TRAINING if row not in known])
    train(pairs(known), models=tmp_path, recipe="linear", unlabelled=file)
    scorer = NgramScorer.load(tmp_path / "versions" / "v1", USUAL_NGRAMS)
    margins = scorer.score(graphs_of(TEXTS, parser, None)).max(axis=1)
    is_new = np.array([row.label == "returns" for row in UNSEEN])
    assert np.median(margins[is_new]) < np.quantile(margins[~is_new], 0.1)


@pytest.mark.slow
@pytest.mark.usefixtures("short_lessons")
def test_a_suggested_group_is_named_and_learnt_and_then_no_longer_suggested(loop):
    def suggested():
        return json.loads(run("labels", "suggest", "--json", *loop.flags).stdout)

    known, new = ([row for row in TRAINING if (row.label == "returns") == kind] for kind in (False, True))
    loop.train(pairs(known))
    loop.stream.produce(document(row.id, row.text) for row in UNSEEN if row.label != "returns")
    assert suggested() == []
    loop.stream.produce(document(row.id, row.text) for row in new)
    [group] = suggested()
    assert "return" in group["words"] and group["later_share"] > group["earlier_share"] + 0.2
    assert "no group" in run("labels", "name", "abc", "returns", *loop.flags, status=1).stderr
    assert "corrections are sent" in run("labels", "name", group["group"], "returns", *loop.flags).stdout

    assert loop.decisions() == ["passed"] and suggested() == []
    truth = {row.id for row in new}
    assert np.mean([id in truth for id in loop.corrections()]) > 0.9
    results = Classifier.load(loop.models).classify(row.text for row in UNSEEN if row.label == "returns")
    assert np.mean([each.label == "returns" for each in results]) > 0.6
