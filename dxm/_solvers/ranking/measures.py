"""Kernels for ranked lists with ties. Every figure is the exact mean over all orders of ties.

A ranking is summed up by its *ties*: the runs of equal scores that hold a relevant item. Each
is a row of (items before it, size, relevant items before it, relevant items in it).
"""

import math

import numpy as np

from dxm._solvers.jit import inlined, kernel, span

RECALL_STEPS = 20  # the curve has a point at each multiple of 1/20
NOISE = 2.0**-40  # scores this close, relative to the largest, differ by rounding alone
AVERAGE_PRECISION, HITS, RECALL, RECIPROCAL_RANK, NDCG = range(5)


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
def ties_of_pairs(keys: np.ndarray, pairs: np.ndarray, ties: np.ndarray, first_only: bool) -> int:
    """Fill ``ties`` from keys in any order, as if the items ``pairs`` were the relevant ones."""
    count = seen = 0
    last = np.int64(-(2**62))
    while seen < len(pairs) and not (first_only and count):
        score = np.int64(2**62)
        for item in pairs:
            if last < keys[item] >> 1 < score:
                score = keys[item] >> 1
        better = tied = relevant = 0
        for j in span(0, len(keys)):
            better += (keys[j] >> 1) < score
            tied += (keys[j] >> 1) == score
        for item in pairs:
            relevant += keys[item] >> 1 == score
        ties[count, 0], ties[count, 1] = better, tied
        ties[count, 2], ties[count, 3] = seen, relevant
        count += 1
        seen += relevant
        last = score
    return count


@kernel
def find_ties(keys: np.ndarray, positions: np.ndarray, ties: np.ndarray) -> int:
    """Fill ``ties`` from sorted keys, and count them."""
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
        ties[count, 0], ties[count, 1] = start, stop - start
        ties[count, 2], ties[count, 3] = seen, stop - first
        count += 1
        seen += stop - first
    return count


@inlined
def _precision_sum(start: int, size: int, before: int, relevant: int) -> float:
    """The expected sum of the precisions at a tie's relevant items."""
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
def average_precision(ties: np.ndarray, top: int) -> float:
    """Mean precision at the relevant items within the ``top``; 0 if there are none."""
    total = 0.0
    hits = 0
    for t in range(len(ties)):
        start, size, before, relevant = ties[t, 0], ties[t, 1], ties[t, 2], ties[t, 3]
        if start >= top:
            break
        if start + size > top:
            # The cut splits this tie, so the hits above it, and the divisor, are random.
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
def hits_within(ties: np.ndarray, top: int) -> float:
    hits = 0.0
    for t in range(len(ties)):
        if ties[t, 0] >= top:
            break
        hits += ties[t, 3] * min(top - ties[t, 0], ties[t, 1]) / ties[t, 1]
    return hits


@inlined
def reciprocal_rank(ties: np.ndarray) -> float:
    """The expected inverse of the first relevant item's rank; 0 if there is none."""
    if not len(ties):
        return 0.0
    start, size, relevant = ties[0, 0], ties[0, 1], ties[0, 3]
    mean = 0.0
    none_yet = 1.0
    for j in range(size - relevant + 1):
        chance_here = relevant / (size - j)
        mean += none_yet * chance_here / (start + j + 1)
        none_yet *= 1 - chance_here
    return mean


@inlined
def _discounts(start: int, stop: int) -> float:
    total = 0.0
    for place in range(start, stop):
        total += 1 / math.log2(place + 2)
    return total


@inlined
def normalised_gain(ties: np.ndarray, total: int, top: int) -> float:
    """nDCG, with a gain of 1 for each relevant item."""
    gain = 0.0
    for t in range(len(ties)):
        start, size, relevant = ties[t, 0], ties[t, 1], ties[t, 3]
        if start >= top:
            break
        gain += relevant / size * _discounts(start, min(start + size, top))
    return gain / _discounts(0, min(total, top)) if total else 0.0


@inlined
def interpolate(ties: np.ndarray, total: int, curve: np.ndarray) -> None:
    """The best expected precision at or beyond each level of expected recall."""
    level = RECALL_STEPS
    best = 0.0
    curve[:] = 0.0
    for t in range(len(ties) - 1, -1, -1):
        start, size, before, relevant = ties[t, 0], ties[t, 1], ties[t, 2], ties[t, 3]
        # Within a tie precision is monotone, so only the ends of a stretch can be best.
        best = max(best, (before + relevant) / (start + size))
        while level >= 0 and (level * total > RECALL_STEPS * before or before == 0):
            missing = (level * total - RECALL_STEPS * before) * size
            j = max(-(-missing // (RECALL_STEPS * relevant)), 1)
            curve[level] = max(best, (before + j * relevant / size) / (start + j))
            level -= 1
        if size > 1:
            best = max(best, (before + relevant / size) / (start + 1))


@kernel
def measure(ties: np.ndarray, kinds: np.ndarray, tops: np.ndarray, out: np.ndarray) -> None:
    """Write one figure for each kind and cut-off, then the precision-recall curve."""
    total = ties[-1, 2] + ties[-1, 3] if len(ties) else 0
    for i, kind in enumerate(kinds):
        if kind == AVERAGE_PRECISION:
            out[i] = average_precision(ties, tops[i])
        elif kind == RECIPROCAL_RANK:
            out[i] = reciprocal_rank(ties)
        elif kind == NDCG:
            out[i] = normalised_gain(ties, total, tops[i])
        else:
            hits = hits_within(ties, tops[i])
            divisor = tops[i] if kind == HITS else max(total, 1)
            out[i] = hits / divisor
    interpolate(ties, total, out[len(kinds) :])
