"""The base classes for a method and for an encoder of one's own."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from dxm._data.parameters import COUNT
from dxm._errors import InputError, warn
from dxm._estimator import encoding, fitting, parameters, storing
from dxm._estimator.gallery import InMemoryGallery, inner_products
from dxm._estimator.matches import Match, Reasons
from dxm._estimator.terms import Term
from dxm._estimator.training_set import TrainingSet
from dxm._estimator.traits import has_own_fit
from dxm._metrics.grid import FINE, ScoreGrid
from dxm._store.files import Location
from dxm._store.selections import WithAbsentRows
from dxm._types import LabelsLike, RowsLike

__all__ = ["Encoder", "Method"]


class _Estimator(BaseEstimator):
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's parameters, with those that it passes on to a parent's."""
        return parameters.values(self)

    def __sklearn_clone__(self) -> Self:
        return parameters.build(type(self), self.get_params())


class Method(_Estimator):
    """A retrieval method. Write ``fit`` and ``transform``, and every dxm job can run it.

    As in scikit-learn, ``__init__`` keeps each parameter under its own name, and the attributes
    whose names end in ``_`` are the model. Items are ranked by their inner product with a query.
    Everything else here is optional.

    Attributes
    ----------
    supervised
        Set it on the class to have data without labels refused before any work.
    symmetric
        Set it on the class if ``transform`` ignores ``target``. Rows are then encoded only once.
    grid
        The values that ``tune`` tries for each parameter, unless it is given others.
    presets
        Named sets of parameters, for ``--preset``.

    Examples
    --------
    >>> import dxm
    >>> import numpy as np
    >>> class Centred(dxm.Method):
    ...     def fit(self, features, labels=None):
    ...         self.means_ = {m: np.asarray(x).mean(axis=0) for m, x in features.items()}
    ...         return self
    ...     def transform(self, rows, modality, target=None):
    ...         return rows - self.means_[modality]
    >>> pairs = {"image": np.eye(2), "text": np.eye(2)}
    >>> Centred().fit(pairs).similarity(pairs["image"], pairs["text"], "image", "text")
    array([[ 0.5, -0.5],
           [-0.5,  0.5]])
    """

    supervised: ClassVar[bool] = False
    symmetric: ClassVar[bool] = False
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    _fitted_on: fitting.FittedOn | None = None
    _score_grid: ClassVar[ScoreGrid] = FINE
    _writes_blocks: ClassVar[bool] = False
    #: Whether ``select_rows`` and ``fit_blocks`` know that a row may lack a modality.
    _takes_incomplete_rows: ClassVar[bool] = False
    #: Whether ``fit_blocks`` reads nothing but the widths.
    _learns_nothing: ClassVar[bool] = False

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if cls.fit is not Method.fit and not hasattr(cls.fit, "is_recording"):
            cls.fit = fitting.recording(cls.fit)  # type: ignore[method-assign]
        if has_own_fit(cls):  # what a parent says of its fit doesn't hold for a new one
            cls._takes_incomplete_rows = False
            cls._learns_nothing = False

    def fit(
        self,
        features: Mapping[str, RowsLike],
        labels: LabelsLike | None = None,
        *,
        groups: ArrayLike | None = None,
        workspace: Location | None = None,
    ) -> Self:
        """Learn from paired rows, and return the method itself.

        Parameters
        ----------
        features
            Each modality's rows: a NumPy, SciPy sparse or Dask array, or a data set's lazy array.
            In memory, a row that is NaN throughout lacks the modality.
        labels
            A vector of numbers or strings, or a 0/1 matrix with a column for each class.
        groups
            A number or a string for each row. Rows that share one, such as an image's captions,
            are never parted when the method holds some rows out.
        workspace
            A path or URL that every worker can reach, for the fit's temporary blocks. The default,
            a temporary folder, serves workers on this machine.
        """
        fitting.fit_in_blocks(self, features, labels, groups, workspace)
        return self

    def transform(self, rows: RowsLike, modality: str, target: str | None = None) -> np.ndarray:
        """Encode ``rows`` as gallery items or, given a ``target`` modality, as queries for it."""
        raise InputError(f"{parameters.name_of(type(self))} must define transform.")

    def make_scorer(
        self, gallery: np.ndarray, source: str, target: str
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Optional: a function from encoded queries to their scores against the encoded gallery.

        It returns a row for each query and a column for each item, and higher is closer.
        """
        return inner_products(gallery, f"{parameters.name_of(type(self))}.transform")

    def _scalings_of(self, modality: str) -> set[str]:
        """The kinds of ``preprocess`` that the fit applies to a modality. Empty if unknown."""
        return set()

    def _terms(self, source: str, target: str) -> dict[str, Term]:
        """The score of dxm's own ``make_scorer``, as a sum of terms."""
        return {"pair": Term()}

    def _term_within(self, modality: str) -> Term | None:
        """How two gallery items of one modality compare, if not as a query and an item do."""
        return None

    def _announces_supports(self) -> bool:
        """Whether its vectors hide sparse codes, whose strongest atoms an index should keep."""
        return False

    def _explainer(self) -> Callable[[Match], Reasons]:
        """What gives the lists in a hit's explanation, beside the parts of its score."""
        return lambda match: {}

    def _name_training_rows(self, ids: np.ndarray) -> None:
        """A job tells the ids of the rows that ``fit`` was given."""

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

    @classmethod
    def from_preset(cls, name: str) -> Self:
        """The estimator with one of its paper's settings, which ``dxm.methods`` lists."""
        if name not in cls.presets:
            known = ", ".join(cls.presets) or "none"
            raise InputError(f"{parameters.name_of(cls)} has no preset {name!r}. It has: {known}.")
        return cls(**deepcopy(cls.presets[name]))

    def similarity(
        self, queries: RowsLike, gallery: RowsLike, source: str, target: str
    ) -> np.ndarray:
        """Scores of each query (a row) for each gallery item. Higher is closer."""
        queries, gallery = _both_sides(self, queries, gallery, source, target)
        items = encoding.transformed(self, gallery, target, None)
        encoded = encoding.transformed(self, queries, source, target)
        return InMemoryGallery.of_transformed(self, items, source, target).scores(encoded)

    def search(
        self, queries: RowsLike, gallery: RowsLike, source: str, target: str, top: int = 10
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gallery rows and the scores of each query's ``top`` items. Ties go by row."""
        COUNT.check("top", top)
        queries, gallery = _both_sides(self, queries, gallery, source, target)
        items = encoding.vectors_for_ranking(self, gallery, target)
        encoded = encoding.vectors_for_ranking(self, queries, source, target)
        return InMemoryGallery.of(self, items, source, target).top(encoded, top)

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        """Write a self-contained model to a path or URL, for ``dxm.load_model``."""
        storing.save(self, location, overwrite)


class Encoder(_Estimator):
    """Turns raw images or texts into features. Write ``transform``, and ``extract`` can run it.

    As in scikit-learn, ``__init__`` keeps each parameter under its own name, and the attributes
    whose names end in ``_`` are what ``fit`` has learned. Both are stored with the data set.

    Attributes
    ----------
    modality
        Set it to ``"image"`` or ``"text"`` to have the other one refused before any work.
    fit_items
        The most training items that ``fit`` is given. By default 256 images or 50,000 texts.

    Examples
    --------
    >>> import dxm
    >>> class Letters(dxm.Encoder):
    ...     modality = "text"
    ...     def __init__(self, *, letters="aeiou"):
    ...         self.letters = letters
    ...     def transform(self, items):
    ...         return [[text.count(letter) for letter in self.letters] for text in items]
    >>> Letters().transform(["a red bus", "two boats"])
    [[1, 1, 0, 0, 1], [1, 0, 0, 2, 0]]
    """

    modality: str | None = None
    fit_items: int | None = None

    def fit(self, items: list[Any]) -> Self:
        """Optional: learn from a sample of the training split, and return the encoder itself."""
        return self

    def transform(self, items: list[Any]) -> RowsLike:
        """A row of features, dense or sparse, for each of a list of RGB PIL images or strings."""
        raise InputError(f"{parameters.name_of(type(self))} must define transform.")


def _both_sides(
    method: Method, queries: RowsLike, gallery: RowsLike, source: str, target: str
) -> tuple[Any, Any]:
    widths = fitting.fitted_on(method).widths
    asking = encoding.matching_rows(widths, queries, source, target)
    searched = encoding.matching_rows(widths, gallery, target)
    if not searched.shape[0]:
        raise InputError("The gallery has no rows.")
    for modality, rows in ((source, queries), (target, gallery)):
        if isinstance(rows, WithAbsentRows) and (count := rows.absent.read().sum()):
            warn(
                f"{count} of these rows lack {modality}, so their scores mean nothing. Leave them "
                f"out with the split's absent[{modality!r}]."
            )
    return asking, searched
