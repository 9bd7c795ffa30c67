"""What a column's heading says that it is."""

import re

ROW_IDS = {"id", "ids", "sample", "sample_id", "pair_id", "row_id"}  # these may not repeat
POSITIONS = {"", "index", "row", "unnamed_0", "index_level_0"}  # ids for want of better
OTHER_IDS = {"key", "name", "file", "filename", "imgid", "imageid"}
LABELS = {"label", "labels", "class", "classes", "category", "categories", "target", "y", "gt"}
SPLITS = {"split", "set", "subset", "partition"}
GROUPS = {"group", "groups", "group_id"}
#: What the rows that share an image have in common.
OF_AN_IMAGE = re.compile(
    r"(image|img|photo|picture|video|item|coco)_?(id|name|file|path|url)?|file_?(name|path)?|path"
)
SPLIT_MARKS = re.compile(r"is_?(train|training|val|valid|validation|test|testing|query|gallery)")
#: Numbers that place a row, and say nothing of its content.
BOOKKEEPING = re.compile(
    r"(cv_|k_?)?fold(_?(idx|index|no|num|number))?|(train|val|test)_(mask|fold)"
    r"|(image|img|text|txt|caption|cap|pair|sample|row|item)_?(idx|index)|idx"
)


def plain(heading: str) -> str:
    """ "Image ID" as "image_id"."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def role_of(heading: str) -> str | None:
    name = plain(re.sub(r"\.\d+$", "", heading))  # a repeated heading is numbered
    if name in LABELS or re.fullmatch(r"(label|class|category)_(id|name)", name):
        return "labels"
    if name in GROUPS:
        return "group"
    if name and (name in ROW_IDS | POSITIONS | OTHER_IDS or name.endswith("_id")):
        return "ids"
    return "split" if name in SPLITS else None


def marks_a_split(heading: str) -> bool:
    return SPLIT_MARKS.fullmatch(plain(heading)) is not None


def is_bookkeeping(heading: str) -> bool:
    return marks_a_split(heading) or BOOKKEEPING.fullmatch(plain(heading)) is not None


def is_heading(cell: str) -> bool:
    return role_of(cell) is not None and plain(cell) != "y"  # which may as well be a label
