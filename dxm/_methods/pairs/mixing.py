"""One ranking for the class and the item: a class score plus a power of the pair's closeness."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dxm._data.groups import DistinctRows
from dxm._data.labels import Labels
from dxm._estimator.terms import Scorer, Term
from dxm._methods.pairs.selection import PairModel
from dxm._methods.pairs.shared import SharedSpace
from dxm._methods.pairs.space import PairSpace, Points
from dxm._metrics.evaluator import Evaluator
from dxm._metrics.grid import COARSE
from dxm._metrics.names import Metric
from dxm._runtime.rows import ranges
from dxm._solvers.pair_scores import mix_into, raised
from dxm._solvers.ranking.buffer_pool import BufferPool
from dxm._solvers.ranking.mixed_product import MixedProduct
from dxm._solvers.ranking.panels import is_long
from dxm._store.trees import record

WEIGHTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
POWERS = (3, 7)
AFFORDABLE = 0.005  # the share of the best held-out MAP that finding the item may cost
#: In a shared space the weight also decides how well other classes are found, so its steps are
#: finer, and it may cost more.
SHARED_WEIGHTS = (*(step / 20 for step in range(1, 20)), 0.97, 0.98, 0.99)
SHARED_POWER = 7
SHARED_AFFORDABLE = 0.01
TILE_ITEMS = 1024  # their two scores are mixed while still in cache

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
    #: It fits the mix to each query, if the modalities share a space.
    shared: SharedSpace | None = None

    def factors_for(self, source: str, target: str) -> list[float]:
        return self.factors[source].get(target, [1 - self.weight, self.weight])

    def class_queries(self, classes: np.ndarray, points: np.ndarray, source: str) -> np.ndarray:
        return self.shared.trusted(classes, points, source) if self.shared else classes

    def closeness(self, source: str, target: str) -> Term:
        """Of two points, before it is raised to the power."""
        if not self.shared:
            return Term(self.space.as_queries, self.space.as_items)
        as_queries = partial(self.shared.as_queries, source=source, target=target)
        return Term(as_queries, self.shared.as_items)

    def scorer(
        self, distance: Term, classes: np.ndarray, points: np.ndarray, source: str, target: str
    ) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Items are given by their class scores and their points, and so are queries.

        The class scores of those are the ones that ``class_queries`` gives.
        """
        of_class, of_pair = self.factors_for(source, target)
        closeness = self.closeness(source, target)
        items = of_pair ** (1 / self.power) * closeness.items(points)
        if not of_class and self.power == 1:
            return lambda _, points: closeness.queries(points) @ items.T
        if is_long(items) and not distance.is_manhattan:
            product = MixedProduct(items, distance.items(classes), self.power)
            return lambda classes, points: product(
                closeness.queries(points), of_class * distance.queries(classes)
            )
        tiles = [(a, b, distance(classes[a:b])) for a, b in ranges(len(items), TILE_ITEMS)]
        buffers = BufferPool()

        def score(classes: np.ndarray, points: np.ndarray) -> np.ndarray:
            queries = closeness.queries(points)
            scores = buffers.matrix(len(queries), len(items))
            for start, stop, by_class in tiles:
                by_pair = queries @ items[start:stop].T
                mix_into(scores, start, of_class, by_class(classes), by_pair, self.power)
            return scores

        return score


@dataclass(frozen=True)
class ClassSide:
    """The sampled rows' class scores, from models that didn't see them."""

    labels: Labels
    vectors: Points
    distance: Callable[[np.ndarray], Scorer]


def fit_mix(
    weight: float | str, model: PairModel, classes: ClassSide | None
) -> tuple[Mix | None, dict[str, str]]:
    """The pair model with its share of the score, and what was chosen in words."""
    folds, shared = model.folds, model.shared
    if shared and classes is not None:
        shared = replace(shared, n_classes=len(classes.labels.classes))
    power = 1
    spreads = np.ones((len(folds.directions), 2))
    if classes is None:
        weight = 1.0
    if classes is not None and weight != 1:
        candidates = _Candidates(model, classes, shared)
        weight, power = candidates.best(weight)
        if weight < 1:
            spreads = candidates.spreads[power]
    if not weight:
        return None, {}
    factors: Factors = {source: {} for source, _ in folds.directions}
    for (source, target), both in zip(
        folds.directions, _factors(float(weight), spreads), strict=True
    ):
        factors[source][target] = both.tolist()
        if shared:  # its scores are on one scale in every direction
            factors[source][source] = both.tolist()
    facts = model.facts | {"Power of the pair score": str(power)}
    return Mix(float(weight), model.space, power, factors, shared), facts


