"""Weka's ARFF, dense or sparse, and the XML in which Mulan names the labels among attributes.

It is parsed here, since SciPy reads neither sparse rows nor strings, and liac-arff takes
exponential time on a list of values that isn't closed.
"""

import codecs
import re
import reprlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from scipy import sparse

from dxm._data.matrices import Matrix, stack
from dxm._errors import InputError, warn
from dxm._io.formats.limits import require_memory
from dxm._io.formats.lines import open_text
from dxm._io.variable import ReadOptions, Variable, explained
from dxm._store.arrays import rows_per_chunk

TRUTH = {"false": 0.0, "true": 1.0}
LABEL_NAMES = ("class", "label", "category", "target")
MEKA_LABELS = re.compile(r"\s-C\s+(-?\d+)")  # so many of the first attributes, or of the last

NUMERIC_TYPES = ("numeric", "real", "integer")
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
#: One of a list of cells, with its comma. In a sparse row, a column's number comes first.
CELL = re.compile(rf"""\s*+((?:\d++\s++)?(?:{QUOTED})|[^,'"{{}}]*+)\s*+(,|$)""")
ATTRIBUTE = re.compile(rf"({QUOTED}|[^\s{{}}%,]++)\s++(.+)")
ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|[0-7]{1,3}|[tnrbf]|(.))")

#: A row's cells by column. None is a missing value.
Row = dict[int, str | None]


