"""CSV, TSV and white-space tables of features or labels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dxm._errors import InputError
from dxm._io.formats.columns import spooled, table_variables
from dxm._io.formats.delimited import HEAD_LINES, Row, ragged, read_rows
from dxm._io.formats.table_layout import Layout, find_layout, merit
from dxm._io.variable import ReadOptions, Variable

LIKE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")
SUMMARIES = {"total", "totals", "grand total", "subtotal"}
BATCH_CELLS = 1 << 19


def read_text_table(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    rows = read_rows(path, reading, merit)
    head = list(islice(rows, HEAD_LINES))
    if not head:
        raise InputError(f"{file} is empty.")
    layout = find_layout(head)
    table = _Table(file, layout, reading.decimal)
    numbers = spooled(table.blocks(chain(head[layout.skip :], rows)), len(table.features), reading)
    table.check_decimal_mark()
    headings = layout.headings or [f"column{c + 1}" for c in range(layout.width)]
    texts = [(headings[c], role, table.texts[c]) for c, role in layout.texts.items()]
    return table_variables(
        file, numbers, layout.headings and [headings[c] for c in table.features], texts, {}
    )


class _Table:
    def __init__(self, file: str, layout: Layout, decimal: str | None) -> None:
        self._file, self._layout, self._decimal = file, layout, decimal
        self.features = [c for c in range(layout.width) if c not in layout.texts]
        self.texts: dict[int, list[str]] = {c: [] for c in layout.texts}
        self._has_point = self._comma_is_decimal = False
        self._first_comma: str | None = None

    def blocks(self, rows: Iterator[Row]) -> Iterator[np.ndarray]:
        width, needed = self._layout.width, max(self.features, default=-1) + 1
        while batch := list(islice(rows, BATCH_CELLS // width + 1)):
            for row in batch:
                if not needed <= len(row.cells) <= width:
                    raise ragged(self._file, row, width)
                if self._layout.texts.get(0) == "ids" and row.cells[0].lower() in SUMMARIES:
                    raise InputError(f"{self._place(row, 0)}, so it is no sample. Remove the row.")
            for column, cells in self.texts.items():
                cells += (row.cells[column] if column < len(row.cells) else "" for row in batch)
            if self.features:
                yield self._numbers(batch)

    def _numbers(self, batch: list[Row]) -> np.ndarray:
        cells = [
            [row.cells[c] for c in self.features] if self.texts else row.cells for row in batch
        ]
        self._has_point = self._has_point or any("." in "".join(row) for row in cells)
        if self._decimal != ",":
            with suppress(ValueError):
                if np.isfinite(block := np.array(cells, float)).all():
                    return block
        return np.array([[self._number(row, column) for column in self.features] for row in batch])

    def _number(self, row: Row, column: int) -> float:
        text = cell = row.cells[column]
        if cell.lower() in ("true", "false"):
            return float(cell.lower() == "true")
        if self._decimal == ",":
            text = (
                cell.replace(".", "").replace(",", ".")
                if re.fullmatch(r"[+-]?(\d{1,3}(\.\d{3})+|\d*)(,.*|[eE].*)?", cell)
                else ""
            )
        elif "," in cell and self._decimal == ".":
            text = cell.replace(",", "") if LIKE_THOUSANDS.fullmatch(cell.partition(".")[0]) else ""
        elif "," in cell:
            self._first_comma = self._first_comma or self._place(row, column)
            self._comma_is_decimal = self._comma_is_decimal or not LIKE_THOUSANDS.fullmatch(cell)
            text = cell.replace(",", ".")
        with suppress(ValueError):
            if np.isfinite(value := float(text)):
                return value
        marks = " If it has a thousands separator, pass --decimal." * (
            "," in cell or self._decimal == ","
        )
        raise InputError(
            f"{self._place(row, column)}, but must be a finite number: not NaN, infinity, a gap or "
            f"text. Fill the value in or remove the row.{marks}"
        )

    def _place(self, row: Row, column: int) -> str:
        return (
            f"{self._file}, line {row.line}, column {column + 1}, holds {row.cells[column][:40]!r}"
        )

    def check_decimal_mark(self) -> None:
        if self._first_comma and (self._has_point or not self._comma_is_decimal):
            raise InputError(
                f"{self._first_comma}, where the comma could be a decimal mark or a thousands "
                "separator. Name the decimal mark: --decimal , or --decimal ."
            )
