"""What an import holds for each row, and the checks that keep it small."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dxm._data import texts
from dxm._data.labels import as_labels

SIZES = (15_000, 35_000)
#: Arrow's peak can't be reset, so the imports get a process, and go from small to large.
PEAKS = """
import sys, tracemalloc
import pyarrow as pa
from dxm import import_dataset

first, *sources = sys.argv[1:]
import_dataset(first, first + ".zarr")  # loads the modules
tracemalloc.start()
for source in sources:
    import_dataset(source, source + ".zarr")
    print(tracemalloc.get_traced_memory()[1] + pa.default_memory_pool().max_memory())
"""


def write_table(folder, modality, features):
    rows = np.arange(len(features))
    vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
    table = pa.table({"id": [f"item{row}" for row in rows], "label": rows % 7, modality: vectors})
    pq.write_table(table, folder / f"{modality}.parquet", row_group_size=5000)


def write_shards(folder, modality, features):
    (folder / modality).mkdir()
    for number, shard in enumerate(np.array_split(features, 4)):
        np.save(folder / modality / f"{modality}_{number}.npy", shard)


@pytest.mark.parametrize(("write", "most_bytes"), [(write_table, 150), (write_shards, 70)])
def test_a_further_row_takes_few_bytes(write, most_bytes, tmp_path):
    rng = np.random.default_rng(0)
    folders = []
    for n_rows in (100, *SIZES):
        folders.append(tmp_path / str(n_rows))
        folders[-1].mkdir()
        for modality in ("image", "text"):
            write(folders[-1], modality, rng.random((n_rows, 4), "f4"))
    output = subprocess.check_output([sys.executable, "-c", PEAKS, *folders])
    small, large = map(int, output.split())
    assert (large - small) / (SIZES[1] - SIZES[0]) < most_bytes


def test_a_repeat_is_found_across_slices():
    names = [f"item{row}" for row in range(2 * texts.SLICE_ROWS + 1)]
    assert not texts.has_repeats(names)
    assert texts.n_distinct([*names, names[0]]) == len(names)


def test_texts_with_one_hash_are_still_distinct(monkeypatch):
    monkeypatch.setattr(texts, "hash", len, raising=False)
    assert texts.n_distinct(["ab", "cd", "ef"]) == 3


def test_a_space_in_the_last_slice_is_trimmed():
    names = ["a"] * texts.SLICE_ROWS
    assert texts.trimmed(texts.as_texts([*names, " b"])).to_pylist() == [*names, "b"]


@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [0, 2, 1, 3], [0, 1, 1, 3], [-4, 1, 2, 3]])
def test_as_many_rows_as_there_are_need_not_be_all_in_order(rows):
    names = np.array(["a", "b", "c", "d"])
    assert as_labels(names)[np.array(rows)].public().tolist() == names[rows].tolist()
