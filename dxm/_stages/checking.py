"""Opening every image before any is encoded, so that a broken one shows at once."""

from dataclasses import dataclass

import numpy as np

from dxm._data import texts
from dxm._data.groups import first_rows, merged
from dxm._data.image_addresses import ImageAddress
from dxm._encoders.images import inspect_images
from dxm._errors import InputError, warn
from dxm._io.layouts.raw.collection import RawCollection
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.documents import digest

INSPECTED_TOGETHER = 128
NAMED_FAULTS = 10


@dataclass(frozen=True)
class Checked:
    """A collection whose images all open, with a digest of each item's content."""

    rows: RawCollection
    digests: dict[str, list[str]]

    def __getitem__(self, rows: np.ndarray) -> "Checked":
        digests = {m: [column[row] for row in rows] for m, column in self.digests.items()}
        return Checked(self.rows[rows], digests)

    def with_only(self, modality: str) -> "Checked":
        return Checked(self.rows.with_only([modality]), {modality: self.digests[modality]})

    @property
    def fingerprint(self) -> str:
        names = [self.rows.labels.names(row) for row in range(len(self.rows))]
        return digest([self.digests, self.rows.ids, names, self.rows.splits])

    @property
    def facts_fingerprint(self) -> str:
        """Of the groups and the metadata."""
        table = self.rows.metadata
        columns = [] if table is None else table.columns
        names = [] if table is None else table.column_names
        return digest([self.rows.groups, names, [digest(one.to_pylist()) for one in columns]])

    def split_names(self) -> np.ndarray:
        """A row that the source puts in no split is in ``gallery``."""
        given = self.rows.splits or [""] * len(self.rows)
        return np.array([name or "gallery" for name in given], object)

    def group_names(self) -> list[str] | None:
        """Rows of one image or of one named group are a group. None if no rows are joined."""
        ids = self.rows.ids
        given = self.rows.groups
        groups = texts.codes(self.digests.get("image") or ids)
        if given is None:
            names = [ids[row] for row in first_rows(groups)[groups]]
            return None if names == ids else names
        # An id might equal another row's group.
        names = [name or f"row {own}" for name, own in zip(given, ids, strict=True)]
        groups = merged(groups, texts.codes(names))
        return [names[row] for row in first_rows(groups)[groups]]


def check(collection: RawCollection, skip_bad: bool) -> Checked:
    digests = {}
    faults: dict[ImageAddress, str] = {}
    good_rows = np.arange(len(collection))
    if images := collection.items.get("image"):
        findings = _inspect(list(dict.fromkeys(images)))
        digests["image"] = [findings[image][0] for image in images]
        for place, image in zip(collection.places, images, strict=True):
            if fault := findings[image][1]:
                faults.setdefault(image, place + fault)
        good_rows = np.flatnonzero([image not in faults for image in images])
        if faults:
            n_rows = len(collection) - len(good_rows)
            _refuse_or_warn(list(faults.values()), len(findings), n_rows, skip_bad)
    if "text" in collection.items:
        digests["text"] = [digest(text) for text in collection.items["text"]]
    return Checked(collection, digests)[good_rows]


def _inspect(images: list[ImageAddress]) -> dict[ImageAddress, tuple[str, str | None]]:
    tasks = [(images[start:stop],) for start, stop in ranges(len(images), INSPECTED_TOGETHER)]
    parts = map_tasks("check-images", inspect_images, tasks)
    findings = dict(zip(images, (finding for part in parts for finding in part), strict=True))
    # A worker may have lost sight of a sound image, so only this process calls one bad.
    doubtful = [image for image, (_, fault) in findings.items() if fault]
    return findings | dict(zip(doubtful, inspect_images(doubtful), strict=True))


def _refuse_or_warn(faults: list[str], n_images: int, n_rows: int, skip_bad: bool) -> None:
    summary = f"{faults[0]} {len(faults)} of {n_images} images are bad."
    if len(faults) == n_images:
        raise InputError(f"{summary} Check the paths, or name their folder with --images.")
    if not skip_bad:
        raise InputError(f"{summary} Mend them, or drop their rows with --skip-bad.")
    lines = [f"Dropped {n_rows} rows with bad images.", *faults[:NAMED_FAULTS]]
    warn("\n  ".join(lines))
