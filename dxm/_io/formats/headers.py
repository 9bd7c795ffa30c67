"""Finding a table's separator, titles and header in its first rows."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from dxm._io.formats.records import WHITE_SPACE
from dxm._io.formats.table import distinct
from dxm._io.formats.text_cells import MISSING, is_meant_as_number, is_number, is_printed_vector

HEAD_ROWS = 60
MOST_TITLES = 20

Cells = list[str]  # stripped, and without the empty ones at the end
IsHeading = Callable[[str], bool]


@dataclass(frozen=True)
class Header:
    skip: int  # rows before the data
    width: int
    headings: Cells | None

    @property
    def names(self) -> list[str]:
        return distinct(self.headings or [f"column{c + 1}" for c in range(self.width)])


def merit(rows: list[Cells], separator: str, is_heading: IsHeading) -> float:
    """How well a separator cuts the first rows: evenly, and into numbers or known headings."""
    if not rows:
        return 0.0
    widths = [len(row) for row in rows]
    if n_vectors := sum(map(is_printed_vector, rows[-1])):
        return 5.0 + n_vectors + (widths[-1] > 1 and separator != WHITE_SPACE) / 2
    if max(widths[len(widths) // 2 :]) < 2:  # it cuts a title at most
        leaves_another = all(row[-1].endswith((",", ";")) for row in rows[len(rows) // 2 :])
        return -1.0 if leaves_another else 0.0
    cells = [cell for row in rows[-20:] for cell in row[1:20]]
    counts = is_meant_as_number if separator in "\t;" else is_number
    numeric = sum(map(counts, cells)) / max(len(cells), 1)
    split = sum(width > 1 for width in widths) / len(rows)
    headed = [row for row in rows[:MOST_TITLES] if len(row) > 1 and any(map(is_heading, row))]
    if separator == WHITE_SPACE:  # any sentence may hold a word that is a heading
        headed = [row for row in headed[:1] if max(widths[len(widths) // 2 :]) <= len(row) + 1]
        headed = [row for row in headed if numeric >= 0.5 or row is rows[0]]
    if numeric < 0.5 and not headed:
        # Without numbers or a header to go by, the others may well be part of a label.
        is_even = split == 1 and len(set(widths)) == 1
        return split * (separator in "\t," or (separator == ";" and is_even))
    if split < 0.5 and not headed:
        return 0.0
    # Cut at its decimal commas, a table of semicolons would look even too.
    all_numbers = numeric > 0.9 and separator not in (",", WHITE_SPACE)
    return split + numeric + all_numbers + bool(headed)


def find_header(head: list[Cells], is_heading: IsHeading) -> Header:
    width = _usual_width(head[len(head) // 3 :])
    body = [cells for cells in head[min(4, len(head) // 2) :] if len(cells) == width]
    numeric = [_holds_numbers([cells[column] for cells in body]) for column in range(width)]
    known = [_known_headings(head, row, numeric, is_heading) for row in range(len(head))]
    header = _below_titles(head, body, numeric, known)
    if header.headings:
        return header
    # Rows that passed for titles only because of a heading further down are data after all.
    return _below_titles(head, body, numeric, [0] * len(head))


def _below_titles(
    head: list[Cells], body: list[Cells], numeric: list[bool], known: list[int]
) -> Header:
    width = len(numeric)
    has_row_names = not numeric[0] or _counts_up(body)
    skip = 0
    headings = None
    for row, cells in enumerate(head[:MOST_TITLES]):
        is_comment = cells[0] == "#" or cells[0].startswith("# ")  # as NumPy writes a header
        if is_comment and (cells[0] != "#" or len(cells) != width):
            cells = [cell for cell in (cells[0][2:], *cells[1:]) if cell]
        if len(cells) == width - 1 > 1 and has_row_names and not any(map(_is_value, cells)):
            cells = ["", *cells]  # R gives its row names no heading
        below = max(known[row + 1 : MOST_TITLES], default=0)
        if known[row] and (below <= known[row] or len(cells) >= width):
            return Header(row + 1, len(cells), cells)
        if _names_numbers(cells, numeric, body):
            headings = cells
        elif headings or not (is_comment or _is_title(head, row, numeric, below)):
            break
        skip += 1
    return Header(skip, len(headings) if headings else width, headings)


def _usual_width(rows: list[Cells]) -> int:
    """The commonest number of cells; of equally common ones, the largest."""
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width))


def _is_value(cell: str) -> bool:
    return is_number(cell) or is_printed_vector(cell)


def _holds_numbers(cells: Cells) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    numbers = sum(is_meant_as_number(cell) or is_printed_vector(cell) for cell in filled)
    return numbers >= len(filled) / 2


def _counts_up(body: list[Cells]) -> bool:
    numbers = [int(cells[0]) for cells in body if cells[0].isdecimal()]
    return len(numbers) == len(body) > 2 and all(a < b for a, b in pairwise(numbers))


def _known_headings(head: list[Cells], row: int, numeric: list[bool], is_heading: IsHeading) -> int:
    """How many headings a row has, or 0 if it is data: a class may well be called "target"."""
    cells = head[row]
    if row >= MOST_TITLES or len(cells) < len(numeric) - 1:
        return 0
    columns = [c for c, cell in enumerate(cells) if not is_number(cell) and is_heading(cell)]
    if len(cells) < len(numeric):
        is_of_r = len(cells) > 1 and not any(map(_is_value, cells))
        return len(columns) * is_of_r
    # Tables that were joined end to end repeat their whole header.
    others = [*head[:row], *head[row + 1 :]]
    others = [other for other in others if other != cells or len(cells) == 1]
    fresh = [c for c in columns if all(other[c : c + 1] != [cells[c]] for other in others)]
    if len(fresh) != 1:
        return len(fresh)
    values = [cell for cell in cells if _is_value(cell)]
    if fresh[0] < len(numeric) and numeric[fresh[0]]:
        return 1
    if not all(map(str.isdecimal, values)):
        return 0
    numbers = [int(value) for value in values]  # columns may be numbered, or named after years
    rises = all(a < b for a, b in pairwise(numbers))
    return int(rises and (fresh[0] == 0 or len(numbers) != 1 or numbers == [0]))


def _names_numbers(cells: Cells, numeric: list[bool], body: list[Cells]) -> bool:
    """Whether a row is a header by the look of the columns below it."""
    if len(cells) != len(numeric):  # the last column may be empty
        is_one_longer = len(cells) == len(numeric) + 1 > 2
        return is_one_longer and any(numeric) and not any(map(_is_value, cells))
    over_numbers = [cell for cell, is_numeric in zip(cells, numeric, strict=True) if is_numeric]
    words = (cell for cell in over_numbers if not _is_value(cell) and cell.lower() not in MISSING)
    if any(not is_meant_as_number(word) for word in words):
        return not any(map(_is_value, over_numbers))
    # pandas numbers unnamed columns from 0.
    names = cells[cells[0] == "" :]
    if names != [str(column) for column in range(len(names))]:
        return False
    return cells[0] == "" or any("." in cell or "," in cell for row in body for cell in row)


def _is_title(head: list[Cells], row: int, numeric: list[bool], known_below: int) -> bool:
    cells = head[row]
    has_numbers = any(numeric)
    if known_below and len(cells) != len(numeric):
        return known_below > 1 or has_numbers or " " in cells[0]
    if known_below:
        is_prose = " " in cells[0] and cells not in head[row + 1 :]
        is_data = any(map(_is_value, cells)) if has_numbers else len(cells) > 1 or row > 1
        return is_prose and (known_below > 1 or not is_data)
    if not has_numbers:
        return False  # among names, a short row is a sample without a label
    if len(cells) == len(numeric) or _is_value(cells[0]) or sum(map(_is_value, cells)) > 1:
        return False
    return len(cells) > 1 or len(numeric) > 2 or numeric[0] or " " in cells[0]
