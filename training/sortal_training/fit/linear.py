"""Fits the linear part: a support vector machine for each label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.svm import LinearSVC

from sortal_model.arrays import Flags, Floats
from sortal_model.linear.ngrams import NgramScorer, Tfidf
from sortal_model.recipes.plans import NgramPlan
from sortal_model.text.words import Words
from sortal_training.fit.targets import Targets
from sortal_training.fit.vocabulary import texts_with_each_ngram, with_the_common

_LESSER_WEIGHT = 0.65  # pairs and stems outnumber words, and would otherwise drown them
_FEWEST_NGRAMS_KEPT = 30_000


@dataclass(frozen=True)
class FittedNgrams:
    scorer: NgramScorer
    features: csr_array  # of the examples that it was fitted on


def fit_ngrams(
    plan: NgramPlan, batches: Sequence[Words], labels: Targets, seed: int, taught: Sequence[Words] = ()
) -> FittedNgrams:
    """`labels` go on to the `taught` texts, whose labels are a teacher's."""
    tfidf = fit_tfidf(plan, batches, labels.label_count, taught)
    features = vstack([features_of(tfidf, words) for words in (*batches, *taught)], format="csr")
    return FittedNgrams(NgramScorer(tfidf, *fit_machines(features, labels, seed)), features)


def features_of(tfidf: Tfidf, words: Words) -> csr_array:
    return csr_array(tfidf.of(words).rows, shape=(len(words.texts), len(tfidf.idf))).sorted_indices()


def fit_machines(features: csr_array, labels: Targets, seed: int) -> tuple[Floats, Floats]:
    """[n-grams, labels] weights and [labels] biases."""
    label_count = labels.label_count
    weights = np.zeros((features.shape[1], label_count), dtype=np.float32)
    bias = np.zeros(label_count, dtype=np.float32)
    rivals = 2 if labels.are_independent else label_count
    for label in range(label_count):
        if (is_label := labels.having(label)).all():
            bias[label] = 1
        else:
            weights[:, label], bias[label] = _one_against_the_rest(features, is_label, rivals, seed)
    return weights, bias


def fit_tfidf(
    plan: NgramPlan, batches: Sequence[Words], label_count: int, taught: Sequence[Words] = ()
) -> Tfidf:
    most = max(_FEWEST_NGRAMS_KEPT, plan.most_weights // label_count)
    keys, text_counts = texts_with_each_ngram(batches, plan)
    if taught:
        keys, text_counts = with_the_common((keys, text_counts), texts_with_each_ngram(taught, plan))
        batches = [*batches, *taught]
    is_word = np.isin(keys, np.unique(np.concatenate([words.type_keys for words in batches])))
    candidates = np.flatnonzero(is_word | (text_counts > 1))
    kept = np.sort(candidates[np.argsort(-text_counts[candidates], kind="stable")[:most]])
    text_count = sum(len(words.texts) for words in batches)
    idf = (np.log((1 + text_count) / (1 + text_counts[kept])) + 1) * np.where(
        is_word[kept], 1, _LESSER_WEIGHT
    )
    return Tfidf(plan, keys[kept], idf.astype(np.float32))


def _one_against_the_rest(
    features: csr_array, is_label: Flags, rivals: int, seed: int
) -> tuple[Floats, float]:
    """Features are first scaled by how well they tell the label apart in naive Bayes' terms."""
    columns = features.indices
    everywhere = np.bincount(columns, minlength=features.shape[1])
    inside = np.bincount(features[is_label].indices, minlength=features.shape[1])
    share = (inside.sum() + 1) / (everywhere.sum() + 2)
    odds = (inside + share) / (everywhere - inside + 1 - share) * (1 - share) / share
    scale = np.sqrt(np.abs(np.log(odds))) + 1e-3
    values = features.data * scale[columns]
    length = np.sqrt(np.sum(values**2) / len(is_label))  # keeps the penalty's meaning
    scaled = csr_array((values / length, columns, features.indptr), shape=features.shape)
    # Halfway to balanced classes: a rare or newly added label would otherwise seldom be chosen.
    weight = (len(is_label) / rivals / is_label.sum()) ** 0.5
    machine = LinearSVC(class_weight={0: 1, 1: weight}, random_state=seed, max_iter=5000).fit(
        scaled, is_label
    )
    return machine.coef_[0] * scale / length, machine.intercept_[0]
