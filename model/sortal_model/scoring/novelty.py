"""Tells from its sentence vector that a text is about something which no labelled example is about."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from sortal_model.arrays import Floats, Ints, write_arrays
from sortal_model.runtime.sentence_encoder import Head, unit

_FILE = "novelty.safetensors"
_IN_A_NEW_TOPIC = 0.7


@dataclass(frozen=True)
class Novelty:
    """Joins two signs: a low top logit (Hendrycks and others, 2022), and a long Mahalanobis distance from that
    label's examples (Lee and others, 2018). Each misses topics that the other finds."""

    head: Head  # fitted on the labelled examples alone
    means: Floats  # [labels, width]
    whitening: Floats  # [width, width] of the spread within labels
    scales: Floats  # [2] for the two signs
    offsets: Floats  # [labels] since some labels' texts are much more alike than others'
    topics: Floats  # [topics, width] the middles of groups of unlabelled texts that fit no label

    def signs(self, vectors: Floats) -> tuple[Floats, Ints]:
        """[texts, 2] higher for a stranger text; and each one's likeliest label."""
        logits = self.head.logits(vectors)
        labels = logits.argmax(axis=1)
        distances = np.linalg.norm((vectors - self.means[labels]) @ self.whitening, axis=1)
        return np.stack([-logits.max(axis=1), distances], axis=1), labels

    def topic_of(self, vectors: Floats) -> Ints:
        """[texts] below 0 where a label's middle is nearer than any topic's."""
        middles = unit(np.concatenate([self.means, self.topics]) - self.head.centre)
        return ((vectors - self.head.centre) @ middles.T).argmax(axis=1) - len(self.means)

    def score(self, vectors: Floats) -> Floats:
        """[texts] 0 for a usual text, and over 1 for an unfamiliar one."""
        signs, labels = self.signs(vectors)
        own = signs @ self.scales - self.offsets[labels]
        return own + _IN_A_NEW_TOPIC * (self.topic_of(vectors) >= 0) if len(self.topics) else own

    def save(self, folder: Path) -> None:
        arrays = vars(self.head) | {name: own for name, own in vars(self).items() if name != "head"}
        write_arrays(
            folder / _FILE, **{name: own.astype(np.float32, order="C") for name, own in arrays.items()}
        )

    @staticmethod
    def load(folder: Path) -> Novelty | None:
        """None if the version had too few examples for one."""
        if not (folder / _FILE).is_file():
            return None
        arrays = load_file(folder / _FILE)
        return Novelty(Head(*map(arrays.pop, ("centre", "weights", "bias"))), **arrays)
