"""Batches of texts by their size, and buckets of rows by their length, so that a network reads little padding."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sortal_model.arrays import Flags, Ints

CHARACTERS_PER_WORD = 6
MOST_ITEMS = 2000  # each has a score for every label, however short it is
# One more call to a network costs about as much as reading this many words of padding.
_CALL_COST = 96
# Calls cost far more in torch than in ONNX Runtime, so fewer, larger buckets pay.
TORCH_SIZES = {"most_words": 8192, "call_cost": 700}
WIDE_TORCH_SIZES = TORCH_SIZES | {"call_cost": 120}  # each word of padding costs a wide LSTM more
GPU_SIZES = {
    "most_words": 65_536,
    "call_cost": 32_768,
}  # it reads rows side by side, so padding is all but free


def estimated_words[Count: (int, Ints)](characters: Count) -> Count:
    """Counted from the length, which is free and also fair to text without spaces."""
    return characters // CHARACTERS_PER_WORD + 1


def in_batches[Item](
    items: Iterable[Item], words: int, characters_of: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Each is closed as soon as it holds about `words` words, with no look at the next item."""
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += estimated_words(characters_of(item))
        if size >= words or len(batch) == MOST_ITEMS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


@dataclass(frozen=True)
class Bucket:
    """Padded rows, time first, as an LSTM reads them."""

    rows: Ints  # [rows] which rows these are
    lengths: Ints  # [rows]
    words: Ints  # [steps, rows] word indices; padding repeats the row's last word

    @property
    def real(self) -> Flags:
        """[steps, rows] False on padding."""
        return np.arange(len(self.words))[:, None] < self.lengths


def buckets(bounds: Ints, most_words: int = 2048, call_cost: int = _CALL_COST) -> Iterator[Bucket]:
    """Every row that has words, longest first. The default size keeps a bucket in the L2 cache."""
    lengths = np.diff(bounds)
    waiting = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    while len(waiting):
        steps = int(lengths[waiting[0]])
        padding = np.cumsum(steps - lengths[waiting[: max(1, most_words // steps)]])
        count = padding.searchsorted(call_cost, side="right")
        rows, waiting = waiting[:count], waiting[count:]
        words = bounds[rows] + np.minimum(np.arange(steps)[:, None], lengths[rows] - 1)
        yield Bucket(rows, lengths[rows], words)
