"""Fitting any method, and keeping a record of what it was fitted on."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError

from dxm._data.labels import Labels, as_labels
from dxm._data.matrices import as_matrix, dense
from dxm._errors import InputError, warn
from dxm._estimator.hooks import MethodHooks
from dxm._estimator.parameters import name_of
from dxm._estimator.state import learned
from dxm._estimator.strays import without_strays
from dxm._estimator.tags import has_tag, is_newer, replaces, running
from dxm._estimator.training_set import (
    FittedOn,
    HeldEncoder,
    TrainingSet,
    require_complete_rows,
    separated,
)
from dxm._runtime.rows import folders_of
from dxm._runtime.tasks import require_memory, using_stores
from dxm._store.arrays import LazyRows
from dxm._store.files import Location
from dxm._store.manifests import EncoderEntry
from dxm._store.selections import Selection
from dxm._store.store import Folder, scratch, store_around
from dxm._store.trees import gathered
from dxm._user_code.classes import is_outside

FIRST_ROWS = 8
LOADED_BYTES = 2 << 30  # a user's fit gets larger training sets as lazy arrays

#: Set inside a job, to the place for temporary blocks. An empty one stands for the default.
_job_workspace: ContextVar[str | None] = ContextVar("job_workspace", default=None)


class _UnfittedError(InputError, NotFittedError):
    pass


def fitted_on(method: MethodHooks) -> FittedOn:
    if method._fitted_on is None:
        raise not_fitted(method)
    return method._fitted_on


def not_fitted(method: MethodHooks) -> InputError:
    return _UnfittedError(f"This {type(method).__name__} is not fitted. Call fit first.")


def held_encoders(entries: Mapping[str, EncoderEntry]) -> dict[str, HeldEncoder]:
    return {modality: HeldEncoder(entry, entry.state.load()) for modality, entry in entries.items()}


def recording(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a user's ``fit``, so that the model can be checked against its input and saved."""

    @functools.wraps(fit)
    def recorded_fit(self: MethodHooks, *arguments: Any, **keywords: Any) -> Any:
        self._fitted_on = None
        arguments, keywords, n_incomplete = _with_complete_rows(self, arguments, keywords)
        result = fit(self, *arguments, **keywords)
        record_fit(self, *_features_and_labels(arguments, keywords))
        _keep_notes(self, n_incomplete)
        return result

    recorded_fit.is_recording = True  # type: ignore[attr-defined]
    return recorded_fit


def _features_and_labels(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
    """A user's ``fit`` may have other names for them. They are then its first two arguments."""
    first, second, *_ = [*arguments, *keywords.values(), None, None]
    return keywords.get("features", first), keywords.get("labels", second)


def _with_complete_rows(
    method: MethodHooks, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any], int]:
    """A call to a user's ``fit`` without the rows that lack a modality, and their number."""
    features, _ = _features_and_labels(arguments, keywords)
    modalities = features.values() if isinstance(features, Mapping) else ()
    masks = [absent for _, absent in map(separated, modalities) if absent is not None]
    if not masks:
        return arguments, keywords, 0
    if len({np.shape(rows)[:1] for rows in modalities}) > 1:
        raise InputError("Training rows come in pairs, but the modalities' row counts differ.")
    lacking = np.logical_or.reduce(masks)
    chosen = np.flatnonzero(~lacking)
    require_complete_rows(name_of(type(method)), len(chosen), len(lacking))

    def narrowed(value: Any) -> Any:
        is_list = isinstance(value, list | tuple | Labels)
        shape = (len(value),) if is_list else getattr(value, "shape", ())
        is_by_row = value is features or shape[:1] == lacking.shape
        return _some_rows(value, chosen) if is_by_row else value

    named = {name: narrowed(value) for name, value in keywords.items()}
    return tuple(map(narrowed, arguments)), named, int(lacking.sum())


def _some_rows(values: Any, chosen: np.ndarray) -> Any:
    """Of features, labels or groups."""
    if isinstance(values, Mapping):
        return {modality: _some_rows(rows, chosen) for modality, rows in values.items()}
    if isinstance(values, LazyRows):
        return Selection(values, chosen)
    if sparse.issparse(values):
        return values.tocsr()[chosen]
    if isinstance(values, list | tuple):
        return [values[row] for row in chosen]
    return getattr(values, "iloc", values)[chosen]


def _keep_notes(method: MethodHooks, n_incomplete: int, notes: Sequence[str] = ()) -> None:
    """For the report, before the earlier ones. It adds and warns of one on incomplete rows."""
    if n_incomplete:
        name = name_of(type(method))
        notes = [*notes, f"{name} left out {n_incomplete} training rows that lack a modality."]
        warn(notes[-1])
    if method._fitted_on:
        joined = dict.fromkeys([*notes, *method._fitted_on.notes])
        method._fitted_on = replace(method._fitted_on, notes=tuple(joined))


def record_fit(method: MethodHooks, features: Any, labels: Any) -> None:
    """A user's ``fit`` may take more than dxm's does, and what dxm can't read is left out."""
    if not isinstance(features, Mapping):
        return
    shapes = {modality: np.shape(rows) for modality, rows in features.items()}
    widths = {modality: shape[1] for modality, shape in shapes.items() if len(shape) == 2}
    if not widths:
        return
    classes, first_rows = [], {}
    with suppress(InputError):
        classes = [] if labels is None else [str(name) for name in as_labels(labels).classes]
    if is_outside(type(method)):  # the rows on which it is tried when its source hash changes
        with suppress(InputError, TypeError, NotImplementedError):
            first_rows = {
                m: np.array(dense(as_matrix(features[m][:FIRST_ROWS], m))) for m in widths
            }
    samples = shapes[next(iter(widths))][0]
    method._fitted_on = FittedOn(widths, classes, samples, first_rows, _encoders_of(features))


