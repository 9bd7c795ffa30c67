"""Joining variables of one length by their ids, or else by position."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dxm._data import texts
from dxm._errors import InputError
from dxm._io.variable import Variable

LEADING_COLUMNS = ("labels", "split")


def places_in(wanted: pa.Array, known: pa.Array) -> np.ndarray | None:
    """Where each of ``wanted`` is among ``known``, if all are."""
    places = pc.index_in(wanted, known)
    return None if places.null_count else places.to_numpy().astype(np.int64)


def require_same_ids(variables: list[Variable]) -> None:
    named = [(v, v.ids) for v in variables if v.ids is not None]
    for variable, ids in named:
        if variable is not named[0][0] and ids.equals(named[0][1]):
            continue
        _require_own_ids(variable, ids)
        _require_all(*named[0], variable, ids)
        _require_all(variable, ids, *named[0])


def _require_own_ids(variable: Variable, ids: pa.Array) -> None:
    if ids.null_count or pc.any(pc.equal(ids, "")).as_py():
        raise InputError(f"{variable} has a row without an id. Give each row its own.")
    if texts.has_repeats(ids):
        name, times = texts.commonest(ids)
        raise InputError(f"{variable} has the id {name!r} {times} times. Give each row its own.")


def _require_all(one: Variable, wanted: pa.Array, other: Variable, known: pa.Array) -> None:
    if wanted.equals(known):
        return
    missing = wanted.filter(pc.invert(pc.is_in(wanted, known)))
    if len(missing):
        raise InputError(
            f"{other} has no row for the id {missing[0].as_py()!r} of {one} ({len(missing)} such "
            "ids in all). Rows are joined by id, so each file needs them all."
        )


def refuse_repeated_ids(group: Variable, names: pa.Array, others: list[Variable]) -> None:
    """A column that repeats marks groups, unless its values are what another file's rows go by."""
    for other in others:
        if group.ids is None and other.ids is not None and other.file != group.file:
            shared = pc.sum(pc.is_in(names, other.ids)).as_py()
            name, times = texts.commonest(names)
            if shared > len(names) / 2 and times > 1:
                raise InputError(
                    f"{group.file} has the id {name!r} {times} times, and {other} has as many "
                    "rows, each with an id of its own. Give each row its own id in both."
                )


class Join:
    """Variables of one length, matched row by row.

    The order is that of a table's labels, or else of the first variable with ids.
    """

    def __init__(self, variables: list[Variable]) -> None:
        require_same_ids(variables)
        variables = sorted(variables, key=lambda v: not (v.tabular and v.name in LEADING_COLUMNS))
        every_ids = [variable.ids for variable in variables if variable.ids is not None]
        self.ids = every_ids[0] if every_ids else None
        self.length = variables[0].shape[0]
        self._is_shuffled = not all(ids.equals(self.ids) for ids in every_ids)
        for variable in variables:
            if variable.ids is None and self._is_shuffled:
                raise InputError(
                    f"{variable} has no ids, and the other files list theirs in different orders, "
                    "so its rows can't be paired. Add an id column."
                )

    def order_of(self, variable: Variable) -> np.ndarray | None:
        """Where each row is in a variable, or None if it has no value for each."""
        ids = variable.ids
        if ids is not None and self.ids is not None and not ids.equals(self.ids):
            return None if texts.has_repeats(ids) else places_in(self.ids, ids)
        if variable.n_rows != self.length or (ids is None and self._is_shuffled):
            return None
        return self._in_order

    @cached_property
    def _in_order(self) -> np.ndarray:
        rows = np.arange(self.length)
        rows.setflags(write=False)  # all variables share it
        return rows
