"""Fixed-point copies of the items' side of one term of a score.

A column is centred, and divided by its largest deviation. A wide row then gets a scale of its own
and 8 bits a number, of which the upper 4 are kept once more for a first look. A narrow row gets
16 bits, since class scores crowd together and cost little.
"""

import math
from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import kernel, span
from dxm._solvers.scan.int4 import GROUP_FEATURES, PANEL, WORD_FEATURES
from dxm._solvers.simd.fixed_point import UNIT
from dxm._solvers.simd.instructions import larger, smaller
from dxm._solvers.simd.operations import aligned

TILE = 512  # items whose bounds are computed together, in the first cache
WIDEST_NARROW = 32
BYTE_UNIT = 127
#: The upper half n of a byte stands for 16 n − NIBBLE_ZERO.
INT4_ZERO = 120.5
SMALLEST_SCALE = 1e-20


class QuantisedRows(NamedTuple):
    """Row i is about ``centre + spread * code``, where its code is one of two kinds."""

    centre: np.ndarray
    spread: np.ndarray
    #: Wide: ``scales[i] * int8 codes[i]``. ``int4_codes`` has their upper halves, in panels.
    int8_codes: np.ndarray
    int4_codes: np.ndarray
    scales: np.ndarray
    #: Narrow: ``columns[tile, :, place] / UNIT``.
    columns: np.ndarray
    #: The greatest Euclidean lengths. In units of a row's scale: of what rounding to int8 and to
    #: int4 changed, and of what the int4 codes stand for. Then of a row as it was given.
    int8_rounding: float
    int4_rounding: float
    longest_int4: float
    longest: float

    @property
    def is_wide(self) -> bool:
        return not len(self.columns)

    def of_rows(self, rows: np.ndarray) -> "QuantisedRows":
        if not self.is_wide:
            return self._replace(columns=_regrouped(self.columns, rows))
        return self._replace(
            int8_codes=_in_whole_tiles(self.int8_codes[rows]),
            int4_codes=_regrouped(self.int4_codes, rows),
            scales=_in_whole_tiles(self.scales[rows]),
        )


def _in_whole_tiles(rows: np.ndarray) -> np.ndarray:
    return np.concatenate([rows, np.zeros((-len(rows) % TILE, *rows.shape[1:]), rows.dtype)])


def _regrouped(groups: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Some rows, in whole tiles. ``groups[i, :, j]`` is row j of the i-th group."""
    _, width, size = groups.shape
    taken = _in_whole_tiles(groups[rows // size, :, rows % size])
    return np.ascontiguousarray(taken.reshape(-1, size, width).transpose(0, 2, 1))


def encode(rows: np.ndarray, narrow: bool = False) -> QuantisedRows:
    """``narrow`` asks for that kind of code, whatever the width."""
    rows = np.require(rows, np.float64, "C").view()
    rows.flags.writeable = False  # as mapped ones are, so that one compiled kernel serves both
    n_rows, width = rows.shape
    n_tiles = math.ceil(n_rows / TILE)
    centre, spread, longest = _survey(rows)
    inverse = 1 / np.maximum(spread, 1e-300)
    narrow = narrow or width <= WIDEST_NARROW
    n_places = 0 if narrow else n_tiles * TILE
    padded = width + -width % GROUP_FEATURES
    int8_codes = aligned((n_places, padded), np.int8)
    int4_codes = aligned((n_places // PANEL, padded // WORD_FEATURES + 1, PANEL), np.uint32)
    scales = np.zeros(n_places, np.float32)
    columns = np.zeros((n_tiles if narrow else 0, width, TILE), np.int16)
    lengths = (0.0, 0.0, 0.0)
    if narrow:
        _fill_columns(rows, centre, inverse, columns)
    else:
        lengths = _fill_int8(rows, centre, inverse, int8_codes, scales)
        _fill_int4(int8_codes.view(np.uint32), int4_codes)
        int4_codes[:, -1] = scales.view(np.uint32).reshape(-1, PANEL)
    return QuantisedRows(centre, spread, int8_codes, int4_codes, scales, columns, *lengths, longest)


@kernel
def _survey(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    n_rows, width = rows.shape
    total, low, high = np.zeros(width), rows[0].copy(), rows[0].copy()
    longest = 0.0
    for i in span(0, n_rows):
        squares = 0.0
        for f in span(0, width):
            value = rows[i, f]
            total[f] += value
            low[f] = smaller(low[f], value)
            high[f] = larger(high[f], value)
            squares += value * value
        longest = max(longest, squares)
    centre = total / n_rows
    return centre, np.maximum(high - centre, centre - low), math.sqrt(longest)


@kernel
def _fill_columns(
    rows: np.ndarray, centre: np.ndarray, inverse: np.ndarray, columns: np.ndarray
) -> None:
    for i in range(len(rows)):
        for f in span(0, len(centre)):
            columns[i // TILE, f, i % TILE] = np.rint((rows[i, f] - centre[f]) * inverse[f] * UNIT)


@kernel
def _fill_int8(
    rows: np.ndarray,
    centre: np.ndarray,
    inverse: np.ndarray,
    int8_codes: np.ndarray,
    scales: np.ndarray,
) -> tuple[float, float, float]:
    """Returns three of the greatest lengths. They are measured, so the bounds assume nothing."""
    width = len(centre)
    row = np.empty(width)
    greatest = np.zeros(3)
    for i in span(0, len(rows)):
        largest = SMALLEST_SCALE
        for f in span(0, width):
            row[f] = (rows[i, f] - centre[f]) * inverse[f]
            largest = larger(largest, abs(row[f]))
        scales[i] = largest / BYTE_UNIT
        stretch = 1 / np.float64(scales[i])
        of_int8 = of_int4 = length = 0.0
        for f in span(0, width):
            value = row[f] * stretch
            int8_code = np.rint(value)
            coarse = 16 * (np.floor(int8_code / 16) + 8) - INT4_ZERO
            of_int8 += (value - int8_code) * (value - int8_code)
            of_int4 += (value - coarse) * (value - coarse)
            length += coarse * coarse
            int8_codes[i, f] = np.int32(int8_code)
        for place, squares in enumerate((of_int8, of_int4, length)):
            greatest[place] = max(greatest[place], squares)
    return math.sqrt(greatest[0]), math.sqrt(greatest[1]), math.sqrt(greatest[2])


@kernel
def _fill_int4(fours: np.ndarray, int4_codes: np.ndarray) -> None:
    """From int8 codes, four at a time. Flipping a half's top bit adds 8 to it."""
    for i in range(len(fours)):
        for word in range(fours.shape[1] // 2):
            low, high = fours[i, 2 * word] & 0xF0F0F0F0, fours[i, 2 * word + 1] & 0xF0F0F0F0
            int4_codes[i // PANEL, word, i % PANEL] = (low >> 4 | high) ^ 0x88888888
