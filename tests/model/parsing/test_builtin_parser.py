from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sortal_model.arrays import bounds_of
from sortal_model.kernels import trees
from sortal_model.parsing.builtin import PACKAGED_WEIGHTS, BuiltinParser
from sortal_model.parsing.conllu import numbered_heads
from sortal_model.parsing.parses import Parses
from sortal_model.text.words import Words
from support.commands import TEXTS
from support.trees import as_lists, assert_sound, assert_tree


@pytest.fixture(scope="module", params=["accurate", "quick"])
def parser(request):
    return BuiltinParser(quick=request.param == "quick")


def best_trees(scores, lengths):
    steps = trees.best_trees(scores, np.array(lengths))
    return [
        (steps[first:last] + np.arange(last - first)).tolist() for first, last in pairwise(bounds_of(lengths))
    ]


def test_a_plain_sentence_gets_its_tree(parser):
    assert numbered_heads(parser.parse(["The woman wrote a book."])).tolist() == [2, 3, 0, 5, 3, 3]


def test_the_weights_fit_in_3_mb():
    assert sum(path.stat().st_size for path in PACKAGED_WEIGHTS.iterdir()) <= 3_000_000


@given(st.lists(st.text(), max_size=4))
def test_any_text_gives_trees(parser, texts):
    assert_sound(parser.parse(texts))


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6), st.integers(0, 1000))
def test_any_scores_give_trees(lengths, seed):
    width = max(lengths)
    scores = np.random.default_rng(seed).normal(size=(len(lengths), width, width))
    for heads in best_trees(scores, lengths):
        assert_tree(heads)


@pytest.mark.parametrize("score", [np.nan, -np.inf, 0])
def test_scores_that_say_nothing_give_a_tree_too(score):
    for heads in best_trees(np.full((2, 9, 9), score), [9, 1]):
        assert_tree(heads)


def test_a_cycle_is_opened_where_that_costs_least():
    # Words 1 and 2 choose each other, and word 2 has the better second choice.
    scores = np.log([[[0.9, 0.05, 0.05], [0.1, 0.01, 0.89], [0.4, 0.59, 0.01]]])
    assert best_trees(scores, [3]) == [[0, 2, 0]]


def test_a_given_sentence_of_any_length_stays_one_tree(parser):
    parses = parser.attach(Words.given([["Hi"], ["the", "dog", "ran", "and"] * 2000]))
    assert parses.words.sentence_bounds.tolist() == [0, 1, 8001]
    assert_sound(parses)


def test_a_parse_does_not_depend_on_its_batch(parser):
    assert as_lists(parser.parse(TEXTS)) == as_lists(Parses.join([parser.parse([text]) for text in TEXTS]))
