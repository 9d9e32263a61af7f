"""Follows a network's output back to the words, from states that it computed anyway."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sortal_model.arrays import Floats, Ints
from sortal_model.explain.evidence import Attribution
from sortal_model.kernels.networks import count_maxima, credit_for_maxima
from sortal_model.parsing.parses import Parses


@dataclass(frozen=True)
class Activations:
    """Of one part of a batch's words."""

    texts: Ints  # [words] each one's text
    pooled: Floats  # [texts, width] of the whole batch
    nodes: Floats  # [words, width] after the last layer
    # For each layer, [words, heads] twice: the attention of a word to its head, and of its head to it.
    attention: Sequence[Floats]


def attribution_of(
    parses: Parses, activations: Sequence[Activations], gains: Floats, pooling: str
) -> Attribution:
    """`gains` [texts, width] is what each pooled feature adds to the log-odds.

    A word is credited with the features that it supplied to the pooling. Layer by layer, that credit then goes back
    to the neighbours that it attended to.
    """
    words, heads = parses.words, parses.heads
    if pooling == "max":
        credits = _by_maximum(activations, gains)
    else:
        gains = gains / np.diff(words.text_bounds).clip(1)[:, None]
        credits = [np.einsum("nw,nw->n", part.nodes, gains[part.texts]) for part in activations]
    credit = np.concatenate(credits, dtype=np.float64)
    attention = np.zeros((len(activations[0].attention), len(words)))
    for whole, *parts in zip(attention, *(part.attention for part in activations), strict=True):
        whole[:] = np.concatenate([np.einsum("nh->n", part) / part.shape[1] for part in parts])
    arcs = np.zeros(len(words))
    for to_head, from_head in attention.reshape(-1, 2, len(words))[::-1]:
        upward, downward = credit * to_head, credit[heads] * from_head
        credit += downward - upward + np.bincount(heads, upward - downward, len(words))
        arcs += upward + downward
    return Attribution(credit, arcs, attention.sum(axis=0) / max(1, len(attention)))


def _by_maximum(activations: Sequence[Activations], gains: Floats) -> list[Floats]:
    """Words that tie, as in a repeated sentence, share the credit."""
    pooled = activations[0].pooled
    ties = np.zeros(pooled.shape, np.float32)
    for part in activations:
        count_maxima(part.nodes, part.texts, pooled, ties)
    worth = gains * pooled / ties.clip(1)
    return [credit_for_maxima(part.nodes, part.texts, pooled, worth) for part in activations]
