"""CSV, TSV and the like, however a person or a spreadsheet saved them."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dxm._errors import InputError
from dxm._io.formats.headers import HEAD_ROWS, Cells, Header, IsHeading, find_header, merit
from dxm._io.formats.limits import HARMLESS_CELLS, exceeds_expansion_ratio
from dxm._io.formats.lines import lines_of, open_text
from dxm._io.formats.records import WHITE_SPACE, Record, Records, cells_of
from dxm._io.formats.table import Table
from dxm._io.variable import ReadOptions, explained

SEPARATORS = ("\t", ";", ",", "|", WHITE_SPACE)  # of equally good ones, the first is taken
BATCH_CHARACTERS = 1 << 22
BATCH_ROWS = 1 << 15


def open_delimited(path: Path, file: str, options: ReadOptions, is_heading: IsHeading) -> Table:
    heads = {separator: _head(path, file, options, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda s: merit(heads[s][0], s, is_heading))
    head, fault = heads[separator]
    if fault:
        raise fault
    if not head:
        raise InputError(f"{file} is empty.")
    header = find_header(head, is_heading)
    text = _Text(path, file, options, separator, header)

    @cache
    def line_numbers() -> np.ndarray:
        return np.fromiter((record.line for record in text.records()), np.int64)

    return Table(
        file,
        text.schema,
        text.batches,
        has_header=header.headings is not None,
        is_text=True,
        line_of=lambda row: f"line {line_numbers()[row]}",
    )


def _head(
    path: Path, file: str, options: ReadOptions, separator: str
) -> tuple[list[Cells], InputError | None]:
    """The first rows, as far as this separator can cut them, and what stopped it."""
    rows = []
    with open_text(path, options) as text:
        lines = lines_of(text, file)
        try:
            for record in islice(Records(lines, separator, file, quiet=True), HEAD_ROWS):
                if "\0" in record.text:  # UTF-16 without a byte-order mark decodes as UTF-8
                    raise UnicodeError
                rows.append(cells_of(record, separator))
        except InputError as fault:
            return rows, fault
    return rows, None


class _Text:
    def __init__(
        self, path: Path, file: str, options: ReadOptions, separator: str, header: Header
    ) -> None:
        self._path = path
        self._file = file
        self._options = options
        self._separator = separator
        self._header = header
        self._was_read = False
        self.schema = pa.schema([(name, pa.string()) for name in header.names])

    def records(self) -> Iterator[Record]:
        with open_text(self._path, self._options) as text:
            lines = lines_of(text, self._file)
            records = iter(Records(lines, self._separator, self._file, quiet=self._was_read))
            above = list(islice(records, self._header.skip))
            # Tables that were joined end to end repeat their header. One of numbers could be data.
            has_words = any(name[:1].isalpha() for name in self._header.headings or ())
            repeated = above[-1].text if has_words else None
            for record in records:
                if record.text != repeated:
                    yield record
        self._was_read = True

    def batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        rows: list[str] = []
        size = 0
        n_cells = 0
        n_written = 0
        with explained(self._file, "a table"):
            for record in self.records():
                rows.append(self._padded(record))
                size += len(rows[-1])
                n_cells += self._header.width
                n_written += record.width
                if exceeds_expansion_ratio(n_cells, n_written, HARMLESS_CELLS):
                    raise ragged(
                        f"{self._file}, line {record.line}", record.width, self._header.width
                    )
                if size > BATCH_CHARACTERS or len(rows) == BATCH_ROWS:
                    yield from self._cut(rows, columns)
                    rows = []
                    size = 0
            if rows:
                yield from self._cut(rows, columns)

    def _padded(self, record: Record) -> str:
        width = self._header.width
        if record.width > width:
            raise ragged(f"{self._file}, line {record.line}", record.width, width)
        return record.text + self._separator * (width - record.width) + "\n"

    def _cut(self, rows: list[str], columns: list[str]) -> Iterator[pa.RecordBatch]:
        content = "".join(rows).encode()
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                column_names=self.schema.names, block_size=len(content) + 1, use_threads=False
            ),
            pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=self.schema, include_columns=columns),
        )
        yield from table.select(columns).to_batches()


def ragged(place: str, cells: int, width: int) -> InputError:
    return InputError(
        f"{place}, has {cells} cells where the other rows have {width}. "
        "Fill the gap, or quote a cell that holds the separator."
    )
