"""Memory for one large batch of scores after another."""

import weakref
from collections import deque

import numpy as np

FEWEST_NUMBERS = 1 << 22  # the C library reuses smaller blocks by itself


class BufferPool:
    """The system clears fresh memory page by page, which can take longer than scoring does.

    So a matrix's memory is given out again, once nothing refers to the matrix or a part of it.
    """

    def __init__(self) -> None:
        self._unused: deque[np.ndarray] = deque(maxlen=1)

    def matrix(self, n_rows: int, n_columns: int) -> np.ndarray:
        size = n_rows * n_columns
        if size < FEWEST_NUMBERS:
            return np.empty((n_rows, n_columns))
        block = self._block(size)
        # NumPy's views would refer to the block itself, but they stop at a foreign buffer.
        numbers = np.frombuffer(block.data, count=size)
        weakref.finalize(numbers, self._unused.append, block)
        return numbers.reshape(n_rows, n_columns)

    def _block(self, size: int) -> np.ndarray:
        try:
            block = self._unused.pop()
        except IndexError:
            return np.empty(size)
        return block if len(block) >= size else np.empty(size)
