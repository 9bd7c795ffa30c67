"""For each row of a collection, a model that was not fitted on it or on its group."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import numpy as np

from dxm._data import labels, texts
from dxm._data.groups import merged, numbered
from dxm._data.matrices import Matrix
from dxm._data.repeats import LARGEST_USUAL_GROUP, Contents
from dxm._data.splitting import assign_folds
from dxm._errors import DxmWarning, InputError, JobError, warn
from dxm._estimator.fitting import fit_for_job, fitted_on, memory_for, rows_for_job
from dxm._estimator.parameters import unfitted_copy
from dxm._estimator.training_set import TrainingSet
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import require_memory
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.files import Files
from dxm._store.manifests import ModelManifest
from dxm._store.selections import InMemory, Joined, WithAbsentRows
from dxm._store.store import Store
from dxm.base import Method

FOLDS = 5
UNSEEN = -1


@dataclass(frozen=True)
class Folds:
    """The collection's rows are those of its parts, end to end."""

    #: Of the collection's rows. Equal items are in one group.
    groups: np.ndarray
    #: For each of them the fold that must be left out, or UNSEEN.
    of_rows: np.ndarray
    training: TrainingSet | None = None
    of_training_rows: np.ndarray | None = None

    def judges(self, model: Method) -> Iterator[tuple[Method, np.ndarray]]:
        """Models, each with a mask of the rows that it has never seen."""
        for fold in np.unique(self.of_rows):
            judge = model if fold == UNSEEN else self._refitted(model, fold)
            yield judge, self.of_rows == fold

    def _refitted(self, model: Method, fold: int) -> Method:
        assert self.training is not None
        other = unfitted_copy(model)
        is_used = np.asarray(self.of_training_rows) != fold
        try:
            rows = rows_for_job(other, self.training.where(is_used))
        except InputError as error:
            raise InputError(f"The audit can't fit on four fifths of the rows: {error}") from None
        require_memory(memory_for(other, rows))
        with warnings.catch_warnings(action="ignore", category=DxmWarning):
            fit_for_job(other, rows)
        return other


def _server(location: str) -> tuple[str, str]:
    """A scheme and a host. A drive letter is neither, but a share on Windows has a host."""
    scheme, host, *_ = urlsplit(Files.at(location).url)
    return (scheme if host else "", host)


def training_split(store: Store[ModelManifest], audited: Dataset | None) -> Split | None:
    """The rows that the model was fitted on, if they are still to be had."""
    manifest = store.manifest
    if not manifest.identity or not manifest.training:
        return None
    candidates = [] if audited is None else [audited]
    # No other server than the model's own is asked on a store's word.
    if manifest.dataset and _server(manifest.dataset) in [("", ""), _server(store.files.url)]:
        with suppress(InputError, JobError):
            candidates.append(open_dataset(manifest.dataset))
    for data in candidates:
        if data._fingerprint == manifest.identity.data_fingerprint:
            name = manifest.training.split
            return data._all_rows if name == "all" else data.get(name)
    return None


def plan_folds(
    model: Method, parts: Sequence[Split], trained: Split | None, seed: int, *, is_own_data: bool
) -> Folds:
    """Without the training rows any row may be one, so the collection's own are fitted on.

    In the model's own data set, a group's name means the same in the parts and in ``trained``.
    """
    modalities = list(fitted_on(model).widths)
    n_rows = sum(map(len, parts))
    if trained is not None:
        groups = _groups([[*parts, trained]] if is_own_data else [parts, [trained]], modalities)
        return _folds(groups[:n_rows], [trained], groups[n_rows:], modalities, seed)

    groups = _groups([parts], modalities)
    is_whole = [set(modalities) <= set(part.features) for part in parts]
    whole = [part for part, has_all in zip(parts, is_whole, strict=True) if has_all]
    n_learnable = sum(map(len, whole))
    if fitted_on(model).classes:
        n_learnable = sum(int(np.count_nonzero(part._labels.counts)) for part in whole)
    if 2 * n_learnable >= fitted_on(model).samples:
        of_whole = groups[np.repeat(is_whole, [len(part) for part in parts])]
        return _folds(groups, whole, of_whole, modalities, seed)
    warn(
        "The model's training rows aren't at hand, and this collection is too small to fit on, so "
        "the model judges as it is. If it was fitted on some of these rows, it will miss their "
        "errors. Then audit with the model or run that `dxm fit` or `dxm run` wrote."
    )
    return Folds(groups, np.full(n_rows, UNSEEN))


def _folds(
    groups: np.ndarray,
    sources: Sequence[Split],
    their_groups: np.ndarray,
    modalities: list[str],
    seed: int,
) -> Folds:
    features = {}
    for m in modalities:
        rows = Joined([source._entry.features[m] for source in sources])
        absent = np.concatenate([source.absent[m] for source in sources])
        features[m] = WithAbsentRows(rows, InMemory(absent)) if absent.any() else rows
    given = labels.join([source._labels for source in sources])
    folds = assign_folds(given, FOLDS, seed, their_groups)
    fold_of_group = np.full(max(groups.max(), their_groups.max()) + 1, UNSEEN)
    fold_of_group[their_groups] = folds
    training = TrainingSet.of(features, given if given.classes else None, their_groups)
    return Folds(groups, fold_of_group[groups], training, folds)


def _group_names(collections: Sequence[Sequence[Split]]) -> list[str]:
    """A name for each row's group, which no group of another collection has."""
    names = []
    for number, collection in enumerate(collections):
        for place, part in enumerate(collection):
            if part._entry.groups is None:
                names += [f"{number} {place} {row}" for row in range(len(part))]
            else:
                names += [f"{number}:{name}" for name in part.groups]
    return names


def _groups(collections: Sequence[Sequence[Split]], modalities: list[str]) -> np.ndarray:
    """Of all rows end to end: their own groups, joined wherever two rows have the same item."""
    parts = [part for collection in collections for part in collection]
    names = _group_names(collections)
    groupings = [texts.codes(names)]
    whole_rows = np.zeros(len(names), np.int64)
    for modality in modalities:
        contents = Contents.of(partial(_blocks, parts, modality))
        whole_rows += contents.keys
        if contents.identifies:
            groupings.append(_equal(contents.keys, 0))
        # Features that were extracted in another batch may differ in their last digits.
        digests = [part._entry.columns.get(f"{modality}.digest") for part in parts]
        if any(digests):
            columns = [
                column.read() if column else np.full(len(part), "", object)
                for column, part in zip(digests, parts, strict=True)
            ]
            groupings.append(_equal(np.concatenate(columns), ""))
    return merged(*groupings, _equal(whole_rows, 0))


def _blocks(parts: Sequence[Split], modality: str) -> Iterator[Matrix]:
    for part in parts:
        for start, stop in ranges(len(part), CHUNK_ROWS):
            features = part.features.get(modality)
            yield features.read(start, stop) if features else np.zeros((stop - start, 1))


def _equal(keys: np.ndarray, empty: object) -> np.ndarray:
    """What is empty says nothing, and what very many rows have is no single item."""
    groups = numbered(keys)
    alone = (keys == empty) | (np.bincount(groups)[groups] > 2 * LARGEST_USUAL_GROUP)
    return np.where(alone, len(keys) + np.arange(len(keys)), groups)
