"""Labels for a collection, or an audit of those that it has."""

import os
from contextlib import ExitStack

import numpy as np
import pyarrow as pa

from dxm._data.parameters import COUNT_OR_ZERO
from dxm._encoders.devices import CPU, require_device_on_workers
from dxm._errors import InputError
from dxm._estimator.parameters import name_of
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.request import Columns, Request
from dxm._plugins.methods import BUILT_IN, MethodLike
from dxm._plugins.stored_encoder import NamedEncoders, encoders_of, memory_to_encode, named_classes
from dxm._plugins.stored_model import model_for_encoding
from dxm._report.predictions import Predictions, check_suffix
from dxm._runtime.tasks import require_memory, using_stores
from dxm._stages.auditing import audit_parts, plan_folds, training_split
from dxm._stages.checking import check
from dxm._stages.classifying import Findings, classes_of, classify
from dxm._stages.collection import by_modalities, extracted, part_of, raw_path, usable_splits
from dxm._store.dataset import Dataset, Split, open_dataset
from dxm._store.files import Location
from dxm._store.manifests import ModelManifest
from dxm._store.plain_files import refuse_overlap
from dxm._store.store import Folder, Store, again_if_replaced, open_store, scratch
from dxm.base import Method


@again_if_replaced
def predict(
    model: Location,
    collection: Location | Dataset,
    output: Location | None = None,
    *,
    split: str | None = None,
    audit: bool = False,
    seed: int = 0,
    columns: Columns | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
    encoding: str = "utf-8-sig",
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    device: str = CPU,
) -> Predictions:
    """Give each row of a collection its likeliest label, from all the modalities that it has.

    Parameters
    ----------
    model
        A model, index or run whose method has ``predict_proba``.
    collection
        A data set or, for a model with encoders, any source that ``extract`` takes.
    output
        A ``.csv``, ``.parquet`` or ``.json`` file to write.
    split
        The one split to take. By default all.
    audit
        Put first the rows whose given label or pair is likeliest wrong. Rows that the model was
        fitted on are judged by five further fits, each of which leaves out a fifth of the groups.
    seed
        Draws those fifths.
    columns, images, method, encoders, device
        As for ``index``.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.fit(digits, "model.zarr", "sm")
    >>> frame = dxm.predict("model.zarr", digits, split="test").to_frame()
    >>> list(frame.columns), len(frame)
    (['id', 'label', 'confidence'], 449)
    """
    COUNT_OR_ZERO.check("seed", seed)
    source = open_store(model, ModelManifest)
    path = raw_path(collection)
    data = None if path else open_dataset(collection)
    inputs = (source.files.url, path if data is None else data._store.files.url, images)
    if output is not None:
        check_suffix(output)
        refuse_overlap(output, inputs)
    fitted = model_for_encoding(source, method).load()
    if not audit:
        _require_probabilities(fitted)
    with ExitStack() as stack:
        if data is not None:
            if columns or images:
                raise InputError("--column and --images are for raw items, not for a data set.")
            parts = [data[name] for name in usable_splits(source, data, split)]
            stack.enter_context(using_stores(data._store.folder))
        else:
            request = Request.of(predict, locals(), ["predict", str(source.files)], path)
            stack.enter_context(request.reading.resources)
            folder = stack.enter_context(scratch())
            stack.enter_context(using_stores(source.folder, folder))
            parts = _raw_parts(source, request, split, skip_bad, encoders, device, folder)
        if audit:
            identity = source.manifest.identity
            is_own = bool(data and identity and data._fingerprint == identity.data_fingerprint)
            trained = training_split(source, data)
            folds = plan_folds(fitted, parts, trained, seed, is_own_data=is_own)
            found, order = audit_parts(fitted, parts, folds, seed)
        else:
            found = _classified(fitted, parts)
            order = np.arange(len(found["label"]))
        table = _table(parts, found).take(order)
    synthetic = source.manifest.synthetic or (data is not None and data.synthetic)
    result = Predictions(source.manifest.method, synthetic, audit, table, inputs)
    if output is not None:
        result.save(output)
    return result


def _require_probabilities(model: Method) -> None:
    name = name_of(type(model))
    if not hasattr(model, "predict_proba"):
        able = ", ".join(key for key, cls in BUILT_IN.items() if hasattr(cls, "predict_proba"))
        raise InputError(
            f"{name} ranks items but gives no probabilities of classes, so it can't predict "
            f"labels. Fit one of {able}, or a method of your own that has predict_proba."
        )
    if not classes_of(model):
        raise InputError(f"This {name} was fitted without labels, so it has none to predict.")


def _raw_parts(
    source: Store[ModelManifest],
    request: Request,
    split: str | None,
    skip_bad: bool,
    encoders: NamedEncoders,
    device: str,
    folder: Folder,
) -> list[Split]:
    raw, plan = read_raw(request)
    stored = encoders_of(source, list(raw.items), named_classes(source, encoders), device)
    require_memory(memory_to_encode(stored.values()))
    require_device_on_workers(device)
    raw = part_of(raw, plan, split, source.manifest.classes).with_items_of(stored)
    checked = check(raw, plan, skip_bad)
    return [
        extracted(folder / str(number), part, stored)
        for number, (_, part) in enumerate(by_modalities(checked))
    ]


def _classified(model: Method, parts: list[Split]) -> Findings:
    each = [classify(model, part, np.arange(len(part))) for part in parts]
    shown = ("label", "confidence", "labels")
    return {name: np.concatenate([one[name] for one in each]) for name in shown}


def _table(parts: list[Split], found: Findings) -> pa.Table:
    ids = np.concatenate([part.ids for part in parts])
    if len(set(ids)) < len(ids):  # splits may each count their ids from the start
        found["split"] = np.repeat([part._name for part in parts], list(map(len, parts)))
    columns = {
        "id": pa.array(ids, pa.string()),
        "label": pa.array(found.pop("label"), pa.string()),
        "confidence": pa.array(found.pop("confidence"), from_pandas=True),
    }
    several = pa.array(found.pop("labels"), pa.list_(pa.string()))
    if several.null_count < len(several):
        columns["labels"] = several
    for name, values in found.items():
        kind = pa.float64() if values.dtype == float else pa.string()
        columns[name] = pa.array(values, kind, from_pandas=True)
    return pa.table(columns)
