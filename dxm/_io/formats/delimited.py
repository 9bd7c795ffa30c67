"""Cutting a text table into cells, however a person or a spreadsheet saved it."""

import csv
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from dxm._errors import InputError
from dxm._io.formats.lines import open_text
from dxm._io.variable import ReadOptions

WHITE_SPACE = " "
SEPARATORS = ("\t", ";", ",", "|", WHITE_SPACE)  # of equally good ones, the first is taken
HEAD_LINES = 60
LONGEST_CELL = 1 << 24


class Row(NamedTuple):
    line: int
    cells: list[str]  # stripped, and without the empty ones at the end


def _cut(lines: Iterable[str], separator: str, path: Path | None = None) -> Iterator[Row]:
    """The rows that hold anything. Given a ``path``, unmatched quotes are an error."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    if separator == WHITE_SPACE:
        lines = (line.replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=path is not None)
    start = 1
    try:
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (start == 1 and cells[0].lower().startswith("sep=")):
                yield Row(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}, can't be cut into cells: {error}. Check its quotation marks."
        ) from None


def read_rows(
    path: Path, reading: ReadOptions, merit: Callable[[list[Row], str], float]
) -> Iterator[Row]:
    """The rows, under the separator that gives the file's first lines the most ``merit``."""
    with open_text(path, reading) as text:
        head = list(islice((line for line in text if not line.isspace()), HEAD_LINES))
        if any("\0" in line for line in head):
            raise UnicodeError
        separator = max(SEPARATORS, key=lambda s: merit(list(_cut(head, s)), s))
        text.seek(0)
        yield from _cut(text, separator, path)


def usual_width(rows: list[Row]) -> int:
    """The commonest number of cells; of equally common ones, the largest."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def ragged(path: object, row: Row, width: int) -> InputError:
    return InputError(
        f"{path}, line {row.line}, has {len(row.cells)} cells where the other rows have {width}. "
        "Fill the gap, or quote a cell that holds the separator."
    )
