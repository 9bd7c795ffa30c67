"""A split's aligned variables as ``InputRows``, with its missing-modality masks and metadata."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import labels as label_sets
from dxm._data import metadata, texts
from dxm._data.groups import places_in_groups
from dxm._data.input_rows import InputRows, RemoteBlocks
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._data.row_numbers import is_every_row
from dxm._errors import InputError, warn
from dxm._io.label_values import read_labels, texts_of
from dxm._io.layouts.conventions import is_about_rows
from dxm._io.lazy_arrays import TextColumn
from dxm._io.names import file_stem, read_name, split_names
from dxm._io.pairing.alignment import Alignment
from dxm._io.plan import (
    METADATA,
    PAIR_INDEX,
    VIEW_MASK,
    FeaturePlan,
    choose_between,
    is_modality,
    kind_of,
)
from dxm._io.variable import Variable

COMPARED_ROWS = 1 << 14
#: By role, the field of ``InputRows`` that it fills.
COLUMNS = {"labels": "labels", "split": "splits", "group": "groups"}


def paired_rows(plan: FeaturePlan, split: str | None, alignment: Alignment) -> InputRows:
    rows = InputRows({}, Labels.none(alignment.many.length), _ids(alignment))
    rows.absent = absent_rows(alignment)
    planned = plan.part(split)
    rows.sources = {
        role: str(variable) for role, variable in planned.items() if kind_of(role) != METADATA
    }
    for role, variable in alignment.variables.items():
        if variable.flipped != planned[role].flipped and not variable.is_vector:
            rows.sources[role] += " (samples in columns)"
        if is_modality(role):
            order = alignment.order(role)
            moved = None if is_every_row(order, len(order)) else order
            rows.features[role] = partial(_read, variable, moved, rows.absent.get(role))
            if variable.shape[0] < len(rows):
                rows.sources[role] += f" ({variable.shape[0]} rows for {len(rows)} pairs)"
        elif role == VIEW_MASK:
            rows.sources[role] += f" (columns {', '.join(variable.columns or [])})"
        elif role in COLUMNS:
            setattr(rows, COLUMNS[role], _column(alignment, role))
    _compare_copies(rows, plan, split, alignment)
    if alignment.parents is not None:
        assert alignment.few is not None
        rows.dropped = alignment.few.length - len(np.unique(alignment.parents))
        _require_one_label_a_parent(rows, alignment, planned)
        if rows.groups is None:
            rows.groups = _parent_names(alignment, f"{split}-" if split else "")
    return rows


def _read(
    variable: Variable, order: np.ndarray | None, absent: np.ndarray | None, rows: np.ndarray
) -> Iterable[Matrix]:
    places = rows if order is None else order[rows]
    read = partial(variable.bare().blocks, places, None if absent is None else absent[rows])
    return [RemoteBlocks(read)] if variable.runner else read()


def _column(alignment: Alignment, role: str) -> Any:
    """The pairs' labels, splits or groups. A row without a group is a group by itself."""
    variable, order = alignment.variables[role], alignment.order(role)
    if kind_of(role) == "labels":
        return read_labels(variable)[order]
    names = texts_of(variable)
    if kind_of(role) == "split":
        return split_names(names, variable).take(order)
    is_missing = pc.is_in(names, texts.as_texts(["", "nan"]))
    return pc.if_else(is_missing, texts.positions(len(names), f"{variable}#"), names).take(order)


def _parent_names(alignment: Alignment, prefix: str) -> pa.Array:
    assert alignment.few is not None
    names = alignment.few.ids
    if names is None:
        names = texts.positions(alignment.few.length, prefix)
    return names.take(alignment.parents)


def _ids(alignment: Alignment) -> pa.Array | None:
    """Where only the images have ids, their captions are a.jpg#1, a.jpg#2, …."""
    parents = alignment.parents
    if alignment.many.ids is not None or parents is None:
        return alignment.many.ids
    if alignment.few is None or alignment.few.ids is None:
        return None
    numbers = places_in_groups(parents) + 1
    names = _parent_names(alignment, "")
    mark = pa.scalar("#", names.type)
    return pc.binary_join_element_wise(names, texts.as_texts(pa.array(numbers)), mark)


def _compare_copies(
    rows: InputRows, plan: FeaturePlan, split: str | None, alignment: Alignment
) -> None:
    """Require that variables of one role agree. Labels often come once for each medium."""
    for role in alignment.variables:
        kind = kind_of(role)
        if kind == role or kind not in COLUMNS:
            continue
        first, copy = getattr(rows, COLUMNS[kind]), _column(alignment, role)
        if kind == "labels":
            differs = _differing(first, copy)
        elif kind == "split":
            differs = pc.not_equal(first, copy)
        else:
            differs = texts.codes(first) != texts.codes(copy)
        places = np.flatnonzero(differs)
        if len(places):
            why = f", and they differ at row {places[0]} (from 0)"
            rivals = {t: found for t, found in plan.rivals().items() if t[1] == kind}
            raise choose_between({(split, kind): rivals[split, kind]} | rivals, why)


