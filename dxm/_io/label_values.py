"""Labels and ids, from the variable that holds them."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dxm._data.labels import NUMBER, Labels, as_labels
from dxm._data.texts import Texts, as_texts, trimmed
from dxm._errors import InputError, warn
from dxm._io.formats.limits import MOST_CLASSES
from dxm._io.formats.packing import Unpacked
from dxm._io.formats.text_cells import cell_texts
from dxm._io.lazy_arrays import TextColumn
from dxm._io.variable import Variable

SEPARATORS = re.compile(r"[;|]")
LISTED = re.compile(r"""'([^']*)'|"([^"]*)"|([^,\s]+)""")
GAPS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL"}
BLOCK_VALUES = 1 << 20


def texts_of(variable: Variable) -> pa.Array:
    """A vector as text without outer spaces, with 3.0 as "3"."""
    return trimmed(_cells(variable))


def _cells(variable: Variable) -> pa.Array:
    if not variable.is_vector:
        raise InputError(f"{variable} must be a vector, but its shape is {variable.shape}.")
    if isinstance(variable.values, TextColumn):
        return cell_texts(variable.values.cells)
    values = variable.whole().ravel()
    if variable.is_numeric:
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        return cell_texts(pa.chunked_array([native]))
    return as_texts([v if isinstance(v, str) else as_text(v) for v in values.tolist()])


def as_text(value: Any) -> str:
    if isinstance(value, bytes):
        value = value.decode()
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return "" if value is None else str(value).strip()


def _names(cell: str) -> list[str]:
    cell = cell.strip()
    if cell in GAPS:
        return []
    if cell.startswith("[") and cell.endswith("]"):
        names = ["".join(found) for found in LISTED.findall(cell[1:-1])]
    else:
        names = SEPARATORS.split(cell)
    return [re.sub(r"^(-?\d+)[.,]0+$", r"\1", name.strip()) for name in names]


def labels_from_text(cells: Texts, place: object) -> Labels:
    """A cell holds no label, one, or several: between semicolons or bars, or as a printed list."""
    encoded = as_texts(cells).dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary.fill_null("").to_pylist()
    codes = encoded.indices.to_numpy()
    is_gap = np.array([cell.strip() in GAPS for cell in distinct], bool)
    if gaps := is_gap[codes].sum():
        warn(f"{place} marks {gaps} labels as missing. Those rows are unlabelled.")
    labels = Labels.from_sets([_names(cell) for cell in distinct])
    check_class_count(len(labels.classes), place)
    _warn_of_spellings(labels.classes, place)
    warn_of_outer_spaces(distinct, place)
    return labels[codes]


def warn_of_outer_spaces(distinct: Iterable[str], place: object) -> None:
    words = [cell for cell in distinct if cell.strip() and not NUMBER.fullmatch(cell.strip())]
    if alike := _alike(words, str.strip):
        warn(
            f"{place} has labels that differ only in outer spaces, such as {alike[0]!r} and "
            f"{alike[1]!r}. They are read as one class."
        )


def check_class_count(n_classes: int, place: object) -> None:
    if n_classes > MOST_CLASSES:
        raise InputError(f"{place} has {n_classes:,} classes; dxm takes up to {MOST_CLASSES:,}.")


def _warn_of_spellings(classes: list[str], place: object) -> None:
    def spelling(name: str) -> str:
        return unicodedata.normalize("NFKC", name).casefold().removesuffix(".")

    if alike := _alike(classes, str.casefold):
        warn(f"{place} has classes that differ only in case, such as {' and '.join(alike)}.")
    elif alike := _alike(classes, spelling):
        warn(f"{place} has classes that are spelt nearly alike, such as {' and '.join(alike)}.")


def _alike(names: Iterable[str], key: Callable[[str], str]) -> tuple[str, str] | None:
    first: dict[str, str] = {}
    for name in names:
        if first.setdefault(key(name), name) != name:
            return first[key(name)], name
    return None


def read_labels(variable: Variable) -> Labels:
    """From a variable whose rows are samples."""
    if not variable.is_vector:
        return _from_matrix(variable)
    variable.check_usable()
    cells = _cells(variable)
    if variable.is_numeric and variable.values.dtype != bool:
        if isinstance(variable.values, Unpacked):  # whose file marks the gaps as such
            cells = pc.replace_substring(cells, "nan", "")
        row = pc.index(pc.match_substring_regex(cells, r"^(-?\d+)?$"), False).as_py()
        if row >= 0:
            raise InputError(
                f"{variable} holds {cells[row].as_py().replace('nan', 'NaN')} at row {row} "
                "(from 0), but a label is a whole number or a name."
            )
    return labels_from_text(cells, variable)


def _from_matrix(variable: Variable) -> Labels:
    check_class_count(variable.shape[1], variable)
    variable.check_usable()
    if sparse.issparse(variable.values):
        matrix = variable.by_rows().values
    elif variable.is_numeric and len(variable.shape) == 2:
        matrix = _sparse_marks(variable)
    else:
        matrix = variable.whole()
    labels = as_labels(matrix, str(variable))
    if not variable.columns:
        return Labels([str(column) for column in labels.classes], labels.matrix)
    return _under_header(labels, variable)


def _sparse_marks(variable: Variable) -> sparse.csr_array:
    """A multi-hot matrix as a sparse one, made a block at a time to keep memory low."""
    values = variable.values
    step = BLOCK_VALUES // max(values.shape[1], 1) + 1

    def blocks() -> Iterable[np.ndarray]:
        for start in range(0, max(values.shape[0], 1), step):
            yield np.asarray(values[start : start + step], np.float64)

    # Multi-label sets often mark absence with -1.
    is_signed = all((np.abs(block) == 1).all() for block in blocks())
    parts = [sparse.csr_array(block > 0 if is_signed else block) for block in blocks()]
    matrix = sparse.vstack(parts, format="csr")
    return matrix.T if variable.flipped else matrix


def _under_header(labels: Labels, variable: Variable) -> Labels:
    """Headings that differ only in Unicode normal form are one class."""
    headings = variable.columns or []
    given = set(headings)
    renamed = (re.fullmatch(r"(.*\D)\.1", heading) for heading in headings)
    if len(given) < len(headings) or any(found[1] in given for found in renamed if found):
        raise InputError(f"{variable} names a class twice in its header.")
    names = [unicodedata.normalize("NFC", heading) for heading in headings]
    classes = list(dict.fromkeys(names))
    _warn_of_spellings(classes, variable)
    return Labels(names, labels.matrix).under(classes)
