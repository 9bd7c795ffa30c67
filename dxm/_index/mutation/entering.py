"""What staged rows get as they enter an index: what they inherit, their ids and their groups.

A correction changes what it states. All else that the replaced row had goes on.
"""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import chain, count

import numpy as np

from dxm._data.directions import EncodingKey
from dxm._data.photo_tags import NAMES
from dxm._data.repeats import item_keys, keys_of_texts
from dxm._errors import warn
from dxm._index.mutation.committing import Change, with_groups
from dxm._index.mutation.held import NO_ROW, same_vectors
from dxm._index.mutation.matching import Plan
from dxm._index.mutation.recognising import Recognition
from dxm._index.mutation.staging import Staged
from dxm._store.manifests import Segment
from dxm._store.row_table import PICTURE, SOURCE, SOURCE_ID, TAGS, RowTable, concat
from dxm._store.segments import (
    unnumbered,
)
from dxm._store.selections import InMemory, Selection


class Entering:
    """The staged rows of a plan, end to end."""

    def __init__(self, found: Recognition, plan: Plan, staged: Sequence[Staged]) -> None:
        self._held, self._new, self._plan = found.held, found.new, plan
        incoming = np.concatenate([part.rows for part in staged])
        self._targets = plan.targets[incoming]
        self._is_moved = np.isin(incoming, plan.moved)
        #: Which of the held rows stay as they are.
        self._staying = np.ones(len(self._held), bool)
        self._staying[plan.leaving] = False
        prefixes = np.array([part.prefix for part in staged], object)
        self._prefixes = prefixes.repeat([len(part.rows) for part in staged])
        as_staged = concat([segment for part in staged for segment in part.segments])
        self._rows = concat([self._completed(*part) for part in as_staged.spans()])

    def change(self) -> Change:
        """The change that lets them in, under ids and groups that are their own."""
        change = Change(self._held, self._plan.dropped, {}, list(self._rows.parts), self._targets)
        given = self._rows.ids.read()
        ids = self._distinct_ids(given)
        for place, (segment, span) in enumerate(self._rows.spans()):
            if not np.array_equal(ids[span], given[span]):
                change.new[place] = segment.model_copy(update={"ids": InMemory(ids[span])})
        if len(self._held):
            self._settle_groups(change, ids)
        return change

    def _completed(self, segment: Segment, span: slice) -> Segment:
        """A view of a staged segment, with what its rows inherit from their targets."""
        held, new = self._held, self._new
        targets, is_moved = self._targets[span], self._is_moved[span]
        if (targets == NO_ROW).all():
            return segment
        both = concat([*held.rows.parts, segment])
        # Positions in ``both``: of each row itself, and of its predecessor if it has one.
        own = len(held) + np.arange(len(targets))
        former = np.where(targets == NO_ROW, own, targets)
        old = both.take(former)

        result = segment.model_copy()
        for name in ("columns", "encodings", "item_keys", "absent"):
            setattr(result, name, dict(getattr(segment, name)))
        # The item stays its source's, even if the correction came in another table.
        recorded = np.where(is_moved | (old.columns[SOURCE].read() == ""), own, former)
        for name in (SOURCE, SOURCE_ID):
            result.columns[name] = Selection(both.columns[name], recorded)
        if new.labels is None:
            labelled = both.take(np.where(_leave_their_labels(old, is_moved), own, former))
            result.labels, result.classes = labelled.labels, labelled.classes
        if not new.states_splits:
            result.splits = old.splits
        stated = [] if new.metadata is None else new.metadata.column_names
        retagged = _retagged(old, segment)
        result.metadata = []
        for column in both.metadata:
            is_stated = retagged.get(column.name, False) | (column.name in stated)
            result.metadata.append(column.take(np.where(is_stated, own, former)))
        for modality in both.modalities:
            chosen = np.where(both.absent_or_filled(modality)[own], former, own)
            if (chosen != own).any():
                _set_modality(result, modality, both.take(chosen))
        return result

    def _distinct_ids(self, given: np.ndarray) -> np.ndarray:
        """An id that is taken gets a prefix. A further caption is numbered on from the first."""
        held, targets, is_moved = self._held, self._targets, self._is_moved
        # A moved file that keeps its id in its source also keeps any prefix.
        inherits = targets != NO_ROW
        inherits[is_moved] = held.source_ids[targets[is_moved]] == given[is_moved]
        ids = given.copy()
        ids[inherits] = held.ids[targets[inherits]]
        pictures = self._rows.column_or_empty(PICTURE).read()
        # By a picture's digest and its name in its source, the id of its first caption.
        first_ids: dict[tuple[str, str], str] = {}
        of_held = np.column_stack([held.column(PICTURE), held.source_ids, held.ids])[self._staying]
        of_new = np.column_stack([pictures, given, ids])[inherits]
        for picture, own, shown in chain(of_held, of_new):
            if picture:
                first_ids.setdefault((picture, unnumbered(own)), unnumbered(shown))

        taken = {*held.ids[self._staying], *ids[inherits]}
        clashes = []
        for row in np.flatnonzero(~inherits).tolist():
            name = unnumbered(given[row]) if pictures[row] else given[row]
            if first := first_ids.get((pictures[row], name)):
                numbered = (f"{first}#{number}" for number in count(2))
                wanted = chain([first + given[row].removeprefix(name)], numbered)
                ids[row] = next(one for one in wanted if one not in taken)
            elif ids[row] in taken:
                clashes.append(row)
                while ids[row] in taken:
                    ids[row] = self._prefixes[row] + ids[row]
            if pictures[row]:
                first_ids.setdefault((pictures[row], name), unnumbered(ids[row]))
            taken.add(ids[row])
        for prefix, n_rows in Counter(self._prefixes[clashes]).items():
            warn(f"{n_rows} ids are in the index already; the new rows' ids start with {prefix!r}.")
        return ids

    def _settle_groups(self, change: Change, ids: np.ndarray) -> None:
        held = self._held
        names, all_keys, links = self._grouping(ids)
        for place, (stored, span) in enumerate(self._rows.spans()):
            keys = {m: all_keys[m][span] for m in stored.modalities}
            has_other_names = (names[span] != change.new[place].groups_or_ids().read()).any()
            has_other_keys = any((keys[m] != stored.item_keys_or_own(m).read()).any() for m in keys)
            if has_other_names or has_other_keys:
                change.new[place] = with_groups(change.new[place], names[span], keys)

        # A row that stood alone needs a key, by which the new rows can share its item.
        linked = held.rows.places(links[links != NO_ROW])
        for place, (segment, span) in enumerate(held.rows.spans()):
            if segment.groups is None and not segment.is_scored and place in linked:
                change.regrouped[segment.name] = with_groups(segment, held.groups[span])

    def _grouping(self, ids: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray], np.ndarray]:
        """Each row's group, its item keys by modality, and a held row of that group or NO_ROW.

        Rows join the held group that has their image, or that their source puts them in.
        """
        held, rows, targets = self._held, self._rows, self._targets
        is_grouped = np.zeros(len(ids), bool)
        for segment, span in rows.spans():
            is_grouped[span] = segment.groups is not None
        names = np.where(is_grouped, rows.groups_or_ids().read(), ids)
        keys = {modality: rows.item_keys[modality].read() for modality in rows.modalities}
        links = np.full(len(names), NO_ROW)
        taken = set(held.groups[self._staying])

        images = rows.column_or_empty(PICTURE).read()
        # A correction that states no groups leaves its row in the one that it was in, unless that
        # is only its picture's captions, and so is named after one of them.
        for row in np.flatnonzero((targets != NO_ROW) & (self._new.groups is None)).tolist():
            if not images[row] or held.groups[targets[row]] not in held.row_of:
                links[row] = targets[row]
        shared = [modality for modality in keys if modality in held.rows.modalities]
        # Two images may well have the same caption.
        telling = ["image"] if "image" in shared else shared
        for modality in telling:
            held_keys = held.rows.item_keys[modality].read()
            usable = self._staying & ~held.rows.absent_or_filled(modality).read()
            same = _find(keys[modality], held_keys, usable)
            if modality == "image":
                same_file = _find(images, held.column(PICTURE), usable)
                are_raw = self._new.dataset is None
                counts = (images != "") & (is_grouped | are_raw) & (same_file != NO_ROW)
                same[counts] = same_file[counts]
            found = (same != NO_ROW) & ~rows.absent_or_filled(modality).read()
            links[found] = same[found]
            keys[modality][found] = held_keys[same[found]]

        continued = {names[row]: held.groups[links[row]] for row in np.flatnonzero(links != NO_ROW)}
        given = names.copy()
        for row, name in enumerate(given):
            if name in continued:
                names[row] = continued[name]
            elif is_grouped[row] and name in self._plan.groups:
                names[row] = self._plan.groups[name]
            elif name in taken:
                names[row] = self._prefixes[row] + name
        # A key is made of the group's name and the content, so it must change with the name.
        renamed = np.flatnonzero(names != given)
        for modality in keys.keys() - telling if len(renamed) else []:
            own = keys[modality]
            own[renamed] = item_keys(keys_of_texts(names[renamed]), own[renamed])
        self._keep_unchanged_items(names, keys, taken)
        return names, keys, links

    def _keep_unchanged_items(
        self, names: np.ndarray, keys: dict[str, np.ndarray], taken: set[str]
    ) -> None:
        """A row that got a new caption still has one image with the rest of its group."""
        held = self._held
        rows = np.flatnonzero(self._targets != NO_ROW)
        rows = rows[names[rows] == held.groups[self._targets[rows]]]
        rows = rows[np.array([name in taken for name in names[rows]], bool)]
        targets = self._targets[rows]
        for modality in keys.keys() & set(held.rows.modalities) if len(rows) else ():
            before = held.rows.encodings[modality].vectors[targets]
            same = same_vectors(before, self._rows.encodings[modality].vectors[rows])
            same &= before.any(axis=1)
            old_keys = held.rows.item_keys[modality][targets[same]]
            renamed = dict(zip(keys[modality][rows[same]].tolist(), old_keys.tolist(), strict=True))
            keys[modality] = np.array([renamed.get(key, key) for key in keys[modality].tolist()])


