"""The sums that bounds are made from, for each kind of code."""

import numpy as np

from dxm._solvers.jit import inlined, span
from dxm._solvers.scan import int4
from dxm._solvers.scan.bounds import SHIFT, Prepared
from dxm._solvers.scan.codes import TILE, QuantisedRows
from dxm._solvers.scan.int4 import GROUP_FEATURES, panel_product
from dxm._solvers.simd.fixed_point import PANEL, ROWS, UNIT, block_product
from dxm._solvers.simd.instructions import prefetch
from dxm._solvers.simd.operations import CACHE_LINE

INT4_PANEL = int4.PANEL

_block_product = block_product(ROWS, 8)


@inlined
def interleave(pairs: np.ndarray, tile: int, panels: np.ndarray) -> None:
    """Lay a tile of int8 codes, given two at a time, out as ``fixed_point`` does."""
    n_pairs = pairs.shape[1]
    for i in range(TILE):
        start = i // PANEL * PANEL * n_pairs + i % PANEL
        for pair in span(0, n_pairs):
            panels[np.uint64(start) + pair * np.uint64(PANEL)] = pairs[tile * TILE + i, pair]


@inlined
def sum_panels(prepared: Prepared, first: int, panels: np.ndarray, sums: np.ndarray) -> None:
    """For ``ROWS`` queries and a tile of interleaved int8 codes."""
    n_pairs = prepared.integers.shape[1] // 2
    rows = np.int64(prepared.integers[first].ctypes.data)
    for start in range(0, TILE, PANEL):
        panel = np.int64(panels.ctypes.data) + 2 * n_pairs * start
        out = np.int64(sums.ctypes.data) + 4 * start
        _block_product(rows, panel, n_pairs, out, TILE, np.float32(1))


@inlined
def sum_int4(
    prepared: Prepared,
    query: int,
    codes: QuantisedRows,
    first: int,
    sums: np.ndarray,
    scales: np.ndarray,
) -> None:
    """For one query and the panel that starts at row ``first``, whose scales it copies too."""
    n_groups = codes.int8_codes.shape[1] // GROUP_FEATURES
    row = np.int64(prepared.coarse_integers[query].ctypes.data)
    panel = np.int64(codes.int4_codes[first // INT4_PANEL].ctypes.data)
    shift = prepared.coarse_constants[query, SHIFT]
    to_sums, to_scales = np.int64(sums.ctypes.data), np.int64(scales.ctypes.data)
    panel_product(row, panel, n_groups, to_sums, to_scales, shift)


@inlined
def prefetch_int8(codes: QuantisedRows, row: int) -> None:
    width = codes.int8_codes.shape[1]
    start = np.int64(codes.int8_codes.ctypes.data) + width * row
    for line in range(start - start % CACHE_LINE, start + width, CACHE_LINE):
        prefetch(line)


@inlined
def scale_of(codes: QuantisedRows, row: int) -> np.float32:
    """From the copy among the int4 codes, which a scan has just read."""
    word = codes.int4_codes[row // INT4_PANEL, -1, row % INT4_PANEL]
    return np.uint32(word).view(np.float32)


@inlined
def sum_int8(
    prepared: Prepared, query: int, codes: QuantisedRows, rows: np.ndarray, sums: np.ndarray
) -> None:
    """For one query and some rows."""
    width = codes.int8_codes.shape[1]
    integers = prepared.integers[query]
    for place in range(len(rows)):
        int8_codes = codes.int8_codes[rows[place]]
        total = np.int32(0)
        for f in span(0, width):
            total = np.int32(total + np.int32(np.int32(integers[f]) * np.int32(int8_codes[f])))
        sums[place] = total


@inlined
def sum_columns(
    prepared: Prepared,
    query: int,
    is_manhattan: bool,
    codes: QuantisedRows,
    tile: int,
    sums: np.ndarray,
) -> None:
    """For one query and a tile of narrow codes."""
    columns = codes.columns
    for i in span(0, TILE):
        sums[i] = 0
    for f in span(0, columns.shape[1]):
        value = prepared.floats[query, f]
        if is_manhattan:
            unit = np.float32(codes.spread[f] / UNIT)
            for i in span(0, TILE):
                sums[i] += abs(value - unit * np.float32(columns[tile, f, i]))
        else:
            for i in span(0, TILE):
                sums[i] += value * np.float32(columns[tile, f, i])
