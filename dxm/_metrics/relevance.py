"""Items are relevant to a query when they share a label, and are its pairs when in its group."""

import math

import numpy as np

from dxm._data.groups import Distinct
from dxm._data.labels import Labels


def label_bits(labels: Labels) -> np.ndarray:
    """A row of 32-bit words for each sample."""
    cells = labels.matrix.tocoo()
    n_words = math.ceil(len(labels.classes) / 32)
    words = np.zeros((len(labels), n_words), np.uint32)
    word, bit = np.divmod(cells.col.astype(np.int64), 32)
    masks = (1 << bit).astype(np.uint32)
    np.bitwise_or.at(words, (cells.row, word), masks)
    return words


class Relevance:
    """Of some items. Queries are given by their ``label_bits``, or by their groups."""

    def __init__(self, items: Distinct) -> None:
        #: A row of items for each word.
        self.label_bits = np.ascontiguousarray(label_bits(items.labels).T)
        self._groups = items.groups
        self._by_group = np.argsort(items.groups, kind="stable")
        self._sorted_groups = items.groups[self._by_group]

    def shares_a_label(self, bits: np.ndarray) -> np.ndarray:
        shares = np.zeros((len(bits), len(self._groups)), bool)
        for word, of_items in enumerate(self.label_bits):
            asking = np.flatnonzero(bits[:, word])
            shares[asking] |= bits[asking, word, None] & of_items != 0
        return shares

    def is_a_pair(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, None] == self._groups

    def pairs(self, groups: np.ndarray) -> list[np.ndarray]:
        """The places of each query's pairs."""
        starts = np.searchsorted(self._sorted_groups, groups, "left")
        stops = np.searchsorted(self._sorted_groups, groups, "right")
        return [self._by_group[start:stop] for start, stop in zip(starts, stops, strict=True)]
