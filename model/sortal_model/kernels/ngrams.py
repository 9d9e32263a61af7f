"""The hashes of words and n-grams, which stored versions hold; and TF-IDF."""

from typing import Any

import numpy as np

from sortal_model.kernels import Bool, Float32, Int32, Int64, Matrix, UInt32, UInt64, inlined, kernel

_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)
READ_AT_ONCE = 8  # characters, so `codes` must go on this far past any span's start
# [length, READ_AT_ONCE] what each character of a span is multiplied by, and 0 past its end.
_POWERS = np.tril(np.tile(_HASH_BASE ** np.arange(READ_AT_ONCE, dtype=np.uint64), (READ_AT_ONCE + 1, 1)), -1)
_STEM, _LETTERS = np.uint64(1), np.uint64(2)  # are added, so that neither has a word's key
_SCALED_COUNTS = 1 + np.log(np.arange(64).clip(1), dtype=np.float32)


@inlined
def scramble(values: Any) -> Any:
    """Spread a change in any bit of a key over all 64. From Python it takes an array."""
    values = (values ^ (values >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return values ^ (values >> np.uint64(32))


@inlined
def _hash(codes: UInt32, start: int, end: int) -> Any:
    total, length = np.uint64(0), np.uint64(min(max(0, end - start), READ_AT_ONCE))
    # The end of a loop over just the word's own letters could not be foreseen.
    for step in range(READ_AT_ONCE):
        total += _POWERS[length, step] * codes[np.uint64(start + step)]
    power = _POWERS[-1, -1]
    for place in range(np.uint64(start + READ_AT_ONCE), np.uint64(end)):
        power *= _HASH_BASE
        total += power * codes[place]
    return scramble(total)


@kernel
def hashes(codes: UInt32, starts: Int64, ends: Int64) -> UInt64:
    keys = np.empty(len(starts), np.uint64)
    for span in range(len(starts)):
        keys[span] = _hash(codes, starts[span], ends[span])
    return keys


@kernel
def ngrams(
    codes: UInt32, starts: Int64, ends: Int64, words: UInt64, text_bounds: Int64, stem: int, letters: Int64
) -> tuple[UInt64, Int32, Bool, Int64]:
    """In the order of the words: each n-gram's key, its first word and whether it is a pair; and the texts' bounds.

    Runs of letters start in a word or just before it, and may run on into the next words of its text.
    """
    most = 3 * len(words) + (len(letters) * (ends - starts).sum() if len(letters) else 0)
    keys, firsts, is_pair = np.empty(most, np.uint64), np.empty(most, np.int32), np.zeros(most, np.bool_)
    bounds, count, one = np.zeros_like(text_bounds), np.uint64(0), np.uint64(1)
    for text in range(len(text_bounds) - 1):
        stop = np.uint64(text_bounds[text + 1])
        for word in range(np.uint64(text_bounds[text]), stop):
            keys[count], firsts[count] = words[word], word
            count += one
            if word + one < stop:
                keys[count] = scramble(words[word] * np.uint64(3) + words[word + one])
                firsts[count], is_pair[count] = word, True
                count += one
            start, end = starts[word], ends[word]
            if stem:  # it is made for every word, as a branch that cannot be foreseen would cost more
                keys[count], firsts[count] = _hash(codes, start, min(start + stem, len(codes))) + _STEM, word
                count += np.uint64(end - start >= stem)
            for size in range(len(letters)):
                for place in range(start - 1, end - 1):
                    # One character further is still a space, where a text has nothing else to end it.
                    keys[count] = (
                        _hash(codes, place, min(place + letters[size], ends[stop - one] + 1)) + _LETTERS
                    )
                    firsts[count] = word
                    count += one
        bounds[text + 1] = count
    return keys[:count], firsts[:count], is_pair[:count], bounds


@kernel
def tfidf(
    columns: Int32, firsts: Int32, bounds: Int64, lead: int, idf: Float32, counts: UInt32
) -> tuple[Float32, Int32, Int32]:
    """Sparse rows of length 1, with log-scaled counts. An n-gram in a text's first `lead` words counts twice.

    `counts` is [1 + columns] to count in, and is left at 0. Its first takes the unknown n-grams, whose column is -1.
    """
    values, found = np.empty(len(columns) + 1, np.float32), np.empty(len(columns) + 1, np.int32)
    rows, count = np.zeros(len(bounds), np.int32), np.uint64(0)
    for text in range(len(bounds) - 1):
        first, squares, counts[0] = count, 0.0, 1  # so that an unknown one is never new
        lead_end = firsts[bounds[text]] + lead if bounds[text] < bounds[text + 1] else 0
        for ngram in range(np.uint64(bounds[text]), np.uint64(bounds[text + 1])):
            found[count], own = columns[ngram], np.uint32(columns[ngram] + 1)
            count += np.uint64(counts[own] == 0)
            counts[own] += 1 + (firsts[ngram] < lead_end)
        for cell in range(first, count):
            column, own = np.uint32(found[cell]), np.uint32(found[cell] + 1)
            times, counts[own] = counts[own], 0
            scaled = _SCALED_COUNTS[times] if times < len(_SCALED_COUNTS) else np.float32(1 + np.log(times))
            value = values[cell] = scaled * idf[column]
            squares += value * value
        shrink = np.float32(1 / max(np.sqrt(squares), 1e-30))
        for cell in range(first, count):
            values[cell] *= shrink
        rows[text + 1] = count
    return values[:count], found[:count], rows


@kernel
def gains(
    values: Float32, found: Int32, rows: Int32, weights: Matrix, labels: Int64, slopes: Matrix
) -> Float32:
    """What each cell of `tfidf`'s rows adds to its text's margins for `labels`, times `slopes`.

    `slopes` is [texts, a few], and `labels` is as many, end to end.
    """
    added, few = np.zeros_like(values), slopes.shape[1]
    for text in range(len(slopes)):
        for each in range(few):
            label, slope = np.uint32(labels[text * few + each]), slopes[text, each]
            for cell in range(np.uint32(rows[text]), np.uint32(rows[text + 1])):
                added[cell] += values[cell] * slope * weights[np.uint32(found[cell]), label]
    return added


@kernel
def credits(
    columns: Int32,
    firsts: Int32,
    is_pair: Bool,
    bounds: Int64,
    added: Float32,
    found: Int32,
    rows: Int32,
    shares: Float32,
    words: int,
) -> Float32:
    """[words] What each cell of `tfidf`'s rows has `added` is shared among its n-grams, and then among their words.

    `shares` is as `tfidf`'s counts.
    """
    totals = np.zeros(words, np.float32)
    for text in range(len(bounds) - 1):
        first, stop = np.uint64(bounds[text]), np.uint64(bounds[text + 1])
        for ngram in range(first, stop):
            shares[np.uint32(columns[ngram] + 1)] += np.float32(2)
        shares[0] = 0
        for cell in range(np.uint32(rows[text]), np.uint32(rows[text + 1])):
            own = np.uint32(found[cell] + 1)
            shares[own] = added[cell] / shares[own]
        for ngram in range(first, stop):
            half = shares[np.uint32(columns[ngram] + 1)]
            totals[np.uint32(firsts[ngram])] += half
            totals[np.uint32(firsts[ngram] + is_pair[ngram])] += half
        for cell in range(np.uint32(rows[text]), np.uint32(rows[text + 1])):
            shares[np.uint32(found[cell] + 1)] = 0
    return totals
