"""The base classes for a method and for an encoder of one's own."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from dxm._data.parameters import COUNT
from dxm._errors import InputError, warn
from dxm._estimator import encoding, fitting, parameters, storing
from dxm._estimator.gallery import InMemoryGallery
from dxm._estimator.hooks import Estimator, MethodHooks
from dxm._store.files import Location
from dxm._store.selections import WithAbsentRows
from dxm._types import LabelsLike, RowsLike

__all__ = ["Encoder", "Method"]


class Method(MethodHooks):
    """A retrieval method. Write ``fit`` and ``transform``, and every dxm job can run it.

    As in scikit-learn, ``__init__`` keeps each parameter under its own name, and the attributes
    whose names end in ``_`` are the model. Items are ranked by their inner product with a query.
    Everything else here is optional.

    The attributes down to ``unit_scale`` are *tags*: False, unless a class sets them. They are
    inherited, but one about a function lapses in a subclass that replaces that function.

    Attributes
    ----------
    supervised
        Data without labels is refused before any work.
    symmetric
        ``transform`` ignores ``target``. Rows are then encoded only once.
    takes_incomplete_rows
        ``fit_blocks`` also gets the rows that lack a modality. ``data.having(modality)`` gives
        those that have one, and ``data.complete()`` those that have all.
    learns_nothing
        The fit reads only the modalities' widths, so a data set needs no training split.
    uses_workspace
        ``fit_blocks`` keeps work in ``data.workspace``, a folder that all workers see. A job that
        was interrupted gives it the same one again.
    takes_any_rows
        ``transform`` and ``predict_proba`` take dense, sparse and lazy rows, of any number.
    thread_safe
        A server may call ``transform`` from several threads at once.
    unit_scale
        Scores are of about size 1, so those within about 1e-7 of each other may count as ties.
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

    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Wrap a ``fit`` of the subclass's own, so that even a direct call can be saved."""
        super().__init_subclass__(**keywords)
        if cls.fit is not Method.fit and not hasattr(cls.fit, "is_recording"):
            cls.fit = fitting.recording(cls.fit)  # type: ignore[method-assign]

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

    @classmethod
    def from_preset(cls, name: str) -> Self:
        """The estimator with one of its paper's settings, which ``dxm.methods`` lists."""
        return cls(**parameters.preset(cls, name))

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


class Encoder(Estimator):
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
