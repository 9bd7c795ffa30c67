"""What a column's heading says that it is, in tables of features and in listings of raw items.

Headings are compared in the form that ``plain`` gives. In a tuple, the likeliest comes first.
"""

import re

#: What ``--column`` can say of a listing's column.
ROLES = ("image", "text", "label", "id", "split", "group")
#: As a column's name, this says that no column has the role.
NO_COLUMN = "none"

IMAGE_NAMES = (
    *("image_path", "img_path", "image_file", "image", "img", "photo", "picture", "path"),
    *("filepath", "file_path", "filename", "file_name", "file", "image_name"),
)
TEXT_NAMES = (
    *("text", "caption", "captions", "sentence", "sentences", "description", "txt"),
    *("title", "tags"),
)
NUMBERED_TEXT = re.compile(r"(caption|text|sentence|description|comment)_?\d+")
#: These may stand anywhere in a longer heading.
TEXT_WORDS = {"caption", "captions", "alt", "prompt"}
LABEL_NOUNS = {"label", "labels", "class", "classes", "category", "categories"}
#: With one of these, a heading tells something about a caption or a label, and is none.
ABOUT_WORDS = {"score", "confidence", "count", "number", "source", "length", "language", "lang"}
LABELS = {*LABEL_NOUNS, "target", "y", "gt"}

#: A listing has its images' names to fall back on, so it takes only these for ids.
ID_NAMES = ("id", "ids", "pair_id", "sample_id", "key")
ROW_IDS = {"id", "ids", "sample", "sample_id", "pair_id", "row_id"}  # these may not repeat
POSITIONS = {"", "index", "row", "unnamed_0", "index_level_0"}  # ids for want of better
OTHER_IDS = {"key", "name", "file", "filename", "imgid", "imageid"}
GROUPS = ("group", "groups", "group_id")

SPLITS = {"split", "set", "subset", "partition"}
_FLAGGED = {
    **dict.fromkeys(("train", "training", "training_img"), ("train", "test")),
    **dict.fromkeys(("test", "testing", "query"), ("test", "train")),
    **dict.fromkeys(("val", "valid", "validation"), ("val", "train")),
    "gallery": ("gallery", "test"),
}
#: Headings over cells that are true or false, with the split of a true row and of a false one.
SPLIT_FLAGS = {start + word: sides for word, sides in _FLAGGED.items() for start in ("is_", "is")}
#: What the rows that share an image have in common.
OF_AN_IMAGE = re.compile(
    r"(image|img|photo|picture|video|item|coco)_?(id|name|file|path|url)?|file_?(name|path)?|path"
)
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
    return plain(heading) in SPLIT_FLAGS


def is_bookkeeping(heading: str) -> bool:
    return marks_a_split(heading) or BOOKKEEPING.fullmatch(plain(heading)) is not None


def is_heading(cell: str) -> bool:
    """Whether a cell shows that its row is the header of a table of features."""
    return role_of(cell) is not None and plain(cell) != "y"  # which may as well be a label


def is_listing_heading(cell: str) -> bool:
    """Likewise for a listing of raw items."""
    name = plain(cell)
    is_known = name in (*IMAGE_NAMES, *TEXT_NAMES, *ID_NAMES, *GROUPS)
    return is_known or role_of(name) in ("labels", "split") or bool(NUMBERED_TEXT.fullmatch(name))
