"""The rows of an index that a command may touch, and their digests."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, compress

import numpy as np
from scipy.spatial import KDTree

from dxm._errors import InputError
from dxm._estimator.encoding import encode_block
from dxm._index.mutation.incoming import IncomingRows
from dxm._plugins.stored_model import StoredModel
from dxm._runtime.rows import Slice, block_rows, cut, ranges
from dxm._runtime.tasks import map_tasks
from dxm._store.arrays import LazyRows
from dxm._store.at_once import at_once, together
from dxm._store.manifests import IndexManifest
from dxm._store.row_table import READ_FROM, SOURCE, SOURCE_ID, concat
from dxm._store.segments import as_in_source, hashes, may_hold
from dxm._store.selections import Selection
from dxm._store.store import Store

NO_ROW = -1
#: Another block or processor may round a row's vector in another way.
ROUNDING = 1e-5
SKETCH_WIDTH = 6


def same_vectors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Row by row, whether two (n, width) arrays differ by no more than rounding."""
    return np.linalg.norm(first - second, axis=1) <= ROUNDING * np.linalg.norm(first, axis=1)


class HeldRows:
    """The searched segments that may have one of some ids, groups, digests or origins.

    The others are never read, so a small change costs about the same in any index.
    """

    def __init__(self, store: Store[IndexManifest], texts: Iterable[str]) -> None:
        self._store = store
        segments = store.manifest.searched_segments
        wanted = hashes(texts if segments else [])
        are_concerned = at_once(lambda segment: may_hold(segment, wanted), segments)
        self.rows = concat(list(compress(segments, are_concerned)))
        self._columns: dict[str, np.ndarray] = {}

    @classmethod
    def with_groups_of(
        cls, store: Store[IndexManifest], ids: Sequence[str], others: Iterable[str] = ()
    ) -> "HeldRows":
        """Also the rest of the groups that these ids are in."""
        first = cls(store, ids)
        wanted = set(ids) if len(first) else set()
        named = [
            shown in wanted or own in wanted
            for own, shown in zip(first.source_ids, first.ids, strict=True)
        ]
        whole = cls(store, chain(ids, first.groups[np.array(named, bool)], others))
        # The second has the first's segments at least, and the first has read some columns.
        return first if len(whole) == len(first) else whole

    @classmethod
    def concerning(cls, store: Store[IndexManifest], new: IncomingRows) -> "HeldRows":
        others: list[Iterable[str]] = [[f"{new.dataset}/{name}" for name in new.parts]]
        others += [split.groups for split in new.parts.values()]
        others += [new.contents[key] for key in new.identifying]
        others += [column for column in (new.groups, new.files) if column is not None]
        # Only the source's other rows give positions a meaning, and show what has left it.
        if new.naming == "position" or new.stamps is not None or new.is_whole:
            later = store.manifest.later_paths
            others.append([new.source, *(old for old in later if later[old] == new.source)])
        return cls.with_groups_of(store, new.ids.tolist(), chain(*others))

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def ids(self) -> np.ndarray:
        """As searches show them."""
        return self.rows.ids.read()

    @cached_property
    def source_ids(self) -> np.ndarray:
        """As the rows' sources have them. Before format 3, only a prefix set the two apart."""
        pairs = zip(*together(lambda: self.column(SOURCE_ID), lambda: self.ids), strict=True)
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
        return self.rows.groups.read() if self.rows.groups else self.ids.copy()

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

    @cached_property
    def is_scored(self) -> np.ndarray:
        """True for the rows that a run's figures rest on."""
        marks = np.array([segment.is_scored for segment in self.rows.parts], bool)
        return np.repeat(marks, np.diff(self.rows.starts))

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


def held_digests(held: HeldRows, new: IncomingRows, model: StoredModel) -> dict[str, np.ndarray]:
    """For each column of ``new.contents``, a digest for each held row, or an empty text.

    A held row without a hash of its features gets that of the incoming row that it was made of, or
    that has the same vector.
    """
    contents = {key: held.column(key).copy() for key in new.contents}
    for key, found in contents.items():
        modality, _, kind = key.partition(".")
        if kind != "hash" or modality not in held.rows.modalities:
            continue
        hashes = new.contents[key]
        unknown = (found == "") & ~held.rows.absent_or_filled(modality).read()
        rows, holders = _with_same_id(held, new, unknown, hashes != "")
        made_of = held.origins[holders] == f"{new.dataset}/" + new.splits[rows]
        found[holders[made_of]] = hashes[rows[made_of]]
        rows, holders = rows[found[holders] == ""], holders[found[holders] == ""]
        if not len(rows):
            continue
        # Positions shift, so there any row may be any other.
        tried = np.flatnonzero(hashes != "") if new.naming == "position" else np.unique(rows)
        candidates = np.flatnonzero(unknown & (found == ""))
        ours = np.concatenate(
            [
                _sketches(model, modality, new.parts[name].features[modality], places)
                for name, _, places in new.by_split(tried)
            ]
        )
        theirs = _sketches(None, modality, held.rows.encodings[modality].vectors, candidates)
        if new.naming == "position":
            distances, nearest = KDTree(ours).query(theirs, k=2)
            is_near = distances <= ROUNDING * np.linalg.norm(theirs, axis=1, keepdims=True)
            is_clear = is_near[:, 0] & ~is_near[:, 1]
            found[candidates[is_clear]] = hashes[tried[nearest[is_clear, 0]]]
        same = same_vectors(
            theirs[candidates.searchsorted(holders)], ours[tried.searchsorted(rows)]
        )
        found[holders[same]] = hashes[rows[same]]
    return contents


def _with_same_id(
    held: HeldRows, new: IncomingRows, among_held: np.ndarray, among_new: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of an incoming and a held row that have one id, as two arrays."""
    holders_of = defaultdict(list)
    for holder in np.flatnonzero(among_held).tolist():
        holders_of[held.source_ids[holder]].append(holder)
    rows = np.flatnonzero(among_new).tolist() if holders_of else []
    pairs = [(row, holder) for row in rows for holder in holders_of.get(new.ids[row], ())]
    rows_of_pairs, holders = np.array(pairs, int).reshape(-1, 2).T
    return rows_of_pairs, holders


def _sketches(
    model: StoredModel | None, modality: str, array: LazyRows, rows: np.ndarray
) -> np.ndarray:
    """(n_rows, SKETCH_WIDTH) random projections of vectors, or of what ``model`` encodes."""
    chosen = Selection(array, rows)
    blocks = ranges(len(rows), block_rows(*chosen.shape))
    tasks = [(model, cut(chosen, *block, modality)) for block in blocks]
    return np.concatenate(list(map_tasks(f"recognise-{modality}", _sketch_block, tasks)))


def _sketch_block(model: StoredModel | None, rows: Slice) -> np.ndarray:
    vectors = encode_block(model.cached(), rows, rows.name, None).vectors if model else rows.read()
    return vectors @ np.random.default_rng(0).normal(size=(vectors.shape[1], SKETCH_WIDTH))
