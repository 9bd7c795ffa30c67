"""From a benchmark's cells to its result: means, spreads, tests and costs."""

from contextlib import suppress
from itertools import permutations
from operator import itemgetter
from typing import Any

import numpy as np

from dxm._errors import InputError, warn
from dxm._estimator import parameters
from dxm._evaluation.comparing import corrected, is_tested, over_directions, over_queries
from dxm._evaluation.study.cell import Cell, Cells, Design, Study
from dxm._evaluation.study.entries import Entry
from dxm._evaluation.study.splits import Splits, count_groups
from dxm._metrics.evaluator import column_of
from dxm._metrics.names import RSUM, SUMMED
from dxm._metrics.significance import corrected_t_test
from dxm._report.comparison import columns_of
from dxm._report.report import REPORT
from dxm._report.study.result import BenchmarkResult, Spreads, shown_directions, with_overall
from dxm._stages.fitting import leak_notes
from dxm._stages.job import Job
from dxm._store.manifests import BenchmarkManifest

#: By method, a cell for each split.
Rows = dict[str, list[Cell]]
Records = list[dict[str, Any]]
SIZES = ("test_size", "train_per_class", "queries", "train")


def _spread(values: Any) -> dict[str, Any]:
    std = np.std(values, ddof=1) if len(values) > 1 else 0.0
    return {"mean": float(np.mean(values)), "std": float(std), "values": list(map(float, values))}


def _add_rsum(cell: Cell) -> None:
    """It follows from the usual metrics, so asking for it computes no cell again."""
    for scores in cell.scores.values():
        if SUMMED[0] in scores:
            scores[RSUM] = sum(scores[name] for name in SUMMED)


def _spreads(cells: list[Cell]) -> dict[str, Spreads]:
    """By direction. A value that some split lacks is left out: its mean would mislead."""
    found: dict[str, Spreads] = {}
    for direction, scores in cells[0].scores.items():
        for metric in scores:
            values = [cell.scores.get(direction, {}).get(metric) for cell in cells]
            if None not in values:
                found.setdefault(direction, {})[metric] = _spread(values)
    return found


def _averages(methods: dict[str, dict[str, Spreads]], metrics: list[str]) -> dict[str, Spreads]:
    """Over the directions in which every method has a metric, split by split."""
    found: dict[str, Spreads] = {name: {} for name in methods}
    for metric in metrics:
        directions = _directions_with(methods, metric)
        for name, scores in methods.items():
            if by_direction := [scores[direction][metric]["values"] for direction in directions]:
                found[name][metric] = _spread(over_directions(by_direction, metric, axis=0))
    return found


def _directions_with(methods: dict[str, dict[str, Spreads]], metric: str) -> list[str]:
    first = next(iter(methods.values()), {})
    return [d for d in first if all(metric in scores.get(d, {}) for scores in methods.values())]


def tests_over_splits(
    methods: dict[str, dict[str, Spreads]], metrics: list[str], overlap: float, baseline: str | None
) -> Records:
    """Not yet corrected for their number."""
    means = _averages(methods, metrics)
    scores = {name: with_overall(methods[name], means[name]) for name in methods}
    pairs = [pair for pair in permutations(methods, 2) if is_tested(list(methods), *pair, baseline)]
    tests = []
    for metric in metrics:
        for direction in _directions_with(scores, metric):
            for first, second in pairs:
                pair = [scores[name][direction][metric]["values"] for name in (first, second)]
                differences = np.subtract(*pair)
                test = {"first": first, "second": second, "direction": direction, "metric": metric}
                p = corrected_t_test(differences, overlap)
                tests.append(test | {"difference": float(differences.mean()), "p": p})
    return tests


def _tests_over_queries(
    study: Study, rows: Rows, methods: dict[str, dict[str, Spreads]], metrics: list[str]
) -> tuple[Records, Records]:
    """On the first split, the intervals and the tests of ``compare``, likewise."""
    origins = {entry.name: entry.origin for entry in study.entries if entry.name in rows}
    computed = [str(metric) for metric in study.design.metrics]
    drawing = (study.splits.draw(0)["test"]._groups, study.splits.seed, study.baseline)
    intervals, tests = [], []
    for metric in metrics:
        if directions := _directions_with(methods, metric):
            tables = [
                np.asarray(cell.per_query)[:, [list(cell.scores).index(d) for d in directions]]
                for cell, *_ in rows.values()
            ]
            values = np.stack([column_of(metric, table, computed) for table in tables], axis=1)
            found = over_queries(values[None], [metric], origins, directions, *drawing)
            intervals += [{"method": score.pop("run")} | score for score in found.scores]
            tests += found.tests
    return intervals, tests


