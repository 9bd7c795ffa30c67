"""Scoring a finished run again."""

from collections.abc import Iterable

from dxm._evaluation.names import choose
from dxm._jobs.stages.ranking import protocol_of, rankings, sides, with_figures
from dxm._methods.loading import model_for_ranking
from dxm._methods.registry import MethodLike
from dxm._report.report import REPORT
from dxm._report.results import RunResult
from dxm._runtime.tasks import using_stores
from dxm._store.files import Location
from dxm._store.manifests import Protocol, RunManifest
from dxm._store.store import Store, again_if_replaced, open_store


@again_if_replaced
def evaluate(
    run: Location,
    *,
    metrics: Iterable[str] = (),
    gallery: str | None = None,
    method: MethodLike | None = None,
) -> RunResult:
    """Score a finished run again from its stored encodings. Nothing is coded or written.

    ``method`` names the class of a method of your own, if that has its own score.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> list(dxm.evaluate("runs/cca", metrics=["map@5"]).scores["upper->lower"])
    ['map@5']
    """
    store = open_store(run, RunManifest)
    queries, items = sides(store, gallery)
    protocol = protocol_of(queries, items)
    if not metrics and not gallery:
        metrics = store.manifest.metrics
    chosen = choose(metrics, paired=queries is items, labelled=protocol.is_labelled)
    model = model_for_ranking(store, method)
    scores = {}
    blocks = {"computed": 0, "reused": 0}
    with using_stores(store.folder):
        for ranking in rankings(model, queries, items, chosen):
            scores[ranking.name] = ranking.scores(ranking.evaluate_all(), bool(protocol.groups))
            blocks["reused"] += ranking.queries.n_chunks
    return run_result(store, with_figures(scores), blocks, protocol)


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
    )
