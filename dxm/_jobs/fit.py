"""Fitting a method on a stored data set."""

from collections.abc import Mapping
from typing import Any

from dxm._data.labels import Labels, join
from dxm._jobs.bookkeeping import Job, copied_encoders
from dxm._jobs.info import info
from dxm._methods.base import Method
from dxm._methods.registry import as_method
from dxm._models.training_set import TrainingSet
from dxm._runtime.rows import Joined
from dxm._runtime.tasks import release, require_memory, using_stores
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Location
from dxm._store.output import writing


def training_set(data: Dataset, split: str) -> TrainingSet:
    """One split, or with ``"all"`` every row of the modalities that all splits have."""
    if split != "all":
        return TrainingSet.of(data[split].features, data[split]._labels)
    splits = list(data.values())
    shared = [m for m in data.modalities if all(m in part.features for part in splits)]
    features = {m: Joined([part.features[m] for part in splits]) for m in shared}
    return TrainingSet.of(features, Labels(data.classes, join([s._labels for s in splits]).matrix))


def identity_of(data: Dataset, estimator: Method) -> dict[str, Any]:
    return {
        "data fingerprint": data._store.manifest["fingerprint"],
        "method": estimator._name,
        "params": estimator._plain_params(),
    }


def about(data: Dataset) -> dict[str, Any]:
    """What a store that was made from ``data`` says about it."""
    return {"dataset": str(data._store.files), "synthetic": data.synthetic}


def fit_stage(work: Job, data: Dataset, estimator: Method, rows: TrainingSet) -> None:
    if "model" not in work.manifest:
        with work.timing("fit"):
            estimator._fit_in(rows, work.store.folder)
            described = estimator._save_in(work.store.folder)
        described["training"]["unlabelled"] = int((rows.all_labels.counts == 0).sum())
        work.record(**described, encoders=copied_encoders(data._store, work.store.folder))
        release(work.store.folder / "scratch")
        (work.store.folder / "scratch").delete()


def fit(
    dataset: Location | Dataset,
    output: Location,
    method: str | Method,
    *,
    params: Mapping[str, Any] | None = None,
    split: str = "train",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fit ``method`` on a split (or on ``"all"``), store the model, and return its ``info``.

    The model never passes through this process whole; ``load_model(output)`` fetches it.
    """
    data, estimator = open_dataset(dataset), as_method(method, params)
    rows = estimator._training_set(training_set(data, split))
    require_memory(estimator._memory(rows))
    identity = identity_of(data, estimator) | {"split": split}
    with (
        writing(output, overwrite, [data._store]) as out,
        using_stores(data._store.folder, out.visible_part) as used,
    ):
        if out.existing and overwrite:
            estimator._survey(rows)  # a refusal must come while the old store is still there
        work = Job.begin(out, "model", identity, **about(data))
        used.append(work.store.folder)
        fit_stage(work, data, estimator, rows)
        work.record(complete=True)
    return info(output)
