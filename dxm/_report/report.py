"""The report of one run or several, and that of a tuning."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from dxm._report.comparison import Comparison, Standings
from dxm._report.describe import settings
from dxm._report.pages import render
from dxm._report.results import TuneResult, slice_records
from dxm._report.tables import csv_table, headings, metrics_in, records_csv
from dxm._runtime.trace import Trace, joined
from dxm._store.manifests import RunManifest

if TYPE_CHECKING:
    from dxm._report.figures import Plot

REPORT = "report.html"
THINNEST_BAR = 0.002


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
    tables = standings_files(comparison) | {"table.csv": comparison.to_csv()}
    if comparison.by:
        tables["by.csv"] = records_csv(slice_records(comparison.by), comparison.synthetic)
    return tables | {"tests.csv": comparison.tests_to_csv()}


def standings_files(result: Standings) -> dict[str, str]:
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
