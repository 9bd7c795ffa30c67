"""Opening every image before any is encoded, so that a broken one shows at once."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from dxm._data import texts
from dxm._data.groups import first_rows, merged
from dxm._data.image_addresses import ImageAddress, stamp_of
from dxm._data.photo_tags import with_tags
from dxm._encoders.images import Finding, inspect_images
from dxm._errors import InputError, warn
from dxm._io.layouts.raw.collection import RawCollection
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.documents import digest
from dxm._store.row_table import FILE, STAMP, TAGS

INSPECTED_TOGETHER = 128
NAMED_FAULTS = 10


@dataclass(frozen=True)
class Checked:
    """A collection whose images all open, with a digest of each item's content.

    The digest is empty where a row lacks the modality.
    """

    rows: RawCollection
    digests: dict[str, list[str]]
    #: The pictures' ``TAGS`` and, if they are files that stay, their ``FILE`` and ``STAMP``.
    pictures: dict[str, list[str]] = field(default_factory=dict)

    def __getitem__(self, rows: np.ndarray) -> "Checked":
        def some(columns: dict[str, list[str]]) -> dict[str, list[str]]:
            return {name: [column[row] for row in rows] for name, column in columns.items()}

        return Checked(self.rows[rows], some(self.digests), some(self.pictures))

    def with_only(self, modalities: list[str]) -> "Checked":
        digests = {modality: self.digests[modality] for modality in modalities}
        return replace(self, rows=self.rows.with_only(modalities), digests=digests)

    def items(self, modality: str) -> list[ImageAddress]:
        """Of the rows that have the modality."""
        return list(compress(self.rows.items.get(modality, []), self.digests.get(modality, [])))

    @cached_property
    def metadata(self) -> pa.Table | None:
        """The source's, and the pictures' own."""
        return with_tags(self.rows.metadata, list(map(json.loads, self.pictures.get(TAGS, []))))

    @property
    def fingerprint(self) -> str:
        names = [self.rows.labels.names(row) for row in range(len(self.rows))]
        return digest([self.digests, self.rows.ids, names, self.rows.splits])

    @property
    def facts_fingerprint(self) -> str:
        """Of the groups and the metadata that the source gives."""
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


def check(
    collection: RawCollection, skip_bad: bool, known: Mapping[str, Finding] | None = None
) -> Checked:
    """A file that is ``known`` by its URL isn't read, if it still has the stamp that it had."""
    digests, pictures = {}, {}
    faults: dict[ImageAddress, str] = {}
    good_rows = np.arange(len(collection))
    if images := collection.items.get("image"):
        files = collection.image_files()
        findings = _unchanged(images, files, known) if files and known else {}
        findings |= _inspect([image for image in dict.fromkeys(images) if image not in findings])
        digests["image"] = [findings[image].digest for image in images]
        pictures[TAGS] = [findings[image].tags for image in images]
        if files:
            pictures |= {FILE: files, STAMP: [findings[image].stamp for image in images]}
        for place, image in zip(collection.places, images, strict=True):
            if fault := findings[image].fault:
                faults.setdefault(image, place + fault)
        good_rows = np.flatnonzero([image not in faults for image in images])
        if faults:
            n_rows = len(collection) - len(good_rows)
            _refuse_or_warn(list(faults.values()), len(findings), n_rows, skip_bad)
    if "text" in collection.items:
        captions = zip(collection.items["text"], collection.captioned, strict=True)
        digests["text"] = [digest(text) if is_given else "" for text, is_given in captions]
    return Checked(collection, digests, pictures)[good_rows]


def _unchanged(
    paths: list[ImageAddress], urls: list[str], known: Mapping[str, Finding]
) -> dict[ImageAddress, Finding]:
    findings = {}
    for path, url in zip(paths, urls, strict=True):
        with suppress(OSError):
            if url in known and known[url].stamp == stamp_of(os.stat(str(path))):
                findings[path] = known[url]
    return findings


def _inspect(images: list[ImageAddress]) -> dict[ImageAddress, Finding]:
    tasks = [(images[start:stop],) for start, stop in ranges(len(images), INSPECTED_TOGETHER)]
    parts = map_tasks("check-images", inspect_images, tasks)
    findings = dict(zip(images, (finding for part in parts for finding in part), strict=True))
    # A worker may have lost sight of a sound image, so only this process calls one bad.
    doubtful = [image for image, finding in findings.items() if finding.fault]
    return findings | dict(zip(doubtful, inspect_images(doubtful), strict=True))


def _refuse_or_warn(faults: list[str], n_images: int, n_rows: int, skip_bad: bool) -> None:
    summary = f"{faults[0]} {len(faults)} of {n_images} images are bad."
    if len(faults) == n_images:
        raise InputError(f"{summary} Check the paths, or name their folder with --images.")
    if not skip_bad:
        raise InputError(f"{summary} Mend them, or drop their rows with --skip-bad.")
    lines = [f"Dropped {n_rows} rows with bad images.", *faults[:NAMED_FAULTS]]
    warn("\n  ".join(lines))
