"""Which incoming rows an index lacks, and which of its own they correct.

An item is known by its source, by its id within that source, and by its content. ``Recognition``
has found the rows that are unchanged. Each other row is an edit of the holder in its own source,
or else is new.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from dxm._errors import InputError, warn
from dxm._index.mutation.held import NO_ROW
from dxm._index.mutation.positions import align, numbered
from dxm._index.mutation.recognising import Recognition
from dxm._store.documents import digest
from dxm._store.row_table import FILE, SOURCE
from dxm._store.segments import as_in_source

#: So many items that differ from those of the same names may well be another card's or batch's.
FEWEST_ON_A_CARD = 3


@dataclass(frozen=True)
class Plan:
    #: The incoming rows that are to enter the index.
    rows: np.ndarray
    #: For each incoming row, the held row whose place it takes, or NO_ROW.
    targets: np.ndarray
    #: Held rows that leave without a successor, such as an edit that a plain append had added.
    dropped: np.ndarray
    #: The source under which new rows are recorded.
    source: str
    #: By the name that the source gives a group, its name in the index.
    groups: dict[str, str]
    #: The incoming rows that bring their own ids and sources to their targets' places.
    moved: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @property
    def leaving(self) -> np.ndarray:
        return np.concatenate([self.targets[self.targets != NO_ROW], self.dropped])

    @property
    def added(self) -> np.ndarray:
        """The rows that enter, and replace none."""
        return self.rows[self.targets[self.rows] == NO_ROW]


def plan_append(found: Recognition) -> Plan:
    """Without ``replace``, no held row loses anything, and an edited row doesn't enter again."""
    new, held = found.new, found.held
    is_reused = _is_path_reused(found)
    if new.naming == "position":
        edits, _ = align(found, open_ended=False)
        beside_old = np.empty(0, int)
    else:
        edits, beside_old = _edits_by_name(found, None if is_reused else found.home)
    # A picture that had no caption takes its first one.
    targets = np.full(len(new), NO_ROW)
    for name in _with_changes(found) if new.has_pictures else []:
        bare = [one for one in found.holders[name] if not held.column("text.digest")[one]]
        for row, holder in _paired(found, name, bare):
            if found.is_alike(row, holder):
                targets[row], edits[row] = holder, NO_ROW

    edited = np.union1d(np.flatnonzero(edits != NO_ROW), _with_other_facts(found))
    if len(edited):
        warn(
            f"{len(edited)} rows, such as {new.ids[edited[0]]!r}, have changed since they were "
            "indexed, and stay as they were. --replace updates them."
        )
    counterparts = np.maximum.reduce([found.twins, edits, targets])
    rows = _new_rows(found, counterparts, staying=np.ones(len(held), bool))
    if len(changed := np.intersect1d(beside_old, rows)):
        warn(
            f"{len(changed)} pictures, such as {new.ids[changed[0]]!r}, differ from those that "
            "were indexed under their names, so the index now has both. If they are edits, "
            "--replace puts them in the old ones' places."
        )
    source = _source(found, [])
    if is_reused:
        mark = digest([digests.tolist() for digests in new.contents.values()])[:8]
        source = f"{new.source}#{mark}"
    rows = np.union1d(rows, np.flatnonzero(targets != NO_ROW))
    return Plan(rows, targets, np.empty(0, int), source, _groups(found, counterparts, False))


def plan_replace(found: Recognition, by_id: bool) -> Plan:
    """With ``by_id``, a row that has no holder in its own source takes any of the same id."""
    new, held = found.new, found.held
    if not by_id:
        _refuse_another_collection(found)
    if new.naming == "position" and not by_id:
        targets = _targets_by_neighbours(found)
    else:
        targets = _targets_by_name(found, by_id)
    corrected_sources = held.sources[targets[targets != NO_ROW]]

    restated = np.union1d(_with_other_facts(found), _in_other_places(found))
    targets[restated] = found.twins[restated]
    copies = _supersede(found, targets, by_id)
    staying = np.ones(len(held), bool)
    staying[targets[targets != NO_ROW]] = False
    rows = np.union1d(_new_rows(found, targets, staying), np.flatnonzero(targets != NO_ROW))
    counterparts = found.counterparts(targets)
    if not new.is_whole:  # or they count as gone
        _warn_of_further_captions(found, counterparts, copies)
    groups = _groups(found, counterparts, replace=True)
    return Plan(rows, targets, copies, _source(found, corrected_sources), groups)


