"""What the batches of an Arrow file declare. pyarrow tells it only once it has unpacked them.

The headers are FlatBuffers. The numbers of their fields are those of Arrow's Message.fbs and
File.fbs.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

MAGIC = b"ARROW1"
FOOTER_DICTIONARIES, FOOTER_BATCHES = 2, 3
MESSAGE_HEADER = 2
DICTIONARY_DATA = 1
BATCH_LENGTH, BATCH_BUFFERS, BATCH_COMPRESSION = 0, 2, 3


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
    for field in (FOOTER_DICTIONARIES, FOOTER_BATCHES):
        for (offset,) in footer.structures(field, "<q16x"):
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
