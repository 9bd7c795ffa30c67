"""NumPy's .npy and .npz, and SciPy's sparse .npz. Arrays are mapped, not loaded."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
from scipy import sparse

from dxm._io.variable import ReadOptions, Variable, unusable


def read_npy(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    return [_mapped(path, file, "")]


def read_npz(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    with zipfile.ZipFile(path) as archive:
        members = [name for name in archive.namelist() if name.endswith(".npy")]
        if {"format.npy", "shape.npy", "data.npy"} <= set(members):
            matrix = sparse.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return [Variable(file, "", sparse.csr_array(matrix))]
        variables = []
        for member in members:
            copy = reading.spool() / "array.npy"
            with archive.open(member) as packed, copy.open("wb") as out:
                shutil.copyfileobj(packed, out)
            variables.append(_mapped(copy, file, member.removesuffix(".npy")))
    return variables


def _mapped(path: Path, file: str, name: str) -> Variable:
    try:
        return Variable(file, name, np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
    reason = "holds pickled objects, which dxm never loads. Save it as numbers, or with astype(str)"
    return unusable(file, name, reason)
