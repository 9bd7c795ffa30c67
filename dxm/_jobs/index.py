"""Encoding a collection for search."""

import os
from contextlib import suppress
from typing import Any

from dxm._encoders.devices import CPU, check_precision
from dxm._encoders.pretrained.recipe import FLOAT32
from dxm._errors import InputError
from dxm._index.mutation.update import (
    RawSource,
    Update,
    add_dataset,
)
from dxm._io.request import Columns, Request
from dxm._jobs.info import info
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import NamedEncoders, listed_encoders
from dxm._stages.collection import raw_path
from dxm._stages.two_towers import towers_of, without_pretrained
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.files import Location, local_path
from dxm._store.manifests import IndexManifest, ModelManifest
from dxm._store.store import Store, open_store


def index(
    model: Location | None,
    collection: Location | Dataset,
    output: Location,
    *,
    split: str | None = None,
    append: bool = False,
    replace: bool = False,
    by_id: bool = False,
    sync: bool = False,
    columns: Columns | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
    encoding: str = "utf-8-sig",
    method: MethodLike | None = None,
    encoders: NamedEncoders = None,
    precision: str = FLOAT32,
    device: str = CPU,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Encode a collection into a self-contained index, and return its ``info``.

    That also counts the rows that this call ``added``, ``replaced``, ``moved`` and ``removed``, and
    those that are ``gone`` from their source. It lists the files that were ``left_out``.

    Parameters
    ----------
    model
        A model, index or run. With None, a folder or a table is indexed with SigLIP and
        ``cosine``, and the same call later takes in what was added, edited, renamed or moved.
    collection
        A data set. It may be unlabelled, and have only some of the model's modalities. For a
        model with encoders, also any source that ``extract`` takes. Rows that the index holds
        already are passed over.
    split
        The one split to take. By default all.
    append
        Add to the index at ``output``, which stays searchable meanwhile.
    replace
        With ``append``, a row that has changed in its source corrects the index's. What the
        source doesn't state stays as it was.
    by_id
        With ``replace``, a changed row corrects the row that has its id, from whichever source.
    sync
        Also remove the items that have left this source. It implies ``append`` and ``replace``.
    columns, images, precision, device
        As for ``extract``.
    method
        The class of a method of your own that isn't installed, or ``"module:Class"``.
    encoders
        Likewise the classes of your own encoders, which only a folder or a table needs. Without a
        model, one two-tower encoder to begin the index with, in place of ``"siglip"``.
    overwrite
        Replace a store that is at ``output``.

    Examples
    --------
    >>> import dxm
    >>> _ = dxm.fit(digits, "model.zarr", "cca")
    >>> dxm.index("model.zarr", digits, "index.zarr", split="test")["samples"]
    449
    """
    follows = model is None or sync
    is_whole = sync or (model is None and (replace or not append))
    if append and overwrite:
        raise InputError("--append adds to an index and --overwrite replaces it. Choose one.")
    if replace and not append and not follows:
        raise InputError(
            "--replace corrects rows of an index, and needs --append. To replace the whole "
            "index, pass --overwrite."
        )
    if by_id and not replace and not is_whole:
        raise InputError("--by-id says which rows --replace corrects, and needs it.")
    if sync and split:
        raise InputError("--sync makes the index follow the whole source, so drop --split.")
    check_precision(precision, device)
    update = Update(
        output=output,
        names_model=model is not None,
        overwrite=overwrite,
        append=append or (follows and not overwrite),
        replace=replace or is_whole,
        by_id=by_id,
        is_whole=is_whole and not split,
        sync=sync,
        split=split,
        skip_bad=skip_bad,
        method=method,
        device=device,
    )
    source = _index_to_follow(update) if model is None else open_store(model, ModelManifest)
    path = raw_path(collection)
    if path is None:
        if follows or source is None:
            raise _no_raw_source(collection, sync)
        if columns or images or precision != FLOAT32:
            raise InputError(
                "--column, --images and --precision are for raw items, not for a data set."
            )
        facts = add_dataset(source, open_dataset(collection), update)
        return info(output) | facts

    named = listed_encoders(encoders)
    command = ["index"] if model is None or source is None else ["index", str(source.files)]
    request = Request.of(index, locals(), command, path)
    if len(named) == 1 and isinstance(named[0], str):
        request.other_options["encoder"] = named[0]
    with request.reading.resources:
        raw = RawSource(request, update)
        if source is None:
            facts = raw.start_index(towers_of(named, precision))
        else:
            facts = raw.add_with(source, without_pretrained(source, named, precision))
    return info(output) | facts


def _index_to_follow(update: Update) -> Store[ModelManifest] | None:
    """If anything else is at the output, writing there gives the reason, or resumes."""
    if not update.overwrite:
        with suppress(InputError):
            return open_store(update.output, IndexManifest)
    return None


def _no_raw_source(collection: Location | Dataset, sync: bool) -> InputError:
    if not isinstance(collection, Dataset) and not local_path(collection).exists():
        return InputError(f"{collection} does not exist. Check the path, and that it is mounted.")
    if sync:
        return InputError("--sync is for a folder or a table, not for a store.")
    return InputError(
        "Only a folder or a table is indexed without a model. For a data set, name both: "
        "`dxm index MODEL DATASET -o INDEX`."
    )
