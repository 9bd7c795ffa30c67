"""The rows of an index that a command may touch."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from dxm._errors import InputError
from dxm._store.manifests import IndexManifest
from dxm._store.segments.lookup import hashes, may_hold
from dxm._store.segments.rows import SegmentRows
from dxm._store.store import Store


def unnumbered(name: str) -> str:
    """The rows of an image with several captions are a.jpg, a.jpg#2, …."""
    return re.sub(r"#\d+$", "", name)


class Held:
    """The searched segments that may have one of some ids, groups, digests or origins.

    The others are never read, so a small change costs about the same in any index.
    """

    def __init__(self, store: Store[IndexManifest], texts: Iterable[str]) -> None:
        self._store = store
        segments = store.manifest.searched_segments
        wanted = hashes(texts if segments else [])
        self.rows = SegmentRows([segment for segment in segments if may_hold(segment, wanted)])

    @classmethod
    def with_groups_of(
        cls, store: Store[IndexManifest], ids: Sequence[str], others: Iterable[str] = ()
    ) -> "Held":
        """Also the rest of the groups that these ids are in."""
        first = cls(store, ids)
        groups = [first.groups[first.row_of[name]] for name in ids if name in first.row_of]
        return cls(store, chain(ids, groups, others))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> np.ndarray:
        return self.rows.ids().read()

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def groups(self) -> np.ndarray:
        return self.rows.groups().read()

    @cached_property
    def splits(self) -> np.ndarray:
        return self.rows.splits().read()

    @cached_property
    def origins(self) -> np.ndarray:
        """A run's own segments come from the data set that it was fitted on."""
        identity = self._store.manifest.identity
        origins = self.rows.origins().read()
        for segment, span in self.rows.spans():
            if segment.is_scored and identity:
                origins[span] = f"{identity.data_fingerprint}/{segment.name}"
        return origins

    def digests(self, modality: str) -> np.ndarray:
        return self.rows.column(f"{modality}.digest").read()

    def require_changeable(self, rows: np.ndarray) -> None:
        for row, place in zip(rows, self.rows.places(rows), strict=True):
            if self.rows.segments[place].is_scored:
                files = self._store.files
                raise InputError(
                    f"{files} is a run, and its figures were computed with {self.ids[row]!r}, so "
                    f"that row can't change. `dxm index {files} DATASET -o INDEX` makes an index "
                    "that can."
                )
