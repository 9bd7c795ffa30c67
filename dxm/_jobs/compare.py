"""Whether one run is really better than another."""

import os
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from dxm._data.parameters import COUNT_OR_ZERO
from dxm._errors import InputError
from dxm._evaluation import significance
from dxm._evaluation.names import Metric, choose
from dxm._jobs import scoring, segments
from dxm._report.comparison import Comparison
from dxm._report.report import write_report
from dxm._runtime.tasks import using_stores
from dxm._store.documents import digest
from dxm._store.files import Files, Location
from dxm._store.output import writing
from dxm._store.store import Store, open_store

AVERAGE = "average"


def compare(
    runs: Iterable[Location] | Mapping[str, Location],
    output: Location | None = None,
    *,
    metrics: Iterable[str] = (),
    seed: int = 0,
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
        By default ``map``, or ``percentage@0.2`` without labels.
    seed
        Of the intervals and the tests.
    """
    COUNT_OR_ZERO.check("seed", seed)
    stores = {name: open_store(location, "run") for name, location in _named(runs).items()}
    directions = _shared_directions(stores)
    protocol = next(iter(stores.values())).manifest["protocol"]
    labelled = (
        protocol["unlabelled_queries"] < protocol["queries"]
        and protocol["unlabelled_items"] < protocol["items"]
    )
    chosen = choose(
        metrics or ["map" if labelled else "percentage@0.2"],
        paired=protocol["gallery"] == "test",
        labelled=labelled,
    )
    if Metric("median_rank") in chosen:
        raise InputError(
            "median_rank is no mean over queries, so it can't be tested. Use pair_recall@K."
        )
    comparison = _compare(stores, directions, chosen, seed)
    if output is not None:
        identity = {
            "runs fingerprint": digest({name: store.folder.path for name, store in stores.items()}),
            "metrics": list(map(str, chosen)),
            "seed": seed,
        }
        with writing(output, overwrite, stores.values()) as out:
            store = out.begin("comparison", identity, synthetic=comparison.synthetic)
            tables = {
                "table.txt": f"{comparison}\n",
                "table.csv": comparison.to_csv(),
                "table.md": comparison.to_markdown(),
                "table.tex": comparison.to_latex(),
                "tests.csv": comparison.tests_to_csv(),
            }
            for name, text in tables.items():
                out.files.write(name, text.encode())
            pages = write_report(
                out.files, {name: run.manifest for name, run in stores.items()}, comparison
            )
            out.publish(store, files=[*tables, *pages], complete=True)
    return comparison


def _named(runs: Iterable[Location] | Mapping[str, Location]) -> Mapping[str, Location]:
    """A run goes by its folder's name, or by its whole path where those clash."""
    if isinstance(runs, Mapping) and runs:
        return runs
    places = [Files.at(run) for run in ([runs] if isinstance(runs, str | os.PathLike) else runs)]
    if not places or len(set(places)) < len(places):
        raise InputError("Name one or more runs, each once.")
    names = [place.url.rpartition("/")[2] for place in places]
    return {
        name if names.count(name) == 1 else str(place): place.url
        for name, place in zip(names, places, strict=True)
    }


def _shared_directions(stores: dict[str, Store]) -> list[str]:
    def protocol(store: Store) -> dict[str, Any]:
        queries, gallery = scoring.sides(store)
        return {
            "gallery split": gallery["name"],
            "queries": _rows(queries),
            "gallery items": _rows(gallery),
        }

    first, *others = stores.values()
    expected = protocol(first)
    for other in others:
        for what in (what for what, value in protocol(other).items() if value != expected[what]):
            raise InputError(
                f"{first.files} and {other.files} differ in their {what} (or in those rows' order, "
                "ids or labels), so they can't be compared. Run both on one split."
            )
    shared = [d for d in first.manifest["scores"] if all(d in o.manifest["scores"] for o in others)]
    if not shared:
        raise InputError("These runs share no direction. Give their modalities the same names.")
    return shared


def _rows(segment: segments.Segment) -> str:
    labels = segments.labels_of(segment)
    return digest(
        [segment["ids"].read().tolist(), [sorted(labels.names(i)) for i in range(len(labels))]]
    )


def _per_query(store: Store, directions: list[str], metrics: list[Metric]) -> np.ndarray:
    """Metrics × queries × directions, and their average last. Stored figures are not recomputed."""
    stored, names = store.manifest["identity"]["metrics"], list(map(str, metrics))
    if set(names) <= set(stored):
        tables = [
            store.manifest["per_query"][d].read()[:, [stored.index(n) for n in names]]
            for d in directions
        ]
    else:
        with using_stores(store.folder):
            found = {
                r.name: r
                for r in scoring.rankings(store.manifest["model"], *scoring.sides(store), metrics)
            }
            tables = [found[d].evaluate_all()[:, : len(metrics)] for d in directions]
    return np.transpose([*tables, np.mean(tables, axis=0)])


def _compare(
    stores: dict[str, Store], directions: list[str], metrics: list[Metric], seed: int
) -> Comparison:
    figures = np.concatenate(
        [_per_query(store, directions, metrics) for store in stores.values()], axis=2
    )
    columns = [(run, direction) for run in stores for direction in (*directions, AVERAGE)]
    pairs = [
        (i, j) for i, j in combinations(range(len(columns)), 2) if columns[i][1] == columns[j][1]
    ]
    scores, tests, n_queries = [], [], 0
    for metric, values in zip(map(str, metrics), figures, strict=True):
        values = values[~np.isnan(values[:, 0])]  # unlabelled queries have no figure by class
        means, n_queries = values.mean(axis=0).tolist(), n_queries or len(values)
        intervals = significance.bootstrap_intervals(values, seed).tolist()
        for (run, direction), mean, (low, high) in zip(columns, means, intervals, strict=True):
            scores.append(
                {
                    "run": run,
                    "direction": direction,
                    "metric": metric,
                    "value": mean,
                    "low": low,
                    "high": high,
                }
            )
        p_values = significance.randomisation_tests(values, pairs, len(pairs) * len(metrics), seed)
        for (i, j), p in zip(pairs, p_values.tolist(), strict=True):
            names = {"first": columns[i][0], "second": columns[j][0], "direction": columns[i][1]}
            tests.append(names | {"metric": metric, "difference": means[i] - means[j], "p": p})
    for test, p in zip(
        tests, significance.holm(np.array([t["p"] for t in tests])).tolist(), strict=True
    ):
        test["p_corrected"] = p
    synthetic = any(store.manifest["synthetic"] for store in stores.values())
    return Comparison(list(stores), scores, tests, n_queries, synthetic)
