"""Whether one run is really better than another."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from dxm._data.directions import Direction
from dxm._data.parameters import COUNT_OR_ZERO
from dxm._errors import InputError, warn
from dxm._evaluation.comparing import over_queries, without_seed
from dxm._evaluation.given_scores import rankings_again
from dxm._evaluation.ranking import sides
from dxm._metrics.names import Metric, choose, headline
from dxm._plugins.methods import MethodLike, method_class
from dxm._plugins.stored_model import is_class_of
from dxm._report.comparison import Comparison
from dxm._report.report import report_files
from dxm._runtime.small_jobs import here_if_small, size_of_ranking
from dxm._runtime.tasks import using_stores
from dxm._store.documents import digest
from dxm._store.files import Files, Location, listed_locations
from dxm._store.manifests import ComparisonManifest, Identity, RunManifest, Segment
from dxm._store.plain_files import refuse_overlap
from dxm._store.store import Store, again_if_replaced, open_store
from dxm._store.transaction import Transaction, writing
from dxm.base import Method

Runs = dict[str, Store[RunManifest]]


@again_if_replaced
def compare(
    runs: Iterable[Location] | Mapping[str, Location],
    output: Location | None = None,
    *,
    metrics: Iterable[str] = (),
    seed: int = 0,
    methods: Iterable[MethodLike] = (),
    overwrite: bool = False,
) -> Comparison:
    """Compare finished runs that share queries, gallery and labels. Their features may differ.

    Parameters
    ----------
    runs
        Paths or URLs, or a mapping from names to them.
    output
        A folder for the report, and for the table as text, CSV, Markdown and LaTeX.
    metrics
        By default ``map``, or ``pair_recall@1`` without labels.
    seed
        Of the intervals and the tests.
    methods
        The classes of your own methods. They are needed only for a method with its own score, and
        a metric that its run didn't compute.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.run(digits, "runs/cca", "cca")
    >>> _ = dxm.run(digits, "runs/pls", "pls")
    >>> dxm.compare(["runs/cca", "runs/pls"]).runs
    ['cca', 'pls']
    """
    COUNT_OR_ZERO.check("seed", seed)
    stores = {name: open_store(location, RunManifest) for name, location in _named(runs).items()}
    if output is not None:
        refuse_overlap(output, [store.files.url for store in stores.values()])
    directions = _shared_directions(stores)
    classes = [method_class(method) for method in methods]
    chosen = _metrics(metrics, list(stores.values()), classes)
    values = [_per_query(store, directions, chosen, classes) for store in stores.values()]
    scored, directions = _scored_directions(np.stack(values, axis=2), directions)
    comparison = _compare(stores, scored, directions, chosen, seed)
    if output is not None:
        identity = Identity(
            runs_fingerprint=digest({name: store.folder.path for name, store in stores.items()}),
            metrics=[str(metric) for metric in chosen],
            seed=seed,
        )
        with writing(output, overwrite, stores.values()) as out:
            _write(out, identity, stores, comparison)
    return comparison


def _metrics(
    asked: Iterable[str], runs: list[Store[RunManifest]], classes: list[type[Method]]
) -> list[Metric]:
    first = runs[0].manifest
    assert first.protocol is not None
    labelled = first.protocol.is_labelled
    usual = headline(labelled)
    if not asked and not labelled and not all(_can_give(run, usual, classes) for run in runs):
        warn(f"For {usual}, name your own method's class with --method. This is pair_recall@10.")
        usual = "pair_recall@10"  # which every run without labels holds
    chosen = choose(asked or usual, paired=first.gallery == "test", labelled=labelled)
    if Metric("median_rank") in chosen:
        raise InputError(
            "median_rank is no mean over queries, so it can't be tested. Use pair_recall@K."
        )
    return chosen


def _can_give(run: Store[RunManifest], metric: str, classes: list[type[Method]]) -> bool:
    """Whether the run holds a metric, or can be ranked again with the code that is at hand."""
    if metric in run.manifest.metrics or any(is_class_of(run, cls) for cls in classes):
        return True
    try:
        rankings_again(run, [], None)
    except InputError:
        return False
    return True


def _write(out: Transaction, identity: Identity, runs: Runs, comparison: Comparison) -> None:
    store = out.begin(ComparisonManifest, identity, synthetic=comparison.synthetic)
    tables = {
        "table.txt": f"{comparison}\n",
        "table.csv": comparison.to_csv(),
        "table.md": comparison.to_markdown(),
        "table.tex": comparison.to_latex(),
        "tests.csv": comparison.tests_to_csv(),
    }
    pages = report_files({name: run.manifest for name, run in runs.items()}, comparison)
    out.write_files(store, {name: text.encode() for name, text in tables.items()} | pages)
    store.manifest.complete = True
    out.publish(store)


def _named(runs: Iterable[Location] | Mapping[str, Location]) -> Mapping[str, Location]:
    """A run goes by its folder's name, or by its whole path where those clash."""
    if isinstance(runs, Mapping) and runs:
        return runs
    places = [Files.at(location) for location in listed_locations(runs)]
    if not places or len(set(places)) < len(places):
        raise InputError("Name one or more runs, each once.")
    names = [place.url.rpartition("/")[2] for place in places]
    return {
        name if names.count(name) == 1 else str(place): place.url
        for name, place in zip(names, places, strict=True)
    }


