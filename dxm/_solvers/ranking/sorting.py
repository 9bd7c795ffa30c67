"""Sorting a ranking's integer keys."""

import numpy as np

from dxm._solvers.jit import IS_ZEN_4, inlined, kernel, span
from dxm._solvers.ranking.vectors import NETWORK_KEYS, VECTOR_BYTES, sort_few, split


class Sorter:
    """Room for sorting one ranking after another. Fill ``keys``, then ask for them ``in_order``."""

    def __init__(self, n_keys: int, key_type: type) -> None:
        self._room: np.ndarray = np.empty(3 * (n_keys + NETWORK_KEYS), key_type)
        self.keys = self._room[:n_keys]

    def in_order(self) -> np.ndarray:
        """``keys`` is used up."""
        if IS_ZEN_4:  # NumPy's AVX-512 sort is five times as slow there as on other processors
            return quicksorted(self._room, len(self.keys))
        self.keys.sort()
        return self.keys


@inlined
def _median(a: int, b: int, c: int) -> int:
    return max(min(a, b), min(max(a, b), c))


@inlined
def _pivot(keys: np.ndarray, start: int, count: int, draw: int) -> int:
    """About the median of nine keys. ``draw`` moves them, so that no pattern is slow each time."""
    step = count // 9
    at = start + ((draw * 40503 & 0xFFFF) * step >> 16)
    return _median(
        _median(keys[at], keys[at + 3 * step], keys[at + 6 * step]),
        _median(keys[at + step], keys[at + 4 * step], keys[at + 7 * step]),
        _median(keys[at + 2 * step], keys[at + 5 * step], keys[at + 8 * step]),
    )


@inlined
def _partition(room: np.ndarray, start: int, count: int, pivot: int, out: int) -> int:
    """Copy keys to ``out``, with those below the pivot first, and count these."""
    low, high = out, out + count
    lanes = VECTOR_BYTES // room.itemsize
    singles = count % lanes
    for at in span(start, start + singles):
        key = room[at]
        room[np.uint64(low)] = room[np.uint64(high - 1)] = key
        low += key < pivot
        high -= key >= pivot
    for at in range(start + singles, start + count, lanes):
        below = split(room, at, pivot, low, high)
        low += below
        high -= lanes - below
    return low - out


@kernel
def quicksorted(room: np.ndarray, n_keys: int) -> np.ndarray:
    """Sort the first keys of a ``Sorter``'s room. None may be the largest number of its type.

    Stretches go to and fro between the room's first two thirds, and end in the last, best first.
    """
    third = len(room) // 3
    waiting = [(0, n_keys, 0)]
    draw = 0
    while waiting:
        first, count, side = waiting.pop()
        start, out = first + side * third, first + 2 * third
        if count <= NETWORK_KEYS:
            sort_few(room, start, count, out)
            continue
        draw += 1
        pivot = _pivot(room, start, count, draw)
        opposite = first + (1 - side) * third
        below = _partition(room, start, count, pivot, opposite)
        if below:
            waiting.append((first + below, count - below, 1 - side))
            waiting.append((first, below, 1 - side))
        else:  # the pivot is the least key, so those that equal it are done
            equal = _partition(room, start, count, pivot + 1, opposite)
            room[out : out + equal] = pivot
            waiting.append((first + equal, count - equal, 1 - side))
    return room[2 * third : 2 * third + n_keys]
