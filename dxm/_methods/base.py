"""What dxm's own methods add to ``Method``: checked parameters and blockwise encoding."""

from collections.abc import Mapping
from copy import copy
from dataclasses import make_dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

from dxm._data.matrices import DENSE_VALUES, Matrix, distinct_rows, in_layout, row_digests
from dxm._data.parameters import Rule
from dxm._errors import InputError, warn
from dxm._estimator import parameters
from dxm._estimator.encoding import joined, largest_block, matching_rows
from dxm._estimator.fitting import not_fitted
from dxm._estimator.hooks import Embedding
from dxm._estimator.state import learned
from dxm._estimator.tags import defining_class
from dxm._estimator.training_set import PASS_BLOCKS, PASS_VALUES, Profile, TrainingSet
from dxm._methods.scaling import Scaling, fit_scalings
from dxm._runtime.in_task import inside_task, single_threaded
from dxm._runtime.rows import Slice, block_rows, cut, folders_of, ranges
from dxm._runtime.tasks import map_tasks, using_stores
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.documents import digest
from dxm._store.store import Folder
from dxm._types import RowsLike
from dxm._user_code.portable import PickledByValue
from dxm.base import Method

FIXED_BYTES = 16 << 20  # the solvers' and the stores' buffers
ROW_BYTES = 96  # a row's id and labels


B = TypeVar("B", bound="BuiltIn")


class _Parameter(NamedTuple):
    default: Any
    rule: Rule
    annotation: Any = None


def parameter(default: Any, rule: Rule) -> Any:
    """Declare a keyword of the constructor, in the body of a class ``with_parameters``."""
    return _Parameter(default, rule)


@dataclass_transform(kw_only_default=True, eq_default=False)
def with_parameters(cls: type[B]) -> type[B]:
    """Give a method a constructor that keeps its own parameters and its parent's.

    It doesn't become a dataclass: Dask would take two fits with equal parameters for one value.
    """
    own = {}
    for name, declared in list(vars(cls).items()):
        if isinstance(declared, _Parameter):
            own[name] = declared._replace(annotation=cls.__annotations__[name])
            delattr(cls, name)
    cls._parameters = own | {name: one for name, one in cls._parameters.items() if name not in own}
    fields = [(name, one.annotation, one.default) for name, one in cls._parameters.items()]
    cls.__init__ = make_dataclass(cls.__name__, fields, kw_only=True).__init__  # type: ignore[misc,method-assign]
    return cls


