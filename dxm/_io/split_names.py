"""The words by which files name their splits."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.texts import Texts, as_texts
from dxm._errors import InputError

SPLIT_WORDS = {
    **dict.fromkeys(("tr", "trn", "train", "training", "restval", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("te", "ts", "tst", "test", "testing", "query", "queries"), "test"),
    **dict.fromkeys(("db", "re", "database", "gallery", "retrieval"), "gallery"),
}
#: Capitals, digits and punctuation all part words, as in VTest, testL and val2017.
WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_a-zA-Z]+")


def split_names(cells: Texts, place: object) -> pa.Array:
    """Each cell as "train", "val", "test" or "gallery"."""
    given = as_texts(cells)
    words = pc.utf8_lower(pc.utf8_trim_whitespace(given))
    places = pc.index_in(words, as_texts(list(SPLIT_WORDS)))
    if places.null_count:
        row = pc.index(places.is_null(), True).as_py()
        raise InputError(
            f"{place} gives data row {row + 1} the split {given[row].as_py() or ''!r}. "
            "Use train, val, test or gallery."
        )
    return as_texts(list(SPLIT_WORDS.values())).take(places)


def split_in_name(text: str) -> str | None:
    """The split that a file's or folder's name speaks of, if that is exactly one."""
    words = [word.lower() for word in WORD.findall(text)]
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None
