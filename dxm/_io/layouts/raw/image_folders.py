"""Images that no table lists. Folders may name splits and classes.

A *sidecar* is a file that goes with one image: its .txt, .json or .cls, in a folder or a shard.
"""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

from dxm._errors import InputError
from dxm._io.layouts.raw import image_folders as sidecars
from dxm._io.layouts.raw.plan import (
    ItemPlan,
    Listing,
    SourceFiles,
    is_image,
    split_of_folder,
    table_of,
)
from dxm._io.variable import explained

TEXT_SUFFIXES = ("txt", "caption", "text")
SUFFIXES = (*TEXT_SUFFIXES, "json", "cls")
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
        for key, value in (about if isinstance(about, dict) else {"json": about}).items():
            record[f"json.{key}" if key in (IMAGE, TEXT, FOLDER) else key] = value
    if "cls" in files:
        record["class"] = _decoded(files["cls"], f"{place}.cls", encoding)
    for suffix in (suffix for suffix in TEXT_SUFFIXES if suffix in files):
        text = _decoded(files[suffix], f"{place}.{suffix}", encoding)
        record[suffix if TEXT in record else TEXT] = text
    return record


def _decoded(content: bytes, file: str, encoding: str) -> str:
    try:
        return content.decode(encoding).strip()
    except UnicodeError:
        raise InputError(
            f"{file} is not {encoding.removesuffix('-sig').upper()} text. Save it as UTF-8, or "
            "name its encoding, as in --encoding cp1252."
        ) from None
    except LookupError:
        raise InputError(f"There is no encoding {encoding!r}.") from None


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
    images = [path for path in source.files if is_image(path.name)]
    if not images or not source.is_folder:
        return None
    found = ItemPlan([], set(images))
    names = [path.relative_to(source.root) for path in images]
    splits, folders = _splits_and_folders([name.parts[:-1] for name in names])
    present = set(source.files)
    top = source.path.resolve().name
    records = []
    for path, name, folder in zip(images, names, folders, strict=True):
        files = _files_beside(path, source.root, present)
        found.used.update(files.values())
        with explained(source.shown(path), "an image with its texts"):
            contents = {suffix: file.read_bytes() for suffix, file in files.items()}
        place = source.shown(path.with_suffix(""))
        record = sidecars.record_of(contents, place, source.request.reading.encoding)
        record[sidecars.IMAGE] = _printable(f"{top}/{name.as_posix()}")
        if any(folders):
            record[sidecars.FOLDER] = _printable(folder)
        records.append(record)
    listing = sidecars.listing_of(str(source.path), records, [""] * len(records))
    listing.addresses[sidecars.IMAGE] = [str(path.resolve()) for path in images]
    listing.splits = splits
    has_labels = {"class", "label", "labels", "category"} & set(listing.table.column_names)
    if by_class and not has_labels and len(set(folders) - {""}) > 1:
        listing.roles["label"] = [sidecars.FOLDER]
        found.labelled_by_folder = "label" not in source.request.columns
    found.listings.append(listing)
    return found


def _printable(name: str) -> str:
    return name.encode(errors="replace").decode()


def _files_beside(image: Path, root: Path, present: set[Path]) -> dict[str, Path]:
    """By suffix: a.txt, a.jpg.txt, or captions/a.txt for images/a.jpg."""
    stems = [image.with_suffix(""), image]
    parts = stems[0].relative_to(root).parts
    for level in range(len(parts) - 1):
        if parts[level].lower() in NO_CLASSES:
            stems += [
                root.joinpath(*parts[:level], n, *parts[level + 1 :]) for n in CAPTION_FOLDERS
            ]
    found: dict[str, Path] = {}
    for stem in stems:
        for suffix in sidecars.SUFFIXES:
            for spelling in (suffix, suffix.upper()):
                if (path := Path(f"{stem}.{spelling}")) in present:
                    found.setdefault(suffix, path)
    return found


def _splits_and_folders(paths: list[tuple[str, ...]]) -> tuple[list[str | None], list[str]]:
    """Each image's split, and the folders that remain of its path."""
    level = _level_of_splits(set(paths))
    splits: list[str | None] = [None] * len(paths)
    if level is not None:
        splits = [split_of_folder(path[level]) if len(path) > level else None for path in paths]
        paths = [path[level + 1 :] or path[:level] for path in paths]
    paths = [tuple(name for name in path if name.lower() not in NO_CLASSES) for path in paths]
    # A folder that wraps all of them says nothing.
    while len({path[0] for path in paths if path}) == 1 and any(len(path) > 1 for path in paths):
        paths = [path[1:] for path in paths]
    return splits, ["/".join(path) for path in paths]


def _level_of_splits(paths: set[tuple[str, ...]]) -> int | None:
    """Among bus and boat, a folder called train is a class."""
    for level in range(max(map(len, paths))):
        names = {path[level] for path in paths if len(path) > level}
        splits = [split for split in map(split_of_folder, names) if split]
        if len(splits) == len(names) or ("train" in splits and len(set(splits)) > 1):
            return level
    return None
