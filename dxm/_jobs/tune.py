"""Choosing parameters by cross-validation on the training split alone."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations, product
from typing import Any

import numpy as np

from dxm._data import parameters as rules
from dxm._data.splitting import assign_folds
from dxm._errors import DxmWarning, InputError
from dxm._evaluation.evaluator import Evaluator, overall
from dxm._evaluation.grid import model_steps, score_batches
from dxm._evaluation.names import Metric, choose
from dxm._jobs.bookkeeping import Job
from dxm._jobs.fit import about, identity_of, training_set
from dxm._methods.base import Method
from dxm._methods.registry import as_method
from dxm._report.describe import settings
from dxm._report.results import TuneResult
from dxm._report.tables import csv_table
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Location
from dxm._store.output import writing

Grid = Mapping[str, Sequence[Any]]
FOLDS = rules.Rule("a whole number of 2 or more", lambda x: rules.COUNT.accepts(x) and x >= 2)


def tune(
    dataset: Location | Dataset,
    output: Location,
    method: str | Method,
    *,
    grid: Grid | None = None,
    line: Grid | None = None,
    params: Mapping[str, Any] | None = None,
    folds: int = 5,
    metric: str | None = None,
    overwrite: bool = False,
) -> TuneResult:
    """Cross-validate settings on ``train``, and write ``best.json`` and ``trials.csv``.

    Each setting and fold is one task. The same call again resumes.

    Parameters
    ----------
    grid
        Values for some parameters; every combination is tried. By default the method's own grid.
    line
        Values for further parameters, searched one after another from the best setting so far.
    params
        Parameters that stay fixed. ``random_state`` also seeds the folds.
    metric
        Averaged over all directions within each held-out fold. By default ``map``, or
        ``percentage@0.2`` without labels.
    """
    data, estimator = open_dataset(dataset), as_method(method, params)
    FOLDS.check("folds", folds)
    fixed = {key.partition(".")[0] for key in params or {}}
    default = {key: values for key, values in estimator._grid.items() if key not in fixed}
    grid, line = _listed(grid or ({} if line else default)), _listed(line or {})
    if not grid and not line:
        raise InputError("Every parameter of the usual grid is set. Name what to try with --grid.")
    for key in (key for key in params or {} if "." in key and key.partition(".")[0] in grid | line):
        raise InputError(f"{key} is set, but the search would replace it. Search by modality too.")
    everything = training_set(data, "train")
    if len(everything.features) < 2:
        raise InputError("Tuning ranks one modality for another, and this data set has one.")
    if len(everything) < 2 * folds:
        raise InputError(f"{len(everything)} training rows are too few for {folds} folds.")
    labelled = everything.labels.matrix.nnz > 0
    [chosen] = choose(
        metric or ("map" if labelled else "percentage@0.2"), paired=True, labelled=labelled
    )
    first = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    for setting in first + [{key: value} for key, values in line.items() for value in values]:
        candidate = as_method(estimator, setting)
        require_memory(candidate._memory(candidate._training_set(everything)))

    identity = identity_of(data, estimator) | {
        # As lists, because scores are stored by their position in this order.
        "grid": [[key, values] for key, values in grid.items()],
        "line": [[key, values] for key, values in line.items()],
        "folds": folds,
        "metric": str(chosen),
    }
    with (
        writing(output, overwrite, [data._store]) as out,
        using_stores(data._store.folder, out.visible_part),
    ):
        work = Job.begin(out, "tuning", identity, stages={}, **about(data))
        search = _Search(work, data, estimator, folds, chosen)
        trials = search.stage("tune-grid", first, [])
        for key, values in line.items():
            along = [trials[0]["setting"] | {key: value} for value in values]
            trials = search.stage(f"tune-{key}", along, trials)
        best = as_method(estimator, trials[0]["setting"])._plain_params()
        rows = ([settings(t["setting"]), t["mean"], t["std"], *t["folds"]] for t in trials)
        header = ["setting", "mean", "std", *(f"fold {fold}" for fold in range(folds))]
        out.files.write("trials.csv", csv_table(header, rows))
        out.files.write("best.json", json.dumps(best, indent=2).encode())
        work.record(best=best, files=["best.json", "trials.csv"], complete=True)
    return TuneResult(estimator._name, str(chosen), best, trials, work.blocks, data.synthetic)


def _listed(grid: Grid) -> dict[str, list[Any]]:
    for key, values in grid.items():
        if isinstance(values, str) or not np.iterable(values) or not len(values):
            raise InputError(f"The values to try for {key} must be a list, not {values!r}.")
    return {key: list(map(rules.plain, values)) for key, values in grid.items()}


@dataclass(frozen=True)
class _Search:
    work: Job
    data: Dataset
    estimator: Method
    folds: int
    metric: Metric

    def stage(
        self, name: str, wanted: list[dict[str, Any]], earlier: list[dict[str, Any]]
    ) -> list[dict[str, Any]]:
        """Try the new settings among ``wanted``; return all trials so far, the best first."""
        fresh = [setting for setting in wanted if all(setting != t["setting"] for t in earlier)]
        stages = self.work.manifest["stages"]
        if name not in stages:
            stages[name] = [
                self.work.store.folder.array(name, (len(fresh) * self.folds,), float, 1)
            ]
            self.work.record()
        [scores] = stages[name]

        def task_for(number: int, _: int) -> tuple[Any, ...]:
            candidate = as_method(self.estimator, fresh[number // self.folds])
            seed = self.estimator.random_state or 0
            return (
                candidate,
                Dataset(self.data._store),
                self.folds,
                seed,
                self.metric,
                scores,
                number,
            )

        self.work.fill(name, [scores], _validate, task_for)
        trials = [
            {
                "setting": setting,
                "mean": float(np.nanmean(row)),
                "std": float(np.nanstd(row)),
                "folds": row.tolist(),
            }
            for setting, row in zip(fresh, scores.read().reshape(-1, self.folds), strict=True)
        ]
        sign = 1 if self.metric.family == "median_rank" else -1
        return sorted(earlier + trials, key=lambda trial: sign * trial["mean"])


def _validate(
    estimator: Method,
    data: Dataset,
    folds: int,
    seed: int,
    metric: Metric,
    scores: StoredArray,
    number: int,
) -> None:
    everything = training_set(data, "train")
    held_out = assign_folds(everything.labels, folds, seed) == number % folds
    labels = everything.labels[held_out]
    features = {m: rows[held_out] for m, rows in everything.features.items()}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DxmWarning)  # a poor setting shows in its score
        estimator._fit_and_gather(estimator._training_set(everything.where(~held_out)), None)
        items = {m: estimator.transform(rows, m) for m, rows in features.items()}
        evaluator, figures = Evaluator([metric], labels), []
        for source, target in permutations(features, 2):
            queries = (
                items[source]
                if estimator._symmetric
                else estimator.transform(features[source], source, target)
            )
            scorer, values = estimator._scorer(items[target], source, target), []
            for batch in score_batches(len(labels), len(labels)):
                matrix = scorer(queries[batch])
                values.append(
                    evaluator(matrix, model_steps(matrix), labels[batch], batch.start)[:, 0]
                )
            figures.append(overall(metric, np.concatenate(values)))
    scores.write(number, np.array([np.mean(figures)]))
