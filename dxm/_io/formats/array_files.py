"""NumPy's and SciPy's files, and safetensors. Dense arrays stay on disk until read."""

import math
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from scipy import sparse

from dxm._errors import InputError
from dxm._extras import how_to_add
from dxm._io.formats.limits import (
    beyond_limits,
    exceeds_expansion_ratio,
    hollow,
    require_disk,
    require_memory,
)
from dxm._io.lazy_arrays import LazyArray
from dxm._io.variable import ReadOptions, Variable, unusable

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


def declared_array(content: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type in a header. Version 3 differs from 2 only in its fields' names."""
    is_first = np.lib.format.read_magic(content) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(content)
    return shape, dtype


def read_npz(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        shapes = {name: _held_shape(archive, name) for name in names}
        if {"format.npy", "shape.npy", "data.npy"} <= set(names):
            return [_sparse_variable(archive, shapes["shape.npy"], path, file)]
        problems = {name: beyond_limits(shape) for name, shape in shapes.items()}
        size = sum(archive.getinfo(name).file_size for name in names if not problems[name])
        folder = reading.spool()
        require_disk(size, path, file, folder)
        variables = []
        for number, (member, problem) in enumerate(problems.items()):
            name = member.removesuffix(".npy")
            if problem:
                variables.append(unusable(file, name, problem))
                continue
            copy = folder / f"{number}.npy"
            with archive.open(member) as packed, copy.open("wb") as out:
                shutil.copyfileobj(packed, out)
            variables.append(_variable(copy, file, name))
    return variables


def _held_shape(archive: zipfile.ZipFile, member: str) -> tuple[int, ...]:
    with archive.open(member) as packed:
        shape, dtype = declared_array(packed)
    size = archive.getinfo(member).file_size
    if math.prod(shape) * dtype.itemsize > size and not dtype.hasobject:
        raise ValueError(f"{member} declares the shape {shape} in {size:,} bytes")
    return shape


def _sparse_variable(
    archive: zipfile.ZipFile, n_axes: tuple[int, ...], path: Path, file: str
) -> Variable:
    if n_axes not in ((1,), (2,)):
        return unusable(file, "", "is a sparse array, but no matrix")
    with archive.open("shape.npy") as packed:
        shape = np.lib.format.read_array(packed)
    if problem := beyond_limits(shape.tolist(), is_sparse=True):
        return unusable(file, "", problem)
    size = sum(member.file_size for member in archive.infolist())
    require_memory(size, file, "Save it as several numbered files")
    with archive.open("data.npy") as packed:
        n_held = math.prod(declared_array(packed)[0])
    # By rows, it has a pointer for each.
    if exceeds_expansion_ratio(size, 16 * n_held):
        return unusable(file, "", hollow(shape.tolist(), n_held))
    return Variable(file, "", _sparse_matrix(path))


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


NUMPY_TYPES = {
    "BOOL": "?",
    **{f"F{8 * size}": f"f{size}" for size in (2, 4, 8)},
    **{f"I{8 * size}": f"i{size}" for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": f"u{size}" for size in (1, 2, 4, 8)},
}


class _Tensor:
    """Read in ranges, with the file open only meanwhile."""

    def __init__(self, path: Path, name: str, shape: list[int], kind: str) -> None:
        self.shape = tuple(shape)
        self.dtype = np.dtype(NUMPY_TYPES.get(kind, "f4"))
        self._path = path
        self._name = name
        self._needs_torch = kind not in NUMPY_TYPES

    def __getitem__(self, key: Any) -> np.ndarray:
        from safetensors import safe_open

        with safe_open(self._path, "pt" if self._needs_torch else "numpy") as tensors:
            if key is Ellipsis:
                values = tensors.get_tensor(self._name)
            else:
                values = tensors.get_slice(self._name)[key]
            return np.array(values.float().numpy() if self._needs_torch else values)


def read_safetensors(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    try:
        from safetensors import safe_open
    except ImportError:
        raise InputError(f"Reading {file} needs an extra. {how_to_add('formats')}") from None
    variables = []
    with safe_open(path, "numpy") as tensors:
        for name in tensors.keys():  # noqa: SIM118
            header = tensors.get_slice(name)
            kind = header.get_dtype()
            if kind in NUMPY_TYPES or (kind.startswith(("BF", "F8")) and find_spec("torch")):
                values = _Tensor(path, name, header.get_shape(), kind)
                variables.append(Variable(file, name, values))
            else:
                reason = f"is {kind}, which NumPy lacks. Save it as float32, or pip install torch"
                variables.append(unusable(file, name, reason))
    return variables
