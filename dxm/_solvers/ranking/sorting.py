"""Sorting a ranking's integer keys."""

import numpy as np

from dxm._solvers.jit import IS_ZEN_4, kernel, span

DIGIT_BITS = 11
DIGITS = 1 << DIGIT_BITS


@kernel
def radix_sorted(keys: np.ndarray) -> np.ndarray:
    """The keys in order; ``keys`` is used up. Their range must fit in 63 bits."""
    low = keys.min()
    spare = np.empty_like(keys)
    places = np.empty(DIGITS, np.uint32)
    spread = np.int64(keys.max()) - low
    for shift in range(0, 63, DIGIT_BITS):
        if not spread >> shift:
            break
        places[:] = 0
        for j in span(0, len(keys)):
            place = np.uint64(((keys[j] - low) >> shift) & (DIGITS - 1))
            places[place] += 1
        before = 0
        for digit in range(DIGITS):
            places[digit], before = before, before + places[digit]
        for j in span(0, len(keys)):
            key = keys[j]
            place = np.uint64(((key - low) >> shift) & (DIGITS - 1))
            spare[places[place]] = key
            places[place] += 1
        keys, spare = spare, keys
    return keys


def in_order(keys: np.ndarray) -> np.ndarray:
    """The keys in order; ``keys`` is used up."""
    if IS_ZEN_4:  # NumPy's AVX-512 sort is five times as slow there as on other processors
        return radix_sorted(keys)
    keys.sort()
    return keys
