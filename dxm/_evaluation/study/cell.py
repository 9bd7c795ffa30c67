"""A benchmark's cells: each is one method on one split.

One task tunes, fits and ranks a cell, and stores only its scores. Only missing cells are computed,
and one method's failure stops no other.
"""

import sys
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from dxm._errors import DxmWarning, InputError, JobError
from dxm._estimator import parameters
from dxm._estimator.fitting import fit_for_job, rows_for_job
from dxm._estimator.storing import training_of
from dxm._evaluation import scoring
from dxm._evaluation.details import class_details, sampled_hits
from dxm._evaluation.local_rankings import LocalRankings
from dxm._evaluation.ranking import CUTS, Ranking
from dxm._evaluation.study.entries import Entry, failure_text
from dxm._evaluation.study.splits import Splits
from dxm._evaluation.validation import CrossValidation, combinations_of
from dxm._metrics.evaluator import overall_values
from dxm._metrics.names import Metric
from dxm._plugins.methods import as_method
from dxm._report.comparison import TableStyle
from dxm._runtime.tasks import map_tasks, require_memory
from dxm._runtime.usage import Usage, measuring
from dxm._stages.fitting import training_set
from dxm._stages.job import provenance
from dxm._store.dataset import Dataset, Split
from dxm._store.documents import digest
from dxm._store.files import DamagedError
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, existing
from dxm._user_code.portable import PickledByValue
from dxm._version import __version__
from dxm.base import Method


@dataclass(frozen=True)
class Design:
    """What all cells of a benchmark have in common."""

    gallery: str
    metrics: Sequence[Metric]
    folds: int
    #: What tuning optimises, if there is any.
    tuned_for: Metric | None
    #: For how many of its queries a cell keeps the first hits, to be shown as examples.
    n_sampled: int = 0


@dataclass
class Cell:
    """As it is stored, so its fields' names are part of the format."""

    #: By direction and metric.
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    #: By direction, the curves of precision and the MAP of each class.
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
    example: PickledByValue[Method],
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
            validation = CrossValidation.of(estimator, data, design.folds, design.tuned_for)
            setting = validation.best_setting(estimator, grid)
        estimator = as_method(estimator, setting)
        cell.tuned = parameters.plain(setting)
    rows = rows_for_job(estimator, training_set(data, "train", estimator))
    with usage.timing("fit"):
        fit_for_job(estimator, rows)
    cell.notes += training_of(estimator).notes
    queries, gallery = data["test"], data[design.gallery]
    with usage.timing("rank"), LocalRankings(estimator, queries._entry, gallery._entry) as rankings:
        _score(cell, rankings.among(rows.features, design.metrics), queries, design.n_sampled)
    cell.notes += rankings.notes
    return cell


def _score(cell: Cell, rankings: Iterable[Ranking], queries: Split, n_sampled: int) -> None:
    grouped = queries._groups is not None
    per_query = []
    for ranking in (replace(one, cuts=CUTS if one.is_by_class else ()) for one in rankings):
        values = ranking.evaluate_all()
        if scores := overall_values(ranking.metrics, values, grouped):
            cell.scores[ranking.name] = scores
            cell.details[ranking.name] = class_details(ranking, values, queries._classes)
            if n_sampled:
                cell.details[ranking.name]["sample"] = sampled_hits(ranking, values, n_sampled)
            cell.notes += ranking.tie_notes(values)
            per_query.append(values[:, : len(ranking.metrics)])
    if not per_query:
        raise InputError("No test query has a pair or labels that these metrics could count.")
    cell.per_query = np.stack(per_query, axis=1)


DIED = "Its workers died each time that it ran: it may crash, or need more memory."


def need_of(entry: Entry, data: Dataset, gallery: str) -> int | str:
    """A worker's bytes for one cell, or why the method can't run on this data. No row is read."""
    try:
        everything = training_set(data, "train", entry.estimator)
        sizes = []
        for setting in combinations_of(entry.grid):
            candidate = as_method(entry.estimator, setting)
            rows = rows_for_job(candidate, everything)
            splits = (data["test"], data[gallery])
            sizes.append(scoring.memory_to_run(candidate, rows, *splits))
    except (JobError, DamagedError):
        raise
    except Exception as error:
        return failure_text(error)
    return max(sizes)


@dataclass
class Study:
    """A benchmark that has been checked, and is ready to run."""

    splits: Splits
    design: Design
    entries: list[Entry]
    #: By name, what ``need_of`` gives, and why each method that ``all`` passed over can't apply.
    needs: dict[str, int | str]
    skipped: dict[str, str]
    #: What the table has, and how. No cell depends on these four.
    metrics: list[str]
    baseline: str | None
    style: TableStyle
    command: str


@dataclass
class Cells:
    """A study's methods × splits, in a store's folder."""

    study: Study
    folder: Folder
    #: By the name of the cell. They are never stored, so the next command tries them again.
    failures: dict[str, str] = field(default_factory=dict)

    def row(self, entry: Entry) -> dict[str, StoredTree]:
        """By name, which stands for all that decides a cell, beyond the benchmark's identity."""
        design, splits = self.study.design, self.study.splits
        tuning = [design.folds, str(design.tuned_for)] if entry.grid else None
        metrics = [str(metric) for metric in design.metrics]
        key = digest([__version__, entry.identity, tuning, metrics, splits.rule, design.n_sampled])
        names = [f"cell-{key}-{number}" for number in range(splits.count)]
        return {name: self.folder.tree(name) for name in names}

    @property
    def planned(self) -> dict[str, StoredTree]:
        """One method under two names has its cells once."""
        return {
            name: tree for entry in self.study.entries for name, tree in self.row(entry).items()
        }

    def done(self) -> list[StoredTree]:
        trees = list(self.planned.values())
        stored = existing(trees)
        return [tree for tree in trees if tree in stored]

    def _missing(self, entry: Entry) -> dict[str, int]:
        """The numbers of the splits that are still to try, by the names of their cells."""
        row = self.row(entry)
        stored = existing(list(row.values()))
        return {
            name: number
            for number, (name, tree) in enumerate(row.items())
            if name not in self.failures and tree not in stored
        }

    def _fail(self, entry: Entry, reason: str) -> None:
        self.failures |= dict.fromkeys(self._missing(entry), reason)

    def fill(self) -> None:
        for entry in filter(self._missing, self.study.entries):
            need = self.study.needs[entry.name]
            try:
                if isinstance(need, str):
                    raise InputError(need)
                require_memory(need)
            except InputError as error:
                self._fail(entry, str(error))
        if self._survives(self.study.entries):
            return
        # Dask may blame any task of a worker that dies, so each method is now tried alone.
        for entry in self.study.entries:
            if not self._survives([entry]):
                self._fail(entry, DIED)

    def _survives(self, entries: list[Entry]) -> bool:
        splits, design = self.study.splits, self.study.design
        tasks = {}
        for entry in entries:
            for name, number in self._missing(entry).items():
                example = PickledByValue(entry.in_repeat(number, splits.seeds))
                tree, data = self.folder.tree(name), splits.draw(number)
                tasks[name] = (tree, design, data, example, entry.grid, number)
        # Split by split, so that the time left is a fair guess.
        names = sorted(tasks, key=lambda name: tasks[name][-1])
        outcomes = map_tasks(
            "benchmark", compute_into, [tasks[name] for name in names], done=len(self.done())
        )
        try:
            for name, failure in zip(names, outcomes, strict=True):
                if failure:
                    self.failures[name] = failure
        except JobError as error:
            from distributed import KilledWorker  # slow to import

            if not isinstance(error.__cause__, KilledWorker):
                raise
            return False
        return True
