"""The score for a pair, and its mix with the class score."""

import numpy as np

from dxm._solvers.jit import kernel, span

TILE_ITEMS = 2048  # their cosines are mixed in while still in cache
FEW_SCORES = 1 << 18  # such as a search asks for, which shouldn't wait for a kernel to compile


def raised(values: np.ndarray, power: int) -> np.ndarray:
    """By multiplying, which is many times as fast as NumPy's power."""
    return values if power == 1 else raised(values, power - 2) * np.square(values)


@kernel
def _mix_tile(
    scores: np.ndarray, start: int, stop: int, factor: float, tile: np.ndarray, power: int
) -> None:
    for row in range(len(scores)):
        part = scores[row, start:stop]
        for j in span(0, len(part)):
            value = tile[row, j]
            square = value * value
            value *= square if power > 1 else 1.0
            value *= square * square if power > 3 else 1.0
            part[j] = factor * part[j] + value


def mixed(
    scores: np.ndarray, factor: float, queries: np.ndarray, items: np.ndarray, power: int
) -> np.ndarray:
    """``factor * scores + (queries @ items.T) ** power`` in place, for powers 1, 3 and 7."""
    if scores.size <= FEW_SCORES:
        scores *= factor
        scores += raised(queries @ items.T, power)
        return scores
    tile = np.empty((len(queries), min(TILE_ITEMS, len(items))))
    for start in range(0, len(items), TILE_ITEMS):
        stop = min(start + TILE_ITEMS, len(items))
        np.matmul(queries, items[start:stop].T, out=tile[:, : stop - start])
        _mix_tile(scores, start, stop, float(factor), tile, power)
    return scores
