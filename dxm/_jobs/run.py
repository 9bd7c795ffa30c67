"""The main job: fit, encode, evaluate every direction, report."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from dxm._data.parameters import COUNT, NONE
from dxm._errors import InputError, warn
from dxm._evaluation.evaluator import CURVE_POINTS
from dxm._evaluation.names import Metric, choose
from dxm._jobs import scoring, segments
from dxm._jobs.bookkeeping import Job
from dxm._jobs.fit import about, fit_stage, identity_of, training_set
from dxm._methods.base import Method
from dxm._methods.registry import as_method
from dxm._report.report import REPORT, write_report
from dxm._report.results import RunResult
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Location
from dxm._store.output import writing
from dxm._store.store import Store, open_store

EMBEDDING_ALLOWANCE = 128  # columns beside the classes', for the memory estimate


def _result(
    store: Store, scores: dict[str, Any], blocks: dict[str, int], protocol: dict[str, Any]
) -> RunResult:
    kept = {
        key: store.manifest[key] for key in ("method", "params", "codes", "synthetic", "seconds")
    }
    return RunResult(
        scores=scores, blocks=blocks, protocol=protocol, report=f"{store.files}/{REPORT}", **kept
    )


def _protocol(queries: segments.Segment, gallery: segments.Segment) -> dict[str, Any]:
    return {
        "gallery": gallery["name"],
        "queries": len(queries["ids"]),
        "items": len(gallery["ids"]),
        "unlabelled_queries": int((segments.labels_of(queries).counts == 0).sum()),
        "unlabelled_items": int((segments.labels_of(gallery).counts == 0).sum()),
    }


def run(
    dataset: Location | Dataset,
    output: Location,
    method: str | Method,
    *,
    params: Mapping[str, Any] | None = None,
    gallery: str | None = None,
    metrics: Iterable[str] = (),
    block_rows: int | None = None,
    overwrite: bool = False,
) -> RunResult:
    """Fit on ``train``, rank the gallery for the ``test`` queries in every direction, and report.

    The same call again resumes or reuses ``output``, which also serves as a model and an index.

    Parameters
    ----------
    dataset, output
        Paths or URLs.
    method, params
        A method's name or an estimator, and parameters to set on it.
    gallery
        The split to rank. By default ``gallery`` if there is one, else ``test``.
    metrics
        Metrics to compute beside the usual ones.
    block_rows
        Rows in a task, fixed when the run is created. By default up to 1,024.
    overwrite
        Replace a store that is at ``output``.
    """
    data, estimator = open_dataset(dataset), as_method(method, params)
    (COUNT | NONE).check("block_rows", block_rows)
    gallery = gallery or ("gallery" if "gallery" in data else "test")
    splits = {name: data[name] for name in ("test", gallery)}
    rows = estimator._training_set(training_set(data, "train"))
    sources, targets = (set(splits[s].features) & set(rows.features) for s in ("test", gallery))
    n_directions = len(sources) * len(targets) - len(sources & targets)
    if not n_directions:
        raise InputError(
            "A run ranks one modality for another, and this data set has no such pair."
        )
    applies = {
        "paired": gallery == "test",
        "labelled": all(s._labels.matrix.nnz for s in splits.values()),
    }
    chosen = list(dict.fromkeys(choose(None, **applies) + choose(metrics, **applies)))
    # Of what a fit needs, about half stays in memory as the model.
    fitting, width = estimator._memory(rows), len(data.classes) + EMBEDDING_ALLOWANCE
    require_memory(
        max(fitting, fitting // 2 + scoring.memory(len(splits[gallery]), width, n_directions))
    )

    identity = identity_of(data, estimator) | {
        "gallery": gallery,
        "metrics": list(map(str, chosen)),
    }
    with (
        writing(output, overwrite, [data._store]) as out,
        using_stores(data._store.folder, out.visible_part) as used,
    ):
        if out.existing and overwrite:
            estimator._survey(rows)  # a refusal must come while the old store is still there
        work = Job.begin(out, "run", identity, **about(data))
        used.append(work.store.folder)
        fit_stage(work, data, estimator, rows)
        if "segments" not in work.manifest:
            _plan(work, splits, chosen, block_rows)
        for segment in work.manifest["segments"][: len(splits)]:
            segments.encode(work, segment, splits[segment["name"]])
        _evaluate_and_report(work, chosen)
    return _result(work.store, work.manifest["scores"], work.blocks, work.manifest["protocol"])


def _plan(work: Job, splits: dict[str, Any], metrics: list[Metric], step: int | None) -> None:
    with work.timing("load-model"):
        planned = [
            segments.plan(work, name, split, split.ids, queries=name == "test", step=step)
            for name, split in splits.items()
        ]
    tables = {}
    for ranking in scoring.rankings(work.manifest["model"], planned[0], planned[-1], metrics):
        shape = (len(ranking.queries), len(metrics) + CURVE_POINTS)
        rows = ranking.queries.chunk_rows
        tables[ranking.name] = work.store.folder.array(ranking.stage, shape, np.float64, rows)
    work.record(segments=planned, per_query=tables, protocol=_protocol(planned[0], planned[-1]))


def _evaluate_and_report(work: Job, metrics: list[Metric]) -> None:
    manifest = work.manifest
    queries, gallery = scoring.sides(work.store)
    scores, details = {}, {}
    for ranking in scoring.rankings(manifest["model"], queries, gallery, metrics):
        stored = manifest["per_query"][ranking.name]
        work.fill(
            ranking.stage, [stored], partial(ranking.evaluate_into, stored), lambda *block: block
        )
        table = stored.read()
        scores[ranking.name] = scoring.scores_of(ranking, table)
        if not work.store.complete:
            details[ranking.name] = scoring.details(ranking, table, queries, gallery)
    codes, notes = segments.reservations([queries] if queries is gallery else [queries, gallery])
    for note in notes:
        warn(note)
    if not work.store.complete:
        tree = work.store.folder.tree("details").save(details)
        manifest.update(scores=scores, details=tree, codes=codes, notes=notes)
    elif REPORT in work.store.files.children():
        return
    work.record(files=write_report(work.store.files, {manifest["method"]: manifest}), complete=True)


def evaluate(
    run: Location, *, metrics: Iterable[str] = (), gallery: str | None = None
) -> RunResult:
    """Score a finished run again from its stored encodings. Nothing is coded or written."""
    store = open_store(run, "run")
    queries, items = scoring.sides(store, gallery)
    labelled = all(len(segment["labels"].data) for segment in (queries, items))
    if not metrics and not gallery:
        metrics = store.manifest["identity"]["metrics"]
    chosen = choose(metrics, paired=queries is items, labelled=labelled)
    scores, reused = {}, 0
    with using_stores(store.folder):
        for ranking in scoring.rankings(store.manifest["model"], queries, items, chosen):
            scores[ranking.name] = scoring.scores_of(ranking, ranking.evaluate_all())
            reused += ranking.queries.n_chunks
    return _result(store, scores, {"computed": 0, "reused": reused}, _protocol(queries, items))
