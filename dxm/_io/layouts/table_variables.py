"""The variables that a table's columns become."""

from pathlib import Path

from dxm._io.formats.parquet import read_parquet
from dxm._io.formats.tables import PARQUET
from dxm._io.formats.text_tables import read_text_table
from dxm._io.variable import ReadOptions, Variable


def read_table(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    if path.is_dir() or path.suffix.lower() in PARQUET:
        return read_parquet(path, file, reading)
    return read_text_table(path, file, reading)
