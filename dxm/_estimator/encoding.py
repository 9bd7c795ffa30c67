"""From rows to vectors, by any method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dxm._data.matrices import as_matrix, dense
from dxm._errors import InputError
from dxm._estimator import flags
from dxm._estimator.parameters import name_of
from dxm._estimator.traits import rests_on_method_alone, running, scores_raw_rows
from dxm._runtime.rows import SMALLEST_BLOCK, Slice, as_rows, cut, ranges
from dxm._store.arrays import rows_per_chunk
from dxm._user_code.classes import overrides

if TYPE_CHECKING:
    from dxm.base import Method


class Embedding(NamedTuple):
    vectors: np.ndarray
    flags: np.ndarray | int = 0


def matching_rows(
    widths: Mapping[str, int], rows: Any, modality: str, target: str | None = None
) -> Any:
    """The rows, if they suit a model that was fitted on modalities of these widths."""
    for name in [modality] if target is None else [modality, target]:
        if name not in widths:
            raise InputError(f"The model has no modality {name!r}. It has: {', '.join(widths)}.")
    rows = as_rows(rows, modality)
    if rows.shape[1] != widths[modality]:
        raise InputError(
            f"These {modality} rows have {rows.shape[1]} features, but the model was fitted "
            f"on {widths[modality]}."
        )
    return rows


def largest_block(width: int) -> int:
    return max(rows_per_chunk(width), SMALLEST_BLOCK)


def transformed(method: "Method", rows: Any, modality: str, target: str | None) -> np.ndarray:
    """``method.transform``. A user's gets dense blocks that it may write to, and is checked."""
    if not overrides(type(method), "transform") and not rests_on_method_alone(type(method)):
        with running(method, "transform"):
            return method.transform(rows, modality, target)
    parts = []
    for start, stop in ranges(rows.shape[0], largest_block(rows.shape[1])) or [(0, 0)]:
        block = np.array(dense(cut(rows, start, stop, modality).read()))
        with running(method, "transform"):
            vectors = method.transform(block, modality, target)
        parts.append(checked_output(vectors, len(block), f"{name_of(type(method))}.transform"))
    require_one_width(method, modality, *(part.shape[1] for part in parts))
    return np.concatenate(parts)


def checked_output(values: Any, n_rows: int, function: str) -> np.ndarray:
    """What a user's function returned, as finite float64 rows."""
    if values is None:
        raise InputError(f"{function} returned None, but it must return a matrix.")
    try:
        matrix = dense(as_matrix(values, f"What {function} returned"))
    except InputError as error:
        cause = str(error).partition(". ")[0].rstrip(".")  # the remedies are for users' files
        raise InputError(f"{cause}.") from None
    if len(matrix) != n_rows:
        raise InputError(f"{function} was given {n_rows} rows, but it returned {len(matrix)}.")
    return np.ascontiguousarray(matrix, np.float64)


def require_one_width(method: "Method", modality: str, *widths: int) -> None:
    if len(set(widths)) > 1:
        raise InputError(
            f"{name_of(type(method))}.transform returned {min(widths)} columns for some "
            f"{modality} rows and {max(widths)} for others. A row's vector must not depend on "
            "the rows beside it."
        )


def vectors_for_ranking(
    method: "Method", rows: Any, modality: str, target: str | None = None
) -> np.ndarray:
    """What a ``InMemoryGallery`` takes as its items or, with a ``target``, as its queries."""
    if scores_raw_rows(type(method)):
        return np.array(dense(cut(rows, 0, rows.shape[0], modality).read()), np.float64)
    return transformed(method, rows, modality, target)


def encode_block(method: "Method", rows: Slice, modality: str, target: str | None) -> Embedding:
    """A job's block, with each row's flags."""
    matrix = rows.read()
    with flags.collecting(matrix.shape[0]) as marks:
        vectors = vectors_for_ranking(method, matrix, modality, target)
    return Embedding(vectors, marks)
