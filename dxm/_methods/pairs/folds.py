"""Held-out training rows, and how well some points find their pairs among them."""

from collections.abc import Iterable
from itertools import permutations

import numpy as np

from dxm._methods.pairs.space import Points

FOLDS = 4
ENOUGH_ROWS = 1000  # further folds would add time, and little certainty
QUERIES = 2048  # over all folds and directions


def folds_of(groups: np.ndarray) -> list[np.ndarray]:
    """Groups are dealt out in turn, since files often come sorted by class."""
    n_folds = min(FOLDS, groups.max() + 1)
    return [np.flatnonzero(groups % n_folds == fold) for fold in range(n_folds)]


class Folds:
    """In each fold the first rows query that fold, in every direction."""

    def __init__(self, groups: np.ndarray, modalities: Iterable[str]) -> None:
        self.groups = groups
        self.directions = list(permutations(modalities, 2))
        self.held: list[np.ndarray] = []
        for fold in folds_of(groups):
            if sum(map(len, self.held)) < ENOUGH_ROWS:
                self.held.append(np.random.default_rng(0).permutation(fold))
        self.kept = [np.setdiff1d(np.arange(len(groups)), fold) for fold in self.held]
        self.n_queries = max(QUERIES // len(self.held) // len(self.directions), 16)

    def of_held(self, points: list[Points]) -> list[Points]:
        """From each fold's values for all of the rows, those of its own."""
        return [
            {m: values[held] for m, values in of_fold.items()}
            for of_fold, held in zip(points, self.held, strict=True)
        ]

    def closeness(self, points: list[Points]) -> list[np.ndarray]:
        return self.closeness_of_held(self.of_held(points))

    def closeness_of_held(self, points: list[Points]) -> list[np.ndarray]:
        """The inner products, as a matrix for each fold and direction."""
        return [
            of_fold[source][: self.n_queries] @ of_fold[target].T
            for of_fold in points
            for source, target in self.directions
        ]

    def chance_loss(self) -> float:
        rng = np.random.default_rng(0)
        shapes = [(len(held[: self.n_queries]), len(held)) for held in self.rows_of_matrices()]
        return self.loss([rng.random(shape) for shape in shapes])

    def rows_of_matrices(self) -> list[np.ndarray]:
        return [held for held in self.held for _ in self.directions]

    def loss(self, matrices: list[np.ndarray]) -> float:
        """The mean logarithm of the best pair's rank, which is steadier than a recall."""
        logs = []
        for matrix, held in zip(matrices, self.rows_of_matrices(), strict=True):
            is_pair = self.groups[held[: len(matrix)], None] == self.groups[held]
            best = np.where(is_pair, matrix, -np.inf).max(axis=1, keepdims=True)
            margin = 1e-9 * (np.abs(best) + 1)
            better = (matrix > best + margin).sum(axis=1)
            tied = (~is_pair & (np.abs(matrix - best) <= margin)).sum(axis=1)
            logs.append(np.log(1 + better + tied / 2))
        return float(np.concatenate(logs).mean())
