"""For each residual, the atoms of strongest correlation among those that it has been offered."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, bare_kernel, span
from dxm._solvers.lasso.atoms import Atoms, correlate
from dxm._solvers.simd.operations import count_bits, larger, largest, lowest_bit, parts, start_of

RUN = 64  # products tested together against the threshold, a bit each


class Shortlists(NamedTuple):
    """For each residual, some atoms, and a threshold that no other atom's correlation exceeds."""

    ids: np.ndarray
    values: np.ndarray
    counts: np.ndarray
    thresholds: np.ndarray
    limits: np.ndarray  # how many atoms are wanted

    def of_rows(self, rows: slice | np.ndarray) -> "Shortlists":
        return Shortlists(*(part[rows] for part in self))


def new_shortlists(thresholds: np.ndarray, limits: np.ndarray) -> Shortlists:
    shape = (len(limits), 2 * limits.max() + RUN)
    counts = np.zeros(len(limits), np.int64)
    return Shortlists(np.empty(shape, np.uint32), np.empty(shape), counts, thresholds, limits)


@bare
def keep_largest(
    ids: np.ndarray, values: np.ndarray, count: int, low: float, keep: int, leeway: int
) -> tuple[int, float]:
    """Cut a list of values above ``low`` to the ``keep`` largest, the earliest of equals.

    Up to ``leeway`` fewer will do. Returns the new count, and a bound on the values that were cut.
    """
    if count <= keep:
        return count, low
    tops = low
    for part in parts(values, count):
        tops = larger(tops, values[part])
    # Bisection by counting has no branch to mispredict, unlike quickselect.
    high, n_above = largest(tops), 0
    while n_above < keep - leeway:
        middle = 0.5 * (low + high)
        if not low < middle < high:
            break
        n = 0
        for part in parts(values, count):
            n += count_bits(values[part] > middle)
        if n > keep:
            low = middle
        else:
            high, n_above = middle, n
    n_ties = max(keep - leeway - n_above, 0)
    kept = np.uint64(0)
    for i in span(0, count):
        value = values[i]
        ids[kept], values[kept] = ids[i], value
        kept += np.uint64(value > high)
        if n_ties and value == high:
            n_ties -= 1
            kept += np.uint64(1)
    return np.int64(kept), high  # type: ignore[return-value]


@bare
def _cut(lists: Shortlists, row: int, leeway: int) -> None:
    ids, values, limit = lists.ids[row], lists.values[row], lists.limits[row]
    count, threshold = lists.counts[row], lists.thresholds[row]
    count, threshold = keep_largest(ids, values, count, threshold, limit + leeway, leeway)
    lists.counts[row], lists.thresholds[row] = count, threshold


@bare
def _exceeding(values: np.ndarray, size: int, mirror: float, threshold: float) -> int:
    """A bit for each value that exceeds the threshold, as it is or times ``mirror``."""
    bits = 0
    for part in parts(values, size):
        bits |= (larger(mirror * values[part], values[part]) > threshold) << start_of(part)
    return bits


@bare
def offer(
    products: np.ndarray, first: int, stride: int, positive: bool, lists: Shortlists, row: int
) -> None:
    """Offer the atoms ``first``, ``first + stride``, … to one shortlist."""
    ids, values, limit = lists.ids[row], lists.values[row], lists.limits[row]
    count, threshold = np.uint64(lists.counts[row]), lists.thresholds[row]
    mirror = 0.0 if positive else -1.0
    for start in range(0, len(products), RUN):
        run = products[start:]
        if len(run) >= RUN:  # a loop of a known length needs no masks
            above = _exceeding(run, RUN, mirror, threshold)
        else:
            above = _exceeding(run, len(run), mirror, threshold)
        while above:
            i = lowest_bit(above)
            above &= above - 1
            ids[count], values[count] = first + stride * (start + i), abs(run[i])
            count += np.uint64(1)
        if np.int64(count) > 2 * limit:
            lists.counts[row] = count
            _cut(lists, row, limit // 8)
            count, threshold = np.uint64(lists.counts[row]), lists.thresholds[row]
    lists.counts[row] = count


@bare_kernel
def offer_tile(
    tile: np.ndarray, n_atoms: int, first: int, stride: int, positive: bool, lists: Shortlists
) -> None:
    for row in range(len(lists.counts)):
        offer(tile[row][:n_atoms], first, stride, positive, lists, row)


@bare_kernel
def offer_postings(
    postings: Atoms,
    first: int,
    residuals: np.ndarray,
    products: np.ndarray,
    positive: bool,
    lists: Shortlists,
) -> None:
    """Correlate through the inverted index, which visits only atoms that share a feature."""
    indptr, indices, data = postings
    for row in range(len(residuals)):
        products[:] = 0.0
        for feature, weight in enumerate(residuals[row]):
            if weight:
                for entry in span(indptr[feature], indptr[feature + 1]):
                    products[np.uint64(indices[entry])] += weight * data[entry]
        offer(products, first, 1, positive, lists, row)


@bare_kernel
def trim(lists: Shortlists, leeway: int) -> None:
    """Cut each list to its limit, or to at most ``leeway`` more."""
    for row in range(len(lists.counts)):
        _cut(lists, row, leeway)


@bare_kernel
def keep_sure(atoms: Atoms, samples: np.ndarray, positive: bool, lists: Shortlists) -> None:
    """Correlate the listed atoms exactly, and keep those that beat all the unlisted."""
    for row in range(len(samples)):
        ids, values = lists.ids[row][: lists.counts[row]], lists.values[row]
        correlate(atoms, ids, samples[row], values)
        kept = 0
        for i in range(len(ids)):
            ids[kept], values[kept] = ids[i], values[i] if positive else abs(values[i])
            kept += values[kept] > lists.thresholds[row]
        lists.counts[row] = kept
