"""The files that a run, a comparison, a tuning and a benchmark write for people."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dxm._report.comparison import Comparison, Standings
from dxm._report.describe import settings
from dxm._report.markup import Entry, PaperTable
from dxm._report.pages import render
from dxm._report.results import TuneResult, slice_records
from dxm._report.study.result import BenchmarkResult
from dxm._report.tables import csv_table, headings, metrics_in, records_csv
from dxm._runtime.trace import Trace, joined
from dxm._store.manifests import RunManifest

if TYPE_CHECKING:
    from dxm._report.figures import Plot

REPORT = "report.html"
THINNEST_BAR = 0.002
#: By method and direction: the mean ``curve``, ``precision_at``, ``map_by_class``, any ``sample``.
Details = dict[str, dict[str, Any]]
COSTS = {
    "tune_seconds": "tune (s)",
    "fit_seconds": "fit (s)",
    "rank_seconds": "encode and rank (s)",
    "cpu_seconds": "CPU (s)",
    "memory_bytes": "memory (MB)",
}


def page_files(
    template: str, texts: Mapping[str, str], drawn: list["Plot"], **values: Any
) -> dict[str, bytes]:
    """By name: the texts, the plots' files, and the page, which has the plots in it."""
    files = {name: text.encode() for name, text in texts.items()}
    for plot in drawn:
        files |= {f"figures/{plot.name}.{suffix}": data for suffix, data in plot.files.items()}
    pictures = {plot.name: (plot.title, b64encode(plot.svg).decode()) for plot in drawn}
    return files | {REPORT: render(template, pictures=pictures, settings=settings, **values)}


def tuning_files(result: TuneResult) -> dict[str, bytes]:
    from dxm._report.figures import tuning_figures  # Matplotlib is slow to import

    trials, table = result.trials, result._table()
    header = ["setting", "mean", "std", *(f"fold {n}" for n in range(len(trials[0]["folds"])))]
    header += headings(result._tuned, header, "params").values()
    rows = []
    for trial in trials:
        setting, figures = trial["setting"], [trial["mean"], trial["std"], *trial["folds"]]
        rows.append([settings(setting), *figures, *map(setting.get, result._tuned)])
    texts = {
        "best.json": json.dumps(result.best, indent=2),
        "trials.csv": csv_table(header, rows).decode(),
        "trials.tex": table.as_latex(),
    }
    return page_files("tuning.html", texts, tuning_figures(result), result=result, table=table)


def report_files(
    runs: dict[str, RunManifest],
    comparison: Comparison | None = None,
    once_drawn: Callable[[], Trace | None] = lambda: None,
) -> dict[str, bytes]:
    """The page, its figures and any comparison's tables, from runs' manifests.

    ``once_drawn`` gives the trace of a single run, which so includes the time for its figures.
    """
    from dxm._report.figures import figures  # Matplotlib is slow to import

    details = {name: run.details.load() for name, run in runs.items() if run.details}
    drawn = figures(runs, details)
    trace = once_drawn()
    values: dict[str, Any] = {
        "runs": runs,
        "details": details,
        "time_line": trace and _time_line(trace),
    }
    values["metrics"] = metrics_in(next(iter(runs.values())).scores)
    texts = _comparison_tables(comparison) if comparison else {}
    return page_files("report.html", texts, drawn, comparison=comparison, **values)


def _comparison_tables(comparison: Comparison) -> dict[str, str]:
    tables = _standings_files(comparison) | {"table.csv": comparison.to_csv()}
    if comparison.by:
        tables["by.csv"] = records_csv(slice_records(comparison.by), comparison.synthetic)
    return tables | {"tests.csv": comparison.tests_to_csv()}


def _standings_files(result: Standings) -> dict[str, str]:
    forms = {"txt": f"{result}\n", "md": result.to_markdown(), "tex": result.to_latex()}
    return {f"table.{suffix}": text for suffix, text in forms.items()}


def _time_line(trace: Trace) -> dict[str | None, list[tuple[float, float]]]:
    """By stage, each bar's start and width, as shares of the whole. Under None, no task ran."""
    times: dict[str | None, list[tuple[float, float]]] = {None: trace.idle()}
    for stage, spans in trace.by_stage().items():
        times[stage] = [(span.start, span.end) for span in spans]
    total = trace.seconds
    return {
        stage: [
            (start / total, max((end - start) / total, THINNEST_BAR))
            for start, end in joined(intervals, gap=THINNEST_BAR * total / 4)
        ]
        for stage, intervals in times.items()
    }


def study_files(result: BenchmarkResult, details: Details) -> dict[str, bytes]:
    from dxm._report.study.figures import figures  # Matplotlib is slow to import

    costs = _cost_table(result)
    by_cost = [{"method": name} | _all_costs(result, name) for name in result.costs]
    texts = {
        **_standings_files(result),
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
