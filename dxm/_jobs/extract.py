"""Raw images and texts into a data set that remembers its encoders."""

import os
from pathlib import Path

import numpy as np

from dxm._data import texts
from dxm._data.groups import are_independent, merged
from dxm._data.input_rows import InputRows
from dxm._data.splitting import SplitOptions, assign_splits
from dxm._encoders.devices import CPU, check_precision, require_device_on_workers
from dxm._encoders.pretrained.encoder import Pretrained
from dxm._encoders.pretrained.recipe import FLOAT32
from dxm._errors import InputError, warn
from dxm._io.layouts.raw.plan import ItemPlan
from dxm._io.layouts.raw.reading import read_raw
from dxm._io.request import Columns, Request
from dxm._plugins.encoders import EncoderLike, as_tower
from dxm._plugins.stored_encoder import EncoderSpec, StoredEncoder, memory_to_extract
from dxm._runtime.tasks import require_memory
from dxm._stages.checking import Checked, check
from dxm._stages.extraction import encode_parts, store_encoder
from dxm._stages.job import begin_job, job_transaction
from dxm._store.dataset import Dataset, open_dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import DatasetManifest, EncoderEntry, Identity
from dxm._store.store import Folder, Store
from dxm._store.transaction import Transaction

DEFAULT_ENCODERS = {
    "image": "facebook/dinov2-small",
    "text": "sentence-transformers/all-MiniLM-L6-v2",
}


def extract(
    pairs: str | os.PathLike[str],
    output: Location,
    *,
    encoder: EncoderLike | None = None,
    image_encoder: EncoderLike | None = None,
    text_encoder: EncoderLike | None = None,
    precision: str = FLOAT32,
    device: str = CPU,
    columns: Columns | None = None,
    images: str | os.PathLike[str] | None = None,
    skip_bad: bool = False,
    test_size: float = 0.25,
    seed: int = 0,
    validation: str = "train",
    resplit: bool = False,
    encoding: str = "utf-8-sig",
    overwrite: bool = False,
) -> Dataset:
    """Encode a collection of images and texts. The same call again resumes.

    Parameters
    ----------
    pairs
        A table with columns for image and text, and perhaps label, id, split and group; a file of
        COCO, Karpathy or Flickr captions; or a folder or archive of images, tables or shards.
    encoder
        One two-tower model for both modalities, in place of the next two: ``"siglip"``, which is
        short for ``google/siglip-base-patch16-224``, or a Hugging Face name or folder.
    image_encoder
        ``"sift"`` or ``"sift:WORDS"``; a Hugging Face name or folder; or an ``Encoder`` of your
        own, as an instance, a class, ``"module:Class"`` or the name that it is installed under.
        By default ``facebook/dinov2-small``.
    text_encoder
        ``"bow"``, ``"tfidf"`` or ``"lda"``, perhaps with ``":SIZE"``; or any of the other forms.
        By default ``sentence-transformers/all-MiniLM-L6-v2``.
    precision
        ``"int8"`` makes pretrained encoders several times faster on a CPU, and changes their
        features slightly. The data set records it, and queries are encoded to match.
    device
        Where pretrained encoders run, by PyTorch's name, such as ``"cuda"`` or ``"mps"``.
    columns
        ``{TARGET: NAME}``, where TARGET is image, text, label, id, split or group. The text may
        have a list of names. The name ``"none"`` says that no column has that role.
    images
        The folder that the images' names are relative to. By default the table's own.
    skip_bad
        Drop the whole pair of an image that can't be read.
    test_size, seed
        The stratified split of a table without one. ``seed`` also draws the sample that an
        encoder learns from, and seeds the built-in vocabularies.
    validation
        Where the source's validation rows go: to ``"train"``, to a split ``val`` that you
        ``"keep"``, or nowhere with ``"drop"``.
    resplit
        Ignore the source's split, and make one.

    Examples
    --------
    >>> import dxm
    >>> from pathlib import Path
    >>> lines = ["text,split", "red bus,train", "blue boat,train", "red red boat,test"]
    >>> _ = Path("captions.csv").write_text("\\n".join(lines))
    >>> data = dxm.extract("captions.csv", "captions.zarr", text_encoder="bow")
    >>> data["test"].features["text"][:].toarray()  # blue, boat, bus, red
    array([[0., 1., 0., 2.]])
    """
    wanted = _wanted(encoder, {"image": image_encoder, "text": text_encoder})
    check_precision(precision, device)
    splitting = SplitOptions(test_size, seed, validation, resplit)
    request = Request.of(extract, locals(), ["extract"], pairs)
    with request.reading.resources:
        table, plan = read_raw(request)
        specs = {m: EncoderSpec.of(wanted[m], m, seed, precision) for m in table.items}
        for modality, tower in wanted.items():
            # Photographs without captions keep the tower for texts, so that words can search them.
            if encoder is not None and modality not in specs and isinstance(tower, Pretrained):
                specs[modality] = EncoderSpec.of(tower, modality, seed, precision)
        require_memory(memory_to_extract(specs.values()))
        require_device_on_workers(device)
        if (precision, device) != (FLOAT32, CPU) and not any(
            s.is_pretrained for s in specs.values()
        ):
            warn("--precision and --device apply to pretrained encoders, and these are none.")
        with job_transaction(output, overwrite, [pairs, images, *_model_folders(wanted)]) as out:
            return _extract(table, plan, out, specs, splitting, skip_bad, device)


