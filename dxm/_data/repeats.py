"""Finding repeated rows, and telling a repeated item from a coincidence."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from scipy import sparse

from dxm._data.groups import first_rows, merged, numbered, places_in_groups
from dxm._data.matrices import Matrix, entries, row_digests
from dxm._data.row_numbers import repeated_keys

BLOCK_ROWS = 1 << 13
FEWEST_MEASUREMENTS = 3
FEWEST_COUNTS = 16
LARGEST_USUAL_GROUP = 50  # rows that repeat more often stand for a class, not for an item
MOST_COPIES = 4  # of a row, one in each split


@dataclass
class Contents:
    """What one modality's rows hold, gathered as their blocks pass by."""

    _keys: bytearray = field(default_factory=bytearray)
    _filled: int = 0
    _has_fractions: bool = False

    @classmethod
    def of(cls, read: Callable[[], Iterable[Matrix]]) -> "Contents":
        """From a function that gives the blocks, which may come from several splits.

        One split may hold a row sparse or in float32, and another dense or in float64. The blocks
        are then read again, and brought to one form.
        """
        contents = cls()
        forms = set()
        for block in read():
            forms.add((sparse.issparse(block), block.dtype == np.float32))
            contents.add(block)
        if len(forms) <= 1:
            return contents
        dtype = np.float32 if any(is_single for _, is_single in forms) else np.float64
        contents = cls()
        for block in read():
            with np.errstate(over="ignore"):
                rows = sparse.csr_array(block).astype(dtype)
            rows.eliminate_zeros()
            contents.add(rows)
        return contents

    def watch(self, blocks: Iterable[Matrix]) -> Iterator[Matrix]:
        for block in blocks:
            self.add(block)
            yield block

    def add(self, block: Matrix) -> None:
        self._keys += content_keys(block).tobytes()
        values = entries(block)
        self._filled += int(np.count_nonzero(values))
        self._has_fractions = self._has_fractions or bool((values != np.rint(values)).any())

    def extend(self, other: "Contents") -> None:
        """Take in the rows that follow."""
        self._keys += other._keys
        self._filled += other._filled
        self._has_fractions = self._has_fractions or other._has_fractions

    @property
    def keys(self) -> np.ndarray:
        """A copy, which the caller may change."""
        return np.frombuffer(self._keys, np.int64).copy()

    @property
    def has_repeats(self) -> bool:
        """Whether two rows that aren't empty are equal."""
        return bool(repeated_keys(self.keys).any())

    @property
    def identifies(self) -> bool:
        """Whether rows hold so much that equal ones are the same item. A few tags don't."""
        fewest = FEWEST_MEASUREMENTS if self._has_fractions else FEWEST_COUNTS
        return self._filled >= fewest * int(np.count_nonzero(self.keys))


def content_keys(block: Matrix) -> np.ndarray:
    """A 64-bit hash of each row's values, whatever their type. An empty row has 0."""
    is_filled = (block != 0).sum(axis=1) > 0
    keys = row_digests(block.astype(np.float64, copy=False)).view(np.int64)[::2]
    return np.where(is_filled, keys, 0)


def keys_of_texts(block: np.ndarray) -> np.ndarray:
    digests = b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in block)
    return np.frombuffer(digests, np.int64)


