"""Finding repeated rows, and telling a repeated item from a coincidence."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from dxm._data.groups import merged, numbered
from dxm._data.matrices import Matrix, entries, row_digests
from dxm._data.row_numbers import repeated_keys

BLOCK_ROWS = 1 << 13
FEWEST_MEASUREMENTS = 3
FEWEST_COUNTS = 16
LARGEST_USUAL_GROUP = 50  # rows that repeat more often stand for a class, not for an item


@dataclass
class Contents:
    """What one modality's rows hold, gathered as their blocks pass by."""

    _keys: bytearray = field(default_factory=bytearray)
    _filled: int = 0
    _has_fractions: bool = False

    def watch(self, blocks: Iterable[Matrix]) -> Iterator[Matrix]:
        for block in blocks:
            self.add(block)
            yield block

    def add(self, block: Matrix) -> None:
        self._keys += content_keys(block).tobytes()
        values = entries(block)
        self._filled += int(np.count_nonzero(values))
        self._has_fractions = self._has_fractions or bool((values != np.rint(values)).any())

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


def _equal_rows(keys: np.ndarray) -> np.ndarray:
    """Empty rows say nothing, so each stays alone."""
    return numbered(np.where(keys == 0, np.arange(len(keys)), keys))
