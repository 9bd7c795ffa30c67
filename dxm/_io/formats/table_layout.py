"""Where a text table's data begins, and which of its columns are features."""

import re
from dataclasses import dataclass
from itertools import pairwise

from dxm._io.formats.columns import plain, role_of, roles_of
from dxm._io.formats.delimited import WHITE_SPACE, Row, usual_width

NUMBER = re.compile(
    r"[+-]?(\d+([.,]\d*)*|[.,]\d+)([eE][+-]?\d+)?|[+-]?(nan|inf|infinity)|true|false", re.IGNORECASE
)
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "?", "-"}
MOST_TITLES = 10


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def _is_meant_as_number(cell: str) -> bool:
    """A column of "1 234" or "12%" is a feature that can't be read, not text to leave out."""
    return is_number(cell) or re.fullmatch(r"[+\-−($€£]*\d[\d\s.,'’]*[%)$€£]?", cell) is not None


def _is_known(heading: str) -> bool:
    return role_of(heading) is not None and plain(heading) != "y"  # which may as well be a label


def merit(rows: list[Row], separator: str) -> float:
    """How well a separator cuts the first rows: evenly, and into numbers or known headings."""
    widths = [len(row.cells) for row in rows]
    header = next((r.cells for r in rows[:MOST_TITLES] if any(map(_is_known, r.cells))), [])
    cells = [cell for row in rows[-20:] for cell in row.cells[1:20]]
    counts = _is_meant_as_number if separator in "\t;" else is_number
    numeric = sum(map(counts, cells)) / max(len(cells), 1)
    split = sum(width > 1 for width in widths) / max(len(rows), 1)
    if max(widths[len(widths) // 2 :], default=0) < 2:  # it cuts a title at most
        return 0.0
    if numeric < 0.5 and len(header) < 2:
        # Without numbers or a header to go by, the others may well be part of a label.
        return split * (
            separator in "\t," or (separator == ";" and split == 1 and len(set(widths)) == 1)
        )
    if split < 0.5 and len(header) < 2:
        return 0.0
    # Cut at its decimal commas, a table of semicolons would look even too.
    return (
        split
        + numeric
        + (numeric > 0.9 and separator not in (",", WHITE_SPACE))
        + (len(header) > 1)
    )


@dataclass
class Layout:
    skip: int  # rows before the data
    width: int
    headings: list[str] | None
    #: The role, if any, of each column that is not a feature.
    texts: dict[int, str | None]


def find_layout(head: list[Row]) -> Layout:
    width = usual_width(head[len(head) // 3 :])
    body = [row.cells for row in head[min(4, len(head) // 2) :] if len(row.cells) == width]
    filled = [[cells[c] for cells in body if cells[c].lower() not in MISSING] for c in range(width)]
    numeric = [sum(map(_is_meant_as_number, cells)) >= len(cells) / 2 for cells in filled]
    skip, headings = 0, None
    for row in head[:MOST_TITLES]:
        cells = row.cells
        if comment := cells[0] == "#" or cells[0].startswith("# "):  # as NumPy writes a header
            cells = [cell for cell in (cells[0][2:], *cells[1:]) if cell]
        named_rows = not numeric[0] or _counts_up(body)
        if len(cells) == width - 1 > 1 and named_rows and not any(map(is_number, cells)):
            cells = ["", *cells]  # R gives its row names no heading
        if _is_header(cells, numeric, body) and not (headings and any(map(role_of, headings))):
            headings = cells
        elif headings or not (comment or _is_title(cells, numeric, head[skip + 1 : MOST_TITLES])):
            break
        skip += 1
    layout = Layout(skip, len(headings) if headings else width, headings, {})
    numeric += [False] * (layout.width - width)
    roles: list[str | None] = roles_of(headings, numeric) if headings else [None] * width
    unnamed_first = layout.width > 1 and (not numeric[0] or (headings and headings[0] == ""))
    if roles[0] is None and unnamed_first and len({c[0] for c in body}) > 0.9 * len(body):
        roles[0] = "ids"
    layout.texts.update({c: role for c, role in enumerate(roles) if role or not numeric[c]})
    return layout


def _counts_up(body: list[list[str]]) -> bool:
    numbers = [int(cells[0]) for cells in body if cells[0].isdecimal()]
    return len(numbers) == len(body) > 2 and all(a < b for a, b in pairwise(numbers))


def _is_header(cells: list[str], numeric: list[bool], body: list[list[str]]) -> bool:
    known = any(_is_known(cell) for cell in cells)
    if len(cells) != len(numeric):  # the last columns may be mostly empty
        return known and len(cells) > len(numeric)
    over_numbers = [cell for cell, is_numeric in zip(cells, numeric, strict=True) if is_numeric]
    if known or any(not is_number(c) and c.lower() not in MISSING for c in over_numbers):
        return known or sum(map(is_number, over_numbers)) == 0
    # pandas numbers unnamed columns from 0.
    names = cells[cells[0] == "" :]
    counted = names == [str(column) for column in range(len(names))]
    return counted and (cells[0] == "" or any("." in c or "," in c for row in body for c in row))


def _is_title(cells: list[str], numeric: list[bool], below: list[Row]) -> bool:
    if any(
        _is_known(cell) for row in below[:3] for cell in row.cells if len(row.cells) >= len(numeric)
    ):
        return True
    if not any(numeric):
        return False  # among names, a short row is a sample without a label
    return (
        len(cells) != len(numeric)
        and not is_number(cells[0])
        and sum(map(is_number, cells)) <= 1
        and (len(cells) > 1 or len(numeric) > 2 or numeric[0] or " " in cells[0])
    )
