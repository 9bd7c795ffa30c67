"""The JSON documents of the caption world, which list images and are no tables."""

import json
import re
from pathlib import Path
from typing import Any

from dxm._io.formats.lines import open_text, whole_text
from dxm._io.layouts.raw.source import SourceFiles
from dxm._io.variable import explained

FIRST_KEYS = "info|licenses|images|annotations|categories|dataset|type"
OPENING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(%b)"' % FIRST_KEYS.encode())


def json_files(source: SourceFiles) -> list[Path]:
    """Those that aren't about the one image of their own name, of which there may be millions."""
    others = {path.with_suffix("") for path in source.files if path.suffix.lower() != ".json"}
    found = [path for path in source.files if path.suffix.lower() == ".json"]
    return [path for path in found if path.with_suffix("") not in others]


def mentions(path: Path, key: str) -> bool:
    """A cheap look at both ends, since parsing COCO's other files would take gigabytes."""
    with explained(path, "JSON"), path.open("rb") as file:
        head = file.read(1 << 16)
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        tail = file.read()
    quoted = f'"{key}"'.encode()
    return bool(OPENING.match(head)) and (quoted in head or quoted in tail)


def read_document(path: Path, source: SourceFiles) -> dict[str, Any]:
    """The object, or an empty one where the file has an object on each line."""
    with explained(source.shown(path), "JSON"), open_text(path, source.request.reading) as text:
        try:
            return dict(json.loads(whole_text(text, path, source.shown(path))))
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":
                return {}
            raise


def has_records(document: dict[str, Any], key: str, *fields: str) -> bool:
    """Whether ``key`` lists objects with these fields."""
    records = document.get(key)
    if not isinstance(records, list) or not records or not isinstance(records[0], dict):
        return False
    return all(name in records[0] for name in fields)
