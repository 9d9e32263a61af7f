"""Topics, as [words, topics] matrices."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy.sparse import block_array, csr_array, hstack
from sklearn.decomposition import NMF, LatentDirichletAllocation

from sortal_model.arrays import Floats
from sortal_model.catalogue.graph import averaging, strongest
from sortal_model.catalogue.links import at_length_one

_MOST_TEXTS_READ = 10_000
_MOST_TOPICS = 50
_STOP_SHARE = 0.01  # of the vocabulary, from the commonest; it stands in for a stop list in any language
_TOPICS_OF_A_WORD = 3


def _lda(counts: csr_array, topics: int, seed: int) -> Floats:
    """From [texts, words] to [topics, words] weights."""
    sample = counts[:: -(-counts.shape[0] // _MOST_TEXTS_READ)]
    return LatentDirichletAllocation(topics, max_iter=5, random_state=seed).fit(sample).components_


def leading_words(counts: csr_array, topics: int, most: int, seed: int) -> csr_array:
    """The likeliest words of each LDA topic. `counts` is [texts, words]."""
    text_counts = counts.sign().sum(axis=0)
    telling = text_counts <= np.quantile(text_counts, 1 - _STOP_SHARE)
    weights = _lda(counts.multiply(telling).tocsr(), min(topics, _MOST_TOPICS), seed)
    return strongest(csr_array(weights * telling), most).T.tocsr().sign().astype(np.float32)


def lda_shares(counts: csr_array, topics: int, seed: int) -> csr_array:
    """Each word's likeliest LDA topics."""
    return _likeliest(_lda(counts, topics, seed).T)


def _likeliest(weights: Floats) -> csr_array:
    return averaging(strongest(csr_array(weights.astype(np.float32)), _TOPICS_OF_A_WORD))


def _factors(table: csr_array | Floats, topics: int, seed: int) -> Floats:
    """[rows, topics]"""
    if not table.sum():
        return np.zeros((table.shape[0], topics), np.float32)
    with warnings.catch_warnings(action="ignore"):  # that it has not converged; rough topics will do
        return NMF(topics, init="random", max_iter=30, random_state=seed).fit_transform(table)


def ladder(
    together: csr_array, sizes: Sequence[int], seed: int
) -> tuple[csr_array, csr_array, csr_array | None]:
    """Levels of topics, from the factors of a [words, words] table of how they go together.

    Each level's are made of those below. It gives each word's shares of them all, its edges to the lowest, and
    the edges among topics, if there are several levels: by share to the next level, and by cosine within one.
    """
    factors = [_factors(together, sizes[0], seed)]  # [words or the topics below, topics] for each level
    of_words = [_likeliest(factors[0])]
    between: list[list[csr_array | None]] = [[None] * len(sizes) for _ in sizes]
    for level, size in enumerate(sizes):
        if level:
            factors.append(_factors(_cosines(factors[-1]), size, seed))
            between[level - 1][level] = upward = _likeliest(factors[-1])
            between[level][level - 1] = upward.T
            of_words.append(of_words[-1] @ upward)
        between[level][level] = csr_array(_cosines(factors[-1]) * (1 - np.eye(size, dtype=np.float32)))
    to_words = hstack([of_words[0], *(0 * own for own in of_words[1:])], format="csr")
    return (
        hstack(of_words, format="csr"),
        to_words,
        block_array(between, format="csr") if len(sizes) > 1 else None,
    )


def _cosines(factors: Floats) -> Floats:
    """[topics, topics]"""
    directions = at_length_one(factors.T)
    return directions @ directions.T
