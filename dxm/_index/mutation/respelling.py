"""A held picture's id as the incoming source would spell it.

A picture's id is its path in its source, so it changes with a rename, and differs between a folder
and a table of that folder.
"""

import os
from collections import Counter
from urllib.parse import urlparse
from urllib.request import url2pathname

import numpy as np

from dxm._index.mutation.held import Held, unnumbered
from dxm._index.mutation.incoming import Incoming
from dxm._store.row_table import FILE, PICTURE


def respelled_ids(held: Held, new: Incoming) -> np.ndarray:
    """For each held row. Those whose names the incoming rows list keep their ids."""
    ids = held.source_ids.copy()
    if new.naming != "file" or new.files is None:
        return ids
    old_names = [unnumbered(own) for own in ids]
    names = [unnumbered(own) for own in new.ids]
    listed, known = set(names), set(old_names)
    by_file = dict(zip(new.files, names, strict=True))
    pictures = zip(new.contents[PICTURE], names, strict=True)
    by_picture = {picture: name for picture, name in pictures if name not in known}

    moves: Counter[tuple[str, str]] = Counter()
    unlisted = [holder for holder, name in enumerate(old_names) if name not in listed]
    new_names = {}
    for holder in unlisted:
        file = held.column(FILE)[holder]
        same_picture = by_picture.get(held.column(PICTURE)[holder])
        if file in by_file:
            new_names[holder] = by_file[file]
        elif same_picture:
            moves[_folders_that_differ(old_names[holder], same_picture)] += 1
            if file and not os.path.exists(url2pathname(urlparse(file).path)):
                new_names[holder] = same_picture
    # If a folder was renamed or copied, its edited pictures have gone the way of the others.
    for (old_folder, new_folder), _ in moves.most_common(1):
        for holder in unlisted:
            name = new_folder + old_names[holder].removeprefix(old_folder)
            if old_names[holder].startswith(old_folder) and name in listed:
                new_names.setdefault(holder, name)
    for holder, name in new_names.items():
        ids[holder] = name + ids[holder].removeprefix(old_names[holder])
    return ids


def _folders_that_differ(old: str, new: str) -> tuple[str, str]:
    """What is left of two paths without their common end: "a/" and "b/c/" of a/x and b/c/x."""
    old_parts, new_parts = old.split("/"), new.split("/")
    n_common = 0
    while old_parts and new_parts and old_parts[-1] == new_parts[-1]:
        old_parts.pop()
        new_parts.pop()
        n_common += 1
    if not n_common:
        return old, new
    return "".join(f"{part}/" for part in old_parts), "".join(f"{part}/" for part in new_parts)
