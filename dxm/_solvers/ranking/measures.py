"""Kernels for ranked lists with ties. Every figure is the exact mean over all orders of ties.

A ranking is summed up by its *groups*: the runs of equal scores that hold a relevant item. Each
is a row of (items before it, size, relevant items before it, relevant items in it).
"""

import math

import numpy as np

from dxm._solvers.jit import inlined, kernel, span

RECALL_STEPS = 20  # the curve has a point at each multiple of 1/20
NOISE = 2.0**-40  # scores this close, relative to the largest, differ by rounding alone
AVERAGE_PRECISION, HITS, RECALL = range(3)


@kernel
def grid_steps(scores: np.ndarray, bits: int, unit: float) -> np.ndarray:
    """For each row, the power of two that its scores are rounded to.

    It is the finest that cuts the row's range into fewer than 2^bits steps, and is coarser than
    rounding noise in numbers as large as the row's, or as ``unit``.
    """
    steps = np.empty(len(scores))
    for row in range(len(scores)):
        # Floats order as their bits do, once the negative ones are flipped; and integer minima
        # and maxima vectorise.
        words = scores[row].view(np.int64)
        least, most = np.int64(2**63 - 1), np.int64(-(2**63 - 1))
        for j in span(0, len(words)):
            key = words[j] ^ ((words[j] >> 63) & (2**63 - 1))
            least, most = min(least, key), max(most, key)
        keys = np.array([least, most])
        low, high = (keys ^ ((keys >> 63) & (2**63 - 1))).view(np.float64)
        step = max(high / 2**bits - low / 2**bits, NOISE * max(abs(low), abs(high), unit), 1e-300)
        steps[row] = 2.0 ** math.ceil(math.log2(step * (1 + 1e-6)))
    return steps


@kernel
def pack(
    scores: np.ndarray, step: float, query: np.ndarray, gallery: np.ndarray, keys: np.ndarray
) -> None:
    """Write keys that sort best first: the rounded score, then a bit for relevance.

    ``query`` holds label bits in words, and ``gallery`` a row of items for each word.
    """
    inverse = 1.0 / step
    origin = np.rint(scores[0] * inverse)
    for j in span(0, len(scores)):
        keys[j] = 2 * np.int64(origin - np.rint(scores[j] * inverse))
    for word in range(len(query)):
        bits = query[word]
        if bits:
            for j in span(0, len(scores)):
                keys[j] |= (gallery[word, j] & bits) != 0


@kernel
def rank_of(keys: np.ndarray, item: int) -> tuple[int, int]:
    """How many items beat ``item``, and how many tie with it, itself included."""
    score = keys[item] >> 1
    better = tied = 0
    for j in span(0, len(keys)):
        better += (keys[j] >> 1) < score
        tied += (keys[j] >> 1) == score
    return better, tied


@kernel
def find_groups(keys: np.ndarray, positions: np.ndarray, groups: np.ndarray) -> int:
    """Fill ``groups`` from sorted keys, and count them."""
    total = 0
    for j in span(0, len(keys)):
        positions[np.uint64(total)] = j
        total += keys[j] & 1
    count = seen = 0
    while seen < total:
        first = start = stop = positions[seen]
        while start > 0 and keys[start - 1] == keys[first] - 1:
            start -= 1
        while stop < len(keys) and keys[stop] == keys[first]:
            stop += 1
        groups[count, 0], groups[count, 1] = start, stop - start
        groups[count, 2], groups[count, 3] = seen, stop - first
        count += 1
        seen += stop - first
    return count


@inlined
def _precision_sum(start: int, size: int, before: int, relevant: int) -> float:
    """The expected sum of the precisions at a group's relevant items."""
    if size == 1:
        return relevant * (before + 1) / (start + 1)
    others = (relevant - 1) / (size - 1)
    total = 0.0
    for j in range(size):
        total += (before + 1 + j * others) / (start + j + 1)
    return total * relevant / size


@inlined
def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@inlined
def average_precision(groups: np.ndarray, top: int) -> float:
    """Mean precision at the relevant items within the ``top``; 0 if there are none."""
    total = 0.0
    hits = 0
    for g in range(len(groups)):
        start, size, before, relevant = groups[g, 0], groups[g, 1], groups[g, 2], groups[g, 3]
        if start >= top:
            break
        if start + size > top:
            # The cut splits this group, so the hits above it, and the divisor, are random.
            slots = top - start
            mean = 0.0
            first = _precision_sum(start, slots, before, 1)
            second = 0.0
            if slots > 1:  # the sum is quadratic in the hits, so two values give all
                second = _precision_sum(start, slots, before, 2) - 2 * first
            for inside in range(max(0, slots - size + relevant), min(slots, relevant) + 1):
                ways = _log_choose(relevant, inside) + _log_choose(size - relevant, slots - inside)
                if before + inside:
                    part = inside * first + inside * (inside - 1) / 2 * second
                    chance = math.exp(ways - _log_choose(size, slots))
                    mean += chance * (total + part) / (before + inside)
            return mean
        total += _precision_sum(start, size, before, relevant)
        hits += relevant
    return total / hits if hits else 0.0


@inlined
def hits_within(groups: np.ndarray, top: int) -> float:
    hits = 0.0
    for g in range(len(groups)):
        if groups[g, 0] >= top:
            break
        hits += groups[g, 3] * min(top - groups[g, 0], groups[g, 1]) / groups[g, 1]
    return hits


@inlined
def interpolate(groups: np.ndarray, total: int, curve: np.ndarray) -> None:
    """The best expected precision at or beyond each level of expected recall."""
    level = RECALL_STEPS
    best = 0.0
    curve[:] = 0.0
    for g in range(len(groups) - 1, -1, -1):
        start, size, before, relevant = groups[g, 0], groups[g, 1], groups[g, 2], groups[g, 3]
        # Within a group precision is monotone, so only the ends of a stretch can be best.
        best = max(best, (before + relevant) / (start + size))
        while level >= 0 and (level * total > RECALL_STEPS * before or before == 0):
            missing = (level * total - RECALL_STEPS * before) * size
            j = max(-(-missing // (RECALL_STEPS * relevant)), 1)
            curve[level] = max(best, (before + j * relevant / size) / (start + j))
            level -= 1
        if size > 1:
            best = max(best, (before + relevant / size) / (start + 1))


@kernel
def measure(groups: np.ndarray, kinds: np.ndarray, tops: np.ndarray, out: np.ndarray) -> None:
    """Write one figure for each kind and cut-off, then the precision-recall curve."""
    total = groups[-1, 2] + groups[-1, 3] if len(groups) else 0
    for i, kind in enumerate(kinds):
        if kind == AVERAGE_PRECISION:
            out[i] = average_precision(groups, tops[i])
        else:
            hits = hits_within(groups, tops[i])
            divisor = tops[i] if kind == HITS else max(total, 1)
            out[i] = hits / divisor
    interpolate(groups, total, out[len(kinds) :])
