"""Columns that hold a vector in each cell, as a matrix."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._errors import InputError
from dxm._io.formats.numbers import gap_marks, is_string
from dxm._io.formats.scalar_cells import PLAIN, holds
from dxm._io.formats.table import Table
from dxm._io.formats.text_column import is_list

#: Brackets, and what array(…, dtype=float32) or tensor(…, device='cpu') adds to them.
WRAPPED = r"(?s)^(?:\w+\()?[\[{(]+(.*?)[\]})]+(?:,\s*\w+=.*\))?$"


def member_type(kind: pa.DataType) -> pa.DataType | None:
    """What a column of lists or tensors holds at the bottom."""
    kind = getattr(kind, "storage_type", kind)
    if not is_list(kind):
        return None
    return member_type(kind.value_type) or kind.value_type


def members(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """All cells' members end to end, and how many each cell has."""
    if is_string(cells.type):
        cells = _split(cells)
    ends = np.arange(len(cells) + 1)
    while member_type(cells.type):
        cells = getattr(cells, "storage", cells)
        lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
        ends = np.concatenate([[0], np.cumsum(lengths)])[ends]
        cells = cells.flatten()
    return cells, np.diff(ends)


def _split(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    if pc.any(pc.match_substring(cells, "(")).as_py():
        cells = pc.replace_substring_regex(cells, r"np\.\w+\(([^()]*)\)", r"\1")
        cells = pc.replace_substring_regex(cells, WRAPPED, r"[\1]")
    # A cell without its last bracket was cut short, perhaps inside a number.
    cells = pc.if_else(pc.match_substring_regex(cells, r"[\]}]$"), cells, None)
    inner = pc.ascii_trim(pc.replace_substring(cells, ",", " "), "[]{} \n")
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(inner, ""), None, inner))


def vector_block(table: Table, name: str, cells: pa.Array, start: int, width: int) -> np.ndarray:
    """``start`` is the number of the first cell's row. A cell without a vector gives NaN."""
    values, lengths = members(cells)
    has_vector = ~gap_marks(cells)

    def fault(row: int, problem: str) -> InputError:
        cell = cells[row].as_py()
        shown = "" if cell is None else str(cell)
        return InputError(f"{holds(table, start + row, name, shown)}, {problem}")

    if is_string(cells.type):
        elided = pc.index(pc.match_substring(cells, "..."), True).as_py()
        if elided >= 0:
            raise fault(
                elided,
                "a vector that was printed with ... in place of most of its numbers. Save the "
                "table again as Parquet, or with each vector's tolist().",
            )
    uneven = np.flatnonzero(has_vector & (lengths != width))
    if len(uneven):
        row = int(uneven[0])
        raise fault(
            row,
            f"which has {lengths[row]} values where the others have {width}. Mend or remove it.",
        )
    rows = np.flatnonzero(has_vector)
    numbers = _numbers(values).reshape(len(rows), width)
    is_odd = ~np.isfinite(numbers)
    if is_odd.any():
        is_odd[gap_marks(values).reshape(numbers.shape).all(axis=1)] = False
    odd = np.flatnonzero(is_odd)
    if len(odd):
        raise fault(
            int(rows[odd[0] // width]),
            f"a vector with {values[odd[0]].as_py()!r} in it, which is not a finite number. Fill "
            "the value in or remove the row.",
        )
    if has_vector.all():
        return numbers
    block = np.full((len(cells), width), np.nan)
    block[rows] = numbers
    return block


def _numbers(values: pa.Array) -> np.ndarray:
    """NaN where a member is no number."""
    if is_string(values.type) or pa.types.is_decimal(values.type):
        texts = values.cast(pa.string())
        try:
            values = texts.cast(pa.float64())
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(texts, PLAIN)
            values = pc.if_else(is_number, texts, None).cast(pa.float64())
    if values.null_count:
        values = values.cast(pa.float64(), safe=False)
    return values.to_numpy(zero_copy_only=False)
