"""Fixed-point copies of the items' side of one term of a score.

A column is centred, and divided by its largest deviation. A wide row then gets a scale of its own
and 8 bits a number. A narrow one gets 16, since class scores crowd together and cost little.
"""

import math
from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import kernel, span
from dxm._solvers.lasso.fixed_point import PANEL, UNIT
from dxm._solvers.scan.extremes import larger, smaller

TILE = 512  # items whose bounds are computed together, in the first cache
WIDEST_NARROW = 32
BYTE_UNIT = 127
SMALLEST_SCALE = 1e-20


class Codes(NamedTuple):
    """Row i is about ``centre + spread * code``, where its code is one of two kinds."""

    centre: np.ndarray
    spread: np.ndarray
    #: Wide: ``scales[i]`` times some bytes, which are interleaved as in ``fixed_point``.
    panels: np.ndarray
    scales: np.ndarray
    #: The greatest Euclidean length of what rounding took from a row's bytes.
    rounding: float
    #: Narrow: ``columns[tile, :, place] / UNIT``.
    columns: np.ndarray
    #: The greatest Euclidean length of a row.
    longest: float


def encode(rows: np.ndarray, narrow: bool = False) -> Codes:
    """``narrow`` asks for that kind of code, whatever the width."""
    rows = np.require(rows, np.float64, "C").view()
    rows.flags.writeable = False  # as mapped ones are, so that one compiled kernel serves both
    n_rows, width = rows.shape
    n_tiles = math.ceil(n_rows / TILE)
    centre, spread, longest = _survey(rows)
    inverse = 1 / np.maximum(spread, 1e-300)
    narrow = narrow or width <= WIDEST_NARROW
    n_places = 0 if narrow else n_tiles * TILE
    panels = np.zeros((n_places // PANEL, math.ceil(width / 2), PANEL, 2), np.int8)
    scales = np.zeros(n_places, np.float32)
    columns = np.zeros((n_tiles if narrow else 0, width, TILE), np.int16)
    rounding = 0.0
    if narrow:
        _fill_columns(rows, centre, inverse, columns)
    else:
        rounding = _fill_panels(rows, centre, inverse, panels, scales)
    return Codes(centre, spread, panels, scales, rounding, columns, longest)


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
def _fill_panels(
    rows: np.ndarray,
    centre: np.ndarray,
    inverse: np.ndarray,
    panels: np.ndarray,
    scales: np.ndarray,
) -> float:
    """Returns the largest rounding of a row. It is measured, so the bound assumes nothing."""
    width = len(centre)
    row = np.empty(width)
    codes = np.zeros(2 * panels.shape[1], np.int8)
    pairs, places = codes.view(np.int16), panels.view(np.int16)
    worst = 0.0
    for i in range(len(rows)):
        largest = SMALLEST_SCALE
        for f in span(0, width):
            row[f] = (rows[i, f] - centre[f]) * inverse[f]
            largest = larger(largest, abs(row[f]))
        scales[i] = largest / BYTE_UNIT
        stretch = 1 / np.float64(scales[i])
        squares = 0.0
        for f in span(0, width):
            code = np.rint(row[f] * stretch)
            squares += (row[f] * stretch - code) ** 2
            codes[f] = np.int32(code)
        worst = max(worst, squares)
        for pair in span(0, len(pairs)):
            places[i // PANEL, pair, i % PANEL, 0] = pairs[pair]
    return math.sqrt(worst)
