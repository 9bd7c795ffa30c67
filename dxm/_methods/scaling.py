"""Bringing a modality's features to a common footing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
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
from dxm._estimator.strays import VOCABULARY
from dxm._estimator.training_set import Profile, TrainingSet
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import reduce_tasks
from dxm._store.trees import record

WORDS = {
    "root": "square roots of each row's shares, centred, scaled to unit length",
    "standard": "standardised by feature, scaled to unit length",
    "centre": "centred, scaled to unit length",
    "unit": "scaled to unit length",
    "none": "as given",
}
PREPROCESS = rules.per_modality(rules.one_of("auto", *WORDS))
SUBTRACTED_COLUMNS = 16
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
    #: If some columns would drown the others, what each column is first multiplied by.
    weights: np.ndarray | None = None

    def weighted(self, rows: Matrix) -> Matrix:
        return _weighted(rows, self.weights)

    def __call__(self, rows: Matrix) -> np.ndarray:
        rows = self.weighted(in_layout(rows, False))
        if self.kind == "none":
            return rows
        # An empty row says nothing; centring it would make it the opposite of the average.
        filled = row_lengths(rows)[:, None] > 0
        if self.kind == "root":
            rows = root_shares(rows)
        return unit_rows(np.where(filled, (rows - self.mean) / self.spread, 0.0))

    def in_parts(self, rows: Matrix) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
        """The scaled rows as ``part − outer(factors, offset)``, of which ``part`` stays sparse."""
        rows = self.weighted(in_layout(rows, True))
        if self.kind == "none":
            return rows, np.zeros(rows.shape[0]), np.zeros(rows.shape[1])
        filled = row_lengths(rows) > 0
        if self.kind == "root":
            rows = root_shares(rows)
        offset = self.mean / self.spread
        # The largest means are subtracted at once, since they would cancel in the squares.
        largest = np.zeros_like(offset)
        columns = np.argsort(-np.abs(offset), kind="stable")[:SUBTRACTED_COLUMNS]
        largest[columns] = offset[columns]
        offset = offset - largest
        shifts = sparse.csr_array(filled[:, None] * 1.0) @ sparse.csr_array(largest[None])
        rows = _weighted(rows, 1 / self.spread) - shifts
        squares = row_lengths(rows) ** 2 - 2 * (rows @ offset) + offset @ offset
        lengths = np.sqrt(np.where(filled & (squares > 0), squares, np.inf))
        return divide_rows(rows, lengths), 1 / lengths, offset


def _weighted(rows: Matrix, weights: np.ndarray | None) -> Matrix:
    if weights is None:
        return rows
    return sparse.csr_array(rows * weights) if sparse.issparse(rows) else rows * weights


def _sums(
    weights: dict[str, np.ndarray], labels: Labels, *slices: Slice
) -> dict[str, dict[str, Any]]:
    sums = {}
    for part in slices:
        rows = part.read()
        rows = _weighted(in_layout(rows, sparse.issparse(rows)), weights.get(part.name))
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
    """Each modality's scaling, of the kind that is asked for, from one pass over the rows.

    Where the kind is left to dxm and wouldn't even them out, stray columns are brought to the
    size of the others, which takes a second pass.
    """

    def fitted(weights: dict[str, np.ndarray]) -> tuple[dict[str, Any], dict[str, Scaling]]:
        tasks = [(weights, *block) for block in data.blocks()]
        sums = reduce_tasks("scale", _sums, tasks, small_results=True, quiet=True)
        scalings = {m: _scaling(kind_of(m), sums[m], profiles[m].non_negative) for m in sums}
        return sums, {m: replace(one, weights=weights.get(m)) for m, one in scalings.items()}

    sums, scalings = fitted({})
    weights = {
        m: _levelling(sums[m]["squares"], data.stray_columns[m])
        for m, scaling in scalings.items()
        if m in data.stray_columns and kind_of(m) in ("auto", "rare") and scaling.kind != "standard"
    }
    return fitted(weights)[1] if weights else scalings


def _levelling(squares: np.ndarray, strays: np.ndarray) -> np.ndarray:
    """Factors that give the stray columns the median size of the others."""
    others = np.delete(squares, strays)
    weights = np.ones(len(squares))
    if others.any():  # in a fold, they may all be empty
        usual = np.median(others[others > 0])
        weights[strays] = np.sqrt(usual / np.maximum(squares[strays], usual))
    return weights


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
    return " ".join(f"{m}: {levelled(one)}{WORDS[one.kind]}." for m, one in scalings.items())


def levelled(scaling: Scaling) -> str:
    """The start of a description, which names the stray columns if there are any."""
    if scaling.weights is None:
        return ""
    listed = ", ".join(f"column {number}" for number in np.flatnonzero(scaling.weights < 1))
    return f"{listed} (from 0) shrunk to the size of the others, then "
