"""What the field's customary names say about a variable or a file: its split, medium and role."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.texts import Texts, as_texts
from dxm._errors import InputError
from dxm._io.variable import Variable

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


#: restval rows lie in variables of their own, and join train only once they are paired.
PART_WORDS = SPLIT_WORDS | {"restval": "restval"}
MEDIA = {
    **dict.fromkeys(("im", "ims", "img", "imgs", "image", "images", "vision"), "image"),
    **dict.fromkeys(("txt", "txts", "text", "texts", "cap", "caps"), "text"),
    **dict.fromkeys(("caption", "captions", "sentence", "sentences"), "text"),
}
LABEL_WORDS = {
    *("l", "y", "gt", "gnd", "lab", "label", "labels", "class", "category", "target", "targets"),
    *("truth", "truelabel", "truelabels", "groundtruth"),
}
#: As often the classes' names as each row's class, so only the content can tell.
LOOSE_LABEL_WORDS = {"labs", "lbl", "lbls", "cls", "classes", "categories", "onehot"}
ID_WORDS = {"id", "ids"}
INDEX_WORDS = {"idx", "idxs", "ind", "inds", "index", "indexes", "indices", "rows"}
FEATURE_WORDS = {"fea", "feat", "feats", "feature", "features"}
SHARD_WORDS = {"part", "shard", "chunk", "batch", "rank"}
LONGEST_WORD = 200  # cutting one at every place takes quadratic time
VIEW = re.compile(r"(?:x|v|view|fea|data)_?(\d+)", re.IGNORECASE)
GLUED_TO_SPLITS = {*MEDIA, *LABEL_WORDS, *ID_WORDS, *INDEX_WORDS, "x", "mask", "data", "set"}


@dataclass(frozen=True)
class Name:
    split: str | None
    #: Without the split: the variable's name, then those of its groups, file and folders.
    stems: tuple[str, ...]
    #: Whether its own name is a split and nothing else.
    is_bare: bool

    @property
    def stem(self) -> str:
        return self.stems[0] if self.stems else ""

    @property
    def words(self) -> set[str]:
        return set(words_in(self.stem))

    def outer(self) -> "Name":
        return replace(self, stems=self.stems[1:] or self.stems)


def words_in(text: str) -> list[str]:
    return [word.lower() for word in WORD.findall(text)]


def media_in(text: str) -> list[str]:
    return list(dict.fromkeys(MEDIA[word] for word in words_in(text) if word in MEDIA))


def medium_of(text: str) -> str | None:
    """Image or text, if a name speaks of just one."""
    media = media_in(text)
    return media[0] if len(media) == 1 else None


def file_stem(file: str) -> str:
    return PurePath(file.removesuffix(".gz")).stem


def read_name(variable: Variable, split_words: Mapping[str, str] = PART_WORDS) -> Name:
    own = variable.cell or variable.name
    places = [*variable.folders, file_stem(variable.file)]
    if own in ("", "arr_0"):
        own = places.pop()
    own_levels = [_words(level, split_words) for level in re.split(r"[./]", own)]
    outer_levels = [_words(place, split_words) for place in places]

    splits = [split for level in own_levels for split in _splits(level, split_words)]
    for level in reversed(outer_levels):
        stated = set(_splits(level, split_words))
        if len(stated) == 1:  # train_test.mat says nothing about its variables
            splits += stated
    stems = [_stem(level, split_words) for level in reversed([*outer_levels, *own_levels])]
    return Name(splits[0] if splits else None, tuple(filter(None, stems)), is_bare=not stems[0])


def read_names(variables: list[Variable]) -> dict[Variable, Name]:
    """Each name in the light of the others."""
    splits = {read_name(variable).split for variable in variables}
    unmeant = set()
    if splits <= {None, "val"}:  # features_val.npz alone is a whole collection
        unmeant = {word for word, split in PART_WORDS.items() if split == "val"}
    if any("train" in words_in(v.name or file_stem(v.file)) for v in variables):
        unmeant.add("trainval")
    split_words = {word: split for word, split in PART_WORDS.items() if word not in unmeant}
    return {variable: read_name(variable, split_words) for variable in variables}


def _words(level: str, split_words: Mapping[str, str]) -> list[str]:
    level = level.rpartition("=")[2]  # as in split=train
    words = [word for word in re.split(r"[_\-. ]+", level) if word]
    if "*" in level:  # the number of a shard
        words = [word for word in words if word.lower().strip("*") not in SHARD_WORDS]
        words = [word.strip("*") for word in words if word != "*"]
    return [piece for word in words for piece in _unglued(word, split_words)]


def _unglued(word: str, split_words: Mapping[str, str]) -> list[str]:
    """VTest, testL, Xtrain and train2017 are two words. latest and testimony are one."""
    if word.lower() in PART_WORDS or len(word) > LONGEST_WORD:
        return [word]
    for cut in range(1, len(word)):
        head, tail = word[:cut], word[cut:]
        is_new_word = tail[0].isupper() and (head[-1].islower() or tail[1:2].islower())
        if head.lower() in split_words and head.lower() != "re":
            is_year = len(tail) == 4 and tail.isdecimal()
            if is_new_word or is_year or (len(head) > 3 and tail.lower() in GLUED_TO_SPLITS):
                return [head] if is_year else [head, tail]
        first = WORD.match(tail)
        if first and first[0].lower() in split_words:
            is_letter = len(head) == 1 and head.isupper() and head in "ITLXYV" and tail.islower()
            is_known = first[0] == tail and (is_letter or head.lower() in GLUED_TO_SPLITS)
            if is_new_word or (is_known and tail.lower() not in ("re", "ts")):
                return [piece for piece in (head, first[0], tail[first.end() :]) if piece]
    return [word]


def _splits(words: list[str], split_words: Mapping[str, str]) -> list[str]:
    return [split_words[word.lower()] for word in words if word.lower() in split_words]


def _stem(words: list[str], split_words: Mapping[str, str]) -> str:
    rest = [word for word in words if word.lower() not in split_words]
    if len(rest) > 1 and rest[-1].lower() in FEATURE_WORDS:
        rest.pop()
    return "_".join(rest)
