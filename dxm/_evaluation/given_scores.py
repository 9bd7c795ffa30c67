"""A run that holds another system's scores in place of a model.

Each query's scores are stored as its vector, so every ranking and metric works as for a model.
"""

import hashlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dxm._data.absent_rows import spread
from dxm._data.directions import Direction
from dxm._errors import InputError
from dxm._evaluation.model_handles import StoredHandle
from dxm._evaluation.queries import QueryValues
from dxm._evaluation.ranking import Ranking, protocol_of, rankings, sides
from dxm._evaluation.scoring import declare_tables
from dxm._io.scores.axes import Axis
from dxm._io.scores.matrix import ScoreMatrix
from dxm._metrics.names import Metric
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_model import StoredModel, model_for_ranking
from dxm._runtime.rows import block_rows, ranges
from dxm._runtime.small_jobs import here_if_small, size_of_ranking
from dxm._runtime.tasks import using_stores
from dxm._stages.encoding import plan_segment
from dxm._store.arrays import StoredArray, rows_per_chunk, write_rows
from dxm._store.manifests import RunManifest, Segment
from dxm._store.row_table import Encoding
from dxm._store.store import Store
from dxm.base import Method

STAGE = "scores"


class _AsGiven(Method):
    def make_scorer(
        self, gallery: np.ndarray, source: str, target: str
    ) -> Callable[[np.ndarray], np.ndarray]:
        return lambda levels: levels.astype(np.float64)


class _NoModel(StoredModel):
    def load(self) -> Method:
        return _AsGiven()


def rankings_again(
    run: Store[RunManifest],
    metrics: Sequence[Metric],
    method: MethodLike | None,
    gallery: str | None = None,
) -> list[Ranking]:
    """The directions of a stored run of either kind."""
    queries, items = sides(run, gallery)
    manifest = run.manifest
    if not manifest.score_matrix:
        return rankings(model_for_ranking(run, method), queries, items, metrics)
    if items.name != manifest.gallery:
        raise InputError(f"{run.files} has scores for the gallery {manifest.gallery!r} only.")
    source, target = manifest.params["from"], manifest.params["to"]
    [levels] = manifest.stages[STAGE]
    ranking = Ranking(
        StoredHandle(_NoModel(run.folder.tree(STAGE), None, None)),
        Direction(source, target),
        tuple(metrics),
        levels,
        items.encodings[target].vectors,
        queries.side(source),
        items.side(target),
    )
    return [ranking]


def values_again(
    run: Store[RunManifest],
    metrics: Sequence[Metric],
    method: MethodLike | None,
    gallery: str | None = None,
) -> QueryValues:
    queries, items = sides(run, gallery)
    with here_if_small(*size_of_ranking(queries, items)), using_stores(run.folder):
        values = {
            ranking.name: ranking.evaluate_all()[:, : len(metrics)].copy()
            for ranking in rankings_again(run, metrics, method, gallery)
        }
    return QueryValues(queries, list(map(str, metrics)), values)


def fingerprint(matrix: ScoreMatrix) -> str:
    """One pass, which also refuses any score that is no number."""
    content = hashlib.sha256()
    step = rows_per_chunk(matrix.variable.shape[1])
    for start, stop in ranges(len(matrix.rows.positions), step):
        content.update(matrix.scores(np.arange(start, stop)).tobytes())
    return content.hexdigest()[:32]


def store_scores(
    matrix: ScoreMatrix, queries: Axis, items: Axis, metrics: list[Metric], run: Store[RunManifest]
) -> None:
    """Copy the rows' facts and the scores, so that the run stands alone."""
    manifest, folder = run.manifest, run.folder
    segments: dict[str, Segment] = {}
    for axis in (queries, items):
        name = axis.split._name
        if name not in segments:
            segments[name] = plan_segment(folder, name, axis.split, {})
        empty = folder.array(f"{name}.{axis.modality}.vectors", (len(axis.split), 0), np.uint8, 1)
        segments[name].encodings[axis.modality] = Encoding(vectors=empty, flags=empty)
    manifest.segments = list(segments.values())
    manifest.protocol = protocol_of(manifest.segments[0], manifest.segments[-1])

    step = min(block_rows(len(queries.split)), rows_per_chunk(matrix.variable.shape[1]))
    blocks = _levels_by_row(matrix, queries, step)
    levels = write_rows(folder.files, f"{folder.path}/{STAGE}", blocks, step)
    assert isinstance(levels, StoredArray)
    manifest.stages[STAGE] = [levels]
    declare_tables(run, rankings_again(run, metrics, None))


def _levels_by_row(matrix: ScoreMatrix, queries: Axis, step: int) -> Iterator[np.ndarray]:
    """Zeros for a row that lacks the modality or repeats a query."""
    rows = queries.distinct.rows
    for start, stop in ranges(len(queries.split), step):
        chosen = np.arange(*np.searchsorted(rows, [start, stop]))
        levels = np.empty((0, len(matrix.columns.positions)), np.int32)
        if len(chosen):
            levels = matrix.levels(chosen)
        yield spread(levels, rows[chosen] - start, stop - start)
