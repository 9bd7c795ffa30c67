"""Feature maps whose inner products approximate a kernel that suits the data."""

from dataclasses import dataclass, replace

import numpy as np

from dxm._data.matrices import Matrix, divide_rows, in_blocks, in_layout, row_lengths, unit_rows
from dxm._estimator.training_set import Profile
from dxm._methods.scaling import Scaling, root_shares
from dxm._solvers.chi_square import chi_square
from dxm._store.trees import record

KERNELS = {
    "chi2": "χ² kernel on each row's shares, centred",
    "rbf": "Gaussian kernel on centred unit rows, centred",
    "cosine": "cosine of square roots, kept sparse",
}
SHARPNESS = {"chi2": 3.0, "rbf": 1.5, "cosine": 0.0}  # over the mean distance


def choose_kernel(profile: Profile, scaling: Scaling) -> str:
    if profile.sparse:
        return "cosine"
    return "chi2" if scaling.kind == "root" else "rbf"


@record("kernel_map")
@dataclass(frozen=True)
class KernelMap:
    """Nyström's map for exp(−rate·distance), centred on the landmarks and of unit length."""

    kernel: str
    scaling: Scaling
    landmarks: np.ndarray | None = None
    rate: float = 0.0
    centre: np.ndarray | None = None
    whitening: np.ndarray | None = None

    @classmethod
    def fit(cls, kernel: str, scaling: Scaling, gamma: float, sample: Matrix) -> "KernelMap":
        blank = cls(kernel, scaling)
        if kernel == "cosine":
            return blank
        landmarks = in_blocks(blank._prepared, sample)
        distances = replace(blank, landmarks=landmarks)._distances(landmarks)
        filled = row_lengths(sample) > 0  # empty rows would pull the centre towards nothing
        if filled.any():
            landmarks = landmarks[filled]
            distances = distances[np.ix_(filled, filled)]
        rate = gamma * SHARPNESS[kernel] / max(distances.mean(), 1e-12)
        similarities = np.exp(-rate * distances)
        values, vectors = np.linalg.eigh(similarities)
        # The ridge tames weak directions; a cut-off would make the map jump with rounding noise.
        roots = np.sqrt(np.maximum(values, 0) + 1e-6 * values[-1])
        whitening = (vectors / roots) @ vectors.T
        centre = similarities.mean(axis=0)
        return cls(kernel, scaling, landmarks, rate, centre, whitening)

    def _prepared(self, rows: Matrix) -> np.ndarray:
        if self.kernel == "rbf":
            return self.scaling(rows)
        counts = np.maximum(self.scaling.weighted(in_layout(rows, False)), 0.0) + 0.0
        return divide_rows(counts, counts.sum(axis=1))

    def _distances(self, rows: np.ndarray) -> np.ndarray:
        assert self.landmarks is not None
        if self.kernel == "chi2":
            return chi_square(rows, self.landmarks)
        squares = row_lengths(rows)[:, None] ** 2 + row_lengths(self.landmarks) ** 2
        return np.maximum(squares - 2 * rows @ self.landmarks.T, 0.0)

    def _distances_of_raw(self, rows: Matrix) -> np.ndarray:
        return in_blocks(lambda block: self._distances(self._prepared(block)), rows)

    def _whitened(self, distances: np.ndarray) -> np.ndarray:
        return (np.exp(-self.rate * distances) - self.centre) @ self.whitening

    def __call__(self, rows: Matrix) -> Matrix:
        if self.whitening is None:
            return unit_rows(root_shares(self.scaling.weighted(rows)))
        return _as_unit(self._whitened(self._distances_of_raw(rows)), rows)

    def stretched(self, rows: Matrix) -> tuple[Matrix, np.ndarray]:
        """Mapped training rows, and a column of factors that make them as long as new rows are.

        A landmark spends part of its unit length on a direction that no other landmark has. A new
        row spends none, so it looks closer to the rest, and would get too sure a probability.
        """
        if self.whitening is None:
            return self(rows), np.ones((rows.shape[0], 1))
        distances = self._distances_of_raw(rows)
        whitened = self._whitened(distances)
        is_landmark = distances.min(axis=1) < 1e-6
        private_of_landmark = 1 / (self.whitening**2).sum(axis=0)
        private = np.where(is_landmark, private_of_landmark[distances.argmin(axis=1)], 0.0)
        whole = np.maximum(row_lengths(whitened) ** 2, 1e-12)
        shared = np.maximum(1 - private / whole, 0.01)
        return _as_unit(whitened, rows), 1 / np.sqrt(shared)[:, None]


def _as_unit(mapped: np.ndarray, raw: Matrix) -> np.ndarray:
    """An empty row says nothing, so it stays empty."""
    mapped[row_lengths(raw) == 0] = 0.0
    return unit_rows(mapped)
