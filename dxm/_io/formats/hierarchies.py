"""HDF5, which includes MATLAB 7.3, and Zarr. Dense arrays stay in their files until read."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import zarr
from scipy import sparse

from dxm._errors import InputError
from dxm._io.formats.matlab import read_matlab, unpack_cell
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
    if not depth or node is None:
        return
    if not hasattr(node, "keys"):
        yield from _array(node, file, name, depth)
    elif "MATLAB_sparse" in node.attrs:
        shape, indptr = (int(node.attrs["MATLAB_sparse"]), len(node["jc"]) - 1), node["jc"][...]
        entries = (node["data"][...], node["ir"][...]) if "data" in node else ([], [])
        yield _sparse(sparse.csc_array((*entries, indptr), shape), file, name)
    elif {"data", "indices", "indptr"} <= set(node.keys()) and "shape" in node.attrs:  # as AnnData
        layout = (
            sparse.csc_array if "csc" in str(node.attrs.get("encoding-type")) else sparse.csr_array
        )
        yield _sparse(
            layout(
                tuple(node[k][...] for k in ("data", "indices", "indptr")),
                tuple(node.attrs["shape"]),
            ),
            file,
            name,
        )
    else:
        joint = "." if "MATLAB_class" in node.attrs else "/"
        for key in sorted(key for key in node.keys() if not key.startswith("#")):  # noqa: SIM118
            yield from _walk(node.get(key), file, f"{name}{joint}{key}" if name else key, depth - 1)


def _sparse(matrix: Any, file: str, name: str) -> Variable:
    matrix.check_format(full_check=True)
    return Variable(file, name, matrix)


def _array(node: Any, file: str, name: str, depth: int) -> Iterator[Variable]:
    """MATLAB writes columns first, so HDF5 sees its arrays transposed."""
    kind = node.attrs.get("MATLAB_class")
    if not hasattr(node, "shape") or node.shape is None or node.attrs.get("MATLAB_empty"):
        yield Variable(file, name, np.empty((0, 0)))
    elif kind is None:
        yield Variable(file, name, node)
    elif "MATLAB_object_decode" in node.attrs:
        yield unusable(file, name, "is a MATLAB object. Save it as a matrix or with cellstr")
    elif kind == b"char":
        lines = [row.astype("<u2").tobytes().decode("utf-16-le").rstrip() for row in node[...].T]
        yield Variable(file, name, np.array(lines))
    elif h5py.check_dtype(ref=node.dtype):
        parts = [
            v for link in node[...].ravel() for v in _walk(node.file[link], file, name, depth - 1)
        ]
        yield from unpack_cell(file, name, parts)
    else:
        yield Variable(file, name, node, flipped=True)
