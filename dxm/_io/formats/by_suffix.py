"""Choosing the reader for a file."""

from collections.abc import Callable
from pathlib import Path

from dxm._errors import InputError
from dxm._io.formats.hierarchies import read_hdf5, read_mat, read_zarr
from dxm._io.formats.numpy_files import read_npy, read_npz
from dxm._io.formats.tables import TABLE_SUFFIXES
from dxm._io.layouts.table_variables import read_table
from dxm._io.variable import ReadOptions, Variable, explained

Reader = Callable[[Path, str, ReadOptions], list[Variable]]

FORMATS: dict[str, tuple[str, Reader]] = {
    ".mat": ("a MATLAB file", read_mat),
    ".npy": ("a NumPy array", read_npy),
    ".npz": ("a NumPy archive", read_npz),
    **dict.fromkeys((".h5", ".hdf5", ".hdf"), ("HDF5", read_hdf5)),
    **dict.fromkeys(TABLE_SUFFIXES, ("a table", read_table)),
    ".zarr": ("Zarr", read_zarr),
}


def suffix_of(path: Path) -> str:
    """With the suffix before it for a compressed file, as in .csv.gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix == ".gz" else suffix


def is_readable(path: Path) -> bool:
    return suffix_of(path) in FORMATS and not path.name.startswith((".", "~$"))


def require(path: Path) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")


def read_file(path: Path, reading: ReadOptions, file: str | None = None) -> list[Variable]:
    """The variables of a file, which messages call ``file``."""
    file = file or str(path)
    require(path)
    if suffix_of(path) not in FORMATS:
        raise InputError(f"{file} is not of a kind that dxm reads: {', '.join(FORMATS)}.")
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{file} is empty.")
    form, reader = FORMATS[suffix_of(path)]
    with explained(file, form):
        return reader(path, file, reading)
