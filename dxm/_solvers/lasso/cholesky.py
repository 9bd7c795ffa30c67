"""An upper Cholesky factor R, with RᵀR = G, that follows a support as atoms enter and leave.

The factor fills the leading ``size`` rows and columns of its buffer. Its diagonal is stored
inverted, which keeps divisions out of the substitutions.
"""

import numpy as np

from dxm._solvers.jit import inlined, span

# An atom that depends on the support gets this pivot (squared, relative to its length). The next
# step then runs along the dependency until another atom leaves, and the factor is regular again.
SMALLEST_PIVOT = 1e-14


@inlined
def solve_transposed(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Overwrite ``vector`` with R⁻ᵀ vector."""
    for i in range(0, size - 3, 4):
        a = vector[i] * factor[i, i]
        b = (vector[i + 1] - a * factor[i, i + 1]) * factor[i + 1, i + 1]
        c = vector[i + 2] - a * factor[i, i + 2] - b * factor[i + 1, i + 2]
        c *= factor[i + 2, i + 2]
        d = vector[i + 3] - a * factor[i, i + 3] - b * factor[i + 1, i + 3]
        d = (d - c * factor[i + 2, i + 3]) * factor[i + 3, i + 3]
        vector[i], vector[i + 1], vector[i + 2], vector[i + 3] = a, b, c, d
        for j in span(i + 4, size):
            vector[j] -= (
                a * factor[i, j]
                + b * factor[i + 1, j]
                + c * factor[i + 2, j]
                + d * factor[i + 3, j]
            )
    for i in range(size - size % 4, size):
        vector[i] *= factor[i, i]
        for j in range(i + 1, size):
            vector[j] -= vector[i] * factor[i, j]


@inlined
def solve(factor: np.ndarray, size: int, vector: np.ndarray) -> None:
    """Overwrite ``vector`` with R⁻¹ vector."""
    for i in range(size - 4, -1, -4):
        a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
        for j in span(i + 4, size):
            a -= factor[i, j] * vector[j]
            b -= factor[i + 1, j] * vector[j]
            c -= factor[i + 2, j] * vector[j]
            d -= factor[i + 3, j] * vector[j]
        d *= factor[i + 3, i + 3]
        c = (c - factor[i + 2, i + 3] * d) * factor[i + 2, i + 2]
        b = (b - factor[i + 1, i + 3] * d - factor[i + 1, i + 2] * c) * factor[i + 1, i + 1]
        a = (a - factor[i, i + 3] * d - factor[i, i + 2] * c - factor[i, i + 1] * b) * factor[i, i]
        vector[i], vector[i + 1], vector[i + 2], vector[i + 3] = a, b, c, d
    for i in range(size % 4 - 1, -1, -1):
        total = vector[i]
        for j in span(i + 1, size):
            total -= factor[i, j] * vector[j]
        vector[i] = total * factor[i, i]


@inlined
def append(factor: np.ndarray, size: int, products: np.ndarray, squared_norm: float) -> None:
    """Add an atom, given its products with the support. ``products`` becomes its column of R."""
    solve_transposed(factor, size, products)
    pivot = squared_norm
    for i in span(0, size):
        factor[i, size] = products[i]
        pivot -= products[i] * products[i]
    factor[size, size] = 1.0 / np.sqrt(max(pivot, SMALLEST_PIVOT * squared_norm))


@inlined
def delete(factor: np.ndarray, size: int, slot: int, solved: np.ndarray) -> None:
    """Remove an atom by Givens rotations, which also turn the rows of ``solved``.

    Each row of ``solved`` is R⁻ᵀ times a vector, and stays so for the atoms that remain. Its
    entry ``size - 1`` ends as the part that only the removed atom explained.
    """
    one = np.uint64(1)
    for i in range(slot):
        for j in span(slot, size - 1):
            factor[i, j] = factor[i, j + one]
    carried = factor[size]  # the row below the factor is free
    for j in span(slot, size - 1):
        carried[j] = factor[slot, j + one]
    for i in range(slot, size - 1):
        upper, lower = carried[i], 1.0 / factor[i + 1, i + 1]
        inverse = 1.0 / np.sqrt(upper * upper + lower * lower)
        cos, sin = upper * inverse, lower * inverse
        factor[i, i] = inverse
        for j in span(i + 1, size - 1):
            upper, lower = carried[j], factor[i + 1, j + one]
            factor[i, j] = cos * upper + sin * lower
            carried[j] = cos * lower - sin * upper
        for row in range(len(solved)):
            upper, lower = solved[row, i], solved[row, i + 1]
            solved[row, i] = cos * upper + sin * lower
            solved[row, i + 1] = cos * lower - sin * upper
