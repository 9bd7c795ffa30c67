"""Images that no table lists. Folders may name splits and classes."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dxm._data.photo_tags import NAMES
from dxm._io.layouts.raw.plan import (
    ItemPlan,
    SourceFiles,
    composed,
    escaped,
    is_image,
    split_of_folder,
)
from dxm._io.layouts.raw.sidecars import (
    FOLDER,
    IMAGE,
    SUFFIXES,
    listing_of,
    read_sidecars,
    takeout_stems,
)

#: Folders that hold the captions of the images in a folder beside them.
CAPTION_FOLDERS = ("captions", "texts", "text", "txt")
#: Names that cameras and people give to folders that are no classes.
NO_CLASSES = {"images", "image", "imgs", "img", "photos", "pictures", "dcim", "data"}
FOLDER_SUFFIXES = (*SUFFIXES, "xmp")


def plan(source: SourceFiles, by_class: bool = True) -> ItemPlan | None:
    n_above = len(source.root.parts)
    images = [path for path in source.files if is_image(path.name)]
    if not images or not source.is_folder:
        return None
    found = ItemPlan([], set(images))
    places = [path.parts[n_above:] for path in images]
    splits, folders = _splits_and_folders([place[:-1] for place in places])
    has_folders = any(folders)
    present = {
        _key(path.parts[n_above:-1], path.stem, suffix): path
        for path in source.files
        if (suffix := path.suffix[1:].lower()) in FOLDER_SUFFIXES
    }
    names = _names(source.path.resolve().name, places)
    facts: set[str] = set()
    records = []
    for path, place, name, folder in zip(images, places, names, folders, strict=True):
        files = _files_beside(place, present) if present else {}
        found.used.update(files.values())
        record, stated = read_sidecars(path, files, source, found) if files else ({}, {})
        facts.update(stated.keys() - record.keys())
        records.append(stated | record | {IMAGE: name})
        if has_folders:
            records[-1][FOLDER] = composed(escaped(folder))
    listing = listing_of(source.shown(source.path), records, [""] * len(records))
    listing.addresses[IMAGE] = [os.path.abspath(path) for path in images]
    listing.splits = splits
    listing.facts = sorted(facts)
    has_labels = {"class", "label", "labels", "category"} & set(listing.table.column_names)
    if by_class and not has_labels and len(set(folders) - {""}) > 1:
        listing.roles["label"] = [FOLDER]
        found.labelled_by_folder = "label" not in source.request.columns
    else:
        listing.facts.append(FOLDER)
        found.has_one_folder = by_class and has_folders and not has_labels
    found.stated = [FOLDER, *(NAMES if facts else ())]
    found.listings.append(listing)
    return found


def _names(top: str, places: list[tuple[str, ...]]) -> list[str]:
    """The ids. Where two names differ only in how an accent is written, each stays as it is."""
    written = [escaped("/".join((top, *place))) for place in places]
    names = list(map(composed, written))
    counts = Counter(names)
    return [name if counts[name] == 1 else own for name, own in zip(names, written, strict=True)]


def _key(folders: Sequence[str], stem: str, suffix: str) -> tuple[str, str]:
    return composed("/".join((*folders, stem))), suffix


def _files_beside(place: tuple[str, ...], present: dict[tuple[str, str], Path]) -> dict[str, Path]:
    """By suffix: a.txt, a.jpg.txt, or captions/a.txt for images/a.jpg."""
    *folders, name = place
    stem = name.rpartition(".")[0]
    stems = [(folders, stem), (folders, name)]
    for level, folder in enumerate(folders):
        if folder.lower() in NO_CLASSES:
            before, after = folders[:level], folders[level + 1 :]
            stems += [([*before, other, *after], stem) for other in CAPTION_FOLDERS]
    keys = [_key(*start, suffix) for start in stems for suffix in FOLDER_SUFFIXES]
    keys += [_key(folders, other, "json") for other in takeout_stems(composed(name))]
    return {key[1]: present[key] for key in reversed(keys) if key in present}


def _splits_and_folders(paths: list[tuple[str, ...]]) -> tuple[list[str | None], list[str]]:
    """Each image's split, and the folders that remain of its path."""
    splits: dict[tuple[str, ...], str | None] = dict.fromkeys(paths)
    kept = {path: _without_fillers(path) for path in splits}
    if (level := _level_of_splits(set(paths))) is not None:
        below = {path: _without_fillers(path[level + 1 :]) for path in splits if len(path) > level}
        # Beside classes below the splits, a folder above them all is no class of the rest.
        is_wrapped = any(below.values()) and len({path[:level] for path in below}) == 1
        for path, folders in below.items():
            splits[path] = split_of_folder(path[level])
            kept[path] = folders if folders or is_wrapped else _without_fillers(path[:level])
    rests = [rest for rest in kept.values() if rest]
    # A folder that wraps all of them says nothing.
    while len({rest[0] for rest in rests if rest}) == 1 and any(len(rest) > 1 for rest in rests):
        for rest in rests:
            del rest[:1]
    return [splits[path] for path in paths], ["/".join(kept[path]) for path in paths]


def _without_fillers(folders: tuple[str, ...]) -> list[str]:
    return [name for name in folders if name.lower() not in NO_CLASSES]


def _level_of_splits(paths: set[tuple[str, ...]]) -> int | None:
    """Among bus and boat, a folder called train is a class."""
    for level in range(max(map(len, paths))):
        names = {path[level] for path in paths if len(path) > level}
        splits = [split for split in map(split_of_folder, names) if split]
        if len(splits) == len(names) or ("train" in splits and len(set(splits)) > 1):
            return level
    return None
