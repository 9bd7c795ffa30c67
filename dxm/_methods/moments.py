"""Second moments of features and labels, summed over blocks, and linear maps that rest on them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import linalg, sparse

from dxm._data.labels import Labels
from dxm._data.matrices import SPARSE_BELOW, Matrix, dense, divide_rows, entries, in_blocks
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import reduce_tasks, run_task
from dxm._solvers.multiview import RANK_TOLERANCE
from dxm._store.trees import StoredTree, record

LABELS = "labels"  # no modality has this name
WIDEST = 4096  # beyond it, features are projected on the span of a sample of rows
SPAN_ROWS = 2048
SPAN_VALUES = 1 << 25
SQUARE_COPIES = 8  # of the covariance, at the peak of an eigenproblem


@record("projection")
@dataclass(frozen=True)
class Projection:
    """Scale rows, subtract a centre, and multiply by a matrix if there is one."""

    scaling: Scaling
    centre: np.ndarray
    matrix: np.ndarray | None = None
    #: For wide sparse rows, the matrix is ``basis @ matrix``, and no row is ever made dense.
    basis: sparse.csr_array | None = None

    @property
    def width(self) -> int:
        """Of the projected rows."""
        return len(self.centre) if self.matrix is None else self.matrix.shape[1]

    def __call__(self, rows: Matrix) -> np.ndarray:
        if self.basis is None:
            return in_blocks(self._of_dense, rows)
        part, factors, offset = self.scaling.in_parts(rows)
        shifts = np.outer(factors, offset @ self.basis) + self.centre @ self.basis
        return (dense(part @ self.basis) - shifts) @ self.matrix

    def _of_dense(self, rows: Matrix) -> np.ndarray:
        rows = self.scaling(rows) - self.centre
        return rows if self.matrix is None else rows @ self.matrix

    def centred_on(self, point: np.ndarray) -> "Projection":
        """With this projected point as the origin. The matrix must have orthonormal columns."""
        if self.matrix is not None:
            point = self.matrix @ point
        if self.basis is not None:
            point = self.basis @ point
        return replace(self, centre=self.centre + point)

    def then(self, matrix: np.ndarray) -> "Projection":
        return replace(self, matrix=matrix if self.matrix is None else self.matrix @ matrix)


def side_by_side(widths: Mapping[str, int]) -> dict[str, slice]:
    """Where blocks of these widths lie when they are joined."""
    bounds = pairwise(np.cumsum([0, *widths.values()]))
    return {name: slice(*ends) for name, ends in zip(widths, bounds, strict=True)}


def label_shares(labels: Labels) -> sparse.csr_array:
    """One-hot rows; a row with k labels has 1/k for each."""
    return divide_rows(labels.matrix.astype(float), labels.counts)


@record("moments")
@dataclass(frozen=True)
class Moments:
    """The covariance of all modalities side by side, and with the labels."""

    count: int
    covariance: np.ndarray
    #: From raw rows to the centred coordinates that the covariance is in.
    views: dict[str, Projection]
    with_labels: np.ndarray
    label_means: np.ndarray
    #: The mean product of the labels. It is sparse, since there may be thousands of classes.
    label_products: sparse.csr_array

    @cached_property
    def places(self) -> dict[str, slice]:
        return _places(self.views)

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


def view_widths(data: TrainingSet) -> dict[str, int]:
    """The most coordinates that ``fit_moments`` gives each modality."""
    return {m: w if w <= WIDEST else min(_span_rows(w), len(data)) for m, w in data.widths.items()}


def memory(data: TrainingSet) -> int:
    """Bytes for the moments, an eigenproblem on them, and the bases of wide modalities."""
    n_features = sum(view_widths(data).values())
    values = n_features * (SQUARE_COPIES * n_features + 6 * len(data.all_labels.classes))
    for modality, width in data.widths.items():
        if width > WIDEST or len(data) <= width // 2:
            row_values = data.row_values[modality]
            is_sparse = width > WIDEST and row_values < SPARSE_BELOW * width
            row_copies = 10 * row_values if is_sparse else 3 * width
            values += int(min(len(data), _span_rows(width)) * row_copies)
    return 8 * values


def memory_for_classes(data: TrainingSet) -> int:
    """Further bytes for an eigenproblem that has a row for each class."""
    n_classes = len(data.all_labels.classes)
    return 8 * 12 * n_classes * (n_classes + sum(view_widths(data).values()))


def fit_moments(
    data: TrainingSet, scalings: dict[str, Scaling], seed: int, *, keep_features: bool = False
) -> Moments:
    """One pass over the rows."""
    views = _views(data, scalings, seed, keep_features)
    finish = partial(_moments, len(data), views)
    return reduce_tasks("moments", _sums, data.blocks(), shared=(views,), finish=finish)


def store_moments(
    data: TrainingSet, scalings: dict[str, Scaling], seed: int, out: StoredTree
) -> StoredTree:
    """As ``fit_moments``, for tasks to load: the client never holds them."""
    if not out.exists():
        views = _views(data, scalings, seed, keep_features=False)
        finish = partial(_store, out, len(data), views)
        reduce_tasks("moments", _sums, data.blocks(), shared=(views,), finish=finish)
    return out


def _views(
    data: TrainingSet, scalings: dict[str, Scaling], seed: int, keep_features: bool
) -> dict[str, Projection]:
    """The coordinates that each modality is summed in.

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
            sample = data.sample(_span_rows(width), seed)
            view = run_task(f"span-{modality}", _span, view, *sample.slices(modality))
        views[modality] = view
    return views


