"""Choosing the linear part of a pair model on held-out rows: a CCA, the given space, or both."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations

import numpy as np
from scipy import linalg

from dxm._data.matrices import Matrix, row_lengths, unit_rows
from dxm._methods.moments import Moments, Projection, side_by_side
from dxm._methods.pairs.folds import Folds
from dxm._methods.pairs.space import Part, Points, blended
from dxm._methods.scaling import Scaling

MOST_COMPONENTS = 1024
PRINCIPAL_COMPONENTS = 4096  # over all modalities
RIDGES = 10.0 ** np.arange(-5, -0.4, 0.5)
COUNTS = (16, 32, 64, 128, 256, 512, 1024)
POWERS = (2.0, 1.0, 0.5)
GIVEN_SHARES = (1.0, 0.75, 0.5, 0.25, 0.0)
LEAST_KEPT_SHARE = 0.1
#: A given space is kept if it alone gains this much of what the best blend gains over chance.
KEPT_GAIN = 0.5
WIDEST_GIVEN = 4096
#: Of settings whose losses are this close, the simpler one is taken.
TOLERANCE = 0.005
SHARED = "The modalities share a space"


@dataclass(frozen=True)
class Canonical:
    """Each modality's directions, by falling correlation."""

    correlations: np.ndarray
    directions: dict[str, np.ndarray]

    def weights(self, count: int, power: float) -> np.ndarray:
        return (self.correlations[:count] / self.correlations[0]) ** power

    def weighted(self, count: int, power: float) -> dict[str, np.ndarray]:
        weights = self.weights(count, power)
        return {m: matrix[:, :count] * weights for m, matrix in self.directions.items()}


class RidgeCCA:
    """For the covariance of all modalities side by side, which it turns to their principal axes."""

    def __init__(self, covariance: np.ndarray, widths: dict[str, int]) -> None:
        places = side_by_side(widths)
        self._variances = {}
        self._axes = {}
        for m, place in places.items():
            variances, self._axes[m] = linalg.eigh(covariance[place, place], driver="evd")
            self._variances[m] = np.maximum(variances, 0)
        self._cross = {
            (m, n): self._axes[m].T @ covariance[places[m], places[n]] @ self._axes[n]
            for m, n in combinations(places, 2)
        }

    @classmethod
    def of_rows(cls, centred: Points) -> "RidgeCCA":
        rows = np.hstack(list(centred.values()))
        return cls(rows.T @ rows / len(rows), {m: x.shape[1] for m, x in centred.items()})

    def solve(self, ridge: float) -> Canonical:
        """``ridge`` is a share of each modality's total variance."""
        scales = {
            m: 1 / np.sqrt(variances + ridge * variances.sum() + 1e-12)
            for m, variances in self._variances.items()
        }
        cross = {
            (m, n): scales[m][:, None] * block * scales[n] for (m, n), block in self._cross.items()
        }
        if len(scales) == 2:
            correlations, vectors = _singular_pairs(*cross.values())
        else:
            correlations, vectors = _joint_directions(cross, {m: len(s) for m, s in scales.items()})
        directions = {
            m: self._axes[m] @ (scales[m][:, None] * part)
            for m, part in zip(scales, vectors, strict=True)
        }
        # A direction's sign is arbitrary, so its largest entry in the first modality is positive.
        first = next(iter(directions.values()))
        largest = first[np.abs(first).argmax(axis=0), np.arange(len(correlations))]
        signs = np.where(largest < 0, -1.0, 1.0)
        return Canonical(correlations, {m: matrix * signs for m, matrix in directions.items()})


