"""From a ranking's *ties* to a metric's value for each query.

A tie is a run of equal scores that holds a relevant item. Each value is the exact mean over all
orders of tied items. A query without a relevant item gets 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln


@dataclass(frozen=True)
class Ties:
    """The ties of several queries, in order of query and then of rank.

    The first five fields are (n_ties,), and the last two (n_queries,). Of a long ranking, only
    the ties that some metric looks at need be listed.
    """

    #: Each tie's query.
    query: np.ndarray
    #: How many items rank before it, and how many are in it.
    start: np.ndarray
    size: np.ndarray
    #: The same two counts, of relevant items only.
    before: np.ndarray
    relevant: np.ndarray
    #: How many relevant items each query has.
    totals: np.ndarray
    #: If some ties are left out, each query's sum of the precisions at all its relevant items.
    precision_sums: np.ndarray | None = None

    @classmethod
    def of_levels(cls, levels: np.ndarray, is_relevant: np.ndarray) -> "Ties":
        """Both are (n_queries, n_items). A level is a rounded score, and the lowest is the best."""
        n_items = levels.shape[1]
        keys = np.sort(2 * levels + is_relevant, axis=1).ravel()
        is_first = np.diff(keys >> 1, prepend=-1) != 0
        is_first[::n_items] = True
        bounds = np.append(np.flatnonzero(is_first), len(keys))
        # Relevant items come last in their runs.
        runs = np.flatnonzero(keys[bounds[1:] - 1] & 1)
        firsts, stops = bounds[runs], bounds[runs + 1]
        seen = np.cumsum(keys & 1)[stops - 1]
        relevant = np.diff(seen, prepend=0)
        query, start = np.divmod(firsts, n_items)
        totals = is_relevant.sum(axis=1)
        of_earlier_queries = np.cumsum(totals) - totals
        before = seen - relevant - of_earlier_queries[query]
        return cls(query, start, stops - firsts, before, relevant, totals)

    @classmethod
    def of_tables(
        cls,
        tables: Sequence[np.ndarray],
        totals: np.ndarray,
        precision_sums: np.ndarray | None = None,
    ) -> "Ties":
        """A query's table has the columns start, size, before and relevant."""
        query = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
        start, size, before, relevant = np.concatenate(tables).T
        return cls(query, start, size, before, relevant, totals, precision_sums)

    def where(self, chosen: np.ndarray) -> "Ties":
        columns = (self.query, self.start, self.size, self.before, self.relevant)
        query, start, size, before, relevant = (column[chosen] for column in columns)
        return Ties(query, start, size, before, relevant, self.totals)

    def first(self) -> "Ties":
        """Each query's best-ranked tie, if it has any."""
        return self.where(self.before == 0)

    def add_up(self, values: np.ndarray) -> np.ndarray:
        """From a value for each tie, a sum for each query."""
        return np.bincount(self.query, values, len(self.totals)).astype(float)


RECALL_STEPS = 20  # the curve has a point at each multiple of 1/20
FEW_TERMS = 64  # beyond so many, a harmonic number's series is exact to the last bit
_HARMONIC = np.append(0.0, np.cumsum(1 / np.arange(1, FEW_TERMS + 1)))


