"""Whether a method's score is a plain inner product, once its vectors are scaled or centred."""

from collections.abc import Callable, Mapping

import numpy as np

from dxm._data.matrices import unit_rows
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.hooks import MethodHooks

Form = Callable[[np.ndarray], np.ndarray]

TRIAL_ROWS = 16


def as_stored(vectors: np.ndarray) -> np.ndarray:
    return vectors


def _centred(vectors: np.ndarray) -> np.ndarray:
    """Their inner product is the covariance."""
    return (vectors - vectors.mean(axis=1, keepdims=True)) / np.sqrt(vectors.shape[1])


def inner_product_form(
    method: MethodHooks, widths: Mapping[tuple[str, str], tuple[int, int]]
) -> Form | None:
    """What to do to vectors so that their inner product is the score in every direction.

    ``widths`` has those of the queries and the items, by source and target. The method's own
    scorer is asked, on random vectors, so the answer holds for any parameters and any class.
    """
    rng = np.random.default_rng(0)
    forms: list[Form] = [as_stored, unit_rows, _centred]
    for (source, target), (of_queries, of_items) in widths.items():
        if of_queries != of_items:
            return None
        queries, items = rng.random((2, TRIAL_ROWS, of_items))
        scores = InMemoryGallery.of(method, items, source, target).scorer(queries)
        forms = [
            form
            for form in forms
            if np.allclose(form(queries) @ form(items).T, scores, rtol=1e-6, atol=1e-9)
        ]
    return forms[0] if forms else None
