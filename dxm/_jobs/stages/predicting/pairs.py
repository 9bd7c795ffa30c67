"""How badly each row's modalities match, beside those of other rows."""

import math
from itertools import permutations

import numpy as np
from scipy.optimize import isotonic_regression

from dxm._jobs.stages.predicting.classes import MOST_ROWS_AT_ONCE, present_rows
from dxm._models.encoding import vectors_for_ranking
from dxm._models.gallery import Gallery
from dxm._models.traits import is_symmetric
from dxm._store.dataset import Split
from dxm._store.selections import Selection
from dxm.base import Method

RIVALS = 1024


def pair_ranks(
    model: Method, split: Split, rows: np.ndarray, groups: np.ndarray, seed: int
) -> np.ndarray:
    """The share of other rows' items that match a row better than its own, over all directions.

    It is near 0 for a true pair, and anywhere from 0 to 1 for a false one. ``groups`` has one
    number for each of ``rows``. A row that has no pair, or no rivals, gets NaN.
    """
    rng = np.random.default_rng(seed)
    present = present_rows(model, split)
    total = np.zeros(len(rows))
    counts = np.zeros(len(rows))
    for source, target in permutations(present, 2):
        paired = np.flatnonzero(present[source][rows] & present[target][rows])
        for places in _even_parts(paired, MOST_ROWS_AT_ONCE):
            features = {m: Selection(split._entry.features[m], rows[places]) for m in present}
            aim = None if is_symmetric(type(model)) else target
            queries = vectors_for_ranking(model, features[source], source, aim)
            items = vectors_for_ranking(model, features[target], target)
            for some in _even_parts(rng.permutation(len(places)), RIVALS):
                scores = Gallery.of(model, items[some], source, target).scores(queries[some])
                shares = _shares_ahead(scores, groups[places[some]])
                total[places[some]] += np.nan_to_num(shares)
                counts[places[some]] += ~np.isnan(shares)
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan)


def _even_parts(values: np.ndarray, most: int) -> list[np.ndarray]:
    return np.array_split(values, math.ceil(len(values) / most)) if len(values) else []


def _shares_ahead(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A row's own item is on the diagonal. A tie counts as half."""
    are_rivals = groups[:, None] != groups
    ahead = (np.sign(scores - scores.diagonal()[:, None]) + 1) / 2
    n_rivals = are_rivals.sum(axis=1)
    shares = ((ahead * are_rivals).sum(axis=1) + 0.5) / (n_rivals + 1)
    return np.where(n_rivals > 0, shares, np.nan)


def odds_of_mismatch(ranks: np.ndarray) -> np.ndarray:
    """How much likelier each rank is for a false pair than for a row of this collection.

    False pairs' ranks are even, so that is the inverse of the ranks' density. It is estimated as
    one that never rises (Grenander's estimator), from the gaps between the sorted ranks.
    """
    odds = np.full(len(ranks), np.nan)
    known = ~np.isnan(ranks)
    if known.any():
        values, inverse, counts = np.unique(ranks[known], return_inverse=True, return_counts=True)
        inverse_density = np.diff(values, prepend=0) * known.sum() / counts
        odds[known] = isotonic_regression(inverse_density, weights=counts).x[inverse]
    return odds
