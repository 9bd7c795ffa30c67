"""Columns of text. Arrow holds them in a fraction of the memory that Python's strings take."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.row_numbers import repeated_keys

SLICE_ROWS = 1 << 13


@dataclass(frozen=True)
class LazyTexts:
    """The texts of some rows, which are made when they are needed."""

    make: Callable[[np.ndarray], pa.Array]
    rows: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, part: slice) -> pa.Array:
        return self.make(self.rows[part])


Texts: TypeAlias = Sequence[str] | np.ndarray | pa.Array | pa.ChunkedArray | LazyTexts


def as_texts(values: Texts) -> pa.Array:
    if isinstance(values, LazyTexts):
        return values[:]
    if isinstance(values, pa.ChunkedArray):
        values = values.cast(pa.large_string())
        return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.Array):
        return values.cast(pa.large_string())
    return pa.array(values, pa.large_string())


def as_list(texts: Texts | None) -> list[str]:
    return [] if texts is None else as_texts(texts).to_pylist()


def take(texts: Texts, rows: np.ndarray) -> Texts:
    if isinstance(texts, LazyTexts):
        return LazyTexts(texts.make, texts.rows[rows])
    return as_texts(texts).take(rows)


def slices(texts: Texts) -> Iterator[pa.Array]:
    for start in range(0, len(texts), SLICE_ROWS):
        yield as_texts(texts[start : start + SLICE_ROWS])


def trimmed(texts: pa.Array) -> pa.Array:
    """Without outer spaces. Most columns have none, and are not copied."""
    if all(pc.utf8_trim_whitespace(part).equals(part) for part in slices(texts)):
        return texts
    return pc.utf8_trim_whitespace(texts)


def prefixed(prefix: str, texts: pa.Array) -> pa.Array:
    return pc.binary_replace_slice(texts, 0, 0, prefix)


def positions(n_rows: int, prefix: str = "") -> pa.Array:
    """The texts 0, 1, 2, … after a prefix."""
    return of_numbers(np.arange(n_rows), prefix)


def of_numbers(numbers: np.ndarray, prefix: str = "") -> pa.Array:
    return prefixed(prefix, as_texts(pa.array(numbers)))


def codes(texts: Texts) -> np.ndarray:
    """A number for each distinct text, counted in the order in which they first occur."""
    return as_texts(texts).dictionary_encode().indices.to_numpy().astype(np.int64)


def n_distinct(texts: Texts) -> int:
    """Arrow counts with a table of 100 bytes a text. Hashes take 8, and settle it if all differ."""
    hashes = np.empty(len(texts), np.int64)
    start = 0
    for part in slices(texts):
        hashes[start : start + len(part)] = list(map(hash, part.to_numpy(zero_copy_only=False)))
        start += len(part)
    if not len(repeated_keys(hashes)):
        return len(texts)
    return len(as_texts(texts).unique())


def has_repeats(texts: Texts) -> bool:
    return n_distinct(texts) < len(texts)


def commonest(texts: pa.Array) -> tuple[str, int]:
    counted = texts.value_counts()
    place = int(counted.field("counts").to_numpy().argmax())
    return counted[place]["values"].as_py(), counted[place]["counts"].as_py()


def spellings(name: str) -> list[str]:
    """As it is, and with its accents as a keyboard and as a Mac's disk write them."""
    forms = [unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]
    return list(dict.fromkeys([name, *forms]))
