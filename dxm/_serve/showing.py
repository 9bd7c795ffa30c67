"""What a page shows of an index beyond its hits: its filters, and an item with its companions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dxm._data.image_addresses import path_of
from dxm._index.cached_segment import CachedSegment, Preview
from dxm._index.items import Items
from dxm._index.snapshot import Snapshot
from dxm._serve.replies import Refusal
from dxm._store.manifests import RunManifest
from dxm._store.row_table import FILE, PICTURE, SOURCE_ID
from dxm._store.segments import as_in_source, hashes

LISTED_VALUES = 300
COMPANIONS = 50


def modalities(snapshot: Snapshot) -> dict[str, dict[str, Any]]:
    """Each one's counts of items and features, and any encoder that takes raw queries."""
    encoders = snapshot.manifest.encoders
    return {
        name: {
            "items": len(snapshot.searched(name).distinct_rows),
            "features": modality.features,
            "encoder": encoders[name].name if name in encoders else None,
        }
        for name, modality in snapshot.manifest.modalities.items()
    }


def collection(snapshot: Snapshot) -> dict[str, Any]:
    """With the keys that conditions take, but for ``id``, whose summary would be every id."""
    fields, manifest = snapshot.fields, snapshot.manifest
    keys = [key for key in fields.keys if key != "id"] if len(fields) else []
    is_one_split = all(segment.is_scored for segment in manifest.segments)
    return {
        "method": manifest.method,
        "synthetic": manifest.synthetic,
        "modalities": modalities(snapshot),
        "version": snapshot.version,
        "rows": len(fields),
        "keys": {key: fields[key].describe(LISTED_VALUES) for key in keys},
        "gallery": manifest.gallery if isinstance(manifest, RunManifest) and is_one_split else None,
    }


def add_previews(
    snapshot: Snapshot, modality: str, cards: list[dict[str, Any]], only: str | None = None
) -> None:
    """By default of every modality, so that a picture has its caption and a text its picture."""
    items = snapshot.searched(modality)
    for card in sorted(cards, key=lambda card: card["row"]):  # chunk by chunk
        row = card["row"]
        if row >= len(items) or items.id_of(row) != card["id"]:  # a writer has come between
            row = items.row_of(card["id"])
        card["previews"] = {} if row is None else dict(_previews(*items.locate(row), only))


def _previews(
    part: CachedSegment, position: int, only: str | None = None
) -> Iterator[tuple[str, str]]:
    for modality in [only] if only else part.segment.modalities:
        preview = Preview.of(part.segment, modality, position)
        if preview and (content := preview.read()):
            yield modality, content


def item(snapshot: Snapshot, modality: str, name: str) -> dict[str, Any]:
    """Its card, the rows that share one of its modalities, and the searches that it can start."""
    items, row = find(snapshot, modality, name)
    part, position = items.locate(row)
    card = items.cards(np.array([row]))[row]
    companions = [
        {"id": other.ids[place].as_py(), "previews": dict(_previews(other, place))}
        for other, place in _companions(snapshot, part, position)
    ]
    return {key: card[key] for key in ("id", "labels", "metadata")} | {
        "previews": dict(_previews(part, position)),
        "companions": companions,
        "searches": _searches(snapshot, part, position),
    }


def original(snapshot: Snapshot, name: str) -> tuple[list[str | Path], str | None]:
    """The file that an image was read from and the ids that may name it, and any digest of it."""
    items, row = find(snapshot, "image", name)
    part, position = items.locate(row)
    columns = part.segment.columns
    digest = columns[PICTURE][position] if PICTURE in columns else None
    if not digest:  # nothing would tell this item's file from another source's of the same name
        withdrawn = snapshot.manifest.withdrawn_names
        return [] if withdrawn and hashes([name])[0] in withdrawn.read() else [name], None
    own_id = columns[SOURCE_ID][position] if SOURCE_ID in columns else None
    url = columns[FILE][position] if FILE in columns else None
    return [*([Path(path_of(url))] if url else []), name, own_id or as_in_source(name)], digest


def find(snapshot: Snapshot, modality: str, name: str) -> tuple[Items, int]:
    for items in (snapshot.searched(modality), snapshot.asking(modality)):
        if (row := items.row_of(name)) is not None:
            return items, row
    raise Refusal(404, f"The collection has no item with the id {name!r}.")


def _companions(
    snapshot: Snapshot, part: CachedSegment, position: int
) -> list[tuple[CachedSegment, int]]:
    found: dict[tuple[CachedSegment, int], None] = {}
    for modality in part.segment.modalities:
        items = snapshot.searched(modality)
        row = items.row_at(part, position)
        if row is not None and items.has_groups:
            rows = np.flatnonzero(items.item_of_row == items.item_of_row[row])
            found |= dict.fromkeys(map(items.locate, rows[:COMPANIONS].tolist()))
    found.pop((part, position), None)
    return list(found)


def _searches(snapshot: Snapshot, part: CachedSegment, position: int) -> dict[str, list[str]]:
    """By source, the targets. A run's gallery may be encoded as items only, and not as queries."""
    manifest = snapshot.manifest
    can_cross = manifest.symmetric or part.segment in manifest.query_segments
    targets = [name for name in manifest.modalities if len(snapshot.searched(name).distinct_rows)]
    searches = {}
    for source in part.segment.modalities:
        absent = part.absent(source)
        if absent is None or not absent[position]:
            searches[source] = [target for target in targets if can_cross or target == source]
    return searches
