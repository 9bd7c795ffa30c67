"""COCO's format: ``captions_*.json`` gives the texts, and ``instances_*.json`` the labels."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from dxm._errors import InputError
from dxm._io.layouts.raw.documents import has_records, json_files, mentions, read_document
from dxm._io.layouts.raw.plan import ItemPlan, Listing, table_of
from dxm._io.layouts.raw.source import SourceFiles
from dxm._io.variable import explained


def plan(source: SourceFiles) -> ItemPlan | None:
    found = ItemPlan([], set())
    files = json_files(source)
    for path in files:
        if mentions(path, "caption"):
            _add(found, path, source, "caption")
    if not found.listings:
        for path in files:
            if mentions(path, "category_id") and "keypoints" not in path.name:
                _add(found, path, source, "category_id")
    return found if found.listings else None


def _add(found: ItemPlan, path: Path, source: SourceFiles, wanted: str) -> None:
    document = read_document(path, source)
    if not has_records(document, "images", "id", "file_name"):
        return
    if not has_records(document, "annotations", "image_id", wanted):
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
        document = read_document(instances, source)
    labels: dict[Any, set[str]] = defaultdict(set)
    if has_records(document, "annotations", "category_id"):
        names = {category["id"]: category["name"] for category in document["categories"]}
        for annotation in document["annotations"]:
            labels[annotation["image_id"]].add(names[annotation["category_id"]])
    return path, labels
