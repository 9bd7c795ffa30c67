"""Inner products of queries that are mostly zero with a long gallery. BLAS can't skip the zeros."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from scipy import sparse

from dxm._solvers.jit import kernel
from dxm._solvers.ranking.buffer_pool import BufferPool
from dxm._solvers.ranking.panels import PANEL, in_panels, is_long, prefetch_next
from dxm._solvers.simd.operations import CACHE_LINE
from dxm._solvers.simd.registers import operation, repeated

WIDEST = 128  # the columns of a panel that fit in the first cache


class SparseProduct:
    def __init__(self, items: np.ndarray) -> None:
        self._n_items = len(items)
        self._panels = in_panels(items)
        self._buffers = BufferPool()

    @staticmethod
    def suits(items: np.ndarray) -> bool:
        return is_long(items) and 0 < items.shape[1] <= WIDEST

    def __call__(self, queries: np.ndarray) -> np.ndarray:
        rows = sparse.csr_array(queries, dtype=np.float64)
        out = self._buffers.matrix(len(queries), self._n_items)
        bounds, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int64)
        _multiply(bounds, columns * PANEL, rows.data, self._panels, out)
        return out


@operation
def _weigh(context: Any, panel: Any, offsets: Any, values: Any, count: Any, out: Any) -> Any:
    """Write the weighted sum of some of a panel's columns. All arrays are given by address.

    Numba wouldn't keep the sums in registers.
    """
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
            weights = repeated(builder, value, PANEL)
            terms = builder.fmul(
                weights,
                builder.load(at(panel, offset, column), align=CACHE_LINE),
                flags=["contract"],
            )
            builder.store(builder.fadd(builder.load(total), terms, flags=["contract"]), total)
        builder.store(builder.load(total), at(out, i64(0), column), align=8)

    return types.void(*[types.int64] * 5), generate


@kernel
def _multiply(
    bounds: np.ndarray, offsets: np.ndarray, values: np.ndarray, panels: np.ndarray, out: np.ndarray
) -> None:
    n_queries, n_items = out.shape
    for number in range(len(panels)):
        panel = np.int64(panels.ctypes.data) + number * panels.strides[0]
        first_item = min(number * PANEL, n_items - PANEL)
        for query in range(n_queries):
            prefetch_next(panels, number, out, query)
            sums = np.int64(out.ctypes.data) + 8 * (query * n_items + first_item)
            first = bounds[query]
            count = bounds[query + 1] - first
            _weigh(
                panel, offsets.ctypes.data + 8 * first, values.ctypes.data + 8 * first, count, sums
            )
