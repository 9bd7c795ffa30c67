"""Finding the item and not only its class: a ridge CCA score, mixed into the class score."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import linalg

from dxm._data.groups import Distinct
from dxm._data.labels import Labels
from dxm._data.matrices import unit_rows
from dxm._evaluation.evaluator import Evaluator
from dxm._evaluation.grid import COARSE
from dxm._evaluation.names import Metric
from dxm._methods.shared.moments import Moments, Projection, side_by_side
from dxm._models.gallery import Scorer
from dxm._models.training_set import read_by_modality
from dxm._runtime.rows import Slice
from dxm._solvers.multiview import leading_directions
from dxm._solvers.pair_scores import cubed, mixed
from dxm._store.trees import record

HELD_OUT_ROWS = 4096
FOLDS = 4
QUERIES = 3072
PRINCIPAL_COMPONENTS = 256
COMPONENTS = 128
RIDGES = (0.0003, 0.003, 0.03)  # times a modality's total variance
WEIGHTS = np.arange(10) / 10
AFFORDABLE = 0.005  # the share of held-out MAP that the automatic weight may cost

Vectors = dict[str, np.ndarray]


@record("pairing")
@dataclass(frozen=True)
class Pairing:
    weight: float
    projections: dict[str, Projection]
    #: By source, then target: what the class score and the pair score are multiplied by.
    factors: dict[str, dict[str, list[float]]]

    def scorer(
        self, by_class: Scorer, items: np.ndarray, source: str, target: str
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        of_class, of_pair = self.factors[source].get(target, [1 - self.weight, self.weight])
        items = np.cbrt(of_pair).item() * items

        def score(class_scores: np.ndarray, queries: np.ndarray) -> np.ndarray:
            return mixed(by_class(class_scores), of_class, queries, items)

        return score


@dataclass(frozen=True)
class Reduced:
    """The training rows' covariance in each modality's leading principal components."""

    count: int
    covariance: np.ndarray
    views: dict[str, Projection]
    widths: list[int]

    @classmethod
    def of(cls, moments: Moments) -> "Reduced":
        bases = {}
        for m in moments.views:
            width = len(moments[m, m])
            top = [max(width - PRINCIPAL_COMPONENTS, 0), width - 1]
            _, bases[m] = linalg.eigh(moments[m, m], subset_by_index=top)
        views = {m: moments.views[m].then(basis) for m, basis in bases.items()}
        widths = [basis.shape[1] for basis in bases.values()]
        return cls(moments.count, moments.among(bases), views, widths)

    def cca(self, ridge: float, without: Vectors | None = None) -> Vectors:
        """Components weighted by their correlation, from all rows but some."""
        covariance = self.covariance
        if without is not None:
            rows = np.hstack(list(without.values()))
            covariance = covariance - rows.T @ rows / self.count
        blocks = []
        for part, width in zip(side_by_side(self.widths), self.widths, strict=True):
            floor = ridge * np.trace(self.covariance[part, part]) + 1e-12
            blocks.append(covariance[part, part] + floor * np.eye(width))
        values, vectors = leading_directions(covariance, [None] * len(blocks), blocks, COMPONENTS)
        return {m: part * values for m, part in zip(self.views, vectors, strict=True)}


def folds_of(groups: np.ndarray) -> list[np.ndarray]:
    """Groups are dealt out in turn, since files often come sorted by class."""
    n_folds = min(FOLDS, groups.max() + 1)
    return [np.flatnonzero(groups % n_folds == fold) for fold in range(n_folds)]


class _Validation:
    """Held-out rows in folds, where a fold's first rows query that fold in every direction.

    Scores are lists with a matrix for each fold and direction, fold after fold.
    """

    def __init__(self, reduced: Reduced, rows: Vectors, labels: Labels, groups: np.ndarray) -> None:
        self.reduced = reduced
        self.rows = rows
        self.labels = labels
        self.groups = groups
        self.folds = [np.random.default_rng(0).permutation(fold) for fold in folds_of(groups)]
        self.directions = list(permutations(rows, 2))
        self.n_queries = max(QUERIES // len(self.folds) // len(self.directions), 16)

    def pair_scores(self, ridge: float) -> list[np.ndarray]:
        scores = []
        for fold in self.folds:
            held = {m: rows[fold] for m, rows in self.rows.items()}
            components = self.reduced.cca(ridge, without=held)
            points = {m: unit_rows(held[m] @ components[m]) for m in components}
            for source, target in self.directions:
                queries = points[source][: self.n_queries]
                scores.append(cubed(queries @ points[target].T))
        return scores

    def class_scores(
        self, distance: Callable[[np.ndarray], Scorer], vectors: Vectors
    ) -> list[np.ndarray]:
        scores = []
        for fold in self.folds:
            for source, target in self.directions:
                scorer = distance(vectors[target][fold])
                scores.append(scorer(vectors[source][fold[: self.n_queries]]))
        return scores

    def mean(self, metric: str, scores: list[np.ndarray]) -> float:
        """Over the queries of all folds and directions."""
        galleries = [
            Distinct.of(self.labels[fold], self.groups[fold])
            for fold in self.folds
            for _ in self.directions
        ]
        values = []
        for matrix, items in zip(scores, galleries, strict=True):
            evaluator = Evaluator([Metric(metric)], items)
            per_query = evaluator(matrix, COARSE, items[: self.n_queries])
            values.append(per_query[:, 0])
        return float(np.concatenate(values).mean())

    def best_ridge(self) -> float:
        """The one with which a query's own pair ranks highest."""
        return min(RIDGES, key=lambda ridge: self.mean("median_rank", self.pair_scores(ridge)))

    def spreads(self, by_class: list[np.ndarray], by_pair: list[np.ndarray]) -> np.ndarray:
        """A row for each direction: how much a query's class scores and pair scores vary."""
        each = [
            [of_class.std(axis=1).mean(), of_pair.std(axis=1).mean()]
            for of_class, of_pair in zip(by_class, by_pair, strict=True)
        ]
        by_fold = np.array(each).reshape(len(self.folds), len(self.directions), 2)
        spreads = by_fold.mean(axis=0)
        spreads[spreads < 1e-9] = 1.0
        return spreads

    def affordable_weight(
        self, by_class: list[np.ndarray], by_pair: list[np.ndarray], spreads: np.ndarray
    ) -> float:
        """The largest weight that keeps nearly all the MAP of the class score alone."""
        maps = np.array([self._mixed_map(by_class, by_pair, _factors(w, spreads)) for w in WEIGHTS])
        affordable = maps >= (1 - AFFORDABLE) * maps[0]
        return float(WEIGHTS[affordable].max())

    def _mixed_map(
        self, by_class: list[np.ndarray], by_pair: list[np.ndarray], factors: np.ndarray
    ) -> float:
        for_each_matrix = np.tile(factors, (len(self.folds), 1))
        mixes = [
            a * of_class + b * of_pair
            for (a, b), of_class, of_pair in zip(for_each_matrix, by_class, by_pair, strict=True)
        ]
        return self.mean("map", mixes)


