"""Flat arrays, cut into runs by `bounds` (run i is `bounds[i]:bounds[i + 1]`); finding keys in them; saving them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors.numpy import save

from sortal_model.kernels import arrays as kernels

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Flags = NDArray[np.bool_]
Keys = NDArray[np.uint64]
_SLOTS_A_KEY = 4  # at least


def bounds_of(lengths: ArrayLike) -> Ints:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def owners(bounds: Ints) -> Ints:
    """The run that each item belongs to."""
    return np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """`arange(start, start + length)` for each pair, end to end."""
    bounds = bounds_of(lengths)
    return np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])


def cut_evenly(bounds: Ints, longest: int) -> Ints:
    """Cut each run of over `longest` items into the fewest equal parts that fit. Empty runs go."""
    lengths = np.diff(bounds)
    parts = -(-lengths // longest)
    run = np.repeat(np.arange(len(lengths)), parts)
    part = ranges(np.zeros_like(parts), parts)
    return np.append(bounds[run] + part * lengths[run] // parts[run], bounds[-1])


def runs_within(sizes: ArrayLike, most: int) -> Iterator[tuple[slice, int]]:
    """Consecutive items whose sizes sum to at most `most`, or one that is larger; and that sum."""
    totals, start = bounds_of(sizes), 0
    while start < len(totals) - 1:
        stop = max(start + 1, int(totals.searchsorted(totals[start] + most, side="right")) - 1)
        yield slice(start, stop), int(totals[stop] - totals[start])
        start = stop


def ranking(scores: Floats, count: int) -> Ints:
    """[rows, at most `count`] the best columns of each row, best first."""
    count = min(count, scores.shape[1])
    bounds = np.arange(len(scores) + 1) * scores.shape[1]
    return kernels.largest(scores.ravel(), bounds, count).reshape(len(scores), count)


def find(sorted_keys: Keys, keys: Keys) -> Ints:
    """Each key's position in `sorted_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    positions = np.minimum(np.searchsorted(sorted_keys, keys), len(sorted_keys) - 1)
    return np.where(sorted_keys[positions] == keys, positions, -1)


class KeyIndex:
    """Of distinct hashes. The earliest are the quickest to find."""

    def __init__(self, keys: Keys) -> None:
        self._bits = (_SLOTS_A_KEY * len(keys) + 1).bit_length()
        self._keys = np.append(np.uint64(0), keys)
        self._slots = kernels.slots_of(self._keys, self._bits)

    def find(self, keys: Keys) -> Ints:
        """Each key's position, or -1."""
        return kernels.find(keys, self._keys, self._slots, self._bits)


def write_arrays(path: Path, **arrays: NDArray[Any]) -> None:
    # safetensors' own writer makes a file that only its owner can read; workers often run as another user.
    path.write_bytes(save({name: np.asarray(array, order="C") for name, array in arrays.items()}))
