"""The report of one run or several, and that of a tuning."""

import json
from base64 import b64encode
from collections.abc import Callable

from dxm._report.comparison import Comparison
from dxm._report.describe import settings
from dxm._report.pages import render
from dxm._report.results import TuneResult, slice_tables
from dxm._report.tables import csv_table, headings, metrics_in
from dxm._runtime.trace import Trace, joined
from dxm._store.manifests import RunManifest

REPORT = "report.html"
THINNEST_BAR = 0.002


def tuning_files(result: TuneResult) -> dict[str, bytes]:
    from dxm._report.figures import tuning_figures  # Matplotlib is slow to import

    trials, table = result.trials, result._table()
    header = ["setting", "mean", "std", *(f"fold {n}" for n in range(len(trials[0]["folds"])))]
    header += headings(result._tuned, header, "params").values()
    rows = []
    for trial in trials:
        setting, figures = trial["setting"], [trial["mean"], trial["std"], *trial["folds"]]
        rows.append([settings(setting), *figures, *map(setting.get, result._tuned)])
    drawn = tuning_figures(result)
    pictures = [(figure["title"], b64encode(figure["svg"]).decode()) for figure in drawn]
    return {
        "best.json": json.dumps(result.best, indent=2).encode(),
        "trials.csv": csv_table(header, rows),
        "trials.tex": table.as_latex().encode(),
        **{f"figures/{figure['name']}.pdf": figure["pdf"] for figure in drawn},
        REPORT: render("tuning.html", result=result, table=table, pictures=pictures),
    }


def report_files(
    runs: dict[str, RunManifest],
    comparison: Comparison | None = None,
    once_drawn: Callable[[], Trace | None] = lambda: None,
) -> dict[str, bytes]:
    """The page and its figures, from runs' manifests, by the names of their files.

    ``once_drawn`` gives the trace of a single run, which so includes the time for its figures.
    """
    from dxm._report.figures import figures  # Matplotlib is slow to import

    details = {name: run.details.load() for name, run in runs.items() if run.details}
    drawn = figures(runs, details)
    contents = {
        f"figures/{f['name']}.{suffix}": f[suffix] for f in drawn for suffix in ("svg", "png")
    }
    pictures = [(f["title"], b64encode(f["svg"]).decode()) for f in drawn]
    trace = once_drawn()
    contents[REPORT] = render(
        "report.html",
        runs=runs,
        details=details,
        pictures=pictures,
        comparison=comparison,
        slices=slice_tables(comparison.by) if comparison else [],
        metrics=metrics_in(next(iter(runs.values())).scores),
        time_line=trace and _time_line(trace),
    )
    return contents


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
