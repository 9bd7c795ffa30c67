"""Finding the item and not only its class: a ridge CCA score, mixed into the class score."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from scipy import linalg

from dxm._data.labels import Labels
from dxm._data.matrices import unit_rows
from dxm._evaluation.evaluator import Evaluator
from dxm._evaluation.grid import COARSE
from dxm._evaluation.names import Metric
from dxm._methods.shared.moments import Moments, Projection
from dxm._models.gallery import Scorer
from dxm._models.training_set import read_by_modality
from dxm._runtime.rows import Slice
from dxm._solvers.multiview import leading_directions
from dxm._solvers.pair_scores import cubed, mixed
from dxm._store.trees import record

HELD_OUT_ROWS, FOLDS, QUERIES = 4096, 4, 3072
PRINCIPAL_COMPONENTS, COMPONENTS = 256, 128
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
            bases[m] = linalg.eigh(moments[m, m], subset_by_index=top)[1]
        views = {m: moments.views[m].then(basis) for m, basis in bases.items()}
        return cls(moments.count, moments.among(bases), views, [b.shape[1] for b in bases.values()])

    def cca(self, ridge: float, without: Vectors | None = None) -> Vectors:
        """Components weighted by their correlation, from all rows but some."""
        covariance = self.covariance
        if without is not None:
            rows = np.hstack(list(without.values()))
            covariance = covariance - rows.T @ rows / self.count
        edges = np.cumsum([0, *self.widths])
        parts = [slice(*edges[i : i + 2]) for i in range(len(self.widths))]
        floors = [ridge * np.trace(self.covariance[p, p]) + 1e-12 for p in parts]
        blocks = [
            covariance[p, p] + floor * np.eye(p.stop - p.start)
            for p, floor in zip(parts, floors, strict=True)
        ]
        values, vectors = leading_directions(covariance, [None] * len(blocks), blocks, COMPONENTS)
        return {m: part * values for m, part in zip(self.views, vectors, strict=True)}


def folds_of(n_rows: int) -> list[np.ndarray]:
    """Rows are dealt out in turn, since files often come sorted by class."""
    n_folds = min(FOLDS, n_rows)
    return [np.arange(fold, n_rows, n_folds) for fold in range(n_folds)]


def fit_pairing(
    weight: float | str,
    reduced: Reduced,
    distance: Callable[[np.ndarray], Scorer],
    class_scores: Vectors,
    labels: Labels,
    *slices: Slice,
) -> Pairing | None:
    """Settle the CCA's ridge, both scores' spreads and perhaps the weight, on held-out rows.

    ``class_scores`` come from models that didn't see these rows, and so does each fold's CCA.
    """
    rows = {m: reduced.views[m](raw) for m, raw in read_by_modality(*slices).items()}
    folds = [np.random.default_rng(0).permutation(fold) for fold in folds_of(len(labels))]
    directions = list(permutations(rows, 2))
    asked = slice(max(QUERIES // len(folds) // len(directions), 16))  # a fold's first rows

    def pair_scores(ridge: float) -> Iterator[np.ndarray]:
        for fold in folds:
            held = {m: x[fold] for m, x in rows.items()}
            points = {
                m: unit_rows(held[m] @ matrix) for m, matrix in reduced.cca(ridge, held).items()
            }
            yield from (cubed(points[m][asked] @ points[n].T) for m, n in directions)

    def mean(metric: Metric, matrices: list[np.ndarray]) -> float:
        parts = [labels[fold] for fold in folds for _ in directions]
        evaluated = [
            Evaluator([metric], part)(s, COARSE.steps(s), part[asked])[:, 0]
            for s, part in zip(matrices, parts, strict=True)
        ]
        return float(np.concatenate(evaluated).mean())

    ridge = min(RIDGES, key=lambda r: mean(Metric("median_rank"), list(pair_scores(r))))
    by_pair = list(pair_scores(ridge))
    by_class = [
        distance(class_scores[n][fold])(class_scores[m][fold[asked]])
        for fold in folds
        for m, n in directions
    ]
    spreads = np.array(
        [[s.std(axis=1).mean() for s in both] for both in zip(by_class, by_pair, strict=True)]
    )
    spreads = spreads.reshape(len(folds), len(directions), 2).mean(axis=0)
    spreads[spreads < 1e-9] = 1.0

    def factors(w: float) -> np.ndarray:
        return np.array([1 - w, w]) / spreads

    def class_map(w: float) -> float:
        mixes = zip(np.tile(factors(w), (len(folds), 1)), by_class, by_pair, strict=True)
        return mean(Metric("map"), [a * one + b * other for (a, b), one, other in mixes])

    if isinstance(weight, str):
        maps = np.array([class_map(w) for w in WEIGHTS])
        weight = WEIGHTS[maps >= (1 - AFFORDABLE) * maps[0]].max()
    if not weight:
        return None
    table: dict[str, dict[str, list[float]]] = {m: {} for m in rows}
    for (m, n), pair in zip(directions, factors(float(weight)).tolist(), strict=True):
        table[m][n] = pair
    return Pairing(
        float(weight), {m: reduced.views[m].then(x) for m, x in reduced.cca(ridge).items()}, table
    )
