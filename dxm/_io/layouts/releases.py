"""Benchmarks that are released as a folder of files with fixed names."""

from collections.abc import Callable
from pathlib import Path

from dxm._data.input_rows import Parts
from dxm._errors import InputError
from dxm._io.layouts import nuswide, wikipedia
from dxm._io.variable import ReadOptions

#: The file that each is known by, and its reader.
RELEASES = {wikipedia.MARKER: wikipedia.read_wikipedia, nuswide.MARKER: nuswide.read_nuswide}


def read_release(folder: Path, source: Path, reading: ReadOptions) -> Parts | None:
    for marker, read in RELEASES.items():
        if any(folder.rglob(marker)):
            return read(finder(folder, source), reading)
    return None


def finder(folder: Path, source: Path) -> Callable[[str], Path]:
    """Copies of a release nest their folders differently, so files are found by name."""
    deepest_first = sorted(folder.rglob("*"), key=lambda path: -len(path.parts))
    paths = {path.name: path for path in deepest_first}

    def find(name: str) -> Path:
        if name not in paths:
            raise InputError(
                f"{source} has no {name}, which is part of the release. Unpack it all."
            )
        return paths[name]

    return find
