"""MATLAB files up to version 7. Version 7.3 is HDF5."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque

from dxm._io.formats.room import require_memory
from dxm._io.variable import ReadOptions, Variable, unusable

OBJECT = "is a MATLAB object. Save it as a matrix or with cellstr"
NAMELESS = "None"  # what SciPy calls every string, categorical or table array


def read_matlab(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    require_memory(_declared_bytes(path), file, "Save it with -v7.3, which streams")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f'Duplicate variable name "{NAMELESS}"')
        contents = scipy.io.loadmat(path, appendmat=False, spmatrix=False)
    objects = []
    if isinstance(contents.get(NAMELESS), MatlabOpaque):
        del contents[NAMELESS]
        objects = [unusable(file, name, OBJECT) for name in _object_names(path)]
    variables: list[Variable] = []
    for name, value in contents.items():
        if not name.startswith("__"):
            variables += _unpack(file, name, value, None)
    return variables + objects


def _declared_bytes(path: Path) -> float:
    """At the least, since MATLAB may store whole numbers in a smaller type."""
    try:
        listing = scipy.io.whosmat(path, appendmat=False)
    except Exception:  # listing fails on MATLAB's objects; loading reports real damage
        return 0.0
    sizes = {"double": 4, "single": 4, "cell": 8, "struct": 8, "sparse": 0, "logical": 0}
    return sum(sizes.get(kind, 1) * np.prod(shape, dtype=float) for _, shape, kind in listing)


def _object_names(path: Path) -> Iterator[str]:
    """An object's real name is the first field of its record."""
    with path.open("rb") as stream:
        records = scipy.io.matlab.varmats_from_mat(stream)
    for name, record in records:
        if name == NAMELESS:
            fields = scipy.io.loadmat(record, spmatrix=False)[NAMELESS]
            yield fields[0][0].decode("latin1")


def _unpack(file: str, name: str, value: Any, cell: str | None) -> Iterator[Variable]:
    if sparse.issparse(value):
        value = sparse.csc_array(value)
        value.check_format(full_check=True)
        yield Variable(file, name, value, cell=cell)
    elif isinstance(value, MatlabOpaque | MatlabFunction) or not isinstance(value, np.ndarray):
        yield unusable(file, name, OBJECT)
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