def item_keys(groups: np.ndarray, contents: np.ndarray) -> np.ndarray:
    """Equal for the rows of one group that have the same content."""
    pairs = np.column_stack([groups, contents]).astype(np.int64)
    # A block at a time, since each digest is a Python object at first.
    blocks = np.array_split(pairs, len(pairs) // BLOCK_ROWS + 1)
    return np.concatenate([row_digests(block).view(np.int64)[::2] for block in blocks])


def groups_of_repeats(
    contents: Mapping[str, Contents], n_classes: int, absent: Mapping[str, np.ndarray] | None = None
) -> np.ndarray | None:
    """The groups that repeated rows reveal, or None if they reveal none.

    Any repeated image is one image. Another modality counts only where most of its rows repeat,
    since two images may well have the same caption or the same tags. The rows that are ``absent``
    from a modality have no say in it.
    """
    groupings: list[np.ndarray] = []
    for modality in sorted(contents, key=lambda name: name != "image"):
        groups = _equal_rows(contents[modality].keys)
        present = numbered(groups[~absent[modality]]) if absent and modality in absent else groups
        sizes = np.bincount(present)
        if len(sizes) <= max(n_classes, 1) or sizes.max() == 1:
            continue
        identifies = contents[modality].identifies
        mostly_repeats = sizes[sizes > 1].sum() > len(present) / 2
        is_item_sized = len(present) <= LARGEST_USUAL_GROUP * len(sizes)
        comes_in_runs = sizes.min() > 1 and (np.diff(present) >= 0).all()
        if mostly_repeats and is_item_sized and (identifies or comes_in_runs):
            return merged(groups, *groupings)
        if modality == "image" and identifies and is_item_sized:
            groupings.append(groups)
    return groupings[0] if groupings else None


def units_of(
    contents: Mapping[str, Contents],
    groups: np.ndarray | None,
    n_classes: int,
    absent: Mapping[str, np.ndarray] | None = None,
) -> np.ndarray | None:
    """Each row's *unit*: the rows that no split or fold may part. None if all stand alone.

    Rows are in one unit if they are in one group, have the same item, or are equal throughout.
    """
    repeating = {modality: one for modality, one in contents.items() if one.has_repeats}
    if not repeating:
        return groups
    keys = _keys_of_whole_rows(contents)
    duplicates = None if _are_categories(keys, n_classes) else _equal_rows(keys)
    groupings = [groups, groups_of_repeats(repeating, n_classes, absent), duplicates]
    units = merged(np.arange(len(keys)), *(one for one in groupings if one is not None))
    return units if units.max() + 1 < len(units) else None


def originals(
    contents: Mapping[str, Contents],
    ids: np.ndarray,
    splits: Mapping[str, np.ndarray],
    is_labelled: np.ndarray,
    n_classes: int,
) -> np.ndarray:
    """For each of some rows, the one that stands for it and for its copies in other splits.

    ``ids`` has a number for each row's id, and ``splits`` the rows of each split. A copy has its
    original's features, and mostly its id. Where splits name their rows each in their own way,
    features alone tell: for training rows in a gallery, and for any split that lies mostly in
    another. Otherwise equal rows stay two rows.
    """
    n_rows = len(ids)
    if not contents:
        return np.arange(n_rows)
    keys = _keys_of_whole_rows(contents)
    content = numbered(keys)
    same = numbered(content * n_rows + ids)
    names = sorted(splits, key=lambda name: name != "gallery")
    for outer, inner in [] if _are_categories(keys, n_classes) else combinations(names, 2):
        ours, theirs = splits[inner], splits[outer]
        free = ours[~np.isin(same[ours], same[theirs])]
        their_free = theirs[~np.isin(same[theirs], same[ours])]
        # The first row with a content goes with the first in the other split, and so on.
        tags, their_tags = (
            content[r] * n_rows + places_in_groups(content[r]) for r in (free, their_free)
        )
        _, found, their_found = np.intersect1d(tags, their_tags, return_indices=True)
        n_shared = len(ours) - len(free) + len(found)
        is_customary = outer == "gallery" and inner != "test"
        if is_customary or 2 * n_shared > min(len(ours), len(theirs)):
            links = np.arange(n_rows)
            links[free[found]] = their_free[their_found]
            same = merged(same, links)
    outside_gallery = ~np.isin(np.arange(n_rows), splits.get("gallery", []))
    preferred = np.lexsort((outside_gallery, ~is_labelled))
    return preferred[first_rows(same[preferred])][same]


def _keys_of_whole_rows(contents: Mapping[str, Contents]) -> np.ndarray:
    """A hash of each row in all of its modalities. An empty row has 0."""
    keys, *others = (one.keys for one in contents.values())
    for other in others:
        keys = keys * 1_000_003 + other
    return keys


def _are_categories(keys: np.ndarray, n_classes: int) -> bool:
    """Whether rows take so few values that equal ones are alike, and not the same."""
    filled = keys[keys != 0]
    n_values = len(np.unique(filled))
    is_one_a_class = n_values <= max(n_classes, 1) and len(filled) > MOST_COPIES * n_values
    return is_one_a_class or len(filled) > LARGEST_USUAL_GROUP * n_values


def _equal_rows(keys: np.ndarray) -> np.ndarray:
    """Empty rows say nothing, so each stays alone."""
    return numbered(np.where(keys == 0, np.arange(len(keys)), keys))
