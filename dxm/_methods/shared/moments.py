"""Second moments of features and labels, summed over blocks, and linear maps that rest on them."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, divide_rows
from dxm._methods.shared.scaling import Scaling
from dxm._models.training_set import TrainingSet, read_by_modality
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import add_up, map_tasks, run_task
from dxm._solvers.multiview import RANK_TOLERANCE
from dxm._store.trees import record

LABELS = "labels"  # no modality has this name
WIDEST = 4096  # beyond it, features are projected on the span of a sample of rows
SPAN_ROWS = 2048
SPAN_VALUES = 1 << 25


@record("projection")
@dataclass(frozen=True)
class Projection:
    """Scale rows, subtract a centre, and multiply by a matrix if there is one."""

    scaling: Scaling
    centre: np.ndarray
    matrix: np.ndarray | None = None

    @property
    def width(self) -> int:
        """Of the projected rows."""
        return len(self.centre) if self.matrix is None else self.matrix.shape[1]

    def __call__(self, rows: Matrix) -> np.ndarray:
        rows = self.scaling(rows) - self.centre
        return rows if self.matrix is None else rows @ self.matrix

    def then(self, matrix: np.ndarray) -> "Projection":
        return replace(self, matrix=matrix if self.matrix is None else self.matrix @ matrix)


def side_by_side(widths: list[int]) -> list[slice]:
    """Where blocks of these widths lie when they are joined."""
    edges = np.cumsum([0, *widths])
    return [slice(start, stop) for start, stop in pairwise(edges)]


def label_shares(labels: Labels) -> sparse.csr_array:
    """One-hot rows; a row with k labels has 1/k for each."""
    return divide_rows(labels.matrix.astype(float), labels.counts)


@dataclass(frozen=True)
class Moments:
    """The covariance of all modalities side by side, and with the labels."""

    count: int
    covariance: np.ndarray
    places: dict[str, slice]
    #: From raw rows to the centred coordinates that the covariance is in.
    views: dict[str, Projection]
    with_labels: np.ndarray
    label_means: np.ndarray
    #: The mean product of the labels. It is sparse, since there may be thousands of classes.
    label_products: sparse.csr_array

    def __getitem__(self, names: tuple[str, str]) -> np.ndarray:
        first, second = names
        if first == second == LABELS:
            return self.label_products.toarray() - np.outer(self.label_means, self.label_means)
        if first == LABELS:
            return self.with_labels[self.places[second]].T
        if second == LABELS:
            return self.with_labels[self.places[first]]
        return self.covariance[self.places[first], self.places[second]]

    def among(self, bases: dict[str, np.ndarray]) -> np.ndarray:
        """The covariance of some views, each in the coordinates of its basis."""
        return np.block(
            [
                [left.T @ self[m, n] @ right for n, right in bases.items()]
                for m, left in bases.items()
            ]
        )


def memory(data: TrainingSet) -> int:
    widths = data.widths.values()
    n_features = sum(width if width <= WIDEST else SPAN_ROWS for width in widths)
    n_classes = len(data.all_labels.classes)
    spans = sum(min(width * min(len(data), SPAN_ROWS), SPAN_VALUES) for width in widths)
    return 8 * (4 * n_features * (n_features + n_classes) + 3 * spans)


def fit_moments(
    data: TrainingSet, scalings: dict[str, Scaling], seed: int, *, keep_features: bool = False
) -> Moments:
    """One pass over the rows.

    A modality with more features than rows is first turned into the span of its rows, which loses
    nothing, unless a method must ``keep_features`` apart.
    """
    views = {}
    for modality, scaling in scalings.items():
        # Raw values are shifted at once: a large offset would cancel in their squares.
        centre = scaling.mean if scaling.kind == "none" else np.zeros_like(scaling.mean)
        view = Projection(scaling, centre)
        width = data.widths[modality]
        few_rows = len(data) <= min(width // 2, SPAN_ROWS)
        if width > WIDEST or (few_rows and not keep_features):
            n_rows = min(SPAN_ROWS, max(SPAN_VALUES // width, 2))
            sample = data.sample(n_rows, seed)
            basis = run_task(f"span-{modality}", _span, view, *sample.slices(modality))
            view = view.then(basis)
        views[modality] = view

    sums = add_up(map_tasks("moments", _sums, data.blocks(), shared=(views,), small_results=False))
    mean = sums["values"] / len(data)
    widths = {modality: view.width for modality, view in views.items()}
    places = dict(zip(widths, side_by_side(list(widths.values())), strict=True))

    for modality, view in views.items():
        shift = mean[places[modality]]
        if view.matrix is not None:
            shift = view.matrix @ shift  # the centre is subtracted before the matrix applies
        views[modality] = replace(view, centre=view.centre + shift)
    covariance = sums["products"] / len(data) - np.outer(mean, mean)
    label_means = sums["labels"] / len(data)
    with_labels = sums["with_labels"] / len(data) - np.outer(mean, label_means)
    label_products = sums["label_products"] / len(data)
    return Moments(len(data), covariance, places, views, with_labels, label_means, label_products)


def _span(view: Projection, *slices: Slice) -> np.ndarray:
    [raw] = read_by_modality(*slices).values()
    rows = view(raw)
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > RANK_TOLERANCE * values[-1]
    return np.linalg.qr(rows.T @ vectors[:, kept]).Q


def _sums(views: dict[str, Projection], labels: Labels, *slices: Slice) -> dict[str, Any]:
    rows = np.hstack([views[part.name](part.read()) for part in slices])
    shares = label_shares(labels)
    return {
        "values": rows.sum(axis=0),
        "products": rows.T @ rows,
        "labels": shares.sum(axis=0),
        "with_labels": (shares.T @ rows).T,
        "label_products": shares.T @ shares,
    }
