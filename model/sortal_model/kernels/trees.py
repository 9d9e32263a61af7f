"""From head scores to trees."""

import numpy as np

from sortal_model.kernels import Int64, Matrices, Matrix, inlined, kernel

_FREE_ROUNDS = 2
_ROOTED, _UNSEEN, _ON_PATH = -1, -2, -3


@inlined
def _find_cycles(heads: Int64, root: int, cycles: Int64) -> bool:
    """Fills `cycles` with a word of the cycle that each word leads to, or _ROOTED. Whether there are any."""
    found = False
    for word in range(len(heads)):
        cycles[word] = _ROOTED if word == root else _UNSEEN
    for word in range(len(heads)):
        last = word
        while cycles[last] == _UNSEEN:
            cycles[last], last = _ON_PATH, heads[last]
        cycle, last = last if cycles[last] == _ON_PATH else cycles[last], word
        found |= cycle != _ROOTED
        while cycles[last] == _ON_PATH:
            cycles[last], last = cycle, heads[last]
    return found


@inlined
def _open_cycle(scores: Matrix, heads: Int64, cycles: Int64, first: int, towards_root: bool) -> None:
    """Gives one of its words another head."""
    least, chosen, head, word = np.inf, -1, -1, first
    while chosen < 0 or word != first:
        best = -1
        for other in range(len(heads)):
            is_allowed = cycles[other] == _ROOTED if towards_root else cycles[other] != first
            if is_allowed and (best < 0 or scores[word, other] > scores[word, best]):
                best = other
        loss = scores[word, heads[word]] - scores[word, best]
        if chosen < 0 or loss < least or (loss == least and word < chosen):
            least, chosen, head = loss, word, best
        word = heads[word]
    heads[chosen] = head


@kernel
def best_trees(scores: Matrices, lengths: Int64) -> Int64:
    """[words of all the sentences] the step to each one's head, which is 0 for a sentence's one root.

    `scores[s, w, h]` is the log-probability that h is w's head, where h = w means that w is the root.
    Each word takes its best head, and then the cycles are opened where that costs least.
    """
    steps, cycles, done = np.empty(lengths.sum(), np.int64), np.empty(scores.shape[1], np.int64), 0
    for sentence in range(len(lengths)):
        own, heads, root = scores[sentence], steps[done : done + lengths[sentence]], 0
        for word in range(len(heads)):
            best, highest = int(word == 0), np.float32(-np.inf)
            for other in range(len(heads)):
                if own[word, other] > highest and other != word:
                    best, highest = other, own[word, other]
            heads[word] = best
            if own[word, word] > own[root, root]:
                root = word
        heads[root] = root
        # Any head outside a cycle's own subtree may close a larger cycle, but is usually the right one.
        # The last round allows only words that reach the root, which always leaves a tree.
        for round_number in range(_FREE_ROUNDS + 1):
            if not _find_cycles(heads, root, cycles):
                break
            for word in range(len(heads)):
                if cycles[word] == word:
                    _open_cycle(own, heads, cycles, word, round_number == _FREE_ROUNDS)
        for word in range(len(heads)):
            heads[word] -= word
        done += len(heads)
    return steps
