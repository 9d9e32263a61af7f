"""Which words, n-grams or pairs are common enough for a place of their own, and what the training texts look like."""

from collections.abc import Iterable, Sequence

import numpy as np

from sortal_model.arrays import Floats, Ints, Keys, find, owners
from sortal_model.kernels.tokens import SYMBOL
from sortal_model.linear.ngrams import ngrams_of
from sortal_model.recipes.plans import NgramPlan
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.scoring.out_of_domain import DomainCheck, letter_counts, trigrams_of
from sortal_model.text.words import Words

# A small set keeps even what only one text has, or it would be left with nothing.
_ALWAYS_KEPT = 5000
_FEWEST_UNLABELLED_TEXTS = 5
# The rest is where a large set's own typing errors and encoded attachments are.
_USUAL_TRIGRAMS = 0.98
_LEAST_TYPICAL_TEXTS = 0.05


def texts_with_each(batches: Iterable[tuple[Keys, Ints]]) -> tuple[Keys, Ints]:
    """From keys and the text that each is in, to the sorted keys and how many texts have each."""
    once_per_text = []
    for keys, texts in batches:
        distinct, which = np.unique(keys, return_inverse=True)
        once_per_text.append(distinct[np.unique_counts(texts << 32 | which).values & 0xFFFFFFFF])
    return np.unique(np.concatenate(once_per_text), return_counts=True)


def texts_with_each_word(batches: Sequence[Words]) -> tuple[Keys, Ints]:
    """Punctuation is left out: having seen it tells nothing."""
    marked = ((words, words.characters.kinds[words.spans[0]] != SYMBOL) for words in batches)
    return texts_with_each((words.keys[real], words.text_of_word[real]) for words, real in marked)


def with_the_common(own: tuple[Keys, Ints], unlabelled: tuple[Keys, Ints]) -> tuple[Keys, Ints]:
    """Both are `texts_with_each`'s. A version must not hold a word that only a few unlabelled texts have."""
    common = unlabelled[1] >= _FEWEST_UNLABELLED_TEXTS
    keys, which = np.unique(np.concatenate([own[0], unlabelled[0][common]]), return_inverse=True)
    return keys, np.bincount(which, np.concatenate([own[1], unlabelled[1][common]])).astype(np.int64)


def commonest(text_counts: Ints, most: int, least_texts: int = 2, always_kept: int = _ALWAYS_KEPT) -> Ints:
    """The sorted places of those that enough texts have."""
    count = min(most, max(always_kept, np.count_nonzero(text_counts >= least_texts)))
    return np.sort(np.argsort(-text_counts, kind="stable")[:count])


def texts_with_each_ngram(batches: Sequence[Words], plan: NgramPlan) -> tuple[Keys, Ints]:
    found = (ngrams_of(words, plan) for words in batches)
    return texts_with_each((own.keys, owners(own.text_bounds)) for own in found)


def vectors_of(vocabulary: Keys, source: WordVectors, batches: Sequence[Words]) -> Floats:
    """[words, width]"""
    vectors = np.zeros((len(vocabulary), source.table.shape[1]), np.float32)
    for words in batches:
        entries = find(vocabulary, words.type_keys)
        vectors[entries[entries >= 0]] = source.look_up(words)[0][entries >= 0]
    return vectors


def fit_domain_check(batches: Sequence[Words], keys: Keys, text_counts: Ints) -> DomainCheck:
    """The last two are `texts_with_each_word`'s."""
    # Counting only words that another text has too, a training text looks as a new one will.
    shares = list(map(DomainCheck(keys[text_counts > 1]).known_share, batches))
    least_known = np.quantile(np.concatenate(shares), [_LEAST_TYPICAL_TEXTS]) / 2
    return DomainCheck(keys, _usual_trigrams(batches), least_known)


def _usual_trigrams(batches: Sequence[Words]) -> Keys:
    found = [
        np.unique(trigrams_of(words, np.flatnonzero(letter_counts(words))), return_counts=True)
        for words in batches
    ]
    keys, which = np.unique(np.concatenate([keys for keys, _ in found]), return_inverse=True)
    if not len(keys):
        return keys
    counts = np.bincount(which, np.concatenate([counts for _, counts in found]))
    rarest_kept = np.quantile(counts, 1 - _USUAL_TRIGRAMS, weights=counts, method="inverted_cdf")
    return keys[counts >= rarest_kept]
