"""Signs that a score matrix of the right shape lies the wrong way, judged on a sample of it."""

import numpy as np
from scipy import stats

from dxm._data.groups import DistinctRows
from dxm._errors import InputError
from dxm._io.scores.axes import Axis
from dxm._io.scores.matrix import ScoreMatrix
from dxm._store.arrays import rows_per_chunk

SAMPLED = 256
#: Of a row's spread. Half precision, in batches of other sizes, stays far below this.
REPEAT_TOLERANCE = 0.05
LEVEL = 0.01


def _sample(count: int, width: int) -> np.ndarray:
    size = min(SAMPLED, max(rows_per_chunk(width), 16))
    return np.sort(np.random.default_rng(0).permutation(count)[:size])


def require_equal_repeats(matrix: ScoreMatrix, queries: Axis, items: Axis) -> None:
    """An image that is listed once for each caption must have the same scores each time."""
    width = matrix.variable.shape[1]
    again, first = matrix.rows.repeats
    if len(again):
        chosen = _sample(len(again), width)
        columns = matrix.columns.positions
        both = [matrix.stored(rows[chosen])[:, columns] for rows in (again, first)]
        _require_equal(matrix, queries, *both)
    again, first = matrix.columns.repeats
    if len(again):
        positions = matrix.rows.positions
        values = matrix.stored(positions[_sample(len(positions), width)])
        _require_equal(matrix, items, values[:, again], values[:, first])


def _require_equal(matrix: ScoreMatrix, axis: Axis, again: np.ndarray, first: np.ndarray) -> None:
    usable = np.isfinite(again) & np.isfinite(first)
    again, first = again[usable], first[usable]
    if not len(first):
        return
    low, high = np.percentile(first, [10, 90])
    allowed = REPEAT_TOLERANCE * (high - low) + 1e-6 * np.abs(first)
    if np.mean(np.abs(again - first) > allowed) > 0.1:
        raise InputError(
            f"{matrix.variable} gives different scores to rows of {axis.split._name} that have one "
            f"and the same {axis.modality}, so it is transposed or in another order. Change "
            f"--transpose or swap --from and --to, or list only {axis}."
        )


def notes_on(matrix: ScoreMatrix, queries: Axis, items: Axis) -> list[str]:
    notes = []
    n_rows, n_columns = matrix.variable.shape
    has_repeats = len(matrix.rows.repeats[0]) or len(matrix.columns.repeats[0])
    if n_rows == n_columns and not has_repeats:
        notes.append(
            f"{matrix.variable} is square, so its shape can't show its orientation. It was read as "
            f"{queries.modality} queries against {items.modality} items. Check --transpose."
        )
    chosen = _sample(len(queries.distinct), n_columns)
    places = stats.rankdata(matrix.levels(chosen), axis=1) - (len(items.distinct) + 1) / 2
    kinds = _relevant(queries.distinct, items.distinct, chosen, queries.split is items.split)
    chances = [_chance_of_luck(places, relevant) for relevant in kinds if relevant.any()]
    if chances and min(chances) > LEVEL:
        notes.append(_no_better(matrix, is_worse=max(chances) > 1 - LEVEL / 10))
    return notes


def _relevant(
    queries: DistinctRows, items: DistinctRows, chosen: np.ndarray, paired: bool
) -> list[np.ndarray]:
    """By class, and by pair."""
    by_class = (queries.labels.matrix[chosen] @ items.labels.matrix.T).toarray() > 0
    return [by_class, queries.groups[chosen, None] == items.groups] if paired else [by_class]


def _chance_of_luck(places: np.ndarray, relevant: np.ndarray) -> float:
    """Roughly, the probability that random orders rank the relevant items at least as well."""
    n_items = places.shape[1]
    counts = relevant.sum(axis=1)
    # The variance of a sum that is drawn without replacement.
    variances = places.var(axis=1) * counts * (n_items - counts) / max(n_items - 1, 1)
    if not variances.any():
        return 0.5
    return float(stats.norm.sf(places[relevant].sum() / np.sqrt(variances.sum())))


def _no_better(matrix: ScoreMatrix, is_worse: bool) -> str:
    if not is_worse:
        return (
            f"{matrix.variable} ranks relevant items no better than chance. Check that its rows "
            "and columns are in the order of the split's ids."
        )
    remedy = "If it holds distances, pass --distances"
    if matrix.are_distances:
        remedy = "If higher is closer in it, drop --distances"
    return f"{matrix.variable} ranks relevant items worse than chance. {remedy}."
