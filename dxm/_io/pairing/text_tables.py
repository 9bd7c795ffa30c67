"""What a table of text leaves open, and the other files settle."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.texts import as_texts
from dxm._errors import InputError, warn
from dxm._io.label_values import as_text
from dxm._io.plan import is_modality
from dxm._io.variable import Variable


def _is_headerless(variable: Variable) -> bool:
    return variable.tabular and not variable.is_oriented


def with_numeric_ids(variables: dict[str, Variable]) -> dict[str, Variable]:
    """The first column holds ids if the labels' file has the same ones."""
    firsts = {}
    for role, variable in variables.items():
        if _is_headerless(variable) and variable.is_numeric and len(variable.shape) == 2:
            numbers = _distinct_first_column(variable)
            if numbers is not None:
                firsts[role] = numbers
    labels = variables.get("labels")
    known = labels and labels.ids
    if labels and "labels" in firsts and labels.shape[1] > 1:
        known = firsts["labels"]

    settled = dict(variables)
    for role, ids in firsts.items():
        variable = variables[role]
        is_known = known is not None and pc.all(pc.is_in(ids, known)).as_py()
        if is_known and variable.shape[1] > 1:
            settled[role] = replace(variable.picked(np.arange(len(ids)), first_column=1), ids=ids)
        elif is_modality(role) and (variable.head()[:, 1:] % 1).any():
            remedy = "If it holds ids, head it id."
            # As a feature, a row's number gives away its pair, and its class in sorted data.
            if (np.diff(np.sort(ids.cast(pa.int64()).to_numpy())) == 1).all():
                raise InputError(
                    f"The first column of {variable} seems to number its rows. Give the table a "
                    f"header, to say what it is. {remedy}"
                )
            warn(f"The first column of {variable} is read as a feature. {remedy}")
    return settled


def _distinct_first_column(variable: Variable) -> pa.Array | None:
    start = variable.head()[:, 0]
    if len(start) <= 2 or (start % 1).any() or len(np.unique(start)) < len(start):
        return None
    if variable.nan_rows().any():
        return None
    blocks = variable.blocks(np.arange(variable.shape[0]))
    column = np.concatenate([block[:, 0].copy() for block in blocks])
    if (column % 1).any() or len(np.unique(column)) < len(column):
        return None
    return as_texts(pa.array(column.astype(np.int64)))


def without_numbered_headers(variables: dict[str, Variable]) -> dict[str, Variable]:
    """pandas heads unnamed columns 0, 1, …. Over whole numbers, only the row count shows that."""
    suspects = {role: v for role, v in variables.items() if _is_headerless(v) and _counts_up(v)}
    lengths = {v.shape[0] for role, v in variables.items() if role not in suspects}
    settled = dict(variables)
    for role, variable in suspects.items():
        if not lengths and variable.size > 2 * variable.shape[0]:
            raise InputError(
                f"The first row of {variable}, 0, 1, 2, …, could be a header or a sample. Remove "
                "it, or put names above the columns."
            )
        if lengths == {variable.shape[0] - 1}:
            settled[role] = variable.picked(np.arange(1, variable.shape[0]))
    return settled


def _counts_up(variable: Variable) -> bool:
    cells = [as_text(cell) for cell in variable.head(1).ravel().tolist()]
    return cells == [str(column) for column in range(len(cells))]


def with_skipped_rows(variables: dict[str, Variable]) -> dict[str, Variable]:
    """A row of empty cells lacks its modality, if the lengths agree once it is counted.

    pandas writes a row of NaN so, but a spreadsheet's blank row looks the same.
    """
    skipped = {
        role: variable.skipped_rows if is_modality(role) and variable.ids is None else ()
        for role, variable in variables.items()
    }
    lengths = {variable.n_rows + len(skipped[role]) for role, variable in variables.items()}
    if len(lengths) > 1 or len(set(skipped.values())) == 1:
        return variables
    settled = dict(variables)
    for role in filter(skipped.get, skipped):
        is_held = ~np.isin(np.arange(max(lengths)), skipped[role])
        settled[role] = variables[role].spread(is_held, gap=np.nan)
    return settled