def _inverse_ranks(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """1/(start + 1) + … + 1/stop, without the loss of subtracting two harmonic numbers."""

    def beyond_log(n: np.ndarray) -> np.ndarray:
        square = 1 / n**2
        return 0.5 / n - square * (1 / 12 - square * (1 / 120 - square / 252))

    head = _HARMONIC[np.minimum(stop, FEW_TERMS)] - _HARMONIC[np.minimum(start, FEW_TERMS)]
    low, high = np.maximum(start, float(FEW_TERMS)), np.maximum(stop, float(FEW_TERMS))
    return head + np.log1p((high - low) / low) + (beyond_log(high) - beyond_log(low))


def _precision_sums(
    start: np.ndarray, size: np.ndarray, before: np.ndarray, relevant: np.ndarray
) -> np.ndarray:
    """The expected sum of the precisions at each tie's relevant items.

    A relevant item in place j of its tie has j times ``others`` relevant ones of the tie before it.
    """
    sums = relevant * (before + 1) / (start + 1)
    wide = np.flatnonzero(size > 1)
    start, size, before, relevant = start[wide], size[wide], before[wide], relevant[wide]
    others = (relevant - 1) / (size - 1)
    of_places = (before + 1 - others * (start + 1)) * _inverse_ranks(start, start + size)
    sums[wide] = relevant * (others + of_places / size)
    return sums


def _all_precisions(ties: Ties) -> np.ndarray:
    if ties.precision_sums is not None:
        return ties.precision_sums
    return ties.add_up(_precision_sums(ties.start, ties.size, ties.before, ties.relevant))


def _log_choose(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)


def average_precision(ties: Ties) -> np.ndarray:
    return _all_precisions(ties) / np.maximum(ties.totals, 1)


def average_precision_within(ties: Ties, top: int) -> np.ndarray:
    """Mean precision at the relevant items within the ``top``."""
    stops = ties.start + ties.size
    above = ties.where(stops <= top)
    precisions = _all_precisions(above)
    values = precisions / np.maximum(above.add_up(above.relevant), 1)

    # Where the cut splits a tie, the hits above it are random, and so is the divisor.
    split = ties.where((ties.start < top) & (stops > top))
    slots = top - split.start
    fewest = np.maximum(slots - (split.size - split.relevant), 0)
    n_cases = np.minimum(slots, split.relevant) - fewest + 1
    tie = np.repeat(np.arange(len(slots)), n_cases)
    inside = fewest[tie] + np.arange(len(tie)) - (np.cumsum(n_cases) - n_cases)[tie]
    cases, slots = split.where(tie), slots[tie]
    ways = _log_choose(cases.relevant, inside)
    ways += _log_choose(cases.size - cases.relevant, slots - inside)
    chances = np.exp(ways - _log_choose(cases.size, slots))
    sums = precisions[cases.query] + _precision_sums(cases.start, slots, cases.before, inside)
    means = cases.add_up(chances * sums / np.maximum(cases.before + inside, 1))
    values[split.query] = means[split.query] / cases.add_up(chances)[split.query]
    return values


def hits_within(ties: Ties, top: int) -> np.ndarray:
    return ties.add_up(ties.relevant * np.clip(top - ties.start, 0, ties.size) / ties.size)


def chance_of_a_hit(ties: Ties, top: int) -> np.ndarray:
    """That the ``top`` holds a relevant item."""
    first = ties.first()
    slots = np.clip(top - first.start, 0, first.size)
    others = first.size - first.relevant
    chances = np.where(slots > others, 1.0, slots / first.size)
    unsure = (first.relevant > 1) & (slots > 0) & (slots <= others)
    slots, size, others = slots[unsure], first.size[unsure], others[unsure]
    chances[unsure] = -np.expm1(_log_choose(others, slots) - _log_choose(size, slots))
    return first.add_up(chances)


def first_rank(ties: Ties) -> np.ndarray:
    """The expected rank of the first relevant item, from 1."""
    first = ties.first()
    return first.add_up(first.start + (first.size + 1) / (first.relevant + 1))


def reciprocal_rank(ties: Ties) -> np.ndarray:
    """The expected inverse of the first relevant item's rank."""
    first = ties.first()
    means = 1 / (first.start + 1)
    for tie in np.flatnonzero(first.size > first.relevant):
        start, size, relevant = first.start[tie], first.size[tie], first.relevant[tie]
        places = np.arange(size - relevant + 1)
        chance_here = relevant / (size - places)
        none_yet = np.append(1.0, np.cumprod(1 - chance_here[:-1]))
        means[tie] = (none_yet * chance_here / (start + places + 1)).sum()
    return first.add_up(means)


def normalised_gain(ties: Ties, top: int) -> np.ndarray:
    """nDCG, with a gain of 1 for each relevant item."""
    starts = np.minimum(ties.start, top)
    stops = np.minimum(ties.start + ties.size, top)
    ideal = np.clip(ties.totals, 1, top)
    n_places = max(stops.max(initial=0), ideal.max())
    discounts = np.append(0.0, np.cumsum(1 / np.log2(np.arange(n_places) + 2)))
    gains = ties.relevant / ties.size * (discounts[stops] - discounts[starts])
    return ties.add_up(gains) / discounts[ideal]


def interpolated_precision(ties: Ties) -> np.ndarray:
    """For each query and each step of expected recall, the best expected precision from there."""
    curves = np.zeros((len(ties.totals), RECALL_STEPS + 1))
    found = np.flatnonzero(ties.totals)
    if not len(found):
        return curves
    # Relevant items are counted on through the queries, so that one search finds all steps.
    offsets = np.cumsum(ties.totals) - ties.totals
    seen = ties.before + ties.relevant
    wanted = np.maximum(ties.totals[found, None] * np.arange(RECALL_STEPS + 1), 1)
    reached = RECALL_STEPS * (offsets[ties.query] + seen)
    at = np.searchsorted(reached, RECALL_STEPS * offsets[found, None] + wanted)

    start, size, before, relevant = (
        ties.start[at],
        ties.size[at],
        ties.before[at],
        ties.relevant[at],
    )
    missing = (wanted - RECALL_STEPS * before) * size
    slots = -(-missing // (RECALL_STEPS * relevant))
    slots[:, 0] = 1
    at_step = (before + slots * relevant / size) / (start + slots)
    # Within a tie precision is monotone, so further on only the end of one can be best.
    at_ends = np.maximum.reduceat(seen / (ties.start + ties.size), at.ravel()).reshape(at.shape)
    further_on = np.maximum.accumulate(at_ends[:, ::-1], axis=1)[:, ::-1]
    curves[found] = np.maximum(at_step, further_on)
    return curves
