"""Distils a fine-tuned transformer into fewer of its own layers."""

from copy import deepcopy

import numpy as np
import structlog
import torch
from torch import Tensor

from sortal_model.arrays import Ints
from sortal_model.networks.layers import Dropout
from sortal_model.networks.lstm_gat import LstmGat
from sortal_model.networks.trainable import Trainable
from sortal_model.networks.transformer import Transformer
from sortal_model.parsing.parses import Parses
from sortal_model.version.reports import Epoch
from sortal_training.fit.epochs import Labelled, fit_for

log = structlog.get_logger()

_STATES_WEIGHT = 10  # beside the labels' loss


class _Distillation(Trainable):
    """Besides the labels, the student learns the state that the teacher gives each word."""

    def __init__(self, student: LstmGat, teacher: Transformer) -> None:
        super().__init__()
        assert isinstance(student.source, Transformer)
        self.student, self.plan = student, student.plan
        self.source, self._teacher = student.source, teacher

    def of_examples(self, parses: Parses, numbers: Ints) -> Tensor:
        with torch.no_grad():
            wanted = self._teacher.eval().of_words(parses.words).float()  # [words, width]
        states = self.source.of_words(parses.words)
        # As a share of their spread, which differs between encoders.
        self._distance = (states - wanted).square().mean() / wanted.var(correction=0)
        return self.student.from_vectors(states, parses)

    def extra_loss(self) -> Tensor:
        return _STATES_WEIGHT * self._distance


def distilled(
    teacher: LstmGat, depth: int, train: Labelled, random: np.random.Generator
) -> tuple[LstmGat, list[Epoch]]:
    """The student starts as the teacher's first layers and its last.

    From evenly spaced layers it ends further from the teacher on reviews, and without the last, on intents.
    """
    deep = teacher.source
    assert isinstance(deep, Transformer)
    kept = [*range(depth - 1), deep.depth - 1] if depth > 1 else [0]
    log.info("distilling the transformer", layers=depth, of=deep.depth)
    student = deepcopy(teacher, {id(deep): deep.keeping(kept)})
    for layer in student.modules():
        if isinstance(layer, Dropout):
            layer.p = 0
    return student, fit_for(_Distillation(student, deep), train, teacher.plan.distilling_epochs, 1, random)
