"""Choosing the reader for a file."""

from collections.abc import Callable
from pathlib import Path

from dxm._errors import InputError
from dxm._io.formats.hierarchies import read_hdf5, read_mat, read_zarr
from dxm._io.formats.numpy_files import read_npy, read_npz
from dxm._io.formats.parquet import read_parquet
from dxm._io.formats.text_tables import read_text_table
from dxm._io.variable import ReadOptions, Variable, explained

Reader = Callable[[Path, str, ReadOptions], list[Variable]]

FORMATS: dict[str, tuple[str, Reader]] = {
    ".mat": ("a MATLAB file", read_mat),
    ".npy": ("a NumPy array", read_npy),
    ".npz": ("a NumPy archive", read_npz),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), ("HDF5", read_hdf5)),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), ("a table", read_text_table)),
    **dict.fromkeys((".parquet", ".pq"), ("Parquet", read_parquet)),
    ".zarr": ("Zarr", read_zarr),
}


def is_readable(path: Path) -> bool:
    return path.suffix.lower() in FORMATS and not path.name.startswith((".", "~$"))


def require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")


def read_file(path: Path, reading: ReadOptions, file: str | None = None) -> list[Variable]:
    """The variables of a file, which messages call ``file``."""
    file = file or str(path)
    require(path)
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{file} is not of a kind that dxm reads: {', '.join(FORMATS)}.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{file} is empty.")
    form, reader = FORMATS[path.suffix.lower()]
    with explained(file, form):
        return reader(path, file, reading)
