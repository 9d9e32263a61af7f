"""Finding keys and the largest numbers; and sums over runs, where run i is `bounds[i]:bounds[i + 1]`."""

import numpy as np

from sortal_model.kernels import Float32, Float64, Int32, Int64, Matrix, UInt32, UInt64, kernel


@kernel
def slots_of(held: UInt64, bits: int) -> UInt32:
    """A hash table of places in `held`, whose first key is a spare. So a free slot has 0.

    A key has the first free slot from its own high bits on.
    """
    slots = np.zeros(1 << bits, np.uint32)
    for place in range(1, len(held)):
        slot = np.int64(held[place] >> np.uint64(64 - bits))
        while slots[slot]:
            slot = (slot + 1) & (len(slots) - 1)
        slots[slot] = place
    return slots


@kernel
def find(keys: UInt64, held: UInt64, slots: UInt32, bits: int) -> Int32:
    """Each key's place among those after the spare, or -1."""
    places, shift = np.empty(len(keys), np.int32), np.uint64(64 - bits)
    # With no branch in it, this loop waits for many reads from memory at once.
    for each in range(len(keys)):
        places[each] = slots[keys[each] >> shift]
    for each in range(len(keys)):
        place, slot = np.uint32(places[each]), keys[each] >> shift
        while (held[place] ^ keys[each]) * np.uint64(place != 0):  # one branch, and seldom taken
            slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
            place = slots[slot]
        places[each] = place - 1
    return places


@kernel
def largest(values: Float64, bounds: Int64, count: int) -> Int64:
    """[runs * count] the places within each run of its largest, in falling order; -1 once it has no more.

    Of equals, the earlier comes first.
    """
    places = np.full((len(bounds) - 1) * count, -1, np.int64)
    for run in range(len(bounds) - 1 if count else 0):
        own, best = values[bounds[run] : bounds[run + 1]], places[run * count : (run + 1) * count]
        for place in range(len(own)):
            if place < count or own[place] > own[best[-1]]:
                rank = min(place, count - 1)
                while rank and own[place] > own[best[rank - 1]]:
                    best[rank] = best[rank - 1]
                    rank -= 1
                best[rank] = place
    return places


@kernel
def sums(values: Int64, bounds: Int64) -> Int64:
    totals = np.empty(len(bounds) - 1, np.int64)
    for run in range(len(totals)):
        totals[run] = values[bounds[run] : bounds[run + 1]].sum()
    return totals


@kernel
def shifted(values: Int64, bounds: Int64, shifts: Int64) -> Int64:
    """Each run by its own amount."""
    moved = np.empty_like(values)
    for run in range(len(bounds) - 1):
        shift = shifts[run]
        for place in range(np.uint64(bounds[run]), np.uint64(bounds[run + 1])):
            moved[place] = values[place] + shift
    return moved


@kernel
def weighted_rows(weights: Float32, rows: Int32, bounds: Int32, table: Matrix) -> Matrix:
    """[runs, width] a sparse matrix, in CSR form, times the table."""
    width = table.shape[1]
    totals = np.zeros((len(bounds) - 1, width), np.float32)
    for run in range(len(totals)):
        cell, end = np.int64(bounds[run]), np.int64(bounds[run + 1])
        while cell + 4 <= end:  # four at a time, so that a total goes to memory less often
            a, b, c, d = (
                np.uint32(rows[cell]),
                np.uint32(rows[cell + 1]),
                np.uint32(rows[cell + 2]),
                np.uint32(rows[cell + 3]),
            )
            wa, wb, wc, wd = weights[cell], weights[cell + 1], weights[cell + 2], weights[cell + 3]
            for n in range(width):
                totals[run, n] += (wa * table[a, n] + wb * table[b, n]) + (
                    wc * table[c, n] + wd * table[d, n]
                )
            cell += 4
        for rest in range(cell, end):
            row, weight = np.uint32(rows[rest]), weights[rest]
            for n in range(width):
                totals[run, n] += weight * table[row, n]
    return totals
