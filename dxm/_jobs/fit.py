"""Fitting a method, and storing the model."""

from collections.abc import Mapping
from typing import Any

from dxm._data.settings import DEFAULT_METHOD
from dxm._estimator.fitting import memory_for, rows_for_job
from dxm._jobs.info import info
from dxm._plugins.methods import MethodLike, as_method
from dxm._runtime.small_jobs import size_of
from dxm._runtime.tasks import require_memory
from dxm._stages import fitting
from dxm._stages.job import begin_job, job_transaction
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Location
from dxm._store.manifests import ModelManifest


def fit(
    dataset: Location | Dataset,
    output: Location,
    method: MethodLike = DEFAULT_METHOD,
    *,
    params: Mapping[str, Any] | None = None,
    split: str = "train",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fit ``method`` on a split (or on ``"all"``), store the model, and return its ``info``.

    A built-in method's model never passes through this process whole. ``load_model(output)``
    fetches it.

    Examples
    --------
    >>> import dxm
    >>> dxm.fit(digits, "model.zarr", "cca", params={"ridge": 3})["training"]["samples"]
    1348
    """
    data = open_dataset(dataset)
    estimator = as_method(method, params)
    given = fitting.training_set(data, split, estimator)
    rows = rows_for_job(estimator, fitting.with_other_tower(given, data, estimator))
    require_memory(memory_for(estimator, rows))
    identity = fitting.identity_of(data, estimator)
    identity.split = split
    size, thread_safe = size_of(data.values()), fitting.runs_only_dxm(estimator)
    with job_transaction(output, overwrite, [data._store], size, thread_safe) as out:
        work = begin_job(out, ModelManifest, identity, **fitting.about(data))
        fitting.fit_stage(work, data, estimator, rows)
        work.finish()
    return info(output)
