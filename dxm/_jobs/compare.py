"""Whether one run is really better than another."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from dxm._data.directions import Direction
from dxm._data.labels import Labels
from dxm._data.parameters import COUNT_OR_ZERO, one_of
from dxm._errors import InputError, warn
from dxm._evaluation.comparing import corrected, over_queries, without_seed
from dxm._evaluation.given_scores import rankings_again, values_again
from dxm._evaluation.queries import QueryValues, slices_of
from dxm._evaluation.ranking import sides
from dxm._evaluation.scoring import stored_values
from dxm._metrics.names import Metric, as_names, choose, headline
from dxm._plugins.methods import MethodLike, method_class
from dxm._plugins.stored_model import is_class_of
from dxm._report.comparison import Comparison, TableStyle
from dxm._report.report import report_files
from dxm._report.results import Slices
from dxm._store.documents import digest
from dxm._store.files import Files, Location, listed_locations
from dxm._store.manifests import ComparisonManifest, Identity, RunManifest, Segment
from dxm._store.plain_files import refuse_overlap
from dxm._store.store import Store, again_if_replaced, open_store
from dxm._store.transaction import writing
from dxm.base import Method

Runs = dict[str, Store[RunManifest]]


@again_if_replaced
def compare(
    runs: Iterable[Location] | Mapping[str, Location],
    output: Location | None = None,
    *,
    metrics: Iterable[str] = (),
    by: Iterable[str] = (),
    baseline: str | None = None,
    digits: int | None = None,
    spread: str | None = None,
    percent: bool = False,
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
    by
        As in ``evaluate``. A column needs to be in only one of the runs.
    baseline, digits, spread, percent
        As in ``benchmark``. The spread is ``"ci"`` or ``"none"``.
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
    style = TableStyle().but(1, digits=digits, spread=spread, percent=percent)
    stores = {name: open_store(location, RunManifest) for name, location in _named(runs).items()}
    one_of(*stores, None).check("baseline", baseline)
    if output is not None:
        refuse_overlap(output, [store.files.url for store in stores.values()])
    directions = _shared_directions(stores)
    classes = [method_class(method) for method in methods]
    chosen = _metrics(as_names(metrics), list(stores.values()), classes)
    slices = {key: _slices(stores, key) for key in ([by] if isinstance(by, str) else by or ())}
    values = {name: _values(store, chosen, classes) for name, store in stores.items()}
    comparison = _compare(stores, values, directions, seed, baseline)
    comparison = replace(comparison, style=style, by=_by(values, directions, slices))
    if output is not None:
        identity = Identity(
            runs_fingerprint=digest({name: store.folder.path for name, store in stores.items()}),
            metrics=[str(metric) for metric in chosen],
            seed=seed,
        )
        with writing(output, overwrite, stores.values()) as out:
            written = out.begin(ComparisonManifest, identity, synthetic=comparison.synthetic)
            manifests = {name: store.manifest for name, store in stores.items()}
            out.write_files(written, report_files(manifests, comparison))
            written.manifest.complete = True
            out.publish(written)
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
    return choose(asked or usual, paired=first.gallery == "test", labelled=labelled)


def _can_give(run: Store[RunManifest], metric: str, classes: list[type[Method]]) -> bool:
    """Whether the run holds a metric, or can be ranked again with the code that is at hand."""
    if metric in run.manifest.metrics or any(is_class_of(run, cls) for cls in classes):
        return True
    try:
        rankings_again(run, [], None)
    except InputError:
        return False
    return True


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


def _values(
    store: Store[RunManifest], metrics: list[Metric], classes: list[type[Method]]
) -> QueryValues:
    """Stored values are not recomputed."""
    if stored := stored_values(store, list(map(str, metrics))):
        return stored
    own_class = next((cls for cls in classes if is_class_of(store, cls)), None)
    return values_again(store, metrics, own_class)


def _slices(stores: Runs, key: str) -> Labels:
    """The runs have the same rows, but may have been imported with other columns."""
    tables = [sides(store)[0] for store in stores.values()]
    having = [table for table in tables if any(column.name == key for column in table.metadata)]
    return slices_of([*having, *tables][0], key)


def _by(values: dict[str, QueryValues], directions: list[str], slices: dict[str, Labels]) -> Slices:
    found: Slices = {key: {} for key in slices}
    for run, own in values.items():
        shared = replace(own, values={direction: own.values[direction] for direction in directions})
        for key, by_value in shared.by(slices).items():
            for value, one in by_value.items():
                joint = found[key].setdefault(value, one | {"scores": {}})["scores"]
                for direction, scores in one["scores"].items():
                    for metric, score in scores.items():
                        joint.setdefault(direction, {}).setdefault(metric, {})[run] = score
    return found


def _origin(store: Store[RunManifest]) -> list[Any]:
    """The data, the method and the parameters that made a run, without its seed."""
    identity = store.manifest.identity
    assert identity is not None
    inputs = [identity.data_fingerprint, identity.scores_fingerprint]
    return [*inputs, identity.method, identity.source_hash, without_seed(identity.params or {})]


def _compare(
    stores: Runs,
    values: dict[str, QueryValues],
    directions: list[str],
    seed: int,
    baseline: str | None,
) -> Comparison:
    first = next(iter(values.values()))
    tables = [np.transpose([one.values[d] for d in directions]) for one in values.values()]
    scored, directions = _scored_directions(np.stack(tables, axis=2), directions)
    origins = {name: _origin(store) for name, store in stores.items()}
    groups = first.table.group_numbers()
    found = over_queries(scored, first.metrics, origins, directions, groups, seed, baseline)
    synthetic = any(store.manifest.synthetic for store in stores.values())
    return replace(found, tests=corrected(found.tests, found._columns), synthetic=synthetic)
