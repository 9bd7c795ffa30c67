"""The Karpathy splits: ``dataset_coco.json`` and its like for Flickr8k and Flickr30k."""

from pathlib import PurePosixPath
from typing import Any

from dxm._io.layouts.raw.documents import has_records, json_files, mentions, read_document
from dxm._io.layouts.raw.plan import ItemPlan, Listing, table_of
from dxm._io.layouts.raw.source import SourceFiles
from dxm._io.variable import explained


def plan(source: SourceFiles) -> ItemPlan | None:
    found = ItemPlan([], set())
    for path in json_files(source):
        document = read_document(path, source) if mentions(path, "sentences") else {}
        if not has_records(document, "images", "filename", "sentences"):
            continue
        origin = source.shown(path)
        with explained(origin, "a Karpathy split"):
            records = [_record(image) for image in document["images"]]
        places = [f"{origin}, image {number}: " for number in range(1, len(records) + 1)]
        roles = {"image": ["filename"], "text": ["sentences"]}
        found.listings.append(Listing(origin, table_of(records), places, path, roles))
        found.used.add(path)
        found.left_out += [f"{origin}:tokens", f"{origin}:sentids"]
    return found if found.listings else None


def _record(image: dict[str, Any]) -> dict[str, Any]:
    record = {key: value for key, value in image.items() if key not in ("sentids", "filepath")}
    record["filename"] = str(PurePosixPath(image.get("filepath", ""), image["filename"]))
    record["sentences"] = [_text(sentence) for sentence in image["sentences"]]
    return record


def _text(sentence: str | dict[str, Any]) -> str:
    if isinstance(sentence, str):
        return sentence
    return str(sentence["raw"]) if "raw" in sentence else " ".join(sentence["tokens"])
