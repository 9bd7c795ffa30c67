"""Choosing the reader for a file."""

from collections.abc import Callable
from pathlib import Path

import h5py

from dxm._errors import InputError
from dxm._io.formats.arff import read_arff
from dxm._io.formats.array_files import read_npy, read_npz, read_safetensors
from dxm._io.formats.hierarchies import read_hdf5, read_mat, read_zarr
from dxm._io.formats.libsvm import is_libsvm, read_libsvm
from dxm._io.formats.tables import TABLE_SUFFIXES
from dxm._io.formats.torch_files import read_torch
from dxm._io.layouts.table_variables import read_table
from dxm._io.variable import ReadOptions, Variable, explained, require_path
from dxm._store.output_checks import ZARR_MARKS

Reader = Callable[[Path, str, ReadOptions], list[Variable]]

FORMATS: dict[str, tuple[str, Reader]] = {
    ".mat": ("a MATLAB file", read_mat),
    ".npy": ("a NumPy array", read_npy),
    ".npz": ("a NumPy archive", read_npz),
    **dict.fromkeys((".h5", ".hdf5", ".hdf", ".h5py", ".he5"), ("HDF5", read_hdf5)),
    **dict.fromkeys(TABLE_SUFFIXES, ("a table", read_table)),
    ".zarr": ("Zarr", read_zarr),
    ".safetensors": ("safetensors", read_safetensors),
    **dict.fromkeys((".pt", ".pth"), ("a PyTorch file", read_torch)),
    **dict.fromkeys((".svm", ".libsvm", ".svmlight"), ("LIBSVM text", read_libsvm)),
    ".arff": ("ARFF", read_arff),
}
#: In a folder these are always read. The other formats hold models and notes as often as data.
COMMON_SUFFIXES = (
    *(".mat", ".npy", ".npz", ".h5", ".hdf5", ".hdf", ".zarr"),
    *(".csv", ".tsv", ".txt", ".dat", ".parquet", ".pq"),
)
PICKLES = (".pkl", ".pickle", ".joblib")
PICKLE_ADVICE = (
    "is a pickle, which dxm never loads, since that can run code. If you trust it, load it in "
    "Python and save its arrays with numpy.savez"
)


def suffix_of(path: Path) -> str:
    """With the suffix before it for a compressed file, as in .csv.gz."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() + suffix if suffix == ".gz" else suffix


def is_readable(path: Path) -> bool:
    is_known = suffix_of(path) in FORMATS or _is_zarr(path)
    return is_known and not path.name.startswith((".", "~$"))


def _is_zarr(path: Path) -> bool:
    """A group or an array is known by its metadata, whatever its folder is called."""
    return path.is_dir() and any((path / mark).is_file() for mark in ZARR_MARKS)


def read_file(path: Path, reading: ReadOptions, file: str | None = None) -> list[Variable]:
    """The variables of a file, which messages call ``file``."""
    file = file or str(path)
    require_path(path)
    if path.is_file() and not path.stat().st_size:
        raise InputError(f"{file} is empty.")
    with explained(file, "a file"):
        form, reader = _format_of(path, file)
    with explained(file, form):
        return reader(path, file, reading)


def _format_of(path: Path, file: str) -> tuple[str, Reader]:
    """By its suffix, and by its first bytes where that says too little."""
    suffix = suffix_of(path)
    if path.is_dir():
        return FORMATS[".zarr" if suffix == ".zarr" or _is_zarr(path) else ".parquet"]
    if suffix in PICKLES:
        raise InputError(f"{file} {PICKLE_ADVICE}.")
    if suffix not in FORMATS and h5py.is_hdf5(path):
        return FORMATS[".h5"]
    if (suffix not in FORMATS or suffix in (".txt", ".dat")) and is_libsvm(path):
        return FORMATS[".svm"]
    if suffix not in FORMATS:
        raise InputError(f"{file} is not of a kind that dxm reads: {', '.join(FORMATS)}.")
    return FORMATS[suffix]
