"""Each row's likeliest class, from all of the modalities that it has."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, logit, softmax

from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._estimator.encoding import checked_output
from dxm._estimator.fitting import fitted_on
from dxm._estimator.parameters import name_of
from dxm._estimator.tags import has_tag, running
from dxm._runtime.rows import ranges
from dxm._store.dataset import Split
from dxm._store.selections import Selection
from dxm.base import Method

SMALLEST_CHANCE = 1e-12
CHANCES_AT_ONCE = 1 << 22
MOST_ROWS_AT_ONCE = 1 << 15

#: By name, a value for each of some rows.
Findings = dict[str, np.ndarray]


def classes_of(model: Method) -> list[str]:
    """The classes that it gives probabilities for, which may be none."""
    if not hasattr(model, "predict_proba"):
        return []
    return [str(name) for name in getattr(model, "classes_", fitted_on(model).classes)]


def present_rows(model: Method, split: Split) -> dict[str, np.ndarray]:
    """For each modality that the model knows, which rows have it."""
    known = fitted_on(model).widths
    return {m: ~absent for m, absent in split.absent.items() if m in known}


def classify(model: Method, split: Split, rows: np.ndarray) -> Findings:
    """``label`` and ``confidence``, and the ``label_odds`` that the given labels are wrong.

    Where rows may have several labels, ``labels`` has all that are likelier than not.
    """
    classes = classes_of(model)
    step = min(max(CHANCES_AT_ONCE // len(classes), 1), MOST_ROWS_AT_ONCE)
    given = split._labels.under(classes)
    blocks = []
    for start, stop in ranges(len(rows), step):
        chances, are_exclusive = _chances(model, split, rows[start:stop], len(classes))
        block = {
            "label": np.array(classes, object)[chances.argmax(axis=1)],
            "confidence": chances.max(axis=1),
            "labels": _likely(chances, classes, are_exclusive),
            "label_odds": _odds_of_error(chances, given[rows[start:stop]], are_exclusive),
        }
        block["label"][np.isnan(block["confidence"])] = None
        blocks.append(block)
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def _chances(
    model: Method, split: Split, rows: np.ndarray, n_classes: int
) -> tuple[np.ndarray, bool]:
    """The modalities' geometric mean. Their product would count what they share twice."""
    parts = []
    for modality, present in present_rows(model, split).items():
        places = np.flatnonzero(present[rows])
        if len(places):
            features = Selection(split._entry.features[modality], rows[places])
            parts.append((places, _predict_proba(model, features, modality, n_classes)))
    are_exclusive = all(np.allclose(chances.sum(axis=1), 1, atol=1e-4) for _, chances in parts)
    total = np.zeros((len(rows), n_classes))
    counts = np.zeros((len(rows), 1))
    for places, chances in parts:
        bounded = chances.clip(SMALLEST_CHANCE, 1 - SMALLEST_CHANCE)
        total[places] += np.log(bounded) if are_exclusive else logit(bounded)
        counts[places] += 1
    mean = total / np.maximum(counts, 1)
    fused = softmax(mean, axis=1) if are_exclusive else expit(mean)
    return np.where(counts > 0, fused, np.nan), are_exclusive


def _predict_proba(model: Any, features: Selection, modality: str, n_classes: int) -> np.ndarray:
    function = f"{name_of(type(model))}.predict_proba"
    rows = features if has_tag(type(model), "takes_any_rows") else np.asarray(features)
    with running(model, "predict_proba"):
        returned = model.predict_proba(rows, modality)
    chances = checked_output(returned, len(features), function)
    if chances.shape[1] != n_classes or chances.min() < -1e-6 or chances.max() > 1 + 1e-6:
        raise InputError(
            f"{function} must give a chance from 0 to 1 for each of {n_classes} classes."
        )
    return chances


def _likely(chances: np.ndarray, classes: Sequence[str], are_exclusive: bool) -> np.ndarray:
    names = np.full(len(chances), None)
    if not are_exclusive:
        for row, of_row in enumerate(chances):
            likely = np.flatnonzero(of_row > 0.5)
            names[row] = [classes[column] for column in likely[np.argsort(-of_row[likely])]]
    return names


def _odds_of_error(chances: np.ndarray, given: Labels, are_exclusive: bool) -> np.ndarray:
    """How much likelier the given labels are if one was changed at random than if none was."""
    marks = given.matrix.toarray()
    bounded = chances.clip(SMALLEST_CHANCE, 1 - SMALLEST_CHANCE)
    if are_exclusive:
        of_given = np.where(marks, bounded, 1).min(axis=1)
        odds = (1 - of_given) / of_given / max(chances.shape[1] - 1, 1)
    else:
        of_given = np.where(marks, bounded, 1 - bounded)
        odds = ((1 - of_given) / of_given).mean(axis=1)
    return np.where(given.counts > 0, odds, np.nan)
