"""MATLAB files up to version 7. Version 7.3 is HDF5."""

import math
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy import sparse
from scipy.io.matlab import MatlabFunction, MatlabOpaque

from dxm._io.formats.limits import beyond_limits, require_memory
from dxm._io.formats.matlab_headers import Declared, declared_variables
from dxm._io.variable import ReadOptions, Variable, unusable

OBJECT = "is a MATLAB object. Save it as a matrix or with cellstr"
NAMELESS = "None"  # what SciPy calls every string, categorical or table array


def read_matlab(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    declared = _declared(path)
    problems = {v.name: beyond_limits(v.shape, v.is_sparse) for v in declared}
    refused = [unusable(file, name, problem) for name, problem in problems.items() if problem]
    kept = [variable for variable in declared if not problems[variable.name]]
    require_memory(sum(v.n_bytes for v in kept), file, "Save it with -v7.3, which streams")
    names = [NAMELESS, *(variable.name for variable in kept)] if refused else None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", f'Duplicate variable name "{NAMELESS}"')
        contents = scipy.io.loadmat(path, appendmat=False, spmatrix=False, variable_names=names)
    objects = []
    if isinstance(contents.get(NAMELESS), MatlabOpaque):
        del contents[NAMELESS]
        objects = [unusable(file, name, OBJECT) for name in _object_names(path)]
    variables: list[Variable] = []
    for name, value in contents.items():
        if not name.startswith("__"):
            variables += _unpack(file, name, value, None)
    return variables + objects + refused


def _declared(path: Path) -> list[Declared]:
    major, _ = scipy.io.matlab.matfile_version(path, appendmat=False)
    if major:
        return list(declared_variables(path))
    # Version 4 neither nests nor packs.
    size = path.stat().st_size
    declared = []
    for name, shape, kind in scipy.io.whosmat(path, appendmat=False):
        n_bytes = 0 if kind == "sparse" else math.prod(map(int, shape))
        if n_bytes > size:
            raise ValueError(f"{name} declares the shape {shape} in {size:,} bytes")
        declared.append(Declared(name, shape, kind == "sparse", n_bytes))
    return declared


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