def _wanted(
    both: EncoderLike | None, each: dict[str, EncoderLike | None]
) -> dict[str, EncoderLike]:
    named = {modality: one for modality, one in each.items() if one is not None}
    if both is None:
        return {**DEFAULT_ENCODERS, **named}
    if named:
        raise InputError(
            f"--encoder sets the model for both modalities, so it can't go with "
            f"--{next(iter(named))}-encoder. Leave one of them out."
        )
    return {modality: as_tower(both, modality) for modality in each}


def _model_folders(wanted: dict[str, EncoderLike]) -> list[Path]:
    paths = [Path(one) for one in wanted.values() if isinstance(one, str | os.PathLike)]
    return [path for path in paths if os.path.exists(path.expanduser() / "config.json")]


def _extract(
    table: InputRows,
    plan: ItemPlan,
    out: Transaction,
    specs: dict[str, EncoderSpec],
    splitting: SplitOptions,
    skip_bad: bool,
    device: str,
) -> Dataset:
    checked = check(_captioned(table), plan, skip_bad)
    is_given = checked.rows.splits is not None and not splitting.resplit
    splits, is_independent = _splits(checked, splitting)
    parts = {name: checked[rows] for name, rows in splits.items()}
    identity = Identity(
        pairs_fingerprint=digest({name: part.fingerprint for name, part in parts.items()}),
        facts_fingerprint=checked.facts_fingerprint,
        encoders={modality: spec.identity for modality, spec in specs.items()},
        seed=splitting.seed,
    )

    def fit_encoders(store: Store[DatasetManifest]) -> None:
        for modality, spec in specs.items():
            entry = _fit(spec, parts, splitting.seed, store.folder)
            store.manifest.encoders[modality] = entry

    if not is_given:
        plan.taken.pop("split", None)
    work = begin_job(
        out,
        DatasetManifest,
        identity,
        fit_encoders,
        source=plan.source,
        independent_groups=is_independent,
        **plan.manifest_fields(len(table) - sum(map(len, splits.values()))),
    )
    encoders = {}
    for modality, spec in specs.items():
        tree = work.manifest.encoders[modality].state
        encoders[modality] = StoredEncoder(tree, modality, spec.source_hash, spec.code, device)
    encode_parts(work, checked, splits, encoders, is_given)
    return open_dataset(out.files.url)


def _captioned(table: InputRows) -> InputRows:
    """A picture without a caption stays, as a row that lacks the modality."""
    bare = np.flatnonzero(table.lacking("text"))
    if not len(bare):
        return table
    if len(bare) == len(table):
        raise InputError("Every caption is empty. For the images alone, say --column text=none.")
    example = texts.as_list(table.ids)[bare[0]]
    if "image" in table.items:
        warn(f"{len(bare)} of {len(table)} rows have no caption, such as {example}.")
        return table
    warn(f"Dropped {len(bare)} rows that have no caption, such as {example}.")
    return table.take(np.flatnonzero(~table.lacking("text")))


def _splits(checked: Checked, options: SplitOptions) -> tuple[dict[str, np.ndarray], bool]:
    """The rows of each split, and whether the groups are independent of each other."""
    names = checked.group_names()
    groups = units = None if names is None else texts.codes(names)
    if "image" not in checked.digests:  # equal images are in one group already
        equal = texts.codes(checked.digests["text"])
        if equal.max() + 1 < len(equal):
            units = equal if groups is None else merged(groups, equal)
    given = texts.as_list(checked.rows.splits) or None
    splits = assign_splits(checked.rows.labels, given, units, options)
    return splits, are_independent(groups, units, splits.values())


def _fit(spec: EncoderSpec, parts: dict[str, Checked], seed: int, folder: Folder) -> EncoderEntry:
    modality = spec.modality
    if spec.fit_items and not ("train" in parts and len(parts["train"].rows)):
        raise InputError(f"{spec.name} is fitted on the training split, and there is none.")
    # An encoder that learns nothing can be tried on the items of any split.
    usable = [parts["train"]] if spec.fit_items else parts.values()
    items = next(filter(None, (part.items(modality) for part in usable)), [])
    return store_encoder(spec, items, seed, folder)
