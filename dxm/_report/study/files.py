"""The files that a benchmark writes for people."""

from typing import Any

import numpy as np

from dxm._report.markup import Entry, PaperTable
from dxm._report.report import page_files, standings_files
from dxm._report.study.result import BenchmarkResult
from dxm._report.tables import records_csv

#: By method and direction: the mean ``curve``, ``precision_at``, ``map_by_class``, any ``sample``.
Details = dict[str, dict[str, Any]]
COSTS = {
    "tune_seconds": "tune (s)",
    "fit_seconds": "fit (s)",
    "rank_seconds": "encode and rank (s)",
    "cpu_seconds": "CPU (s)",
    "memory_bytes": "memory (MB)",
}


def study_files(result: BenchmarkResult, details: Details) -> dict[str, bytes]:
    from dxm._report.study.figures import figures  # Matplotlib is slow to import

    costs = _cost_table(result)
    by_cost = [{"method": name} | _all_costs(result, name) for name in result.costs]
    texts = {
        **standings_files(result),
        "table.csv": result.to_csv(),
        "costs.md": costs.as_markdown(),
        "costs.tex": costs.as_latex(),
        "costs.csv": records_csv(by_cost, result.synthetic),
        **detail_tables(result, details),
    }
    failures: dict[tuple[str, str], list[int]] = {}
    for failure in result.failures:
        failures.setdefault((failure["method"], failure["error"]), []).append(failure["split"])
    values = {"result": result, "costs": costs, "failures": failures}
    return page_files("benchmark.html", texts, figures(result, details), **values)


def detail_tables(result: BenchmarkResult, details: Details) -> dict[str, str]:
    """The tests, and the numbers behind the plots by class, by the names of their files."""
    curves, cuts, classes = [], [], []
    for name, directions in details.items():
        for direction, found in directions.items():
            about = {"method": name, "direction": direction}
            curve = zip(np.linspace(0, 1, len(found["curve"])), found["curve"], strict=True)
            curves += [about | {"recall": round(x, 6), "precision": y} for x, y in curve]
            cuts += [about | {"k": x, "precision": y} for x, y in found["precision_at"]]
            classes += [about | {"class": x, "map": y} for x, y in found["map_by_class"]]
    tables = {
        "tests.csv": result.tests,
        "precision-recall.csv": curves,
        "precision-at-k.csv": cuts,
        "map-by-class.csv": classes,
    }
    return {name: records_csv(records, result.synthetic) for name, records in tables.items()}


def _all_costs(result: BenchmarkResult, name: str) -> dict[str, float | None]:
    """A method without a grid has no time for tuning, where others have one."""
    measured = {key for costs in result.costs.values() for key in costs}
    return {key: result.costs[name].get(key) for key in COSTS if key in measured}


def _cost_table(result: BenchmarkResult) -> PaperTable:
    by_method = {name: _all_costs(result, name) for name in result.costs}
    rows = [
        [Entry(name), *(Entry(_cost_text(key, value)) for key, value in costs.items())]
        for name, costs in by_method.items()
    ]
    header = ["method", *(COSTS[key] for key in next(iter(by_method.values()), {}))]
    over = f"Medians over {result.repeats} splits" if result.repeats > 1 else "One measurement"
    caption = (
        f"{'Synthetic data. ' if result.synthetic else ''}{over}, with one BLAS thread. Memory is "
        "the peak rise of the worker's resident memory. A worker's first cell also pays for "
        "loading code, and cells that run together slow each other."
    )
    return PaperTable(header, rows, caption)


def _cost_text(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value / 1e6:,.0f}" if key == "memory_bytes" else f"{value:,.2f}"
