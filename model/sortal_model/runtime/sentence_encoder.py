"""A pretrained sentence encoder under a linear head: the part that answers what the small ones are unsure of."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Floats, Ints, bounds_of, write_arrays
from sortal_model.explain.evidence import Attribution
from sortal_model.parsing.parses import Parses
from sortal_model.runtime.batches import buckets
from sortal_model.runtime.exported import transformer_graph
from sortal_model.runtime.sentence_pipeline import SentencePipeline

ENCODER_FOLDER = "encoder"
MOST_PIECES = 256  # the tokens per text that training assumes, for its budgets and its quantization ranges
_PIECES_A_CALL = 512
_HEAD_FILE = "head.safetensors"

type StateFunction = Callable[[Ints], Floats]  # [texts, tokens] ids to [texts * tokens, width] states


def unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def load_state_function(directory: Path) -> StateFunction:
    graph = transformer_graph(directory)
    return lambda token_ids: graph(pieces=token_ids)


class SentenceEncoder:
    def __init__(self, pipeline: SentencePipeline, compute_states: StateFunction) -> None:
        self.pipeline, self._compute_states = pipeline, compute_states

    def states(self, texts: Sequence[str]) -> Iterator[tuple[Ints, Floats]]:
        """Some of the texts' places, and their [texts, steps, width]. Padding would change the last bits."""
        rows = [self.pipeline.tokenize(text).ids for text in texts]
        pieces = np.fromiter(chain.from_iterable(rows), np.int64)
        for group in buckets(bounds_of(list(map(len, rows))), _PIECES_A_CALL, call_cost=0):
            yield group.rows, self._compute_states(pieces[group.words.T]).reshape(*group.words.T.shape, -1)

    def vectors(self, texts: Sequence[str]) -> Floats:
        """[texts, width] of length 1."""
        places, pooled = zip(
            *((rows, self.pipeline.pool_states(states)) for rows, states in self.states(texts)), strict=True
        )
        return unit(np.concatenate(pooled))[np.argsort(np.concatenate(places))]

    @staticmethod
    def load(directory: Path) -> SentenceEncoder:
        return SentenceEncoder(SentencePipeline.load(directory), load_state_function(directory))


@dataclass(frozen=True)
class Head:
    """An encoder's vectors all point much the same way, so their mean is taken off first."""

    centre: Floats  # [width]
    weights: Floats  # [width, labels]
    bias: Floats  # [labels]

    def logits(self, vectors: Floats) -> Floats:
        return unit(vectors - self.centre) @ self.weights + self.bias

    def save(self, folder: Path) -> None:
        write_arrays(folder / _HEAD_FILE, **vars(self))


class EncoderScorer:
    def __init__(self, folder: Path) -> None:
        self.encoder, self.head = SentenceEncoder.load(folder), Head(**load_file(folder / _HEAD_FILE))

    def score(self, parses: Parses, activations: object = None) -> Floats:
        return self.head.logits(self.encoder.vectors(parses.words.texts))

    def attribution(self, parses: Parses, activations: object, labels: Ints, slopes: Floats) -> Attribution:
        """The mean is a sum over the pieces, so each has its share. The texts are read again, to save memory."""
        words, pipeline, head = parses.words, self.encoder.pipeline, self.head
        attribution = Attribution.none(len(words))
        if pipeline.card.pooling != "mean" or pipeline.dense_weights:
            return attribution
        for text_indices, group in self.encoder.states(words.texts):
            pooling_start = pipeline.get_pooling_start(group.shape[1])
            for text, states in zip(text_indices.tolist(), group[:, pooling_start:], strict=True):
                first, last = words.text_bounds[text : text + 2]
                centred = states / np.linalg.norm(states.mean(axis=0)) - head.centre
                contributions = (
                    centred
                    @ (head.weights[:, labels[text]] @ slopes[text])
                    / np.linalg.norm(centred.sum(axis=0))
                )
                _, text_start, end_offsets = pipeline.tokenize(words.texts[text])
                contributions = np.pad(contributions, (pooling_start, 0))[text_start:][: len(end_offsets)]
                word_indices = np.searchsorted(words.ends[first:last], end_offsets)
                attribution.words[first:last] = np.bincount(word_indices, contributions, last - first + 1)[
                    :-1
                ]
        return attribution
