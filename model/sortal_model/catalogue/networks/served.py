"""A catalogue recipe's network, loaded from a version."""

import atexit
import gc
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from sortal_model.arrays import Floats, Ints, ranges
from sortal_model.catalogue.networks.assembled import Assembled
from sortal_model.catalogue.networks.batch import Context
from sortal_model.catalogue.networks.folding import Anchored
from sortal_model.catalogue.parts import Assembly, TextGraph
from sortal_model.catalogue.statistics import Statistics
from sortal_model.explain.attribution import Activations
from sortal_model.explain.evidence import Attribution
from sortal_model.networks.transformer import Transformer
from sortal_model.parsing.parses import Parses
from sortal_model.runtime.exported import WEIGHTS_FILE
from sortal_model.runtime.word_vectors import WordVectors
from sortal_model.text.words import WORDS_AT_ONCE

ANCHORS_FILE = "anchors.safetensors"

# A server freezes its objects. Left so as it ends, those of a CUDA build of torch are each reported as a leak.
atexit.register(gc.unfreeze)


class ServedAssembly:
    def __init__(self, folder: Path, plan: Assembly) -> None:
        with torch.random.fork_rng(devices=[]):  # making a layer draws numbers, and they may be a caller's
            self._network = _blank_network(folder, plan).eval().requires_grad_(False)
        self._network.load_state_dict(load_file(folder / WEIGHTS_FILE))

    @torch.no_grad()
    def score(self, parses: Parses, activations: list[Activations] | None = None) -> Floats:
        logits = np.zeros((len(parses.words.texts), len(self._network.statistics.prior)), np.float32)
        for own, texts, _, share in _passes(parses):
            logits[texts] += share * self._network(own).numpy()
        return logits

    @torch.enable_grad()
    def attribution(
        self, parses: Parses, activations: Sequence[Activations], labels: Ints, slopes: Floats
    ) -> Attribution:
        """How fast the log-odds would fall if each word faded."""
        attribution = Attribution.none(len(parses.words))
        for own, texts, words, share in _passes(parses):
            presence = torch.ones(len(own.words), requires_grad=True)
            logits = self._network(own, presence).gather(1, torch.from_numpy(labels[texts]))
            log_odds = share * (logits * torch.from_numpy(slopes[texts])).sum()
            if log_odds.requires_grad:  # unless no word was known
                log_odds.backward()
                attribution.words[words] = presence.grad
        return attribution


def _passes(parses: Parses) -> Iterator[tuple[Parses, Ints, Ints, float]]:
    """The batch, a part at a time: each with its texts, its words, and its share of those texts.

    A very long text has the mean logits of its passages, so that memory does not grow with its length.
    """
    words = parses.words
    lengths = np.diff(words.text_bounds)
    usual = np.flatnonzero(lengths <= WORDS_AT_ONCE)
    if len(usual):
        own = parses if len(usual) == len(lengths) else parses.take(usual)
        yield own, usual, ranges(words.text_bounds[usual], lengths[usual]), 1
    if len(usual) < len(lengths):
        for first, last in pairwise(np.unique(words.passage_bounds).tolist()):
            if (length := int(lengths[words.text_of_word[first]])) > WORDS_AT_ONCE:
                texts = words.text_of_word[first : first + 1]
                yield parses.stretch(first, last), texts, np.arange(first, last), (last - first) / length


def _blank_network(folder: Path, plan: Assembly) -> Assembled:
    source: Transformer | WordVectors | None = None
    if plan.transformer:
        source = Transformer.blank(folder, plan.transformer.window)
    elif plan.serves_vectors:
        source = WordVectors.load(folder)
    context = Context(plan, Statistics.load(folder), source)
    if not isinstance(plan.builder, TextGraph):
        return Assembled(context)
    sent = load_file(folder / ANCHORS_FILE)
    return Anchored(context, [sent[str(step)] for step in range(len(sent))])
