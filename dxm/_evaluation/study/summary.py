"""From the cells of the methods that finished every split to means, spreads and tests."""

from itertools import permutations
from operator import itemgetter
from typing import Any

import numpy as np

from dxm._evaluation.comparing import is_tested, over_directions, over_queries
from dxm._evaluation.study.cell import Cell
from dxm._metrics.evaluator import column_of
from dxm._metrics.names import RSUM, SUMMED
from dxm._metrics.significance import corrected_t_test
from dxm._report.study.result import Spreads, with_overall

#: By method, a cell for each split.
Rows = dict[str, list[Cell]]


def _spread(values: Any) -> dict[str, Any]:
    std = np.std(values, ddof=1) if len(values) > 1 else 0.0
    return {"mean": float(np.mean(values)), "std": float(std), "values": list(map(float, values))}


def add_rsum(cell: Cell) -> None:
    """It follows from the usual metrics, so asking for it computes no cell again."""
    for scores in cell.scores.values():
        if SUMMED[0] in scores:
            scores[RSUM] = sum(scores[name] for name in SUMMED)


def spreads(cells: list[Cell]) -> dict[str, Spreads]:
    """By direction. A value that some split lacks is left out: its mean would mislead."""
    found: dict[str, Spreads] = {}
    for direction, scores in cells[0].scores.items():
        for metric in scores:
            values = [cell.scores.get(direction, {}).get(metric) for cell in cells]
            if None not in values:
                found.setdefault(direction, {})[metric] = _spread(values)
    return found


def averages(methods: dict[str, dict[str, Spreads]], metrics: list[str]) -> dict[str, Spreads]:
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
) -> list[dict[str, Any]]:
    """Not yet corrected for their number."""
    means = averages(methods, metrics)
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


def tests_over_queries(
    rows: Rows,
    origins: dict[str, Any],
    computed: list[str],
    metrics: list[str],
    groups: np.ndarray | None,
    seed: int,
    baseline: str | None,
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """On the first split, the intervals and the tests of ``compare``, likewise."""
    methods = {name: spreads(cells) for name, cells in rows.items()}
    intervals, tests = [], []
    for metric in metrics:
        if directions := _directions_with(methods, metric):
            tables = [_per_query(cell, directions) for cell, *_ in rows.values()]
            values = np.stack([column_of(metric, table, computed) for table in tables], axis=1)
            found = over_queries(
                values[None], [metric], origins, directions, groups, seed, baseline
            )
            intervals += [{"method": score.pop("run")} | score for score in found.scores]
            tests += found.tests
    return intervals, tests


def passing_both(tests: list[dict[str, Any]], others: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The tests, each with the larger p of its own and of the other test of that difference."""
    about = itemgetter("first", "second", "direction", "metric")
    other_p = {about(test): test["p"] for test in others}
    return [test | {"p": max(test["p"], other_p[about(test)])} for test in tests]


def _per_query(cell: Cell, directions: list[str]) -> np.ndarray:
    assert cell.per_query is not None
    return cell.per_query[:, [list(cell.scores).index(d) for d in directions]]


def mean_details(cells: list[Cell]) -> dict[str, dict[str, Any]]:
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


def costs(cells: list[Cell]) -> dict[str, float]:
    """Medians, since a worker's first cell also pays for loading code."""
    found = {
        f"{step}_seconds": np.median([cell.usage["seconds"][step] for cell in cells])
        for step in cells[0].usage["seconds"]
    }
    found["cpu_seconds"] = np.median([cell.usage["cpu_seconds"] for cell in cells])
    found["memory_bytes"] = np.median([cell.usage["memory"] for cell in cells])
    return {name: float(value) for name, value in found.items()}


def notes(cells: list[Cell]) -> list[str]:
    """Each once, with its split unless every split has it."""
    found = []
    for number, cell in enumerate(cells):
        for note in cell.notes:
            is_general = all(note in other.notes for other in cells)
            found.append(note if is_general else f"In split {number}: {note}")
    return list(dict.fromkeys(found))


def versions(rows: Rows) -> dict[str, str]:
    """Cells may come from several commands, and so from several versions of a package."""
    seen: dict[str, set[str]] = {}
    for cells in rows.values():
        for cell in cells:
            for package, version in cell.versions.items():
                seen.setdefault(package, set()).add(version)
    return {package: " and ".join(sorted(found)) for package, found in seen.items()}
