"""Raw images and texts: a table of pairs, or a folder of photographs."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np

from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._io.formats.columns import plain, role_of
from dxm._io.formats.delimited import WHITE_SPACE, Row, ragged, read_rows
from dxm._io.label_values import labels_from_text
from dxm._io.split_names import split_names
from dxm._io.variable import ReadOptions

IMAGE_SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".png",
    ".webp",
    ".bmp",
    ".gif",
    ".tif",
    ".tiff",
    ".avif",
    ".heic",
}
HEADINGS = {
    "image": (
        "image_path",
        "img_path",
        "image_file",
        "image",
        "img",
        "photo",
        "picture",
        "path",
        "filepath",
        "file_path",
        "filename",
        "file_name",
        "file",
        "image_name",
    ),
    "text": (
        "text",
        "caption",
        "captions",
        "sentence",
        "sentences",
        "description",
        "txt",
        "title",
        "tags",
    ),
}
MOST_TITLES = 20


@dataclass(frozen=True)
class RawCollection:
    #: For "image" the files' paths, and for "text" the texts.
    items: dict[str, list[str]]
    ids: list[str]
    labels: Labels
    places: list[str]  # where each row is listed, for messages
    splits: list[str] | None = None
    has_own_ids: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, rows: np.ndarray) -> "RawCollection":
        def some(values: list[str]) -> list[str]:
            return [values[row] for row in rows]

        items = {modality: some(values) for modality, values in self.items.items()}
        return RawCollection(
            items,
            some(self.ids),
            self.labels[rows],
            some(self.places),
            self.splits and some(self.splits),
            self.has_own_ids,
        )


def read_folder(folder: Path) -> RawCollection:
    """Every image at any depth, but for hidden ones. Ids start with the folder's name."""
    folder = folder.resolve()
    names = sorted(
        p.relative_to(folder) for p in folder.rglob("*") if p.suffix.lower() in IMAGE_SUFFIXES
    )
    names = [n for n in names if not any(part.startswith((".", "__MACOSX")) for part in n.parts)]
    if not names:
        raise InputError(f"{folder} is neither a data set nor a folder of images.")
    ids = [f"{folder.name}/{name.as_posix()}".encode(errors="replace").decode() for name in names]
    return RawCollection(
        {"image": [str(folder / n) for n in names]}, ids, Labels.none(len(ids)), [""] * len(ids)
    )


def _columns(header: list[str]) -> dict[str, int]:
    names, found = [plain(cell) for cell in header], {}
    for modality, usual in HEADINGS.items():
        if name := next((name for name in usual if name in names), None):
            found[modality] = names.index(name)
    for column in sorted(
        range(len(names)), key=lambda c: names[c] not in ("id", "label", "labels", "class")
    ):
        role = role_of(names[column])
        if (
            role
            and column not in found.values()
            and (role != "ids" or names[column] in ("id", "ids", "pair_id", "sample_id", "key"))
        ):
            found.setdefault(role, column)
    return found


def _merit(rows: list[Row], separator: str) -> float:
    headings = max((len(_columns(row.cells)) for row in rows[:MOST_TITLES]), default=0)
    return 0.0 if separator == WHITE_SPACE else headings + 0.5 * (separator == ",")


def read_pairs(path: Path, reading: ReadOptions) -> RawCollection:
    """Image paths are relative to the table's folder."""
    rows = read_rows(path, reading, _merit)
    head = list(islice(rows, MOST_TITLES))
    header = max(head, key=lambda row: len(_columns(row.cells)), default=Row(1, []))
    columns, width = _columns(header.cells), len(header.cells)
    if not columns.keys() & HEADINGS.keys():
        raise InputError(
            f"{path} needs a header that names its columns: image and text, and perhaps "
            "label, id and split."
        )
    body = [
        row for row in chain(head, rows) if row.line > header.line and row.cells != header.cells
    ]
    if not body:
        raise InputError(f"{path} has no rows below its header.")
    for row in (row for row in body if len(row.cells) > width):
        raise ragged(path, row, width)
    cells = {
        role: [row.cells[c] if c < len(row.cells) else "" for row in body]
        for role, c in columns.items()
    }
    items = {m: cells[m] for m in HEADINGS if m in cells}
    if "image" in items:
        items["image"] = [
            str(path.parent.absolute() / name.replace("\\", "/")) if name else ""
            for name in items["image"]
        ]
    places = [f"{path}, line {row.line}: " for row in body]
    ids = cells.get("ids") or _numbered(
        cells.get("image") or [f"{path.name}#{row}" for row in range(len(body))]
    )
    seen: set[str] = set()
    for place, name in zip(places, ids, strict=True):
        if "ids" in cells and (not name or name in seen):
            raise InputError(
                f"{place}the id {name!r} is empty or was used before. Give each row its own."
            )
        seen.add(name)
    labels = (
        labels_from_text(cells["labels"], path) if "labels" in cells else Labels.none(len(body))
    )
    splits = split_names(cells["split"], path).to_pylist() if "split" in cells else None
    return RawCollection(items, ids, labels, places, splits, "ids" in cells)


def _numbered(names: list[str]) -> list[str]:
    """An image with several captions is a.jpg, a.jpg#2, …."""
    seen: Counter[str] = Counter()
    ids = []
    for name in names:
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return ids
