"""What the kernels do with chosen rows of a dense matrix or a CSR triple.

Each operation is a name that Numba resolves by the type of ``atoms``. Sums have the precision of
the vector, or of the Gram block. Every array that is written must be ``padded``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from dxm._solvers.jit import BARE, bare, span
from dxm._solvers.simd import rows
from dxm._solvers.simd.operations import parts, total

Atoms = Any  # a C-ordered matrix, or (indptr, indices, data)


@bare
def dot(left: np.ndarray, right: np.ndarray, size: int) -> float:
    sums = 0.0
    for part in parts(left, size):
        sums += left[part] * right[part]
    return total(sums)


def _by_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Callable[..., Any]:
    def operation(*args: Any) -> Any:
        raise TypeError("only kernels can call this")

    @overload(operation, jit_options=BARE, strict=False)
    def choose(*args: Any) -> Callable[..., Any]:
        return dense if isinstance(args[0], types.Array) else sparse

    return operation


def _correlate_dense(atoms: Atoms, ids: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    rows.correlate(atoms, ids, vector, out)


def _correlate_sparse(atoms: Atoms, ids: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    indptr, indices, data = atoms
    for i, atom in enumerate(ids):
        product = 0.0
        for entry in span(indptr[atom], indptr[atom + 1]):
            product += data[entry] * vector[indices[entry]]
        out[i] = product


def _add_dense(
    atoms: Atoms, ids: np.ndarray, weights: np.ndarray, sign: float, vector: np.ndarray
) -> None:
    rows.add_rows(atoms, ids, weights, sign, vector)


def _add_sparse(
    atoms: Atoms, ids: np.ndarray, weights: np.ndarray, sign: float, vector: np.ndarray
) -> None:
    for i, atom in enumerate(ids):
        _scatter(atoms, atom, sign * weights[i], vector)


@bare
def _scatter(atoms: Atoms, atom: int, weight: float, vector: np.ndarray) -> None:
    indptr, indices, data = atoms
    for entry in span(indptr[atom], indptr[atom + 1]):
        vector[indices[entry]] += weight * data[entry]


def _gram_dense(
    atoms: Atoms, ids: np.ndarray, first: int, zeros: np.ndarray, out: np.ndarray
) -> None:
    rows.gram(atoms, ids, first, out)


def _gram_sparse(
    atoms: Atoms, ids: np.ndarray, first: int, zeros: np.ndarray, out: np.ndarray
) -> None:
    for i in range(first, len(ids)):
        _scatter(atoms, ids[i], 1.0, zeros)
        correlate(atoms, ids, zeros, out[i - first])
        _scatter(atoms, ids[i], -1.0, zeros)


#: out[i] = <atoms[ids[i]], vector>
correlate = _by_layout(_correlate_dense, _correlate_sparse)
#: vector += sign * Σ weights[i] * atoms[ids[i]]
add_rows = _by_layout(_add_dense, _add_sparse)
#: out = the products of atoms[ids[first:]] with atoms[ids]. ``zeros`` is as long as an atom.
gram = _by_layout(_gram_dense, _gram_sparse)
