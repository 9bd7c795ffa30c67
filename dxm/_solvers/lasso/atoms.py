"""What the kernels do with chosen atoms, for a dense matrix or a CSR triple.

Each operation is a name that Numba resolves by the type of ``atoms``. Sums are float64.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from dxm._solvers.jit import INLINED, IS_WIDE, inlined, span

Atoms = Any  # a C-ordered matrix, or (indptr, indices, data)
Four = tuple[float, float, float, float]
TILE_COLUMNS = 4 if IS_WIDE else 2  # more sums would spill from the registers


def _by_layout(dense: Callable[..., Any], sparse: Callable[..., Any]) -> Callable[..., Any]:
    def operation(*args: Any) -> Any:
        raise TypeError("only kernels can call this")

    @overload(operation, jit_options=INLINED, strict=False)
    def choose(*args: Any) -> Callable[..., Any]:
        return dense if isinstance(args[0], types.Array) else sparse

    return operation


def _correlate_dense(atoms: Atoms, ids: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    last = len(ids) - 1
    # Four atoms at a time share the loads of the vector and overlap their cache misses.
    for i in range(0, len(ids), 4):
        j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        a, b, c, d = ids[i], ids[j], ids[k], ids[m]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for f in span(0, len(vector)):
            sum_a += atoms[a, f] * vector[f]
            sum_b += atoms[b, f] * vector[f]
            sum_c += atoms[c, f] * vector[f]
            sum_d += atoms[d, f] * vector[f]
        out[i], out[j], out[k], out[m] = sum_a, sum_b, sum_c, sum_d


def _correlate_sparse(atoms: Atoms, ids: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    indptr, indices, data = atoms
    for i, atom in enumerate(ids):
        total = 0.0
        for entry in span(indptr[atom], indptr[atom + 1]):
            total += data[entry] * vector[indices[entry]]
        out[i] = total


def _subtract_dense(atoms: Atoms, atom: int, weight: float, vector: np.ndarray) -> None:
    for f in span(0, len(vector)):
        vector[f] -= weight * atoms[atom, f]


def _subtract_sparse(atoms: Atoms, atom: int, weight: float, vector: np.ndarray) -> None:
    indptr, indices, data = atoms
    for entry in span(indptr[atom], indptr[atom + 1]):
        vector[indices[entry]] -= weight * data[entry]


def _gram_dense(atoms: Atoms, ids: np.ndarray, first: int, n_features: int) -> np.ndarray:
    # Tiles of four rows, straight from the dictionary: BLAS would copy the rows twice.
    n, last = len(ids), len(ids) - 1
    products = np.empty((n - first, n))
    for i in range(first, n, 4):
        rows = (i, min(i + 1, last), min(i + 2, last), min(i + 3, last))
        w, x, y, z = ids[rows[0]], ids[rows[1]], ids[rows[2]], ids[rows[3]]
        for j in range(0, rows[3] + 1, TILE_COLUMNS):
            columns = (j, min(j + 1, last), min(j + 2, last), min(j + 3, last))
            a, b, c, d = ids[columns[0]], ids[columns[1]], ids[columns[2]], ids[columns[3]]
            sums_a = sums_b = sums_c = sums_d = (0.0, 0.0, 0.0, 0.0)
            for f in span(0, n_features):
                others = (atoms[w, f], atoms[x, f], atoms[y, f], atoms[z, f])
                sums_a = _accumulate(sums_a, atoms[a, f], others)
                sums_b = _accumulate(sums_b, atoms[b, f], others)
                if TILE_COLUMNS == 4:
                    sums_c = _accumulate(sums_c, atoms[c, f], others)
                    sums_d = _accumulate(sums_d, atoms[d, f], others)
            for k in range(4):
                products[rows[k] - first, columns[0]] = sums_a[k]
                products[rows[k] - first, columns[1]] = sums_b[k]
                if TILE_COLUMNS == 4:
                    products[rows[k] - first, columns[2]] = sums_c[k]
                    products[rows[k] - first, columns[3]] = sums_d[k]
    for i in range(first, n):
        for j in range(i + 1, n):
            products[i - first, j] = products[j - first, i]
    return products


@inlined
def _accumulate(sums: Four, value: float, others: Four) -> Four:
    wide = np.float64(value)
    return (
        sums[0] + wide * others[0],
        sums[1] + wide * others[1],
        sums[2] + wide * others[2],
        sums[3] + wide * others[3],
    )


def _gram_sparse(atoms: Atoms, ids: np.ndarray, first: int, n_features: int) -> np.ndarray:
    products = np.empty((len(ids) - first, len(ids)))
    row = np.zeros(n_features)
    for i in range(first, len(ids)):
        subtract(atoms, ids[i], -1.0, row)
        correlate(atoms, ids, row, products[i - first])
        subtract(atoms, ids[i], 1.0, row)
    return products


#: out[i] = <atoms[ids[i]], vector>
correlate = _by_layout(_correlate_dense, _correlate_sparse)
#: vector -= weight * atoms[atom]
subtract = _by_layout(_subtract_dense, _subtract_sparse)
#: The products of atoms[ids[first:]] with atoms[ids].
gram = _by_layout(_gram_dense, _gram_sparse)
