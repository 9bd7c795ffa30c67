"""HTML pages that need no network, and in which users' text stays text."""

from typing import Any

import jinja2

from dxm._data.directions import for_display
from dxm._report.explanations import reasons
from dxm._report.tables import format_value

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
