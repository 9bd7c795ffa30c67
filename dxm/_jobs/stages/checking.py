"""Opening every image before any is encoded, so that a broken one shows at once."""

from dataclasses import dataclass

import numpy as np

from dxm._encoders.images import inspect_images
from dxm._errors import InputError, warn
from dxm._io.layouts.raw_collections import RawCollection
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

    @property
    def fingerprint(self) -> str:
        names = [self.rows.labels.names(row) for row in range(len(self.rows))]
        return digest([self.digests, self.rows.ids, names, self.rows.splits])


def check(collection: RawCollection, skip_bad: bool) -> Checked:
    digests = {m: [digest(item) for item in items] for m, items in collection.items.items()}
    faults = {}
    if paths := collection.items.get("image"):
        findings = _inspect(paths)
        digests["image"] = [content for content, _ in findings]
        for row, (_, fault) in enumerate(findings):
            if fault:
                faults[row] = collection.places[row] + fault
    if faults:
        _refuse_or_warn(list(faults.values()), len(collection), skip_bad)
    good_rows = np.setdiff1d(np.arange(len(collection)), list(faults))
    return Checked(collection, digests)[good_rows]


def _inspect(paths: list[str]) -> list[tuple[str, str | None]]:
    tasks = [(paths[start:stop],) for start, stop in ranges(len(paths), INSPECTED_TOGETHER)]
    parts = map_tasks("check-images", inspect_images, tasks)
    return [finding for part in parts for finding in part]


def _refuse_or_warn(faults: list[str], n_images: int, skip_bad: bool) -> None:
    summary = f"{faults[0]} {len(faults)} of {n_images} images are bad."
    if len(faults) == n_images:
        raise InputError(f"{summary} Check the paths.")
    if not skip_bad:
        raise InputError(f"{summary} Mend them, or drop their rows with --skip-bad.")
    lines = [f"Dropped {len(faults)} rows with bad images.", *faults[:NAMED_FAULTS]]
    warn("\n  ".join(lines))
