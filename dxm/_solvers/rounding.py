"""Rows rounded to bytes, after a rotation that spreads their largest entries.

A transformer's activations have a few entries that dwarf the rest, which would round to zero.
Both factors of a product get the same rotation, so it cancels.
"""

import numpy as np

from dxm._solvers.jit import inlined, kernel, span

#: The byte that stands for zero.
ZERO = 128
#: Each pass mixes pairs of entries, and doubles every inner product between rows.
PASSES = 6
GAIN = 2**PASSES
NEGLIGIBLE = 1e-30  # the inverse of a smaller step may overflow


def signs_for(width: int) -> np.ndarray:
    """Fixed signs with no pattern. Without them, a row's mean would pile up in a few entries."""
    scrambled = np.arange(width, dtype=np.uint64) ** 2 * 2654435761
    return np.where(scrambled & (1 << 31), -1, 1).astype(np.float32)


@kernel
def round_rows(
    rows: np.ndarray, signs: np.ndarray, levels: int, codes: np.ndarray, steps: np.ndarray
) -> None:
    """Fill ``codes`` and ``steps``, so that a rotated row is about ``step * (code - ZERO)``.

    Rows have an even width. A code is at most ``levels`` from ``ZERO``.
    """
    width = rows.shape[1]
    mixed = np.empty(width, np.float32)
    spare = np.empty(width, np.float32)
    for row in range(len(rows)):
        for i in span(0, width):
            mixed[i] = rows[row, i] * signs[i]
        for _ in range(PASSES // 2):
            _mix(mixed, spare)
            _mix(spare, mixed)
        step = _largest_magnitude(mixed) / np.float32(levels)
        scale = np.float32(1) / step if step > NEGLIGIBLE else np.float32(0)
        for i in span(0, width):
            codes[row, i] = np.int32(mixed[i] * scale + np.float32(ZERO + 0.5))
        steps[row] = step


@inlined
def _mix(source: np.ndarray, target: np.ndarray) -> None:
    """One pass of a Walsh-Hadamard transform, in the form whose passes are all alike."""
    half = len(source) // 2
    first, second = source[:half], source[half:]
    for i in range(half):
        target[2 * i] = first[i] + second[i]
        target[2 * i + 1] = first[i] - second[i]


@inlined
def _largest_magnitude(values: np.ndarray) -> np.float32:
    """Without their signs, floats order as their bits do, and integers' maximum vectorises."""
    bits = values.view(np.int32)
    largest = np.int32(0)
    for i in span(0, len(bits)):
        largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
    return np.int32(largest).view(np.float32)
