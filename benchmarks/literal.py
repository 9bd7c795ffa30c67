"""Literal search in a million captions, beside Arrow's regular expressions, on one thread.

    python benchmarks/literal.py WORK_FOLDER [--items N]

The captions are synthetic: 12 words each, drawn by Zipf's law from 100,000 made-up ones. The index
is built in WORK_FOLDER, and a second run reuses it. Times are CPU times, and each is the median of
TURNS different queries, so that no answer comes from a cache. dxm's is that of a whole search: the
condition, the ranking of the items that meet it, and the best ten with their ids and metadata.
Arrow only finds the rows, in captions that are in memory, and must find the same ones.
"""

import argparse
import warnings
from functools import partial, reduce
from pathlib import Path

import machine

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from search import BLOCK, TOP, pairs, photographs

import dxm
from dxm._data import texts
from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import as_labels
from dxm._store.dataset_writer import write_dataset
from dxm._store.transaction import writing

N_WORDS, LENGTH, TURNS = 100_000, 12, 5
LETTERS = str.maketrans("0123456789", "aeiobdklmn")
WORDS = np.array([str(rank).translate(LETTERS) for rank in range(N_WORDS)], object)
#: Each kind of query, as phrases of words. ``n`` makes it another query in each turn.
QUERIES = {
    "A rare word": lambda n: [[WORDS[50_000 + n]]],
    "One of the commonest words": lambda n: [[WORDS[n]]],
    "Three common words": lambda n: [[word] for word in WORDS[n : n + 3]],
    "A phrase of two common words": lambda n: [WORDS[n : n + 2]],
}


def captions_of(n_items):
    chances = 1 / np.arange(1, N_WORDS + 1)
    ranks = np.random.default_rng(0).choice(N_WORDS, n_items * LENGTH, p=chances / chances.sum())
    lists = pa.ListArray.from_arrays(np.arange(n_items + 1) * LENGTH, pa.array(WORDS).take(ranks))
    return pc.utf8_capitalize(pc.binary_join(lists, " "))


def built(folder, captions):
    n_items = len(captions)
    index = folder / f"captions-{n_items}"
    if not (index / "zarr.json").exists() or not dxm.info(index)["complete"]:
        starts = range(0, n_items, BLOCK)
        blocks = (photographs(min(BLOCK, n_items - start), [2, start]) for start in starts)
        previews = (captions[start : start + BLOCK].to_numpy(False) for start in starts)
        source = InputRows(
            {"image": reader_of(blocks)},
            as_labels(np.arange(n_items) % 10),
            texts.positions(n_items, "photo-"),
            columns={"text.preview": reader_of(previews)},
            metadata=pa.table({"year": 1900 + np.arange(n_items) % 100}),
        )
        with writing(folder / "captioned") as output:
            write_dataset(output, {"gallery": source}, synthetic=True)
        images, sentences, classes = pairs(100, 1)
        model = dxm.Cosine().fit({"image": images, "text": sentences}, classes)
        model.save(folder / "cosine-model", overwrite=True)
        dxm.index(folder / "cosine-model", folder / "captioned", index, overwrite=True)
    return index


def scanned(captions, phrases):
    patterns = (rf"\b{' '.join(phrase)}\b" for phrase in phrases)
    masks = (pc.match_substring_regex(captions, one, ignore_case=True) for one in patterns)
    return np.flatnonzero(reduce(pc.and_, masks))


def measure(index, search, captions, key, make):
    turns = []
    for turn in range(TURNS):
        phrases = make(turn)
        where = f"{key}~" + " ".join(f'"{" ".join(phrase)}"' for phrase in phrases)
        ours, _ = machine.timed(search, where)
        theirs, rows = machine.timed(scanned, captions, phrases)
        listing = index.browse("image", where=where, count=1000)
        assert listing.total == len(rows), "the counts differ"
        assert [item["row"] for item in listing.items] == rows[:1000].tolist(), "the rows differ"
        turns.append((len(rows), 1e3 * ours, 1e3 * theirs))
    found, ours, theirs = np.median(turns, axis=0)
    slowest = max(turn[1] for turn in turns)
    return [
        f"{found:,.0f}",
        f"{ours:.0f}",
        f"{slowest:.0f}",
        f"{theirs:.0f}",
        f"{theirs / ours:.0f}",
    ]


def searched(index, query, where):
    return index.search(source="text", queries=query, top=TOP, where=where).results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)
    machine.describe("pyarrow")
    captions = captions_of(arguments.items)
    with dxm.Cluster(workers=0):
        path = built(arguments.folder, captions)
    once = partial(dxm.search, path, source="text", queries=pairs(1, 4)[1], top=TOP)
    once()
    for where in ([], f"any~{WORDS[50_000]}", f"any~{WORDS[0]}"):
        seconds, _ = machine.timed(partial(once, where=where))
        print(f"A single dxm.search with {where or 'no condition'} takes {seconds:.1f} s.\n")
    rows = []
    with dxm.open_index(path, threads=1) as index:
        search = partial(searched, index, pairs(1, 4)[1])
        search([])
        for key in ("text", "any"):
            first, _ = machine.timed(search, f"{key}~{WORDS[99]}")
            print(f"The first search with {key}~ reads the words, and takes {first:.1f} s.\n")
            for kind, make in QUERIES.items():
                rows.append([f"`{key}~`", kind, *measure(index, search, captions, key, make)])
    times = ["dxm, ms", "Its slowest, ms", "Arrow, ms", "Arrow / dxm"]
    machine.table(["Key", "Query", "Items found", *times], rows)


if __name__ == "__main__":
    main()
