"""What every method shares: checking, fitting, encoding in blocks, scoring and storing."""

from collections.abc import Callable, Iterator, Mapping
from copy import copy, deepcopy
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from dxm._data.matrices import Matrix, distinct_rows, in_layout, row_digests
from dxm._data.parameters import COUNT, SEED, Rule, plain
from dxm._errors import InputError, warn
from dxm._evaluation.grid import best_items, rounded, score_batches
from dxm._models import flags
from dxm._models.training_set import Profile, TrainingSet
from dxm._runtime.in_task import single_threaded
from dxm._runtime.rows import Slice, as_rows, block_rows, cut, folders_of, ranges
from dxm._runtime.tasks import map_tasks, require_memory, using_stores
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.output import writing
from dxm._store.store import Folder, Store, open_store, scratch
from dxm._store.trees import gathered

Scorer = Callable[[np.ndarray], np.ndarray]


class Embedding(NamedTuple):
    vectors: np.ndarray
    flags: np.ndarray | int = 0


class _UnfittedError(InputError, NotFittedError):
    pass


class Method(BaseEstimator):
    """A method implements ``_fit`` and ``_embed``; attributes that end in ``_`` are its model."""

    _name: ClassVar[str]
    _rules: ClassVar[dict[str, Rule]]
    #: What ``tune`` tries by default, and the published settings by name.
    _grid: ClassVar[dict[str, list[Any]]] = {}
    _presets: ClassVar[dict[str, dict[str, Any]]] = {}
    _supervised: ClassVar[bool] = True
    _fits_in_workspace: ClassVar[bool] = False
    _fewest_modalities: ClassVar[int] = 2
    #: Whether a row has one embedding, as gallery item and as query in every direction.
    _symmetric: ClassVar[bool] = True

    random_state: int | None
    _profiles_: dict[str, Profile]
    _encoders: Mapping[str, Any] = MappingProxyType({})

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        """Set the learned attributes. A large one may be left as a tree in ``workspace``."""
        raise NotImplementedError

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        """Encode rows as gallery items, or as queries for ``target``."""
        raise NotImplementedError

    def _scorer(self, gallery: np.ndarray, source: str, target: str) -> Scorer:
        """A function from embedded queries to their scores against ``gallery``."""
        return lambda queries: queries @ gallery.T

    def _memory(self, data: TrainingSet) -> int:
        """About how many bytes a worker needs to fit and to hold the model."""
        raise NotImplementedError

    def _preprocessing(self) -> str:
        """What is done to features first, in words for the report."""
        raise NotImplementedError

    def _diagnostics(self) -> dict[str, Any]:
        """Small facts about the fit, for the report."""
        return {}

    @classmethod
    def from_preset(cls, name: str) -> Self:
        """The estimator with one of its paper's settings, which ``dxm.methods`` lists."""
        if name not in cls._presets:
            known = ", ".join(cls._presets) or "none"
            raise InputError(f"{cls._name} has no preset {name!r}. It has: {known}.")
        return cls(**deepcopy(cls._presets[name]))

    def fit(
        self, features: Mapping[str, Any], labels: Any = None, *, workspace: Location | None = None
    ) -> Self:
        """Learn from paired rows.

        Parameters
        ----------
        features
            Each modality's rows: a NumPy, SciPy sparse or Dask array, or a data set's lazy array.
        labels
            A vector of numbers or strings, or a 0/1 matrix with a column for each class.
        workspace
            A path or URL that every worker can reach, for the fit's temporary blocks. The default,
            a temporary folder, serves workers on this machine.
        """
        data = self._training_set(TrainingSet.of(features, labels))
        require_memory(self._memory(data))
        self._fit_and_gather(data, workspace)
        self._encoders = {}
        for modality, rows in data.features.items():
            for folder in folders_of(rows):
                self._adopt_encoders(open_store(folder.files.url), modality)
        return self

    def transform(self, rows: Any, modality: str, target: str | None = None) -> np.ndarray:
        """Encode ``rows`` as gallery items or, given a ``target`` modality, as queries for it."""
        rows = self._checked(rows, modality, target)
        n_rows = rows.shape[0]
        blocks = ranges(n_rows, block_rows(*rows.shape)) or [(0, 0)]
        tasks = [(cut(rows, *block, modality), modality, target) for block in blocks]
        if len(tasks) == 1:  # not worth sending the model anywhere
            with single_threaded():
                parts = [self._embed_slice(*tasks[0])]
        else:
            with using_stores(*folders_of(rows)):
                stage, light = f"encode-{modality}", copy(self)
                light._encoders = {}  # tasks get features, and have no use for these weights
                parts = list(map_tasks(stage, Method._embed_slice, tasks, shared=(light,)))
        for message in flags.describe(
            np.concatenate([p.flags for p in parts]), f"{modality} codes"
        ):
            warn(message)
        return np.concatenate([part.vectors for part in parts])

    def similarity(self, queries: Any, gallery: Any, source: str, target: str) -> np.ndarray:
        """Scores of each query (a row) for each gallery item. Higher is closer."""
        return np.concatenate(list(self._score_batches(queries, gallery, source, target)))

    def search(
        self, queries: Any, gallery: Any, source: str, target: str, top: int = 10
    ) -> tuple[np.ndarray, np.ndarray]:
        """The gallery rows and the scores of each query's ``top`` items. Ties go by row."""
        COUNT.check("top", top)
        found = [best_items(s, top) for s in self._score_batches(queries, gallery, source, target)]
        return np.concatenate([rows for rows, _ in found]), np.concatenate([s for _, s in found])

    def save(self, location: Location, *, overwrite: bool = False) -> None:
        """Write a self-contained model to a path or URL, for ``dxm.load_model``."""
        self._require_fitted()
        with writing(location, overwrite) as output:
            if output.existing and not overwrite:
                raise InputError(f"{output.files} exists. Pass overwrite=True to replace it.")
            store = output.new("model")
            encoders = {
                m: entry | {"state": store.folder.tree(f"encoder.{m}").save(entry["state"])}
                for m, entry in self._encoders.items()
            }
            output.publish(store, complete=True, encoders=encoders, **self._save_in(store.folder))

    def _adopt_encoders(self, store: Store, *modalities: str) -> None:
        """Keep the encoders that made these features, so that a saved model takes raw input."""
        known = store.manifest.get("encoders", {})
        self._encoders = {
            **self._encoders,
            **{m: gathered(known[m]) for m in modalities if m in known},
        }

    def _score_batches(
        self, queries: Any, gallery: Any, source: str, target: str
    ) -> Iterator[np.ndarray]:
        queries, gallery = self._checked(queries, source, target), self._checked(gallery, target)
        if not gallery.shape[0]:
            raise InputError("The gallery has no rows.")
        scorer = self._scorer(self.transform(gallery, target), source, target)
        embedded = self.transform(queries, source, target)
        for batch in score_batches(len(embedded), gallery.shape[0]):
            yield rounded(scorer(embedded[batch]))

    def _check_params(self, modalities: list[str] | None = None) -> None:
        for name, value in self.get_params().items():
            {"random_state": SEED, **self._rules}[name].check(name, value)
            if modalities and isinstance(value, Mapping):
                for stray in set(value) - {"*", *modalities}:
                    raise InputError(
                        f"{name}.{stray} names no modality. There are: {', '.join(modalities)}."
                    )

    def _training_set(self, data: TrainingSet) -> TrainingSet:
        """Check everything that can be checked before any work, and choose the rows."""
        self._check_params(list(data.features))
        if len(data.features) < self._fewest_modalities:
            raise InputError(f"{self._name} needs two or more modalities, but there is one.")
        if self._supervised:
            data = data.where(data.all_labels.counts > 0)
            if not len(data):
                raise InputError(f"{self._name} learns from labels, and no training row has one.")
            if np.count_nonzero(data.labels.sizes) < 2:
                raise InputError(f"{self._name} needs training rows of two or more classes.")
        if len(data) < 2:
            raise InputError(f"{self._name} needs two or more training rows.")
        return data

    def _survey(self, data: TrainingSet) -> dict[str, Profile]:
        """One pass over the values, which refuses those that the method can't take."""
        return data.profiles()

    def _fit_in(self, data: TrainingSet, workspace: Folder, *, quiet: bool = False) -> None:
        self._forget()
        try:
            self.modalities_ = list(data.features)
            self.classes_ = np.array(data.all_labels.classes)
            self.n_samples_ = len(data)
            self._notes_: list[str] = []
            self._seed_ = _lasting_seed(self.random_state, workspace)
            self._profiles_ = self._survey(data)
            with single_threaded():
                self._fit(data, workspace)
        except BaseException:
            self._forget()
            raise
        for note in () if quiet else self._notes_:
            warn(note)

    def _fit_and_gather(self, data: TrainingSet, workspace: Location | None) -> Self:
        with scratch(workspace) as folder:
            needed = [folder] if self._fits_in_workspace else []
            with using_stores(*needed, *folders_of(*data.features.values())):
                self._fit_in(data, folder)
            self.__dict__.update(gathered(self._state()))
        return self

    def _note(self, message: str) -> None:
        """A warning for the end of the fit, and for the report."""
        self._notes_.append(message)

    def _setting(self, name: str, modality: str) -> Any:
        """A parameter's value for one modality. "*", or the default, covers those not named."""
        value = getattr(self, name)
        if isinstance(value, Mapping):
            return value.get(modality, value.get("*", getattr(type(self)(), name)))
        return value

    def _state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def _forget(self) -> None:
        for name in self._state():
            delattr(self, name)

    def _plain_params(self) -> dict[str, Any]:
        return plain(self.get_params())

    def _tree(self) -> dict[str, Any]:
        return {"method": self._name, "params": self._plain_params(), "state": self._state()}

    def _save_in(self, folder: Folder) -> dict[str, Any]:
        """Store the model, and return what a manifest says about it."""
        return {
            "method": self._name,
            "params": self._plain_params(),
            "model": folder.tree("model").save(self._tree()),
            "classes": [str(name) for name in self.classes_],
            "modalities": {m: {"features": p.features} for m, p in self._profiles_.items()},
            "symmetric": self._symmetric,
            "training": {
                "samples": self.n_samples_,
                "notes": self._notes_,
                "preprocessing": self._preprocessing(),
                **self._diagnostics(),
            },
        }

    def _require_fitted(self) -> None:
        if not hasattr(self, "modalities_"):
            raise _UnfittedError(f"This {type(self).__name__} is not fitted. Call fit first.")

    def _checked(self, rows: Any, modality: str, target: str | None = None) -> Any:
        self._require_fitted()
        self._check_params(self.modalities_)
        for name in (modality, modality if target is None else target):
            if name not in self.modalities_:
                raise InputError(
                    f"The model has no modality {name!r}. It has: {', '.join(self.modalities_)}."
                )
        rows = as_rows(rows, modality)
        if rows.shape[1] != self._profiles_[modality].features:
            raise InputError(
                f"These {modality} rows have {rows.shape[1]} features, but the model was fitted "
                f"on {self._profiles_[modality].features}."
            )
        return rows

    def _embed_slice(self, rows: Slice, modality: str, target: str | None) -> Embedding:
        """Identical rows are encoded once, and so come out identical."""
        matrix = in_layout(rows.read(), self._profiles_[modality].sparse)
        first, inverse = distinct_rows(row_digests(matrix))
        vectors, marks = self._embed(matrix[first], modality, target)
        return Embedding(vectors[inverse], np.full(len(first), marks, np.uint8)[inverse])


def _lasting_seed(random_state: int | None, workspace: Folder) -> int:
    """Without a ``random_state`` the workspace's random name serves, so a resumed fit agrees."""
    entropy = int(digest(workspace.path), 16) if random_state is None else random_state
    return int(np.random.default_rng(entropy).integers(1 << 62))
