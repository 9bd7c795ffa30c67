"""Galleries: the encoded items of one modality, ranked for encoded queries of another.

There are three strategies, which give the same ranking:

- ``InMemoryGallery`` scores all items at once.
- ``StreamedGallery``, in ``_evaluation``, reads stored vectors block by block.
- ``QuantisedGallery``, in ``_index``, scans fixed-point copies, and scores only a shortlist.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dxm._data.matrices import unit_rows
from dxm._errors import InputError
from dxm._estimator.encoding import checked_output
from dxm._estimator.hooks import MethodHooks
from dxm._estimator.parameters import name_of
from dxm._estimator.tags import has_own_score, has_score_terms, running, scores_raw_rows
from dxm._estimator.terms import RowMap, Scorer
from dxm._metrics.grid import (
    COARSE,
    FINE,
    GIVEN,
    ScoreGrid,
    best_items,
    score_batches,
    with_finite_fillers,
)

#: Vectors of up to so many bytes are held in a worker's memory.
SMALL_GALLERY = 120 << 20
TRIAL_ROWS = 16
ITEM_NUMBERS = 8  # an item's labels and keys take as much room as so many numbers

#: The positions of the best items in their gallery, and their scores. Each is (n_queries, count).
Hits = tuple[np.ndarray, np.ndarray]


def gallery_bytes(n_items: int, width: int) -> int:
    return 8 * n_items * (width + ITEM_NUMBERS)


def fits_in_memory(n_items: int, width: int) -> bool:
    return gallery_bytes(n_items, width) <= SMALL_GALLERY


class Gallery(ABC):
    @abstractmethod
    def top(self, queries: np.ndarray, count: int) -> Hits:
        """The best items for (n_queries, width) vectors, best first. Ties go by position."""


@dataclass(frozen=True)
class InMemoryGallery(Gallery):
    #: From (n_queries, width) vectors to (n_queries, size) scores.
    scorer: Scorer
    size: int
    grid: ScoreGrid
    #: The positions that may be hits, ascending. They keep their scores and their order.
    among: np.ndarray | None = None

    @classmethod
    def of(
        cls, method: MethodHooks, items: np.ndarray, source: str, target: str
    ) -> "InMemoryGallery":
        """For what ``vectors_for_ranking`` gives."""
        if not scores_raw_rows(type(method)):
            return cls.of_transformed(method, items, source, target)

        def similarity(queries: np.ndarray) -> np.ndarray:
            return method.similarity(queries, items.copy(), source, target)

        return cls(_checked(similarity, method, "similarity", len(items)), len(items), GIVEN)

    @classmethod
    def of_transformed(
        cls, method: MethodHooks, items: np.ndarray, source: str, target: str
    ) -> "InMemoryGallery":
        """For what ``transform`` gives."""
        grid = grid_of(method)
        if has_score_terms(type(method)):
            return cls(method.make_scorer(items, source, target), len(items), grid)
        with running(method, "make_scorer"):
            scorer = method.make_scorer(items.copy(), source, target)
        return cls(_checked(scorer, method, "make_scorer", len(items)), len(items), grid)

    def batches(self, queries: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """As many queries at a time as memory allows, with their unrounded scores."""
        for batch in score_batches(len(queries), self.size):
            yield batch, self.scorer(queries[batch])

    def scores(self, queries: np.ndarray) -> np.ndarray:
        return np.concatenate([self.grid.rounded(scores) for _, scores in self.batches(queries)])

    def top(self, queries: np.ndarray, count: int) -> Hits:
        among = self.among
        found = []
        for _, scores in self.batches(queries):
            rounded = self.grid.rounded(scores)
            found.append(best_items(rounded if among is None else rounded[:, among], count))
        columns, best = (np.concatenate(parts) for parts in zip(*found, strict=True))
        return columns if among is None else among[columns], best


def grid_of(method: MethodHooks) -> ScoreGrid:
    if has_own_score(type(method)):
        return GIVEN
    return COARSE if type(method).unit_scale else FINE


def _checked(scorer: Scorer, method: MethodHooks, hook: str, n_items: int) -> Scorer:
    function = f"{name_of(type(method))}.{hook}"

    def score(queries: np.ndarray) -> np.ndarray:
        with running(method, hook):
            returned = scorer(queries.copy())
        scores = checked_output(with_finite_fillers(returned), len(queries), function)
        if scores.shape[1] != n_items:
            raise InputError(
                f"{function} must give a column for each of {n_items} items, but it gave "
                f"{scores.shape[1]}."
            )
        return scores

    return score


def as_stored(vectors: np.ndarray) -> np.ndarray:
    return vectors


def _centred(vectors: np.ndarray) -> np.ndarray:
    """Their inner product is the covariance."""
    return (vectors - vectors.mean(axis=1, keepdims=True)) / np.sqrt(vectors.shape[1])


def inner_product_form(
    method: MethodHooks, widths: Mapping[tuple[str, str], tuple[int, int]]
) -> RowMap | None:
    """What to do to vectors so that their inner product is the score in every direction.

    ``widths`` has those of the queries and the items, by source and target. The method's own
    scorer is asked, on random vectors, so the answer holds for any parameters and any class.
    """
    rng = np.random.default_rng(0)
    forms: list[RowMap] = [as_stored, unit_rows, _centred]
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
