"""From raw items to features, by any encoder. What the encoder returns is checked."""

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from scipy import sparse

from dxm._data.image_addresses import ImageAddress
from dxm._data.matrices import Matrix, as_matrix, dense, stack
from dxm._encoders.images import open_image, thumbnail
from dxm._errors import InputError
from dxm._estimator.parameters import name_of
from dxm._estimator.tags import running
from dxm._runtime.rows import ranges
from dxm.base import Encoder

MODALITIES = ("image", "text")


class LazyImages(Sequence[Image.Image]):
    """Images that are opened one at a time, since a thousand of them take gigabytes."""

    def __init__(self, addresses: Sequence[ImageAddress], true_colours: bool) -> None:
        self._addresses = addresses
        self._true_colours = true_colours

    def __len__(self) -> int:
        return len(self._addresses)

    def __getitem__(self, row: Any) -> Any:
        return open_image(self._addresses[row], self._true_colours)


def opened(modality: str, raw: Sequence[ImageAddress], true_colours: bool = True) -> Sequence[Any]:
    return LazyImages(raw, true_colours) if modality == "image" else raw


def copies(items: Sequence[Any]) -> list[Any]:
    """Items that a user's code may write to."""
    return [item if isinstance(item, str) else item.copy() for item in items]


def preview(item: str | Image.Image) -> str:
    """A text is kept whole, since its words can be searched."""
    return item if isinstance(item, str) else thumbnail(item)


_brief = reprlib.Repr()
_brief.maxstring = 120


def transformed(encoder: Encoder, items: Sequence[Any], names: Sequence[str] = ()) -> Matrix:
    """``encoder.transform``. A message calls the items by their ``names``, if it has them."""
    function = f"{name_of(type(encoder))}.transform"
    with running(encoder, "transform"):
        returned = encoder.transform(copies(items))
        matrix = _as_rows(returned, len(items), function)
    _require_finite(matrix, names, function)
    return as_matrix(matrix, f"What {function} returned")


def in_batches(encoder: Encoder, items: Sequence[Any], size: int) -> Matrix:
    batches = [transformed(encoder, items[start:stop]) for start, stop in ranges(len(items), size)]
    return stack([laid_out_like(batches[0], batch, encoder) for batch in batches])


def laid_out_like(example: Matrix, features: Matrix, encoder: Encoder) -> Matrix:
    """All of a data set's rows have one width, and are either sparse or dense."""
    _require_one_width({example.shape[1], features.shape[1]}, f"{name_of(type(encoder))}.transform")
    return sparse.csr_array(features) if sparse.issparse(example) else dense(features)


def _as_rows(returned: Any, n_items: int, function: str) -> Matrix:
    if returned is None:
        raise InputError(f"{function} returned None, but it must return a row for each item.")
    if isinstance(returned, list | tuple):
        _require_one_width({np.size(row) for row in returned}, function)
    matrix: Matrix = returned if sparse.issparse(returned) else np.asarray(returned)
    if matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{function} must return an array of real numbers or one sparse matrix, but it "
            f"returned {reprlib.repr(returned)}."
        )
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise InputError(
            f"{function} must return a matrix with a row for each item, but for {n_items} items "
            f"it returned the shape {matrix.shape}."
        )
    if matrix.shape[0] != n_items:
        raise InputError(
            f"{function} was given {n_items} items, but it returned {matrix.shape[0]} rows."
        )
    return matrix.copy()  # the encoder may fill the same array again


def _require_one_width(widths: set[int], function: str) -> None:
    if len(widths) > 1:
        raise InputError(
            f"{function} returned {min(widths)} features for some items and {max(widths)} for "
            "others. Every item needs the same number: fix it by a parameter, or learn it in fit."
        )


def _require_finite(matrix: Matrix, names: Sequence[str], function: str) -> None:
    cells = sparse.coo_array(matrix.astype(np.float64))
    bad = np.flatnonzero(~np.isfinite(cells.data))
    if not len(bad):
        return
    value = "NaN" if np.isnan(cells.data[bad[0]]) else "infinity"
    item = _brief.repr(names[cells.row[bad[0]]]) if names else "an item"
    raise InputError(f"{function} returned {value} for {item}. Every feature must be finite.")
