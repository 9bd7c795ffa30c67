"""The tags and hooks of a method: all that jobs know of one, whether it is dxm's or a user's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator

from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.flags import warn_of
from dxm._estimator.terms import Term, inner_products
from dxm._estimator.training_set import FittedOn, TrainingSet
from dxm._types import RowsLike

#: Lists of plain values, under the names that a hit's explanation gives them.
Reasons: TypeAlias = dict[str, list[dict[str, Any]]]


class Embedding(NamedTuple):
    """Encoded rows, as ``Method.transform_with_flags`` returns them.

    Attributes
    ----------
    vectors
        Shape (n_rows, n_columns).
    flags
        Reservations, for each row or for all, which a job counts and reports. The sum of 1 (not
        certified as optimal), 2 (can't meet epsilon), 4 (fell back a step) and 8 (a zero code).
    supports
        Only for vectors that come from sparse codes, of shape (n_rows, 16): the numbers of each
        row's 8 strongest atoms, and then their coefficients. Unused places are 0.
    """

    vectors: np.ndarray
    flags: np.ndarray | int = 0
    supports: np.ndarray | None = None


@dataclass(frozen=True)
class Side:
    """The query or the hit of a ``Match``."""

    modality: str
    vector: np.ndarray
    #: The strongest atoms of its sparse code with their coefficients, if those are known.
    atoms: dict[int, float]


@dataclass(frozen=True)
class Match:
    """What a method is shown of a query and a hit, when it is asked why they match."""

    query: Side
    hit: Side


class Estimator(BaseEstimator):
    """The base of methods and encoders."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters, with those that it passes on to a parent's."""
        return parameters.values(self)

    def __sklearn_clone__(self) -> Self:
        return parameters.build(type(self), self.get_params())


class MethodHooks(Estimator):
    """``dxm.Method`` without the calls that drive these hooks. Its docstring explains the tags."""

    supervised: ClassVar[bool] = False
    symmetric: ClassVar[bool] = False
    takes_incomplete_rows: ClassVar[bool] = False
    learns_nothing: ClassVar[bool] = False
    uses_workspace: ClassVar[bool] = False
    takes_any_rows: ClassVar[bool] = False
    thread_safe: ClassVar[bool] = False
    unit_scale: ClassVar[bool] = False

    _fitted_on: FittedOn | None = None
    # ``dxm.Method`` defines these two. Jobs call them only where a subclass has replaced them.
    fit: Callable[..., Any]
    similarity: Callable[..., np.ndarray]

    def transform(self, rows: RowsLike, modality: str, target: str | None = None) -> np.ndarray:
        """Encode ``rows`` as gallery items or, given a ``target`` modality, as queries for it."""
        vectors, flags, _ = self.transform_with_flags(rows, modality, target)
        warn_of(np.full(len(vectors), flags, np.uint8), f"{modality} codes")
        return vectors

    def transform_with_flags(
        self, rows: RowsLike, modality: str, target: str | None = None
    ) -> Embedding:
        """Optional, in place of ``transform``: the vectors in a ``dxm.Embedding``."""
        raise InputError(f"{parameters.name_of(type(self))} must define transform.")

    def make_scorer(
        self, gallery: np.ndarray, source: str, target: str
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Optional: a function from encoded queries to their scores against the encoded gallery.

        It returns a row for each query and a column for each item, and higher is closer.
        """
        return inner_products(gallery, f"{parameters.name_of(type(self))}.transform")

    def score_terms(self, source: str, target: str) -> dict[str, Term]:
        """Optional, in the class that defines ``make_scorer``: its score as a sum of ``dxm.Term``.

        Their names are ``"class"`` and ``"pair"``, and one may be left out. With them, a large
        gallery can be ranked in blocks or scanned, and a hit's score can be explained.
        """
        return {"pair": Term()}

    def term_within(self, modality: str) -> Term | None:
        """Optional: how two gallery items of one modality compare, if not by ``make_scorer``."""
        return None

    def _absolute_term(self, source: str, target: str) -> Term | None:
        """A plain product that says how well an item fits, if queries' scores don't compare."""
        return None

    def make_explainer(self) -> Callable[[Match], Reasons]:
        """Optional: a function from a match to the named lists in a hit's explanation.

        ``match.query`` and ``match.hit`` each have a ``modality``, a ``vector``, and ``atoms``,
        which maps the atoms in the row's support to their coefficients. A list holds dictionaries
        of plain values. ``"classes"``, ``"training_items"`` and ``"atoms"`` are dxm's names, which
        must keep the form that its methods give them.
        """
        return lambda match: {}

    def fit_blocks(self, data: TrainingSet) -> None:
        """Optional, in place of ``fit``: learn from rows that stay on the workers.

        ``len(data)`` counts the rows, and ``data.widths`` each modality's features.
        ``data.groups`` numbers each row's group. ``data.sample(n_rows, seed)`` takes some of the
        rows, and ``data.labelled()`` those with a label. ``data.map_blocks(function)`` yields
        ``function(features, labels)`` for each block, in order.
        """
        raise InputError(f"{parameters.name_of(type(self))} must define fit or fit_blocks.")

    def select_rows(self, data: TrainingSet) -> TrainingSet:
        """Optional: the rows for ``fit_blocks``. Raise ``InputError`` for data that won't do."""
        return data

    def check_params(self) -> None:
        """Optional: raise ``InputError`` for a bad parameter. Jobs call this before any work."""

    def estimate_memory(self, data: TrainingSet) -> int:
        """Optional: about how many bytes a worker needs to fit and to hold the model."""
        return 0

    def describe_fit(self) -> Mapping[str, Any]:
        """Optional: facts about the fit, for the report.

        ``"notes"`` is a list of warnings, and ``"objective"`` a list with a value for each round,
        which is drawn. Any other entry is shown as text.
        """
        return {}

    def scalings_of(self, modality: str) -> set[str]:
        """Optional: the kinds of ``preprocess`` that the fit applies to a modality.

        They tell whether a training row that is far longer than the rest would harm the fit, which
        is then made without it. If none is given, dxm only warns of such a row.
        """
        return set()

    def name_training_rows(self, ids: np.ndarray) -> None:
        """Optional: after ``fit_blocks``, a job gives the ids of all rows of the training split."""
