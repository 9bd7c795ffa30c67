"""HDF5, which includes MATLAB 7.3, and Zarr. Dense arrays stay in their files until read."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr
from scipy import sparse

from dxm._errors import InputError
from dxm._io.formats.limits import (
    HARMLESS_BYTES,
    HARMLESS_ROWS,
    MOST_LEVELS,
    MOST_VISITS,
    beyond_limits,
    exceeds_expansion_ratio,
    hollow,
    require_memory,
)
from dxm._io.formats.matlab import OBJECT, read_matlab, unpack_cell
from dxm._io.formats.packing import unpacked
from dxm._io.variable import ReadOptions, Variable, unusable

ANNDATA = ("data", "indices", "indptr")


def read_mat(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    return (read_hdf5 if h5py.is_hdf5(path) else read_matlab)(path, file, reading)


def read_hdf5(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    root = reading.resources.enter_context(h5py.File(path, "r"))
    return list(_walk(root, file, "", MOST_LEVELS, Counter()))


def read_zarr(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    root = zarr.open(path, mode="r")
    if "dxm" in root.attrs:
        raise InputError(f"{file} is a dxm store already. Use it as it is.")
    return list(_walk(root, file, "", MOST_LEVELS, Counter()))


def _walk(node: Any, file: str, name: str, depth: int, visits: Counter[Any]) -> Iterator[Variable]:
    if node is None:
        yield unusable(file, name, "is a broken link. Fetch the file that it points to")
    elif not depth or _is_met_too_often(node, visits):
        yield unusable(file, name, "is nested too deeply. Save it nearer the top")
    elif not hasattr(node, "keys"):
        yield from _array(node, file, name, depth, visits)
    elif "MATLAB_sparse" in node.attrs or (
        set(node.keys()) >= {*ANNDATA} and "shape" in node.attrs
    ):
        yield _sparse(node, file, name)
    else:
        joint = "." if "MATLAB_class" in node.attrs else "/"
        for key in sorted(node.keys()):
            if not key.startswith("#"):
                inner = f"{name}{joint}{key}" if name else key
                yield from _walk(node.get(key), file, inner, depth - 1, visits)


def _is_met_too_often(node: Any, visits: Counter[Any]) -> bool:
    is_cell = isinstance(node, h5py.Dataset) and h5py.check_dtype(ref=node.dtype)
    if not is_cell and not isinstance(node, h5py.Group):
        return False
    visits[node.id] += 1
    return visits[node.id] > MOST_VISITS


def _unwritten(node: Any) -> str | None:
    """Chunks that were never written take no room, and read as zeros."""
    itemsize = max(node.dtype.itemsize, 1)
    chunk = math.prod(node.chunks or ())
    size = max(math.prod(node.shape), chunk)
    if size * itemsize <= HARMLESS_BYTES and max(node.shape, default=0) <= HARMLESS_ROWS:
        return None
    if isinstance(node, zarr.Array):
        folder = Path(node.store.root, node.path)  # type: ignore[attr-defined]
        files = [path for path in folder.rglob("*") if path.is_file()]
        n_chunks = sum(path.name not in ("zarr.json", ".zarray", ".zattrs") for path in files)
        n_held = n_chunks * math.prod(node.shards or node.chunks)
    elif node.is_virtual:
        n_held = size if node.virtual_sources() else 0
    elif node.chunks:
        n_held = node.id.get_num_chunks() * chunk
    else:
        n_held = node.id.get_storage_size() // itemsize
    return hollow(node.shape, n_held) if exceeds_expansion_ratio(size, n_held, 0) else None


def _loaded(node: Any, file: str) -> np.ndarray:
    size = math.prod(node.shape) * node.dtype.itemsize
    require_memory(size, file, "Save its matrices as dense ones, which stream")
    if problem := _unwritten(node):
        raise InputError(f"{file}:{node.name} {problem}.")
    return node[...]


def _sparse(node: Any, file: str, name: str) -> Variable:
    """From the three arrays in which MATLAB or AnnData keeps a sparse matrix."""
    if "MATLAB_sparse" in node.attrs:
        shape = (int(node.attrs["MATLAB_sparse"]), node["jc"].size - 1)
        keys, by_column = ("data", "ir", "jc"), True
    else:
        shape = tuple(node.attrs["shape"])
        keys, by_column = ANNDATA, "csc" in str(node.attrs.get("encoding-type"))
    if problem := beyond_limits(shape, is_sparse=True):
        return unusable(file, name, problem)
    if "data" not in node:
        return Variable(file, name, sparse.csc_array(shape))
    layout = sparse.csc_array if by_column else sparse.csr_array
    matrix = layout(tuple(_loaded(node[key], file) for key in keys), shape)
    matrix.check_format(full_check=True)
    return Variable(file, name, matrix)


def _array(node: Any, file: str, name: str, depth: int, visits: Counter[Any]) -> Iterator[Variable]:
    """MATLAB writes columns first, so HDF5 sees its arrays transposed."""
    kind = node.attrs.get("MATLAB_class")
    if not hasattr(node, "shape") or node.shape is None or node.attrs.get("MATLAB_empty"):
        yield Variable(file, name, np.empty((0, 0)))
    elif problem := beyond_limits(node.shape) or _unwritten(node):
        yield unusable(file, name, problem)
    elif kind is None:
        yield Variable(file, name, unpacked(node, f"{file}:{name}"))
    elif "MATLAB_object_decode" in node.attrs:
        yield unusable(file, name, OBJECT)
    elif kind == b"char":
        rows = _loaded(node, file).T.astype("<u2")
        lines = [row.tobytes().decode("utf-16-le").rstrip() for row in rows]
        yield Variable(file, name, np.array(lines))
    elif h5py.check_dtype(ref=node.dtype):
        parts: list[Variable] = []
        for link in _loaded(node, file).ravel():
            parts += _walk(node.file[link], file, name, depth - 1, visits)
        yield from unpack_cell(file, name, parts)
    else:
        yield Variable(file, name, node, flipped=True)
