"""Turning raw items into a data set's features, block by block."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data import texts
from dxm._data.groups import first_rows
from dxm._data.image_addresses import ImageAddress, Verified
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.matrices import Matrix, stack
from dxm._errors import warn
from dxm._plugins.stored_encoder import PROBE_ITEMS, EncoderSpec, StoredEncoder, fit_encoder
from dxm._runtime.rows import ranges
from dxm._runtime.tasks import run_task
from dxm._stages.checking import Checked
from dxm._stages.job import Job
from dxm._store.arrays import LazyRows, StoredArray, write_rows
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import fill
from dxm._store.manifests import DatasetManifest, EncoderEntry, Manifest
from dxm._store.store import Folder, Store
from dxm._store.trees import StoredTree

BLOCK_ROWS = {"image": 32, "text": 256}
GATHERED_ROWS = 4096


@dataclass(frozen=True)
class _Encoded:
    """One modality's distinct items, and which of them each row has.

    They end with an empty one, for the rows that lack the modality.
    """

    features: LazyRows
    previews: LazyRows
    item_of_row: np.ndarray


def store_encoder(
    spec: EncoderSpec, items: list[ImageAddress], seed: int, folder: Folder
) -> EncoderEntry:
    """Fit an encoder on a sample of the items, and try it on a few."""
    shuffled = np.random.default_rng(seed).permutation(len(items))

    def sample(size: int) -> list[ImageAddress]:
        return [items[row] for row in np.sort(shuffled[:size])]

    modality = spec.modality
    tree = folder.tree(f"encoder.{modality}")
    task = (spec, sample(spec.fit_items), sample(PROBE_ITEMS[modality]), tree)
    fingerprint, notes = run_task(f"prepare-{modality}", fit_encoder, *task)
    for note in notes:
        warn(note)
    return spec.entry(fingerprint, tree)


def encode_parts(
    work: Job[DatasetManifest],
    checked: Checked,
    splits: dict[str, np.ndarray],
    encoders: Mapping[str, StoredEncoder],
    split_was_given: bool = False,
    attempts: Sequence[Store[Manifest]] = (),
) -> Dataset:
    """Encode the blocks that are missing, then join them into the data set's arrays.

    ``attempts`` are unfinished data sets of other rows, by the same encoders. Their work is used.
    """
    if work.store.complete:
        (work.store.folder / "scratch").delete()  # a kill may have left it
        return Dataset(work.store)
    used = np.unique(np.concatenate(list(splits.values())))
    encoded = {
        m: _encode_once(work, checked, used, encoders[m], attempts) for m in checked.rows.items
    }
    whole = _input_rows(checked, encoded)
    sources = {name: whole.take(rows) for name, rows in splits.items()}
    fill(work.store, sources, split_was_given=split_was_given)
    work.manifest.stages = {}
    work.finish()
    (work.store.folder / "scratch").delete()
    return Dataset(work.store)


def _encode_once(
    work: Job[DatasetManifest],
    checked: Checked,
    rows: np.ndarray,
    encoder: StoredEncoder,
    attempts: Sequence[Store[Manifest]],
) -> _Encoded:
    """Each content once, in the source's order, so that a shard is read from front to back."""
    modality = encoder.modality
    digests = np.array(checked.digests[modality], object)
    rows = rows[digests[rows] != ""]
    contents = texts.codes(digests[rows].tolist())
    distinct = rows[first_rows(contents)]
    items = checked.rows.items[modality][distinct].tolist()
    if modality == "image":  # or an edit since the check would be stored under the old digest
        items = list(map(Verified, items, digests[distinct]))
    blocks = _encode_blocks(work, encoder, items, digests[distinct].tolist(), attempts)
    item_of_row = np.full(len(checked.rows), len(items))
    item_of_row[rows] = contents
    folder = work.store.folder / "scratch"
    features = write_rows(folder.files, f"{folder.path}/{modality}", _features_in(blocks))
    previews = write_rows(folder.files, f"{folder.path}/{modality}.preview", _previews_in(blocks))
    return _Encoded(features, previews, item_of_row)


