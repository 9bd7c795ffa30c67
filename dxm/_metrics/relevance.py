"""Items are relevant to a query when they share a label, and are its pairs when in its group."""

import math

import numpy as np

from dxm._data.groups import DistinctRows
from dxm._data.labels import Labels


def label_bits(labels: Labels) -> np.ndarray:
    """(n_rows, n_words) uint32, in which bit c % 32 of word c // 32 stands for class c."""
    cells = labels.matrix.tocoo()
    n_words = math.ceil(len(labels.classes) / 32)
    words = np.zeros((len(labels), n_words), np.uint32)
    word, bit = np.divmod(cells.col.astype(np.int64), 32)
    masks = (1 << bit).astype(np.uint32)
    np.bitwise_or.at(words, (cells.row, word), masks)
    return words


class Relevance:
    """Which of some items are relevant to queries, given by their ``label_bits`` or groups."""

    def __init__(self, items: DistinctRows) -> None:
        #: (n_words, n_items).
        self.label_bits = np.ascontiguousarray(label_bits(items.labels).T)
        self._groups = items.groups
        self._by_group = np.argsort(items.groups, kind="stable")
        self._sorted_groups = items.groups[self._by_group]

    def shares_a_label(self, bits: np.ndarray) -> np.ndarray:
        """(n_queries, n_items) marks."""
        shares = np.zeros((len(bits), len(self._groups)), bool)
        for word, of_items in enumerate(self.label_bits):
            queries = np.flatnonzero(bits[:, word])
            shares[queries] |= bits[queries, word, None] & of_items != 0
        return shares

    def is_a_pair(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, None] == self._groups

    def pairs(self, groups: np.ndarray) -> list[np.ndarray]:
        """For each query, the positions of the items in its group."""
        starts = np.searchsorted(self._sorted_groups, groups, "left")
        stops = np.searchsorted(self._sorted_groups, groups, "right")
        return [self._by_group[start:stop] for start, stop in zip(starts, stops, strict=True)]
