"""The score for a pair, and its mix with the class score."""

import numpy as np

from dxm._solvers.jit import kernel, span

FEW_SCORES = 1 << 18  # such as a search asks for, which shouldn't wait for a kernel to compile


def raised(values: np.ndarray, power: int) -> np.ndarray:
    """By multiplying, which is many times as fast as NumPy's power."""
    return values if power == 1 else raised(values, power - 2) * np.square(values)


@kernel
def _mix_tile(
    by_class: np.ndarray,
    factor: float,
    by_pair: np.ndarray,
    power: int,
    out: np.ndarray,
    start: int,
) -> None:
    for row in range(len(out)):
        part = out[row, start:]
        for j in span(0, by_pair.shape[1]):
            value = by_pair[row, j]
            square = value * value
            value *= square if power > 1 else 1.0
            value *= square * square if power > 3 else 1.0
            part[j] = factor * by_class[row, j] + value


def mix_into(
    out: np.ndarray,
    start: int,
    factor: float,
    by_class: np.ndarray,
    by_pair: np.ndarray,
    power: int,
) -> None:
    """Write ``factor * by_class + by_pair ** power`` from column ``start``. Powers: 1, 3, 7."""
    if out.size <= FEW_SCORES:
        out[:, start : start + by_pair.shape[1]] = factor * by_class + raised(by_pair, power)
    else:
        _mix_tile(by_class, float(factor), by_pair, power, out, start)
