"""A score as a sum of terms, each of a form that a search can bound and explain."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dxm._errors import InputError
from dxm._solvers.ranking.buffer_pool import BufferPool
from dxm._solvers.ranking.sparse_product import SparseProduct

Scorer = Callable[[np.ndarray], np.ndarray]
RowMap = Callable[[np.ndarray], np.ndarray]


def _unchanged(vectors: np.ndarray) -> np.ndarray:
    return vectors


@dataclass(frozen=True)
class Term:
    """``factor * (queries(q) · items(g)) ** power``. Both maps work row by row.

    It is a part of the score of a query q for an item g, as ``Method.score_terms`` gives them.
    The factor is not negative and the power is odd, so the term rises with the product.
    Called with a gallery, a term returns its scorer, as ``make_scorer`` does.

    Attributes
    ----------
    queries, items
        Functions from vectors to vectors. By default they change nothing.
    is_manhattan
        Minus the sum of the absolute differences stands for the inner product.
    has_sparse_queries
        The queries' map leaves mostly zeros, which the product may skip.
    """

    queries: RowMap = _unchanged
    items: RowMap = _unchanged
    factor: float = 1.0
    power: int = 1
    is_manhattan: bool = False
    has_sparse_queries: bool = False

    def __call__(self, gallery: np.ndarray) -> Scorer:
        multiply = self._products_with(np.ascontiguousarray(self.items(gallery)))

        def score(queries: np.ndarray) -> np.ndarray:
            products = multiply(self.queries(queries))
            if (self.factor, self.power) == (1, 1):
                return products
            return self.factor * products**self.power

        return score

    def _products_with(self, items: np.ndarray) -> Scorer:
        if self.is_manhattan:
            from scipy.spatial.distance import cdist  # slow to import

            return lambda queries: -cdist(queries, items, "cityblock")
        if self.has_sparse_queries and SparseProduct.suits(items):
            return SparseProduct(items)
        buffers = BufferPool()
        return lambda queries: np.matmul(
            queries, items.T, out=buffers.matrix(len(queries), len(items))
        )

    def after(self, queries: RowMap, items: RowMap) -> "Term":
        """The same term, for vectors that go through these maps first."""
        return replace(
            self,
            queries=partial(_composed, self.queries, queries),
            items=partial(_composed, self.items, items),
        )

    def on_columns(self, columns: slice) -> "Term":
        """The same term, on some of the vectors' columns."""

        def chosen(vectors: np.ndarray) -> np.ndarray:
            return vectors[:, columns]

        return self.after(chosen, chosen)


def _composed(outer: RowMap, inner: RowMap, vectors: np.ndarray) -> np.ndarray:
    return outer(inner(vectors))


def inner_products(gallery: np.ndarray, name: str) -> Scorer:
    """The default score. ``name`` is the function that made the vectors, for messages."""

    def score(queries: np.ndarray) -> np.ndarray:
        if queries.shape[1] != gallery.shape[1]:
            raise InputError(
                f"{name} gives queries {queries.shape[1]} columns and items {gallery.shape[1]}, "
                "so they have no inner product. Map both into one space, or define make_scorer."
            )
        with np.errstate(over="raise", invalid="raise"):
            try:
                return queries @ gallery.T
            except FloatingPointError:
                raise InputError(f"The vectors of {name} are too large to multiply.") from None

    return score
