"""Kernels that find the ties of one long ranking.

An item's *key* is twice the number of the grid's steps by which its score lies below the best,
plus 1 if it is relevant. A tie is a row as in ``dxm._metrics.measures``.
"""

import numpy as np

from dxm._solvers.jit import inlined, kernel, span
from dxm._solvers.ranking.sorting import LANES, ORDERS, note_odd
from dxm._solvers.simd.instructions import larger, smaller


@kernel
def extremes(scores: np.ndarray) -> tuple[float, float]:
    low = high = scores[0]
    for j in span(0, len(scores)):
        low, high = smaller(low, scores[j]), larger(high, scores[j])
    return low, high


@kernel
def pack(
    scores: np.ndarray,
    best: float,
    step: float,
    query: np.ndarray,
    gallery: np.ndarray,
    keys: np.ndarray,
) -> None:
    """``query`` holds label bits in words, and ``gallery`` a row of items for each word."""
    inverse = 1.0 / step
    origin = np.rint(best * inverse)
    for j in span(0, len(scores)):
        keys[j] = 2 * keys.dtype.type(origin - np.rint(scores[j] * inverse))
    for word in range(len(query)):
        bits = query[word]
        if bits:
            for j in span(0, len(scores)):
                keys[j] |= (gallery[word, j] & bits) != 0


@kernel
def ties_of_pairs(keys: np.ndarray, pairs: np.ndarray, depth: int) -> np.ndarray:
    """From keys in any order, as if the items ``pairs`` were the relevant ones.

    It gives the first tie, and all that start within ``depth``.
    """
    ties = np.empty((len(pairs), 4), np.int64)
    count = seen = start = size = 0
    last = -1
    while seen < len(pairs) and (not count or start + size < depth):
        level = 2**62
        for item in pairs:
            if last < keys[item] >> 1 < level:
                level = keys[item] >> 1
        start = _count_below(keys, 2 * level)
        size = _count_below(keys, 2 * level + 2) - start
        relevant = 0
        for item in pairs:
            relevant += keys[item] >> 1 == level
        _note(ties, count, start, size, seen, relevant)
        count += 1
        seen += relevant
        last = level
    return ties[:count]


@inlined
def _count_below(keys: np.ndarray, bar: int) -> int:
    count = np.int32(0)  # narrow numbers fill a register with twice as many
    limit = keys.dtype.type(bar)
    for j in span(0, len(keys)):
        count = np.int32(count + (keys[j] < limit))
    return int(count)


@inlined
def _note(ties: np.ndarray, row: int, start: int, size: int, before: int, relevant: int) -> None:
    ties[row, 0], ties[row, 1], ties[row, 2], ties[row, 3] = start, size, before, relevant


@inlined
def _relevant_places(keys: np.ndarray, places: np.ndarray) -> int:
    total = 0
    whole = len(keys) - len(keys) % LANES
    for at in range(0, whole, LANES):
        total += note_odd(keys, at, ORDERS, places, total)
    for at in range(whole, len(keys)):
        places[total] = at
        total += keys[at] & 1
    return total


@inlined
def _precision_sum(start: int, size: int, before: int, relevant: int) -> float:
    """The expected sum of the precisions at a tie's relevant items."""
    if size == 1:
        return (before + 1) / (start + 1)
    others = (relevant - 1) / (size - 1)
    total = 0.0
    for j in range(size):
        total += (before + 1 + j * others) / (start + j + 1)
    return total * relevant / size


@kernel
def telling_ties(
    keys: np.ndarray, depth: int, recall_steps: int, places: np.ndarray
) -> tuple[np.ndarray, float]:
    """From sorted keys, the ties that some metric looks at, and the sum of all precisions.

    They are those that start within ``depth``, those that reach a step of recall, and the most
    precise one between two steps. ``places`` is room for a number for each key.
    """
    total = _relevant_places(keys, places)
    ties = np.empty((min(depth, total) + 2 * recall_steps + 2, 4), np.int64)
    count = seen = next_step = 0
    precisions = best = 0.0
    while seen < total:
        start = first = int(places[np.uint64(seen)])
        stop = first + 1
        key = keys[np.uint64(first)]
        while start > 0 and keys[np.uint64(start - 1)] == key - 1:
            start -= 1
        while stop < len(keys) and keys[np.uint64(stop)] == key:
            stop += 1
        size, relevant = stop - start, stop - first
        precision = (seen + relevant) / stop
        precisions += _precision_sum(start, size, seen, relevant)

        if start < depth or seen + relevant >= next_step:
            count += best > 0
            _note(ties, count, start, size, seen, relevant)
            count += 1
            best = 0.0
            steps_reached = (seen + relevant) * recall_steps // total
            next_step = -(-(steps_reached + 1) * total // recall_steps)
        elif precision > best:
            _note(ties, count, start, size, seen, relevant)
            best = precision
        seen += relevant
    return ties[:count], precisions


@kernel
def sum_precisions(ties: np.ndarray) -> float:
    """Of all of a ranking's ties, and to the last bit what ``telling_ties`` gives."""
    precisions = 0.0
    for t in range(len(ties)):
        precisions += _precision_sum(ties[t, 0], ties[t, 1], ties[t, 2], ties[t, 3])
    return precisions


@kernel
def count_others(keys: np.ndarray, bars: np.ndarray, counts: np.ndarray) -> None:
    """Add each even key to the first bar that isn't below it. Both are sorted.

    A bar has two counts: of the keys below it, and of those that equal it.
    """
    at = bar = 0
    while at < len(keys) and bar < len(bars):  # without branches, which nobody could predict
        key, height = keys[np.uint64(at)], bars[np.uint64(bar)]
        is_placed = key <= height
        counts[np.uint64(2 * bar + (key == height))] += is_placed & ~key & 1
        at += is_placed
        bar += 1 - is_placed
