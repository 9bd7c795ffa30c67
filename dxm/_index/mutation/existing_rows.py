"""The rows of an index that a command may touch."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain

import numpy as np

from dxm._errors import InputError
from dxm._store.manifests import IndexManifest
from dxm._store.row_table import READ_FROM, SOURCE, SOURCE_ID, concat
from dxm._store.segments import as_in_source, hashes, may_hold
from dxm._store.store import Store

NO_ROW = -1
#: Another block or processor may round a row's vector in another way.
ROUNDING = 1e-5


def unnumbered(name: str) -> str:
    """The rows of an image with several captions are a.jpg, a.jpg#2, …."""
    return re.sub(r"#\d+$", "", name)


def same_vectors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, whether two (n, width) arrays differ by no more than rounding."""
    return np.linalg.norm(first - second, axis=1) <= ROUNDING * np.linalg.norm(first, axis=1)


class ExistingRows:
    """The searched segments that may have one of some ids, groups, digests or origins.

    The others are never read, so a small change costs about the same in any index.
    """

    def __init__(self, store: Store[IndexManifest], texts: Iterable[str]) -> None:
        self._store = store
        segments = store.manifest.searched_segments
        wanted = hashes(texts if segments else [])
        self.rows = concat([segment for segment in segments if may_hold(segment, wanted)])
        self._columns: dict[str, np.ndarray] = {}

    @classmethod
    def with_groups_of(
        cls, store: Store[IndexManifest], ids: Sequence[str], others: Iterable[str] = ()
    ) -> "ExistingRows":
        """Also the rest of the groups that these ids are in."""
        first = cls(store, ids)
        wanted = set(ids) if len(first) else set()
        named = [
            shown in wanted or own in wanted
            for shown, own in zip(first.ids, first.source_ids, strict=True)
        ]
        return cls(store, chain(ids, first.groups[np.array(named, bool)], others))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> np.ndarray:
        """As searches show them."""
        return self.rows.ids.read()

    @cached_property
    def source_ids(self) -> np.ndarray:
        """As the rows' sources have them. Before format 3, only a prefix set the two apart."""
        pairs = zip(self.column(SOURCE_ID), self.ids, strict=True)
        return np.array([own or as_in_source(shown) for own, shown in pairs], object)

    @cached_property
    def sources(self) -> np.ndarray:
        """Where none is recorded, the rows that one command added count as one source."""
        pairs = zip(self.column(SOURCE), self.origins, strict=True)
        return np.array([source or origin.partition("/")[0] for source, origin in pairs], object)

    @cached_property
    def row_of(self) -> dict[str, int]:
        return {name: row for row, name in enumerate(self.ids)}

    @cached_property
    def groups(self) -> np.ndarray:
        return self.rows.groups_or_ids().read()

    @cached_property
    def splits(self) -> np.ndarray:
        assert self.rows.splits is not None
        return self.rows.splits.read()

    @cached_property
    def origins(self) -> np.ndarray:
        """A run's own segments come from the data set that it was fitted on."""
        identity = self._store.manifest.identity
        assert self.rows.origins is not None
        origins = self.rows.origins.read()
        for segment, span in self.rows.spans():
            if segment.is_scored and identity:
                origins[span] = f"{identity.data_fingerprint}/{segment.name}"
        return origins

    def column(self, name: str) -> np.ndarray:
        """Its cells are empty in the segments that lack it."""
        if name not in self._columns:
            self._columns[name] = self.rows.column_or_empty(name).read()
        return self._columns[name]

    def sources_at(self, path: str) -> set[str]:
        """The sources of the latest rows, in the whole index, that were read from this URL."""
        wanted = hashes([path])
        for segment in reversed(self._store.manifest.searched_segments):
            if SOURCE in segment.columns and may_hold(segment, wanted):
                sources = segment.columns[SOURCE].read()
                paths = segment.columns[READ_FROM].read() if READ_FROM in segment.columns else ""
                if found := set(sources[(sources == path) | (paths == path)]):
                    return found
        return set()

    def require_changeable(self, rows: np.ndarray) -> None:
        for row, place in zip(rows, self.rows.places(rows), strict=True):
            if self.rows.parts[place].is_scored:
                files = self._store.files
                raise InputError(
                    f"{files} is a run, and its figures were computed with {self.ids[row]!r}, so "
                    f"that row can't change. `dxm index {files} DATASET -o INDEX` makes an index "
                    "that can."
                )
