"""Results as tables in a notebook."""

from collections.abc import Iterable, Sequence
from itertools import islice

from dxm._report.pages import render
from dxm._report.tables import printable

MOST_ROWS = 60  # as in pandas


def html_table(
    caption: str, header: Sequence[str], rows: Iterable[Sequence[str]], n_rows: int, left: int = 1
) -> str:
    """The first of ``n_rows`` rows. The first ``left`` columns are text, and the others numbers."""
    shown = [[printable(cell) for cell in row] for row in islice(rows, MOST_ROWS)]
    html = render(
        "notebook.html",
        caption=printable(caption),
        header=[printable(cell) for cell in header],
        rows=shown,
        n_rows=n_rows,
        left=left,
    ).decode()
    # Not every notebook heeds the classes that turn MathJax off, but none finds a formula whose
    # delimiters are in elements of their own.
    return html.replace("\\", "<span>\\</span>").replace("$", "<span>$</span>")
