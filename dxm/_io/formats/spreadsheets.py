"""Excel's workbooks."""

import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa

from dxm._errors import InputError, warn
from dxm._io.formats.delimited_tables import ragged
from dxm._io.formats.headers import HEAD_ROWS, Cells, IsHeading, find_header
from dxm._io.formats.limits import HARMLESS_CELLS, exceeds_expansion_ratio, require_memory
from dxm._io.formats.table import Table

LAST_ROW = 1 << 20  # of a sheet


def open_spreadsheet(path: Path, file: str, is_heading: IsHeading) -> Table:
    """The fullest sheet. It is read whole: a sheet has a million rows at most."""
    numbered = _fullest_sheet(path, file)
    header = find_header([cells for _, cells in numbered[:HEAD_ROWS]], is_heading)
    numbers = [number for number, _ in numbered[header.skip :]]
    rows = [cells for _, cells in numbered[header.skip :]]
    if exceeds_expansion_ratio(len(rows) * header.width, sum(map(len, rows)), HARMLESS_CELLS):
        raise _mostly_empty(file)
    for number, cells in zip(numbers, rows, strict=True):
        if len(cells) > header.width:
            raise ragged(f"{file}, row {number}", len(cells), header.width)
        cells += [""] * (header.width - len(cells))
    columns = [pa.array([cells[c] for cells in rows], pa.string()) for c in range(header.width)]
    content = pa.table(columns, names=header.names)
    return Table(
        file,
        content.schema,
        lambda names: iter(content.select(names).to_batches()),
        has_header=header.headings is not None,
        is_text=True,
        line_of=lambda row: f"row {numbers[row]}",
    )


def _fullest_sheet(path: Path, file: str) -> list[tuple[int, Cells]]:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            f"{file} is a workbook, which needs openpyxl. Save the sheet as CSV or, in the folder "
            'of dxm, run: pip install ".[formats]"'
        ) from None
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    if exceeds_expansion_ratio(size, path.stat().st_size):
        raise InputError(f"{file} unpacks to {size:,} bytes. Save the sheet as CSV, which streams.")
    require_memory(2 * size, file, "Save the sheet as CSV, which streams")
    with path.open("rb") as content:
        book = openpyxl.load_workbook(content, read_only=True, data_only=True)
        read = {sheet.title: list(_rows(sheet, file)) for sheet in book.worksheets}
    sheets = {title: rows for title, rows in read.items() if rows}
    if not sheets:
        raise InputError(f"{file} is empty.")
    title = max(sheets, key=lambda title: sum(len(cells) for _, cells in sheets[title]))
    rows = sheets.pop(title)
    if sheets:
        warn(f"Of {file}, only the sheet {title} is read. Left out: {', '.join(sheets)}.")
    margin = min(next(c for c, cell in enumerate(cells) if cell) for _, cells in rows)
    return [(number, cells[margin:]) for number, cells in rows]


def _rows(sheet: Any, file: str) -> Iterator[tuple[int, Cells]]:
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
            raise _mostly_empty(file)
        if cells:
            yield number, cells


def _mostly_empty(file: str) -> InputError:
    return InputError(
        f"{file} has cells far beyond its table. Delete the rows and columns outside the table."
    )


def _as_text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()
