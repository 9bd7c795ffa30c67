"""NumPy's .npy and .npz, and SciPy's sparse .npz. Dense arrays stay on disk until read."""

import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from dxm._io.formats.room import require_disk, require_memory
from dxm._io.variable import LazyArray, ReadOptions, Variable, unusable

PICKLED = "holds pickled objects, which dxm never loads. Save it as numbers, or with astype(str)"


class NpyArray(LazyArray):
    """Mapped anew for each read. A lasting map holds a file open, and its pages count as memory."""

    def __init__(self, path: Path) -> None:
        mapped = np.lib.format.open_memmap(path, mode="r")
        self.shape = mapped.shape
        self.dtype = mapped.dtype
        self._path = path

    def __getitem__(self, key: Any) -> np.ndarray:
        return np.array(np.lib.format.open_memmap(self._path, mode="r")[key])


def read_npy(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    return [_variable(path, file, "")]


def read_npz(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        size = sum(member.file_size for member in archive.infolist())
        if {"format.npy", "shape.npy", "data.npy"} <= set(members):
            require_memory(size, file, "Save it as several numbered files")
            return [Variable(file, "", _sparse_matrix(path))]
        folder = reading.spool()
        require_disk(size, file, folder)
        variables = []
        for number, member in enumerate(members):
            copy = folder / f"{number}.npy"
            with archive.open(member) as packed, copy.open("wb") as out:
                shutil.copyfileobj(packed, out)
            variables.append(_variable(copy, file, member.removesuffix(".npy")))
    return variables


def _sparse_matrix(path: Path) -> Any:
    """In its own layout: another would take memory for each declared row, before the check."""
    matrix = sparse.load_npz(path)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)
    return matrix


def _variable(path: Path, file: str, name: str) -> Variable:
    try:
        return Variable(file, name, NpyArray(path))
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
    return unusable(file, name, PICKLED)
