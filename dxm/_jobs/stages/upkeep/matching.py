"""Which rows of a collection an index lacks, and which of its own they replace."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from dxm._data import metadata
from dxm._errors import warn
from dxm._jobs.stages.checking import Checked
from dxm._jobs.stages.upkeep.held import Held, unnumbered
from dxm._store.dataset import Split
from dxm._store.segments.lookup import as_in_source

NO_ROW = -1


@dataclass(frozen=True)
class Match:
    """Rows of a collection that are to enter an index."""

    rows: np.ndarray
    #: For each of them, the held row whose place it takes, or NO_ROW.
    targets: np.ndarray
    #: Held rows that an earlier append, without ``replace``, made of the same rows.
    copies: np.ndarray

    @property
    def leaving(self) -> np.ndarray:
        return np.concatenate([self.targets[self.targets != NO_ROW], self.copies])

    @classmethod
    def of(cls, targets: np.ndarray, copies: np.ndarray) -> "Match":
        """From each row's target, and the held row that is its very self. Either may be NO_ROW."""
        is_in_place = (copies != NO_ROW) & ((targets == NO_ROW) | (targets == copies))
        rows = np.flatnonzero(~is_in_place)
        return cls(rows, targets[rows], np.setdiff1d(copies[rows], [NO_ROW]))


def rows_from(held: Held, origin: str, split: Split) -> np.ndarray:
    """For each row of a split, the held row that was made of it, or NO_ROW."""
    position = {name: row for row, name in enumerate(split.ids)} if len(held) else {}
    copies = np.full(len(split), NO_ROW)
    for row in np.flatnonzero(held.origins == origin):
        name = held.ids[row]
        if name not in position:
            name = name.partition("/")[2]  # it was taken, and so got a prefix
        if name in position:
            copies[position[name]] = row
    return copies


def targets_by_id(held: Held, split: Split, in_several_splits: Collection[str]) -> np.ndarray:
    """Where splits each count their ids from the start, it takes the split to name a row."""
    in_this_split: dict[str, int] = {}
    if in_several_splits:
        for row in np.flatnonzero(held.splits == split._name).tolist():
            in_this_split.setdefault(as_in_source(held.ids[row]), row)
    targets = [
        (in_this_split if name in in_several_splits else held.row_of).get(name, NO_ROW)
        for name in split.ids
    ]
    return np.array(targets)


def match_raw(held: Held, checked: Checked, replace: bool) -> Match:
    """With ``replace`` a raw row is known by its id, and otherwise by its content."""
    ids = checked.rows.ids
    contents = list(zip(*checked.digests.values(), strict=True))
    held_contents = list(zip(*map(held.digests, checked.digests), strict=True))
    row_of: dict[tuple[str, tuple[str, ...]], int] = {}
    for names in (map(as_in_source, held.ids), held.ids):
        row_of |= {key: row for row, key in enumerate(zip(names, held_contents, strict=True))}
    copies = np.array([row_of.get(key, NO_ROW) for key in zip(ids, contents, strict=True)])
    if replace:
        return _replacing(held, checked, copies)

    _warn_of_edits(held, checked, copies)
    # Different items may share a text, so a given id counts too.
    if "image" in checked.digests or not checked.rows.has_own_ids:
        known = set(held_contents)
        rows = np.flatnonzero([content not in known for content in contents])
    else:
        rows = np.flatnonzero(copies == NO_ROW)
    return Match(rows, np.full(len(rows), NO_ROW), np.empty(0, int))


def warn_of_further_captions(held: Held, ids: list[str]) -> None:
    """An image that had five captions, and now has four, keeps its row a.jpg#5."""
    given = set(ids)
    left = [name for name in held.ids if name not in given and unnumbered(name) in given]
    if left:
        warn(
            f"The index has {len(left)} further rows of these items, such as {left[0]!r}, which "
            "the collection doesn't list. They stay until `dxm remove` takes them out."
        )


def _replacing(held: Held, checked: Checked, copies: np.ndarray) -> Match:
    targets = np.array([held.row_of.get(name, NO_ROW) for name in checked.rows.ids])
    # A held row with a prefix that the collection has too is no copy, but another row's target.
    copies[(copies != targets) & np.isin(copies, targets)] = NO_ROW
    targets = np.where(targets == NO_ROW, copies, targets)
    alike = np.flatnonzero((copies != NO_ROW) & (copies == targets))
    edited = _differ_in_facts(held, targets[alike], checked[alike])
    edited |= _differ_in_place(held, targets[alike], checked, alike)
    copies[alike[edited]] = NO_ROW
    return Match.of(targets, copies)


def _warn_of_edits(held: Held, checked: Checked, copies: np.ndarray) -> None:
    if not checked.rows.labels.classes and checked.rows.metadata is None:
        return
    alike = np.flatnonzero(copies != NO_ROW)
    edited = alike[_differ_in_facts(held, copies[alike], checked[alike])]
    if len(edited):
        warn(
            f"{len(edited)} rows, such as {checked.rows.ids[edited[0]]!r}, are in the index with "
            "other labels or metadata, and stay as they are. --replace updates them."
        )


def _differ_in_facts(held: Held, rows: np.ndarray, checked: Checked) -> np.ndarray:
    """Whether each of these held rows has other labels or metadata than its new self."""
    n_rows = len(rows)
    if not n_rows:
        return np.zeros(0, bool)
    old, new = held.rows.labels(rows), checked.rows.labels
    differ = np.array([set(old.names(row)) != set(new.names(row)) for row in range(n_rows)])
    # Joined, both sides' cells are of one kind.
    both = metadata.join([held.rows.metadata(rows), checked.rows.metadata], [n_rows, n_rows])
    for column in [] if both is None else both.columns:
        cells = np.array(column.to_pylist(), object)
        differ |= cells[:n_rows] != cells[n_rows:]
    return differ


def _differ_in_place(
    held: Held, rows: np.ndarray, checked: Checked, new_rows: np.ndarray
) -> np.ndarray:
    """Whether each has another split or group, or a modality that its new self lacks."""
    differ = np.zeros(len(rows), bool)
    if checked.rows.splits:
        differ |= held.splits[rows] != checked.split_names()[new_rows]
    if checked.rows.groups:
        differ |= held.groups[rows] != np.array(checked.group_names(), object)[new_rows]
    for modality in held.rows.modalities:
        if modality not in checked.digests:
            differ |= ~held.rows.absent(modality)[rows]
    return differ
