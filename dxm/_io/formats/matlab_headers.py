"""What a MATLAB file of version 5 to 7 declares.

SciPy allocates what each header says, and lists only the outermost ones. The layout is that of
MathWorks' "MAT-File Format".
"""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from dxm._io.formats.limits import HARMLESS_ROWS

MATRIX, COMPRESSED = 14, 15  # types of elements
SPARSE, OPAQUE = 5, 17  # classes of matrices
HEADER_BYTES = 128
TAG_BYTES = 8
BLOCK_BYTES = 1 << 20
DEFLATE_RATIO = 1032  # the most that zlib packs


@dataclass(frozen=True)
class Declared:
    name: str
    shape: tuple[int, ...]
    is_sparse: bool
    n_bytes: int  # unpacked


def declared_variables(path: Path) -> Iterator[Declared]:
    """Raises ValueError where a header declares more than its file holds."""
    size = path.stat().st_size
    with path.open("rb") as file:
        order = "<" if file.read(HEADER_BYTES).endswith(b"IM") else ">"
        while len(tag := file.read(TAG_BYTES)) == TAG_BYTES:
            kind, length = struct.unpack(f"{order}II", tag)
            end = file.tell() + length
            _require(end <= size, "it is cut short")
            content = _Content(file, order, is_packed=kind == COMPRESSED)
            if kind == COMPRESSED:
                kind, length = content.tag(room=DEFLATE_RATIO * length)
            _require(kind == MATRIX and length > 0, "it holds something other than a variable")
            yield _matrix(content, length)
            file.seek(end)


class _Content:
    """One variable's bytes, in order."""

    def __init__(self, file: BinaryIO, order: str, is_packed: bool) -> None:
        self._file = file
        self._unpacker = zlib.decompressobj() if is_packed else None
        self.order = order
        self.position = 0

    def read(self, count: int) -> bytes:
        _require(count <= BLOCK_BYTES, "a header is too long")
        found = b""
        while len(found) < count:
            found += self._some(count - len(found))
        self.position += count
        return found

    def _some(self, most: int) -> bytes:
        if self._unpacker is None:
            packed = found = self._file.read(most)
        else:
            packed = self._unpacker.unconsumed_tail or self._file.read(1 << 12)
            found = self._unpacker.decompress(packed, most)
        _require(bool(found or packed), "it is cut short")
        return found

    def skip_to(self, position: int) -> None:
        while self.position < position:
            self.read(min(position - self.position, BLOCK_BYTES))

    def tag(self, room: int) -> tuple[int, int]:
        """An element's type and length. One of up to four bytes lies in its tag, and is skipped."""
        kind, length = struct.unpack(f"{self.order}II", self.read(TAG_BYTES))
        if kind >> 16:
            return kind & 0xFFFF, 0
        _require(length <= room, "a part declares more bytes than the file holds")
        return kind, length

    def field(self) -> bytes:
        """The next element, which must be short."""
        tag = self.read(TAG_BYTES)
        kind, length = struct.unpack(f"{self.order}II", tag)
        if kind >> 16:
            return tag[4 : 4 + (kind >> 16)]
        return self.read(_padded(length))[:length]


def _matrix(content: _Content, length: int) -> Declared:
    end = content.position + length
    (flags,) = struct.unpack_from(f"{content.order}I", content.field())
    kind = flags & 0xFF
    shape: tuple[int, ...] = ()
    if kind != OPAQUE:
        sizes = content.field()
        shape = struct.unpack(f"{content.order}{len(sizes) // 4}i", sizes)
    name = content.field().decode("latin1")
    is_held = kind == SPARSE or math.prod(shape) <= max(length, HARMLESS_ROWS)
    problem = f"{name or 'a part'} declares the shape {shape} in {length:,} bytes"
    _require(is_held and min(shape, default=0) >= 0, problem)
    _check_members(content, end)
    return Declared(name, shape, kind == SPARSE, length)


def _check_members(content: _Content, end: int) -> None:
    next_start = content.position
    while next_start + TAG_BYTES <= end:
        content.skip_to(next_start)
        kind, length = content.tag(room=end - next_start)
        next_start = content.position + _padded(length)
        if kind == MATRIX and length:
            _matrix(content, length)


def _padded(length: int) -> int:
    return length + -length % 8


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
