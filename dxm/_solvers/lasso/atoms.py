"""What the kernels do with chosen rows of a dense matrix or a CSR triple.

Each operation is a name that Numba resolves by the type of ``atoms``. Sums have the precision of
the vector, or of the Gram block. Dense rows are taken four at a time, the last ones repeatedly, and
so every array that is written must be ``padded``.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from dxm._solvers.jit import BARE, IS_WIDE, bare, span
from dxm._solvers.simd.operations import parts, put_totals, total

Atoms = Any  # a C-ordered matrix, or (indptr, indices, data)
TILE_ROWS = 4 if IS_WIDE else 2  # more sums would spill from the registers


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


@bare
def four_from(ids: np.ndarray, i: int) -> tuple[np.uint32, np.uint32, np.uint32, np.uint32]:
    last = len(ids) - 1
    j, k, m = min(i + 1, last), min(i + 2, last), min(i + 3, last)
    return ids[np.uint64(i)], ids[np.uint64(j)], ids[np.uint64(k)], ids[np.uint64(m)]


def _correlate_dense(atoms: Atoms, ids: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for i in range(0, len(ids), 4):
        four = four_from(ids, i)
        a, b, c, d = atoms[four[0]], atoms[four[1]], atoms[four[2]], atoms[four[3]]
        sum_a = sum_b = sum_c = sum_d = 0.0
        for part in parts(vector, len(vector)):
            values = vector[part]
            sum_a += a[part] * values
            sum_b += b[part] * values
            sum_c += c[part] * values
            sum_d += d[part] * values
        put_totals(out, i, sum_a, sum_b, sum_c, sum_d)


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
    n = len(ids)
    for i in range(0, n, 4):
        four = four_from(ids, i)
        a, b, c, d = atoms[four[0]], atoms[four[1]], atoms[four[2]], atoms[four[3]]
        w = sign * weights[i]
        x = sign * weights[i + 1] if i + 1 < n else 0.0
        y = sign * weights[i + 2] if i + 2 < n else 0.0
        z = sign * weights[i + 3] if i + 3 < n else 0.0
        for part in parts(vector, len(vector)):
            vector[part] += w * a[part] + x * b[part] + y * c[part] + z * d[part]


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
    # Tiles straight from the dictionary: BLAS would copy the rows twice.
    for i in range(first, len(ids), TILE_ROWS):
        rows = four_from(ids, i)
        w, x, y, z = atoms[rows[0]], atoms[rows[1]], atoms[rows[2]], atoms[rows[3]]
        for j in range(0, len(ids), 4):
            columns = four_from(ids, j)
            a, b, c, d = atoms[columns[0]], atoms[columns[1]], atoms[columns[2]], atoms[columns[3]]
            wa = wb = wc = wd = xa = xb = xc = xd = ya = yb = yc = yd = za = zb = zc = zd = 0.0
            for part in parts(out, len(zeros)):
                others = a[part], b[part], c[part], d[part]
                wa, wb, wc, wd = _accumulate(wa, wb, wc, wd, w[part], others)
                xa, xb, xc, xd = _accumulate(xa, xb, xc, xd, x[part], others)
                if TILE_ROWS == 4:
                    ya, yb, yc, yd = _accumulate(ya, yb, yc, yd, y[part], others)
                    za, zb, zc, zd = _accumulate(za, zb, zc, zd, z[part], others)
            put_totals(out[i - first], j, wa, wb, wc, wd)
            put_totals(out[i - first + 1], j, xa, xb, xc, xd)
            if TILE_ROWS == 4:
                put_totals(out[i - first + 2], j, ya, yb, yc, yd)
                put_totals(out[i - first + 3], j, za, zb, zc, zd)


@bare
def _accumulate(a: Any, b: Any, c: Any, d: Any, values: Any, others: Any) -> Any:
    return (
        a + values * others[0],
        b + values * others[1],
        c + values * others[2],
        d + values * others[3],
    )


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
