"""A split whose training rows have noise, or whose test rows count by their unseen classes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from dxm._data.groups import labels_of_groups, numbered
from dxm._data.labels import Labels
from dxm._data.splitting import whole_groups
from dxm._errors import InputError
from dxm._store.dataset import Dataset, Split
from dxm._store.row_table import RowTable
from dxm._store.selections import InMemory, Selection


@dataclass(frozen=True)
class Noise:
    """The shares of the training rows that get a wrong label, and a wrong partner."""

    labels: float
    pairs: float
    seed: int


class AlteredDataset(Dataset):
    """Only what is learned from has the noise, so a training row is sound as a gallery item.

    A task gets the recipe, and draws the same noise for every method.
    """

    def __init__(self, plain: Dataset, noise: Noise, unseen: list[str]) -> None:
        super().__init__(plain._store, plain._selection, plain._given_links)
        self._plain = plain
        self._noise = noise
        self._unseen = unseen

    @cached_property
    def _splits(self) -> dict[str, Split]:
        """With several labels a row, the seen ones would decide most of what is relevant."""
        splits = dict(self._plain)
        if self._unseen:
            labels = splits["test"]._labels.under(self._unseen).under(self.classes)
            splits["test"] = Split("test", self.classes, _labelled(splits["test"]._entry, labels))
        return splits

    def _with_units(self, name: str) -> tuple[Split, np.ndarray | None]:
        rows, units = super()._with_units(name)
        groups = np.arange(len(rows)) if units is None else numbered(units)
        for_labels, for_pairs = np.random.default_rng([self._noise.seed, 1]).spawn(2)
        table = rows._entry
        if self._noise.labels:
            labels = _wrong_labels(rows._labels, groups, self._noise.labels, for_labels)
            table = _labelled(table, labels)
        if self._noise.pairs:
            is_complete = ~np.any(list(rows.absent.values()), axis=0)
            table = _wrong_pairs(table, groups, is_complete, self._noise.pairs, for_pairs)
        return Split(rows._name, self.classes, table), units

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return AlteredDataset, (self._plain, self._noise, self._unseen)


def _labelled(table: RowTable, labels: Labels) -> RowTable:
    return table.model_copy(update={"labels": InMemory(labels.matrix)})


def _wrong_labels(
    labels: Labels, groups: np.ndarray, share: float, rng: np.random.Generator
) -> Labels:
    """Each row of a chosen group trades one label for a class that the group doesn't have.

    That is a class of other training rows, so an unseen one stays unseen.
    """
    in_use = np.flatnonzero(labels.sizes)
    if len(in_use) < 2:
        raise InputError("--label-noise needs training rows of two or more classes.")
    of_groups = labels_of_groups(labels, groups)
    can_be_wrong = (labels.counts > 0) & (of_groups.counts < len(in_use))[groups]
    n_rows = round(share * np.count_nonzero(labels.counts))
    rows = np.flatnonzero(whole_groups(groups, can_be_wrong, n_rows, rng))
    if not len(rows):
        raise InputError(f"--label-noise {share} is less than one group of the training rows.")

    wrong = np.zeros(len(of_groups), int)
    waiting = np.unique(groups[rows])
    while len(waiting):
        wrong[waiting] = rng.choice(in_use, len(waiting))
        waiting = waiting[of_groups.matrix[waiting, wrong[waiting]]]
    lost = (rng.random(len(of_groups))[groups[rows]] * labels.counts[rows]).astype(int)
    matrix = sparse.csr_array(labels.matrix, copy=True)
    matrix.indices[matrix.indptr[rows] + lost] = wrong[groups[rows]]
    matrix.has_sorted_indices = False
    matrix.sort_indices()
    return Labels(labels.classes, matrix)


def _wrong_pairs(
    table: RowTable,
    groups: np.ndarray,
    is_complete: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> RowTable:
    """Chosen rows keep their image, or else their first modality, and exchange the others."""
    complete = np.flatnonzero(is_complete)
    rows = rng.permutation(complete)[: round(share * len(complete))]
    largest = np.bincount(groups[rows]).max(initial=1)
    if 2 * largest > len(rows):
        raise InputError(f"--pair-noise {share} leaves too few groups to exchange their partners.")
    features, item_keys = dict(table.features), dict(table.item_keys)
    _, *moved = sorted(features, key=lambda modality: modality != "image")
    for modality in moved:
        # With each group's rows side by side, so long a shift takes every row to another group.
        in_turn = rows[np.argsort(rng.permutation(len(groups))[groups[rows]], kind="stable")]
        partners = np.arange(len(groups))
        partners[in_turn] = np.roll(in_turn, largest)
        features[modality] = Selection(features[modality], partners)
        if modality in item_keys:  # a partner from elsewhere equals none of the group's rows
            keys = np.array(item_keys[modality].read())
            keys[rows] = rows
            item_keys[modality] = InMemory(keys)
    return table.model_copy(update={"features": features, "item_keys": item_keys})
