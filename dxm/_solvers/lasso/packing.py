"""Screening with integer copies of atoms and residuals, whose rounding is measured and allowed for.

A vector v becomes v̂ = low + step·integers. For a residual r of length 1 and an atom a,

    |r·a − r̂·â| ≤ ‖a − â‖ + ‖r − r̂‖·‖â‖.

The first term is added to each atom's correlation, and the second to the shortlist's threshold.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from dxm._solvers.jit import BARE, bare, bare_kernel, span
from dxm._solvers.lasso.shortlists import Shortlists, offer
from dxm._solvers.simd.fixed_point import (
    LEAST_BYTE,
    PANEL,
    ROWS,
    RUN_FEATURES,
    SUMS_IN_SHORTS,
    UNIT,
    block_product,
    larger_half,
)
from dxm._solvers.simd.operations import aligned, larger, largest, padded, parts, rounded, total

WIDEST_BYTES = 1 << 16  # with more features, a sum of bytes' products could overflow
CACHED_BYTES = 1 << 18  # of panels that serve all residuals before the next ones are read
#: The most atoms whose products are offered together. Those stay in the first cache. Every tile
#: divides this number, so a dictionary that is cut at its multiples is screened in the same tiles.
TILE_ATOMS = 1024
SMALLEST_STEP = 1e-9  # relative to the longest row
_FLOAT_SLACK = 2.0**-19  # many times what float32 loses for each √feature, relative to a length


class PackedRows(NamedTuple):
    """Row i is about ``lows[i] + steps[i] * integers``. Padding has a step of 0."""

    #: ``panels[i // n, :, i % n]`` holds row i, in groups of 32 bits.
    panels: np.ndarray
    steps: np.ndarray
    lows: np.ndarray
    sums: np.ndarray  # of the rounded row
    errors: np.ndarray  # bounds on the length of what rounding changed


@bare
def _longest_half_run(row: np.ndarray, origin: float) -> float:
    """The length of ``row − origin`` in a half of a run, with only the entries of one sign."""
    longest = 0.0
    for start in range(0, len(row), RUN_FEATURES):
        run = row[start : start + RUN_FEATURES]
        above = below = 0.0
        for part in parts(np.float64, len(run)):
            values = run[part] - origin
            highs, depths = larger(0.0, values), larger(0.0, -1.0 * values)
            above += highs * highs
            below += depths * depths
        longest = max(longest, larger_half(above), larger_half(below))
    return np.sqrt(longest)


@bare
def _grid(row: np.ndarray, bits: int, is_signed: bool) -> tuple[float, float, float]:
    """The value of a zero and the step of a row's integers, and the row's length."""
    squares = 0.0
    highs, depths = row[0], -row[0]
    for part in parts(np.float64, len(row)):
        values = row[part]
        squares += values * values
        highs, depths = larger(highs, values), larger(depths, -1.0 * values)
    length, high, low = np.sqrt(total(squares)), largest(highs), -largest(depths)
    if bits == 16:
        return 0.0, length / UNIT, length
    if SUMS_IN_SHORTS:  # rounding may lengthen a half of a run by nearly 3
        origin, room = (0.0, 124) if is_signed else (low, 252)
        return origin, _longest_half_run(row, origin) / room, length
    if is_signed:
        return 0.0, max(high, -low) / 127, length
    step = (high - low) / 255
    return low - LEAST_BYTE * step, step, length


class Rounded(NamedTuple):
    """One row of a ``PackedRows``, and its length."""

    low: float
    step: float
    sum: float
    error: float
    length: float


@bare
def round_row(
    row: np.ndarray, is_signed: bool, smallest_step: float, integers: np.ndarray
) -> Rounded:
    """Fill ``integers``, which is padded."""
    low, step, length = _grid(row, 8 * integers.itemsize, is_signed)
    step = np.float64(np.float32(max(step, smallest_step)))  # as it will be stored
    stretch = 1 / step
    squares = sums = 0.0
    for part in parts(np.float64, len(row)):
        values = (row[part] - low) * stretch
        whole = rounded(values)
        integers[part] = whole
        squares += (values - whole) * (values - whole)
        sums += whole
    error = step * np.sqrt(total(squares)) + _FLOAT_SLACK * np.sqrt(len(row)) * length
    return Rounded(low, step, step * total(sums), error, length)


@bare_kernel
def _fill(
    rows: np.ndarray,
    is_signed: bool,
    smallest_step: float,
    integers: np.ndarray,
    groups: np.ndarray,
    out: PackedRows,
) -> None:
    _, n_groups, panel = out.panels.shape
    for i in range(len(rows)):
        row = round_row(rows[i], is_signed, smallest_step, integers)
        for f in range(rows.shape[1], n_groups * 4 // integers.itemsize):
            integers[f] = 0
        out.lows[i], out.steps[i], out.sums[i], out.errors[i] = row[:4]
        target = out.panels[i // panel]
        place = np.uint64(i % panel)
        for group in span(0, n_groups):
            target[group, place] = groups[group]


def _pack(rows: np.ndarray, bits: int, longest: float, *, are_atoms: bool) -> PackedRows:
    n_rows, n_features = rows.shape
    panel, multiple = (PANEL, PANEL) if are_atoms else (1, ROWS)
    n_places = multiple * math.ceil(n_rows / multiple)
    panels = aligned((n_places // panel, math.ceil(n_features * bits / 32), panel), np.int32)
    packed = PackedRows(panels, *np.zeros((4, n_places), np.float32))
    integers = padded((n_features,), np.int8 if bits == 8 else np.int16)
    rows = rows.view()
    rows.flags.writeable = False  # as a dictionary's are: one compilation
    _fill(rows, not are_atoms, SMALLEST_STEP * longest, integers, integers.view(np.int32), packed)
    return packed


def pack_atoms(atoms: np.ndarray, bits: int, longest: float) -> PackedRows:
    return _pack(atoms, bits, longest, are_atoms=True)


_BLOCKS = {8: block_product(ROWS, 8, 8), 16: block_product(ROWS, 16)}


def _multiply(kind: np.ndarray, *addresses: Any) -> None:
    """The block product for the integers of ``kind``, which is an empty array."""
    raise TypeError("only kernels can call this")


@overload(_multiply, jit_options=BARE, strict=False)
def _choose_block(kind: Any, *addresses: Any) -> Any:
    block = _BLOCKS[kind.dtype.bitwidth]
    return lambda kind, *addresses: block(*addresses)


@bare
def _bound_correlations(
    products: np.ndarray, atoms: PackedRows, first: int, step: float, row_sum: float, positive: bool
) -> None:
    """From one panel's integer products to upper bounds on its atoms' correlations."""
    steps, lows, errors = atoms.steps[first:], atoms.lows[first:], atoms.errors[first:]
    mirror = 0.0 if positive else -1.0
    for part in parts(products, PANEL):
        estimate = products[part] * step * steps[part] + row_sum * lows[part]
        products[part] = larger(mirror * estimate, estimate) + errors[part]


@bare_kernel
def _screen(
    kind: np.ndarray,
    residuals: PackedRows,
    atoms: PackedRows,
    offset: int,
    n_together: int,
    stride: int,
    positive: bool,
    tile: np.ndarray,
    lists: Shortlists,
) -> None:
    n_panels, n_groups, _ = atoms.panels.shape
    n_rows, width, one = len(lists.counts), tile.shape[1], np.float32(1)
    skipped = -(offset // PANEL) % stride
    for first in range(skipped, n_panels, n_together * stride):
        n = min(n_together, n_panels - first)
        for top in range(0, n_rows, ROWS):
            block = residuals.panels[top].ctypes.data
            for p in range(n):
                panel, out = atoms.panels[first + p].ctypes.data, tile[0][p * PANEL :].ctypes.data
                _multiply(kind, block, panel, n_groups, out, width, one)
            for row in range(top, min(top + ROWS, n_rows)):
                products = tile[row - top][: n * PANEL]
                step, row_sum = residuals.steps[row], residuals.sums[row]
                for p in range(n):
                    part = products[p * PANEL :]
                    _bound_correlations(part, atoms, (first + p) * PANEL, step, row_sum, positive)
                offer(products, offset + first * PANEL, 1, True, lists, row)


def screen(
    directions: np.ndarray,
    atoms: PackedRows,
    offset: int,
    bits: int,
    longest: float,
    stride: int,
    positive: bool,
    lists: Shortlists,
) -> np.ndarray:
    """Offer all atoms, or every ``stride``-th panel. Returns what each threshold must gain.

    The atoms are numbered from ``offset``.
    """
    residuals = _pack(directions, bits, 1.0, are_atoms=False)
    fitting = max(CACHED_BYTES // atoms.panels[0].nbytes, 1)
    n_together = min(1 << (fitting.bit_length() - 1), TILE_ATOMS // PANEL)
    if stride > 1:
        n_together = 1  # panels that are offered together must be neighbours
    tile = padded((ROWS, n_together * PANEL), np.float32)
    kind = np.empty(0, f"int{bits}")
    _screen(kind, residuals, atoms, offset, n_together, stride, positive, tile, lists)
    return residuals.errors[: len(directions)].astype(float) * (longest + float(atoms.errors.max()))
