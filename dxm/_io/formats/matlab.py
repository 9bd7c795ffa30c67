"""MATLAB files up to version 7. Version 7.3 is HDF5.

SciPy allocates what each header says, and lists only the outermost ones. So the headers are read
here first, by the layout of MathWorks' "MAT-File Format".
"""

import math
import struct
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import scipy.io
from scipy import sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque

from dxm._io.formats.limits import HARMLESS_ROWS, beyond_limits, require_memory
from dxm._io.variable import ReadOptions, Variable, unusable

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


OBJECT = "is a MATLAB object. Save it as a matrix or with cellstr"
NAMELESS = "None"  # what SciPy calls every string, categorical or table array


def read_matlab(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    declared = _declared(path)
    problems = {v.name: beyond_limits(v.shape, v.is_sparse) for v in declared}
    refused = [unusable(file, name, problem) for name, problem in problems.items() if problem]
    kept = [variable for variable in declared if not problems[variable.name]]
    require_memory(sum(v.n_bytes for v in kept), file, "Save it with -v7.3, which streams")
    names = [NAMELESS, *(variable.name for variable in kept)] if refused else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f'Duplicate variable name "{NAMELESS}"')
        contents = scipy.io.loadmat(path, appendmat=False, spmatrix=False, variable_names=names)
    objects = []
    if isinstance(contents.get(NAMELESS), MatlabOpaque):
        del contents[NAMELESS]
        objects = [unusable(file, name, OBJECT) for name in _object_names(path)]
    variables: list[Variable] = []
    for name, value in contents.items():
        if not name.startswith("__"):
            variables += _unpack(file, name, value, None)
    return variables + objects + refused


def _declared(path: Path) -> list[Declared]:
    major, _ = scipy.io.matlab.matfile_version(path, appendmat=False)
    if major:
        return list(declared_variables(path))
    # Version 4 neither nests nor packs.
    size = path.stat().st_size
    declared = []
    for name, shape, kind in scipy.io.whosmat(path, appendmat=False):
        n_bytes = 0 if kind == "sparse" else math.prod(map(int, shape))
        if n_bytes > size:
            raise ValueError(f"{name} declares the shape {shape} in {size:,} bytes")
        declared.append(Declared(name, shape, kind == "sparse", n_bytes))
    return declared


def _object_names(path: Path) -> Iterator[str]:
    """An object's real name is the first field of its record."""
    with path.open("rb") as stream:
        records = scipy.io.matlab.varmats_from_mat(stream)
    for name, record in records:
        if name == NAMELESS:
            fields = scipy.io.loadmat(record, spmatrix=False)[NAMELESS]
            yield fields[0][0].decode("latin1")


def _unpack(file: str, name: str, value: Any, cell: str | None) -> Iterator[Variable]:
    if sparse.issparse(value):
        value = sparse.csc_array(value)
        value.check_format(full_check=True)
        yield Variable(file, name, value, cell=cell)
    elif isinstance(value, MatlabOpaque | MatlabFunction) or not isinstance(value, np.ndarray):
        yield unusable(file, name, OBJECT)
    elif value.dtype.names and value.size == 1:
        for member in value.dtype.names:
            yield from _unpack(file, f"{name}.{member}", value.ravel()[0][member], None)
    elif value.dtype.names:
        yield unusable(file, name, "is a structure array. Save its fields as matrices")
    elif value.dtype == object:
        yield from unpack_cell(
            file, name, [v for part in value.ravel("F") for v in _unpack(file, name, part, name)]
        )
    elif value.dtype.kind == "U":
        yield Variable(file, name, np.char.rstrip(value), cell=cell)
    else:
        yield Variable(file, name, value, cell=cell)


def unpack_cell(file: str, name: str, parts: list[Variable]) -> Iterator[Variable]:
    """A cell array of strings or of single numbers is a vector; any other gives X{1}, X{2}, …."""
    if parts and all(not p.unusable and np.prod(p.shape) <= 1 for p in parts):
        values = [p.whole().item() if np.prod(p.shape) else "" for p in parts]
        yield Variable(file, name, np.array(values))
        return
    for number, part in enumerate(parts, 1):
        yield replace(part, name=f"{name}{{{number}}}", cell=name)
