"""Learning from the documents topics, and the cache of sentence vectors."""

import sqlite3
import stat
from collections import Counter
from itertools import product

import numpy as np
import pytest

from sortal import Classifier
from sortal_model.text.labels import text_key
from sortal_training.examples import stream as sampling
from sortal_training.examples.database import Database
from sortal_training.examples.erasure import erase
from sortal_training.examples.example import Example
from sortal_training.examples.membership import Membership
from sortal_training.pretrained import sentence_cache
from support.commands import TRAINING, UNSEEN, accuracy, pairs
from support.loop import made_up
from support.stream import document

DISHES = [
    f"{how} the {food} with {spice} until it is golden, then serve it hot"
    for how, food, spice in product(
        ["Roast", "Simmer", "Fry", "Braise", "Grill"],
        ["aubergine", "lamb", "mackerel", "chickpeas", "leeks", "duck"],
        ["cumin", "saffron", "thyme", "garlic"],
    )
]


@pytest.mark.usefixtures("short_lessons", "few_epochs")
@pytest.mark.slow
def test_retraining_learns_from_the_stream_but_not_from_a_flood_or_a_topic_that_nobody_taught(loop):
    loop.train(pairs(TRAINING[:120]), recipe="balanced")
    secret, others = TRAINING[120].text, [row.text for row in TRAINING[121:]]
    flood = [f"Automatic reply {n}: your ticket {7 * n} was received." for n in range(3000)]
    texts = [*flood, secret, *others, *DISHES[1::2], *(row.text for row in TRAINING[:120])]
    loop.stream.produce(document(str(n), text) for n, text in enumerate(texts))
    loop.command("examples", "delete", "--text", secret, *loop.stream.flags)
    assert "nothing is new" in loop.retrain().idle_because

    [attempt] = loop.retrain(retrain_after_documents=3000).attempts
    version = loop.store.open(attempt.version)
    assert 450 < version.manifest.teaching.unlabelled < len(others) + 70
    seen = Membership.of(loop.store, version.name)
    assert text_key(others[0]) in seen.unlabelled and text_key(secret) not in seen.unlabelled
    assert seen.held_out and seen.unlabelled.isdisjoint({*seen.held_out, *seen.learnt})
    assert others[0].encode() not in (loop.stream.folder / "models" / "examples.sqlite").read_bytes()

    old, new = (Classifier.load(loop.models, name) for name in ("v1", attempt.version))
    assert accuracy(new, UNSEEN) > accuracy(old, UNSEEN) - 0.03
    before, after = (
        sum(each.stage == "encoder" for each in own.classify(row.text for row in UNSEEN))
        for own in (old, new)
    )
    assert after < before
    assert all(each.needs_review and each.confidence < 0.8 for each in new.classify(DISHES[::2]))
    assert "nothing is new" in loop.retrain(retrain_after_documents=3000).idle_because


def test_the_sample_is_bounded_and_spread_over_time_and_partitions(loop, monkeypatch):
    def spelt(number):
        return "".join(chr(97 + int(digit)) for digit in str(number))

    loop.stream.produce(
        {"value": document(str(n), f"{spelt(n % 2)} {spelt(n // 1000)} {spelt(n)}"), "partition": n % 2}
        for n in range(4000)
    )
    loop.stream.produce([b"{not json", document("blank", " ")])
    monkeypatch.setattr(sampling, "_MOST_READ", 800)
    monkeypatch.setattr(sampling, "_MOST_KEPT", 400)
    places = Counter(each.text[:3] for each in sampling.sample_stream(loop.settings, set()))
    assert places.total() == 400 and len(places) == 8 and min(places.values()) > 25


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sentence_cache, "user_cache_path", lambda _: tmp_path)
    return tmp_path / "sentences.sqlite"


def test_vectors_are_computed_once_for_an_encoder_and_the_cache_is_private_and_bounded(cache, monkeypatch):
    computed, texts = [], [Example.of(text, "red", "") for text in made_up("red", 30)]

    def compute(some):
        computed.extend(some)
        return np.array([[len(text) / 7, 1] for text in some])

    monkeypatch.setattr(sentence_cache, "_MOST_VECTORS", 25)
    first = sentence_cache.cached_vectors("one", texts[:10], compute)
    assert (sentence_cache.cached_vectors("one", texts[:20], compute)[:10] == first).all() and len(
        computed
    ) == 20
    sentence_cache.cached_vectors("another", texts[:10], compute)
    assert len(computed) == 30 and stat.S_IMODE(cache.stat().st_mode) == 0o600
    assert sqlite3.connect(cache).execute("SELECT count(*) FROM vectors").fetchone() == (25,)


def test_an_erased_text_takes_its_vector_with_it(cache, loop):
    loop.train([("My secret", "red"), ("Another", "red"), ("A third", "blue")])
    vectors = np.random.default_rng(0).normal(size=(2, 64)).astype(np.float16)
    texts = [Example.of(text, "red", "") for text in ("My secret", "Another")]
    sentence_cache.cached_vectors("one", texts, lambda _: vectors)
    Database(loop.store).run(lambda db: erase(db, [], ["my  SECRET"], False))
    assert [each.tobytes() in cache.read_bytes() for each in vectors] == [False, True]
