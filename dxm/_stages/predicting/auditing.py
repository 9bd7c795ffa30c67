"""The given labels and pairs that are likeliest wrong."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np
from scipy.optimize import isotonic_regression

from dxm._errors import InputError, warn
from dxm._estimator.encoding import vectors_for_ranking
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.tags import is_symmetric
from dxm._runtime.rows import even_parts
from dxm._stages.predicting.classes import (
    MOST_ROWS_AT_ONCE,
    Findings,
    classes_of,
    classify,
    present_rows,
)
from dxm._stages.predicting.held_out import Folds
from dxm._store.dataset import Split
from dxm._store.selections import Selection
from dxm.base import Method

RIVALS = 1024
WORST = 0.25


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
        for places in even_parts(paired, MOST_ROWS_AT_ONCE):
            features = {m: Selection(split._entry.features[m], rows[places]) for m in present}
            aim = None if is_symmetric(type(model)) else target
            queries = vectors_for_ranking(model, features[source], source, aim)
            items = vectors_for_ranking(model, features[target], target)
            for some in even_parts(rng.permutation(len(places)), RIVALS):
                scores = InMemoryGallery.of(model, items[some], source, target).scores(
                    queries[some]
                )
                shares = _shares_ahead(scores, groups[places[some]])
                total[places[some]] += np.nan_to_num(shares)
                counts[places[some]] += ~np.isnan(shares)
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan)


def _shares_ahead(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A row's own item is on the diagonal. A tie counts as half."""
    are_rivals = groups[:, None] != groups
    ahead = (np.sign(scores - scores.diagonal()[:, None]) + 1) / 2
    n_rivals = are_rivals.sum(axis=1)
    shares = ((ahead * are_rivals).sum(axis=1) + 0.5) / (n_rivals + 1)
    return np.where(n_rivals > 0, shares, np.nan)


def chance_of_mismatch(ranks: np.ndarray) -> np.ndarray:
    """For each rank, the share of false pairs among the rows that rank so.

    False pairs' ranks are even, and true pairs are seldom among the worst, so those tell how many
    are false (Storey's estimate). The density of all ranks is estimated as one that never rises
    (Grenander's), from the gaps between them.
    """
    chances = np.full(len(ranks), np.nan)
    known = ~np.isnan(ranks)
    if known.any():
        # One more, so that a lone false pair is still suspect.
        n_false = (np.count_nonzero(ranks[known] > 1 - WORST) + 1) / WORST
        values, inverse, counts = np.unique(ranks[known], return_inverse=True, return_counts=True)
        gaps = isotonic_regression(np.diff(values, prepend=0) / counts, weights=counts).x
        chances[known] = np.minimum(n_false * gaps[inverse], 1)
    return chances


#: One label in twenty is taken to be wrong.
ODDS_BEFOREHAND = 1 / 19


def audit_parts(
    model: Method, parts: Sequence[Split], folds: Folds, seed: int
) -> tuple[Findings, np.ndarray]:
    """The findings for the parts' rows end to end, and the rows with the most suspect first."""
    _warn_of_unjudged_labels(model, parts)
    n_rows = len(folds.groups)
    found = {name: np.full(n_rows, None) for name in ("label", "labels")}
    found |= {name: np.full(n_rows, np.nan) for name in ("confidence", "label_odds")}
    ranks = np.full(n_rows, np.nan)
    starts = np.cumsum([0, *map(len, parts)])
    for judge, unseen in folds.judges(model):
        for part, start in zip(parts, starts, strict=False):
            rows = np.flatnonzero(unseen[start : start + len(part)])
            places = start + rows
            ranks[places] = pair_ranks(judge, part, rows, folds.groups[places], seed)
            if len(rows) and classes_of(judge):
                for name, values in classify(judge, part, rows).items():
                    found[name][places] = values

    of_label = 1 - 1 / (1 + ODDS_BEFOREHAND * found.pop("label_odds"))
    of_pair = chance_of_mismatch(ranks)
    suspicion = np.fmax(of_label, of_pair)
    if np.isnan(suspicion).all():
        raise InputError(
            "There is nothing to audit: no row has a label that the model can judge, or a pair "
            "that it can compare with another row's."
        )
    doubt = np.where(suspicion == of_label, "label", "pair").astype(object)
    doubt[np.isnan(suspicion)] = None
    given = np.full(n_rows, None)
    given[:] = ["; ".join(part._labels.names(row)) for part in parts for row in range(len(part))]
    given[given == ""] = None
    found |= {
        "given": given,
        "doubt": doubt,
        "suspicion": suspicion,
        "label_suspicion": of_label,
        "pair_suspicion": of_pair,
    }
    return found, np.lexsort((-ranks, -suspicion))


def _warn_of_unjudged_labels(model: Method, parts: Sequence[Split]) -> None:
    given = [str(name) for part in parts for name in part._labels.in_use().classes]
    classes = set(classes_of(model))
    strangers = [name for name in dict.fromkeys(given) if name not in classes]
    if strangers and not classes:
        warn("This model gives no probabilities of classes, so only pairs are audited.")
    elif strangers:
        warn(
            f"The model doesn't know {len(strangers)} of the given labels, such as "
            f"{strangers[0]!r}, so it can't judge them."
        )
