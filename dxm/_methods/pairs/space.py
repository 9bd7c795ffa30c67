"""A fitted pair model: from a row to a point, and from two points to their closeness."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dxm._data.matrices import Matrix, unit_rows
from dxm._methods.kernel_maps import KernelMap
from dxm._methods.moments import Projection
from dxm._store.trees import record

HUB_NEIGHBOURS = 10
HUB_ROWS = 32  # their cosines stay in cache

Points = dict[str, np.ndarray]  # by modality


@record("pair_part")
@dataclass(frozen=True)
class Part:
    """Linear maps into one space. Its cosine makes up ``share`` of the closeness."""

    share: float
    projections: dict[str, Projection]
    #: By modality, the usual length of a projected row. Without them, each row has its own.
    lengths: dict[str, float] | None = None

    def __call__(self, rows: Matrix, modality: str) -> np.ndarray:
        """Points of about unit length."""
        points = self.projections[modality](rows)
        return points / self.lengths[modality] if self.lengths else unit_rows(points)


@record("pair_bend")
@dataclass(frozen=True)
class Bend:
    """A non-linear map of one modality's points: a CCA on them and their kernel features."""

    kernel_map: KernelMap
    centre: np.ndarray
    matrix: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return unit_rows(
            (with_kernel_features(points, self.kernel_map) - self.centre) @ self.matrix
        )


def with_kernel_features(points: np.ndarray, kernel_map: KernelMap) -> np.ndarray:
    return np.hstack([points, kernel_map(points)])


@record("pair_hubs")
@dataclass(frozen=True)
class Hubs:
    """A point that is close to very many others would be a hit for all of them, so it is held back.

    This is the correction of Conneau et al. (ICLR 2018), with a weight that suits the data.
    """

    weight: float
    #: Training points of the other modalities.
    others: np.ndarray
    usual: float

    @cached_property
    def _others(self) -> np.ndarray:
        return self.others.astype(np.float64)

    def offsets(self, points: np.ndarray) -> np.ndarray:
        return self.weight * (hubness(points, self._others) - self.usual)


def hubness(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Each point's mean cosine with the nearest of the others."""
    count = min(HUB_NEIGHBOURS, len(others))
    means = np.empty(len(points))
    for start in range(0, len(points), HUB_ROWS):
        cosines = points[start : start + HUB_ROWS] @ others.T
        cosines.partition(-count, axis=1)
        means[start : start + HUB_ROWS] = np.sort(cosines[:, -count:], axis=1).mean(axis=1)
    return means


@record("pair_space")
@dataclass(frozen=True)
class PairSpace:
    parts: list[Part]
    bends: dict[str, Bend] | None = None
    hubs: dict[str, Hubs] | None = None

    def __call__(self, rows: Matrix, modality: str) -> np.ndarray:
        """Points of about unit length. With ``hubs``, one more column holds each point's offset."""
        points = blended([(part.share, part(rows, modality)) for part in self.parts])
        if self.bends:
            points = self.bends[modality](points)
        if self.hubs:
            points = np.column_stack([points, self.hubs[modality].offsets(points)])
        return points

    def as_queries(self, vectors: np.ndarray) -> np.ndarray:
        """Its inner product with ``as_items`` is the cosine, less both offsets."""
        return np.column_stack([vectors, -np.ones(len(vectors))]) if self.hubs else vectors

    def as_items(self, vectors: np.ndarray) -> np.ndarray:
        if not self.hubs:
            return vectors
        return np.column_stack([vectors[:, :-1], -np.ones(len(vectors)), vectors[:, -1]])


def blended(parts: list[tuple[float, np.ndarray]]) -> np.ndarray:
    """Side by side, so that the inner product is a weighted mean of the parts' cosines."""
    return np.hstack([np.sqrt(share) * points for share, points in parts])
