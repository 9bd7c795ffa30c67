"""Tables for terminals and spreadsheets."""

import csv
import io
import json
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

from tabulate import tabulate

if TYPE_CHECKING:
    import pandas as pd

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def format_value(metric: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.1f}" if metric == "median_rank" else f"{value:.4f}"


def printable(text: str) -> str:
    """Text that can't steer a terminal or break a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def text_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1, style: str = "simple"
) -> str:
    """The first ``left`` columns are text, and the others numbers."""
    if not rows:
        return tabulate([], header, style)
    alignment = ["left"] * left + ["right"] * (len(header) - left)
    cells = [[printable(cell) for cell in row] for row in rows]
    return tabulate(cells, header, style, disable_numparse=True, colalign=alignment)


def metrics_in(scores: dict[str, dict[str, float]]) -> list[str]:
    """A direction lacks a metric that none of its queries counts in."""
    fullest_first = sorted(scores.values(), key=len, reverse=True)
    return list(dict.fromkeys(metric for values in fullest_first for metric in values))


def score_table(scores: dict[str, dict[str, float]]) -> str:
    metrics = metrics_in(scores)
    if len(scores) <= 2:
        header = ["", *scores]
        rows = [
            [m, *(format_value(m, values.get(m)) for values in scores.values())] for m in metrics
        ]
    else:
        header = ["", *metrics]
        rows = direction_rows(scores)
    return text_table(header, rows)


def direction_rows(scores: dict[str, dict[str, float]]) -> list[list[str]]:
    """For each direction, its name and its values."""
    metrics = metrics_in(scores)
    return [
        [direction, *(format_value(metric, values.get(metric)) for metric in metrics)]
        for direction, values in scores.items()
    ]


def headings(keys: Iterable[str], taken: Sequence[str], prefix: str) -> dict[str, str]:
    """The heading for each of a user's keys. One that dxm uses itself gets the prefix."""
    return {key: f"{prefix}.{key}" if key in taken else key for key in keys}


def metadata_headings(cards: Iterable[dict[str, Any]], taken: Sequence[str]) -> dict[str, str]:
    return headings((key for card in cards for key in card["metadata"]), taken, "metadata")


def data_frame(columns: Sequence[str], rows: Iterable[Any], synthetic: bool) -> "pd.DataFrame":
    """From rows that are lists or dictionaries. ``attrs`` says whether the data is synthetic."""
    import pandas as pd  # slow to import

    frame = pd.DataFrame(list(rows), columns=list(columns))
    frame.attrs["synthetic"] = synthetic
    return frame


def csv_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """CSV in which a spreadsheet takes no text for a formula."""
    out = io.StringIO()
    writer = csv.writer(out)
    for row in chain([header], rows):  # a user's column has a user's heading
        writer.writerow(_not_a_formula(cell) for cell in row)
    return out.getvalue().encode()


def records_csv(records: list[dict[str, Any]], synthetic: bool) -> str:
    """From dictionaries with the same keys. A last column marks synthetic data."""
    if synthetic:
        records = [record | {"data": "synthetic"} for record in records]
    header = list(records[0]) if records else []
    return csv_table(header, [list(record.values()) for record in records]).decode()


def _not_a_formula(cell: Any) -> Any:
    if isinstance(cell, list):
        return json.dumps(cell, ensure_ascii=False)
    if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS):
        return f"'{cell}"
    return cell
