"""Bringing a modality's features to a common footing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._data.matrices import (
    Matrix,
    dense,
    divide_rows,
    entries,
    in_layout,
    row_lengths,
    unit_rows,
)
from dxm._models.training_set import Profile, TrainingSet
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import add_up, map_tasks
from dxm._store.trees import record

WORDS = {
    "root": "square roots of each row's shares, centred, scaled to unit length",
    "standard": "standardised by feature, scaled to unit length",
    "centre": "centred, scaled to unit length",
    "unit": "scaled to unit length",
    "none": "as given",
}
PREPROCESS = rules.per_modality(rules.one_of("auto", *WORDS))
VOCABULARY = 100  # so many non-negative features are counts or activations, however uneven
UNEVEN = 8.0  # a feature this many times as spread out as the median one has other units


def root_shares(rows: Matrix) -> Matrix:
    """Hellinger's map. It keeps signs, so a stray negative value in a query does no harm."""
    shares = divide_rows(rows, abs(rows).sum(axis=1))
    values = entries(shares)
    np.copysign(np.sqrt(np.abs(values)), values, out=values)
    return shares


@record("scaling")
@dataclass(frozen=True)
class Scaling:
    kind: str
    mean: np.ndarray
    spread: np.ndarray

    def __call__(self, rows: Matrix) -> np.ndarray:
        rows = in_layout(rows, False)
        if self.kind == "none":
            return rows
        # An empty row says nothing; centring it would make it the opposite of the average.
        filled = row_lengths(rows)[:, None] > 0
        if self.kind == "root":
            rows = root_shares(rows)
        return unit_rows(np.where(filled, (rows - self.mean) / self.spread, 0.0))


def _sums(labels: Labels, *slices: Slice) -> dict[str, dict[str, Any]]:
    sums = {}
    for part in slices:
        rows = part.read()
        rows = in_layout(rows, sparse.issparse(rows))
        rows = rows[row_lengths(rows) > 0]
        totals = rows.sum(axis=1)
        sums[part.name] = {
            "rows": rows.shape[0],
            "filled": np.count_nonzero(entries(rows)),
            "filled_by_feature": (rows != 0).sum(axis=0),
            "values": rows.sum(axis=0),
            "squares": (rows * rows).sum(axis=0),
            "roots": dense(root_shares(rows).sum(axis=0)),
            "totals": np.array([totals.sum(), totals @ totals]),
        }
    return sums


def _choose(sums: dict[str, Any], spread: np.ndarray, non_negative: bool) -> str:
    total, square = sums["totals"] / sums["rows"]
    same_sums = square <= total**2 * (1 + 1e-6) and len(spread) > 1
    if non_negative and (same_sums or len(spread) >= VOCABULARY):
        return "root"
    mostly_filled = sums["filled"] > 0.5 * sums["rows"] * len(spread)
    if len(spread) < 3 or (mostly_filled and spread.max() > UNEVEN * np.median(spread)):
        return "standard"
    return "root" if non_negative else "centre"


def fit_scalings(
    data: TrainingSet, profiles: dict[str, Profile], kind_of: Callable[[str], str]
) -> dict[str, Scaling]:
    """Each modality's scaling, of the kind that is asked for, from one pass over the rows."""
    sums = add_up(map_tasks("scale", _sums, data.blocks(), quiet=True))
    return {m: _scaling(kind_of(m), sums[m], profiles[m].non_negative) for m in sums}


def _scaling(kind: str, sums: dict[str, Any], non_negative: bool) -> Scaling:
    mean = sums["values"] / sums["rows"]
    spread = np.sqrt(np.maximum(sums["squares"] / sums["rows"] - mean**2, 0))
    if kind == "auto":
        kind = _choose(sums, spread, non_negative)

    ones = np.ones_like(spread)
    if kind == "rare":  # a rare word says more about its text than a common one
        rarity = 1 + np.log((1 + sums["rows"]) / (1 + sums["filled_by_feature"]))
        return Scaling("root", sums["roots"] / sums["rows"], 1 / rarity)
    if kind == "root":
        return Scaling(kind, sums["roots"] / sums["rows"], ones)
    if kind == "unit":
        return Scaling(kind, np.zeros_like(mean), ones)
    if kind == "standard":
        varies = spread > 1e-7 * np.abs(mean)
        # A constant feature has no unit. Any finite one would make scores depend on the scale.
        unit = np.inf if varies.any() else 1.0
        return Scaling(kind, mean, np.where(varies, spread, unit))
    return Scaling(kind, mean, ones)


def in_words(scalings: dict[str, Scaling]) -> str:
    return " ".join(f"{name}: {WORDS[scaling.kind]}." for name, scaling in scalings.items())
