"""The files that go with one image: its .txt, .json and .cls, in a folder or a shard."""

import json
import re
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from dxm._errors import InputError
from dxm._io.layouts.raw.plan import Listing, table_of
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