class BuiltIn(Method):
    """``Method``'s public hooks, filled in once for the built-in methods.

    Each of those has a ``_name``, and is declared ``with_parameters``. ``fit_blocks`` calls its
    ``_fit``, and ``transform_with_flags`` calls its ``_embed`` for each block of distinct rows.
    """

    supervised: ClassVar[bool] = True
    symmetric: ClassVar[bool] = True
    takes_incomplete_rows = True
    takes_any_rows = True
    thread_safe = True
    unit_scale = True

    _name: ClassVar[str]
    _parameters: ClassVar[dict[str, _Parameter]] = {}
    _fewest_modalities: ClassVar[int] = 2
    #: A method that can do with one modality also gets the rows that lack some, unless it sets
    #: this. It then fits each modality on ``data.having(modality)``.
    _needs_complete_rows: ClassVar[bool] = False

    random_state: int | None
    _profiles_: dict[str, Profile]

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        """Set the learned attributes. A large one may be left as a tree in ``workspace``."""
        raise NotImplementedError

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        """Encode one block of rows as gallery items, or as queries for ``target``."""
        raise NotImplementedError

    def _preprocessing(self) -> str:
        """What is done to features first, in words for the report."""
        raise NotImplementedError

    def scalings_of(self, modality: str) -> set[str]:
        return {self._scaling_kind(modality)}

    def _scaling_kind(self, modality: str) -> str:
        return self._setting("preprocess", modality) if "preprocess" in self._parameters else "auto"

    def _fit_scalings(self, data: TrainingSet) -> dict[str, Scaling]:
        return fit_scalings(data, self._profiles_, self._scaling_kind)

    def check_params(self) -> None:
        for name, declared in self._parameters.items():
            declared.rule.check(name, getattr(self, name))

    def select_rows(self, data: TrainingSet) -> TrainingSet:
        name = parameters.name_of(type(self))
        self._check_modalities(list(data.features))
        if len(data.features) < self._fewest_modalities:
            raise InputError(f"{name} needs two or more modalities, but there is one.")
        if self._needs_complete_rows or self._fewest_modalities > 1:
            data = data.complete_for(name)
        if type(self).supervised:
            data = data.labelled()
            if np.count_nonzero(data.labels.sizes) < 2:
                kind = "complete training" if data.n_incomplete else "training"
                raise InputError(f"{name} needs {kind} rows of two or more classes.")
        if len(data) < 2:
            raise InputError(f"{name} needs two or more training rows.")
        for modality in data.absent:
            self._require_rows_with(data.having(modality), modality)
        return data

    def _require_rows_with(self, rows: TrainingSet, modality: str) -> None:
        name = parameters.name_of(type(self))
        if len(rows) < 2:
            raise InputError(f"{name} needs two or more training rows that have {modality}.")
        if type(self).supervised and np.count_nonzero(rows.labels.sizes) < 2:
            raise InputError(f"{name} needs training rows of two or more classes with {modality}.")

    def estimate_memory(self, data: TrainingSet) -> int:
        """What every method needs for its passes over the rows. Each adds its own arrays."""
        width = sum(data.widths.values())
        n_rows = max(len(data.used) // PASS_BLOCKS, min(len(data.used), CHUNK_ROWS))
        as_stored = min(n_rows, max(PASS_VALUES // width, 1)) * sum(data.row_values.values())
        made_dense = min(n_rows * width, DENSE_VALUES)
        vectors = CHUNK_ROWS * len(data.all_labels.classes) + 8 * width
        values = 5 * max(as_stored, made_dense) + 4 * vectors
        return int(resident_memory(data) + 8 * values)

    def fit_blocks(self, data: TrainingSet) -> None:
        assert data.workspace is not None
        self._fit_in(data, data.workspace)
        for note in self._notes_:
            warn(note)

    def describe_fit(self) -> dict[str, Any]:
        return {
            "samples": self.n_samples_,
            "notes": self._notes_,
            "preprocessing": self._preprocessing(),
        }

    def transform_with_flags(
        self, rows: RowsLike, modality: str, target: str | None = None
    ) -> Embedding:
        return self._in_blocks("_embed", rows, modality, target)

    def _in_blocks(
        self, function: str, rows: RowsLike, modality: str, *target: str | None
    ) -> Embedding:
        """Check the rows, and apply one of this object's functions to each block of them."""
        if not hasattr(self, "modalities_"):
            raise not_fitted(self)
        self.check_params()
        self._check_modalities(self.modalities_)
        widths = {name: profile.features for name, profile in self._profiles_.items()}
        matrix = matching_rows(widths, rows, modality, *target)
        n_rows, width = matrix.shape
        step = largest_block(width) if inside_task.get() else block_rows(n_rows, width)
        blocks = [cut(matrix, *block, modality) for block in ranges(n_rows, step) or [(0, 0)]]
        if len(blocks) == 1:  # not worth sending the model anywhere
            with single_threaded():
                parts = [self._apply(function, target, blocks[0])]
        else:
            light = copy(self)
            light._fitted_on = None  # tasks get features, and have no use for encoders' weights
            shared = (PickledByValue(light), function, target)
            tasks = [(block,) for block in blocks]
            with using_stores(*folders_of(matrix)):
                parts = list(map_tasks(f"encode-{modality}", _embed_block, tasks, shared=shared))
        return joined(parts)

    def _apply(self, function: str, target: tuple[str | None, ...], rows: Slice) -> Embedding:
        """Identical rows are encoded once, and so come out identical."""
        matrix = in_layout(rows.read(), self._profiles_[rows.name].sparse)
        first, inverse = distinct_rows(row_digests(matrix))
        vectors, flags, supports = getattr(self, function)(matrix[first], rows.name, *target)
        return Embedding(
            vectors[inverse],
            np.full(len(first), flags, np.uint8)[inverse],
            None if supports is None else supports[inverse],
        )

    def _survey(self, data: TrainingSet) -> dict[str, Profile]:
        """One pass over the values, which refuses those that the method can't take."""
        return data.profiles()

    def _fit_in(self, data: TrainingSet, workspace: Folder) -> None:
        """Attributes aren't cleared first, since a subclass may have set some of its own."""
        try:
            self._begin_fit(data, workspace)
            with single_threaded():
                self._fit(data, workspace)
        except BaseException:
            for name in learned(self):
                delattr(self, name)
            raise

    def _begin_fit(self, data: TrainingSet, workspace: Folder) -> None:
        self.modalities_ = list(data.features)
        self.classes_ = np.array(data.all_labels.classes)
        self.n_samples_ = len(data)
        self._notes_: list[str] = []
        self._seed_ = _lasting_seed(self.random_state, workspace)
        self._profiles_ = self._survey(data)

    def _begin_another(self, data: TrainingSet, folder: Folder) -> Self:
        """The built-in method, whatever a subclass adds to it, about to be fitted on other rows."""
        params = {name: getattr(self, name) for name in self._parameters}
        other = defining_class(type(self), "_name")(**params)
        other._begin_fit(other.select_rows(data), folder)
        return other

    def _check_modalities(self, modalities: list[str]) -> None:
        for name in self._parameters:
            value = getattr(self, name)
            for key in value if isinstance(value, Mapping) else ():
                if key not in ("*", *modalities):
                    known = ", ".join(modalities)
                    raise InputError(f"{name}.{key} names no modality. There are: {known}.")

    def _note(self, message: str) -> None:
        """A warning for the end of the fit, and for the report."""
        self._notes_.append(message)

    def _setting(self, name: str, modality: str) -> Any:
        """A parameter's value for one modality. "*", or the default, covers those not named."""
        value = getattr(self, name)
        if not isinstance(value, Mapping):
            return value
        return value.get(modality, value.get("*", self._parameters[name].default))


def resident_memory(data: TrainingSet) -> int:
    """The bytes that a fit or a model takes at any time, whatever the features."""
    return FIXED_BYTES + ROW_BYTES * len(data.used)


def _embed_block(
    model: PickledByValue[BuiltIn], function: str, target: tuple[str | None, ...], rows: Slice
) -> Embedding:
    return model.load()._apply(function, target, rows)


def _lasting_seed(random_state: int | None, workspace: Folder) -> int:
    """Without a ``random_state`` the workspace's random name serves, so a resumed fit agrees."""
    entropy = int(digest(workspace.path), 16) if random_state is None else random_state
    return int(np.random.default_rng(entropy).integers(1 << 62))
