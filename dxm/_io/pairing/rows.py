"""A split's paired rows, once its variables are lined up."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import labels as label_sets
from dxm._data import texts
from dxm._data.input_rows import InputRows
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._data.row_numbers import is_every_row
from dxm._errors import InputError
from dxm._io.label_values import read_labels, texts_of
from dxm._io.pairing.absences import absent_rows
from dxm._io.pairing.alignment import Alignment
from dxm._io.plan import PAIR_INDEX, VIEW_MASK, FeaturePlan, choose_between, is_modality, kind_of
from dxm._io.split_names import split_names
from dxm._io.variable import Variable

COMPARED_ROWS = 1 << 14


def paired_rows(plan: FeaturePlan, split: str | None, alignment: Alignment) -> InputRows:
    rows = InputRows({}, Labels.none(alignment.many.length), _ids(alignment))
    rows.absent = absent_rows(alignment)
    planned = plan.part(split)
    rows.sources = {role: str(variable) for role, variable in planned.items()}
    for role, variable in alignment.variables.items():
        order = alignment.order_of(variable)
        assert order is not None
        if variable.flipped != planned[role].flipped and not variable.is_vector:
            rows.sources[role] += " (samples in columns)"
        if is_modality(role):
            moved = None if is_every_row(order, len(order)) else order
            rows.features[role] = partial(_read, variable, moved, rows.absent.get(role))
            if variable.shape[0] < len(rows):
                rows.sources[role] += f" ({variable.shape[0]} rows for {len(rows)} pairs)"
        elif role == VIEW_MASK:
            rows.sources[role] += f" (columns {', '.join(variable.columns or [])})"
        elif role == "labels":
            rows.labels = read_labels(variable)[order]
        elif role == "split":
            rows.splits = split_names(texts_of(variable), variable).take(order)
        elif role == "group":
            rows.groups = _groups(variable).take(order)
    _compare_copies(rows, plan, split, alignment)
    if alignment.owners is not None:
        assert alignment.few is not None
        rows.dropped = alignment.few.length - len(np.unique(alignment.owners))
        _require_one_label_an_owner(rows, alignment, planned)
        if rows.groups is None:
            rows.groups = _owner_names(alignment, f"{split}-" if split else "")
    return rows


def _read(
    variable: Variable, order: np.ndarray | None, absent: np.ndarray | None, rows: np.ndarray
) -> Iterable[Matrix]:
    places = rows if order is None else order[rows]
    return variable.blocks(places, None if absent is None else absent[rows])


def _groups(variable: Variable) -> pa.Array:
    """A row without a group is a group by itself."""
    names = texts_of(variable)
    is_missing = pc.is_in(names, texts.as_texts(["", "nan"]))
    return pc.if_else(is_missing, texts.positions(len(names), f"{variable}#"), names)


def _owner_names(alignment: Alignment, prefix: str) -> pa.Array:
    assert alignment.few is not None
    names = alignment.few.ids
    if names is None:
        names = texts.positions(alignment.few.length, prefix)
    return names.take(alignment.owners)


def _ids(alignment: Alignment) -> pa.Array | None:
    """Where only the images have ids, their captions are a.jpg#1, a.jpg#2, …."""
    owners = alignment.owners
    if alignment.many.ids is not None or owners is None:
        return alignment.many.ids
    if alignment.few is None or alignment.few.ids is None:
        return None
    order = np.argsort(owners, kind="stable")
    numbers = np.empty(len(owners), np.int64)
    numbers[order] = np.arange(len(owners)) - np.searchsorted(owners[order], owners[order]) + 1
    names = _owner_names(alignment, "")
    mark = pa.scalar("#", names.type)
    return pc.binary_join_element_wise(names, texts.as_texts(pa.array(numbers)), mark)


def _compare_copies(
    rows: InputRows, plan: FeaturePlan, split: str | None, alignment: Alignment
) -> None:
    """Labels often come once for each medium."""
    for role, variable in alignment.variables.items():
        kind = kind_of(role)
        if kind == role or kind == "ids":
            continue
        order = alignment.order_of(variable)
        assert order is not None
        if kind == "labels":
            differs = _differing(rows.labels, read_labels(variable)[order])
        elif kind == "split":
            differs = pc.not_equal(
                rows.splits, split_names(texts_of(variable), variable).take(order)
            )
        else:
            assert rows.groups is not None
            differs = texts.codes(rows.groups) != texts.codes(_groups(variable).take(order))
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


def _require_one_label_an_owner(
    rows: InputRows, alignment: Alignment, planned: dict[str, Variable]
) -> None:
    """Where only the row counts paired the rows, single labels can show that they are wrong."""
    if PAIR_INDEX in planned or rows.labels.multilabel or alignment.owners is None:
        return
    _, firsts, inverse = np.unique(alignment.owners, return_index=True, return_inverse=True)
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
    """For a release, whose variables are known."""
    plan = FeaturePlan({(None, role): variable for role, variable in variables.items()})
    return paired_rows(plan, None, Alignment(plan, None, samples))
