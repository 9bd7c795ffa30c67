"""HTML pages that need no network, and tables for notebooks. Users' text stays text in both."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import jinja2

from dxm._data.directions import for_display
from dxm._report.explanations import reasons
from dxm._report.tables import format_value, printable

THUMBNAIL = "data:image/jpeg;base64,"

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("dxm._report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(format_value=format_value, reasons=reasons, THUMBNAIL=THUMBNAIL)
_templates.filters["arrow"] = for_display


def render(template: str, **values: Any) -> bytes:
    return _templates.get_template(template).render(**values).encode()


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
