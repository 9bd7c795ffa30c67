"""The lines of a text file."""

import gzip
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from dxm._errors import InputError
from dxm._io.formats.limits import MOST_ROWS, exceeds_expansion_ratio, require_memory
from dxm._io.variable import ReadOptions

LONGEST_LINE = 1 << 25
SHORT_LINE = 8
BLOCK_BYTES = 1 << 22
BLOCK_LINES = 1 << 15

Block = list[tuple[int, str]]  # lines or records, with their numbers


@contextmanager
def decoding(file: object, encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, or "
            "name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"There is no encoding {encoding!r}.") from None


@contextmanager
def open_text(path: Path, reading: ReadOptions) -> Iterator[TextIO]:
    try:
        content = pa.input_stream(path, compression="gzip") if is_packed(path) else path.open("rb")
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    with content, decoding(path, reading.encoding):
        text = io.TextIOWrapper(content, reading.encoding, newline="")
        with text:
            yield text


def is_packed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def lines_of(text: TextIO, file: object) -> Iterator[str]:
    """A line is held whole, and a packed file can hold one of gigabytes."""
    for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
        if len(line) == LONGEST_LINE:
            raise InputError(
                f"{file}, line {number}, is longer than the {LONGEST_LINE:,} characters that dxm "
                "reads. Put each sample on a line of its own, or save the matrix as .npy."
            )
        yield line


def numbered_lines(path: Path, reading: ReadOptions) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, numbered from 1."""
    with open_text(path, reading) as text:
        numbered = enumerate(lines_of(text, path), 1)
        yield from ((number, line) for number, line in numbered if not line.isspace())


def blocks_of(lines: Iterable[tuple[int, str]]) -> Iterator[Block]:
    """As many numbered lines at a time as are best parsed together."""
    block: Block = []
    size = 0
    for line in lines:
        block.append(line)
        size += len(line[1])
        if size > BLOCK_BYTES or len(block) == BLOCK_LINES:
            yield block
            block = []
            size = 0
    if block:
        yield block


def whole_text(text: TextIO, path: Path, file: str) -> str:
    """For JSON documents, which take several times their size once they are parsed."""
    size = 0 if is_packed(path) else path.stat().st_size
    for block, n_packed in _unpacked_blocks(path) if is_packed(path) else ():
        size += len(block)
        if exceeds_expansion_ratio(size, n_packed):
            raise InputError(
                f"{file} unpacks to over {size:,} bytes, which must be loaded whole. If it is the "
                "file you meant, unpack it first."
            )
    require_memory(4 * size, file, "Save it as JSON Lines, which stream")
    return text.read()


def require_few_lines(path: Path, file: str) -> None:
    """A packed file's lines are counted as long as they are short and repeat."""
    n_lines = 0
    size = 0
    for block, n_packed in _unpacked_blocks(path):
        n_lines += max(block.count(b"\n"), block.count(b"\r"))
        size += len(block)
        if n_lines > MOST_ROWS + 1:
            raise InputError(f"{file} has more than the {MOST_ROWS:,} rows that dxm reads.")
        if size > SHORT_LINE * n_lines or not exceeds_expansion_ratio(size, n_packed, 0):
            return


def _unpacked_blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """Gzip declares no size. Each block comes with the packed bytes that were read so far."""
    with path.open("rb") as packed, gzip.open(packed) as content:
        while block := content.read(BLOCK_BYTES):
            yield block, packed.tell()
