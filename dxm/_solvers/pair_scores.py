"""The score for a pair, and its mix with the class score."""

import numpy as np

from dxm._solvers.jit import kernel, span

TILE_ITEMS = 2048  # their cosines are mixed in while still in cache


def cubed(cosines: np.ndarray) -> np.ndarray:
    """Lifts the few items that match closely, and leaves the rest in their classes' order."""
    return cosines * np.square(cosines)


@kernel
def _mix_tile(scores: np.ndarray, start: int, stop: int, factor: float, tile: np.ndarray) -> None:
    for row in range(len(scores)):
        part = scores[row, start:stop]
        for j in span(0, len(part)):
            part[j] = factor * part[j] + tile[row, j] ** 3


def mixed(scores: np.ndarray, factor: float, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
    """``factor * scores + cubed(queries @ items.T)``, written over ``scores``."""
    tile = np.empty((len(queries), min(TILE_ITEMS, len(items))))
    for start in range(0, len(items), TILE_ITEMS):
        stop = min(start + TILE_ITEMS, len(items))
        np.matmul(queries, items[start:stop].T, out=tile[:, : stop - start])
        _mix_tile(scores, start, stop, float(factor), tile)
    return scores
