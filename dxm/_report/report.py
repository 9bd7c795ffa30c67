"""The report of one run or several."""

from base64 import b64encode

from dxm._report.comparison import Comparison
from dxm._report.pages import render
from dxm._report.tables import metrics_in
from dxm._store.manifests import RunManifest

REPORT = "report.html"


def report_files(
    runs: dict[str, RunManifest], comparison: Comparison | None = None
) -> dict[str, bytes]:
    """The page and its figures, from runs' manifests, by the names of their files."""
    from dxm._report.figures import figures  # Matplotlib is slow to import

    details = {name: run.details.load() for name, run in runs.items() if run.details}
    drawn = figures(runs, details)
    contents = {
        f"figures/{f['name']}.{suffix}": f[suffix] for f in drawn for suffix in ("svg", "png")
    }
    pictures = [(f["title"], b64encode(f["svg"]).decode()) for f in drawn]
    contents[REPORT] = render(
        "report.html",
        runs=runs,
        details=details,
        pictures=pictures,
        comparison=comparison,
        metrics=metrics_in(next(iter(runs.values())).scores),
    )
    return contents
