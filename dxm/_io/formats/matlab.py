"""MATLAB files up to version 7. Version 7.3 is HDF5."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.io
from scipy import sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque

from dxm._errors import InputError
from dxm._io.variable import ReadOptions, Variable, unusable


def read_matlab(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    declared = 0.0
    with suppress(Exception):  # listing fails on MATLAB's objects; loading reports real damage
        listing = scipy.io.whosmat(path, appendmat=False)
        declared = sum(
            np.prod(s, dtype=float) for _, s, kind in listing if kind in ("double", "single")
        )
    if 4 * declared > psutil.virtual_memory().total:
        raise InputError(f"{file} is too large to load whole. Save it with -v7.3, which streams.")
    contents = scipy.io.loadmat(path, appendmat=False, spmatrix=False)
    named = ((name, value) for name, value in contents.items() if not name.startswith("__"))
    return [variable for name, value in named for variable in _unpack(file, name, value, None)]


def _unpack(file: str, name: str, value: Any, cell: str | None) -> Iterator[Variable]:
    if sparse.issparse(value):
        value = sparse.csc_array(value)
        value.check_format(full_check=True)
        yield Variable(file, name, value, cell=cell)
    elif isinstance(value, MatlabOpaque | MatlabFunction) or not isinstance(value, np.ndarray):
        yield unusable(file, name, "is a MATLAB object. Save it as a matrix or with cellstr")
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
