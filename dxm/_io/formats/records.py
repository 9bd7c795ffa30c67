"""Where the rows of delimited text end.

Arrow reads on from a quotation mark that is never closed, and joins rows without complaint. It
also takes neither short rows nor runs of spaces. So it is given rows that were checked here.
"""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dxm._errors import InputError, warn

WHITE_SPACE = " "
#: Files with these separators are often written with no quoting at all.
SELDOM_QUOTED = "\t|"
LONGEST_CELL = 1 << 24
MOST_COLUMNS = 1_000_000
INSIDE_QUOTES = r'(?:[^"]++|"")*+'
STAYS_OPEN = re.compile(INSIDE_QUOTES)
FENCE = re.compile(r"```\w*")  # around a table that was pasted from Markdown
BLANKS = re.compile(r"[ \t]+")


class Record(NamedTuple):
    line: int
    text: str  # well quoted, and without separators at the end
    width: int  # 0 for a row of nothing but separators


class Records:
    """The rows, without blank lines."""

    def __init__(self, lines: Iterable[str], separator: str, file: str, quiet: bool) -> None:
        self._lines = enumerate(lines, 1)
        self._put_back: deque[tuple[int, str]] = deque()
        self._separator = separator
        self._file = file
        self._quiet = quiet
        self._widest = 0
        mark = re.escape(separator)
        pad = "" if separator == WHITE_SPACE else " *+"
        cell = rf'{pad}(?:"{INSIDE_QUOTES}"{pad}|(?!")[^{mark}\n]*+)'
        self._closed = re.compile(rf"{cell}(?:{mark}{cell})*+")
        self._open = re.compile(rf'(?:{cell}{mark})*+{pad}"{INSIDE_QUOTES}')
        self._quoted = re.compile(rf'(?<![^{mark}]){pad}("{INSIDE_QUOTES}"){pad}')

    def __iter__(self) -> Iterator[Record]:
        while numbered := self._next_line():
            number, text = numbered
            if number == 1 and text.lower().startswith("sep="):  # Excel's hint
                continue
            if FENCE.fullmatch(text):
                continue
            bare = text
            if '"' in text:
                quoted, rest = self._at_last_quote(text)
                if not self._closed.fullmatch(quoted):
                    quoted, rest = self._at_last_quote(self._mended(number, text))
                if ' "' in quoted or '" ' in quoted:  # Arrow takes a padded cell for unquoted
                    quoted = self._quoted.sub(r"\1", quoted)
                text = quoted + rest
                bare = self._quoted.sub(_emptied, quoted) + rest
            filled = bare.rstrip(f'{self._separator} \t"\xa0')
            if not filled:
                if self._separator in bare:
                    yield Record(number, "", 0)
                continue
            width = filled.count(self._separator) + 1
            if width > MOST_COLUMNS:
                raise InputError(
                    f"{self._file}, line {number}, has {width:,} cells; dxm reads up to "
                    f"{MOST_COLUMNS:,} in a table. Save the matrix as .npy."
                )
            text = text.rsplit(self._separator, bare.count(self._separator, len(filled)))[0]
            self._widest = max(self._widest, width)
            yield Record(number, text, width)

    def _next_line(self) -> tuple[int, str] | None:
        if self._put_back:
            return self._put_back.popleft()
        numbered = next(self._lines, None)
        if numbered is None:
            return None
        text = numbered[1].rstrip("\r\n")
        if self._separator == WHITE_SPACE:
            text = text.strip()
            if "  " in text or "\t" in text:
                text = BLANKS.sub(" ", text)
        return numbered[0], text

    def _at_last_quote(self, text: str) -> tuple[str, str]:
        """The patterns are slow, and need not see the thousands of numbers after a quoted id."""
        end = text.find(self._separator, text.rfind('"'))
        return (text, "") if end < 0 else (text[:end], text[end:])

    def _mended(self, number: int, first: str) -> str:
        """The row that starts with a line whose quotation marks don't match."""
        lines = self._until_closed(first)
        text = "\n".join(lines)
        is_closed = self._closed.fullmatch(text) is not None
        joins_rows = self._are_rows(lines)
        is_unquoted = not is_closed or (joins_rows and self._separator in text)
        if is_unquoted and self._separator in SELDOM_QUOTED:
            self._put_back.extendleft(reversed(list(enumerate(lines[1:], number + 1))))
            return as_row(first.split(self._separator), self._separator)
        if not is_closed:
            raise InputError(
                f"{self._file}, line {number}, has a quotation mark that isn't closed at the end "
                'of its cell. Put the cell in quotation marks, and double those inside it ("").'
            )
        if joins_rows:
            self._report_joined(number, lines)
        return text

    def _until_closed(self, first: str) -> list[str]:
        lines = [first]
        size = 0
        is_open = self._open.fullmatch(first) is not None
        while is_open and size < LONGEST_CELL and (numbered := self._next_line()):
            line = numbered[1]
            lines.append(line)
            size += len(line) + 1
            if not STAYS_OPEN.fullmatch(line):
                is_open = self._open.fullmatch(f'"{line}') is not None
        return lines

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether most of the lines that quotation marks join would be whole rows without them."""
        filled = [line for line in lines if line.strip()]
        if len(filled) < 2 or re.search(r'"(\w+\()?\[', lines[0]):  # a printed vector
            return False
        width = self._widest or lines[0].count(self._separator) + 1
        whole = sum(line.count(self._separator) + 1 >= width for line in filled)
        return whole > len(filled) / 2

    def _report_joined(self, number: int, lines: list[str]) -> None:
        """Prose with commas has as many cells as a row, but its lines don't start like rows."""
        problem = (
            f"{self._file}, line {number}, opens a quotation mark that is closed only on line "
            f"{number + len(lines) - 1}, so these lines"
        )
        remedy = 'If they are rows, put the cell in quotation marks and double the one in it ("").'
        starts = {_shape(line.partition(self._separator)[0]) for line in lines if line}
        if len(starts) == 1 and starts != {""}:
            raise InputError(
                f"{problem} would be one row. {remedy} If not, remove the line breaks."
            )
        if not self._quiet:
            warn(f"{problem} are read as one row. {remedy}")
            self._quiet = True


def as_row(cells: list[str], separator: str) -> str:
    """A record's text, in which every cell means just what it says."""
    return separator.join('"' + cell.replace('"', '""') + '"' for cell in cells)


def _emptied(quoted: re.Match[str]) -> str:
    return "x" if quoted[1][1:-1].strip() else ""


def _shape(cell: str) -> str:
    """What ids and file names of one table have in common, or "" for words."""
    if suffix := re.search(r"\.[A-Za-z]\w{1,3}$", cell):
        return suffix[0]
    return "0" if re.fullmatch(r"[^\s\d]*\d\S*", cell) else ""


def cells_of(record: Record, separator: str) -> list[str]:
    """For the first few rows, whose widths differ."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    return [cell.strip() for cell in next(csv.reader([record.text], delimiter=separator))]
