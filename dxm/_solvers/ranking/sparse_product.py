"""Inner products of queries that are mostly zero with a long gallery.

BLAS can't skip the zeros, and Numba won't keep a panel's sums in registers, so the inner loop is
written in LLVM's portable vector instructions.
"""

import math
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from scipy import sparse

from dxm._solvers.jit import kernel
from dxm._solvers.ranking.room import Room
from dxm._solvers.scan.instructions import prefetch

PANEL = 32  # items whose columns stay in the first cache while all queries pass
WIDEST = 128  # the columns that then fit there
FEWEST_ITEMS = 1 << 16  # with fewer, BLAS is done before this is compiled
LINE = 64  # bytes


def _aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """A load that straddles two cache lines takes twice as long."""
    room = np.zeros(math.prod(shape) + LINE // 8)
    first = -room.ctypes.data % LINE // 8
    return room[first : first + math.prod(shape)].reshape(shape)


class Panels:
    """At least ``PANEL`` items. The last panel overlaps the one before it, and so is full too."""

    def __init__(self, items: np.ndarray) -> None:
        self._n_items, width = items.shape
        self._room = Room()
        whole = self._n_items // PANEL
        self._panels = _aligned_zeros((whole + 1, width, PANEL))
        self._panels[:whole] = items[: whole * PANEL].reshape(whole, PANEL, width).swapaxes(1, 2)
        self._panels[whole] = items[-PANEL:].T

    @staticmethod
    def suit(items: np.ndarray) -> bool:
        return len(items) >= FEWEST_ITEMS and 0 < items.shape[1] <= WIDEST

    def products(self, queries: np.ndarray) -> np.ndarray:
        rows = sparse.csr_array(queries, dtype=np.float64)
        out = self._room.matrix(len(queries), self._n_items)
        bounds, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
        _multiply(bounds, columns * PANEL, rows.data, self._panels, out)
        return out


@cast(Any, intrinsic)
def _weigh(context: Any, panel: Any, offsets: Any, values: Any, count: Any, out: Any) -> Any:
    """Write the weighted sum of some of a panel's columns. All arrays are given by address."""
    i64, f64 = ir.IntType(64), ir.DoubleType()
    column = ir.VectorType(f64, PANEL)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panel, offsets, values, count, out = arguments

        def at(address: Any, place: Any, kind: Any) -> Any:
            return builder.inttoptr(
                builder.add(address, builder.mul(place, i64(8))), kind.as_pointer()
            )

        total = cgutils.alloca_once_value(builder, column(None))
        with cgutils.for_range(builder, count) as loop:
            offset = builder.load(at(offsets, loop.index, i64))
            value = builder.load(at(values, loop.index, f64))
            first = builder.insert_element(column(None), value, i64(0))
            weights = builder.shuffle_vector(
                first, first, ir.VectorType(ir.IntType(32), PANEL)(None)
            )
            terms = builder.fmul(
                weights, builder.load(at(panel, offset, column), align=LINE), flags=["contract"]
            )
            builder.store(builder.fadd(builder.load(total), terms, flags=["contract"]), total)
        builder.store(builder.load(total), at(out, i64(0), column), align=8)

    return types.void(*[types.int64] * 5), generate


@kernel
def _multiply(
    bounds: np.ndarray, offsets: np.ndarray, values: np.ndarray, panels: np.ndarray, out: np.ndarray
) -> None:
    n_queries, n_items = out.shape
    panel_bytes = panels.strides[0]
    ahead = -(-panel_bytes // (LINE * max(n_queries, 1)))  # lines that each query fetches
    for number in range(len(panels)):
        panel = np.int64(panels.ctypes.data) + number * panel_bytes
        first_item = min(number * PANEL, n_items - PANEL)
        for query in range(n_queries):
            sums = np.int64(out.ctypes.data) + 8 * (query * n_items + first_item)
            for line in range(ahead):
                prefetch(panel + panel_bytes + LINE * (query * ahead + line))
            for line in range(8 * PANEL // LINE):
                prefetch(sums + 8 * PANEL + LINE * (line + 1))
            first = bounds[query]
            count = bounds[query + 1] - first
            _weigh(
                panel, offsets.ctypes.data + 8 * first, values.ctypes.data + 8 * first, count, sums
            )
