"""Which held row an edited row was, in a source whose ids are only positions.

Positions shift when a table gains or loses a row, so a row is placed by its unchanged neighbours.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

import numpy as np

from dxm._index.mutation.held import NO_ROW
from dxm._index.mutation.recognising import Recognition

#: A held row's source, what its id has before the number, and the number.
Place = tuple[str, str, int]


def numbered(name: str) -> tuple[str, int]:
    """For p007, ("p", 7). The number is -1 if there is none."""
    stem = name.rstrip("0123456789")
    return stem, int(name[len(stem) :] or -1)


def align(found: Recognition, open_ended: bool) -> tuple[np.ndarray, list[int]]:
    """For each incoming row the held row that it is an edit of, or NO_ROW, and the unclear rows.

    Those are either new, or edits of held rows that nothing else accounts for. If ``open_ended``,
    rows at a table's ends are placed too, by the one neighbour they have.
    """
    new, held = found.new, found.held
    edits = np.full(len(new), NO_ROW)
    related = {one for one in set(held.sources) if one == found.home or found.is_version_of(one)}
    free = {h for h in np.flatnonzero(~found.has_twin).tolist() if held.sources[h] in related}
    free = {holder for holder in free if held.splits[holder] not in new.other_splits}
    changed = np.flatnonzero((found.twins == NO_ROW) & ~new.repeated).tolist()
    for key in new.identifying if changed else []:
        by_content = {found.contents[key][holder]: holder for holder in sorted(free)}
        for row in changed:
            holder = by_content.get(new.contents[key][row] or None)
            if holder in free and edits[row] == NO_ROW:
                edits[row] = holder
                free.remove(holder)

    free_at: dict[Place, list[int]] = defaultdict(list)
    for holder in free:
        free_at[held.sources[holder], *numbered(held.source_ids[holder])].append(holder)
    unclear = []
    for run, places in _runs(found, np.maximum(found.twins, edits), open_ended) if free else ():
        if len(places) > 1:
            unclear += run
            continue
        for row in run:
            stem, number = numbered(new.ids[row])
            source, stem, offset = next(iter(places), (found.home or "", stem, 0))
            holders = free_at.get((source, stem, number + offset), [])
            # With no neighbour at all, only a table of the old length can be taken by position.
            if len(holders) > 1 or (not places and len(new) < len(free)):
                unclear.append(row)
            elif holders:
                edits[row] = holders[0]
    return edits, unclear if free - set(edits.tolist()) else []


def _runs(
    found: Recognition, known: np.ndarray, open_ended: bool
) -> Iterator[tuple[list[int], set[Place]]]:
    """Each run of rows that have no ``known`` held row, with how its neighbours have shifted."""
    new, held = found.new, found.held

    def shift(row: int) -> Place:
        stem, number = numbered(held.source_ids[known[row]])
        return held.sources[known[row]], stem, number - numbered(new.ids[row])[1]

    rows = sorted(np.flatnonzero(~new.repeated).tolist(), key=lambda row: numbered(new.ids[row]))
    for _, table in groupby(rows, key=lambda row: numbered(new.ids[row])[0]):
        runs = [list(run) for _, run in groupby(table, key=lambda row: known[row] == NO_ROW)]
        for place, run in enumerate(runs):
            neighbours = [one[-1] for one in runs[:place][-1:]]
            neighbours += [one[0] for one in runs[place + 1 : place + 2]]
            if known[run[0]] == NO_ROW and (len(neighbours) == 2 or open_ended):
                yield run, set(map(shift, neighbours))
