"""Scoring a finished run again, or making a run of another system's scores."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from dxm._data import parameters as rules
from dxm._errors import InputError
from dxm._evaluation import given_scores, scoring
from dxm._evaluation.queries import slices_of
from dxm._evaluation.ranking import protocol_of, sides
from dxm._io.addresses import split_address
from dxm._io.scores import plausibility
from dxm._io.scores.axes import Axis
from dxm._io.scores.matrix import ScoreMatrix, open_scores
from dxm._io.variable import ReadOptions
from dxm._metrics.names import as_names, choose
from dxm._plugins.methods import MethodLike
from dxm._report.results import RunResult
from dxm._runtime.small_jobs import size_of
from dxm._stages.encoding import modalities_in
from dxm._stages.fitting import about
from dxm._stages.job import begin_job, job_transaction
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.files import Location
from dxm._store.manifests import Identity, RunManifest
from dxm._store.store import again_if_replaced, open_store


@again_if_replaced
def evaluate(
    run: Location | Dataset,
    *,
    metrics: Iterable[str] = (),
    by: Iterable[str] = (),
    gallery: str | None = None,
    method: MethodLike | None = None,
    scores: Any = None,
    source: str | None = None,
    target: str | None = None,
    output: Location | None = None,
    name: str | None = None,
    transpose: bool = False,
    distances: bool = False,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    overwrite: bool = False,
) -> RunResult:
    """Score a finished run again from its stored encodings, or score another system's matrix.

    Without ``scores``, nothing is coded or written. With them, ``run`` is a data set, and
    ``output`` becomes a run that ``compare`` takes.

    Parameters
    ----------
    by
        Columns of the queries' metadata, or ``"label"``. The result's ``by`` then has the metrics
        for each of their values.
    method
        The class of a method of your own, if that has its own score.
    scores
        A matrix, or ``FILE[:VARIABLE]`` in any format that ``import_dataset`` reads. It has a row
        for each row of ``test`` and a column for each row of the gallery, and higher is closer.
        An item that several rows of a group share may instead be listed once.
    source, target
        The modalities of the queries and of the gallery.
    name
        What the report calls the system. By default the file's name.
    transpose, distances
        Whether the queries are the matrix's columns, and whether lower is closer.
    encoding, decimal
        Of a text file, as for ``import_dataset``.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> list(dxm.evaluate("runs/cca", metrics=["map@5"]).scores["upper->lower"])
    ['map@5']
    >>> dxm.evaluate("runs/cca", by="label").by["label"]["7"]["queries"]
    45
    >>> list(dxm.evaluate("runs/cca", metrics=["mrr"]).per_query())
    ['direction', 'id', 'labels', 'mrr']
    >>> model, test = dxm.load_model("runs/cca"), digits["test"].features
    >>> given = model.similarity(test["upper"], test["lower"], "upper", "lower")
    >>> _ = dxm.evaluate(digits, scores=given, source="upper", target="lower", output="runs/given")
    >>> dxm.compare(["runs/cca", "runs/given"]).tests[0]["difference"]
    0.0
    """
    keys = [by] if isinstance(by, str) else list(by or ())
    if scores is None:
        if source or target or output or name or transpose or distances or overwrite:
            raise InputError(
                "--from, --to, -o, --name, --transpose, --distances and --overwrite go with "
                "--scores. Without it, a run is scored again and nothing is written."
            )
        if isinstance(run, Dataset):
            raise InputError("A data set is evaluated with scores=. Without them, name a run.")
        return _score_again(run, as_names(metrics), keys, gallery, method)
    if not (source and target) or output is None:
        raise InputError("--scores needs --from and --to, which name its modalities, and -o RUN.")
    if method:
        raise InputError("--scores needs no --method. To name the system, pass --name.")
    data = open_dataset(run)
    queries = _axis(data["test"], source)
    items = _axis(data[scoring.gallery_name(data, gallery)], target)
    if source == target:
        raise InputError(f"--from and --to are both {source}. A run ranks one for another.")
    for key in keys:
        slices_of(queries.split._entry.model_copy(update={"classes": data.classes}), key)
    file = split_address(scores)[0] if isinstance(scores, str | os.PathLike) else None
    rules.one_of(".", ",", None).check("decimal", decimal)
    reading = ReadOptions(encoding, decimal)
    with reading.resources:
        matrix = ScoreMatrix.of(open_scores(scores, reading), queries, items, transpose, distances)
        asked = as_names(metrics)
        chosen = scoring.usual_metrics_and(asked, queries.split, items.split)
        plausibility.require_equal_repeats(matrix, queries, items)
        identity = Identity(
            data_fingerprint=data._fingerprint,
            scores_fingerprint=given_scores.fingerprint(matrix),
            method=name or (file.name if file else "scores"),
            params={"from": source, "to": target},
            gallery=items.split._name,
        )
        fields = about(data) | {
            "method": identity.method,
            "params": identity.params,
            "score_matrix": str(matrix.variable),
            "classes": [str(label) for label in data.classes],
            "notes": plausibility.notes_on(matrix, queries, items),
        }
        with job_transaction(output, overwrite, [data._store, file], size_of(data.values())) as out:
            chosen = scoring.metrics_to_resume(out, chosen, asked)
            identity.metrics = [str(metric) for metric in chosen]
            copy_in = partial(given_scores.store_scores, matrix, queries, items, chosen)
            work = begin_job(out, RunManifest, identity, copy_in, **fields)
            scoring.evaluate_and_report(work, given_scores.rankings_again(work.store, chosen, None))
    return scoring.run_result(work.store, work.blocks, keys)


def _score_again(
    run: Location,
    metrics: Iterable[str],
    by: list[str],
    gallery: str | None,
    method: MethodLike | None,
) -> RunResult:
    store = open_store(run, RunManifest)
    queries, items = sides(store, gallery)
    protocol = protocol_of(queries, items)
    if not metrics and not gallery:
        metrics = store.manifest.metrics
    chosen = choose(metrics, paired=queries is items, labelled=protocol.is_labelled)
    for key in by:
        slices_of(queries, key)  # which refuses a wrong one before any work
    is_sliced = by and items.name == store.manifest.gallery
    stored = scoring.stored_values(store, list(map(str, chosen))) if is_sliced else None
    values = stored or given_scores.values_again(store, chosen, method, gallery)
    n_blocks = sum(table.n_chunks for table in store.manifest.per_query.values())
    blocks = {"computed": 0, "reused": n_blocks}
    return scoring.run_result(store, blocks, by, values, protocol)


def _axis(split: Split, modality: str) -> Axis:
    if modality not in (known := modalities_in(split)):
        raise InputError(f"{split._name} has no modality {modality!r}. It has: {', '.join(known)}.")
    return Axis(split, modality)