def _leading(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues that stand out of the rounding noise, falling, and their vectors."""
    values, vectors = linalg.eigh(matrix, driver="evd")
    count = int(np.clip(np.count_nonzero(values > 1e-8 * values[-1]), 1, MOST_COMPONENTS))
    return np.maximum(values[::-1][:count], 1e-100), vectors[:, ::-1][:, :count]


def _singular_pairs(cross: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """By way of the smaller Gram matrix, which takes a fraction of an SVD's time."""
    if cross.shape[0] < cross.shape[1]:
        values, vectors = _singular_pairs(cross.T)
        return values, vectors[::-1]
    squares, right = _leading(cross.T @ cross)
    values = np.sqrt(squares)
    return values, [cross @ right / values, right]


def _joint_directions(
    cross: dict[tuple[str, str], np.ndarray], widths: dict[str, int]
) -> tuple[np.ndarray, list[np.ndarray]]:
    places = side_by_side(widths)
    upper = np.zeros((sum(widths.values()),) * 2)
    for (m, n), block in cross.items():
        upper[places[m], places[n]] = block
    values, vectors = _leading(upper + upper.T)
    return values, [vectors[place] for place in places.values()]


@dataclass(frozen=True)
class LinearPart:
    parts: list[Part]
    #: For each fold, the points of all sampled rows from a model that didn't see that fold.
    points: list[Points]
    facts: dict[str, str]
    #: If the first part is a given space that queries may fall back on: each modality's mean row,
    #: on the scale of that part's points.
    centres: Points | None = None


def choose_linear(
    moments: Moments, rows: dict[str, Matrix], folds: Folds, keeps_given: bool
) -> LinearPart:
    """``moments`` are of all training pairs, and ``rows`` are a sample of them."""
    learned = _choose_cca(moments, rows, folds)
    widths = {matrix.shape[1] for matrix in rows.values()}
    if len(widths) > 1 or max(widths) > WIDEST_GIVEN:
        return learned
    given = _given_space(rows)
    blends = [_blend(given, learned, share) for share in GIVEN_SHARES]
    losses = [folds.loss(folds.closeness(blend.points)) for blend in blends]
    chance = folds.chance_loss()
    if losses[0] > chance - 0.25:  # equal widths are a coincidence
        return learned
    best = _first_of_the_best(losses)
    if not keeps_given or chance - losses[0] < KEPT_GAIN * (chance - losses[best]):
        return blends[best]
    kept = _blend(given, learned, max(GIVEN_SHARES[best], LEAST_KEPT_SHARE))
    part = kept.parts[0]
    assert part.lengths is not None
    centres = {
        m: np.sqrt(part.share) * part.projections[m].centre / length
        for m, length in part.lengths.items()
    }
    return replace(kept, centres=centres)


def _first_of_the_best(losses: list[float]) -> int:
    return int(np.argmax(np.array(losses) <= min(losses) + TOLERANCE))


def _given_space(rows: dict[str, Matrix]) -> LinearPart:
    """The features as they are, each modality about its own centre.

    That closes the gap between the modalities, and puts unrelated rows near a cosine of zero.
    Without it, a power of the cosine would magnify how unrelated they are. All of a modality's
    points are scaled alike, so that the rows' own cosine can be had back from them.
    """
    projections, lengths = {}, {}
    for m, matrix in rows.items():
        zeros = np.zeros(matrix.shape[1])
        to_unit = Scaling("unit", zeros, np.ones_like(zeros))
        projections[m] = Projection(to_unit, to_unit(matrix).mean(axis=0))
        lengths[m] = max(float(row_lengths(projections[m](matrix)).mean()), 1e-9)
    part = Part(1.0, projections, lengths)
    return LinearPart([part], [{m: part(matrix, m) for m, matrix in rows.items()}], {})


def _blend(given: LinearPart, learned: LinearPart, share: float) -> LinearPart:
    [as_given] = given.points
    if share == 0:
        return learned
    words = f"yes, their centred cosine makes up {share:.0%} of the pair score"
    if share == 1:
        return LinearPart(given.parts, [as_given] * len(learned.points), {SHARED: words})
    parts = [replace(given.parts[0], share=share), replace(learned.parts[0], share=1 - share)]
    points = [
        {m: blended([(share, as_given[m]), (1 - share, of_fold[m])]) for m in as_given}
        for of_fold in learned.points
    ]
    return LinearPart(parts, points, learned.facts | {SHARED: words})


def _choose_cca(moments: Moments, rows: dict[str, Matrix], folds: Folds) -> LinearPart:
    views, covariance = _reduced(moments)
    widths = {m: view.width for m, view in views.items()}
    reduced = {m: views[m](matrix) for m, matrix in rows.items()}
    without_fold = []
    for held in folds.held:
        joined = np.hstack([matrix[held] for matrix in reduced.values()])
        without_fold.append(RidgeCCA(covariance - joined.T @ joined / moments.count, widths))

    @cache
    def trial(place: int) -> _Trial:
        return _Trial([cca.solve(RIDGES[place]) for cca in without_fold], reduced, folds)

    # The loss has one valley along the ridges, so a walk from a usual one finds its floor.
    place = int(np.abs(np.log(RIDGES * max(widths.values()))).argmin())
    for step in (-1, 1):
        while 0 <= place + step < len(RIDGES) and trial(place + step).loss < trial(place).loss:
            place += step
    best = trial(place)
    matrices = RidgeCCA(covariance, widths).solve(RIDGES[place]).weighted(best.count, best.power)
    part = Part(1.0, {m: views[m].then(matrix) for m, matrix in matrices.items()})
    size = next(iter(matrices.values())).shape[1]
    words = f"CCA with {size} components, ridge {RIDGES[place]:.2g} and power {best.power:g}"
    return LinearPart([part], best.points(reduced), {SHARED: "no", "Pair model": words})


class _Trial:
    """One ridge, with the number of components and their weighting that suit it."""

    def __init__(self, by_fold: list[Canonical], rows: Points, folds: Folds) -> None:
        self._by_fold = by_fold
        held = [
            {m: rows[m][fold] @ canonical.directions[m] for m in rows}
            for canonical, fold in zip(by_fold, folds.held, strict=True)
        ]

        @cache
        def loss(count: int, power: float) -> float:
            points = []
            for canonical, variates in zip(by_fold, held, strict=True):
                weights = canonical.weights(count, power)
                points.append({m: unit_rows(x[:, :count] * weights) for m, x in variates.items()})
            return folds.loss(folds.closeness_of_held(points))

        most = max(len(canonical.correlations) for canonical in by_fold)
        counts = sorted({min(count, most) for count in COUNTS})
        of_powers = [loss(most, power) for power in POWERS]
        self.power = POWERS[_first_of_the_best(of_powers)]
        of_counts = [loss(count, self.power) for count in counts]
        self.count = counts[_first_of_the_best(of_counts)]
        self.loss = round(min(of_counts), 9)

    def points(self, rows: Points) -> list[Points]:
        matrices = [canonical.weighted(self.count, self.power) for canonical in self._by_fold]
        return [{m: unit_rows(rows[m] @ of_fold[m]) for m in rows} for of_fold in matrices]


def _reduced(moments: Moments) -> tuple[dict[str, Projection], np.ndarray]:
    """Very wide modalities keep only their leading principal components."""
    most = max(PRINCIPAL_COMPONENTS // len(moments.views), 256)
    if all(view.width <= most for view in moments.views.values()):
        return moments.views, moments.covariance
    bases = {}
    for m, view in moments.views.items():
        top = [max(view.width - most, 0), view.width - 1]
        _, bases[m] = linalg.eigh(moments[m, m], subset_by_index=top)
    return {m: moments.views[m].then(basis) for m, basis in bases.items()}, moments.among(bases)
