"""The contract of a method."""

from collections.abc import Mapping
from copy import deepcopy
from itertools import permutations
from pathlib import Path

import numpy as np

from dxm._data.matrices import as_matrix, dense
from dxm._estimator import parameters, probe
from dxm._estimator.encoding import vectors_for_ranking
from dxm._estimator.tags import has_own_score, is_symmetric
from dxm._plugins.methods import MethodLike, as_method
from dxm._plugins.stored_model import load_model
from dxm._runtime.cluster import Cluster
from dxm._store.store import temporary_directory
from dxm._types import LabelsLike, RowsLike
from dxm.base import Method
from dxm.testing._shared import TRIED_ROWS, as_assertions, check_outputs, fitted_copy, require

Features = dict[str, np.ndarray]


def check_method(
    method: MethodLike,
    features: Mapping[str, RowsLike] | None = None,
    labels: LabelsLike | None = None,
) -> None:
    """Raise an ``AssertionError`` that says what is wrong, unless dxm can trust this method.

    It must leave its inputs unchanged, return one finite vector for each row, give the same
    results when it is fitted or called again, treat a row alike in blocks of any size, and behave
    the same after it is stored and loaded.

    Parameters
    ----------
    method
        An estimator, a class or a name. It is copied, and stays as it is.
    features, labels
        Training data, as for ``fit``. By default 90 synthetic pairs of three classes, with 12
        ``"image"`` and 8 ``"text"`` features.

    Examples
    --------
    >>> import dxm
    >>> dxm.testing.check_method(dxm.CCA(ridge=3))
    """
    if features is None:
        features, labels = _synthetic_pairs()
    rows = {modality: np.array(dense(as_matrix(x, modality))) for modality, x in features.items()}
    tried = {modality: x[:TRIED_ROWS] for modality, x in rows.items()}
    with as_assertions(), Cluster(workers=0):
        example = as_method(method)
        model = _fitted(example, rows, labels)
        _check_transform_keeps_its_input(model, tried)
        check_outputs(
            model,
            lambda one, size: probe.outputs(one, tried, size),
            lambda: _fitted(example, rows, labels),
            lambda: _stored_and_loaded(model),
            ("rows", "block"),
        )
        _check_symmetry(model, tried)
        _check_terms(model, tried)


def _synthetic_pairs() -> tuple[Features, np.ndarray]:
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    hidden = rng.normal(size=(3, 5))[classes] + 0.8 * rng.normal(size=(90, 5))
    features = {}
    for modality, width in {"image": 12, "text": 8}.items():
        signal = hidden @ rng.normal(size=(5, width))
        features[modality] = np.exp(0.4 * signal + 0.2 * rng.normal(size=signal.shape))
    return features, np.array(["cat", "dog", "owl"])[classes]


def _fitted(example: Method, features: Features, labels: LabelsLike | None) -> Method:
    given_features, given_labels = deepcopy(features), deepcopy(labels)
    model = fitted_copy(example, given_features, given_labels)
    for modality, rows in features.items():
        require(
            np.array_equal(given_features.get(modality, []), rows),
            model,
            f"writes to its input: fit changed the {modality} features. Work on a copy.",
        )
    require(
        parameters.same(given_labels, labels),
        model,
        "writes to its input: fit changed the labels. Work on a copy.",
    )
    return model


def _check_transform_keeps_its_input(model: Method, rows: Features) -> None:
    for modality, original in rows.items():
        for target in [None, *(other for other in rows if other != modality)]:
            given = original.copy()
            model.transform(given, modality, target)
            require(
                np.array_equal(given, original),
                model,
                f"writes to its input: transform changed the {modality} rows. Work on a copy, "
                "as with `rows = rows - mean` in place of `rows -= mean`.",
            )


def _check_symmetry(model: Method, rows: Features) -> None:
    if not is_symmetric(type(model)):
        return
    for source, target in permutations(rows, 2):
        as_items = vectors_for_ranking(model, rows[source], source)
        as_queries = vectors_for_ranking(model, rows[source], source, target)
        require(
            probe.agree([as_items], [as_queries], probe.SAME_CALL),
            model,
            "says that it is symmetric, but transform depends on its target.",
        )


def _check_terms(model: Method, rows: Features) -> None:
    if has_own_score(type(model)):
        return
    for source, target in permutations(rows, 2):
        items = vectors_for_ranking(model, rows[target], target)
        queries = vectors_for_ranking(model, rows[source], source, target)
        terms = model.score_terms(source, target)
        is_named = bool(terms) and set(terms) <= {"class", "pair"}
        require(is_named, model, 'must name its score_terms "class" and "pair".')
        scores = np.asarray(model.make_scorer(items, source, target)(queries))
        total = np.sum([term(items)(queries) for term in terms.values()], axis=0)
        require(
            probe.agree([scores], [total], probe.SAME_CALL),
            model,
            "has score_terms that don't add up to the score of its make_scorer.",
        )


def _stored_and_loaded(model: Method) -> Method:
    with temporary_directory() as folder:
        model.save(Path(folder, "model"))
        return load_model(Path(folder, "model"), type(model))
