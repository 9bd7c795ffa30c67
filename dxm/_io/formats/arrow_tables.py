"""Parquet files and folders, and Arrow's own files.

pyarrow tells what a batch of an Arrow file declares only once it has unpacked it, so the headers
are read here. They are FlatBuffers, with the field numbers of Arrow's Message.fbs and File.fbs.
"""

import re
import struct
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dxm._errors import InputError, warn
from dxm._io.formats.limits import (
    HARMLESS_BYTES,
    MOST_FEATURES,
    beyond_limits,
    exceeds_expansion_ratio,
    require_memory,
)
from dxm._io.formats.table import Table, distinct
from dxm._io.formats.text_cells import is_string
from dxm._io.variable import explained

BATCH_VALUES = 1 << 19
BATCH_ROWS = 1 << 13
UNNAMED_INDEX = "__index_level_0__"
MAGIC = b"ARROW1"
FOOTER_DICTIONARIES, FOOTER_BATCHES = 2, 3
MESSAGE_HEADER = 2
DICTIONARY_DATA = 1
BATCH_LENGTH, BATCH_BUFFERS, BATCH_COMPRESSION = 0, 2, 3


@dataclass(frozen=True)
class Part:
    """One file of a table, or one partition."""

    schema: pa.Schema
    n_rows: int
    batches: Callable[[list[str]], Iterator[pa.RecordBatch]]
    width: int = 0  # the values in a row, where the file says so
    constants: dict[str, Any] = field(default_factory=dict)  # from folders such as split=train


def open_parquet(path: Path, file: str) -> Table:
    if not path.is_dir():
        return joined([_parquet_part(path, {})], file)
    import pyarrow.dataset as ds

    folder = path.resolve()
    files = [str(found) for found in _parquet_files(folder)]
    if not files:
        raise InputError(f"{file} holds no Parquet files.")
    data = ds.dataset(files, format="parquet", partitioning="hive", partition_base_dir=str(folder))
    parts = [
        _parquet_part(Path(fragment.path), ds.get_partition_keys(fragment.partition_expression))
        for fragment in data.get_fragments()
    ]
    keys = dict.fromkeys(key for part in parts for key in part.constants)
    return joined(parts, file, map(data.schema.field, keys))


def _parquet_files(folder: Path) -> list[Path]:
    """With part-2 before part-10. Writers mark their own notes with a leading _ or dot."""

    def is_data(path: Path) -> bool:
        names = path.relative_to(folder).parts
        return path.is_file() and not any(name.startswith((".", "_")) for name in names)

    def by_number(path: Path) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix())

    files = sorted(filter(is_data, folder.rglob("*")), key=by_number)
    return [path for path in files if path.suffix.lower() in (".parquet", ".pq")] or files


