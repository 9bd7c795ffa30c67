"""*Sidecars*: the files that go with one image, in a folder or a shard.

They are its .txt, .json, .cls or .xmp, such as Google Takeout and photo managers export.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from dxm._data import dates
from dxm._data.metadata import is_json
from dxm._data.photo_tags import DESCRIPTION, KEYWORDS, TAKEN, xmp_tags
from dxm._io.formats.lines import decoding
from dxm._io.layouts.raw.plan import ItemPlan, Listing, SourceFiles, table_of
from dxm._io.variable import explained

TEXT_SUFFIXES = ("txt", "caption", "text")
SUFFIXES = (*TEXT_SUFFIXES, "json", "cls")
#: The columns that a layout fills itself.
IMAGE, TEXT, FOLDER = "image", "txt", "folder"
WORD = re.compile(r"[^\W\d_]{2}|[^\x00-\x7f]")
SENTENCE_END = re.compile(r"""[.!?。।]["')”]?$""")
#: Takeout cuts a sidecar's name to this length, before ".json" and any number of a namesake.
TAKEOUT_LENGTH = 46
TAKEOUT_ENDINGS = ("", ".supplemental-metadata")
#: The second IMG.jpg of an album is IMG(1).jpg, and an edited one shares its original's record.
TAKEOUT_NAME = re.compile(
    r"(?P<stem>.*?)(-(edited|bearbeitet|modifié|editado|modificato|bewerkt|edytowane|編集済み))?"
    r"(?P<number>\(\d+\))?(?P<suffix>\.\w+)",
    re.DOTALL,
)
#: The keys of a photograph's position, and of its place on the owner's machine.
PRIVATE = re.compile(
    r"(?i)(.*[:. _-])?(gps.*|geo(data.*|location.*|tag.*|json)?|.*(latitude|longitude|altitude).*"
    r"|lat|lon|lng|lat_?lo?ng?|coord(inate)?s|sourcefile|directory)"
)


def record_of(files: Mapping[str, bytes], place: str, encoding: str) -> dict[str, Any]:
    """From the contents of an image's files, by suffix."""
    record: dict[str, Any] = {}
    if "json" in files:
        with explained(f"{place}.json", "JSON"):
            about = json.loads(files["json"])
        about = without_position(about)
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


def read_sidecars(
    image: Path, files: dict[str, Path], source: SourceFiles, found: ItemPlan
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns whose roles are open, and those that are the photograph's own metadata."""
    with explained(source.shown(image), "an image with its texts"):
        contents = {suffix: file.read_bytes() for suffix, file in files.items()}
    place = source.shown(files.get("json", image).with_suffix(""))
    if source.request.for_search and "json" in contents and not is_json(contents["json"]):
        found.notes.append(f"Left out {source.shown(files['json'])}, which is damaged.")
        del contents["json"]
    record = record_of(contents, place, source.request.reading.encoding)
    facts = {}
    if "photoTakenTime" in record:
        facts = _from_takeout(record)
        record = {key: record[key] for key in (TEXT, "class") if key in record}
    if "xmp" in contents:
        try:
            facts |= xmp_tags(contents["xmp"])
        except (SyntaxError, ValueError, LookupError):
            found.notes.append(f"Left out {source.shown(files['xmp'])}, which is damaged.")
    return record, facts


def takeout_stems(name: str) -> Iterator[str]:
    """The names, less ".json", that Takeout may have given a picture's record."""
    parts = TAKEOUT_NAME.fullmatch(name)
    assert parts is not None
    original = parts["stem"] + parts["suffix"]
    for whole, number in ((name, ""), (original, parts["number"] or "")):
        for ending in TAKEOUT_ENDINGS:
            yield whole + ending + number
            yield (whole + ending)[:TAKEOUT_LENGTH] + number


def _from_takeout(record: dict[str, Any]) -> dict[str, Any]:
    """What it says of the photograph. The rest is about the account, with links into it."""
    moment = record["photoTakenTime"]
    seconds = moment.get("timestamp") if isinstance(moment, dict) else None
    taken = seconds and dates.as_iso(json.dumps({"timestamp": seconds, "formatted": ""}))
    people = record.get("people")
    names = [one.get("name") for one in people if isinstance(one, dict)] if people else []
    facts = {
        TAKEN: taken,
        "photoTakenTime": taken,
        DESCRIPTION: record.get("description"),
        KEYWORDS: record.get("tags"),
        "people": names,
        "favorited": record.get("favorited"),
    }
    return {name: value for name, value in facts.items() if value}


def withheld_columns(names: list[str]) -> list[str]:
    """Of a table that ExifTool wrote. Any other table's columns are its author's choice."""
    return list(filter(PRIVATE.fullmatch, names)) if "SourceFile" in names else []


def without_position(value: Any) -> Any:
    """A sidecar's content, at any depth. img2dataset keeps all of the EXIF as JSON in one text."""
    if isinstance(value, dict):
        kept = (key for key in value if not PRIVATE.fullmatch(key))
        return {key: without_position(value[key]) for key in kept}
    if isinstance(value, list):
        return list(map(without_position, value))
    if isinstance(value, str) and value.startswith("{"):
        with suppress(ValueError, RecursionError):
            record = json.loads(value)
            if (cleaned := without_position(record)) != record:
                return json.dumps(cleaned, ensure_ascii=False)
    return value
