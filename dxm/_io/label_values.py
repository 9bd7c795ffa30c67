"""Labels and ids, from the variable that holds them."""

import re
from collections import defaultdict
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data.labels import NUMBER, Labels, as_labels
from dxm._errors import InputError, warn
from dxm._io.variable import MOST_CLASSES, Variable

SEPARATORS = re.compile(r"[;|]")
LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+)""")
GAPS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}


def strings(variable: Variable) -> list[str]:
    """A vector as text, with 3.0 as "3"."""
    if not variable.is_vector:
        raise InputError(f"{variable} must be a vector, but its shape is {variable.shape}.")
    return [as_text(value) for value in variable.whole().ravel().tolist()]


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def _names(cell: str) -> list[str]:
    if cell.startswith("[") and cell.endswith("]"):
        return ["".join(found) for found in LISTED.findall(cell[1:-1])]
    return [name for part in SEPARATORS.split(cell) if (name := part.strip())]


def labels_from_text(cells: list[str], place: object) -> Labels:
    """A cell holds no label, one, or several: between semicolons or bars, or as a printed list."""
    if gaps := sum(cell in GAPS for cell in cells):
        warn(f"{place} marks {gaps} labels as missing. Those rows are unlabelled.")
    sets = [[] if cell in GAPS else _names(cell) for cell in cells]
    sets = [[re.sub(r"^(-?\d+)[.,]0+$", r"\1", name) for name in names] for names in sets]
    labels = Labels.from_sets(sets)
    if len(labels.classes) > MOST_CLASSES:
        raise InputError(
            f"{place} has {len(labels.classes):,} classes; dxm takes up to {MOST_CLASSES:,}."
        )
    spellings = defaultdict(list)
    for name in labels.classes:
        spellings[name.casefold()].append(name)
    if alike := next((names for names in spellings.values() if len(names) > 1), None):
        warn(f"{place} has classes that differ only in case, such as {' and '.join(alike)}.")
    return labels


def read_labels(variable: Variable) -> Labels:
    """From a variable whose rows are samples."""
    variable.check_usable()
    if variable.is_vector:
        cells = strings(variable)
        if variable.is_numeric:
            stray = (i for i, cell in enumerate(cells) if "." in cell or not NUMBER.fullmatch(cell))
            if variable.values.dtype != bool and (row := next(stray, None)) is not None:
                raise InputError(
                    f"{variable} holds {cells[row].replace('nan', 'NaN')} at row {row} (from 0), "
                    "but a label is a whole number or a name."
                )
        return labels_from_text(cells, variable)
    if sparse.issparse(variable.values):
        matrix = variable.values.T if variable.flipped else variable.values
    else:
        matrix = variable.whole()
        if variable.is_numeric and (np.abs(matrix) == 1).all():
            matrix = matrix > 0  # multi-label sets often mark absence with -1
    labels = as_labels(matrix, str(variable))
    names = variable.columns or [str(column) for column in labels.classes]
    if len(set(names)) < len(names):
        raise InputError(f"{variable} names a class twice in its header.")
    return Labels(names, labels.matrix)