def _places(views: dict[str, Projection]) -> dict[str, slice]:
    return side_by_side({name: view.width for name, view in views.items()})


def _moments(count: int, views: dict[str, Projection], sums: dict[str, Any]) -> Moments:
    mean = sums["values"] / count
    centred = {m: views[m].centred_on(mean[place]) for m, place in _places(views).items()}
    covariance = sums["products"] / count - np.outer(mean, mean)
    label_means = sums["labels"] / count
    with_labels = sums["with_labels"] / count - np.outer(mean, label_means)
    label_products = sums["label_products"] / count
    return Moments(count, covariance, centred, with_labels, label_means, label_products)


def _store(out: StoredTree, count: int, views: dict[str, Projection], sums: dict[str, Any]) -> None:
    out.save(_moments(count, views, sums))


def _span_rows(width: int) -> int:
    return min(SPAN_ROWS, max(SPAN_VALUES // width, 2))


def _span(view: Projection, *slices: Slice) -> Projection:
    """The view, followed by an orthonormal basis of these rows."""
    [raw] = read_by_modality(*slices).values()
    n_rows, width = raw.shape
    if width > WIDEST and np.count_nonzero(entries(raw)) < SPARSE_BELOW * n_rows * width:
        return _sparse_span(view, raw)
    rows = view(raw)
    _, vectors = _principal(rows @ rows.T)
    directions = (vectors.T @ rows).T  # in Fortran's order, so that QR needs no copy
    basis, _ = linalg.qr(directions, overwrite_a=True, mode="economic", check_finite=False)
    del rows
    return view.then(np.ascontiguousarray(basis))


def _sparse_span(view: Projection, raw: Matrix) -> Projection:
    """The viewed rows are combinations of their sparse parts, the offset and the centre."""
    part, factors, offset = view.scaling.in_parts(raw)
    basis = sparse.vstack([part, sparse.csr_array([offset, view.centre])]).T.tocsr()
    combinations = np.vstack([np.eye(len(factors)), -factors, -np.ones_like(factors)])
    products = replace(view, basis=basis, matrix=combinations)
    values, vectors = _principal(products(raw))
    return products.then(vectors / np.sqrt(values))


def _principal(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(gram)
    kept = values > RANK_TOLERANCE * values[-1]
    return values[kept], vectors[:, kept]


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
