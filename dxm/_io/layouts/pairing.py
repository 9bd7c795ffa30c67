"""Lining up a split's variables: which way round they are, and which rows belong together."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._errors import InputError, warn
from dxm._io.collection import Rows
from dxm._io.label_values import as_text, read_labels, strings
from dxm._io.layouts.conventions import NOT_FEATURES
from dxm._io.split_names import split_names
from dxm._io.variable import Variable


def pair_up(variables: dict[str, Variable], samples: str | None) -> Rows:
    """``samples`` says whether they are "rows" or "columns"; without it, their number decides."""
    for role, variable in variables.items():
        variable.check_usable()
        if role not in NOT_FEATURES and not (variable.is_numeric and len(variable.shape) in (1, 2)):
            raise InputError(
                f"{variable} is {variable.values.dtype} of shape {variable.shape}, but {role} must "
                "be a matrix of numbers. For raw images and texts, use `dxm extract`."
            )
        if 0 in variable.shape or not variable.shape:
            raise InputError(f"{variable} is empty, or a single number.")
    variables = _with_numeric_ids(
        {role: _as_matrix(variable) for role, variable in variables.items()}
    )
    variables = _without_numbered_headers(variables)
    if "ids" in variables:
        variables["ids"] = replace(variables["ids"], ids=strings(variables["ids"]))
    _compare_ids([v for role, v in variables.items() if v.ids is not None])
    n_rows = _count_rows(variables, samples)
    upright = {r: _orient(v, n_rows, samples) for r, v in variables.items()}
    leader = next((v for v in upright.values() if v.ids is not None), None)
    orders = {
        role: _order(variable, leader, list(upright.values())) for role, variable in upright.items()
    }

    rows = Rows({}, Labels.none(n_rows), leader.ids if leader else None)
    for role, variable in upright.items():
        order, turned = orders[role], variable.flipped != variables[role].flipped
        rows.sources[role] = str(variable) + " (samples in columns)" * (
            turned and not variable.is_vector
        )
        if role == "labels":
            rows.labels = read_labels(variable)[order]
        elif role == "split":
            names = split_names(strings(variable), variable)
            rows.splits = names.take(order)
        elif role != "ids":
            rows.features[role] = _reader(variable, order)
    return rows


def _reader(variable: Variable, order: np.ndarray) -> Callable[[np.ndarray], Iterable[Matrix]]:
    return lambda rows: variable.blocks(order[rows])


def _as_matrix(variable: Variable) -> Variable:
    if len(variable.shape) != 1:
        return variable
    return replace(variable, values=variable.whole()[:, None], flipped=False)


def _with_numeric_ids(variables: dict[str, Variable]) -> dict[str, Variable]:
    """Tables without a header have an id column if theirs matches the one before the labels."""
    firsts = {}
    for role, variable in variables.items():
        if variable.tabular and not variable.is_oriented and variable.is_numeric:
            first = np.asarray(variable.values[:, 0])
            if (
                len(first) > 2
                and (first == np.rint(first)).all()
                and len(np.unique(first)) == len(first)
            ):
                firsts[role] = [str(int(number)) for number in first]
    variables, labels = dict(variables), variables.get("labels")
    known = labels.ids if labels else None
    if labels and "labels" in firsts and labels.shape[1] > 1:
        known = firsts["labels"]
    for role, ids in firsts.items():
        variable = variables[role]
        if known and set(ids) == set(known) and variable.shape[1] > 1:
            variables[role] = replace(variable, values=variable.values[:, 1:], ids=ids)
        elif role not in NOT_FEATURES and (variable.values[:100, 1:] % 1).any():
            warn(
                f"The first column of {variable} is read as a feature. If it holds ids, head it id."
            )
    return variables


def _without_numbered_headers(variables: dict[str, Variable]) -> dict[str, Variable]:
    """pandas heads unnamed columns 0, 1, …. Over whole numbers, only the row count shows that."""
    suspects = {
        role: variable
        for role, variable in variables.items()
        if variable.tabular and not variable.is_oriented
        if list(map(as_text, variable.values[0])) == list(map(str, range(variable.shape[1])))
    }
    lengths = {v.shape[0] for role, v in variables.items() if role not in suspects}
    for variable in suspects.values():
        if not lengths and variable.shape[1] > 2:
            raise InputError(
                f"The first row of {variable}, 0, 1, 2, …, could be a header or a sample. Remove "
                "it, or put names above the columns."
            )
    longer = {role: v for role, v in suspects.items() if lengths == {v.shape[0] - 1}}
    return variables | {role: replace(v, values=v.values[1:]) for role, v in longer.items()}


def _lengths(role: str, variable: Variable, samples: str | None) -> list[int]:
    """The numbers of samples that a variable could hold, the likelier first."""
    if role in NOT_FEATURES and variable.is_vector:
        return [max(variable.shape)]
    if variable.is_oriented:
        return [variable.shape[0]]
    if samples and role != "labels":
        return [variable.shape[samples == "columns"]]
    return sorted(variable.shape[:2], reverse=True) if role == "labels" else list(variable.shape)


def _count_rows(variables: dict[str, Variable], samples: str | None) -> int:
    options = {role: _lengths(role, variable, samples) for role, variable in variables.items()}
    for n_rows in options.get("labels", next(iter(options.values()))):
        if all(n_rows in lengths for lengths in options.values()):
            return n_rows
    listed = "; ".join(f"{v} is {' × '.join(map(str, v.shape))}" for v in variables.values())
    hint = ""
    if any(v.tabular and not v.is_oriented for v in variables.values()):
        hint = (
            " If a file starts with a header that wasn't seen as one, call its column id or label."
        )
    raise InputError(f"The row counts differ: {listed}. Each needs one row for each sample.{hint}")


def _orient(variable: Variable, n_rows: int, samples: str | None) -> Variable:
    if variable.shape[0] != n_rows:
        return variable.transposed()
    if variable.shape[1] != n_rows or variable.is_oriented or n_rows == 1:
        return variable
    if samples is None:
        raise InputError(
            f"{variable} is square ({n_rows} × {n_rows}), so it is ambiguous whether samples are "
            "its rows or its columns. Pass --samples rows or --samples columns."
        )
    return variable.transposed() if samples == "columns" else variable


def _compare_ids(variables: list[Variable]) -> None:
    for variable in variables:
        name, times = Counter(variable.ids).most_common(1)[0]
        if times > 1 or "" in (variable.ids or ()):
            fault = (
                f"the id {name!r} {times} times" if times > 1 and name else "a row without an id"
            )
            raise InputError(f"{variable} has {fault}. Give each row its own.")
        for one, other in ((variables[0], variable), (variable, variables[0])):
            known = set(other.ids or ())
            if missing := [name for name in one.ids or () if name not in known]:
                raise InputError(
                    f"{other} has no row for the id {missing[0]!r} of {one} ({len(missing)} such "
                    "ids in all). Rows are joined by id, so each file needs them all."
                )


def _order(variable: Variable, leader: Variable | None, everything: list[Variable]) -> np.ndarray:
    """Where the leader's rows are in this variable."""
    if variable.ids is None or leader is None:
        if leader and any(other.ids not in (None, leader.ids) for other in everything):
            raise InputError(
                f"{variable} has no ids, and the other files list theirs in different orders, so "
                "its rows can't be paired. Add an id column."
            )
        return np.arange(variable.shape[0])
    row_of = {name: row for row, name in enumerate(variable.ids)}
    return np.array([row_of[name] for name in leader.ids or ()])
