"""Columns that hold a number or a vector in each cell, as a matrix."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._errors import InputError
from dxm._io.formats.delimited_tables import ragged
from dxm._io.formats.table import Table
from dxm._io.formats.text_cells import gap_marks, is_list, is_string

PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
COMMA_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+"
COMMA_DECIMAL = r"^[+-]?(\d{1,3}(\.\d{3})+|\d*)(,.*|[eE].*)?$"
#: By their thousands separator.
BOTH_MARKS = {",": COMMA_THOUSANDS + r"\.\d+$", ".": r"^[+-]?[1-9]\d{0,2}(\.\d{3})+,\d+$"}


class ScalarCells:
    """Reads a table's batches in order, since all of its cells share one decimal mark."""

    def __init__(self, table: Table, decimal: str | None) -> None:
        self._table = table
        self._decimal = decimal
        self._has_point = False
        self._comma_is_decimal = False
        self._first_comma: tuple[int, str, str] | None = None

    def block(self, batch: pa.RecordBatch, names: list[str], start: int) -> np.ndarray:
        """``start`` is the number of the batch's first row."""
        columns = batch.select(names).columns
        written = [c for c, column in enumerate(columns) if is_string(column.type)]
        block = np.empty((len(batch), len(columns)))
        for c in set(range(len(columns))).difference(written):
            block[:, c] = _floats(columns[c])
        if written:
            cells = pa.concat_arrays([columns[c].cast(pa.string()) for c in written])
            cells = pc.utf8_trim_whitespace(cells.fill_null(""))
            if not self._decimal:
                cells = _without_clear_thousands(cells)
            block[:, written] = self._parsed(cells).reshape(len(written), -1).T
            self._note_marks(cells, [names[c] for c in written], start)
        is_odd = ~np.isfinite(block)
        if len(columns) > 1 and is_odd.any():  # a row of nothing but gaps lacks the modality
            is_odd[np.all([gap_marks(column) for column in columns], axis=0)] = False
        faults = np.argwhere(is_odd)
        if len(faults):
            raise self._fault(batch, start, int(faults[0, 0]), names[faults[0, 1]])
        return block

    @property
    def decimal(self) -> str | None:
        """The mark that was named, or a comma if the cells so far have shown that."""
        return self._decimal or ("," if self._comma_is_decimal and not self._has_point else None)

    def check_decimal_mark(self) -> None:
        if self._first_comma and (self._has_point or not self._comma_is_decimal):
            raise InputError(
                f"{holds(self._table, *self._first_comma)}, where the comma could be a decimal "
                "mark or a thousands separator. Name the decimal mark: --decimal , or --decimal ."
            )

    def _parsed(self, cells: pa.Array) -> np.ndarray:
        """NaN where a cell is no number."""
        if self._decimal != ",":
            try:
                return _floats(cells)
            except pa.ArrowInvalid:
                pass
        cells = pc.replace_substring(cells, "−", "-")
        if self._decimal == ",":
            texts = pc.replace_substring(pc.replace_substring(cells, ".", ""), ",", ".")
            texts = pc.if_else(pc.match_substring_regex(cells, COMMA_DECIMAL), texts, "")
        elif self._decimal == ".":
            is_grouped = pc.match_substring_regex(cells, COMMA_THOUSANDS + r"(\.|$)")
            texts = pc.if_else(is_grouped, pc.replace_substring(cells, ",", ""), cells)
        else:
            texts = pc.replace_substring(cells, ",", ".")
        numbers = pc.if_else(pc.match_substring_regex(texts, PLAIN), texts, None)
        truths = pc.index_in(pc.ascii_lower(cells), pa.array(["false", "true"]))
        return _floats(pc.coalesce(numbers.cast(pa.float64()), truths.cast(pa.float64())))

    def _note_marks(self, cells: pa.Array, names: list[str], start: int) -> None:
        if self._decimal:
            return
        self._has_point = self._has_point or pc.any(pc.match_substring(cells, ".")).as_py()
        has_comma = pc.match_substring(cells, ",")
        first = pc.index(has_comma, True).as_py()
        if first < 0:
            return
        column, row = divmod(first, len(cells) // len(names))
        self._first_comma = self._first_comma or (start + row, names[column], cells[first].as_py())
        is_grouped = pc.match_substring_regex(cells.filter(has_comma), COMMA_THOUSANDS + "$")
        self._comma_is_decimal = self._comma_is_decimal or not pc.all(is_grouped).as_py()

    def _fault(self, batch: pa.RecordBatch, start: int, row: int, name: str) -> InputError:
        cells = [column[row].as_py() for column in batch.columns]
        column = batch.schema.names.index(name)
        if self._table.is_text and not any(cells[column:]):
            return ragged(self._table.place(start + row), column, len(cells))
        cell = "" if cells[column] is None else str(cells[column]).strip()
        fault = not_a_number(self._table, start + row, name, cell)
        if "," in cell or self._decimal == ",":
            return InputError(f"{fault} If it has a thousands separator, pass --decimal.")
        return fault


def _without_clear_thousands(cells: pa.Array) -> pa.Array:
    """1,234.5 and 1.234,5 can each be read in one way only."""
    if not pc.any(pc.match_substring(cells, ",")).as_py():
        return cells
    for mark, pattern in BOTH_MARKS.items():
        is_clear = pc.match_substring_regex(cells, pattern)
        cells = pc.if_else(is_clear, pc.replace_substring(cells, mark, ""), cells)
    return cells


def _floats(column: pa.Array) -> np.ndarray:
    if pa.types.is_decimal(column.type):  # by way of text, which rounds correctly
        column = column.cast(pa.string())
    return column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def holds(table: Table, row: int, name: str, cell: str) -> str:
    column = table.schema.names.index(name) + 1 if table.is_text else name
    heading = f" under {name}" if table.is_text and table.has_header and name else ""
    return f"{table.place(row)}, column {column}, holds {cell[:40]!r}{heading}"


def not_a_number(table: Table, row: int, name: str, cell: str) -> InputError:
    return InputError(
        f"{holds(table, row, name, cell)}, but must be a finite number: not NaN, infinity, a gap "
        "or text. Fill the value in or remove the row."
    )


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