def read_arff(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    require_memory(4 * path.stat().st_size, file, "Save it as a matrix in HDF5")
    with open_text(path, reading) as text:
        stripped = (line.strip() for line in text)
        lines = (line for line in stripped if line and not line.startswith("%"))
        relation, attributes = _header(lines)
        table = _Attributes(attributes)
        blocks = list(table.blocks(lines))
    if not blocks:
        raise InputError(f"{file} has no rows of data.")
    keywords = _keywords(path, table.names, relation)
    return table.variables(file, stack(blocks), keywords)


def _header(lines: Iterator[str]) -> tuple[str, dict[str, str | list[str]]]:
    """The relation's name, and each attribute's type: "numeric", "string" or its list of values."""
    relation = ""
    attributes: dict[str, str | list[str]] = {}
    for line in lines:
        keyword, *rest = line.split(maxsplit=1)
        if keyword.lower() == "@data" and attributes:
            return relation, attributes
        if keyword.lower() == "@relation":
            relation = "".join(rest)
            continue
        declared = ATTRIBUTE.fullmatch("".join(rest))
        if keyword.lower() != "@attribute" or declared is None:
            raise ValueError(f"its header has the line {reprlib.repr(line)}")
        name = _unquoted(declared[1])
        if name in attributes:
            raise ValueError(f"it has two attributes named {name!r}")
        attributes[name] = _type(declared[2])
    raise ValueError("it has no @data line")


def _type(written: str) -> str | list[str]:
    if written.startswith("{") and written.endswith("}"):
        return [_unquoted(cell) for cell in _cells(written[1:-1])]
    if written.lower() in NUMERIC_TYPES:
        return "numeric"
    if written.lower() == "string":
        return "string"
    raise ValueError(f"an attribute has the type {reprlib.repr(written)}")


def _cells(text: str) -> list[str]:
    """What stands between the commas, with any quotes still on."""
    if not any(mark in text for mark in "'\"{}"):
        return [cell.strip() for cell in text.split(",")]
    cells = []
    start = 0
    while match := CELL.match(text, start):
        cells.append(match[1].rstrip())
        if not match[2]:
            return cells
        start = match.end()
    raise ValueError(f"a quote or a brace is out of place in {reprlib.repr(text)}")


def _unquoted(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    return ESCAPE.sub(lambda m: m[2] or codecs.decode(m[0], "unicode_escape"), cell[1:-1])


def _row(line: str, width: int) -> Row:
    if not line.startswith("{"):
        cells = dict(enumerate(_cells(line)))
        is_whole = len(cells) == width
    else:
        entries = [entry.split(maxsplit=1) for entry in _cells(line[1:-1]) if entry]
        is_whole = line.endswith("}") and all(len(entry) == 2 for entry in entries)
        cells = {int(column): cell for column, cell in entries} if is_whole else {}
        is_whole = is_whole and all(0 <= column < width for column in cells)
    if not is_whole:
        raise ValueError(f"the row {reprlib.repr(line)} doesn't fit its {width} attributes")
    return {c: None if cell in ("?", "") else _unquoted(cell) for c, cell in cells.items()}


def label_lists(path: Path) -> dict[Path, list[str]]:
    """The names in each of Mulan's XML files beside an ARFF file."""
    lists = {}
    for candidate in sorted(path.parent.glob("*.xml"), key=str):
        with candidate.open("rb") as head:
            if b"<labels" not in head.read(1024):
                continue
        with explained(candidate, "Mulan's list of labels"):
            nodes = ElementTree.parse(candidate).iter()
            lists[candidate] = [node.attrib["name"] for node in nodes if node.tag.endswith("label")]
    return lists


def _keywords(path: Path, attributes: list[str], relation: str) -> list[str]:
    lists = label_lists(path)
    namesakes = [xml for xml in lists if path.stem.lower().startswith(xml.stem.lower())]
    if namesakes or len(lists) == 1:
        xml = max(namesakes or lists, key=lambda candidate: len(candidate.stem))
        absent = sorted(set(lists[xml]) - set(attributes))
        if not absent:
            return lists[xml]
        if namesakes or len(absent) < len(lists[xml]):
            raise InputError(f"{xml.name} names the label {absent[0]!r}, which {path.name} lacks.")
    if stated := MEKA_LABELS.search(relation):
        count = int(stated[1])
        return attributes[:count] if count >= 0 else attributes[count:]
    return []


def _numbers_of(levels: list[str]) -> np.ndarray | None:
    try:
        return np.array([float(TRUTH.get(level.lower(), level)) for level in levels])
    except ValueError:
        return None


class _Attributes:
    """A nominal value is held as its place in the list, and what a sparse row omits is place 0."""

    def __init__(self, attributes: dict[str, str | list[str]]) -> None:
        self.names = list(attributes)
        self._strings: dict[int, list[str]] = {}
        #: By nominal column, the place of each value.
        self._places: dict[int, dict[str, int]] = {}
        #: Those columns' values by place: as words, or as numbers that differ from their places.
        self._levels: dict[int, list[str]] = {}
        self._numbers: dict[int, np.ndarray] = {}
        for column, kind in enumerate(attributes.values()):
            if kind == "string":
                self._strings[column] = []
            elif isinstance(kind, list):
                self._places[column] = {level: place for place, level in enumerate(kind)}
                numbers = _numbers_of(kind)
                if numbers is None:
                    self._levels[column] = kind
                elif (numbers != np.arange(len(kind))).any():
                    self._numbers[column] = numbers

    def blocks(self, lines: Iterator[str]) -> Iterator[Matrix]:
        """They are sparse if the first row is."""
        is_sparse = None
        while batch := list(islice(lines, rows_per_chunk(len(self.names)))):
            if is_sparse is None:
                is_sparse = batch[0].startswith("{")
            block = np.zeros((len(batch), len(self.names)))
            for target, line in zip(block, batch, strict=True):
                cells = _row(line, len(self.names))
                for column, strings in self._strings.items():
                    strings.append(cells.pop(column, None) or "")
                target[list(cells)] = [self._number(*cell) for cell in cells.items()]
            for column, numbers in self._numbers.items():
                known = ~np.isnan(block[:, column])
                block[known, column] = numbers[block[known, column].astype(int)]
            yield sparse.csr_array(block) if is_sparse else block

    def _number(self, column: int, cell: str | None) -> float:
        if cell is None:
            return np.nan
        if column not in self._places:
            return float(cell)
        if cell not in self._places[column]:
            raise ValueError(f"{self.names[column]} has no value {cell!r}")
        return self._places[column][cell]

    def variables(self, file: str, matrix: Matrix, keywords: list[str]) -> list[Variable]:
        place = {name: column for column, name in enumerate(self.names)}
        texts = [self.names[column] for column in sorted([*self._strings, *self._levels])]
        if worded := set(texts) & set(keywords):
            raise InputError(f"{file} must mark the label {min(worded)!r} with 0 and 1.")
        classes = [name for name in self.names if name.lower() in LABEL_NAMES and not keywords][:1]
        others = {*keywords, *texts, *classes}
        features = [name for name in self.names if name not in others]
        if not keywords and not classes:
            warn(f"{file} has no labels. If some attributes are, put Mulan's XML file beside it.")

        variables = []
        if features:
            values = matrix[:, [place[name] for name in features]]
            variables.append(Variable(file, "", values, columns=features, tabular=True))
        if keywords:
            values = matrix[:, [place[name] for name in keywords]]
            variables.append(Variable(file, "labels", values, columns=keywords, tabular=True))
        for name in dict.fromkeys([*classes, *texts]):
            values = self._column(matrix, place[name])
            role = "labels" if name in classes else name
            variables.append(Variable(file, role, values, columns=[], heading=name, tabular=True))
        return variables

    def _column(self, matrix: Matrix, column: int) -> np.ndarray:
        if column in self._strings:
            return np.array(self._strings[column], object)
        values = matrix[:, [column]]
        values = (values.toarray() if sparse.issparse(values) else values).ravel()
        if column not in self._levels:
            return values
        levels = np.array([*self._levels[column], ""], object)
        return levels[np.nan_to_num(values, nan=-1).astype(int)]
