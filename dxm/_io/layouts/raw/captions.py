"""The files in which the captioning benchmarks list their images.

COCO has its texts in ``captions_*.json``, and its labels in ``instances_*.json``. The Karpathy
splits are ``dataset_coco.json`` and its like. Flickr8k and Flickr30k have token files, whose lines
are ``name.jpg#0``, a tab and a caption.
"""

import json
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

from dxm._errors import InputError
from dxm._io.formats.lines import numbered_lines, open_text, whole_text
from dxm._io.layouts.raw.plan import ItemPlan, Listing, SourceFiles, is_image, table_of
from dxm._io.variable import explained

FIRST_KEYS = "info|licenses|images|annotations|categories|dataset|type"
OPENING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(%b)"' % FIRST_KEYS.encode())


LINE = re.compile(r"(?P<image>[^\t#]+\.\w+)(?:#\w+)?#(?P<number>\d{1,9})(?:[\t ]+(?P<caption>.*))?")


def _files_of_many(source: SourceFiles, *suffixes: str) -> list[Path]:
    """Those that aren't about the one image of their own name, of which there may be millions."""
    images = {path.with_suffix("") for path in source.files if is_image(path.name)}
    found = [path for path in source.files if path.suffix.lower() in suffixes]
    return [path for path in found if path.with_suffix("") not in images]


def _mentions(path: Path, key: str) -> bool:
    """A cheap look at both ends, since parsing COCO's other files would take gigabytes."""
    with explained(path, "JSON"), path.open("rb") as file:
        head = file.read(1 << 16)
        file.seek(max(path.stat().st_size - (1 << 16), 0))
        tail = file.read()
    quoted = f'"{key}"'.encode()
    return bool(OPENING.match(head)) and (quoted in head or quoted in tail)


def _read_document(path: Path, source: SourceFiles) -> dict[str, Any]:
    """The object, or an empty one where the file has an object on each line."""
    with explained(source.shown(path), "JSON"), open_text(path, source.request.reading) as text:
        try:
            return dict(json.loads(whole_text(text, path, source.shown(path))))
        except json.JSONDecodeError as error:
            if error.msg == "Extra data":
                return {}
            raise


def _has_records(document: dict[str, Any], key: str, *fields: str) -> bool:
    """Whether ``key`` lists objects with these fields."""
    records = document.get(key)
    if not isinstance(records, list) or not records or not isinstance(records[0], dict):
        return False
    return all(name in records[0] for name in fields)


def coco_plan(source: SourceFiles) -> ItemPlan | None:
    found = ItemPlan([], set())
    files = _files_of_many(source, ".json")
    for path in files:
        if _mentions(path, "caption"):
            _add(found, path, source, "caption")
    if not found.listings:
        for path in files:
            if _mentions(path, "category_id") and "keypoints" not in path.name:
                _add(found, path, source, "category_id")
    return found if found.listings else None


def _add(found: ItemPlan, path: Path, source: SourceFiles, wanted: str) -> None:
    document = _read_document(path, source)
    if not _has_records(document, "images", "id", "file_name"):
        return
    if not _has_records(document, "annotations", "image_id", wanted):
        return
    origin = source.shown(path)
    with explained(origin, "COCO's annotations"):
        captions = _captions(document, origin)
        labels_file, labels = _labels(document, path, source)
        records = []
        for image in document["images"]:
            record = {("image_id" if key == "id" else key): value for key, value in image.items()}
            if captions:
                record["caption"] = captions.get(image["id"], [])
            if labels:
                record["categories"] = sorted(labels.get(image["id"], ()))
            records.append(record)
    roles = {
        "image": ["file_name"],
        "text": ["caption"] if captions else [],
        "label": ["categories"] if labels else [],
        "id": [],
    }
    places = [f"{origin}, image {record['image_id']}: " for record in records]
    splits = [source.split_of(path)] * len(records)
    found.listings.append(Listing(origin, table_of(records), places, path, roles, splits=splits))
    found.used |= {path, labels_file}
    if labels:
        found.taken.setdefault("label", source.shown(labels_file))
    read = {"image_id", "caption", "category_id"}
    found.left_out += [
        f"{origin}:annotations.{key}" for key in document["annotations"][0] if key not in read
    ]


def _captions(document: dict[str, Any], origin: str) -> dict[Any, list[str]]:
    listed = {image["id"] for image in document["images"]}
    if len(listed) < len(document["images"]):
        raise InputError(f"{origin} gives two images the same id, so their captions are mixed.")
    captions = defaultdict(list)
    for annotation in document["annotations"]:
        if annotation["image_id"] not in listed:
            raise InputError(
                f"{origin} annotates the image {annotation['image_id']!r}, which is not among "
                "its images. List the image, or remove its annotations."
            )
        if "caption" in annotation:
            captions[annotation["image_id"]].append(annotation["caption"])
    return captions


def _labels(
    document: dict[str, Any], path: Path, source: SourceFiles
) -> tuple[Path, dict[Any, set[str]]]:
    """From the document itself, or from the instances beside it."""
    instances = path.with_name(path.name.replace("captions", "instances"))
    if instances != path and instances.is_file():
        path = instances
        document = _read_document(instances, source)
    labels: dict[Any, set[str]] = defaultdict(set)
    if _has_records(document, "annotations", "category_id"):
        names = {category["id"]: category["name"] for category in document["categories"]}
        for annotation in document["annotations"]:
            labels[annotation["image_id"]].add(names[annotation["category_id"]])
    return path, labels


def karpathy_plan(source: SourceFiles) -> ItemPlan | None:
    found = ItemPlan([], set())
    for path in _files_of_many(source, ".json"):
        document = _read_document(path, source) if _mentions(path, "sentences") else {}
        if not _has_records(document, "images", "filename", "sentences"):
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


def flickr_plan(source: SourceFiles) -> ItemPlan | None:
    files = list(filter(_is_token_file, _files_of_many(source, ".txt", ".token", ".tsv")))
    # Flickr8k has every caption a second time, in its words' base forms.
    files = [path for path in files if "lemma" not in path.name] or files
    if not files:
        return None
    return ItemPlan([_listing(path, source) for path in files], set(files))


def _is_token_file(path: Path) -> bool:
    with explained(path, "text"), path.open(encoding="utf-8-sig", errors="replace") as text:
        match = LINE.fullmatch(text.read(4096).strip().partition("\n")[0])
    caption = (match and match["caption"]) or ""
    has_more_columns = "\t" in caption.strip()
    return bool(match and is_image(match["image"])) and not has_more_columns


def _listing(path: Path, source: SourceFiles) -> Listing:
    origin = source.shown(path)
    records = []
    places = []
    for number, line in numbered_lines(path, source.request.reading):
        place = f"{origin}, line {number}: "
        match = LINE.fullmatch(line.strip())
        if not match:
            raise InputError(f"{place}it should be name.jpg#0, a tab and the caption.")
        captions = [match["caption"]] if match["caption"] else []
        records.append(
            {"image": match["image"], "caption": captions, "number": int(match["number"])}
        )
        places.append(place)
    roles = {"image": ["image"], "text": ["caption"]}
    splits = [source.split_of(path)] * len(records)
    return Listing(origin, table_of(records), places, path, roles, splits=splits)