def _intervals_and_tests(
    study: Study, rows: Rows, methods: dict[str, dict[str, Spreads]], overlap: float
) -> tuple[Records, Records]:
    """Only a single split has intervals. The tests are those of the table, and are corrected."""
    metrics = [metric for metric in study.metrics if metric != "median_rank"]  # it is no mean
    intervals: Records = []
    tests: Records = []
    if study.splits.keep_their_queries:
        intervals, tests = _tests_over_queries(study, rows, methods, metrics)
    if study.splits.count > 1:
        # Repeats with the same queries can't show the luck of the queries, so both tests must pass.
        about = itemgetter("first", "second", "direction", "metric")
        of_queries = {about(test): test["p"] for test in tests}
        intervals, tests = [], tests_over_splits(methods, metrics, overlap, study.baseline)
        for test in tests if of_queries else ():
            test["p"] = max(test["p"], of_queries[about(test)])
    return intervals, corrected(tests, columns_of(study.metrics, shown_directions(methods)))


def _mean_details(cells: list[Cell]) -> dict[str, dict[str, Any]]:
    """By direction, the mean curves, and each class's mean MAP over the splits that test it."""
    found = {}
    for direction in cells[0].details:
        parts = [cell.details.get(direction, {}) for cell in cells]
        if not all("curve" in part for part in parts):
            continue
        by_class: dict[str, list[float]] = {}
        for part in parts:
            for name, value in part["map_by_class"]:
                by_class.setdefault(str(name), []).append(value)
        # Galleries may differ in size, and so in the largest K.
        at_cuts = zip(*(part.get("precision_at", []) for part in parts), strict=False)
        found[direction] = {
            "precision_at": [[one[0][0], float(np.mean(one, axis=0)[1])] for one in at_cuts],
            "curve": np.mean([part["curve"] for part in parts], axis=0).tolist(),
            "map_by_class": [[name, float(np.mean(values))] for name, values in by_class.items()],
            "sample": parts[0].get("sample"),
        }
    return found


def _costs(cells: list[Cell]) -> dict[str, float]:
    """Medians, since a worker's first cell also pays for loading code."""
    found = {
        f"{step}_seconds": np.median([cell.usage["seconds"][step] for cell in cells])
        for step in cells[0].usage["seconds"]
    }
    found["cpu_seconds"] = np.median([cell.usage["cpu_seconds"] for cell in cells])
    found["memory_bytes"] = np.median([cell.usage["memory"] for cell in cells])
    return {name: float(value) for name, value in found.items()}


def _notes_of(cells: list[Cell]) -> list[str]:
    """Each once, with its split unless every split has it."""
    found = []
    for number, cell in enumerate(cells):
        for note in cell.notes:
            is_general = all(note in other.notes for other in cells)
            found.append(note if is_general else f"In split {number}: {note}")
    return list(dict.fromkeys(found))


def _versions(rows: Rows) -> dict[str, str]:
    """Cells may come from several commands, and so from several versions of a package."""
    seen: dict[str, set[str]] = {}
    for cells in rows.values():
        for cell in cells:
            for package, version in cell.versions.items():
                seen.setdefault(package, set()).add(version)
    return {package: " and ".join(sorted(found)) for package, found in seen.items()}


