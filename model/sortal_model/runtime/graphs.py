"""Dependency graphs, laid out in padded rows for a network."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sortal_model.arrays import Flags, Ints
from sortal_model.parsing.chain import chain_of
from sortal_model.parsing.parses import Parser, Parses
from sortal_model.recipes.plans import AnyPlan, NetworkPlan
from sortal_model.runtime.batches import buckets
from sortal_model.text.words import Words

PLACES = 12


@dataclass(frozen=True)
class GraphRows:
    """A row is a sentence or a document. A node's number is `step * rows + row`."""

    words: Ints  # [steps, rows] indices into the batch's words
    lengths: Ints  # [rows]
    heads: Ints  # [steps * rows] node numbers. Roots and padding point to themselves
    texts: Ints  # [rows] the text that each row comes from
    real: Flags  # [steps, rows] False on padding


def graphs_of(texts: Sequence[str], parser: Parser, plan: AnyPlan | None) -> Parses:
    """Only dependency edges cost a parse."""
    if plan and plan.edges == "dependency":
        return parser.parse(texts)
    words = parser.tokenize(texts)
    return chain_of(words) if plan and plan.edges == "chain" else Parses.without_arcs(words)


def places_of(words: Words) -> Ints:
    """[words] 0 in a text's first sentence, which is often its title; then 1 more at each doubling of the distance."""
    first = np.arange(len(words)) - words.place_in_text
    sentence = np.cumsum(words.opens_sentence)
    doublings = np.frexp(words.place_in_text >> 3)[1]
    return np.where(sentence == sentence[first], 0, np.minimum(1 + doublings, PLACES - 1))


def row_bounds(words: Words, plan: NetworkPlan) -> Ints:
    return words.sentence_bounds if plan.lstm_reads == "sentence" else words.passage_bounds


def graph_rows(parses: Parses, plan: NetworkPlan, **bucket_sizes: int) -> Iterator[GraphRows]:
    words = parses.words
    for bucket in buckets(row_bounds(words, plan), **bucket_sizes):
        real = bucket.real
        to_head = (parses.to_head[bucket.words] * real).ravel()
        heads = np.arange(len(to_head)) + to_head * len(bucket.rows)
        yield GraphRows(bucket.words, bucket.lengths, heads, words.text_of_word[bucket.words[0]], real)
