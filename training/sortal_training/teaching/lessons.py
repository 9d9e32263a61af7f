"""Distillation: what a teacher makes of unlabelled texts, in the form that each part learns from."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import structlog

from sortal_model.arrays import Floats
from sortal_model.parsing.parses import Parses
from sortal_model.recipes.plans import NgramPlan
from sortal_training.examples.example import Example
from sortal_training.examples.split import UNTAUGHT_ONE_IN
from sortal_training.fit.corpus import Corpus
from sortal_training.fit.linear import FittedNgrams, fit_ngrams
from sortal_training.fit.pooled import PooledLearner
from sortal_training.fit.targets import Probabilities, Targets
from sortal_training.teaching.variations import off_topic, variations_of

if TYPE_CHECKING:
    from sortal_training.fit.network import NetworkLearner
    from sortal_training.teaching.teacher import Teacher

log = structlog.get_logger()

SOFTENING = 0.6  # a network learns much from which labels come second and third
# The many texts that the teacher is fairly sure of push the borders into the gaps between them.
_SHARPENING = 2
_POWERS = np.geomspace(1, 4, 15).tolist()


def _doubt_in(chances: Floats) -> float:
    """The mean Gini impurity."""
    return float((chances * (1 - chances)).sum(axis=1).mean())


class Lesson:
    def __init__(
        self,
        teacher: Teacher,
        corpus: Corpus,
        texts: Sequence[Example],
        is_real: bool,
        chances_of: Callable[[Sequence[Example], Sequence[Parses]], Floats],
        seed: int,
    ) -> None:
        """`chances_of` asks the whole teacher, as it is at that moment. Texts that are not real are variations."""
        log.info("teaching", **{"unlabelled" if is_real else "variations": len(texts)})
        self._teacher, self._corpus, self._chances_of, self._seed = teacher, corpus, chances_of, seed
        self._texts, self._is_real, self._graphs = texts, is_real, corpus.read(texts)
        self._chances = chances_of(texts, self._graphs)
        self._doubt = _doubt_in(self._chances)  # as it is calibrated
        self._nearness: Floats = np.ones(len(texts))
        if is_real:
            self._chances, self._nearness = teacher.refined(texts, self._chances)
        self.familiar = list(compress(texts, self._nearness == 1))
        self._is_taught = np.array([not is_real or each.key % UNTAUGHT_ONE_IN > 0 for each in texts])
        self._taught = list(compress(texts, self._is_taught))
        self._whole = Parses.join(self._graphs).take(np.flatnonzero(self._is_taught))
        self._sharpened = self._targets(self._chances, _SHARPENING, self._nearness)[self._is_taught]
        self._is_new = teacher.in_new_topics(self._taught) & (self._nearness[self._is_taught] < 1)

    def taught_ngrams(self, plan: NgramPlan) -> FittedNgrams:
        """It gets no variations of real texts: it would keep a rare word that they had made common."""
        train, is_sure = self._corpus.train, self._sharpened.values.max(axis=1) >= 0.5
        sure, new = np.flatnonzero(is_sure & ~self._is_new), np.flatnonzero(self._is_new)
        # The texts of a new topic count against every label.
        targets = train.targets.followed_by(
            self._sharpened[sure].likeliest, train.targets.without_labels(len(new))
        )
        batches = [each.words for each in self._in_batches(self._whole.take(np.append(sure, new)))]
        return fit_ngrams(plan, train.words, targets, self._seed, batches)

    def teach_pooled(self, learner: PooledLearner) -> None:
        learner.teach([each.words for each in self._in_batches(self._whole)], self._sharpened)

    def teach_heads(self) -> None:
        self._teacher.learn(self._taught, self._sharpened)

    def teach_network(self, network: NetworkLearner) -> None:
        graphs, chances, nearness = self._graphs, self._chances, self._nearness[self._is_taught]
        vectors, strange = network.word_vectors, list[Example]()
        if self._is_real:
            near = self._whole.take(np.flatnonzero(nearness == 1))
            varied = variations_of([*self._corpus.train.words, near.words], vectors, self._seed)
            graphs = [*self._in_batches(self._whole), *self._corpus.read(varied)]
            chances = self._chances_of([*self._taught, *varied], graphs)
            nearness = np.concatenate([nearness, np.ones(len(varied))])
            if self._is_new.any():  # or the variations of their nearest label would outweigh them
                new = self._whole.take(np.flatnonzero(self._is_new)).words
                strange = variations_of([new], vectors, self._seed)[: int(len(varied) * self._is_new.mean())]
        elif vectors:  # or it would have met nothing that fits no label, and be sure of many such texts
            strange = off_topic(self._texts, vectors, self._seed)
        if strange:
            graphs = [*graphs, *self._corpus.read(strange)]
            chances = np.pad(chances, [(0, len(strange)), (0, 0)], constant_values=0.5)
            nearness = np.pad(nearness, (0, len(strange)))
        network.teach(graphs, self._targets(chances, SOFTENING, nearness))

    def kept_back(self) -> tuple[Sequence[Example], Targets]:
        """The real texts that no part is taught, with labels drawn from the teacher's probabilities."""
        # The neighbours' votes make those flatter, though not less often right, so they are sharpened again.
        whole = np.ones(len(self._texts))
        power = min(
            _POWERS,
            key=lambda each: abs(_doubt_in(self._targets(self._chances, each, whole).values) - self._doubt),
        )
        own = self._targets(self._chances, power, self._nearness)[~self._is_taught]
        if not own.are_independent:  # the largest with Gumbel noise is a draw
            noise = np.random.default_rng(self._seed).gumbel(size=own.values.shape)
            own = replace(own, values=np.log(own.values + 1e-12) + noise)
        return list(compress(self._texts, ~self._is_taught)), own.likeliest

    def _targets(self, chances: Floats, power: float, nearness: Floats) -> Probabilities:
        """A text that is far from every example teaches the student to be unsure, or to give no tag."""
        count, multi_label = len(self._corpus.labels), self._corpus.train.targets.are_independent
        own = chances.astype(float) ** power
        own /= own + (1 - chances) ** power if multi_label else own.sum(axis=1, keepdims=True)
        values = nearness[:, None] * own + (1 - nearness[:, None]) * (not multi_label) / count
        return Probabilities(values.astype(np.float32), count, multi_label)

    def _in_batches(self, parses: Parses) -> list[Parses]:
        places = np.array_split(np.arange(len(parses.words.texts)), len(self._graphs))
        return [parses.take(some) for some in places if len(some)]
