"""LSCMR and Bi-LSCMR: linear maps that are trained on ranked lists."""

from collections.abc import Sequence
from itertools import permutations
from typing import Any, ClassVar

import numpy as np

from dxm._baselines.base import Blocks, Linear, by_direction
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.terms import Term
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import Projection
from dxm._methods.scaling import PREPROCESS
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import map_tasks
from dxm._solvers import ranking_margin
from dxm._store.store import Folder

MOST_ROWS = 1 << 16
MOST_VALUES = 1 << 25
VANISHED = 1e-4  # scores this small are what is left of the start, where margins are about 0.1
LIST_SIZE = rules.Rule(
    "a whole number from 2 to 1000", lambda x: rules.COUNT.accepts(x) and 2 <= x <= 1000
)
Directions = Sequence[tuple[str, str]]


@with_parameters
class ListRanking(Linear):
    # The penalty also limits the scores' rank, so the number of components matters little.
    grid: ClassVar = {"penalty": [0.00005, 0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02]}

    n_components: int = parameter(32, rules.COUNT)
    penalty: float = parameter(0.001, rules.POSITIVE)
    list_size: int = parameter(40, LIST_SIZE)
    max_iter: int = parameter(12, rules.COUNT)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def estimate_memory(self, data: TrainingSet) -> int:
        n_rows = min(len(data), _most_rows(data))
        n_features = _n_features(data)
        step_rows = max(ranking_margin.STEP_ROWS, self.list_size)
        maps = 6 * n_features * min(self.n_components, n_features)
        step = step_rows * (8 * self.list_size + len(data.all_labels.classes))
        return super().estimate_memory(data) + 8 * (2 * n_rows * n_features + maps + step)

    def describe_fit(self) -> dict[str, Any]:
        return super().describe_fit() | {"objective": self.objective_}

    def _solve(
        self, data: TrainingSet, problems: list[Directions]
    ) -> tuple[dict[str, Projection], list[Blocks]]:
        """Each modality's view and, for each problem, the maps that its directions share."""
        sample = data.sample(_most_rows(data), self._seed_)
        self.n_samples_ = len(sample)
        views = self._moments(sample).views
        widths = sorted(view.width for view in views.values())
        self.n_components_ = min(self.n_components, sum(widths[:-1]))  # no score has more rank
        settings = ranking_margin.MarginSettings(
            self.n_components_, self.penalty, self.list_size, self.max_iter, self._seed_
        )
        tasks = [(directions, *sample.slices(*_modalities(directions))) for directions in problems]
        shared = (views, sample.labels, settings)
        maps, objectives, sizes = zip(*map_tasks("fit", _train, tasks, shared=shared), strict=True)
        self.objective_ = np.sum(objectives, axis=0).tolist()
        if min(sizes) < VANISHED:
            self._note(
                f"With penalty={self.penalty} the maps shrank to nothing, so the ranking means "
                "little. Try a smaller penalty."
            )
        return views, list(maps)


def _n_features(data: TrainingSet) -> int:
    return sum(min(width, moments.WIDEST) for width in data.widths.values())


def _most_rows(data: TrainingSet) -> int:
    return min(MOST_ROWS, MOST_VALUES // _n_features(data))


def _modalities(directions: Directions) -> list[str]:
    return list(dict.fromkeys(modality for direction in directions for modality in direction))


def _train(
    views: dict[str, Projection],
    labels: Labels,
    settings: ranking_margin.MarginSettings,
    directions: Directions,
    *slices: Slice,
) -> tuple[Blocks, list[float], float]:
    """The maps, the objective in each round, and how large the weakest direction's scores are."""
    rows = {
        m: np.vstack([views[m](part.read()) for part in slices if part.name == m])
        for m in _modalities(directions)
    }
    maps, objective = ranking_margin.fit_maps(rows, labels.matrix, directions, settings)
    points = {m: rows[m] @ maps[m] for m in rows}
    of_pairs = [np.vecdot(points[source], points[target]) for source, target in directions]
    return maps, objective, min(np.abs(scores).mean() for scores in of_pairs)


@with_parameters
class LSCMR(ListRanking):
    """Latent semantic cross-modal ranking (Lu et al.): a large margin in average precision.

    A query q scores an item d by (qU)·(dV). It minimises ½λ(‖U‖² + ‖V‖²) plus the mean over lists
    of a structural hinge, which bounds 1 − AP. Each direction has its own U and V.

    Parameters
    ----------
    n_components
        The most dimensions of the shared space.
    penalty
        λ, the weight of the maps' squared norms.
    list_size
        The items in each training list.
    max_iter
        Rounds of 50 steps. A step ranks a list for each of about 240 queries.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds the start, the lists and any sample of the training rows.

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"].features
    >>> model = dxm.LSCMR(max_iter=2).fit(train.features, train.labels)
    >>> model.similarity(test["upper"][:3], test["lower"][:5], "upper", "lower").shape
    (3, 5)
    """

    _name = "lscmr"
    symmetric = False

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        directions = list(permutations(self.modalities_, 2))
        views, solved = self._solve(data, [[direction] for direction in directions])
        self._projections_ = by_direction(views, dict(zip(directions, solved, strict=True)))

    def _others(self, modality: str) -> list[str]:
        return [other for other in self.modalities_ if other != modality]

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        """An item has a part for each modality that may ask. A query is zero in all but its own."""
        as_item, as_query = np.hsplit(self._projections_[modality](rows), 2)
        if target is None or target == modality:
            return Embedding(as_item)
        by_target = np.hsplit(as_query, len(self.modalities_) - 1)
        point = by_target[self._others(modality).index(target)]
        parts = [point if m == modality else np.zeros_like(point) for m in self._others(target)]
        return Embedding(np.hstack(parts))

    def term_within(self, modality: str) -> Term | None:
        """Two items compare by the inner product too, though neither is encoded as a query."""
        return None


@with_parameters
class BiLSCMR(ListRanking):
    """Bi-directional LSCMR (Wu et al.'s Bi-CMSRM): one space, trained on every direction's lists.

    It adds up the hinges of ``LSCMR`` over the directions, which share one map for each modality.

    Parameters
    ----------
    n_components
        The most dimensions of the shared space.
    penalty
        λ, the weight of the maps' squared norms.
    list_size
        The items in each training list.
    max_iter
        Rounds of 50 steps. A step ranks a list for each of about 240 queries.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds the start, the lists and any sample of the training rows.

    Examples
    --------
    >>> import dxm
    >>> train = digits["train"]
    >>> model = dxm.BiLSCMR(n_components=8, max_iter=2).fit(train.features, train.labels)
    >>> model.transform(digits["test"].features["upper"][:3], "upper").shape
    (3, 8)
    """

    _name = "bilscmr"

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        views, [maps] = self._solve(data, [list(permutations(self.modalities_, 2))])
        self._projections_ = {m: view.then(maps[m]) for m, view in views.items()}

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        return Embedding(self._projections_[modality](rows))