def _find(wanted: np.ndarray, values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    row_of = dict(zip(values[usable].tolist(), np.flatnonzero(usable).tolist(), strict=True))
    return np.array([row_of.get(value, NO_ROW) for value in wanted.tolist()])


def _leave_their_labels(old: RowTable, is_moved: np.ndarray) -> np.ndarray:
    """A label that was the name of a file's folder doesn't move with the file."""
    leaves = np.zeros(len(old), bool)
    if is_moved.any():
        labels, ids = old.read_labels(), old.ids.read()
        for row in np.flatnonzero(is_moved).tolist():
            leaves[row] = any(f"/{name}/" in ids[row] for name in labels.names(row))
    return leaves


def _retagged(old: RowTable, new: RowTable) -> dict[str, np.ndarray]:
    """By tag, the rows whose picture now says something else of itself."""
    before, after = (rows.column_or_empty(TAGS).read() for rows in (old, new))
    differ = {name: np.zeros(len(new), bool) for name in NAMES}
    for row in np.flatnonzero((after != "") & (after != before)):
        was, now = json.loads(before[row] or "{}"), json.loads(after[row])
        for name in NAMES:
            differ[name][row] = was.get(name) != now.get(name)
    return differ


def _set_modality(segment: Segment, modality: str, rows: RowTable) -> None:
    """Give ``segment`` all that ``rows`` has of one modality."""
    segment.absent[modality] = rows.absent_or_filled(modality)
    segment.item_keys[modality] = rows.item_keys[modality]
    for name, column in rows.columns.items():
        if name.startswith(f"{modality}."):
            segment.columns[name] = column
    for key, encoding in rows.encodings.items():
        if EncodingKey.parse(key).modality == modality:
            segment.encodings[key] = encoding
