"""A column of texts as a variable's values."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import metadata
from dxm._data.texts import as_texts


class TextColumn:
    """It is indexed like a vector of Python strings, but makes none until then."""

    dtype = np.dtype(object)
    ndim = 1

    def __init__(self, cells: pa.ChunkedArray) -> None:
        self.cells = cells
        self.shape = (len(cells),)

    def __len__(self) -> int:
        return len(self.cells)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Any:
        encoded = self.texts().dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False)
        return distinct[encoded.indices.to_numpy()[key]]

    def texts(self) -> pa.Array:
        return cell_texts(self.cells)


def cell_texts(cells: pa.ChunkedArray) -> pa.Array:
    """With 3.0 as "3", a missing cell as "", and semicolons between a list's members."""
    kind = cells.type
    if is_list(kind) and not pa.types.is_nested(kind.value_type):
        lists = cells.combine_chunks().cast(pa.large_list(kind.value_type))
        members = cell_texts(pa.chunked_array([lists.values]))
        lists = pa.LargeListArray.from_arrays(lists.offsets, members)
        texts = pc.binary_join(lists, pa.scalar(";", pa.large_string()))
    elif pa.types.is_boolean(kind):
        texts = pc.if_else(cells, "True", "False")
    elif pa.types.is_floating(kind):
        numbers = cells.cast(pa.float64())
        is_whole = pc.and_(pc.equal(pc.round(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
        whole = numbers.cast(pa.int64(), safe=False)
        texts = pc.if_else(is_whole, whole.cast(pa.string()), numbers.cast(pa.string()))
    else:
        texts = metadata.normalised(pa.table({"cells": cells}))["cells"]
    texts = as_texts(texts)
    return texts.fill_null("") if texts.null_count else texts


def is_list(kind: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(kind) for test in tests)
