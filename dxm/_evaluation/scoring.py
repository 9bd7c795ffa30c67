"""What is ranked for which metrics, and how a run goes from its rankings to its report."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from dxm._errors import InputError, warn
from dxm._estimator.fitting import memory_for
from dxm._estimator.tags import has_own_score, has_tag
from dxm._estimator.training_set import TrainingSet
from dxm._evaluation.details import details
from dxm._evaluation.queries import QueryValues, likely_slices, slices_of
from dxm._evaluation.ranking import CHEAP_CUTS, Ranking, ranking_memory, sides, with_values
from dxm._metrics.evaluator import CURVE_POINTS, column_of, overall_values
from dxm._metrics.names import RSUM, SUMMED, Metric, choose
from dxm._report.report import REPORT, report_files
from dxm._report.results import RunResult
from dxm._runtime.trace import Trace, current_trace
from dxm._stages import encoding
from dxm._stages.job import Job
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset, Split
from dxm._store.manifests import Identity, Protocol, RunManifest
from dxm._store.store import Store, open_store
from dxm._store.transaction import Transaction
from dxm.base import Method

if TYPE_CHECKING:
    import pandas as pd

EMBEDDING_ALLOWANCE = 128  # columns beside the classes', for the memory estimate


def gallery_name(data: Dataset, asked: str | None) -> str:
    return asked or ("gallery" if "gallery" in data else "test")


def memory_to_run(estimator: Method, rows: TrainingSet, queries: Split, gallery: Split) -> int:
    sources = set(encoding.modalities_in(queries)) & set(rows.features)
    targets = set(encoding.modalities_in(gallery)) & set(rows.features)
    if not any(source != target for source in sources for target in targets):
        raise InputError(
            "A run ranks one modality for another, and this data set has no such pair."
        )
    must_hold = has_own_score(type(estimator))
    to_fit = memory_for(estimator, rows)
    width = len(rows.all_labels.classes) + EMBEDDING_ALLOWANCE
    if has_tag(type(estimator), "learns_nothing"):  # its vectors are the features, made dense
        width = max(rows.widths.values())
    # Of what a fit needs, about half stays in memory as the model.
    to_rank = to_fit // 2 + ranking_memory(len(gallery), width, must_hold)
    return max(to_fit, to_rank)


def usual_metrics_and(asked: Iterable[str], queries: Split, gallery: Split) -> list[Metric]:
    paired = queries is gallery
    labelled = bool(queries._labels.matrix.nnz and gallery._labels.matrix.nnz)
    usual = choose(None, paired=paired, labelled=labelled)
    return list(dict.fromkeys(usual + choose(asked, paired=paired, labelled=labelled)))


def metrics_to_resume(out: Transaction, chosen: list[Metric], asked: list[str]) -> list[Metric]:
    """An earlier release's run keeps its metrics, if it lacks only usual ones not asked for."""
    identity = out.existing.manifest.identity if out.existing and not out.overwrite else None
    stored = (identity and identity.metrics) or []
    by_name = {str(metric): metric for metric in chosen}
    if stored and {str(Metric.parse(name)) for name in asked} <= set(stored) <= set(by_name):
        return [by_name[name] for name in stored]
    return chosen


def declare_tables(store: Store[RunManifest], directions: list[Ranking]) -> None:
    """For each direction, the array that will hold a row of metric values for each query."""
    for ranking in directions:
        n_cuts = len(CHEAP_CUTS) if ranking.is_by_class else 0
        shape = (len(ranking.queries), len(ranking.metrics) + n_cuts + CURVE_POINTS)
        table = store.folder.array(ranking.stage, shape, np.float64, ranking.queries.chunk_rows)
        store.manifest.per_query[ranking.name] = table


def _fill_table(work: Job[RunManifest], ranking: Ranking, table: StoredArray) -> None:
    if ranking.splits_by_gallery() and not table.written():
        with work.timing(ranking.stage):
            ranking.evaluate_into(table, 0, len(table))
        work.publish()
        work.blocks["computed"] += table.n_chunks
    else:
        evaluate_block = partial(ranking.evaluate_into, table)
        work.fill(ranking.stage, [table], evaluate_block, lambda start, stop: (start, stop))


def evaluate_and_report(work: Job[RunManifest], directions: list[Ranking]) -> None:
    _evaluate(work, directions)
    manifest = work.manifest
    if not manifest.complete or REPORT not in work.store.files.children():
        files = report_files({manifest.method: manifest}, once_drawn=partial(_trace_of, work))
        work.output.write_files(work.store, files)
        work.finish()


