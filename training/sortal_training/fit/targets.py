"""What a part is fitted to. Each kind of target says how it is counted and scored; none is told by its shape."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from sortal_model.arrays import Flags, Floats, Ints
from sortal_training.examples.example import Example


@dataclass(frozen=True)
class Targets(ABC):
    values: NDArray[Any]  # a row for each example
    label_count: int

    @property
    def are_independent(self) -> bool:
        """Whether each label is a question of its own, and not one of rivals."""
        return False

    def as_table(self) -> Floats:
        """[examples, labels] the probability of each."""
        return self.values.astype(np.float32)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Ints | Flags) -> Self:
        return replace(self, values=self.values[chosen])

    def followed_by(self, *others: Targets) -> Self:
        return replace(self, values=np.concatenate([self.values, *(each.values for each in others)]))

    def without_labels(self, count: int) -> Self:
        """So many examples that `having` finds under no label."""
        return replace(self, values=np.zeros((count, self.label_count), self.values.dtype))

    @abstractmethod
    def having(self, label: int) -> Flags:
        """[examples]"""

    @abstractmethod
    def prior(self) -> Floats:
        """[labels] the logits that give each label its share of the examples."""

    @abstractmethod
    def given(self, logits: Floats) -> Flags:
        """[examples, labels] the answers that these logits stand for."""

    @abstractmethod
    def marks(self, logits: Floats) -> tuple[Floats, Floats]:
        """[examples] how right each answer is, and its weight. Their weighted mean is accuracy, or micro F1."""


class OneLabel(Targets):
    """`values` is [examples] label numbers."""

    def as_table(self) -> Floats:
        return np.eye(self.label_count, dtype=np.float32)[self.values]

    def without_labels(self, count: int) -> Self:
        return replace(self, values=np.full(count, -1))

    def having(self, label: int) -> Flags:
        return self.values == label

    def prior(self) -> Floats:
        return np.log((np.bincount(self.values, minlength=self.label_count) + 0.5) / (len(self) + 1)).astype(
            np.float32
        )

    def given(self, logits: Floats) -> Flags:
        return logits.argmax(axis=1)[:, None] == np.arange(self.label_count)

    def marks(self, logits: Floats) -> tuple[Floats, Floats]:
        return (logits.argmax(axis=1) == self.values).astype(float), np.ones(len(self))


class SeveralLabels(Targets):
    """`values` is [examples, labels] flags."""

    @property
    def are_independent(self) -> bool:
        return True

    def having(self, label: int) -> Flags:
        return self.values[:, label]

    def prior(self) -> Floats:
        shares = (self.values.sum(axis=0) + 0.5) / (len(self) + 1)
        return np.log(shares / (1 - shares)).astype(np.float32)

    def given(self, logits: Floats) -> Flags:
        return logits >= 0

    def marks(self, logits: Floats) -> tuple[Floats, Floats]:
        given = self.given(logits)
        sizes = (given.sum(axis=1) + self.values.sum(axis=1)) / 2
        right = np.where(sizes > 0, (given & self.values).sum(axis=1) / sizes.clip(0.5), 1)
        return right, np.where(sizes > 0, sizes, 1)


@dataclass(frozen=True)
class Probabilities(Targets):
    """A teacher's. `values` is [examples, labels]; it is counted and scored by its likeliest labels."""

    multi_label: bool

    @property
    def are_independent(self) -> bool:
        return self.multi_label

    def after(self, examples: Targets) -> Self:
        """With the examples' own labels in front, as certainties."""
        return replace(self, values=np.concatenate([examples.as_table(), self.values]))

    @property
    def likeliest(self) -> Targets:
        if self.multi_label:
            return SeveralLabels(self.values >= 0.5, self.label_count)
        return OneLabel(self.values.argmax(axis=1), self.label_count)

    def having(self, label: int) -> Flags:
        return self.likeliest.having(label)

    def prior(self) -> Floats:
        return self.likeliest.prior()

    def given(self, logits: Floats) -> Flags:
        return self.likeliest.given(logits)

    def marks(self, logits: Floats) -> tuple[Floats, Floats]:
        return self.likeliest.marks(logits)


def score_of(logits: Floats, targets: Targets) -> float:
    """Accuracy, or micro F1."""
    right, sizes = targets.marks(logits)
    return round(float(right @ sizes) / max(0.5, float(sizes.sum())), 4)


def targets_of(examples: Sequence[Example], labels: Sequence[str], multi_label: bool) -> Targets:
    number = {label: index for index, label in enumerate(labels)}
    if not multi_label:
        return OneLabel(np.array([number[each.label] for each in examples], np.int64), len(labels))
    table = np.zeros((len(examples), len(labels)), bool)
    for row, example in zip(table, examples, strict=True):
        row[[number[label] for label in example.labels if label in number]] = True
    return SeveralLabels(table, len(labels))
