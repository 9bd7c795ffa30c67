"""The main job: fit, encode, evaluate every direction, report."""

from collections.abc import Iterable, Mapping
from typing import Any

from dxm._data.parameters import COUNT, NONE
from dxm._data.settings import DEFAULT_METHOD
from dxm._estimator.fitting import rows_for_job
from dxm._estimator.tags import has_tag
from dxm._evaluation import scoring
from dxm._evaluation.ranking import protocol_of, rankings, sides
from dxm._metrics.names import Metric, as_names
from dxm._plugins.methods import MethodLike, as_method
from dxm._plugins.stored_model import StoredModel
from dxm._report.results import RunResult
from dxm._runtime.small_jobs import size_of
from dxm._runtime.tasks import require_memory
from dxm._stages import encoding, fitting
from dxm._stages.job import Job, begin_job, job_transaction
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.files import Location
from dxm._store.manifests import RunManifest


def run(
    dataset: Location | Dataset,
    output: Location,
    method: MethodLike = DEFAULT_METHOD,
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
    gallery = scoring.gallery_name(data, gallery)
    splits = {name: data[name] for name in ("test", gallery)}
    rows = rows_for_job(estimator, fitting.training_set(data, "train", estimator))
    needed = scoring.memory_to_run(estimator, rows, splits["test"], splits[gallery])
    asked = as_names(metrics)
    chosen = scoring.usual_metrics_and(asked, splits["test"], splits[gallery])
    require_memory(needed)

    identity = fitting.identity_of(data, estimator)
    identity.gallery = gallery
    size, thread_safe = size_of(data.values()), fitting.runs_only_dxm(estimator)
    with job_transaction(output, overwrite, [data._store], size, thread_safe) as out:
        chosen = scoring.metrics_to_resume(out, chosen, asked)
        identity.metrics = [str(metric) for metric in chosen]
        notes = [] if has_tag(type(estimator), "learns_nothing") else fitting.leak_notes(data)
        work = begin_job(out, RunManifest, identity, notes=notes, **fitting.about(data))
        fitting.fit_stage(work, data, estimator, rows)
        model = StoredModel.fitted_by(type(estimator), work.store)
        if not work.manifest.segments:
            _plan(work, model, splits, chosen, block_rows)
        stages = []
        for segment in work.manifest.segments[: len(splits)]:
            stages += encoding.encoding_stages(model, [(segment, splits[segment.name])])
        work.run(stages)
        scoring.evaluate_and_report(work, rankings(model, *sides(work.store), chosen))
    return scoring.run_result(work.store, work.blocks)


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
    scoring.declare_tables(work.store, rankings(model, queries, gallery, metrics))
    work.manifest.segments = segments
    work.manifest.protocol = protocol_of(queries, gallery)
    work.publish()
