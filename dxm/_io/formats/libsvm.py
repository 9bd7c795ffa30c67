"""LIBSVM's text: on each line the labels, then index:value for what isn't zero.

A file states neither its width nor its first index, so all of a modality's files settle them.
"""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import sparse

from dxm._io.formats.limits import require_memory
from dxm._io.variable import ReadOptions, Variable

NUMBER = rb"[-+]?[\d.]+(?:[eE][-+]?\d+)?"
ENTRY = re.compile(rb"(?:qid|\d+):" + NUMBER)
LABELS = re.compile(NUMBER + rb"(?:," + NUMBER + rb")*")
HEAD_BYTES = 1 << 16


def is_libsvm(path: Path) -> bool:
    """Whether a text file starts as this format does."""
    with path.open("rb") as text:
        head = text.read(HEAD_BYTES)
    if len(head) == HEAD_BYTES:
        head = head.rpartition(b" ")[0]  # the last entry may be cut
    has_labelled_entries = False
    for line in head.splitlines():
        cells = line.partition(b"#")[0].split()
        is_labelled = bool(cells) and LABELS.fullmatch(cells[0]) is not None
        entries = cells[1:] if is_labelled else cells
        if not all(ENTRY.fullmatch(cell) for cell in entries):
            return False
        # A column of times, such as 12:30, has neither labels nor several entries.
        has_labelled_entries |= bool(entries) and len(cells) > 1
    return has_labelled_entries


def read_libsvm(path: Path, file: str, reading: ReadOptions) -> list[Variable]:
    from sklearn.datasets import load_svmlight_file

    require_memory(2 * path.stat().st_size, file, "Save it as a dense matrix in HDF5")
    found, label_sets = load_svmlight_file(str(path), zero_based=True, multilabel=True)
    first_index = int(found.indices.min(initial=1))
    shape = (found.shape[0], found.shape[1] - first_index)
    matrix = sparse.csr_array((found.data, found.indices - first_index, found.indptr), shape)
    features = Variable(file, "", matrix, columns=[], tabular=True, first_index=first_index)
    if not any(label_sets):
        return [features]
    return [features, Variable(file, "labels", _labels(label_sets), columns=[], tabular=True)]


def _labels(label_sets: list[tuple[float, ...]]) -> np.ndarray:
    if all(len(labels) == 1 for labels in label_sets):
        return np.array(label_sets).ravel()
    return np.array([";".join(map(str, labels)) for labels in label_sets], object)


def same_width(variables: list[Variable]) -> list[Variable]:
    firsts = [v.first_index for v in variables if v.first_index is not None]
    if not firsts:
        return variables
    first = min(firsts)
    ends = [v.first_index + v.shape[1] for v in variables if v.first_index is not None]
    return [widened(variable, first, max(ends) - first) for variable in variables]


def widened(variable: Variable, first: int, width: int) -> Variable:
    """With its columns counted from ``first``, and empty ones up to ``width``."""
    if variable.first_index is None:
        return variable
    matrix = variable.values
    columns = matrix.indices + (variable.first_index - first)
    values = sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], width))
    return replace(variable, values=values, first_index=first)
