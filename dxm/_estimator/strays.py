"""Training rows and columns that are so large that they would drown all the others.

A *stray row* is far longer than the rest, as when a value is mistyped or stands for "unknown".
A *stray column* is in far larger units than the rest, as a file's size is among features.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dxm._data.labels import Labels
from dxm._data.matrices import in_layout, row_lengths, unit_rows
from dxm._estimator.hooks import MethodHooks
from dxm._estimator.parameters import name_of
from dxm._estimator.tags import has_tag
from dxm._estimator.training_set import TrainingSet
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import reduce_tasks

GAP = 20.0  # a stray is so many times as large as the largest of the rest
FEW_FEATURES = 8  # so few are mostly measurements, whose units differ anyway
GAP_AMONG_FEW = 100.0
MOST_COLUMNS = 4
DROWNING = 0.9  # the share of a row's squared length that stray columns take, on average
VOCABULARY = 100  # so many non-negative features are counts or activations, however uneven
NAMED_ROWS = 10


def without_strays(method: MethodHooks, data: TrainingSet) -> tuple[TrainingSet, list[str]]:
    """The rows to fit on, with their stray columns marked, and notes that name what was found."""
    if has_tag(type(method), "learns_nothing"):
        return data, []
    name = name_of(type(method))
    notes = []
    columns = {}
    kept = data.used.copy()
    surveys = reduce_tasks("find-strays", _survey, data.blocks(), small_results=True, quiet=True)
    for modality, survey in (surveys or {}).items():
        kinds = method.scalings_of(modality)
        is_counts = not survey["negative"] and data.widths[modality] >= VOCABULARY
        unharmed = {"root", "unit", "auto"} if is_counts else {"root", "unit"}
        rows, ratio = _stray_rows(np.concatenate(survey["lengths"]), data)
        if len(rows) and not (kinds and kinds <= unharmed):
            outcome = f"That may ruin the fit of {name}"
            if kinds:  # a user's method gets every row, since dxm can't know what it makes of one
                kept[rows] = False
                outcome = f"{name} was fitted without {'it' if len(rows) == 1 else 'them'}"
            notes.append(
                f"In {modality}, {_name_rows(rows, data)} {ratio:,.0f} times as long as any "
                f"other. {outcome}. Check the values."
            )
        found = _stray_columns(survey)
        if len(found):
            columns[modality] = found
        if len(found) and not (kinds and kinds <= {"auto", "standard"}):
            listed = ", ".join(map(str, found))
            noun, verb = ("column", "is") if len(found) == 1 else ("columns", "are")
            notes.append(
                f"In {modality}, {noun} {listed} (from 0) {verb} so large that {name} may see "
                f"little of the other features. Remove or rescale the {noun}."
            )
    return replace(data, used=kept, stray_columns=columns), notes


def _survey(labels: Labels, *slices: Slice) -> dict[str, dict[str, Any]]:
    found = {}
    for part in slices:
        rows = part.read()
        rows = in_layout(rows, not isinstance(rows, np.ndarray))
        lengths = row_lengths(rows)
        totals = rows.sum(axis=1)[lengths > 0]
        found[part.name] = {
            "lengths": [lengths],
            "negative": int(rows.min() < 0),
            "shares": (unit_rows(rows) ** 2).sum(axis=0),
            "totals": np.array([len(totals), totals.sum(), totals @ totals]),
        }
    return found


def _stray_rows(lengths: np.ndarray, data: TrainingSet) -> tuple[np.ndarray, float]:
    """Their numbers among all rows, and how many times as long as the longest other they are.

    Where the rest have a long tail, as documents' lengths do, the gap must exceed that too.
    """
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    falling = lengths[order]
    # One row in fifty, or the five captions of one image.
    most = min(max(len(order) // 50, 5), len(order) // 10)
    if most:
        gaps = falling[:most] / falling[1 : most + 1]
        tails = falling[1 : most + 1] / np.median(falling)
        for last in np.flatnonzero(gaps > np.maximum(GAP, tails))[::-1]:
            positions = np.sort(order[: last + 1])
            if not _make_up_a_class(positions, data):
                return np.flatnonzero(data.used)[positions], float(gaps[last])
    return np.empty(0, int), 1.0


def _make_up_a_class(positions: np.ndarray, data: TrainingSet) -> bool:
    """Length may be what tells a rare class from the others."""
    labels = data.labels
    counts = labels[positions].sizes
    are_several = len(np.unique(data.groups[positions])) > 2
    return bool(are_several and ((counts > 2) & (2 * counts > labels.sizes)).any())


def _stray_columns(survey: dict[str, Any]) -> np.ndarray:
    """They are judged on rows of unit length, so that no single row can make a column stray."""
    shares = survey["shares"]
    count, total, square = survey["totals"]
    is_histogram = count * square <= total**2 * (1 + 1e-6)
    if is_histogram or len(shares) < 3:
        return np.empty(0, int)
    order = np.argsort(-shares, kind="stable")
    gap = GAP if len(shares) >= FEW_FEATURES else GAP_AMONG_FEW
    most = np.clip(len(shares) // FEW_FEATURES, 1, MOST_COLUMNS)
    for n_columns in range(most, 0, -1):
        smallest, following = shares[order[n_columns - 1 : n_columns + 1]]
        is_apart = smallest > gap**2 * following > 0
        if is_apart and shares[order[:n_columns]].sum() > DROWNING * count:
            return np.sort(order[:n_columns])
    return np.empty(0, int)


def _name_rows(rows: np.ndarray, data: TrainingSet) -> str:
    """The subject of a sentence, and its verb."""
    shown = rows[:NAMED_ROWS]
    if data.ids is None:
        listed = ", ".join(map(str, shown)) + " (from 0)"
    else:
        listed = ", ".join(repr(str(one)) for one in data.ids[shown])
    if len(rows) == 1:
        return f"the training row {listed} is"
    more = f" and {len(rows) - len(shown)} more" if len(rows) > len(shown) else ""
    return f"the training rows {listed}{more} are at least"
