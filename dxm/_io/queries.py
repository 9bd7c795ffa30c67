"""Queries given as features."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from dxm._data import texts
from dxm._data.matrices import Matrix, as_features, stack
from dxm._errors import InputError
from dxm._io.addresses import pick
from dxm._io.formats.by_suffix import read_file
from dxm._io.formats.libsvm import widened
from dxm._io.formats.limits import require_memory
from dxm._io.variable import ReadOptions, require_rows_held


def read_queries(queries: Any, modality: str, width: int) -> Iterator[tuple[list[str], Matrix]]:
    """Names and features, from a matrix or from each of some ``FILE[:VARIABLE]``."""
    if isinstance(queries, str | os.PathLike):
        queries = [queries]
    if isinstance(queries, list | tuple) and all(isinstance(q, str | os.PathLike) for q in queries):
        for address in queries:
            yield _from_file(address, modality, width, len(queries) > 1)
    elif queries is not None:
        matrix = as_features(queries, "queries")
        yield [str(row) for row in range(matrix.shape[0])], matrix


def _from_file(address: Any, modality: str, width: int, qualify: bool) -> tuple[list[str], Matrix]:
    reading = ReadOptions()
    with reading.resources:
        variable = pick(address, modality, lambda path: read_file(path, reading))
        variable.check_usable()
        if len(variable.shape) == 1:
            variable = replace(variable, values=variable.whole()[None], flipped=False)
        if not variable.is_numeric or len(variable.shape) != 2 or 0 in variable.shape:
            raise InputError(f"{variable} is not a matrix of numbers with a query in each row.")
        if variable.shape == (width, 1) and variable.ids is None:
            variable = variable.transposed()
        if variable.first_index is not None and variable.shape[1] < width:
            variable = widened(variable, variable.first_index, width)
        if variable.shape[1] != width:
            raise InputError(
                f"{variable} has {variable.shape[1]} features in a row, but {modality} has {width}."
            )
        require_rows_held([variable])
        require_memory(8 * variable.n_held, variable, "Search with a part of it at a time")
        rows = np.arange(variable.shape[0])
        names = variable.ids or texts.positions(len(rows), f"{variable}#" if qualify else "")
        return names.to_pylist(), stack(list(variable.blocks(rows)))
