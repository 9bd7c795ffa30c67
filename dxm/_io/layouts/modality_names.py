"""Calling img_emb "image" and text_embeds "text", where nobody relies on the longer name."""

import re
from pathlib import Path

from dxm._data.input_rows import Parts
from dxm._io.formats.by_suffix import COMMON_SUFFIXES, suffix_of
from dxm._io.names import file_stem, medium_of, read_name
from dxm._io.plan import FeaturePlan, is_modality, kind_of
from dxm._io.split_names import SPLIT_WORDS
from dxm._io.variable import Variable

#: The hashing papers' names, where they come as a pair.
LETTERS = ({"V": "image", "Y": "text"}, {"X": "image", "Y": "text"})
RELEASED_SPLITS = (None, "train", "test", "gallery")


def rename(parts: Parts, plan: FeaturePlan, mapped: set[str]) -> None:
    """What the first release could read keeps the names that it had there."""
    if _was_always_read(plan, parts):
        return
    names = list(dict.fromkeys(name for rows in parts.values() for name in rows.features))
    media = {name: medium_of(name) for name in names}
    for letters in LETTERS:
        if set(letters) == set(names):
            media.update(letters)
    new = {}
    for name, medium in media.items():
        if medium and name not in mapped and list(media.values()).count(medium) == 1:
            new[name] = medium
    for rows in parts.values():
        rows.features = {new.get(name, name): read for name, read in rows.features.items()}
        rows.absent = {new.get(name, name): marks for name, marks in rows.absent.items()}
        rows.sources = {new.get(role, role): origin for role, origin in rows.sources.items()}


def _was_always_read(plan: FeaturePlan, parts: Parts) -> bool:
    if plan.row_lists or not set(plan.splits) <= set(RELEASED_SPLITS):
        return False
    if any(" rows for " in origin for rows in parts.values() for origin in rows.sources.values()):
        return False
    essential = [v for (_, r), v in plan.roles.items() if is_modality(r) or kind_of(r) == "labels"]
    return all(map(_is_plain, essential))


def _is_plain(variable: Variable) -> bool:
    """In a common format, in no subfolder, and with its split as a word of its own."""
    if variable.folders or variable.is_sharded or variable.first_index is not None:
        return False
    if suffix_of(Path(variable.file)) not in COMMON_SUFFIXES:
        return False
    text = f"{file_stem(variable.file)} {variable.name}"
    words = re.split(r"[_\-./ ]+|(?=Train|Test)", text)
    return not read_name(variable).split or any(word.lower() in SPLIT_WORDS for word in words)
