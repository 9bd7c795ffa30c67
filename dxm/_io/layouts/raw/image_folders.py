"""Images that no table lists. Folders may name splits and classes.

A *sidecar* is a file that goes with one image: its .txt, .json, .cls or .xmp.
"""

import json
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from dxm._data.photo_tags import NAMES, xmp_tags
from dxm._io.formats.lines import decoding
from dxm._io.layouts.raw import exports
from dxm._io.layouts.raw.plan import (
    ItemPlan,
    Listing,
    SourceFiles,
    composed,
    escaped,
    is_image,
    split_of_folder,
    table_of,
)
from dxm._io.variable import explained

TEXT_SUFFIXES = ("txt", "caption", "text")
SUFFIXES = (*TEXT_SUFFIXES, "json", "cls")
FOLDER_SUFFIXES = (*SUFFIXES, "xmp")
#: The columns that a layout fills itself.
IMAGE, TEXT, FOLDER = "image", "txt", "folder"
WORD = re.compile(r"[^\W\d_]{2}|[^\x00-\x7f]")
SENTENCE_END = re.compile(r"""[.!?。।]["')”]?$""")


def record_of(files: Mapping[str, bytes], place: str, encoding: str) -> dict[str, Any]:
    """From the contents of an image's files, by suffix."""
    record: dict[str, Any] = {}
    if "json" in files:
        with explained(f"{place}.json", "JSON"):
            about = json.loads(files["json"])
        about = exports.without_position(about)
        for key, value in (about if isinstance(about, dict) else {"json": about}).items():
            record[f"json.{key}" if key in (IMAGE, TEXT, FOLDER) else key] = value
    if "cls" in files:
        record["class"] = _decoded(files["cls"], f"{place}.cls", encoding)
    for suffix in (suffix for suffix in TEXT_SUFFIXES if suffix in files):
        text = _decoded(files[suffix], f"{place}.{suffix}", encoding)
        record[suffix if TEXT in record else TEXT] = text
    return record


def _decoded(content: bytes, file: str, encoding: str) -> str:
    with decoding(file, encoding):
        return content.decode(encoding).strip()


def listing_of(origin: str, records: list[dict[str, Any]], places: list[str]) -> Listing:
    texts = [record[TEXT] for record in records if record.get(TEXT)]
    roles = {"image": [IMAGE]}
    # Detectors keep their boxes, which are only numbers, in such files too.
    if 2 * sum(bool(WORD.search(text)) for text in texts) > len(texts):
        roles["text"] = [TEXT]
        _cut_into_captions(records, by_line=_hold_a_caption_a_line(texts))
    elif texts:
        for record in records:
            record["annotation"] = record.pop(TEXT, None)
    return Listing(origin, table_of(records), places, roles=roles)


def _cut_into_captions(records: list[dict[str, Any]], by_line: bool) -> None:
    for record in records:
        text = record.get(TEXT, "")
        is_copy = str(record.get("caption", "")).strip() == text  # img2dataset writes it twice
        if is_copy:
            record.pop("caption", None)
        record[TEXT] = text.splitlines() if by_line and not is_copy else [text]


def _hold_a_caption_a_line(texts: list[str]) -> bool:
    """One answer for all files, so that a caption's capital letter doesn't decide."""
    several = [lines for text in texts if len(lines := text.splitlines()) > 1]
    return 2 * sum(map(_is_prose, several)) < len(several)


def _is_prose(lines: list[str]) -> bool:
    """Prose has paragraphs, or sentences that run on into the next line."""
    lines = [line.strip() for line in lines]
    if "" in lines:
        return True
    runs_on = any(
        not SENTENCE_END.search(line) and following[0].islower()
        for line, following in pairwise(lines)
    )
    return runs_on and (lines[0][0].isupper() or bool(SENTENCE_END.search(lines[-1])))


#: Folders that hold the captions of the images in a folder beside them.
CAPTION_FOLDERS = ("captions", "texts", "text", "txt")
#: Names that cameras and people give to folders that are no classes.
NO_CLASSES = {"images", "image", "imgs", "img", "photos", "pictures", "dcim", "data"}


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
        record, stated = _read_sidecars(path, files, source, found) if files else ({}, {})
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
    keys += [_key(folders, other, "json") for other in exports.takeout_stems(composed(name))]
    return {key[1]: present[key] for key in reversed(keys) if key in present}


def _read_sidecars(
    image: Path, files: dict[str, Path], source: SourceFiles, found: ItemPlan
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns whose roles are open, and those that are the photograph's own metadata."""
    with explained(source.shown(image), "an image with its texts"):
        contents = {suffix: file.read_bytes() for suffix, file in files.items()}
    place = source.shown(files.get("json", image).with_suffix(""))
    if source.request.for_search and "json" in contents and not _is_json(contents["json"]):
        found.notes.append(f"Left out {source.shown(files['json'])}, which is damaged.")
        del contents["json"]
    record = record_of(contents, place, source.request.reading.encoding)
    facts = {}
    if exports.is_takeouts(record):
        facts = exports.from_takeout(record)
        record = {key: record[key] for key in (TEXT, "class") if key in record}
    if "xmp" in contents:
        try:
            facts |= xmp_tags(contents["xmp"])
        except (SyntaxError, ValueError, LookupError):
            found.notes.append(f"Left out {source.shown(files['xmp'])}, which is damaged.")
    return record, facts


def _is_json(content: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(content)
        return True
    return False


def _splits_and_folders(paths: list[tuple[str, ...]]) -> tuple[list[str | None], list[str]]:
    """Each image's split, and the folders that remain of its path."""
    level = _level_of_splits(set(paths))
    splits: list[str | None] = [None] * len(paths)
    if level is not None:
        splits = [split_of_folder(path[level]) if len(path) > level else None for path in paths]
        paths = [path[level + 1 :] or path[:level] for path in paths]
    kept = {path: [name for name in path if name.lower() not in NO_CLASSES] for path in set(paths)}
    rests = [rest for rest in kept.values() if rest]
    # A folder that wraps all of them says nothing.
    while len({rest[0] for rest in rests if rest}) == 1 and any(len(rest) > 1 for rest in rests):
        for rest in rests:
            del rest[:1]
    return splits, ["/".join(kept[path]) for path in paths]


def _level_of_splits(paths: set[tuple[str, ...]]) -> int | None:
    """Among bus and boat, a folder called train is a class."""
    for level in range(max(map(len, paths))):
        names = {path[level] for path in paths if len(path) > level}
        splits = [split for split in map(split_of_folder, names) if split]
        if len(splits) == len(names) or ("train" in splits and len(set(splits)) > 1):
            return level
    return None