def gather(
    work: Job[BenchmarkManifest], table: Cells
) -> tuple[BenchmarkResult, dict[str, dict[str, Any]]]:
    """The result, and by method and direction what the plots show beyond it."""
    study = table.study
    design, splits = study.design, study.splits
    rows, failures = _read(table)
    if RSUM in study.metrics:
        for cell in (cell for cells in rows.values() for cell in cells):
            _add_rsum(cell)
    methods = {name: _spreads(cells) for name, cells in rows.items()}
    computed = [str(metric) for metric in design.metrics]
    protocol = _protocol(design, splits)

    intervals, tests = _intervals_and_tests(study, rows, methods, protocol["overlap"])
    for note in protocol["notes"]:
        warn(note)
    notes = {name: found for name, cells in rows.items() if (found := _notes_of(cells))}
    for name, found in notes.items():
        more = f" The report has {len(found) - 1} more of its notes." if len(found) > 1 else ""
        warn(f"{name}: {found[0]}{more}")
    result = BenchmarkResult(
        repeats=splits.count,
        methods=methods,
        averages=_averages(methods, list(dict.fromkeys(computed + study.metrics))),
        metrics=study.metrics,
        intervals=intervals,
        tests=tests,
        failures=failures,
        skipped=study.skipped,
        costs={name: _costs(cells) for name, cells in rows.items()},
        settings={e.name: _settings(e, rows.get(e.name, []), splits) for e in study.entries},
        notes=notes,
        protocol=protocol,
        versions=_versions(rows),
        command=work.manifest.command,
        blocks=work.blocks,
        synthetic=splits.data.synthetic,
        report=f"{work.store.files}/{REPORT}",
        sweeps={e.name: {"method": e.family, "setting": e.swept} for e in study.entries if e.swept},
        baseline=study.baseline,
        style=study.style,
    )
    return result, {name: _mean_details(cells) for name, cells in rows.items()}


def _read(table: Cells) -> tuple[Rows, list[dict[str, Any]]]:
    """A method that failed on a split has no row: its mean would be over other splits."""
    rows, failures = {}, []
    for entry in table.study.entries:
        trees = table.row(entry)
        failed = [
            {"method": entry.name, "split": number, "error": table.failures[name]}
            for number, name in enumerate(trees)
            if name in table.failures
        ]
        failures += failed
        if not failed:
            rows[entry.name] = [Cell(**tree.load()) for tree in trees.values()]
    return rows, failures


def _protocol(design: Design, splits: Splits) -> dict[str, Any]:
    """Sizes are the first split's. Others have as many groups, which may hold other rows."""
    first = splits.draw(0)
    train = first.get(first._training_split)
    if train and train._name == "gallery":
        with suppress(InputError):  # cosine needs no row to learn from
            train, _ = first._to_learn_from("train")
    request = splits.request
    n_trained = count_groups(train) if train else 0
    n_tested = count_groups(first["test"])
    is_redrawn = splits.count > 1 and not request.fixed_split
    n_drawn = splits.count if is_redrawn else 1
    is_given = bool(splits.data._selection) and not request.dividing
    return {
        "dataset": str(splits.data._store.files),
        "fingerprint": splits.data._fingerprint,
        "resplit_in_python": is_given or bool(splits.folds),
        "description": splits.description,
        "own_protocol": splits.protocol is not None,
        "notes": _protocol_notes(splits),
        "split_seeds": splits.split_seeds,
        **{name: getattr(request, name) for name in SIZES},
        "unseen_classes": list(map(splits.unseen, range(n_drawn))) if splits.unseen(0) else None,
        "cv": bool(splits.folds),
        "fixed_split": request.fixed_split,
        "label_noise": float(request.label_noise),
        "pair_noise": float(request.pair_noise),
        # Nadeau and Bengio's term for the rows that splits share. Seeds alone are independent.
        "overlap": n_tested / n_trained if is_redrawn else 0.0,
        "train_rows": len(train) if train else 0,
        "train_groups": n_trained,
        "test_rows": len(first["test"]),
        "test_groups": n_tested,
        "gallery": design.gallery,
        "folds": design.folds if design.tuned_for else None,
        "tuned_for": str(design.tuned_for) if design.tuned_for else None,
        "seed": splits.seed,
    }


def _protocol_notes(splits: Splits) -> list[str]:
    if splits.request.unseen_classes == 1:
        return ["With one unseen class every item is relevant, so only the metrics by pair tell."]
    return [] if splits.are_drawn else leak_notes(splits.draw(0))


def _settings(entry: Entry, cells: list[Cell], splits: Splits) -> dict[str, Any]:
    return {
        "method": parameters.name_of(type(entry.estimator)),
        "source_hash": entry.source_hash,
        "params": parameters.as_json(entry.estimator),
        "seeds": [entry.seeds(number, splits.seeds) for number in range(len(splits.seeds))],
        "grid": parameters.plain(entry.grid),
        "tuned": [cell.tuned for cell in cells] if entry.grid else [],
    }
