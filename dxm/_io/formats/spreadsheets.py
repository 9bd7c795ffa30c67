"""Excel's workbooks."""

import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from dxm._errors import InputError, warn
from dxm._extras import how_to_add
from dxm._io.formats.delimited_tables import TextRows
from dxm._io.formats.headers import HEAD_ROWS, Cells, IsHeading, find_header
from dxm._io.formats.limits import HARMLESS_CELLS, exceeds_expansion_ratio, require_memory
from dxm._io.formats.records import Record, as_row
from dxm._io.formats.table import Table

LAST_ROW = 1 << 20  # of a sheet


def open_spreadsheet(path: Path, file: str, is_heading: IsHeading) -> Table:
    """The fullest sheet. It is read whole: a sheet has a million rows at most."""
    rows = _fullest_sheet(path, file)
    header = find_header(list(islice(filter(None, rows), HEAD_ROWS)), is_heading)

    def records() -> Iterator[Record]:
        return (Record(n, as_row(cells, ","), len(cells)) for n, cells in enumerate(rows, 1))

    return TextRows(file, records, ",", header, "row").table()


def _fullest_sheet(path: Path, file: str) -> list[Cells]:
    try:
        import openpyxl
    except ImportError:
        remedy = f"Save the sheet as CSV, or add it. {how_to_add('formats')}"
        raise InputError(f"{file} is a workbook, which needs openpyxl. {remedy}") from None
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if exceeds_expansion_ratio(size, path.stat().st_size):
        raise InputError(f"{file} unpacks to {size:,} bytes. Save the sheet as CSV, which streams.")
    require_memory(2 * size, file, "Save the sheet as CSV, which streams")
    with path.open("rb") as content:
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        read = {sheet.title: list(_rows(sheet, file)) for sheet in book.worksheets}
    sheets = {title: rows for title, rows in read.items() if any(rows)}
    if not sheets:
        raise InputError(f"{file} is empty.")
    title = max(sheets, key=lambda title: sum(map(len, sheets[title])))
    rows = sheets.pop(title)
    if sheets:
        warn(f"Of {file}, only the sheet {title} is read. Left out: {', '.join(sheets)}.")
    margin = min(next(c for c, cell in enumerate(cells) if cell) for cells in rows if cells)
    return [cells[margin:] for cells in rows]


def _rows(sheet: Any, file: str) -> Iterator[Cells]:
    sheet.reset_dimensions()  # some programs state too few rows
    n_cells = 0
    n_written = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [_as_text(value) for value in values]
        while cells and not cells[-1]:
            cells.pop()
        n_cells += len(cells)
        n_written += len(cells) - cells.count("")
        if number > LAST_ROW or exceeds_expansion_ratio(n_cells, n_written, HARMLESS_CELLS):
            raise InputError(
                f"{file} has cells far beyond its table. Delete the rows and columns outside it."
            )
        yield cells


def _as_text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()
