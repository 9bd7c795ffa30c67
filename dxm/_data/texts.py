"""Columns of text. Arrow holds them in a fraction of the memory that Python's strings take."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Texts: TypeAlias = Sequence[str] | np.ndarray | pa.Array | pa.ChunkedArray


def as_texts(values: Texts) -> pa.Array:
    if isinstance(values, pa.ChunkedArray):
        return values.cast(pa.large_string()).combine_chunks()
    if isinstance(values, pa.Array):
        return values.cast(pa.large_string())
    return pa.array(values, pa.large_string())


def prefixed(prefix: str, texts: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(texts, 0, 0, prefix)


def positions(n_rows: int, prefix: str = "") -> pa.Array:
    """The texts 0, 1, 2, … after a prefix."""
    return prefixed(prefix, as_texts(pa.array(np.arange(n_rows))))


def codes(texts: Texts) -> np.ndarray:
    """A number for each distinct text, counted in the order in which they first occur."""
    return as_texts(texts).dictionary_encode().indices.to_numpy().astype(np.int64)


def commonest(texts: pa.Array) -> tuple[str, int]:
    counted = texts.value_counts()
    place = int(counted.field("counts").to_numpy().argmax())
    return counted[place]["values"].as_py(), counted[place]["counts"].as_py()
