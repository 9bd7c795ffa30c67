"""Where an image's bytes are: in a file, a tar shard or a table. Tasks get these, never bytes.

A file's *stamp* is its size and times, which show that it is unchanged without reading it.
"""

import hashlib
import os
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote, unquote_to_bytes
from urllib.request import url2pathname

import pyarrow as pa
import pyarrow.parquet as pq

BATCH_ROWS = 32
BUFFER_BYTES = 1 << 20
#: In seconds, how far apart two writes may be and get the same time: on FAT, and elsewhere.
COARSE_TICK, FINE_TICK = 2.0, 0.02

_thread = threading.local()


@dataclass(frozen=True, slots=True)
class InTar:
    file: str
    name: str
    offset: int
    size: int

    def __str__(self) -> str:
        return f"{self.name} in {self.file}"


@dataclass(frozen=True, slots=True)
class InTable:
    """A cell of a Parquet or Arrow file, which holds bytes or a structure with ``bytes``."""

    file: str
    column: str
    row: int

    def __str__(self) -> str:
        return f"the cell of {self.column!r}"


@dataclass(frozen=True, slots=True)
class ImageBytes:
    """A query that was given as bytes. No task gets one."""

    name: str
    content: bytes

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Verified:
    """An image that is read only if it still has this digest."""

    address: "ImageAddress"
    digest: str

    def __str__(self) -> str:
        return str(self.address)


#: A plain string is a file's path.
ImageAddress: TypeAlias = str | InTar | InTable | ImageBytes | Verified


def image_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def stamp_of(status: os.stat_result) -> str:
    """Programs can restore a file's time of modification, but not that of its last change."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def let_settle(status: os.stat_result) -> None:
    """Wait until a further write to a file would change its stamp."""
    for moment in (status.st_ctime_ns, status.st_mtime_ns):
        tick = FINE_TICK if moment % 10**9 else COARSE_TICK
        age = time.time() - moment / 10**9
        if 0 <= age < tick:
            time.sleep(tick - age)


def urls_of(paths: Iterable[str]) -> list[str]:
    """Each file's URL, with links resolved. A folder is resolved once for all of its files."""

    @cache
    def resolved(path: str) -> str:
        return Path(path).resolve().as_uri().rstrip("/")

    def url_of(path: str) -> str:
        if os.path.islink(path):
            return resolved(path)
        folder, name = os.path.split(path)
        return f"{resolved(folder)}/{quote(os.fsencode(name))}"

    return list(map(url_of, paths))


def path_of(url: str) -> str:
    """The reverse, also for a name that is in no known encoding."""
    path = url.removeprefix("file:")
    if os.name == "nt":
        return url2pathname(path)
    return os.fsdecode(unquote_to_bytes(path.removeprefix("//")))


def is_missing(path: str) -> bool:
    """A file that can't be reached for any other reason may well be there."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def read_bytes(address: ImageAddress) -> bytes:
    if isinstance(address, Verified):
        content = read_bytes(address.address)
        if image_digest(content) != address.digest:
            raise OSError("it has changed since this command began. Run the command again")
        return content
    if isinstance(address, ImageBytes):
        return address.content
    if isinstance(address, InTar):
        with open(address.file, "rb") as shard:
            shard.seek(address.offset)
            return shard.read(address.size)
    if isinstance(address, InTable):
        cell = _cursor_for(address).cell(address.row)
        return (cell["bytes"] if isinstance(cell, dict) else cell) or b""
    return Path(address).read_bytes()


class _Cursor:
    """Reads a column forwards, so that a file is decoded once and never held whole."""

    def __init__(self, file: str, column: str, version: tuple[int, ...]) -> None:
        self.key = (file, column, version)
        self._file = file
        self._column = column
        self._batches: Iterator[pa.RecordBatch] = iter(())
        self._cells = pa.array([])
        self._start = 0  # the row of the first of the cells
        self._end = 0  # the row at which the batches run out

    def cell(self, row: int) -> bytes | dict[str, bytes] | None:
        if not self._start <= row < self._end:
            self._seek(row)
        while row >= self._start + len(self._cells):
            self._start += len(self._cells)
            self._cells = next(self._batches).column(self._column)
        return self._cells[row - self._start].as_py()

    def _seek(self, row: int) -> None:
        self._cells = pa.array([])
        self._start = self._end = 0
        with open(self._file, "rb") as file:
            magic = file.read(6)
        if magic.startswith(b"PAR1"):
            self._seek_row_group(row)
            return
        mapped = pa.memory_map(self._file)
        if magic == b"ARROW1":
            reader = pa.ipc.open_file(mapped)
            self._batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            self._batches = iter(pa.ipc.open_stream(mapped))
        self._end = 1 << 62

    def _seek_row_group(self, row: int) -> None:
        parquet = pq.ParquetFile(self._file, buffer_size=BUFFER_BYTES, pre_buffer=False)
        for group in range(parquet.num_row_groups):
            self._start = self._end
            self._end += parquet.metadata.row_group(group).num_rows
            if row < self._end:
                self._batches = parquet.iter_batches(
                    BATCH_ROWS, row_groups=[group], columns=[self._column], use_threads=False
                )
                return
        raise OSError("the file has fewer rows than it had")


def _cursor_for(address: InTable) -> _Cursor:
    """Each thread keeps its last cursor, since its next task most likely reads on from there."""
    status = os.stat(address.file)
    # A forked child must not share an open file with its parent.
    version = (status.st_mtime_ns, status.st_size, os.getpid())
    key = (address.file, address.column, version)
    cursor = getattr(_thread, "cursor", None)
    if cursor is None or cursor.key != key:
        cursor = _thread.cursor = _Cursor(*key)
    return cursor
