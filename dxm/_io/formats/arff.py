"""Weka's ARFF, dense or sparse, and the XML in which Mulan names the labels among attributes."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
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


def read_arff(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    # SciPy can't read sparse ARFF. The last release of liac-arff takes exponential time on a list
    # of values that isn't closed, which scikit-learn has mended in its copy.
    from sklearn.externals import _arff

    require_memory(4 * path.stat().st_size, file, "Save it as a matrix in HDF5")
    with open_text(path, reading) as text:
        is_sparse = _has_sparse_rows(text)
        text.seek(0)
        form = _arff.LOD_GEN if is_sparse else _arff.DENSE_GEN
        document = _arff.load(text, encode_nominal=True, return_type=form)
        table = _Table(document["attributes"])
        blocks = list(table.blocks(document["data"], is_sparse))
    if not blocks:
        raise InputError(f"{file} has no rows of data.")
    keywords = _keywords(path, table.names, document["relation"])
    return table.variables(file, stack(blocks), keywords)


def _has_sparse_rows(text: TextIO) -> bool:
    lines = (line.strip() for line in text)
    return next((line for line in lines if line and line[0] not in "@%"), "").startswith("{")


def label_lists(path: Path) -> dict[Path, list[str]]:
    """The names in each of Mulan's XML files beside an ARFF file."""
    lists = {}
    for candidate in sorted(path.parent.glob("*.xml")):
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


class _Table:
    """Nominal values arrive as places in their list, and what a sparse row omits is place 0."""

    def __init__(self, attributes: list[tuple[str, Any]]) -> None:
        self.names = [name for name, _ in attributes]
        self._strings: dict[int, list[str]] = {}
        self._levels: dict[int, list[str]] = {}
        self._numbers: dict[int, np.ndarray] = {}
        for column, (_, kind) in enumerate(attributes):
            if kind == "STRING":
                self._strings[column] = []
            elif isinstance(kind, list):
                numbers = _numbers_of(kind)
                if numbers is None:
                    self._levels[column] = kind
                elif (numbers != np.arange(len(kind))).any():
                    self._numbers[column] = numbers

    def blocks(self, rows: Iterator[Any], is_sparse: bool) -> Iterator[Matrix]:
        while batch := list(islice(rows, rows_per_chunk(len(self.names)))):
            block = np.zeros((len(batch), len(self.names)))
            for target, row in zip(block, batch, strict=True):
                cells = row if is_sparse else dict(enumerate(row))
                for column, strings in self._strings.items():
                    strings.append(cells.pop(column, None) or "")
                target[list(cells)] = np.array(list(cells.values()), float)
            for column, numbers in self._numbers.items():
                known = ~np.isnan(block[:, column])
                block[known, column] = numbers[block[known, column].astype(int)]
            yield sparse.csr_array(block) if is_sparse else block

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