def _encoders_of(features: Mapping[str, Any]) -> dict[str, HeldEncoder]:
    if _job_workspace.get() is not None:  # a job copies encoders from store to store
        return {}
    entries = {}
    for modality, rows in features.items():
        for folder in folders_of(rows):
            known = store_around(folder).manifest.encoders
            if modality in known:
                entries[modality] = known[modality]
    return held_encoders(entries)


def rows_for_job(method: MethodHooks, data: TrainingSet, in_blocks: bool = False) -> TrainingSet:
    """Make every check that needs no work, and return the rows that the method learns from.

    A ``fit`` of its own gets every complete row, since it may change what its parent sees. That
    parent's ``fit`` then asks for the rows ``in_blocks``.
    """
    cls = type(method)
    has_own_fit = replaces(cls, "fit") and not in_blocks
    with running(method, "check_params"):
        method.check_params()
    if has_own_fit or not has_tag(cls, "takes_incomplete_rows"):
        data = data.complete_for(name_of(cls))
    # Its own may make up labels for a supervised parent, which then checks those.
    parent_checks = replaces(cls, "fit_blocks") and is_newer(cls, "fit", than="supervised")
    if cls.supervised and not data.labels.matrix.nnz and not (has_own_fit and parent_checks):
        raise InputError(f"{name_of(cls)} learns from labels, and no training row has one.")
    if has_own_fit:
        return data
    with running(method, "select_rows"):
        return method.select_rows(data)


def memory_for(method: MethodHooks, data: TrainingSet) -> int:
    with running(method, "estimate_memory"):
        return int(method.estimate_memory(data))


def fit_in_blocks(
    method: MethodHooks, features: Any, labels: Any, groups: Any, workspace: Location | None
) -> None:
    """``fit`` for a method that has ``fit_blocks``. The whole model ends up in this process."""
    data = rows_for_job(method, TrainingSet.of(features, labels, groups), in_blocks=True)
    require_memory(memory_for(method, data))
    method._fitted_on = None
    with using_stores(*folders_of(*data.features.values())):
        data, notes = sound_rows(method, data)
    _fit_and_gather(method, data, workspace)
    is_narrowed = data.absent or notes
    record_fit(method, _rows_in_use(data) if is_narrowed else data.features, data.all_labels)
    _keep_notes(method, data.n_incomplete, notes)


def sound_rows(method: MethodHooks, data: TrainingSet) -> tuple[TrainingSet, list[str]]:
    """The rows without strays, and the notes about those, of which it warns."""
    sound, notes = without_strays(method, data)
    for note in notes:
        warn(note)
    if len(sound) == len(data):
        return sound, notes
    with running(method, "select_rows"):  # what is left may be too little
        return method.select_rows(sound), notes


def _fit_and_gather(method: MethodHooks, data: TrainingSet, workspace: Location | None) -> None:
    with scratch((_job_workspace.get() or None) if workspace is None else workspace) as folder:
        needed = [folder] if method.uses_workspace else []
        with using_stores(*needed, *folders_of(*data.features.values())):
            method.fit_blocks(replace(data, workspace=folder))
        for name, value in learned(method).items():
            setattr(method, name, gathered(value))


def fit_for_job(method: MethodHooks, data: TrainingSet, folder: Folder | None = None) -> None:
    """Fit on the rows of a stored data set. ``folder`` is the job's, which all workers see.

    A method that ``uses_workspace`` keeps its large parts and its checkpoints there. Any other may
    fit several models or change the rows, so it gets a fresh folder each time.
    """
    cls = type(method)
    data, notes = sound_rows(method, data)
    with _inside_job(folder), running(method, "fit"):
        if replaces(cls, "fit"):
            _call_users_fit(method, data)
        else:
            if folder is not None and has_tag(cls, "uses_workspace"):
                method.fit_blocks(replace(data, workspace=folder))
            else:
                _fit_and_gather(method, data, None)
            record_fit(method, _rows_in_use(data), data.labels)
    _keep_notes(method, data.n_incomplete, notes)


def _call_users_fit(method: MethodHooks, data: TrainingSet) -> None:
    """``groups`` goes only to a ``fit`` that takes it."""
    features = _rows_in_use(data)
    if 8 * len(data) * sum(data.widths.values()) <= LOADED_BYTES:
        features = {modality: np.asarray(rows) for modality, rows in features.items()}
    labels = data.labels.public() if data.labels.matrix.nnz else None
    taken = inspect.signature(method.fit).parameters.values()
    takes_groups = any(p.name == "groups" or p.kind is p.VAR_KEYWORD for p in taken)
    keywords = {"groups": data.groups} if takes_groups and data.all_groups is not None else {}
    method.fit(features, labels, **keywords)


@contextmanager
def _inside_job(folder: Folder | None) -> Iterator[None]:
    workspace = f"{folder.files.url}/{folder.path}/scratch" if folder else ""
    token = _job_workspace.set(workspace)
    try:
        yield
    finally:
        _job_workspace.reset(token)


def _rows_in_use(data: TrainingSet) -> dict[str, Any]:
    if data.used.all():
        return dict(data.features)
    chosen = np.flatnonzero(data.used)
    return {modality: Selection(rows, chosen) for modality, rows in data.features.items()}
