import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal_model.arrays import KeyIndex, ranking
from sortal_model.linear.ngrams import NgramScorer, Tfidf, ngrams_of
from sortal_model.recipes.plans import NgramPlan
from sortal_model.text.tokenizer import tokenize

KEYS = st.integers(0, 2**64 - 1) | st.integers(0, 20) | st.integers(2**64 - 3, 2**64 - 1)


@given(st.sets(KEYS), st.lists(KEYS))
def test_an_index_finds_just_its_keys(held, others):
    held = list(held)
    found = KeyIndex(np.array(held, np.uint64)).find(np.array(held + others, np.uint64))
    assert found.tolist() == [held.index(key) if key in held else -1 for key in held + others]


@pytest.mark.parametrize("spare_columns", [0, 600_000])
def test_tfidf_is_what_counting_by_hand_gives(spare_columns):
    random, plan = np.random.default_rng(0), NgramPlan(stem_length=3, lead_words=2)
    texts = [random.choice(["a", "bb", "card", "cart"], random.integers(7)).tolist() for _ in range(400)]
    texts.append(["card"] * 200)
    words = tokenize([" ".join(text) for text in texts])
    keys = ngrams_of(words, plan).keys
    vocabulary = np.unique_counts(np.append(keys, random.integers(1, 2**64, spare_columns, np.uint64))).values
    data, _, bounds = Tfidf(plan, vocabulary, np.ones(len(vocabulary), np.float32)).of(words).rows
    for text, (first, last) in list(zip(texts, pairwise(bounds), strict=True))[-300:]:
        stems = [(place, word[:3] + "-") for place, word in enumerate(text) if len(word) >= 3]
        found = [*enumerate(text), *enumerate(pairwise(text)), *stems]
        counts = Counter(ngram for place, ngram in found for _ in range(1 + (place < 2)))
        values = sorted(1 + math.log(count) for count in counts.values())
        assert sorted(data[first:last]) == pytest.approx([each / math.hypot(*values) for each in values])


def test_weights_that_do_not_fit_their_ngrams_are_refused_before_a_kernel_reads_them():
    tfidf = Tfidf(NgramPlan(), np.uint64([1, 2, 3]), np.ones(3, np.float32))
    with pytest.raises(ValueError, match="do not fit"):
        NgramScorer(tfidf, np.zeros((2, 2), np.float32), np.zeros(2, np.float32))


@given(st.integers(0, 4), st.integers(1, 9), st.integers(0, 12), st.integers(0, 99))
def test_a_ranking_is_the_start_of_a_stable_sort(rows, columns, count, seed):
    scores = np.random.default_rng(seed).integers(4, size=(rows, columns)).astype(float)
    assert np.array_equal(ranking(scores, count), np.argsort(-scores, axis=1, kind="stable")[:, :count])
