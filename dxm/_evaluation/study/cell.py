"""One method on one split. A single task tunes, fits and ranks, and keeps only the scores."""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np

from dxm._errors import DxmWarning, InputError, JobError
from dxm._estimator import parameters
from dxm._estimator.fitting import fit_for_job, rows_for_job
from dxm._estimator.storing import training_of
from dxm._evaluation.details import class_details
from dxm._evaluation.local_rankings import LocalRankings
from dxm._evaluation.ranking import Ranking
from dxm._evaluation.study.entries import failure_text
from dxm._evaluation.validation import best_setting
from dxm._metrics.names import Metric
from dxm._plugins.methods import as_method
from dxm._runtime.usage import Usage, measuring
from dxm._stages.fitting import training_set
from dxm._stages.job import provenance
from dxm._store.dataset import Dataset, Split
from dxm._store.files import DamagedError
from dxm._store.trees import StoredTree
from dxm._user_code.portable import Portable
from dxm.base import Method


@dataclass(frozen=True)
class Design:
    """What all cells of a benchmark have in common."""

    gallery: str
    metrics: Sequence[Metric]
    folds: int
    #: What tuning optimises, if there is any.
    tuned_for: Metric | None


@dataclass
class Cell:
    """As it is stored, so its fields' names are part of the format."""

    #: By direction and metric.
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    #: By direction, the precision-recall curve and the MAP of each class.
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Queries × directions × metrics, for the first split only. It may be the only one.
    per_query: np.ndarray | None = None
    #: The setting that tuning chose.
    tuned: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    usage: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)


def compute_into(
    tree: StoredTree,
    design: Design,
    data: Dataset,
    example: Portable[Method],
    grid: dict[str, Any],
    number: int,
) -> str | None:
    """Store the cell, or return why the method failed. A fault of the storage ends the job."""
    if tree.exists():  # Dask may repeat a task
        return None
    try:
        # A cell keeps its reservations as notes.
        with warnings.catch_warnings(action="ignore", category=DxmWarning):
            estimator = parameters.unfitted_copy(example.load())
            with measuring() as usage:
                cell = _compute(estimator, grid, data, design, usage)
    except (JobError, DamagedError):
        raise
    except (Exception, SystemExit) as error:  # research code often ends with sys.exit()
        return failure_text(error)
    if number:
        cell.per_query = None
    cell.usage = asdict(usage)
    cell.versions = provenance().versions
    if "torch" in sys.modules:
        cell.versions["torch"] = version("torch")
    tree.save(vars(cell))
    return None


def _compute(
    estimator: Method, grid: dict[str, Any], data: Dataset, design: Design, usage: Usage
) -> Cell:
    cell = Cell()
    if design.tuned_for and grid:
        with usage.timing("tune"):
            setting = best_setting(estimator, grid, data, design.folds, design.tuned_for)
        estimator = as_method(estimator, setting)
        cell.tuned = parameters.plain(setting)
    rows = rows_for_job(estimator, training_set(data, "train", estimator))
    with usage.timing("fit"):
        fit_for_job(estimator, rows)
    cell.notes += training_of(estimator).notes
    queries, gallery = data["test"], data[design.gallery]
    with usage.timing("rank"), LocalRankings(estimator, queries._entry, gallery._entry) as rankings:
        _score(cell, rankings.among(rows.features, design.metrics), queries)
    cell.notes += rankings.notes
    return cell


def _score(cell: Cell, rankings: Iterable[Ranking], queries: Split) -> None:
    grouped = queries._groups is not None
    per_query = []
    for ranking in rankings:
        values = ranking.evaluate_all()
        if scores := ranking.scores(values, grouped):
            cell.scores[ranking.name] = scores
            cell.details[ranking.name] = class_details(ranking, values, queries._classes)
            cell.notes += ranking.tie_notes(values)
            per_query.append(values[:, : len(ranking.metrics)])
    if not per_query:
        raise InputError("No test query has a pair or labels that these metrics could count.")
    cell.per_query = np.stack(per_query, axis=1)
