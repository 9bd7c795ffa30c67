"""Flickr8k's and Flickr30k's token files, whose lines are ``name.jpg#0``, a tab and a caption."""

import re
from pathlib import Path

from dxm._errors import InputError
from dxm._io.formats.lines import numbered_lines
from dxm._io.layouts.raw.plan import ItemPlan, Listing, table_of
from dxm._io.layouts.raw.source import SourceFiles, is_image
from dxm._io.variable import explained

LINE = re.compile(r"(?P<image>[^\t#]+\.\w+)(?:#\w+)?#(?P<number>\d{1,9})(?:[\t ]+(?P<caption>.*))?")


def plan(source: SourceFiles) -> ItemPlan | None:
    images = {path.with_suffix("") for path in source.files if is_image(path.name)}
    files = [path for path in source.files if path.with_suffix("") not in images]
    files = [path for path in files if _is_token_file(path)]
    # Flickr8k has every caption a second time, in its words' base forms.
    files = [path for path in files if "lemma" not in path.name] or files
    if not files:
        return None
    return ItemPlan([_listing(path, source) for path in files], set(files))


def _is_token_file(path: Path) -> bool:
    if path.suffix.lower() not in (".txt", ".token", ".tsv"):
        return False
    with explained(path, "text"), path.open(encoding="utf-8-sig", errors="replace") as text:
        match = LINE.fullmatch(text.read(4096).strip().partition("\n")[0])
    caption = (match and match["caption"]) or ""
    has_more_columns = "\t" in caption.strip()
    return bool(match and is_image(match["image"])) and not has_more_columns


def _listing(path: Path, source: SourceFiles) -> Listing:
    origin = source.shown(path)
    records = []
    places = []
    for number, line in numbered_lines(path, source.request.reading):
        place = f"{origin}, line {number}: "
        match = LINE.fullmatch(line.strip())
        if not match:
            raise InputError(f"{place}it should be name.jpg#0, a tab and the caption.")
        captions = [match["caption"]] if match["caption"] else []
        records.append(
            {"image": match["image"], "caption": captions, "number": int(match["number"])}
        )
        places.append(place)
    roles = {"image": ["image"], "text": ["caption"]}
    splits = [source.split_of(path)] * len(records)
    return Listing(origin, table_of(records), places, path, roles, splits=splits)
