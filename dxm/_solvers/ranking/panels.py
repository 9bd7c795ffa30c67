"""A long gallery, laid out once for the kernels that score it batch after batch."""

import numpy as np

from dxm._solvers.jit import inlined
from dxm._solvers.simd.instructions import prefetch
from dxm._solvers.simd.operations import CACHE_LINE, aligned

PANEL = 32  # items whose columns stay in the first cache while all queries pass
FEWEST_ITEMS = 1 << 16  # with fewer, BLAS is done before a kernel is compiled


def is_long(items: np.ndarray) -> bool:
    return len(items) >= FEWEST_ITEMS


def in_panels(*parts: np.ndarray) -> np.ndarray:
    """The parts' columns side by side, as ``[panel, column, item]``, for ``PANEL`` items or more.

    The last panel overlaps the one before it, and so is full too.
    """
    whole = len(parts[0]) // PANEL
    panels = aligned((whole + 1, sum(part.shape[1] for part in parts), PANEL), np.float64)
    start = 0
    for part in parts:
        width = part.shape[1]
        columns = panels[:, start : start + width]
        columns[:whole] = part[: whole * PANEL].reshape(whole, PANEL, width).swapaxes(1, 2)
        columns[whole] = part[-PANEL:].T
        start += width
    return panels


@inlined
def prefetch_next(panels: np.ndarray, number: int, out: np.ndarray, query: int) -> None:
    """One query's share of the panel after ``number``, and the place for its scores."""
    panel_bytes = panels.strides[0]
    panel = np.int64(panels.ctypes.data) + (number + 1) * panel_bytes
    n_lines = -(-panel_bytes // (CACHE_LINE * len(out)))
    for line in range(n_lines):
        prefetch(panel + CACHE_LINE * (query * n_lines + line))
    scores = np.int64(out[query].ctypes.data) + 8 * PANEL * (number + 1)
    for line in range(8 * PANEL // CACHE_LINE):
        prefetch(scores + CACHE_LINE * (line + 1))
