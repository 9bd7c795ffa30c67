"""Cross-validation: the settings to try, and each one's value on a held-out fold."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np

from dxm._data import parameters as rules
from dxm._data.splitting import assign_folds
from dxm._errors import DxmWarning, InputError
from dxm._estimator.fitting import fit_for_job, rows_for_job
from dxm._estimator.parameters import unfitted_copy
from dxm._estimator.training_set import TrainingSet
from dxm._evaluation.local_rankings import LocalRankings
from dxm._evaluation.ranking import Ranking
from dxm._metrics.evaluator import overall
from dxm._metrics.names import Metric, choose
from dxm._plugins.methods import as_method
from dxm._stages.fitting import training_rows, training_set
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset
from dxm._user_code.portable import PickledByValue
from dxm.base import Method

Grid = Mapping[str, Sequence[Any]]
FOLDS = rules.Rule("a whole number of 2 or more", lambda x: rules.COUNT.accepts(x) and x >= 2)
Trial = dict[str, Any]


def listed(grid: Grid) -> dict[str, list[Any]]:
    for key, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise InputError(f"The values to try for {key} must be a list, not {values!r}.")
    return {key: list(map(rules.plain, values)) for key, values in grid.items()}


def usual_grid(estimator: Method, fixed: Iterable[str]) -> dict[str, list[Any]]:
    """The method's own grid, without the parameters that are set."""
    set_names = {key.partition(".")[0] for key in fixed}
    usual = type(estimator).grid
    return listed({key: values for key, values in usual.items() if key not in set_names})


def combinations_of(grid: Grid) -> list[dict[str, Any]]:
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def metric_for(rows: TrainingSet, asked: str | None, folds: int) -> Metric:
    if len(rows.features) < 2:
        raise InputError("Tuning ranks one modality for another, and this data set has one.")
    count = rows.groups.max() + 1
    if count < 2 * folds:
        unit = "rows" if count == len(rows) else "groups"
        raise InputError(f"{count} training {unit} are too few for {folds} folds.")
    labelled = rows.labels.matrix.nnz > 0
    # Unlike a recall at one rank, pair_mrr tells weak settings apart as well as strong ones.
    usual = "map" if labelled else "pair_mrr"
    metric, *others = choose(asked or usual, paired=True, labelled=labelled)
    if others:
        raise InputError(f"Tuning optimises one metric, and {asked} is several. Try rsum.")
    return metric


def ranked_trials(
    earlier: list[Trial], settings: list[dict[str, Any]], fold_values: np.ndarray, metric: Metric
) -> list[Trial]:
    """All trials, the best first. ``fold_values`` is settings × folds."""
    if np.isnan(fold_values).all(axis=1).any():
        raise InputError(f"No fold has a query that counts in {metric}. Try another.")
    trials = [
        {
            "setting": setting,
            "mean": float(np.nanmean(row)),
            "std": float(np.nanstd(row)),
            "folds": row.tolist(),
        }
        for setting, row in zip(settings, fold_values, strict=True)
    ]
    sign = 1 if metric.family == "median_rank" else -1
    return sorted(earlier + trials, key=lambda trial: sign * trial["mean"])


@dataclass(frozen=True)
class CrossValidation:
    """On the training split. The folds depend on the seed of ``estimator``, not on a setting's."""

    data: Dataset
    n_folds: int
    metric: Metric
    seed: int

    @classmethod
    def of(cls, estimator: Method, data: Dataset, n_folds: int, metric: Metric) -> Self:
        return cls(data, n_folds, metric, getattr(estimator, "random_state", None) or 0)

    def best_setting(self, estimator: Method, grid: Grid) -> dict[str, Any]:
        """What ``tune`` would choose, found within one task."""
        settings = combinations_of(grid)
        values = [
            [self._value(as_method(estimator, setting), fold) for fold in range(self.n_folds)]
            for setting in settings
        ]
        best, *_ = ranked_trials([], settings, np.array(values), self.metric)
        return dict(best["setting"])

    def value_into(self, scores: StoredArray, place: int, example: PickledByValue[Method]) -> None:
        """``scores`` has each setting's folds in turn."""
        with warnings.catch_warnings(action="ignore", category=DxmWarning):
            # A poor setting shows in its score.
            value = self._value(unfitted_copy(example.load()), place % self.n_folds)
        scores.write(place, np.array([value]))

    def _value(self, estimator: Method, fold: int) -> float:
        everything = training_set(self.data, "train")
        folds = assign_folds(everything.labels, self.n_folds, self.seed, everything.groups)
        fit_for_job(estimator, rows_for_job(estimator, everything.where(folds != fold)))

        split, _ = training_rows(self.data, "train")
        table = split._entry.take(np.flatnonzero(folds == fold))
        with LocalRankings(estimator, table, table) as rankings:
            values = list(map(_overall, rankings.among(split.features, [self.metric])))
        counted = [value for value in values if not np.isnan(value)]
        return float(np.mean(counted)) if counted else np.nan


def _overall(ranking: Ranking) -> float:
    [metric] = ranking.metrics
    queries = ranking.distinct_queries()
    values = ranking.evaluate_all()[queries.rows, 0]
    if not metric.by_pair:  # a labelled query counts even where the fold has no labelled item
        values[np.isnan(values) & (queries.labels.counts > 0)] = 0
    return overall(metric, values)