def _factors(weight: float, spreads: np.ndarray) -> np.ndarray:
    """A row for each direction: what the class score and the pair score are multiplied by."""
    return np.array([1 - weight, weight]) / spreads


def fit_pairing(
    weight: float | str,
    reduced: Reduced,
    distance: Callable[[np.ndarray], Scorer],
    class_scores: Vectors,
    labels: Labels,
    groups: np.ndarray,
    *slices: Slice,
) -> Pairing | None:
    """Settle the CCA's ridge, both scores' spreads and perhaps the weight, on held-out rows.

    ``class_scores`` come from models that didn't see these rows, and so does each fold's CCA.
    """
    rows = {m: reduced.views[m](raw) for m, raw in read_by_modality(*slices).items()}
    validation = _Validation(reduced, rows, labels, groups)
    ridge = validation.best_ridge()
    by_pair = validation.pair_scores(ridge)
    by_class = validation.class_scores(distance, class_scores)
    spreads = validation.spreads(by_class, by_pair)
    if isinstance(weight, str):
        weight = validation.affordable_weight(by_class, by_pair, spreads)
    if not weight:
        return None

    weight = float(weight)
    factors: dict[str, dict[str, list[float]]] = {m: {} for m in rows}
    by_direction = zip(validation.directions, _factors(weight, spreads), strict=True)
    for (source, target), both in by_direction:
        factors[source][target] = both.tolist()
    projections = {m: reduced.views[m].then(matrix) for m, matrix in reduced.cca(ridge).items()}
    return Pairing(weight, projections, factors)
