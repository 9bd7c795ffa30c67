"""Ridge CCA, in a form that makes trying several ridges cheap."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import linalg

from dxm._methods.moments import side_by_side
from dxm._methods.pairs.space import Points

MOST_COMPONENTS = 1024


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
        places = dict(zip(widths, side_by_side(list(widths.values())), strict=True))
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
    places = dict(zip(widths, side_by_side(list(widths.values())), strict=True))
    upper = np.zeros((sum(widths.values()),) * 2)
    for (m, n), block in cross.items():
        upper[places[m], places[n]] = block
    values, vectors = _leading(upper + upper.T)
    return values, [vectors[place] for place in places.values()]