def _parquet_part(path: Path, constants: dict[str, Any]) -> Part:
    with pq.ParquetFile(path) as content:
        schema = content.schema_arrow
        about = content.metadata
    groups = [about.row_group(number) for number in range(about.num_row_groups)]
    width = values = 0
    if groups:
        group = groups[0]
        stored = sum(group.column(c).num_values for c in range(group.num_columns))
        width = stored // max(group.num_rows, 1)
        values = max(width, group.total_byte_size // 8 // max(group.num_rows, 1))
    for group in groups:
        _require_usual_rows(group.total_byte_size, group.num_rows, path)
    step = min(BATCH_ROWS, BATCH_VALUES // max(values, 1) + 1)
    # In a small file, one long text may stand for millions of cells.
    is_small = path.stat().st_size < HARMLESS_BYTES // 8
    texts = [column.name for column in schema if is_small and is_string(column.type)]

    def batches(columns: list[str]) -> Iterator[pa.RecordBatch]:
        # Without a buffer, a row group is read whole, and a file may be one row group.
        options = {"buffer_size": 1 << 16, "pre_buffer": False, "read_dictionary": texts}
        with pq.ParquetFile(path, **options) as content:
            yield from content.iter_batches(step, columns=columns, use_threads=False)

    n_rows = max(about.num_rows, sum(group.num_rows for group in groups))
    return Part(schema, n_rows, batches, width, constants)


def _require_usual_rows(n_bytes: int, n_rows: int, path: Path) -> None:
    row_bytes = n_bytes // max(n_rows, 1)
    if exceeds_expansion_ratio(row_bytes, path.stat().st_size):
        raise InputError(f"{path} unpacks to {row_bytes:,} bytes a row. Check how it was saved.")


def in_batches(table: pa.Table, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    """Of a table in memory."""
    row_values = table.nbytes // 8 // max(table.num_rows, 1)
    step = min(BATCH_ROWS, BATCH_VALUES // max(row_values, 1) + 1)
    return iter(table.select(columns or table.column_names).to_batches(step))


def open_feather(path: Path, file: str) -> Table:
    with pa.memory_map(str(path)) as content:  # so that a false length allocates nothing
        schema = _ipc_reader(content).schema
    batches = declared_batches(path)
    for batch in batches:
        _require_usual_rows(batch.unpacked_bytes, batch.n_rows, path)
        require_memory(batch.unpacked_bytes, file, "Save it in smaller batches")
    n_rows = sum(batch.n_rows for batch in batches)
    return joined([Part(schema, n_rows, partial(_ipc_batches, path))], file)


def _ipc_reader(content: pa.NativeFile) -> Any:
    """Feather is Arrow's file format, and Hugging Face's .arrow files are its stream format."""
    is_file = content.read(len(MAGIC)) == MAGIC
    content.seek(0)
    return pa.ipc.open_file(content) if is_file else pa.ipc.open_stream(content)


def _ipc_batches(path: Path, columns: list[str]) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(str(path)) as content:
        reader = _ipc_reader(content)
        if isinstance(reader, pa.ipc.RecordBatchFileReader):
            reader = map(reader.get_batch, range(reader.num_record_batches))
        for batch in reader:
            batch.validate(full=True)  # Arrow trusts a file's offsets
            for start in range(0, len(batch), BATCH_ROWS):
                yield batch.select(columns).slice(start, BATCH_ROWS)


def joined(parts: list[Part], file: str, partitions: Iterable[pa.Field] = ()) -> Table:
    """The parts end to end. ``partitions`` are the columns that folders' names give."""
    for part in parts:
        if len(set(part.schema.names)) < len(part.schema):
            raise InputError(f"{file} has two columns of one name. Rename one.")
    n_rows = sum(part.n_rows for part in parts)
    width = max(max(part.width, len(part.schema)) for part in parts)
    if problem := beyond_limits((n_rows, width)):
        raise InputError(f"{file} {problem}.")
    if width > MOST_FEATURES:
        raise InputError(f"{file} has {width:,} values a row; dxm reads up to {MOST_FEATURES:,}.")
    schemas = [pa.schema(map(_decoded, part.schema)) for part in parts]
    fields = list(pa.unify_schemas(schemas, promote_options="permissive"))
    stored = {column.name for column in fields}
    fields += [column for column in partitions if column.name not in stored]
    index = [name for name in _index_of(parts[0]) if isinstance(name, str) and name in stored]
    range_name, ranges = _range_index(parts, file)
    if range_name and range_name not in stored:
        fields.append(pa.field(range_name, pa.int64()))
        index.append(range_name)
    names = distinct([column.name for column in fields])
    saved = dict(zip(names, fields, strict=True))

    def stream(columns: list[str]) -> Iterator[pa.RecordBatch]:
        wanted = [saved[name] for name in columns]
        with explained(file, "a table"):
            for number, part in enumerate(parts):
                made = {range_name: ranges[number]} if ranges else {}
                for arrays in _filled(part, wanted, made, file):
                    yield pa.record_batch(arrays, names=columns)

    types = [(name, column.type) for name, column in saved.items()]
    schema = pa.schema(types, parts[0].schema.metadata)
    return Table(file, schema, stream, index=tuple(name.strip() for name in index))


def _filled(
    part: Part, wanted: list[pa.Field], ranges: dict[str, range], file: str
) -> Iterator[list[Any]]:
    """Batches of a part's columns, with those that the file itself doesn't hold."""
    stored = set(part.schema.names)
    read = [column.name for column in wanted if column.name in stored]
    start = 0
    for batch in part.batches(read or part.schema.names[:1]):
        arrays = []
        for column in wanted:
            if column.name in stored:
                values = batch[column.name]
                _require_room_to_decode(values, part.n_rows, f"{file}:{column.name}")
            elif column.name in ranges:
                span = ranges[column.name][start : start + len(batch)]
                values = pa.array(np.arange(span.start, span.stop, span.step))
            else:
                values = pa.repeat(part.constants.get(column.name), len(batch))
            arrays.append(values if values.type == column.type else values.cast(column.type))
        start += len(batch)
        yield arrays


def _require_room_to_decode(cells: pa.Array, n_rows: int, column: str) -> None:
    """A dictionary holds each text once, but a column of texts is kept in memory in full."""
    if not pa.types.is_dictionary(cells.type) or not is_string(cells.type.value_type):
        return
    size = pc.sum(pc.binary_length(cells.dictionary).take(cells.indices)).as_py() or 0
    if size > HARMLESS_BYTES // 8:
        require_memory(size / len(cells) * n_rows, column, "Save the table without this column")


def _decoded(column: pa.Field) -> pa.Field:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    return pa.field(column.name, pa.large_string() if pa.types.is_string_view(kind) else kind)


def _index_of(part: Part) -> list[Any]:
    return list((part.schema.pandas_metadata or {}).get("index_columns", []))


def _range_index(parts: list[Part], file: str) -> tuple[str, list[range]]:
    """pandas saves an index of evenly spaced integers as a note, and not as a column."""
    notes = [note for part in parts for note in _index_of(part) if isinstance(note, dict)]
    if not notes:
        return "", []
    name = notes[0]["name"]
    ranges = [range(note["start"], note["stop"], note["step"]) for note in notes]
    if list(map(len, ranges)) != [part.n_rows for part in parts]:
        if name is not None:
            warn(
                f"{file} was saved with the index {name}, which no longer fits its rows, so they "
                "have no ids. Save it after reset_index()."
            )
        return "", []
    if name is None and all(span == range(len(span)) for span in ranges):
        return "", []  # every data frame has this one
    return UNNAMED_INDEX if name is None else str(name), ranges


@dataclass(frozen=True)
class DeclaredBatch:
    #: Of the table. A dictionary's batch has none.
    n_rows: int
    #: What its compressed buffers unpack to.
    unpacked_bytes: int


@dataclass(frozen=True)
class _FlatTable:
    """A table of a FlatBuffer, which starts at ``start``."""

    content: pa.Buffer
    start: int

    @classmethod
    def root(cls, content: pa.Buffer) -> "_FlatTable":
        return cls(content, _number("I", content, 0))

    def place(self, field: int) -> int | None:
        """None for a field that was left out."""
        directory = self.start - _number("i", self.content, self.start)
        entry = 4 + 2 * field
        if entry >= _number("H", self.content, directory):
            return None
        offset = _number("H", self.content, directory + entry)
        return self.start + offset if offset else None

    def child(self, field: int) -> "_FlatTable":
        place = self.place(field)
        if place is None:
            raise ValueError("a header is incomplete")
        return _FlatTable(self.content, place + _number("I", self.content, place))

    def structures(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        if self.place(field) is None:
            return iter(())
        start = self.child(field).start
        size = _number("I", self.content, start) * struct.calcsize(layout)
        return struct.iter_unpack(layout, self.content[start + 4 : start + 4 + size])


def declared_batches(path: Path) -> list[DeclaredBatch]:
    with pa.memory_map(str(path)) as file:
        messages = _messages(file.read_buffer())
        return [_batch(message) for message in messages if message.type != "schema"]


def _messages(content: pa.Buffer) -> Iterator[pa.Message]:
    """A file lists its messages in a footer, and a stream has them one after another."""
    if content[: len(MAGIC)].to_pybytes() != MAGIC:
        yield from pa.MessageReader.open_stream(content)
        return
    end = content.size - len(MAGIC) - 4
    footer = _FlatTable.root(content[end - _number("i", content, end) : end])
    for listed in (FOOTER_DICTIONARIES, FOOTER_BATCHES):
        for (offset,) in footer.structures(listed, "<q16x"):
            yield pa.ipc.read_message(content[offset:])


def _batch(message: pa.Message) -> DeclaredBatch:
    header = _FlatTable.root(message.metadata).child(MESSAGE_HEADER)
    n_rows = 0
    if message.type == "dictionary":
        header = header.child(DICTIONARY_DATA)
    elif place := header.place(BATCH_LENGTH):
        n_rows = _number("q", header.content, place)
    if header.place(BATCH_COMPRESSION) is None:
        return DeclaredBatch(n_rows, 0)
    # A buffer begins with the size that it unpacks to, or with -1 if it isn't packed.
    starts = [start for start, size in header.structures(BATCH_BUFFERS, "<qq") if size]
    return DeclaredBatch(n_rows, sum(max(_number("q", message.body, start), 0) for start in starts))


def _number(kind: str, content: pa.Buffer, place: int) -> int:
    return int(struct.unpack_from("<" + kind, content, place)[0])
