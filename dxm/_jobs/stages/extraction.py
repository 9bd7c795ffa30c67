"""Turning raw items into a data set's features, block by block."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dxm._data.matrices import Matrix
from dxm._encoders.loading import StoredEncoder
from dxm._jobs.stages.checking import Checked
from dxm._jobs.stages.job import Job
from dxm._runtime.rows import ranges
from dxm._store.arrays import StoredArray
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import SplitSource, fill
from dxm._store.manifests import DatasetManifest
from dxm._store.trees import StoredTree

BLOCK_ROWS = {"image": 32, "text": 256}


def encode_parts(
    work: Job[DatasetManifest], parts: dict[str, Checked], encoders: Mapping[str, StoredEncoder]
) -> Dataset:
    """Encode the blocks that are missing, then join them into the data set's arrays."""
    if not work.store.complete:
        splits = {name: _encode_part(work, name, part, encoders) for name, part in parts.items()}
        fill(work.store, splits)
        work.manifest.stages = {}
        work.finish()
        (work.store.folder / "scratch").delete()
    return Dataset(work.store)


def _encode_part(
    work: Job[DatasetManifest], name: str, part: Checked, encoders: Mapping[str, StoredEncoder]
) -> SplitSource:
    split = SplitSource({}, part.rows.labels, part.rows.ids)
    for modality, items in part.rows.items.items():
        blocks = _encode_blocks(work, f"extract-{name}-{modality}", encoders[modality], items)
        split.features[modality] = _features_in(blocks)
        split.columns[f"{modality}.preview"] = _previews_in(blocks)
        split.columns[f"{modality}.digest"] = [np.array(part.digests[modality], object)]
    return split


def _encode_blocks(
    work: Job[DatasetManifest], stage: str, encoder: StoredEncoder, items: list[str]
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
    encoder: StoredEncoder, items: list[str], out: StoredTree, marks: StoredArray, number: int
) -> None:
    features, previews = encoder.encode(items)
    out.save({"features": features, "previews": previews.tolist()})
    marks.write(number, np.ones(1, np.uint8))


def _features_in(blocks: list[StoredTree]) -> Iterator[Matrix]:
    for block in blocks:
        yield block.outline()["features"][:]


def _previews_in(blocks: list[StoredTree]) -> Iterator[np.ndarray]:
    for block in blocks:
        yield np.array(block.outline()["previews"], object)