def _input_rows(checked: Checked, encoded: dict[str, _Encoded]) -> InputRows:
    raw = checked.rows
    groups = checked.group_names()
    rows = InputRows({}, raw.labels, raw.ids, groups=groups, metadata=checked.metadata)
    for name, cells in checked.pictures.items():
        rows.columns[name] = reader_of([np.array(cells, object)])
    for modality, distinct in encoded.items():
        items = distinct.item_of_row
        digests = np.array(checked.digests[modality], object)
        rows.features[modality] = partial(_gathered, distinct.features, items)
        rows.columns[f"{modality}.preview"] = partial(_gathered, distinct.previews, items)
        rows.columns[f"{modality}.digest"] = reader_of([digests])
        rows.absent[modality] = digests == ""
    return rows


def _gathered(array: LazyRows, item_of_row: np.ndarray, rows: np.ndarray) -> Iterator[Matrix]:
    for start, stop in ranges(len(rows), GATHERED_ROWS):
        yield array[item_of_row[rows[start:stop]]]


def _encode_blocks(
    work: Job[DatasetManifest],
    encoder: StoredEncoder,
    items: list[ImageAddress],
    digests: list[str],
    attempts: Sequence[Store[Manifest]],
) -> list[StoredTree]:
    stage = f"extract-{encoder.modality}"
    folder = work.store.folder / "scratch"
    spans = ranges(len(items), BLOCK_ROWS[encoder.modality])
    blocks = [_block(work.store, stage, number) for number in range(len(spans))]
    marks = folder.array(stage, (len(spans),), np.uint8, 1)  # one for each finished block
    work.manifest.stages[stage] = [marks]
    work.publish()
    earlier = _encoded_by(attempts, stage)

    def task_for(number: int, _: int) -> tuple[Any, ...]:
        span = slice(*spans[number])
        known = {one: earlier[one] for one in digests[span] if one in earlier}
        return encoder, items[span], digests[span], known, blocks[number], marks, number

    work.fill(stage, [marks], _encode_block, task_for)
    return blocks


def _block(store: Store[Manifest], stage: str, number: int) -> StoredTree:
    return (store.folder / "scratch").tree(f"{stage}-{number}")


def _encoded_by(attempts: Sequence[Store[Manifest]], stage: str) -> dict[str, StoredTree]:
    """By an item's digest, a finished block that has it."""
    found: dict[str, StoredTree] = {}
    for store in attempts:
        for marks in store.manifest.stages.get(stage, []):
            for number in marks.written():
                block = _block(store, stage, number)
                found |= dict.fromkeys(block.outline().get("digests", []), block)
    return found


def _encode_block(
    encoder: StoredEncoder,
    items: list[ImageAddress],
    digests: list[str],
    known: dict[str, StoredTree],
    out: StoredTree,
    marks: StoredArray,
    number: int,
) -> None:
    parts = [block.load() for block in set(known.values())]
    if rows := [row for row, one in enumerate(digests) if one not in known]:
        features, previews = encoder.encode([items[row] for row in rows])
        parts.append(
            {"features": features, "previews": previews, "digests": [digests[row] for row in rows]}
        )
    place = {one: row for row, one in enumerate(chain(*(part["digests"] for part in parts)))}
    order = [place[one] for one in digests]
    features = stack([part["features"] for part in parts])[order]
    previews = np.array([*chain(*(part["previews"] for part in parts))], object)[order]
    out.save({"features": features, "previews": previews.tolist(), "digests": digests})
    marks.write(number, np.ones(1, np.uint8))


def _features_in(blocks: list[StoredTree]) -> Iterator[Matrix]:
    for block in blocks:
        yield (features := block.outline()["features"][:])
    empty = np.zeros((1, features.shape[1]), features.dtype)
    yield sparse.csr_array(empty) if sparse.issparse(features) else empty


def _previews_in(blocks: list[StoredTree]) -> Iterator[np.ndarray]:
    for block in blocks:
        yield np.array(block.outline()["previews"], object)
    yield np.array([""], object)
