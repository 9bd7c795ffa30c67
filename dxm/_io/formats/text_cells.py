"""Arrow's cells as text, and the numbers and vectors that are written as text."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import metadata
from dxm._data.texts import as_texts

NUMBER = r"(?i)[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?|[+-]?(nan|inf|infinity)|true|false"
#: A column of "1 234", "12%" or "0.5-" is a feature that can't be read, not text.
DRESSED_NUMBER = r"[+\-−($€£]*\d[\d\s.,'’\xa0]*[%)$€£-]?"
MISSING = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "?", "-")
#: As NumPy, PyTorch, Python, JSON and PostgreSQL print one.
PRINTED_VECTOR = r"(\w+\()?[\[{(]+\s*(np\.\w+\(|[+-]?[\d.]|nan|-?inf)[^\[\]{}]*[\]})]+(,[^\[]*\))?"


def is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def is_meant_as_number(cell: str) -> bool:
    return is_number(cell) or re.fullmatch(DRESSED_NUMBER, cell) is not None


def is_printed_vector(cell: str) -> bool:
    if not cell.endswith(("]", "}", ")")) or not re.fullmatch(PRINTED_VECTOR, cell):
        return False
    if cell.count("[") != cell.count("]"):
        return False
    words = re.findall(r"[^\W\d]{2,}", re.sub(r"^\w+\(|np\.\w+|,\s*\w+=.*", "", cell))
    return set(words) <= {"nan", "inf", "NaN", "None", "null"} and not is_meant_as_number(cell)


def is_string(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(kind) for test in tests)


def filled(cells: pa.Array) -> pa.Array:
    """The cells that aren't marked as missing."""
    cells = pc.utf8_trim_whitespace(cells.drop_null())
    return cells.filter(pc.invert(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING, cells.type))))


def gap_marks(cells: pa.Array) -> np.ndarray:
    """Which cells are null, NaN or marked as missing."""
    if not is_string(cells.type):
        return cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    words = pc.ascii_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return pc.is_in(words, pa.array([*MISSING, "nan"], cells.type)).to_numpy(zero_copy_only=False)


def number_marks(cells: pa.Array) -> np.ndarray:
    """Which cells are meant as numbers."""
    pattern = f"^(?:{NUMBER}|{DRESSED_NUMBER})$"
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def cell_texts(cells: pa.ChunkedArray) -> pa.Array:
    """With 3.0 as "3", a missing cell as "", and semicolons between a list's members."""
    kind = cells.type
    if is_list(kind) and not pa.types.is_nested(kind.value_type):
        lists = cells.combine_chunks().cast(pa.large_list(kind.value_type))
        members = cell_texts(pa.chunked_array([lists.values]))
        lists = pa.LargeListArray.from_arrays(lists.offsets, members)
        texts = pc.binary_join(lists, pa.scalar(";", pa.large_string()))
    elif pa.types.is_boolean(kind):
        texts = pc.if_else(cells, "True", "False")
    elif pa.types.is_floating(kind):
        numbers = cells.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.round(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
        whole = numbers.cast(pa.int64(), safe=False)
        texts = pc.if_else(is_whole, whole.cast(pa.string()), numbers.cast(pa.string()))
    else:
        texts = metadata.normalised(pa.table({"cells": cells}))["cells"]
    texts = as_texts(texts)
    return texts.fill_null("") if texts.null_count else texts


def is_list(kind: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(kind) for test in tests)
