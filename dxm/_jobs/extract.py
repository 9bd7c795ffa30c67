"""Raw images and texts into a data set that remembers its encoders."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import Matrix
from dxm._data.splitting import split_rows
from dxm._encoders.images import inspect_images
from dxm._encoders.registry import FIT_ITEMS, Choice, encode, fit_encoder
from dxm._errors import InputError, warn
from dxm._io.layouts.raw_collections import RawCollection, read_pairs
from dxm._io.variable import ReadOptions
from dxm._jobs.importing import TEST_SIZE
from dxm._jobs.stages.job import Job, begin_job
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import map_tasks, run_task, using_stores
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import SplitSource, fill
from dxm._store.documents import digest
from dxm._store.files import Location
from dxm._store.manifests import DatasetManifest, EncoderEntry, Identity
from dxm._store.output import writing
from dxm._store.store import Folder, Store
from dxm._store.trees import StoredTree

BLOCK_ROWS = {"image": 32, "text": 256}
INSPECTED_TOGETHER, NAMED_FAULTS = 128, 10


@dataclass(frozen=True)
class Checked:
    """A collection whose images all open, with a digest of each item's content."""

    rows: RawCollection
    digests: dict[str, list[str]]

    def __getitem__(self, rows: np.ndarray) -> "Checked":
        return Checked(
            self.rows[rows], {m: [d[row] for row in rows] for m, d in self.digests.items()}
        )

    @property
    def fingerprint(self) -> str:
        names = [self.rows.labels.names(row) for row in range(len(self.rows))]
        return digest([self.digests, self.rows.ids, names, self.rows.splits])


def check(collection: RawCollection, skip_bad: bool) -> Checked:
    """Open every image before any is encoded, so that a broken one shows at once."""
    digests = {m: [digest(item) for item in items] for m, items in collection.items.items()}
    faults = {}
    if paths := collection.items.get("image"):
        tasks = [(paths[a:b],) for a, b in ranges(len(paths), INSPECTED_TOGETHER)]
        findings = [
            one for part in map_tasks("check-images", inspect_images, tasks) for one in part
        ]
        digests["image"] = [content for content, _ in findings]
        faults = {
            row: collection.places[row] + fault for row, (_, fault) in enumerate(findings) if fault
        }
    if faults and (not skip_bad or len(faults) == len(collection)):
        remedy = (
            "Check the paths"
            if len(faults) == len(collection)
            else "Mend them, or drop their rows with --skip-bad"
        )
        raise InputError(
            f"{next(iter(faults.values()))} {len(faults)} of {len(collection)} images are "
            f"bad. {remedy}."
        )
    if faults:
        warn(
            "\n  ".join(
                [
                    f"Dropped {len(faults)} rows with bad images.",
                    *list(faults.values())[:NAMED_FAULTS],
                ]
            )
        )
    return Checked(collection, digests)[np.setdiff1d(np.arange(len(collection)), list(faults))]


def extract(
    pairs: str | os.PathLike[str],
    output: Location,
    *,
    image_encoder: str = "facebook/dinov2-small",
    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2",
    skip_bad: bool = False,
    test_size: float = 0.25,
    seed: int = 0,
    encoding: str = "utf-8-sig",
    overwrite: bool = False,
) -> Dataset:
    """Encode a table of images and texts. The same call again resumes.

    Parameters
    ----------
    pairs
        A CSV or TSV file with columns for image path and text, and perhaps label, id and split.
    image_encoder
        ``"sift"`` or ``"sift:WORDS"``; or a Hugging Face name or folder.
    text_encoder
        ``"bow"``, ``"tfidf"`` or ``"lda"``, perhaps with ``":SIZE"``; or a name or folder.
    skip_bad
        Drop the whole pair of an image that can't be read.
    test_size, seed
        The stratified split of a table without one. ``seed`` also seeds the vocabularies.
    """
    TEST_SIZE.check("test_size", test_size)
    rules.COUNT_OR_ZERO.check("seed", seed)
    table, names = (
        read_pairs(Path(pairs).expanduser(), ReadOptions(encoding)),
        {"image": image_encoder, "text": text_encoder},
    )
    choices = {m: Choice.parse(m, os.fspath(names[m])) for m in table.items}
    with writing(output, overwrite) as out, using_stores(out.visible_part) as used:
        checked = check(table, skip_bad)
        parts = {name: checked[rows] for name, rows in _splits(checked, test_size, seed).items()}
        identity = Identity(
            pairs_fingerprint=digest({name: part.fingerprint for name, part in parts.items()}),
            encoders={m: choice.name for m, choice in choices.items()},
            seed=seed,
        )

        def fit_encoders(store: Store[DatasetManifest]) -> None:
            for modality, choice in choices.items():
                store.manifest.encoders[modality] = _fit(choice, parts, seed, store.folder)

        dropped = len(table) - len(checked.rows)
        work = begin_job(out, DatasetManifest, identity, fit_encoders, dropped_rows=dropped)
        used.append(work.store.folder)
        return encode_parts(work, parts, work.manifest.encoders)