def _factors(weight: float, spreads: np.ndarray) -> np.ndarray:
    """A row for each direction: what the class score and the pair score are multiplied by."""
    return np.array([1 - weight, weight]) / spreads


class _Candidates:
    """Mixes of the two scores, on the held-out rows."""

    def __init__(self, model: PairModel, classes: ClassSide, shared: SharedSpace | None) -> None:
        self._folds = folds = model.folds
        self._is_shared = shared is not None
        self._by_pair = {
            power: [raised(matrix, power) for matrix in model.closeness]
            for power in ((1, SHARED_POWER) if shared else (1, *POWERS))
        }
        self._by_class = []
        for number, held in enumerate(folds.held):
            for source, target in folds.directions:
                queries = classes.vectors[source][held]
                if shared and model.shared_points:
                    queries = shared.trusted(queries, model.shared_points[number][source], source)
                scorer = classes.distance(classes.vectors[target][held])
                self._by_class.append(scorer(queries[: folds.n_queries]))
        self._galleries = [
            DistinctRows.of(classes.labels[held], folds.groups[held])
            for held in folds.rows_of_matrices()
        ]
        self.spreads = {power: self._spreads(power) for power in self._by_pair}
        self._evaluators = [Evaluator([Metric("map")], items) for items in self._galleries]

    def best(self, asked: float | str) -> tuple[float, int]:
        """Of the mixes that keep nearly the best MAP, the one that finds the item best."""
        if self._is_shared:
            return (self._highest_weight() if isinstance(asked, str) else asked), SHARED_POWER
        if not isinstance(asked, str):
            maps = {(asked, power): self._map(asked, power) for power in POWERS}
        else:
            maps = {(weight, 1): self._map(weight, 1) for weight in (0.0, 1.0)}
            for power in POWERS:
                maps |= self._until_too_costly(power, maps[0.0, 1])
        bar = (1 - AFFORDABLE) * max(maps.values())
        affordable = [setting for setting, value in maps.items() if value >= bar]
        return min(affordable, key=lambda one: round(self._folds.loss(self._mixed(*one)), 9))

    def _highest_weight(self) -> float:
        """The most of the shared space that keeps nearly the best MAP. It is never left out."""
        highest, best = SHARED_WEIGHTS[0], 0.0
        for weight in SHARED_WEIGHTS:
            value = self._map(weight, SHARED_POWER)
            if value < (1 - SHARED_AFFORDABLE) * best:
                break
            highest, best = weight, max(best, value)
        return highest

    def _until_too_costly(
        self, power: int, of_class_alone: float
    ) -> dict[tuple[float, int], float]:
        """MAP rises and then falls with the weight, so the weights beyond need no trying."""
        maps = {}
        for weight in WEIGHTS:
            maps[weight, power] = self._map(weight, power)
            if maps[weight, power] < (1 - AFFORDABLE) * max(of_class_alone, *maps.values()):
                break
        return maps

    def _spreads(self, power: int) -> np.ndarray:
        """A row for each direction: how much a query's class scores and pair scores vary."""
        both = zip(self._by_class, self._by_pair[power], strict=True)
        each = [[one.std(axis=1).mean(), other.std(axis=1).mean()] for one, other in both]
        spreads = np.reshape(each, (len(self._folds.held), -1, 2)).mean(axis=0)
        return np.where(spreads < 1e-9, 1.0, spreads)

    def _mixed(self, weight: float, power: int) -> list[np.ndarray]:
        factors = np.tile(_factors(weight, self.spreads[power]), (len(self._folds.held), 1))
        parts = zip(factors, self._by_class, self._by_pair[power], strict=True)
        return [a * by_class + b * by_pair for (a, b), by_class, by_pair in parts]

    def _map(self, weight: float, power: int) -> float:
        parts = zip(self._mixed(weight, power), self._galleries, self._evaluators, strict=True)
        tables = [
            evaluate(scores, COARSE, items[: len(scores)]) for scores, items, evaluate in parts
        ]
        return round(float(np.concatenate(tables)[:, 0].mean()), 9)
