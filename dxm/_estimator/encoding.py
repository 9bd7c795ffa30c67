"""From rows to vectors, by any method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dxm._data.matrices import as_matrix, dense
from dxm._errors import InputError
from dxm._estimator import flags, supports
from dxm._estimator.hooks import Embedding, MethodHooks
from dxm._estimator.parameters import name_of
from dxm._estimator.tags import has_tag, is_newer, running, scores_raw_rows
from dxm._runtime.rows import SMALLEST_BLOCK, Slice, as_rows, cut, ranges
from dxm._store.arrays import rows_per_chunk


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


def embed(method: MethodHooks, rows: Any, modality: str, target: str | None) -> Embedding:
    """The method's encoding, checked. Unless it ``takes_any_rows``, it gets dense blocks."""
    if has_tag(type(method), "takes_any_rows"):
        return _call_transform(method, rows, modality, target)
    parts = []
    for start, stop in ranges(rows.shape[0], largest_block(rows.shape[1])) or [(0, 0)]:
        block = np.array(dense(cut(rows, start, stop, modality).read()))  # it may be written to
        parts.append(_call_transform(method, block, modality, target))
    require_one_width(method, modality, *(part.vectors.shape[1] for part in parts))
    return joined(parts)


def _call_transform(method: MethodHooks, rows: Any, modality: str, target: str | None) -> Embedding:
    """Of ``transform`` and ``transform_with_flags``, the more derived class's is the method's."""
    cls = type(method)
    with running(method, "transform"):
        if is_newer(cls, "transform", than="transform_with_flags"):
            returned = Embedding(method.transform(rows, modality, target))
        else:
            returned = method.transform_with_flags(rows, modality, target)
    name = name_of(cls)
    if not isinstance(returned, Embedding):
        raise InputError(f"{name}.transform_with_flags must return a dxm.Embedding.")
    n_rows = rows.shape[0]
    vectors = checked_output(returned.vectors, n_rows, f"{name}.transform")
    has_fitting_flags = np.shape(returned.flags) in ((), (n_rows,))
    support_shape = (n_rows, supports.WIDTH)
    has_fitting_supports = returned.supports is None or np.shape(returned.supports) == support_shape
    if not (has_fitting_flags and has_fitting_supports):
        raise InputError(
            f"{name}.transform_with_flags must give a flag for each of {n_rows} rows or one for "
            f"all, and supports of shape {support_shape} or None."
        )
    return Embedding(vectors, np.full(n_rows, returned.flags, np.uint8), returned.supports)


def joined(parts: Sequence[Embedding]) -> Embedding:
    """Blocks of rows end to end. Each must have a flag for every row."""
    vectors = np.concatenate([part.vectors for part in parts])
    marks = np.concatenate([part.flags for part in parts])
    if all(part.supports is None for part in parts):
        return Embedding(vectors, marks)
    return Embedding(vectors, marks, np.concatenate([supports_of(part) for part in parts]))


def supports_of(embedding: Embedding) -> np.ndarray:
    """Zeros, if the method gave none."""
    if embedding.supports is None:
        return supports.empty(len(embedding.vectors))
    return embedding.supports


def transformed(method: MethodHooks, rows: Any, modality: str, target: str | None) -> np.ndarray:
    """The vectors of ``embed``, with a warning for any flags."""
    return with_warning(embed(method, rows, modality, target), modality).vectors


def with_warning(embedding: Embedding, modality: str) -> Embedding:
    """Warn of its flags, where no job counts them."""
    flags.warn_of(np.asarray(embedding.flags), f"{modality} codes")
    return embedding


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


def require_one_width(method: MethodHooks, modality: str, *widths: int) -> None:
    if len(set(widths)) > 1:
        raise InputError(
            f"{name_of(type(method))}.transform returned {min(widths)} columns for some "
            f"{modality} rows and {max(widths)} for others. A row's vector must not depend on "
            "the rows beside it."
        )


def embed_for_ranking(
    method: MethodHooks, rows: Any, modality: str, target: str | None = None
) -> Embedding:
    """Its vectors are what a gallery takes as its items or, with a ``target``, as its queries."""
    if not scores_raw_rows(type(method)):
        return embed(method, rows, modality, target)
    features = np.array(dense(cut(rows, 0, rows.shape[0], modality).read()), np.float64)
    return Embedding(features, np.zeros(len(features), np.uint8))


def vectors_for_ranking(
    method: MethodHooks, rows: Any, modality: str, target: str | None = None
) -> np.ndarray:
    """The vectors of ``embed_for_ranking``, with a warning for any flags."""
    return with_warning(embed_for_ranking(method, rows, modality, target), modality).vectors


def encode_block(method: MethodHooks, rows: Slice, modality: str, target: str | None) -> Embedding:
    """A job's block, with each row's flags."""
    return embed_for_ranking(method, rows.read(), modality, target)
