"""A table as its file holds it: named columns, read a batch of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class Table:
    file: str
    schema: pa.Schema  # without a header, the columns are column1, column2, …
    stream: Callable[[list[str]], Iterator[pa.RecordBatch]]
    has_header: bool = True
    is_text: bool = False  # every cell is a string, and "" if empty
    index: tuple[str, ...] = ()  # the columns that were pandas' index
    line_of: Callable[[int], str] | None = None
    has_row_names: bool | None = None  # in its first column, if that is known
    #: Once it has been read, where its rows of nothing but empty cells would have been.
    skipped_rows: Sequence[int] = ()

    def batches(
        self, columns: Sequence[str] | None = None, trimmed: bool = True
    ) -> Iterator[pa.RecordBatch]:
        """``trimmed`` takes the outer spaces off the cells of a table that is text."""
        names = self.schema.names if columns is None else list(columns)
        for batch in self.stream(names):
            if self.is_text and trimmed:
                batch = pa.record_batch(list(map(pc.utf8_trim_whitespace, batch.columns)), names)
            yield batch

    def read(self, columns: Sequence[str] | None = None, trimmed: bool = True) -> pa.Table:
        names = self.schema.names if columns is None else columns
        schema = pa.schema([self.schema.field(name) for name in names])
        return pa.Table.from_batches(self.batches(names, trimmed), schema)

    def place(self, row: int) -> str:
        """Where a user finds a row, which is counted from 0."""
        where = self.line_of(row) if self.line_of else f"row {row} (from 0)"
        return f"{self.file}, {where}"


def distinct(headings: Sequence[str]) -> list[str]:
    """Without outer spaces, and with a second "tag" as "tag.1", as pandas has it."""
    stripped = [heading.strip() for heading in headings]
    given = set(stripped)
    repeats: dict[str, int] = {}
    names = []
    for heading in stripped:
        name = heading
        if heading in repeats:
            while name in given:
                repeats[heading] += 1
                name = f"{heading}.{repeats[heading]}"
            given.add(name)
        repeats.setdefault(heading, 0)
        names.append(name)
    return names
