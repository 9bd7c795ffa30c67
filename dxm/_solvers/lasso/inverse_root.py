"""A square root J of a Gram matrix's inverse, with JJᵀ = G⁻¹, that follows a support.

This is the factor of Goldfarb and Idnani's method. It is as stable as a Cholesky factor, but is
used by products alone, which have no chain of substitutions to wait for. It has a row for each atom
of the support, and fills the leading ``size`` rows and columns of its buffer.
"""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare
from dxm._solvers.lasso.atoms import add_rows, correlate, dot
from dxm._solvers.simd.operations import padded, parts


class InverseRoot(NamedTuple):
    matrix: np.ndarray
    counting: np.ndarray  # 0, 1, 2, …
    between: np.ndarray  # a vector between Jᵀ and J
    #: An atom that depends on the support gets this pivot (squared, relative to its length). The
    #: next step then runs along the dependency until another atom leaves, and J is regular again.
    smallest_pivot: float


def new_inverse_root(capacity: int, dtype: type) -> InverseRoot:
    return InverseRoot(
        padded((capacity, capacity), dtype),
        np.arange(capacity, dtype=np.uint32),
        padded((capacity,), dtype),
        1e-14 if dtype is np.float64 else 1e-6,
    )


@bare
def solve(root: InverseRoot, size: int, vector: np.ndarray, out: np.ndarray) -> float:
    """Set ``out`` to G⁻¹ vector, and return its product with ``vector``."""
    between, rows = root.between[:size], root.counting[:size]
    for part in parts(between, size):
        between[part] = 0.0
    add_rows(root.matrix, rows, vector, 1.0, between)
    correlate(root.matrix, rows, between, out)
    return dot(between, between, size)


@bare
def append(
    root: InverseRoot, size: int, products: np.ndarray, squared_norm: float, column: np.ndarray
) -> float:
    """Add an atom, given its products with the support.

    ``column`` becomes J's new column, whose square is what G⁻¹ gains. Returns the pivot: the share
    of the atom's squared length that the support doesn't explain.
    """
    matrix = root.matrix
    explained = solve(root, size, products, column)
    pivot = squared_norm - explained
    if pivot < np.sqrt(root.smallest_pivot) * squared_norm:
        # The pivot's rounding error grows with the coefficients that express the atom.
        growth = 1.0 + dot(column, column, size)
        pivot = max(pivot, root.smallest_pivot * squared_norm * growth)
    scale = 1.0 / np.sqrt(pivot)
    new_row = matrix[size]
    for part in parts(column, size):
        column[part] *= -scale
        new_row[part] = 0.0
    column[size] = scale
    for row in range(size + 1):
        matrix[row, np.uint64(size)] = column[row]
    return pivot / squared_norm


@bare
def delete(root: InverseRoot, size: int, slot: int, inverse_column: np.ndarray) -> float:
    """Remove an atom, whose slot the last one takes.

    ``inverse_column`` becomes the atom's column of the former G⁻¹, in the remaining slots. Returns
    its diagonal entry. A reflection turns the atom's row onto J's last column, and both are cut.
    """
    matrix, leaving = root.matrix, root.between[:size]
    last = size - 1
    vacated, moving = matrix[slot], matrix[last]
    for part in parts(leaving, size):
        leaving[part] = vacated[part]
        vacated[part] = moving[part]
    correlate(matrix, root.counting[:last], leaving, inverse_column)
    diagonal = dot(leaving, leaving, size)
    length = np.copysign(np.sqrt(diagonal), leaving[last])
    scale = 1.0 / (diagonal + length * leaving[last])
    for row in range(last):
        values = matrix[row]
        weight = scale * (inverse_column[row] + length * values[np.uint64(last)])
        for part in parts(leaving, last):
            values[part] -= weight * leaving[part]
    return diagonal


@bare
def save(root: InverseRoot, size: int, out: np.ndarray) -> None:
    """``out`` needs space for a register after ``size``² values."""
    for row in range(size):
        values, target = root.matrix[row], out[row * size :]
        for part in parts(values, size):
            target[part] = values[part]


@bare
def restore(root: InverseRoot, size: int, saved: np.ndarray) -> None:
    for row in range(size):
        values, source = root.matrix[row], saved[row * size :]
        for part in parts(values, size):
            values[part] = source[part]
