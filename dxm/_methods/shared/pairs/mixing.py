"""One ranking for the class and the item: a class score plus a power of the pair's closeness."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dxm._data.groups import Distinct
from dxm._data.labels import Labels
from dxm._evaluation.evaluator import Evaluator
from dxm._evaluation.grid import COARSE
from dxm._evaluation.names import Metric
from dxm._methods.shared.moments import Moments, Projection
from dxm._methods.shared.pairs.folds import Folds
from dxm._methods.shared.pairs.selection import choose_pair_model
from dxm._methods.shared.pairs.space import PairSpace, Part, Points
from dxm._models.gallery import Scorer
from dxm._models.training_set import read_by_modality
from dxm._runtime.rows import Slice
from dxm._solvers.pair_scores import mixed, raised
from dxm._store.trees import record, upgrade

WEIGHTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
POWERS = (3, 7)
AFFORDABLE = 0.005  # the share of the best held-out MAP that finding the item may cost

Factors = dict[str, dict[str, list[float]]]


@record("pair_mix")
@dataclass(frozen=True)
class Mix:
    weight: float
    space: PairSpace
    #: A high power lifts the few items that match closely, and leaves the rest to their classes.
    power: int
    #: By source, then target: what the class score and the pair score are multiplied by.
    factors: Factors

    def scorer(
        self, by_class: Scorer, items: np.ndarray, source: str, target: str
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        of_class, of_pair = self.factors[source].get(target, [1 - self.weight, self.weight])
        items = of_pair ** (1 / self.power) * self.space.as_items(items)

        def score(class_scores: np.ndarray, points: np.ndarray) -> np.ndarray:
            queries = self.space.as_queries(points)
            if not of_class and self.power == 1:
                return queries @ items.T
            return mixed(by_class(class_scores), of_class, queries, items, self.power)

        return score


@upgrade("pairing")
def _from_version_1(weight: float, projections: dict[str, Projection], factors: Factors) -> Mix:
    return Mix(weight, PairSpace([Part(1.0, projections)]), 3, factors)


@dataclass(frozen=True)
class ClassSide:
    """The sampled rows' class scores, from models that didn't see them."""

    labels: Labels
    vectors: Points
    distance: Callable[[np.ndarray], Scorer]


def fit_mix(
    weight: float | str,
    moments: Moments,
    classes: ClassSide | None,
    groups: np.ndarray,
    *slices: Slice,
) -> tuple[Mix | None, dict[str, str]]:
    """The pair model and its share of the score, and what was chosen in words."""
    rows = read_by_modality(*slices)
    folds = Folds(groups, rows)
    model = choose_pair_model(moments, rows, folds)
    power = 1
    spreads = np.ones((len(folds.directions), 2))
    if classes is None:
        weight = 1.0
    if classes is not None and weight != 1:
        candidates = _Candidates(folds, classes, model.closeness)
        weight, power = candidates.best(weight)
        if weight < 1:
            spreads = candidates.spreads[power]
    if not weight:
        return None, {}
    factors: Factors = {m: {} for m in rows}
    for (source, target), both in zip(
        folds.directions, _factors(float(weight), spreads), strict=True
    ):
        factors[source][target] = both.tolist()
    facts = model.facts | {"Power of the pair score": str(power)}
    return Mix(float(weight), model.space, power, factors), facts


def _factors(weight: float, spreads: np.ndarray) -> np.ndarray:
    """A row for each direction: what the class score and the pair score are multiplied by."""
    return np.array([1 - weight, weight]) / spreads


class _Candidates:
    """Mixes of the two scores, on the held-out rows."""

    def __init__(self, folds: Folds, classes: ClassSide, closeness: list[np.ndarray]) -> None:
        self._folds = folds
        self._by_pair = {
            power: [raised(matrix, power) for matrix in closeness] for power in (1, *POWERS)
        }
        self._by_class = [
            classes.distance(classes.vectors[target][held])(
                classes.vectors[source][held[: folds.n_queries]]
            )
            for held in folds.held
            for source, target in folds.directions
        ]
        self._galleries = [
            Distinct.of(classes.labels[held], folds.groups[held])
            for held in folds.rows_of_matrices()
        ]
        metrics = [Metric("map"), Metric("pair_mrr")]
        self.spreads = {power: self._spreads(power) for power in self._by_pair}
        self._evaluators = [Evaluator(metrics, items) for items in self._galleries]

    def best(self, asked: float | str) -> tuple[float, int]:
        """Of the mixes that keep nearly the best MAP, the one that finds the item best."""
        weights = WEIGHTS if isinstance(asked, str) else (float(asked),)
        settings = [(weight, power) for power in POWERS for weight in weights]
        if isinstance(asked, str):
            settings = [(0.0, 1), *settings, (1.0, 1)]
        by_class, by_pair = np.round([self._figures(*setting) for setting in settings], 9).T
        affordable = by_class >= (1 - AFFORDABLE) * by_class.max()
        return settings[np.where(affordable, by_pair, -1).argmax()]

    def _spreads(self, power: int) -> np.ndarray:
        """A row for each direction: how much a query's class scores and pair scores vary."""
        both = zip(self._by_class, self._by_pair[power], strict=True)
        each = [[one.std(axis=1).mean(), other.std(axis=1).mean()] for one, other in both]
        spreads = np.reshape(each, (len(self._folds.held), -1, 2)).mean(axis=0)
        return np.where(spreads < 1e-9, 1.0, spreads)

    def _figures(self, weight: float, power: int) -> np.ndarray:
        factors = np.tile(_factors(weight, self.spreads[power]), (len(self._folds.held), 1))
        tables = []
        for number, (of_class, of_pair) in enumerate(factors):
            scores = of_class * self._by_class[number] + of_pair * self._by_pair[power][number]
            queries = self._galleries[number][: len(scores)]
            tables.append(self._evaluators[number](scores, COARSE, queries)[:, :2])
        return np.concatenate(tables).mean(axis=0)
