"""A ranking, summed up by its *ties*: the runs of equal scores that hold a relevant item."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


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
