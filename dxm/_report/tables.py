"""Tables for terminals and spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from tabulate import tabulate

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def figure(metric: str, value: float) -> str:
    return f"{value:.1f}" if metric == "median_rank" else f"{value:.4f}"


def printable(text: str) -> str:
    """Text that can't steer a terminal or break a line."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def text_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], left: int = 1, style: str = "simple"
) -> str:
    """The first ``left`` columns are text, and the others figures."""
    alignment = ["left"] * left + ["right"] * (len(header) - left)
    cells = [[printable(cell) for cell in row] for row in rows]
    return tabulate(cells, header, style, disable_numparse=True, colalign=alignment)


def score_table(scores: dict[str, dict[str, float]]) -> str:
    metrics = list(next(iter(scores.values())))
    if len(scores) <= 2:
        return text_table(
            ["", *scores], [[m, *(figure(m, s[m]) for s in scores.values())] for m in metrics]
        )
    return text_table(
        ["", *metrics], [[d, *(figure(m, s[m]) for m in metrics)] for d, s in scores.items()]
    )


def csv_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """CSV in which a spreadsheet takes no text for a formula."""
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            f"'{cell}"
            if isinstance(cell, str) and cell.lstrip(" ").startswith(FORMULA_STARTS)
            else cell
            for cell in row
        )
    return out.getvalue().encode()
