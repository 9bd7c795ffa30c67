"""Opening every image before any is encoded, so that a broken one shows at once."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from dxm._data import texts
from dxm._data.groups import first_rows, merged
from dxm._data.image_addresses import ImageAddress, is_missing, stamp_of, urls_of
from dxm._data.input_rows import InputRows
from dxm._data.photo_tags import with_tags
from dxm._encoders.images import Finding, inspect_images
from dxm._errors import InputError, warn
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.documents import digest
from dxm._store.row_table import FILE, STAMP, TAGS

INSPECTED_TOGETHER = 128
NAMED_FAULTS = 10


@dataclass(frozen=True)
class Checked:
    """Raw rows whose images all open, with a digest of each item's content.

    The digest is empty where a row lacks the modality.
    """

    rows: InputRows
    digests: dict[str, list[str]]
    #: The pictures' ``TAGS`` and, if they are files that stay, their ``FILE`` and ``STAMP``.
    pictures: dict[str, list[str]] = field(default_factory=dict)
    #: The ids and URLs of rows that are in the source, but were passed over.
    unread: frozenset[str] = frozenset()

    def __getitem__(self, rows: np.ndarray) -> "Checked":
        def some(columns: dict[str, list[str]]) -> dict[str, list[str]]:
            return {name: [column[row] for row in rows] for name, column in columns.items()}

        return Checked(self.rows.take(rows), some(self.digests), some(self.pictures), self.unread)

    def with_only(self, modalities: list[str]) -> "Checked":
        digests = {modality: self.digests[modality] for modality in modalities}
        return replace(self, rows=self.rows.with_items_of(modalities), digests=digests)

    def items(self, modality: str) -> list[ImageAddress]:
        """Of the rows that have the modality."""
        return list(compress(self.rows.items.get(modality, []), self.digests.get(modality, [])))

    @cached_property
    def ids(self) -> list[str]:
        return texts.as_list(self.rows.ids)

    @cached_property
    def metadata(self) -> pa.Table | None:
        """The source's, and the pictures' own."""
        tags = list(map(json.loads, self.pictures.get(TAGS, [])))
        return with_tags(self.rows.own_metadata(), tags)

    @property
    def fingerprint(self) -> str:
        names = [self.rows.labels.names(row) for row in range(len(self.rows))]
        return digest([self.digests, self.ids, names, texts.as_list(self.rows.splits) or None])

    @property
    def facts_fingerprint(self) -> str:
        """Of the groups and the metadata that the source gives."""
        table = self.rows.own_metadata()
        columns = [] if table is None else table.columns
        names = [] if table is None else table.column_names
        groups = texts.as_list(self.rows.groups) or None
        return digest([groups, names, [digest(one.to_pylist()) for one in columns]])

    def split_names(self) -> np.ndarray:
        """A row that the source puts in no split is in ``gallery``."""
        given = texts.as_list(self.rows.splits) or [""] * len(self.rows)
        return np.array([name or "gallery" for name in given], object)

    def group_names(self) -> list[str] | None:
        """Rows of one image or of one named group are a group. None if no rows are joined."""
        ids = self.ids
        given = texts.as_list(self.rows.groups)
        groups = texts.codes(self.digests.get("image") or ids)
        if not given:
            names = [ids[row] for row in first_rows(groups)[groups]]
            return None if names == ids else names
        # An id might equal another row's group.
        names = [name or f"row {own}" for name, own in zip(given, ids, strict=True)]
        groups = merged(groups, texts.codes(names))
        return [names[row] for row in first_rows(groups)[groups]]


def check(
    rows: InputRows,
    plan: ItemPlan,
    skip_bad: bool,
    known: Callable[[list[str]], Mapping[str, Finding]] | None = None,
    skip_missing: bool = False,
) -> Checked:
    """``known`` gives earlier findings by URL. A file that still has their stamp isn't read."""
    digests, pictures = {}, {}
    if "text" in rows.items:
        captions = zip(rows.items["text"], rows.lacking("text"), strict=True)
        digests["text"] = ["" if is_absent else digest(text) for text, is_absent in captions]
    if "image" not in rows.items:
        return Checked(rows, digests)

    images = rows.items["image"].tolist()
    are_files = not plan.is_unpacked and all(isinstance(image, str) for image in images)
    files = urls_of(images) if are_files else []
    findings = _unchanged(images, files, known(files)) if files and known else {}
    findings |= _inspect([image for image in dict.fromkeys(images) if image not in findings])
    digests = {"image": [findings[image].digest for image in images], **digests}
    pictures[TAGS] = [findings[image].tags for image in images]
    if files:
        pictures |= {FILE: files, STAMP: [findings[image].stamp for image in images]}

    faults: dict[ImageAddress, str] = {}
    for place, image in zip(texts.as_list(rows.places), images, strict=True):
        if fault := findings[image].fault:
            faults.setdefault(image, place + fault)
    is_bad = np.array([image in faults for image in images])
    if skip_missing and files and not is_bad.all():
        faults = _without_missing(faults)
    is_unread = [image in faults for image in images]
    if faults:
        _refuse_or_warn(list(faults.values()), len(findings), sum(is_unread), skip_bad)
    unread = frozenset([*compress(texts.as_list(rows.ids), is_unread), *compress(files, is_unread)])
    return Checked(rows, digests, pictures, unread)[np.flatnonzero(~is_bad)]


def _without_missing(faults: dict[ImageAddress, str]) -> dict[ImageAddress, str]:
    others = {path: fault for path, fault in faults.items() if not (path and is_missing(str(path)))}
    if missing := [path for path in faults if path not in others]:
        warn(f"Left out {len(missing)} images that are named but not there, such as {missing[0]}.")
    return others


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
