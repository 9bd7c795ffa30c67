"""The given labels and pairs that are likeliest wrong.

Each row is judged by a model that was not fitted on it or on its group.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import permutations
from urllib.parse import urlsplit

import numpy as np
from scipy.optimize import isotonic_regression

from dxm._data import labels, texts
from dxm._data.groups import merged, numbered
from dxm._data.matrices import Matrix
from dxm._data.repeats import LARGEST_USUAL_GROUP, Contents
from dxm._data.splitting import assign_folds
from dxm._errors import DxmWarning, InputError, JobError, warn
from dxm._estimator.encoding import vectors_for_ranking
from dxm._estimator.fitting import fit_for_job, fitted_on, memory_for, rows_for_job
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.parameters import unfitted_copy
from dxm._estimator.tags import is_symmetric
from dxm._estimator.training_set import TrainingSet
from dxm._runtime.rows import even_parts, ranges
from dxm._runtime.tasks import require_memory
from dxm._stages.classifying import MOST_ROWS_AT_ONCE, Findings, classes_of, classify, present_rows
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.files import Files
from dxm._store.manifests import ModelManifest
from dxm._store.selections import InMemory, Joined, Selection, WithAbsentRows
from dxm._store.store import Store
from dxm.base import Method

FOLDS = 5
UNSEEN = -1
RIVALS = 1024
WORST = 0.25
#: One label in twenty is taken to be wrong.
ODDS_BEFOREHAND = 1 / 19


@dataclass(frozen=True)
class AuditFolds:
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
) -> AuditFolds:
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
    return AuditFolds(groups, np.full(n_rows, UNSEEN))


def _folds(
    groups: np.ndarray,
    sources: Sequence[Split],
    their_groups: np.ndarray,
    modalities: list[str],
    seed: int,
) -> AuditFolds:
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
    return AuditFolds(groups, fold_of_group[groups], training, folds)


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


def pair_ranks(
    model: Method, split: Split, rows: np.ndarray, groups: np.ndarray, seed: int
) -> np.ndarray:
    """The share of other rows' items that match a row better than its own, over all directions.

    It is near 0 for a true pair, and anywhere from 0 to 1 for a false one. ``groups`` has one
    number for each of ``rows``. A row that has no pair, or no rivals, gets NaN.
    """
    rng = np.random.default_rng(seed)
    present = present_rows(model, split)
    total = np.zeros(len(rows))
    counts = np.zeros(len(rows))
    for source, target in permutations(present, 2):
        paired = np.flatnonzero(present[source][rows] & present[target][rows])
        for places in even_parts(paired, MOST_ROWS_AT_ONCE):
            features = {m: Selection(split._entry.features[m], rows[places]) for m in present}
            aim = None if is_symmetric(type(model)) else target
            queries = vectors_for_ranking(model, features[source], source, aim)
            items = vectors_for_ranking(model, features[target], target)
            for some in even_parts(rng.permutation(len(places)), RIVALS):
                gallery = InMemoryGallery.of(model, items[some], source, target)
                shares = _shares_ahead(gallery.scores(queries[some]), groups[places[some]])
                total[places[some]] += np.nan_to_num(shares)
                counts[places[some]] += ~np.isnan(shares)
    return np.where(counts > 0, total / np.maximum(counts, 1), np.nan)


def _shares_ahead(scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A row's own item is on the diagonal. A tie counts as half."""
    are_rivals = groups[:, None] != groups
    ahead = (np.sign(scores - scores.diagonal()[:, None]) + 1) / 2
    n_rivals = are_rivals.sum(axis=1)
    shares = ((ahead * are_rivals).sum(axis=1) + 0.5) / (n_rivals + 1)
    return np.where(n_rivals > 0, shares, np.nan)


def chance_of_mismatch(ranks: np.ndarray) -> np.ndarray:
    """For each rank, the share of false pairs among the rows that rank so.

    False pairs' ranks are even, and true pairs are seldom among the worst, so those tell how many
    are false (Storey's estimate). The density of all ranks is estimated as one that never rises
    (Grenander's), from the gaps between them.
    """
    chances = np.full(len(ranks), np.nan)
    known = ~np.isnan(ranks)
    if known.any():
        # One more, so that a lone false pair is still suspect.
        n_false = (np.count_nonzero(ranks[known] > 1 - WORST) + 1) / WORST
        values, inverse, counts = np.unique(ranks[known], return_inverse=True, return_counts=True)
        gaps = isotonic_regression(np.diff(values, prepend=0) / counts, weights=counts).x
        chances[known] = np.minimum(n_false * gaps[inverse], 1)
    return chances


def audit_parts(
    model: Method, parts: Sequence[Split], folds: AuditFolds, seed: int
) -> tuple[Findings, np.ndarray]:
    """The findings for the parts' rows end to end, and the rows with the most suspect first."""
    _warn_of_unjudged_labels(model, parts)
    n_rows = len(folds.groups)
    found = {name: np.full(n_rows, None) for name in ("label", "labels")}
    found |= {name: np.full(n_rows, np.nan) for name in ("confidence", "label_odds")}
    ranks = np.full(n_rows, np.nan)
    starts = np.cumsum([0, *map(len, parts)])
    for judge, unseen in folds.judges(model):
        for part, start in zip(parts, starts, strict=False):
            rows = np.flatnonzero(unseen[start : start + len(part)])
            places = start + rows
            ranks[places] = pair_ranks(judge, part, rows, folds.groups[places], seed)
            if len(rows) and classes_of(judge):
                for name, values in classify(judge, part, rows).items():
                    found[name][places] = values

    of_label = 1 - 1 / (1 + ODDS_BEFOREHAND * found.pop("label_odds"))
    of_pair = chance_of_mismatch(ranks)
    suspicion = np.fmax(of_label, of_pair)
    if np.isnan(suspicion).all():
        raise InputError(
            "There is nothing to audit: no row has a label that the model can judge, or a pair "
            "that it can compare with another row's."
        )
    doubt = np.where(suspicion == of_label, "label", "pair").astype(object)
    doubt[np.isnan(suspicion)] = None
    given = np.full(n_rows, None)
    given[:] = ["; ".join(part._labels.names(row)) for part in parts for row in range(len(part))]
    given[given == ""] = None
    found |= {
        "given": given,
        "doubt": doubt,
        "suspicion": suspicion,
        "label_suspicion": of_label,
        "pair_suspicion": of_pair,
    }
    return found, np.lexsort((-ranks, -suspicion))


def _warn_of_unjudged_labels(model: Method, parts: Sequence[Split]) -> None:
    given = [str(name) for part in parts for name in part._labels.in_use().classes]
    classes = set(classes_of(model))
    strangers = [name for name in dict.fromkeys(given) if name not in classes]
    if strangers and not classes:
        warn("This model gives no probabilities of classes, so only pairs are audited.")
    elif strangers:
        warn(
            f"The model doesn't know {len(strangers)} of the given labels, such as "
            f"{strangers[0]!r}, so it can't judge them."
        )
