"""Turning raw items into a data set's features, block by block."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from dxm._data import texts
from dxm._data.groups import first_rows
from dxm._data.image_addresses import ImageAddress, Verified
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.matrices import Matrix
from dxm._plugins.stored_encoder import StoredEncoder
from dxm._runtime.rows import ranges
from dxm._stages.checking import Checked
from dxm._stages.job import Job
from dxm._store.arrays import LazyRows, StoredArray, write_rows
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import fill
from dxm._store.manifests import DatasetManifest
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


def encode_parts(
    work: Job[DatasetManifest],
    checked: Checked,
    splits: dict[str, np.ndarray],
    encoders: Mapping[str, StoredEncoder],
    split_was_given: bool = False,
) -> Dataset:
    """Encode the blocks that are missing, then join them into the data set's arrays."""
    if work.store.complete:
        (work.store.folder / "scratch").delete()  # a kill may have left it
        return Dataset(work.store)
    used = np.unique(np.concatenate(list(splits.values())))
    encoded = {m: _encode_once(work, checked, used, encoders[m]) for m in checked.rows.items}
    whole = _input_rows(checked, encoded)
    sources = {name: whole.take(rows) for name, rows in splits.items()}
    fill(work.store, sources, split_was_given=split_was_given)
    work.manifest.stages = {}
    work.finish()
    (work.store.folder / "scratch").delete()
    return Dataset(work.store)


def _encode_once(
    work: Job[DatasetManifest], checked: Checked, rows: np.ndarray, encoder: StoredEncoder
) -> _Encoded:
    """Each content once, in the source's order, so that a shard is read from front to back."""
    modality = encoder.modality
    digests = np.array(checked.digests[modality], object)
    rows = rows[digests[rows] != ""]
    contents = texts.codes(digests[rows].tolist())
    distinct = rows[first_rows(contents)]
    items = [checked.rows.items[modality][row] for row in distinct]
    if modality == "image":  # or an edit since the check would be stored under the old digest
        items = list(map(Verified, items, digests[distinct]))
    blocks = _encode_blocks(work, f"extract-{modality}", encoder, items)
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
    work: Job[DatasetManifest], stage: str, encoder: StoredEncoder, items: list[ImageAddress]
) -> list[StoredTree]:
    folder = work.store.folder / "scratch"
    spans = ranges(len(items), BLOCK_ROWS[encoder.modality])
    blocks = [folder.tree(f"{stage}-{number}") for number in range(len(spans))]
    marks = folder.array(stage, (len(spans),), np.uint8, 1)  # one for each finished block
    work.manifest.stages[stage] = [marks]
    work.publish()

    def task_for(number: int, _: int) -> tuple[Any, ...]:
        start, stop = spans[number]
        return encoder, items[start:stop], blocks[number], marks, number

    work.fill(stage, [marks], _encode_block, task_for)
    return blocks


def _encode_block(
    encoder: StoredEncoder,
    items: list[ImageAddress],
    out: StoredTree,
    marks: StoredArray,
    number: int,
) -> None:
    features, previews = encoder.encode(items)
    out.save({"features": features, "previews": previews.tolist()})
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
