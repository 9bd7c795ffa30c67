"""What is ranked for which metrics, and how a run goes from its rankings to its report."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import numpy as np

from dxm._errors import InputError, warn
from dxm._estimator.fitting import memory_for
from dxm._estimator.tags import has_own_score, has_tag
from dxm._estimator.training_set import TrainingSet
from dxm._evaluation.details import details
from dxm._evaluation.ranking import Ranking, ranking_memory, sides, with_values
from dxm._metrics.evaluator import CURVE_POINTS
from dxm._metrics.names import Metric, choose
from dxm._report.report import REPORT, report_files
from dxm._report.results import RunResult
from dxm._runtime.trace import Trace, current_trace
from dxm._stages import encoding
from dxm._stages.job import Job
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset, Split
from dxm._store.manifests import Protocol, RunManifest
from dxm._store.store import Store
from dxm._store.transaction import Transaction
from dxm.base import Method

EMBEDDING_ALLOWANCE = 128  # columns beside the classes', for the memory estimate


def gallery_name(data: Dataset, asked: str | None) -> str:
    return asked or ("gallery" if "gallery" in data else "test")


def memory_to_run(estimator: Method, rows: TrainingSet, queries: Split, gallery: Split) -> int:
    require_a_direction(queries, gallery, rows.features)
    must_hold = has_own_score(type(estimator))
    to_fit = memory_for(estimator, rows)
    width = len(rows.all_labels.classes) + EMBEDDING_ALLOWANCE
    if has_tag(type(estimator), "learns_nothing"):  # its vectors are the features, made dense
        width = max(rows.widths.values())
    # Of what a fit needs, about half stays in memory as the model.
    to_rank = to_fit // 2 + ranking_memory(len(gallery), width, must_hold)
    return max(to_fit, to_rank)


def require_a_direction(queries: Split, gallery: Split, fitted: Iterable[str]) -> None:
    sources = set(encoding.modalities_in(queries)) & set(fitted)
    targets = set(encoding.modalities_in(gallery)) & set(fitted)
    if not any(source != target for source in sources for target in targets):
        raise InputError(
            "A run ranks one modality for another, and this data set has no such pair."
        )


def usual_metrics_and(asked: Iterable[str], queries: Split, gallery: Split) -> list[Metric]:
    paired = queries is gallery
    labelled = bool(queries._labels.matrix.nnz and gallery._labels.matrix.nnz)
    usual = choose(None, paired=paired, labelled=labelled)
    return list(dict.fromkeys(usual + choose(asked, paired=paired, labelled=labelled)))


def metrics_to_resume(out: Transaction, chosen: list[Metric], asked: list[str]) -> list[Metric]:
    """A stored run keeps its own metrics, if it lacks only usual ones that weren't asked for."""
    identity = out.existing.manifest.identity if out.existing and not out.overwrite else None
    stored = (identity and identity.metrics) or []
    by_name = {str(metric): metric for metric in chosen}
    if stored and {str(Metric.parse(name)) for name in asked} <= set(stored) <= set(by_name):
        return [by_name[name] for name in stored]
    return chosen


def declare_tables(store: Store[RunManifest], directions: list[Ranking]) -> None:
    """For each direction, the array that will hold a row of metric values for each query."""
    for ranking in directions:
        shape = (len(ranking.queries), len(ranking.metrics) + CURVE_POINTS)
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


def evaluate_stage(work: Job[RunManifest], directions: list[Ranking]) -> None:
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
        for ranking in directions:
            stored = manifest.per_query[ranking.name]
            _fill_table(work, ranking, stored)
            table = stored.read()
            scores[ranking.name] = ranking.scores(table, grouped)
            if scores[ranking.name] and not manifest.complete:
                shown[ranking.name] = details(ranking, table, queries, gallery)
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


def report_stage(work: Job[RunManifest]) -> None:
    manifest = work.manifest
    if not manifest.complete or REPORT not in work.store.files.children():
        files = report_files({manifest.method: manifest}, once_drawn=partial(_trace_of, work))
        work.output.write_files(work.store, files)
        work.finish()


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


def run_result(
    store: Store[RunManifest],
    scores: dict[str, dict[str, float]],
    blocks: dict[str, int],
    protocol: Protocol,
) -> RunResult:
    manifest = store.manifest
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
    )