def _shared_directions(stores: Runs) -> list[str]:
    first, *others = stores.values()
    expected = _what_was_ranked(first)
    for other in others:
        for what, value in _what_was_ranked(other).items():
            if value != expected[what]:
                raise InputError(
                    f"{first.files} and {other.files} differ in their {what} (or in those rows' "
                    "order, ids, labels or groups), so they can't be compared. Run both on one "
                    "split."
                )
    shared = [d for d in first.manifest.scores if all(d in o.manifest.scores for o in others)]
    if not shared:
        raise InputError("These runs share no direction. Give their modalities the same names.")
    for other in others:
        for direction in shared:
            if _absent_rows(first, direction) != _absent_rows(other, direction):
                raise InputError(
                    f"{first.files} and {other.files} differ in the rows that lack a modality of "
                    f"{direction}, so they can't be compared. Run both on the same rows."
                )
    return shared


def _absent_rows(store: Store[RunManifest], direction: str) -> list[list[int]]:
    """Among the queries, and in the gallery."""
    ends = zip(sides(store), Direction.parse(direction), strict=True)
    masks = [segment.absent.get(modality) for segment, modality in ends]
    return [[] if mask is None else np.flatnonzero(mask.read()).tolist() for mask in masks]


def _scored_directions(values: np.ndarray, directions: list[str]) -> tuple[np.ndarray, list[str]]:
    """Rows that lack a modality may leave a direction without a query that counts in a metric."""
    is_scored = ~np.isnan(values).all(axis=1).any(axis=(0, 1))
    if not is_scored.any():
        raise InputError("No direction has figures for all of these metrics. Choose others.")
    for direction in compress(directions, ~is_scored):
        warn(f"{direction} is left out, since it lacks a figure for one of the metrics.")
    return values.compress(is_scored, axis=3), list(compress(directions, is_scored))


def _what_was_ranked(store: Store[RunManifest]) -> dict[str, str]:
    queries, gallery = sides(store)
    return {
        "gallery split": gallery.name,
        "queries": _digest_of_rows(queries),
        "gallery items": _digest_of_rows(gallery),
    }


def _digest_of_rows(segment: Segment) -> str:
    labels = segment.read_labels()
    names = [sorted(labels.names(row)) for row in range(len(labels))]
    groups = segment.group_numbers()
    return digest([segment.ids.read().tolist(), names, None if groups is None else groups.tolist()])


def _per_query(
    store: Store[RunManifest],
    directions: list[str],
    metrics: list[Metric],
    classes: list[type[Method]],
) -> np.ndarray:
    """Metrics × queries × directions. Stored values are not recomputed."""
    stored = store.manifest.metrics
    names = [str(metric) for metric in metrics]
    if set(names) <= set(stored):
        columns = [stored.index(name) for name in names]
        tables = [store.manifest.per_query[d].read()[:, columns] for d in directions]
    else:
        own_class = next((cls for cls in classes if is_class_of(store, cls)), None)
        by_name = {one.name: one for one in rankings_again(store, metrics, own_class)}
        with here_if_small(*size_of_ranking(*sides(store))), using_stores(store.folder):
            tables = [by_name[d].evaluate_all()[:, : len(metrics)] for d in directions]
    return np.transpose(tables)


def _origin(store: Store[RunManifest]) -> list[Any]:
    """The data, the method and the parameters that made a run, without its seed."""
    identity = store.manifest.identity
    assert identity is not None
    inputs = [identity.data_fingerprint, identity.scores_fingerprint]
    return [*inputs, identity.method, identity.source_hash, without_seed(identity.params or {})]


def _compare(
    stores: Runs, values: np.ndarray, directions: list[str], metrics: list[Metric], seed: int
) -> Comparison:
    queries, _ = sides(next(iter(stores.values())))
    groups = queries.group_numbers()
    origins = {name: _origin(store) for name, store in stores.items()}
    found = over_queries(values, list(map(str, metrics)), origins, directions, groups, seed)
    return replace(found, synthetic=any(store.manifest.synthetic for store in stores.values()))
