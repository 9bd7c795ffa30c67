"""One method on one split. A single task tunes, fits and ranks, and keeps only the scores."""

import sys
import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np

from dxm._data.directions import Direction, EncodingKey
from dxm._data.groups import Distinct
from dxm._errors import DxmWarning, InputError, JobError
from dxm._estimator import flags, parameters
from dxm._estimator.encoding import encode_block, require_one_width
from dxm._estimator.fitting import fit_for_job, rows_for_job
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.storing import training_of
from dxm._estimator.traits import is_symmetric
from dxm._evaluation import ranking
from dxm._evaluation.details import class_details
from dxm._evaluation.study.entries import failure_text
from dxm._evaluation.validation import best_setting
from dxm._metrics.evaluator import CURVE_POINTS, Evaluator
from dxm._metrics.names import Metric
from dxm._plugins.methods import as_method
from dxm._runtime.rows import block_rows, cut, ranges
from dxm._runtime.usage import Usage, measuring
from dxm._stages.encoding import modalities_in
from dxm._stages.fitting import training_set
from dxm._stages.job import provenance
from dxm._store.dataset import Dataset, Split
from dxm._store.files import DamagedError
from dxm._store.selections import Selection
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
    with usage.timing("rank"):
        queries = _Side(estimator, data["test"], list(rows.features))
        gallery = queries
        if design.gallery != "test":
            gallery = _Side(estimator, data[design.gallery], list(rows.features))
        _score(cell, estimator, queries, gallery, design.metrics)
    cell.notes += list(dict.fromkeys(queries.notes + gallery.notes))
    return cell


class _Side:
    """A split's distinct rows in each modality, which are encoded when first needed."""

    def __init__(self, method: Method, split: Split, fitted: list[str]) -> None:
        self.split = split
        modalities = [modality for modality in modalities_in(split) if modality in fitted]
        self.distinct = {m: split._entry.distinct(m) for m in modalities}
        self.notes: list[str] = []
        self._method = method
        self._items: dict[str, np.ndarray] = {}

    def as_items(self, modality: str) -> np.ndarray:
        if modality not in self._items:
            self._items[modality] = self._encode(modality, None)
        return self._items[modality]

    def as_queries(self, source: str, target: str) -> np.ndarray:
        if is_symmetric(type(self._method)):
            return self.as_items(source)
        return self._encode(source, target)

    def _encode(self, modality: str, target: str | None) -> np.ndarray:
        rows = Selection(self.split.features[modality], self.distinct[modality].rows)
        blocks = [
            encode_block(self._method, cut(rows, start, stop, modality), modality, target)
            for start, stop in ranges(len(rows), block_rows(*rows.shape))
        ]
        require_one_width(self._method, modality, *(block.vectors.shape[1] for block in blocks))
        name = EncodingKey(modality, target)
        self.notes += flags.describe(np.concatenate([b.flags for b in blocks]), f"{name} codes")
        return np.concatenate([block.vectors for block in blocks], dtype=np.float64)


def _score(
    cell: Cell, method: Method, queries: _Side, gallery: _Side, metrics: Sequence[Metric]
) -> None:
    names = [str(metric) for metric in metrics]
    grouped = queries.split._groups is not None
    tables = []
    for source, asking in queries.distinct.items():
        for target, items in gallery.distinct.items():
            if source == target:
                continue
            name = str(Direction(source, target))
            searched = InMemoryGallery.of(method, gallery.as_items(target), source, target)
            vectors = queries.as_queries(source, target)
            table = _table(searched, items, vectors, asking, len(queries.split), metrics)
            if scores := ranking.overall_scores(metrics, table, grouped):
                cell.scores[name] = scores
                cell.details[name] = class_details(names, table, asking, queries.split._classes)
                checked = ranking.queries_to_check(table[asking.rows, : len(metrics)])
                cell.notes += ranking.tie_notes(name, searched, vectors[checked])
                tables.append(table[:, : len(metrics)])
    if not tables:
        raise InputError("No test query has a pair or labels that these metrics could count.")
    cell.per_query = np.stack(tables, axis=1)


def _table(
    gallery: InMemoryGallery,
    items: Distinct,
    vectors: np.ndarray,
    queries: Distinct,
    n_rows: int,
    metrics: Sequence[Metric],
) -> np.ndarray:
    """As in a run: NaN for a row that lacks the modality or repeats a query."""
    table = np.full((n_rows, len(metrics) + CURVE_POINTS), np.nan)
    table[queries.rows] = gallery.evaluate(vectors, queries, Evaluator(metrics, items))
    if not items.labels.matrix.nnz:
        ranking.drop_values_by_class(table, metrics)
    return table
