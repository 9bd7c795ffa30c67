"""Fitting on all folds of the training split but one, and scoring on that one."""

import warnings
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from dxm._data.splitting import assign_folds
from dxm._errors import DxmWarning
from dxm._evaluation.evaluator import Evaluator, overall
from dxm._evaluation.names import Metric
from dxm._jobs.stages.fitting import training_set
from dxm._models.encoding import vectors_for_ranking
from dxm._models.fitting import fit_for_job, rows_for_job
from dxm._models.gallery import Gallery
from dxm._models.parameters import unfitted_copy
from dxm._models.traits import is_symmetric
from dxm._outside.portable import Portable
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset
from dxm._store.resplitting import selected
from dxm._store.row_facts import SideFacts
from dxm.base import Method


@dataclass(frozen=True)
class Fold:
    dataset: Dataset
    number: int
    count: int
    seed: int


def validate_into(
    scores: StoredArray, place: int, example: Portable[Method], fold: Fold, metric: Metric
) -> None:
    with warnings.catch_warnings(action="ignore", category=DxmWarning):
        # A poor setting shows in its score.
        figure = _validate(unfitted_copy(example.load()), fold, metric)
    scores.write(place, np.array([figure]))


def _validate(estimator: Method, fold: Fold, metric: Metric) -> float:
    everything = training_set(fold.dataset, "train")
    folds = assign_folds(everything.labels, fold.count, fold.seed, everything.groups)
    held_out = np.flatnonzero(folds == fold.number)
    fit_for_job(estimator, rows_for_job(estimator, everything.where(folds != fold.number)))

    split = fold.dataset[fold.dataset._training_split]
    facts = selected(split._entry, held_out)
    sides = {m: SideFacts.of(facts, m).distinct() for m in split.features}
    features = {m: split.features[m][held_out[side.rows]] for m, side in sides.items() if len(side)}
    items = {m: vectors_for_ranking(estimator, rows, m) for m, rows in features.items()}
    figures = []
    for source, target in permutations(features, 2):
        queries = items[source]
        if not is_symmetric(type(estimator)):
            queries = vectors_for_ranking(estimator, features[source], source, target)
        gallery = Gallery.of(estimator, items[target], source, target)
        table = gallery.evaluate(queries, sides[source], Evaluator([metric], sides[target]))
        figures.append(overall(metric, table[:, 0]))
    counted = [figure for figure in figures if not np.isnan(figure)]
    return float(np.mean(counted)) if counted else np.nan
