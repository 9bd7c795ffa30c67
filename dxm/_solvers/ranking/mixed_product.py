"""A power of one inner product plus another, with a long gallery, and all in registers.

BLAS would copy the gallery for each batch of queries, and leave two matrices to be mixed.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dxm._solvers.jit import IS_WIDE, bare_kernel
from dxm._solvers.ranking.buffer_pool import BufferPool
from dxm._solvers.ranking.panels import PANEL, in_panels, prefetch_next
from dxm._solvers.simd.registers import call, operation, repeated, suffix

QUERIES, ITEMS = 6, PANEL if IS_WIDE else 8  # a block, whose sums fill the registers


class MixedProduct:
    """The scores are ``(points · points) ** power + classes · classes``. Powers: 1, 3, 7."""

    def __init__(self, points: np.ndarray, classes: np.ndarray, power: int) -> None:
        self._n_items = len(points)
        self._panels = in_panels(points, classes)
        self._power = power
        self._buffers = BufferPool()

    def __call__(self, points: np.ndarray, classes: np.ndarray) -> np.ndarray:
        n_queries, n_raised = points.shape
        queries = np.zeros((n_queries + -n_queries % QUERIES, self._panels.shape[1]))
        queries[:n_queries] = np.hstack([points, classes])
        out = self._buffers.matrix(len(queries), self._n_items)
        _multiply(queries, self._panels, n_raised, self._power, out)
        return out[:n_queries]


@operation
def _block(
    context: Any, queries: Any, items: Any, width: Any, n_raised: Any, power: Any, out: Any, n: Any
) -> Any:
    """Write a block's scores into rows of ``n`` numbers. All arrays are given by address."""
    i64, f64 = ir.IntType(64), ir.DoubleType()
    column = ir.VectorType(f64, ITEMS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        queries, items, width, n_raised, power, out, n = arguments
        totals = [cgutils.alloca_once_value(builder, column(None)) for _ in range(QUERIES)]

        def at(address: Any, kind: Any, row: Any, length: Any, place: Any) -> Any:
            offset = builder.mul(builder.add(builder.mul(row, length), place), i64(8))
            return builder.inttoptr(builder.add(address, offset), kind.as_pointer())

        def add_columns(start: Any, stop: Any) -> None:
            with cgutils.for_range(builder, stop, start) as loop:
                values = builder.load(at(items, column, loop.index, i64(PANEL), i64(0)), align=8)
                for query, total in enumerate(totals):
                    weight = builder.load(at(queries, f64, i64(query), width, loop.index))
                    terms = (repeated(builder, weight, ITEMS), values, builder.load(total))
                    builder.store(call(builder, f"fmuladd.{suffix(column)}", column, *terms), total)

        add_columns(i64(0), n_raised)
        for wanted in (3, 7):
            with builder.if_then(builder.icmp_signed("==", power, i64(wanted))):
                for total in totals:
                    builder.store(_raised(builder, builder.load(total), wanted), total)
        add_columns(n_raised, width)
        for query, total in enumerate(totals):
            builder.store(builder.load(total), at(out, column, i64(query), n, i64(0)), align=8)

    return types.void(*[types.int64] * 7), generate


def _raised(builder: Any, value: Any, power: int) -> Any:
    square = builder.fmul(value, value)
    cube = builder.fmul(value, square)
    return cube if power == 3 else builder.fmul(cube, builder.fmul(square, square))


@bare_kernel
def _multiply(
    queries: np.ndarray, panels: np.ndarray, n_raised: int, power: int, out: np.ndarray
) -> None:
    n_queries, n_items = out.shape
    width = queries.shape[1]
    for number in range(len(panels)):
        first_item = min(number * PANEL, n_items - PANEL)
        for top in range(0, n_queries, QUERIES):
            for query in range(top, top + QUERIES):
                prefetch_next(panels, number, out, query)
            rows = queries[top].ctypes.data
            for place in range(0, PANEL, ITEMS):
                items = panels[number, 0][place:].ctypes.data
                scores = out[top][first_item + place :].ctypes.data
                _block(rows, items, width, n_raised, power, scores, n_items)
