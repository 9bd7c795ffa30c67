"""The lines of a text file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from dxm._errors import InputError
from dxm._io.variable import ReadOptions


@contextmanager
def open_text(path: Path, reading: ReadOptions) -> Iterator[TextIO]:
    try:
        is_packed = path.suffix.lower() == ".gz"
        content = pa.input_stream(path, compression="gzip") if is_packed else path.open("rb")
        with content, io.TextIOWrapper(content, reading.encoding, newline="") as text:
            yield text
    except UnicodeError:
        raise InputError(
            f"{path} is not {reading.encoding.removesuffix('-sig').upper()} text. "
            "Save it as UTF-8, "
            "or name its encoding, as in --encoding cp1252 or --encoding utf-16."
        ) from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"There is no encoding {reading.encoding!r}.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def numbered_lines(path: Path, reading: ReadOptions) -> Iterator[tuple[int, str]]:
    """The lines that aren't blank, numbered from 1."""
    with open_text(path, reading) as text:
        yield from ((number, line) for number, line in enumerate(text, 1) if not line.isspace())