def _differing(one: Labels, other: Labels) -> np.ndarray:
    """Which rows have other labels. SciPy would compare them all at once in 40 bytes a row."""
    one, other = label_sets.align([one, other])
    spans = (slice(start, start + COMPARED_ROWS) for start in range(0, len(one), COMPARED_ROWS))
    return np.concatenate([(one.matrix[s] != other.matrix[s]).sum(axis=1) > 0 for s in spans])


def _require_one_label_a_parent(
    rows: InputRows, alignment: Alignment, planned: dict[str, Variable]
) -> None:
    """Where only the row counts paired the rows, a parent's children must share their label."""
    if PAIR_INDEX in planned or rows.labels.multilabel or alignment.parents is None:
        return
    _, firsts, inverse = np.unique(alignment.parents, return_index=True, return_inverse=True)
    matrix = rows.labels.matrix
    differing = np.flatnonzero((matrix != matrix[firsts[inverse]]).sum(axis=1))
    if len(differing):
        row = differing[0]
        raise InputError(
            f"The row counts differ, as if {len(firsts)} items had {len(rows)} rows between them. "
            f"But rows {firsts[inverse[row]]} and {row} (from 0) would be one item's, and "
            f"{planned['labels']} labels them differently. Give each row's item with "
            "--map pair-index=FILE:VARIABLE."
        )


def pair_up(variables: dict[str, Variable], samples: str | None) -> InputRows:
    """The rows of a release, whose variables' roles are known beforehand."""
    plan = FeaturePlan({(None, role): variable for role, variable in variables.items()})
    return paired_rows(plan, None, Alignment(plan, None, samples))


def absent_rows(alignment: Alignment) -> dict[str, np.ndarray]:
    """For the modalities that have gaps: the pairs that a mask marks, or whose row is NaN."""
    marked = {}
    if mask := alignment.variables.get(VIEW_MASK):
        present = mask.whole()[alignment.order(VIEW_MASK)]
        marked = dict(zip(mask.columns or [], ~present.T, strict=True))
    absent = {}
    for role, variable in alignment.variables.items():
        if not is_modality(role):
            continue
        order = alignment.order(role)
        lacking = marked.get(role, np.zeros(len(order), bool))
        unmarked = variable.nan_rows()[order] & ~lacking
        if unmarked.any():
            warn(
                f"{variable} is NaN throughout, or has no value, in {unmarked.sum()} of "
                f"{len(order)} rows. They are taken to lack {role}."
            )
        if lacking.any() or unmarked.any():
            absent[role] = lacking | unmarked
    return absent


def gather_metadata(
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

    stated = {role: v for role, v in alignment.variables.items() if kind_of(role) == METADATA}
    for role, variable in stated.items():
        if role != METADATA or variable.name or variable.metadata is None:
            if not variable.is_vector:
                raise InputError(f"{variable} has shape {variable.shape}, so it is no column.")
            name = role.partition(" ")[2] or variable.heading or read_name(variable).stem
            seen.discard((variable.file, name))
            add(variable.file, name, _cells(variable), alignment.order(role))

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
    listed = {variable.file for variable in used}
    used += [v for v in stated.values() if v.name or v.file not in listed]
    return (pa.table(columns) if columns else None), used


def _columns(variable: Variable, stem: str, is_taken: bool) -> dict[str, pa.Array]:
    if variable.columns and variable.is_numeric and (variable.is_vector or is_about_rows(variable)):
        values = variable.whole().reshape(variable.n_rows, -1)
        return {name: _array(values[:, c]) for c, name in enumerate(variable.columns)}
    is_unheaded = variable.tabular and is_taken and not variable.name
    if not variable.is_vector or is_unheaded or variable.values.dtype.kind not in "biufUSOT":
        return {}
    return {variable.heading or stem or variable.name: _cells(variable)}


def _cells(vector: Variable) -> pa.Array:
    if vector.metadata is not None and vector.heading in vector.metadata.column_names:
        return vector.metadata[vector.heading]
    if vector.is_numeric:
        return _array(vector.whole().ravel())
    has_types = isinstance(vector.values, TextColumn) and not vector.tabular
    cells = vector.values.cells if has_types else texts_of(vector)
    return metadata.typed(pa.table({"cells": cells}))["cells"]


def _array(numbers: np.ndarray) -> pa.Array:
    """MATLAB keeps a year as a double."""
    if numbers.dtype.kind == "f":
        numbers = numbers.astype(np.float64)
        return metadata.typed(pa.table({"numbers": numbers}))["numbers"]
    return pa.array(numbers.astype(numbers.dtype.newbyteorder("=")))
