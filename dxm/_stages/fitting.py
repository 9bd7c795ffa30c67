"""Fitting a method on a stored data set."""

from dataclasses import replace
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._estimator import parameters
from dxm._estimator.fitting import fit_for_job
from dxm._estimator.storing import put_model, source_hash
from dxm._estimator.tags import has_tag, replaces, running
from dxm._estimator.training_set import TrainingSet
from dxm._runtime.rows import FEW_ROWS, MOST_BLOCKS
from dxm._runtime.tasks import release, warm_up
from dxm._stages.encoding import load_code
from dxm._stages.job import Job, copied_encoders
from dxm._store.dataset import Dataset, Split
from dxm._store.manifests import Identity, ModelManifest
from dxm._user_code.classes import is_outside
from dxm.base import Method

NOTED_LEAK = 0.01  # of the test rows


def training_set(data: Dataset, split: str, estimator: Method | None = None) -> TrainingSet:
    """One split, or with ``"all"`` every row of the modalities that all splits have."""
    rows, units = training_rows(data, split, estimator)
    return replace(TrainingSet.of(rows.features, rows._labels, units), ids=rows._entry.ids)


def with_other_tower(rows: TrainingSet, data: Dataset, estimator: Method) -> TrainingSet:
    """Let ``cosine`` take queries of a modality that has an encoder, but no rows.

    It reads only widths, and a model's two towers have the same, so the rows of one stand in.
    """
    if not _learns_nothing(estimator) or len(rows.features) > 1:
        return rows
    [features] = rows.features.values()
    towers = dict.fromkeys(data._store.manifest.encoders, features)
    return replace(rows, features=rows.features | towers)


def training_rows(
    data: Dataset, split: str, estimator: Method | None = None
) -> tuple[Split, np.ndarray | None]:
    """The rows, and a number for each that those share which no fold may part."""
    name = _stored_name(data, split, estimator)
    if _learns_nothing(estimator) and name != "all":  # no row is read
        return data[name], data[name]._groups
    return data._to_learn_from(split)


def _learns_nothing(estimator: Method | None) -> bool:
    return estimator is not None and has_tag(type(estimator), "learns_nothing")


def _stored_name(data: Dataset, split: str, estimator: Method | None) -> str:
    if split != "train":
        return split
    if data._training_split in data:
        return data._training_split
    if _learns_nothing(estimator):  # no other may see the test rows
        return next(iter(data))
    raise InputError(
        f"{data._store.files} has no split 'train' to learn from. Rank its features as they are "
        "with `dxm run --method cosine`, or make the data set again with --resplit."
    )


def leak_notes(data: Dataset) -> list[str]:
    """A note if a given split flatters the figures. A few stray repeats move none."""
    count = 0 if data._selection else data._store.manifest.leaked_rows
    if not count or count < NOTED_LEAK * len(data["test"]):
        return []
    return [
        f"In the data set's own split, {count:,} of the {len(data['test']):,} test rows repeat the "
        "features or the group of a training row, which flatters these figures. A split that dxm "
        "draws, with --resplit or `dxm benchmark --repeats`, has no such rows."
    ]


def runs_only_dxm(estimator: Method) -> bool:
    """A user's tag ``thread_safe`` covers only encoding, and a job's tasks also fit and score."""
    return not is_outside(type(estimator))


def identity_of(data: Dataset, estimator: Method) -> Identity:
    return Identity(
        data_fingerprint=data._fingerprint,
        method=parameters.name_of(type(estimator)),
        source_hash=source_hash(type(estimator)),
        params=parameters.as_json(estimator),
    )


def about(data: Dataset) -> dict[str, Any]:
    """What a store that was made from ``data`` says about it."""
    return {"dataset": str(data._store.files), "synthetic": data.synthetic}


def fit_stage(
    work: Job[ModelManifest], data: Dataset, estimator: Method, rows: TrainingSet
) -> None:
    folder = work.store.folder
    if not work.manifest.model:
        _fit(work, data, estimator, rows)
    release(folder / "scratch")
    (folder / "scratch").delete()


def _fit(work: Job[ModelManifest], data: Dataset, estimator: Method, rows: TrainingSet) -> None:
    manifest, folder = work.manifest, work.store.folder
    assert manifest.identity is not None
    with work.timing("fit"):
        if len(rows) > FEW_ROWS:
            # A fit's stages have few tasks. Each would wait for some new worker's imports.
            warm_up("load-code", load_code, most=MOST_BLOCKS)
        fit_for_job(estimator, rows, folder)
        split = manifest.identity.split or "train"
        if not replaces(type(estimator), "fit"):  # which might pass other rows on
            trained, _ = training_rows(data, split, estimator)
            with running(estimator, "name_training_rows"):
                estimator.name_training_rows(trained.ids)
        put_model(estimator, work.store, manifest.identity.source_hash)
    assert manifest.training is not None
    manifest.training.split = _stored_name(data, split, estimator)
    manifest.training.unlabelled = int((rows.all_labels.counts == 0).sum())
    manifest.encoders = copied_encoders(data._store, folder)
    work.publish()
