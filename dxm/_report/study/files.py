"""The files that a benchmark writes for people."""

from base64 import b64encode
from typing import Any

import numpy as np

from dxm._report.describe import settings
from dxm._report.markup import Entry, PaperTable
from dxm._report.pages import render
from dxm._report.report import REPORT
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
        "table.txt": f"{result}\n",
        "table.md": result.to_markdown(),
        "table.tex": result.to_latex(),
        "table.csv": result.to_csv(),
        "costs.md": costs.as_markdown(),
        "costs.tex": costs.as_latex(),
        "costs.csv": records_csv(by_cost, result.synthetic),
        **detail_tables(result, details),
    }
    contents = {name: text.encode() for name, text in texts.items()}
    drawn = figures(result, details)
    contents |= {f"figures/{figure['name']}.pdf": figure["pdf"] for figure in drawn}
    contents[REPORT] = render(
        "benchmark.html",
        result=result,
        table=result._table(),
        costs=costs,
        failures=_failed_splits(result),
        pictures={f["name"]: (f["title"], b64encode(f["svg"]).decode()) for f in drawn},
        settings=settings,
    )
    return contents


def detail_tables(result: BenchmarkResult, details: Details) -> dict[str, str]:
    """The tests, and the numbers behind the plots by class, by the names of their files."""
    return {
        "tests.csv": records_csv(result.tests, result.synthetic),
        "precision-recall.csv": records_csv(_curve_points(details), result.synthetic),
        "precision-at-k.csv": records_csv(_cut_points(details), result.synthetic),
        "map-by-class.csv": records_csv(_class_means(details), result.synthetic),
    }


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


def _curve_points(details: Details) -> list[dict[str, Any]]:
    return [
        {"method": name, "direction": direction, "recall": round(recall, 6), "precision": value}
        for name, directions in details.items()
        for direction, found in directions.items()
        for recall, value in zip(
            np.linspace(0, 1, len(found["curve"])), found["curve"], strict=True
        )
    ]


def _cut_points(details: Details) -> list[dict[str, Any]]:
    return [
        {"method": name, "direction": direction, "k": cut, "precision": value}
        for name, directions in details.items()
        for direction, found in directions.items()
        for cut, value in found["precision_at"]
    ]


def _class_means(details: Details) -> list[dict[str, Any]]:
    return [
        {"method": name, "direction": direction, "class": label, "map": value}
        for name, directions in details.items()
        for direction, found in directions.items()
        for label, value in found["map_by_class"]
    ]


def _failed_splits(result: BenchmarkResult) -> dict[tuple[str, str], list[int]]:
    """By method and error."""
    found: dict[tuple[str, str], list[int]] = {}
    for failure in result.failures:
        found.setdefault((failure["method"], failure["error"]), []).append(failure["split"])
    return found
