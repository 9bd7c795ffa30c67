"""Scoring in a space that the modalities share from the start, as a two-tower encoder's do.

What was learned from the training rows holds for queries that are like them. A single word is not
like a caption, and for it the encoder's own cosine is the better guide. So a query's *typicality*,
between 0 and 1, says how much of the learned parts it gets. Its closeness to the
items is then standardised, so that one mix with the class score suits every query and direction.

A row's *vector* has its point in the shared space first, then any learned point, and then its hub
offset if there is one.
"""

from dataclasses import dataclass

import numpy as np

from dxm._data.matrices import row_lengths, unit_rows
from dxm._estimator.terms import Term
from dxm._methods.pairs.space import Points
from dxm._store.trees import record

#: A query is typical while its cosine with the training rows' mean is at most so many standard
#: deviations below theirs. Beyond, typicality falls as a Gaussian of the second number's width.
TYPICAL, FALL = 1.0, 0.8
#: How much of its modality's mean is taken off a typical query.
CENTRING = 0.5
#: The standard scores at which closeness is 0 and 1.
FAR, CLOSE = -1.5, 3.0
SAMPLED_ITEMS = 256


@record("pair_population")
@dataclass(frozen=True)
class Population:
    """One modality's training rows."""

    #: Of shape (n_features,). A point in the shared space plus this has the direction of its row.
    centre: np.ndarray
    #: The standard deviation of the points' inner products with the centre. Their mean is 0.
    deviation: float
    #: Some rows' points, of shape (n_sampled, n_shared_and_learned_columns).
    sample: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, centre: np.ndarray) -> "Population":
        deviation = float((points[:, : len(centre)] @ centre).std())
        sampled = np.random.default_rng(0).permutation(len(points))[:SAMPLED_ITEMS]
        return cls(centre, deviation, points[sampled])

    def typicality(self, vectors: np.ndarray) -> np.ndarray:
        """Of shape (n_rows, 1)."""
        shortfalls = -(vectors[:, : len(self.centre)] @ self.centre) / max(self.deviation, 1e-9)
        excesses = np.maximum(shortfalls - TYPICAL, 0.0) / FALL
        return np.exp(-(excesses[:, None] ** 2) / 2)

    def directions(self, vectors: np.ndarray) -> np.ndarray:
        """The rows as they were given, at unit length."""
        return unit_rows(vectors[:, : len(self.centre)] + self.centre)


@record("pair_shared")
@dataclass(frozen=True)
class SharedSpace:
    populations: dict[str, Population]
    #: With labels, how many classes there are.
    n_classes: int = 0

    @classmethod
    def of(cls, points: Points, centres: Points) -> "SharedSpace":
        return cls({m: Population.of(points[m], centres[m]) for m in points})

    def as_queries(self, vectors: np.ndarray, source: str, target: str) -> np.ndarray:
        """Its inner product with ``as_items`` is the closeness."""
        own, sample = self.populations[source], self.populations[target].sample
        n_shared, n_points = len(own.centre), sample.shape[1]
        typicality = own.typicality(vectors)
        shared = vectors[:, :n_shared] + (1 - CENTRING * typicality) * own.centre
        points = np.hstack([shared, typicality * vectors[:, n_shared:n_points]])
        of_offsets = np.repeat(-typicality, vectors.shape[1] - n_points, axis=1)
        spreads = (points @ sample.T).std(axis=1, keepdims=True)
        spreads[spreads < 1e-9] = 1.0
        standard = np.hstack([points, of_offsets]) / spreads
        return np.column_stack([standard, np.full(len(vectors), -FAR)]) / (CLOSE - FAR)

    @staticmethod
    def as_items(vectors: np.ndarray) -> np.ndarray:
        return np.column_stack([vectors, np.ones(len(vectors))])

    def trusted(self, chances: np.ndarray, vectors: np.ndarray, source: str) -> np.ndarray:
        """Queries' class probabilities, scaled down unless they are typical and sure of a class.

        Their length measures the sureness, since the short codes of very many classes keep it.
        """
        if not self.n_classes:
            return chances
        even = 1 / np.sqrt(self.n_classes)
        sureness = np.clip((row_lengths(chances) - even) / (1 - even), 0.0, 1.0)
        return chances * sureness[:, None] * self.populations[source].typicality(vectors)

    def cosine(self, source: str, target: str) -> Term:
        """Of the rows as they were given."""
        return Term(self.populations[source].directions, self.populations[target].directions)