def captions_of(found: Recognition) -> list[list[str]]:
    """For each incoming row of a source without texts, the ids of its picture's held captions."""
    captions = [[name] for name in found.new.ids]
    for name, rows in found.rows.items():
        if len(rows) == 1 and name in found.holders:
            captions[rows[0]] = list(
                dict.fromkeys([name, *found.held_ids[_own_holders(found, name)]])
            )
    return captions


def _source(found: Recognition, corrected_sources: Iterable[str]) -> str:
    """A table that is mostly another source's, or that corrects it, goes on as that source."""
    continued = [*filter(found.is_mostly, found.n_named)]
    if found.new.naming == "column":
        continued.extend(corrected_sources)
    return found.home or next(chain(sorted(found.sources_here), continued), found.new.source)


def _is_path_reused(found: Recognition) -> bool:
    """Whether the path holds another collection than it did, as a card reader's does."""
    home = found.home
    if home is None or 2 * found.n_sharing[home] >= found.n_named[home]:
        return False
    is_short = found.n_named[home] < FEWEST_ON_A_CARD
    return found.new.naming != "column" or not is_short or _count_from_the_start(found)


def _edits_by_name(found: Recognition, home: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The holder that each row is surely an edit of, and the pictures that may be edits."""
    new = found.new
    edits = np.full(len(new), NO_ROW)
    doubtful = []
    for name in _with_changes(found):
        holders = _from(found, name, home)
        if not holders and new.naming == "column":
            holders = _from(found, name, _likeliest(found, name, found.is_copy_of))
        if len(found.rows[name]) >= len(holders):
            for row, holder in _paired(found, name, holders):
                if new.naming == "column" or found.is_alike(row, holder):
                    edits[row] = holder
                else:
                    doubtful.append(row)
    return edits, np.array(doubtful, int)


def _targets_by_neighbours(found: Recognition) -> np.ndarray:
    edits, unclear = align(found, open_ended=True)
    if unclear:
        raise InputError(
            f"The source has no ids, and nothing shows whether {len(unclear)} of its "
            f"rows, such as {found.new.ids[unclear[0]]!r}, are new or which rows they "
            "correct. List all rows, and edit them without adding or deleting rows beside them. Or "
            f"{_how_to_add(found)} to add them."
        )
    if not found.home and not any(map(found.is_version_of, found.n_named)):
        _are_corrections(found, _with_changes(found))  # which refuses where no source is recorded
    return edits


def _targets_by_name(found: Recognition, by_id: bool) -> np.ndarray:
    new, held = found.new, found.held
    targets = np.full(len(new), NO_ROW)
    strangers = []
    for name in _with_changes(found):
        if holders := _own_holders(found, name):
            _correct(found, name, holders, targets)
        else:
            strangers.append(name)
    if by_id or _are_corrections(found, strangers):
        for name in strangers:
            shown = (held.row_of.get(new.ids[row], NO_ROW) for row in found.rows[name])
            holder = next((one for one in shown if one != NO_ROW), found.holders[name][0])
            _correct(found, name, _from(found, name, held.sources[holder]), targets)
    return targets


def _with_changes(found: Recognition) -> list[str]:
    """The names that the index holds, and of which some incoming row has no twin."""
    return [name for name in found.holders if (found.twins[found.rows[name]] == NO_ROW).any()]


def _from(found: Recognition, name: str, source: str | None) -> list[int]:
    """A name's holders in one source: the rows with the incoming ids, and their other captions."""
    held = found.held
    holders = [holder for holder in found.holders[name] if held.sources[holder] == source]
    named = [one for one in holders if any(found.has_id(row, one) for row in found.rows[name])]
    groups = set(held.groups[named])
    return [holder for holder in holders if held.groups[holder] in groups]


def _likeliest(found: Recognition, name: str, is_related: Callable[[str], bool]) -> str | None:
    """Of the related sources that hold a name, the one that shares most with the incoming rows."""
    sources = filter(is_related, found.held.sources[found.holders[name]])
    return max(sources, key=lambda one: found.n_alike[one] / found.n_named[one], default=None)


def _own_holders(found: Recognition, name: str) -> list[int]:
    """Those from the same path, or of the same file, or from a source that has been moved."""
    if holders := _from(found, name, found.home):
        return holders
    files = found.new.files
    if files is not None and found.home is None:
        for holder in reversed(found.holders[name]):
            if found.held.column(FILE)[holder] in files[found.rows[name]]:
                return _from(found, name, found.held.sources[holder])
    source = _likeliest(found, name, found.is_version_of)
    # Two tables that each have their own captions of the same pictures are two sources.
    return [] if source in found.beside_home else _from(found, name, source)


def _paired(found: Recognition, name: str, holders: list[int]) -> list[tuple[int, int]]:
    """Each changed row of a name, with the holder that it is an edit of, if it has one."""
    new, held = found.new, found.held
    rows = [row for row in found.rows[name] if found.twins[row] == NO_ROW]
    free = [holder for holder in holders if not found.has_twin[holder]]
    # Splits may each count their ids from the start, and captions may have changed places.
    ranked = sorted(
        (not found.has_id(row, holder), new.splits[row] != held.splits[holder], row, holder)
        for row in rows
        for holder in free
        if found.has_id(row, holder) or found.is_alike(row, holder)
    )
    pairs: dict[int, int] = {}
    for _, _, row, holder in ranked:
        if row not in pairs and holder not in pairs.values():
            pairs[row] = holder
    return list(pairs.items())


def _correct(found: Recognition, name: str, holders: list[int], targets: np.ndarray) -> None:
    """Enter in ``targets`` which of ``holders`` each changed row of a name replaces."""
    new, held = found.new, found.held
    rows = found.rows[name]
    pairs = _paired(found, name, holders)
    n_captions = len(set(found.held_ids[holders]))
    if pairs and not new.is_whole and name in new.ids[rows] and len(rows) < n_captions:
        raise InputError(
            f"The index has {n_captions} captions of {name!r}, and the collection lists "
            f"{len(rows)}, so it isn't clear which has changed. List them all. `dxm remove` takes "
            "out a caption that is to go."
        )
    for row, holder in pairs:
        splits = set(held.splits[holders])
        if not new.has_pictures and len(splits) > 1 and not new.states_splits:
            raise InputError(
                f"The index has a row {name!r} in each of {' and '.join(sorted(splits))}. Say "
                "which is to be replaced, in a column split."
            )
        targets[row] = holder


def _refuse_another_collection(found: Recognition) -> None:
    home = found.home
    if home is None or found.new.naming == "column":
        return
    n_named, n_changed = found.n_named[home], found.n_named[home] - found.n_sharing[home]
    if n_changed >= FEWEST_ON_A_CARD and 4 * n_changed >= 3 * n_named:
        raise InputError(
            f"{n_changed} of {n_named} items have nothing in common with those that were indexed "
            "from here under the same names, as if this were another card or batch. If they are "
            f"other items, {_how_to_add(found)}. If they are edits, add --by-id."
        )


def _are_corrections(found: Recognition, names: list[str]) -> bool:
    """Whether rows that only share their ids with other sources' rows are meant to replace those.

    A source that the index knows has items of its own, and files' names and positions say nothing
    outside their source. That leaves a table that is new to the index and gives its own ids.
    """
    new, held = found.new, found.held
    if not names or found.home or found.sources_here:
        return False
    holders = [holder for name in names for holder in found.holders[name]]
    if new.naming != "column":
        is_recorded = (held.column(SOURCE)[holders] != "").all()
        if is_recorded or any(map(found.is_version_of, found.n_named)):
            return False
    elif all(len(set(held.sources[found.holders[name]])) == 1 for name in names):
        is_mostly_held = 2 * np.count_nonzero(found.twins != NO_ROW) > len(found.holders)
        if is_mostly_held or _lists_only_some_held_rows(found):
            return True
    raise InputError(
        f"{len(names)} ids, such as {names[0]!r}, are in the index with other content, and nothing "
        "shows that they are from this source. If these rows are other items, "
        f"{_how_to_add(found)}. If they are corrections, add --by-id."
    )


def _how_to_add(found: Recognition) -> str:
    return "pass --append alone" if found.new.is_whole else "drop --replace"


def _lists_only_some_held_rows(found: Recognition) -> bool:
    """As a table of corrections does. Another batch has new ids too, or counts from the start."""
    if len(found.holders) < len(found.rows) or _count_from_the_start(found):
        return False
    sizes = Counter(found.held.sources)
    return all(n_named < sizes[source] for source, n_named in found.n_named.items())


def _count_from_the_start(found: Recognition) -> bool:
    """Whether the ids count up, as p001 and p002 do, from where the held ones start."""
    stems, numbers = zip(*sorted(map(numbered, found.rows)), strict=True)
    if len(set(stems)) > 1 or len(numbers) < 2 or numbers[-1] - numbers[0] != len(numbers) - 1:
        return False
    held = (number for stem, number in map(numbered, found.held_ids) if stem == stems[0])
    return numbers[0] <= min(held, default=numbers[0])


def _with_other_facts(found: Recognition) -> np.ndarray:
    """The incoming rows that differ from their twins in labels or metadata."""
    rows = np.flatnonzero(found.twins != NO_ROW)
    return rows[found.differ_in_facts(rows, found.twins[rows])]


def _in_other_places(found: Recognition) -> np.ndarray:
    """The incoming rows that state another split or group than their twins have."""
    new, held = found.new, found.held
    rows = np.flatnonzero(found.twins != NO_ROW)
    twins = found.twins[rows]
    differ = np.zeros(len(rows), bool)
    if new.states_splits:
        differ |= held.splits[twins] != new.splits[rows]
    if new.groups is not None:
        differ |= np.array(list(map(as_in_source, held.groups[twins])), object) != new.groups[rows]
    return rows[differ]


def _supersede(found: Recognition, targets: np.ndarray, by_id: bool) -> np.ndarray:
    """Where a plain append added an edited row, let it take the old one's place after all.

    This enters the old rows in ``targets``, and returns the rows that the append had added.
    """
    new, held = found.new, found.held
    copies = []
    for name, holders in found.holders.items():
        for row in found.rows[name]:
            twin = found.twins[row]
            if twin == NO_ROW or held.sources[twin] != found.home:
                continue
            old = [
                one
                for one in holders
                if not found.has_twin[one] and one not in targets[found.rows[name]]
            ]
            if by_id and new.naming == "column":
                old = [holder for holder in old if held.ids[holder] == new.ids[row]]
            else:
                old = [
                    holder
                    for holder in old
                    if new.has_pictures and held.sources[holder] == found.home
                    if held.source_ids[holder] == held.source_ids[twin]
                    if not found.is_alike(row, holder)
                ]
            if old:
                targets[row] = old[0]
                copies += [twin, *old[1:]]
    return np.array(copies, int)


def _new_rows(found: Recognition, counterparts: np.ndarray, staying: np.ndarray) -> np.ndarray:
    """Those with neither a twin nor a counterpart. A picture under another name isn't new.

    It is if the index follows the source, since that has a row for each file.
    """
    is_new = (found.twins == NO_ROW) & (counterparts == NO_ROW) & ~found.new.repeated
    if found.new.naming == "file" and not found.new.is_whole:
        for row, equal in found.equal_rows(is_new, staying):
            is_new[row] = not equal
    return np.flatnonzero(is_new)


def _groups(found: Recognition, counterparts: np.ndarray, replace: bool) -> dict[str, str]:
    """A group that the source names goes on in the index if one of its rows is there.

    A correction may also move a row to any group of that row's source.
    """
    held = found.held
    if found.new.groups is None:
        return {}
    holders = counterparts[counterparts != NO_ROW]
    groups = list(held.groups[holders])
    if replace:
        sources = set(held.sources[holders])
        pairs = zip(held.groups, held.sources, strict=True)
        groups = [group for group, source in pairs if source in sources] + groups
    return {as_in_source(group): group for group in groups}


def _warn_of_further_captions(
    found: Recognition, counterparts: np.ndarray, copies: np.ndarray
) -> None:
    """An image that had five captions, and now has four, keeps the fifth."""
    held = found.held
    listed = {*counterparts.tolist(), *copies.tolist()}
    left = []
    for name, holders in found.holders.items() if found.new.has_pictures else ():
        own = [holder for holder in counterparts[found.rows[name]] if holder != NO_ROW]
        places = {(held.sources[holder], held.groups[holder]) for holder in own}
        others = (holder for holder in holders if holder not in listed)
        left += [one for one in others if (held.sources[one], held.groups[one]) in places]
    if left:
        warn(
            f"The index has {len(left)} further rows of these items, such as "
            f"{held.ids[left[0]]!r}, which the collection doesn't list. They stay until "
            "`dxm remove` takes them out."
        )
