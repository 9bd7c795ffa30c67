"""CSV, TSV and the like, however a person or a spreadsheet saved them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from dxm._errors import InputError
from dxm._io.formats.headers import HEAD_ROWS, Cells, Header, IsHeading, find_header, merit
from dxm._io.formats.limits import HARMLESS_CELLS, exceeds_expansion_ratio
from dxm._io.formats.lines import blocks_of, lines_of, open_text
from dxm._io.formats.records import WHITE_SPACE, Record, Records, cells_of
from dxm._io.formats.table import Table
from dxm._io.variable import ReadOptions, explained

SEPARATORS = ("\t", ";", ",", "|", WHITE_SPACE)  # of equally good ones, the first is taken


def open_delimited(path: Path, file: str, options: ReadOptions, is_heading: IsHeading) -> Table:
    heads = {separator: _head(path, file, options, separator) for separator in SEPARATORS}
    separator = max(SEPARATORS, key=lambda s: merit(heads[s][0], s, is_heading))
    head, fault = heads[separator]
    if fault:
        raise fault
    if not head:
        raise InputError(f"{file} is empty.")
    was_read = False

    def records() -> Iterator[Record]:
        nonlocal was_read
        with open_text(path, options) as text:
            yield from Records(lines_of(text, file), separator, file, quiet=was_read)
        was_read = True

    return TextRows(file, records, separator, find_header(head, is_heading), "line").table()


def _head(
    path: Path, file: str, options: ReadOptions, separator: str
) -> tuple[list[Cells], InputError | None]:
    """The first rows, as far as this separator can cut them, and what stopped it."""
    rows = []
    with open_text(path, options) as text:
        records = Records(lines_of(text, file), separator, file, quiet=True)
        try:
            for record in _first(records, HEAD_ROWS):
                if "\0" in record.text:  # UTF-16 without a byte-order mark decodes as UTF-8
                    raise UnicodeError
                rows.append(cells_of(record, separator))
        except InputError as fault:
            return rows, fault
    return rows, None


def _first(records: Iterable[Record], count: int) -> Iterator[Record]:
    """Of those that hold anything."""
    return islice((record for record in records if record.width), count)


@dataclass
class TextRows:
    """The rows of delimited text or of a sheet, which Arrow cuts into cells."""

    file: str
    #: From the top, with the titles and the header.
    records: Callable[[], Iterator[Record]]
    separator: str
    header: Header
    #: What a record's number counts: "line" or "row".
    unit: str
    _skipped_rows: list[int] = field(default_factory=list)

    def table(self) -> Table:
        @cache
        def numbers() -> np.ndarray:
            return np.fromiter((record.line for record in self._body()), np.int64)

        return Table(
            self.file,
            self._schema,
            self._batches,
            has_header=self.header.headings is not None,
            is_text=True,
            line_of=lambda row: f"{self.unit} {numbers()[row]}",
            skipped_rows=self._skipped_rows,
        )

    @cached_property
    def _schema(self) -> pa.Schema:
        return pa.schema([(name, pa.string()) for name in self.header.names])

    def _body(self) -> Iterator[Record]:
        records = self.records()
        above = list(_first(records, self.header.skip))
        # Tables that were joined end to end repeat their header. One of numbers could be data.
        has_words = any(name[:1].isalpha() for name in self.header.headings or ())
        repeated = above[-1].text if has_words else None
        skipped = []
        for row, record in enumerate(one for one in records if one.text != repeated):
            if record.width:
                yield record
            else:
                skipped.append(row)
        self._skipped_rows[:] = skipped

    def _padded(self) -> Iterator[tuple[int, str]]:
        width = self.header.width
        n_written = 0
        for n_rows, record in enumerate(self._body(), 1):
            n_written += record.width
            is_hollow = exceeds_expansion_ratio(n_rows * width, n_written, HARMLESS_CELLS)
            if is_hollow or record.width > width:
                raise ragged(f"{self.file}, {self.unit} {record.line}", record.width, width)
            yield record.line, record.text + self.separator * (width - record.width) + "\n"

    def _batches(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        with explained(self.file, "a table"):
            for block in blocks_of(self._padded()):
                content = "".join(text for _, text in block).encode()
                table = pyarrow.csv.read_csv(
                    pa.BufferReader(content),
                    pyarrow.csv.ReadOptions(
                        column_names=self._schema.names,
                        block_size=len(content) + 1,
                        use_threads=False,
                    ),
                    pyarrow.csv.ParseOptions(delimiter=self.separator, newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(column_types=self._schema, include_columns=columns),
                )
                yield from table.select(columns).to_batches()


def ragged(place: str, cells: int, width: int) -> InputError:
    return InputError(
        f"{place}, has {cells} cells where the other rows have {width}. "
        "Fill the gap, or quote a cell that holds the separator."
    )