def _evaluate(work: Job[RunManifest], directions: list[Ranking]) -> None:
    manifest = work.manifest
    queries, gallery = sides(work.store)
    grouped = bool(manifest.protocol and manifest.protocol.groups)
    scores, shown = {}, {}
    ties: list[str] = []
    with ThreadPoolExecutor(1) as meanwhile:  # what the client can do while the workers rank
        segments = [queries] if queries is gallery else [queries, gallery]
        counting = meanwhile.submit(encoding.count_flags, segments)
        if not manifest.complete:
            meanwhile.submit(import_module, "dxm._report.figures")
        slicing = meanwhile.submit(list, () if manifest.complete else likely_slices(queries))
        for planned in directions:
            stored = manifest.per_query[planned.name]
            n_cuts = stored.shape[1] - len(planned.metrics) - CURVE_POINTS
            ranking = replace(planned, cuts=CHEAP_CUTS[:n_cuts])
            _fill_table(work, ranking, stored)
            table = stored.read()
            scores[ranking.name] = overall_values(ranking.metrics, table, grouped)
            if scores[ranking.name] and not manifest.complete:
                values = QueryValues(queries, manifest.metrics, {ranking.name: table})
                weak = values.weak_slices(slicing.result())
                shown[ranking.name] = details(ranking, table, queries, gallery, weak)
                ties += ranking.tie_notes(table)
    scores = with_values(scores)
    codes, notes = counting.result()
    notes = manifest.notes if manifest.complete else manifest.notes + notes + ties
    for note in notes:
        warn(note)
    if not manifest.complete:
        manifest.scores = scores
        manifest.details = work.store.folder.tree("details").save(shown)
        manifest.codes = codes
        manifest.notes = notes


def _trace_of(work: Job[RunManifest]) -> Trace | None:
    """That of the command which finishes the run, which stores it."""
    manifest, trace = work.manifest, current_trace()
    if manifest.complete or trace is None:
        return Trace.of_tree(manifest.trace.load()) if manifest.trace else None
    trace.stop()
    trace.resumed = work.is_resumed
    manifest.trace = work.store.folder.tree("trace").save(trace.as_tree())
    manifest.timing = trace.summary()
    return trace


def stored_values(store: Store[RunManifest], metrics: list[str]) -> QueryValues | None:
    """None if the run lacks one of the metrics."""
    manifest = store.manifest
    needed = {name for metric in metrics for name in (SUMMED if metric == RSUM else [metric])}
    if not needed <= set(manifest.metrics):
        return None
    values = {}
    for direction, stored in manifest.per_query.items():
        table = stored.read()
        columns = [column_of(metric, table, manifest.metrics) for metric in metrics]
        values[direction] = np.column_stack(columns)
    return QueryValues(sides(store)[0], metrics, values)


def _per_query(
    url: str, identity: Identity | None, metrics: list[str], values: dict[str, np.ndarray] | None
) -> "pd.DataFrame":
    """The run is opened again, since a result that held it would keep a replaced one on disk."""
    store = open_store(url, RunManifest)
    if store.manifest.identity != identity:
        raise InputError(f"{store.files} has been replaced since this result was made.")
    queries, _ = sides(store)
    found = QueryValues(queries, metrics, values) if values else stored_values(store, metrics)
    assert found is not None
    return found.frame()


def run_result(
    store: Store[RunManifest],
    blocks: dict[str, int],
    by: Iterable[str] = (),
    values: QueryValues | None = None,
    protocol: Protocol | None = None,
) -> RunResult:
    """``values`` and their ``protocol`` take the place of the stored ones."""
    manifest = store.manifest
    protocol = protocol or manifest.protocol
    assert protocol is not None
    scores = with_values(values.scores()) if values else manifest.scores
    metrics = values.metrics if values else manifest.metrics
    unstored = values.values if values else None
    per_query = partial(_per_query, store.files.url, manifest.identity, metrics, unstored)
    slices = {key: slices_of(sides(store)[0], key) for key in by}
    if slices:
        values = values or stored_values(store, metrics)
    return RunResult(
        method=manifest.method,
        params=manifest.params,
        scores=scores,
        blocks=blocks,
        protocol=protocol.model_dump(exclude_none=True),
        codes=manifest.codes,
        synthetic=manifest.synthetic,
        report=f"{store.files}/{REPORT}",
        seconds=manifest.seconds,
        notes=manifest.notes,
        timing=manifest.timing,
        by=values.by(slices) if values else {},
        _per_query=per_query,
    )
