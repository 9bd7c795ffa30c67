"""HDF5, which includes MATLAB 7.3, and Zarr. Dense arrays stay in their files until read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr
from scipy import sparse

from dxm._errors import InputError
from dxm._io.formats.matlab import OBJECT, read_matlab, unpack_cell
from dxm._io.formats.room import require_memory
from dxm._io.variable import ReadOptions, Variable, unusable

DEEPEST = 8  # links and cell arrays can form loops


def read_mat(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    return (read_hdf5 if h5py.is_hdf5(path) else read_matlab)(path, file, reading)


def read_hdf5(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    return list(_walk(reading.resources.enter_context(h5py.File(path, "r")), file, "", DEEPEST))


def read_zarr(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    root = zarr.open(path, mode="r")
    if "dxm" in root.attrs:
        raise InputError(f"{file} is a dxm store already. Use it as it is.")
    return list(_walk(root, file, "", DEEPEST))


def _walk(node: Any, file: str, name: str, depth: int) -> Iterator[Variable]:
    if node is None:
        yield unusable(file, name, "is a broken link. Fetch the file that it points to")
    elif not depth:
        yield unusable(file, name, "is nested too deeply. Save it nearer the top")
    elif not hasattr(node, "keys"):
        yield from _array(node, file, name, depth)
    elif "MATLAB_sparse" in node.attrs:
        yield Variable(file, name, _matlab_sparse(node, file))
    elif {"data", "indices", "indptr"} <= set(node.keys()) and "shape" in node.attrs:
        yield Variable(file, name, _anndata_sparse(node, file))
    else:
        joint = "." if "MATLAB_class" in node.attrs else "/"
        for key in sorted(node.keys()):
            if not key.startswith("#"):
                inner = f"{name}{joint}{key}" if name else key
                yield from _walk(node.get(key), file, inner, depth - 1)


def _loaded(node: Any, file: str) -> np.ndarray:
    size = np.prod(node.shape, dtype=float) * node.dtype.itemsize
    require_memory(size, file, "Save its matrices as dense ones, which stream")
    return node[...]


def _matlab_sparse(node: Any, file: str) -> sparse.csc_array:
    starts = _loaded(node["jc"], file)
    shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
    if "data" not in node:
        return sparse.csc_array(shape)
    values, rows = _loaded(node["data"], file), _loaded(node["ir"], file)
    matrix = sparse.csc_array((values, rows, starts), shape)
    matrix.check_format(full_check=True)
    return matrix


def _anndata_sparse(node: Any, file: str) -> Any:
    by_column = "csc" in str(node.attrs.get("encoding-type"))
    layout = sparse.csc_array if by_column else sparse.csr_array
    parts = tuple(_loaded(node[key], file) for key in ("data", "indices", "indptr"))
    matrix = layout(parts, tuple(node.attrs["shape"]))
    matrix.check_format(full_check=True)
    return matrix


def _array(node: Any, file: str, name: str, depth: int) -> Iterator[Variable]:
    """MATLAB writes columns first, so HDF5 sees its arrays transposed."""
    kind = node.attrs.get("MATLAB_class")
    if not hasattr(node, "shape") or node.shape is None or node.attrs.get("MATLAB_empty"):
        yield Variable(file, name, np.empty((0, 0)))
    elif kind is None:
        yield Variable(file, name, node)
    elif "MATLAB_object_decode" in node.attrs:
        yield unusable(file, name, OBJECT)
    elif kind == b"char":
        rows = _loaded(node, file).T.astype("<u2")
        lines = [row.tobytes().decode("utf-16-le").rstrip() for row in rows]
        yield Variable(file, name, np.array(lines))
    elif h5py.check_dtype(ref=node.dtype):
        parts: list[Variable] = []
        for link in _loaded(node, file).ravel():
            parts += _walk(node.file[link], file, name, depth - 1)
        yield from unpack_cell(file, name, parts)
    else:
        yield Variable(file, name, node, flipped=True)
