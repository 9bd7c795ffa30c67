"""Short vectors that stand for the probabilities of very many classes."""

from functools import lru_cache

import numpy as np

MOST_COLUMNS = 512


def shortened(chances: np.ndarray, seed: int) -> np.ndarray:
    """Inner products stay as they were, to within about 4% of the two rows' lengths."""
    n_classes = chances.shape[1]
    return chances if n_classes <= MOST_COLUMNS else chances @ _codes(n_classes, seed)


@lru_cache(maxsize=2)
def _codes(n_classes: int, seed: int) -> np.ndarray:
    """A row of random signs for each class, from a stream that NumPy promises never to change."""
    words = np.random.PCG64(seed).random_raw(n_classes * MOST_COLUMNS // 64)
    bits = np.unpackbits(words.astype("<u8").view(np.uint8)).reshape(n_classes, MOST_COLUMNS)
    return (2.0 * bits - 1) / np.sqrt(MOST_COLUMNS)
