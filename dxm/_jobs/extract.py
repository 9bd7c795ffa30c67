"""Raw images and texts into a data set that remembers its encoders."""

import os
from pathlib import Path

import numpy as np

from dxm._data import texts
from dxm._data.splitting import SplitOptions, assign_splits
from dxm._encoders.fitting import PROBE_ITEMS, Choice, fit_encoder
from dxm._encoders.loading import StoredEncoder
from dxm._encoders.registry import EncoderLike
from dxm._errors import InputError, warn
from dxm._io.layouts.raw_collections import read_pairs
from dxm._io.variable import ReadOptions
from dxm._jobs.stages.checking import Checked, check
from dxm._jobs.stages.extraction import encode_parts
from dxm._jobs.stages.job import begin_job
from dxm._runtime.tasks import run_task, using_stores
from dxm._store.dataset import Dataset
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import DatasetManifest, EncoderEntry, Identity
from dxm._store.output import writing
from dxm._store.store import Folder, Store


def extract(
    pairs: str | os.PathLike[str],
    output: Location,
    *,
    image_encoder: EncoderLike = "facebook/dinov2-small",
    text_encoder: EncoderLike = "sentence-transformers/all-MiniLM-L6-v2",
    skip_bad: bool = False,
    test_size: float = 0.25,
    seed: int = 0,
    validation: str = "train",
    resplit: bool = False,
    encoding: str = "utf-8-sig",
    overwrite: bool = False,
) -> Dataset:
    """Encode a table of images and texts. The same call again resumes.

    Parameters
    ----------
    pairs
        A CSV or TSV file with columns for image path and text, and perhaps label, id and split.
    image_encoder
        ``"sift"`` or ``"sift:WORDS"``; a Hugging Face name or folder; or an ``Encoder`` of your
        own, as an instance, a class, ``"module:Class"`` or the name that it is installed under.
    text_encoder
        ``"bow"``, ``"tfidf"`` or ``"lda"``, perhaps with ``":SIZE"``; or any of the other forms.
    skip_bad
        Drop the whole pair of an image that can't be read.
    test_size, seed
        The stratified split of a table without one. ``seed`` also draws the sample that an
        encoder learns from, and seeds the built-in vocabularies.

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
    splitting = SplitOptions(test_size, seed, validation, resplit)
    table = read_pairs(Path(pairs).expanduser(), ReadOptions(encoding))
    wanted = {"image": image_encoder, "text": text_encoder}
    choices = {modality: Choice.of(wanted[modality], modality, seed) for modality in table.items}
    with writing(output, overwrite) as out, using_stores(out.visible_part) as used:
        checked = check(table, skip_bad)
        parts = {name: checked[rows] for name, rows in _splits(checked, splitting).items()}
        identity = Identity(
            pairs_fingerprint=digest({name: part.fingerprint for name, part in parts.items()}),
            encoders={modality: choice.identity for modality, choice in choices.items()},
            seed=seed,
        )

        def fit_encoders(store: Store[DatasetManifest]) -> None:
            for modality, choice in choices.items():
                store.manifest.encoders[modality] = _fit(choice, parts, seed, store.folder)

        dropped = len(table) - len(checked.rows)
        work = begin_job(out, DatasetManifest, identity, fit_encoders, dropped_rows=dropped)
        used.append(work.store.folder)
        encoders = {}
        for modality, choice in choices.items():
            tree = work.manifest.encoders[modality].state
            encoders[modality] = StoredEncoder(tree, modality, choice.source_hash, choice.code)
        return encode_parts(work, parts, encoders)


def _splits(checked: Checked, options: SplitOptions) -> dict[str, np.ndarray]:
    groups = texts.codes(checked.digests.get("image") or checked.rows.ids)
    return assign_splits(checked.rows.labels, checked.rows.splits, groups, options)


def _fit(choice: Choice, parts: dict[str, Checked], seed: int, folder: Folder) -> EncoderEntry:
    modality = choice.modality
    if choice.fit_items and not ("train" in parts and len(parts["train"].rows)):
        raise InputError(f"{choice.name} is fitted on the training split, and there is none.")
    # An encoder that learns nothing can be tried on the items of any split.
    part = parts["train"] if "train" in parts else next(iter(parts.values()))
    items = part.rows.items[modality]
    sample = _sample(items, choice.fit_items, seed)
    probe = _sample(items, PROBE_ITEMS[modality], seed)
    tree = folder.tree(f"encoder.{modality}")
    fingerprint, notes = run_task(f"prepare-{modality}", fit_encoder, choice, sample, probe, tree)
    for note in notes:
        warn(note)
    return choice.entry(fingerprint, tree)


def _sample(items: list[str], size: int, seed: int) -> list[str]:
    shuffled = np.random.default_rng(seed).permutation(len(items))
    return [items[row] for row in np.sort(shuffled[:size])]
