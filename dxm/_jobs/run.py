"""The main job: fit, encode, evaluate every direction, report."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from dxm._data.parameters import COUNT, NONE
from dxm._errors import InputError, warn
from dxm._evaluation.evaluator import CURVE_POINTS
from dxm._evaluation.names import Metric, choose
from dxm._jobs.evaluate import run_result
from dxm._jobs.stages import encoding, fitting
from dxm._jobs.stages.details import details
from dxm._jobs.stages.job import Job, begin_job
from dxm._jobs.stages.ranking import protocol_of, ranking_memory, rankings, sides, with_figures
from dxm._methods.loading import StoredModel
from dxm._methods.registry import MethodLike, as_method
from dxm._models.fitting import memory_for, rows_for_job
from dxm._report.report import REPORT, report_files
from dxm._report.results import RunResult
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.files import Location
from dxm._store.manifests import RunManifest
from dxm._store.output import writing

EMBEDDING_ALLOWANCE = 128  # columns beside the classes', for the memory estimate


def run(
    dataset: Location | Dataset,
    output: Location,
    method: MethodLike,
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
        A name, ``"module:Class"`` or an estimator; and parameters to set on it.
    gallery
        The split to rank. By default ``gallery`` if there is one, else ``test``.
    metrics
        Metrics to compute beside the usual ones.
    block_rows
        Rows in a task, fixed when the run is created. By default up to 1,024.
    overwrite
        Replace a store that is at ``output``.

    Examples
    --------
    >>> import dxm
    >>> result = dxm.run(digits, "runs/cca", "cca")
    >>> list(result.scores)
    ['upper->lower', 'lower->upper']
    >>> dxm.run(digits, "runs/cca", "cca").blocks["computed"]
    0
    """
    data = open_dataset(dataset)
    estimator = as_method(method, params)
    (COUNT | NONE).check("block_rows", block_rows)
    gallery = gallery or ("gallery" if "gallery" in data else "test")
    splits = {name: data[name] for name in ("test", gallery)}
    rows = rows_for_job(estimator, fitting.training_set(data, "train", estimator))
    n_directions = _count_directions(splits["test"], splits[gallery], rows.features)
    chosen = _usual_metrics_and(metrics, splits["test"], splits[gallery])

    to_fit = memory_for(estimator, rows)
    width = len(data.classes) + EMBEDDING_ALLOWANCE
    # Of what a fit needs, about half stays in memory as the model.
    to_rank = to_fit // 2 + ranking_memory(len(splits[gallery]), width, n_directions)
    require_memory(max(to_fit, to_rank))

    identity = fitting.identity_of(data, estimator)
    identity.gallery = gallery
    identity.metrics = [str(metric) for metric in chosen]
    with (
        writing(output, overwrite, [data._store]) as out,
        using_stores(data._store.folder, out.visible_part) as used,
    ):
        work = begin_job(out, RunManifest, identity, **fitting.about(data))
        used.append(work.store.folder)
        fitting.fit_stage(work, data, estimator, rows)
        model = StoredModel.fitted_by(type(estimator), work.store)
        if not work.manifest.segments:
            _plan(work, model, splits, chosen, block_rows)
        for segment in work.manifest.segments[: len(splits)]:
            encoding.encode_segments(work, model, [(segment, splits[segment.name])])
        _evaluate(work, model, chosen)
        _report(work)
    manifest = work.manifest
    assert manifest.protocol is not None
    return run_result(work.store, manifest.scores, work.blocks, manifest.protocol)


def _count_directions(queries: Split, gallery: Split, fitted: Iterable[str]) -> int:
    sources = set(encoding.modalities_in(queries)) & set(fitted)
    targets = set(encoding.modalities_in(gallery)) & set(fitted)
    count = sum(source != target for source in sources for target in targets)
    if not count:
        raise InputError(
            "A run ranks one modality for another, and this data set has no such pair."
        )
    return count


def _usual_metrics_and(asked: Iterable[str], queries: Split, gallery: Split) -> list[Metric]:
    paired = queries is gallery
    labelled = bool(queries._labels.matrix.nnz and gallery._labels.matrix.nnz)
    usual = choose(None, paired=paired, labelled=labelled)
    return list(dict.fromkeys(usual + choose(asked, paired=paired, labelled=labelled)))


def _plan(
    work: Job[RunManifest],
    model: StoredModel,
    splits: dict[str, Split],
    metrics: list[Metric],
    step: int | None,
) -> None:
    segments = []
    with work.timing("load-model"):
        for name, split in splits.items():
            widths = encoding.vector_widths(
                work.manifest, model, split, step, queries=name == "test"
            )
            segments.append(encoding.plan_segment(work.store.folder, name, split, widths, step))
    queries, gallery = segments[0], segments[-1]
    for ranking in rankings(model, queries, gallery, metrics):
        shape = (len(ranking.queries), len(metrics) + CURVE_POINTS)
        table = work.store.folder.array(
            ranking.stage, shape, np.float64, ranking.queries.chunk_rows
        )
        work.manifest.per_query[ranking.name] = table
    work.manifest.segments = segments
    work.manifest.protocol = protocol_of(queries, gallery)
    work.publish()


def _evaluate(work: Job[RunManifest], model: StoredModel, metrics: list[Metric]) -> None:
    manifest = work.manifest
    queries, gallery = sides(work.store)
    grouped = bool(manifest.protocol and manifest.protocol.groups)
    scores, shown = {}, {}
    ties: list[str] = []
    for ranking in rankings(model, queries, gallery, metrics):
        stored = manifest.per_query[ranking.name]
        evaluate_block = partial(ranking.evaluate_into, stored)
        work.fill(ranking.stage, [stored], evaluate_block, lambda start, stop: (start, stop))
        table = stored.read()
        scores[ranking.name] = ranking.scores(table, grouped)
        if scores[ranking.name] and not manifest.complete:
            shown[ranking.name] = details(ranking, table, queries, gallery)
            ties += ranking.tie_notes(table)
    scores = with_figures(scores)
    codes, notes = encoding.count_flags([queries] if queries is gallery else [queries, gallery])
    notes = manifest.notes if manifest.complete else notes + ties
    for note in notes:
        warn(note)
    if not manifest.complete:
        manifest.scores = scores
        manifest.details = work.store.folder.tree("details").save(shown)
        manifest.codes = codes
        manifest.notes = notes


def _report(work: Job[RunManifest]) -> None:
    manifest = work.manifest
    if not manifest.complete or REPORT not in work.store.files.children():
        work.output.write_files(work.store, report_files({manifest.method: manifest}))
        work.finish()
