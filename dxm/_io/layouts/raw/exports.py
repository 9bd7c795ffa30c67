"""The sidecars that photo services and managers export: Google Takeout's records, and XMP."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dxm._data import dates
from dxm._data.photo_tags import DESCRIPTION, KEYWORDS, TAKEN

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


def takeout_stems(name: str) -> Iterator[str]:
    """The names, less ".json", that Takeout may have given a picture's record."""
    parts = TAKEOUT_NAME.fullmatch(name)
    assert parts is not None
    original = parts["stem"] + parts["suffix"]
    for whole, number in ((name, ""), (original, parts["number"] or "")):
        for ending in TAKEOUT_ENDINGS:
            yield whole + ending + number
            yield (whole + ending)[:TAKEOUT_LENGTH] + number


def is_takeouts(record: dict[str, Any]) -> bool:
    return "photoTakenTime" in record


def from_takeout(record: dict[str, Any]) -> dict[str, Any]:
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
