"""The other columns of tables, and spare vectors, as each pair's metadata."""

import numpy as np
import pyarrow as pa

from dxm._data import metadata
from dxm._io.label_values import texts_of
from dxm._io.layouts.conventions import is_about_rows
from dxm._io.names import file_stem
from dxm._io.pairing.alignment import Alignment
from dxm._io.plan import FeaturePlan
from dxm._io.variable import Variable


def gather(
    plan: FeaturePlan, split: str | None, alignment: Alignment
) -> tuple[pa.Table | None, list[Variable]]:
    """The metadata, and the spare variables that went into it."""
    with_role = {(v.file, v.heading or v.name) for v in plan.part(split).values()}
    files = {file for file, _ in with_role}
    columns: dict[str, pa.ChunkedArray] = {}
    seen: set[tuple[str, str]] = set(with_role)
    used = []

    def add(file: str, name: str, values: pa.Array | pa.ChunkedArray, order: np.ndarray) -> None:
        if (file, name) in seen:
            return
        seen.add((file, name))
        chunks = values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])
        column = chunks.take(order)
        if name in columns and not columns[name].equals(column):
            name = f"{file_stem(file).strip('_-*')}_{name}"
        columns[name] = column

    spares = plan.spares_of(split)
    tables = {variable.file: variable for variable in alignment.variables.values()}
    for variable in [*alignment.variables.values(), *spares]:
        if variable.unusable or not variable.shape:
            continue
        # A table's columns lie as the variable that was taken from it does.
        beside = tables.get(variable.file, variable) if variable.tabular else variable
        order = alignment.order_of(beside)
        if order is None or beside.n_rows != variable.n_rows:
            continue
        if variable.metadata is not None and variable.metadata.num_rows == variable.n_rows:
            for name in variable.metadata.column_names:
                add(variable.file, name, variable.metadata[name], order)
        if variable in spares:
            found = _columns(variable, spares[variable].stem, is_taken=variable.file in files)
            for name, values in found.items():
                add(variable.file, name, values, order)
            if found:
                used.append(variable)

    # A column called query_text seems to be the test split's, but came with its table.
    used += [v for v in plan.spares if v not in used and (v.file, v.heading) in seen - with_role]
    return (pa.table(columns) if columns else None), used


def _columns(variable: Variable, stem: str, is_taken: bool) -> dict[str, pa.Array]:
    if variable.columns and variable.is_numeric and (variable.is_vector or is_about_rows(variable)):
        values = variable.whole().reshape(variable.n_rows, -1)
        return {name: _array(values[:, c]) for c, name in enumerate(variable.columns)}
    is_unheaded = variable.tabular and is_taken and not variable.name
    if not variable.is_vector or is_unheaded or variable.values.dtype.kind not in "biufUSOT":
        return {}
    name = variable.heading or stem or variable.name
    if variable.metadata is not None and name in variable.metadata.column_names:
        return {name: variable.metadata[name]}
    if variable.is_numeric:
        return {name: _array(variable.whole().ravel())}
    return {name: metadata.typed(pa.table({name: texts_of(variable)}))[name]}


def _array(numbers: np.ndarray) -> pa.Array:
    """MATLAB keeps a year as a double."""
    if numbers.dtype.kind == "f":
        numbers = numbers.astype(np.float64)
        return metadata.typed(pa.table({"numbers": numbers}))["numbers"]
    return pa.array(numbers.astype(numbers.dtype.newbyteorder("=")))