def _splits(checked: Checked, test_size: float, seed: int) -> dict[str, np.ndarray]:
    if given := checked.rows.splits:
        return {name: np.flatnonzero(np.array(given) == name) for name in sorted(set(given))}
    # An image with several captions goes to one side whole.
    contents = np.array(checked.digests.get("image") or checked.rows.ids)
    firsts = np.sort(np.unique(contents, return_index=True)[1])
    chosen = split_rows(checked.rows.labels[firsts], test_size, seed)
    return {
        name: np.flatnonzero(np.isin(contents, contents[firsts[rows]]))
        for name, rows in chosen.items()
    }


def _fit(choice: Choice, parts: dict[str, Checked], seed: int, folder: Folder) -> EncoderEntry:
    items = parts["train"].rows.items[choice.modality] if "train" in parts else []
    if not items and FIT_ITEMS[choice.kind] > 1:
        raise InputError(f"{choice.kind} is fitted on the training split, and there is none.")
    sample = np.sort(np.random.default_rng(seed).permutation(len(items))[: FIT_ITEMS[choice.kind]])
    tree = folder.tree(f"encoder.{choice.modality}")
    fingerprint = run_task(
        f"prepare-{choice.modality}", fit_encoder, choice, [items[i] for i in sample], seed, tree
    )
    return EncoderEntry(name=choice.name, fingerprint=fingerprint, state=tree)


def encode_parts(
    work: Job[DatasetManifest], parts: dict[str, Checked], encoders: dict[str, EncoderEntry]
) -> Dataset:
    """Encode the blocks that are missing, then join them into the data set's arrays."""
    if not work.store.complete:
        splits = {}
        for name, part in parts.items():
            splits[name] = SplitSource({}, part.rows.labels, part.rows.ids)
            for m, items in part.rows.items.items():
                blocks = _encode_blocks(work, f"extract-{name}-{m}", encoders[m].state, m, items)
                splits[name].features[m] = _stream(blocks, "features")
                splits[name].columns[f"{m}.preview"] = _stream(blocks, "previews")
                splits[name].columns[f"{m}.digest"] = [np.array(part.digests[m], object)]
        fill(work.store, splits)
        work.manifest.stages = {}
        work.finish()
        (work.store.folder / "scratch").delete()
    return Dataset(work.store)


def _encode_blocks(
    work: Job[DatasetManifest], stage: str, encoder: StoredTree, modality: str, items: list[str]
) -> list[StoredTree]:
    folder, spans = work.store.folder / "scratch", ranges(len(items), BLOCK_ROWS[modality])
    blocks = [folder.tree(f"{stage}-{number}") for number in range(len(spans))]
    marks = folder.array(stage, (len(spans),), np.uint8, 1)
    work.manifest.stages[stage] = [marks]
    work.publish()
    work.fill(
        stage,
        [marks],
        _encode_block,
        lambda i, _: (encoder, modality, items[slice(*spans[i])], blocks[i], marks, i),
    )
    return blocks


def _encode_block(
    encoder: StoredTree,
    modality: str,
    items: list[str],
    out: StoredTree,
    marks: StoredArray,
    number: int,
) -> None:
    features, previews = encode(encoder, modality, items)
    out.save({"features": features, "previews": previews.tolist()})
    marks.write(number, np.ones(1, np.uint8))


def _stream(blocks: list[StoredTree], key: str) -> Iterator[Matrix]:
    for block in blocks:
        values = block.outline()[key]
        yield np.array(values, object) if isinstance(values, list) else values[:]
