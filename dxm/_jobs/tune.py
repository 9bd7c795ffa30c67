"""Choosing parameters by cross-validation on the training split alone."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from dxm._data.settings import DEFAULT_METHOD
from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.fitting import memory_for, rows_for_job, sound_rows
from dxm._evaluation import validation
from dxm._evaluation.validation import CrossValidation, Grid, Trial
from dxm._plugins.methods import MethodLike, as_method
from dxm._report.report import tuning_files
from dxm._report.results import TuneResult
from dxm._runtime.tasks import require_memory
from dxm._stages import fitting
from dxm._stages.job import Job, begin_job, job_transaction
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Location
from dxm._store.manifests import TuningManifest
from dxm._user_code.portable import PickledByValue
from dxm.base import Method


def tune(
    dataset: Location | Dataset,
    output: Location,
    method: MethodLike = DEFAULT_METHOD,
    *,
    grid: Grid | None = None,
    line: Grid | None = None,
    params: Mapping[str, Any] | None = None,
    folds: int = 5,
    metric: str | None = None,
    overwrite: bool = False,
) -> TuneResult:
    """Cross-validate settings on ``train``, and write ``best.json``, ``trials.csv`` and a report.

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
        ``pair_mrr`` without labels.

    Examples
    --------
    >>> import dxm
    >>> result = dxm.tune(digits, "tuning", "cca", grid={"ridge": [0.1, 1.0]}, folds=2)
    >>> len(result.trials)
    2
    """
    data = open_dataset(dataset)
    estimator = as_method(method, params)
    validation.FOLDS.check("folds", folds)
    grid, line = _values_to_try(estimator, grid, line, fixed=list(params or {}))
    everything = fitting.training_set(data, "train")
    chosen = validation.metric_for(everything, metric, folds)
    combinations = validation.combinations_of(grid)
    singles = [{key: value} for key, values in line.items() for value in values]
    for setting in combinations + singles:
        candidate = as_method(estimator, setting)
        require_memory(memory_for(candidate, rows_for_job(candidate, everything)))

    identity = fitting.identity_of(data, estimator)
    identity.grid = parameters.plain(list(grid.items()))
    identity.line = parameters.plain(list(line.items()))
    identity.folds = folds
    identity.metric = str(chosen)
    with job_transaction(output, overwrite, [data._store]) as out:
        work = begin_job(out, TuningManifest, identity, **fitting.about(data))
        if not work.store.complete:  # the folds' own warnings aren't shown
            sound_rows(estimator, rows_for_job(estimator, everything))
        search = partial(
            _search, work, estimator, CrossValidation.of(estimator, data, folds, chosen)
        )
        trials = search("tune-grid", combinations, [])
        for key, values in line.items():
            along = [trials[0]["setting"] | {key: value} for value in values]
            trials = search(f"tune-{key}", along, trials)
        best = parameters.as_json(as_method(estimator, trials[0]["setting"]))
        name = parameters.name_of(type(estimator))
        trials = parameters.plain(trials)
        result = TuneResult(name, str(chosen), best, trials, work.blocks, data.synthetic)
        out.write_files(work.store, tuning_files(result))
        work.manifest.best = best
        work.finish()
    return result


def _values_to_try(
    estimator: Method, grid: Grid | None, line: Grid | None, fixed: list[str]
) -> tuple[dict[str, list[Any]], dict[str, list[Any]]]:
    if not grid and not line:
        if not type(estimator).grid:
            name = parameters.name_of(type(estimator))
            raise InputError(f"{name} has no grid of its own. Name what to try with --grid.")
        grid = validation.usual_grid(estimator, fixed)
        if not grid:
            raise InputError(
                "Every parameter of the usual grid is set. Name what to try with --grid."
            )
    combined, in_turn = validation.listed(grid or {}), validation.listed(line or {})
    for key in fixed:
        name, _, modality = key.partition(".")
        if modality and name in combined | in_turn:
            raise InputError(
                f"{key} is set, but the search would replace it. Search by modality too."
            )
    return combined, in_turn


def _search(
    work: Job[TuningManifest],
    estimator: Method,
    folds: CrossValidation,
    stage: str,
    wanted: list[dict[str, Any]],
    earlier: list[Trial],
) -> list[Trial]:
    """Try the new settings among ``wanted``; return all trials so far, the best first."""
    tried = [trial["setting"] for trial in earlier]
    fresh = [setting for setting in wanted if setting not in tried]
    stages, n_folds = work.manifest.stages, folds.n_folds
    if stage not in stages:
        stages[stage] = [work.store.folder.array(stage, (len(fresh) * n_folds,), float, 1)]
        work.publish()
    [scores] = stages[stage]

    def task_for(place: int, _: int) -> tuple[Any, ...]:
        return scores, place, PickledByValue(as_method(estimator, fresh[place // n_folds]))

    work.fill(stage, [scores], folds.value_into, task_for)
    values = scores.read().reshape(-1, n_folds)
    return validation.ranked_trials(earlier, fresh, values, folds.metric)
