"""From a query and a tile of codes to an interval around each item's score.

With q′ = q ∘ spread, a wide row x of scale s and code c has

    q · x = q · centre + s (q′ · c) + s (q′ · r),   where ‖r‖ ≤ rounding.

The last part is at most s ‖q′‖ rounding, by Cauchy and Schwarz. The query's own rounding, to 16
bits for int8 codes and to 8 for int4 codes, is bounded in the same way, and its product with c is
exact. A narrow row is off by at most half a unit in each column. A term rises with its product, so
the product's interval gives the term's.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from dxm._solvers.jit import inlined, span
from dxm._solvers.scan.codes import BYTE_UNIT, INT4_ZERO, QuantisedRows
from dxm._solvers.simd.fixed_point import ROWS, UNIT
from dxm._solvers.simd.operations import parts

#: Relative to the numbers that a term adds up: many times what float32 loses on the way from
#: there to a score, and float64 in the exact score.
SLACK = 2.0**-19
UNDERFLOW = 1e-27
FLOAT_STEP = 2.0**-23
STEP, ERROR, OFFSET, CONSTANT_ERROR, SHIFT = range(5)


class QueryTerm(NamedTuple):
    """The queries' side of one term: ``factor * (rows · items) ** power``."""

    rows: np.ndarray
    factor: float
    power: int
    is_manhattan: bool


class Prepared(NamedTuple):
    """Queries in the frame of some codes: as integers for wide ones, and as floats for narrow."""

    integers: np.ndarray
    floats: np.ndarray
    #: The product is ``OFFSET + scale * (STEP * sum ± ERROR) ± CONSTANT_ERROR``.
    constants: np.ndarray
    #: The same two for int4 codes, whose sums need a ``SHIFT``.
    coarse_integers: np.ndarray
    coarse_constants: np.ndarray


@inlined
def prepare(query_terms: QueryTerm, codes: QuantisedRows) -> Prepared:
    n_queries, width = query_terms.rows.shape
    prepared = Prepared(
        np.zeros((n_queries + -n_queries % ROWS, codes.int8_codes.shape[1]), np.int16),
        np.empty((n_queries, width), np.float32),
        np.zeros((n_queries, 5), np.float32),
        np.zeros((n_queries, codes.int8_codes.shape[1]), np.int8),
        np.zeros((n_queries, 5), np.float32),
    )
    for query in range(n_queries):
        if query_terms.is_manhattan:
            _prepare_differences(query_terms.rows[query], codes, prepared, query)
        else:
            _prepare_product(query_terms.rows[query], codes, prepared, query)
    return prepared


@inlined
def _prepare_differences(
    row: np.ndarray, codes: QuantisedRows, prepared: Prepared, query: int
) -> None:
    size = spread = 0.0
    for f in span(0, len(row)):
        prepared.floats[query, f] = row[f] - codes.centre[f]
        size += abs(row[f]) + abs(codes.centre[f]) + codes.spread[f]
        spread += codes.spread[f]
    prepared.constants[query, STEP] = -1
    noise = (SLACK + len(row) * FLOAT_STEP) * size + UNDERFLOW
    prepared.constants[query, CONSTANT_ERROR] = 0.5 * spread / UNIT + noise


@inlined
def _prepare_product(row: np.ndarray, codes: QuantisedRows, prepared: Prepared, query: int) -> None:
    width = len(row)
    offset = size = total = squares = largest = 0.0
    for f in span(0, width):
        value = abs(row[f]) * codes.spread[f]
        offset += row[f] * codes.centre[f]
        size += abs(row[f] * codes.centre[f]) + value
        total += value
        squares += value * value
        largest = max(largest, value)
    constants = prepared.constants[query]
    constants[OFFSET] = offset
    noise = SLACK * size + UNDERFLOW
    if len(codes.columns):
        for f in span(0, width):
            prepared.floats[query, f] = row[f] * codes.spread[f] / UNIT
        constants[STEP] = 1
        constants[CONSTANT_ERROR] = (0.5 / UNIT + width * FLOAT_STEP) * total + noise
        return
    capacity = (2**31 - 1) / BYTE_UNIT - width  # so that no sum overflows 32 bits
    step = max(largest / UNIT, total / capacity, 1e-300)
    for f in span(0, width):
        prepared.integers[query, f] = np.rint(row[f] * codes.spread[f] / step)
    constants[STEP] = step
    constants[ERROR] = math.sqrt(squares) * codes.int8_rounding + 0.5 * step * BYTE_UNIT * width
    constants[CONSTANT_ERROR] = noise

    step = max(largest / BYTE_UNIT, 1e-300)
    lost = rounded_total = 0.0
    for f in span(0, width):
        value = row[f] * codes.spread[f]
        rounded = np.rint(value / step)
        prepared.coarse_integers[query, f] = rounded
        lost += (value - step * rounded) ** 2
        rounded_total += rounded
    error = math.sqrt(squares) * codes.int4_rounding + math.sqrt(lost) * codes.longest_int4
    coarse = prepared.coarse_constants[query]
    coarse[STEP], coarse[SHIFT] = 16 * step, -INT4_ZERO / 16 * rounded_total
    coarse[ERROR], coarse[OFFSET], coarse[CONSTANT_ERROR] = error, offset, 2 * noise


class Form(NamedTuple):
    """What turns one query's sums for a term into intervals."""

    step: np.float32
    offset: np.float32
    error: np.float32
    constant_error: np.float32
    weight: np.float32
    power: int


@inlined
def form_of(constants: np.ndarray, query_terms: QueryTerm) -> Form:
    """For the powers 1, 3 and 7. A negative factor turns the ranking round."""
    sign = np.float32(1 if query_terms.factor >= 0 else -1)
    error, constant_error = sign * constants[ERROR], sign * constants[CONSTANT_ERROR]
    weight = np.float32(query_terms.factor)
    return Form(
        constants[STEP], constants[OFFSET], error, constant_error, weight, query_terms.power
    )


@inlined
def _raised(value: Any, power: int) -> Any:
    if power == 1:
        return value
    square = value * value
    cube = value * square
    return cube if power == 3 else cube * (square * square)


@inlined
def interval(form: Form, sums: Any, scales: Any) -> tuple[Any, Any]:
    """A term's lower and upper bounds, for a register of items."""
    product = form.offset + scales * (form.step * sums)
    doubt = form.constant_error + scales * form.error
    lower, upper = _raised(product - doubt, form.power), _raised(product + doubt, form.power)
    return form.weight * lower, form.weight * upper


@inlined
def add_term(
    form: Form,
    sums: np.ndarray,
    scales: np.ndarray,
    is_first: bool,
    lower: np.ndarray,
    upper: np.ndarray,
) -> None:
    """The bounds are written in whole registers, for which a tile has space."""
    for part in parts(lower, len(lower)):
        low, high = interval(form, sums[part], scales[part])
        lower[part] = low if is_first else lower[part] + low
        upper[part] = high if is_first else upper[part] + high
