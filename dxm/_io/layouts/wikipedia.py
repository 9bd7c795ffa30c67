"""The Wikipedia release of Rasiwasia et al.: features in one MATLAB file, labels in lists."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dxm._data.input_rows import Parts
from dxm._data.labels import Labels
from dxm._errors import InputError
from dxm._io.addresses import pick
from dxm._io.formats.by_suffix import read_file
from dxm._io.formats.lines import numbered_lines
from dxm._io.pairing.rows import pair_up
from dxm._io.variable import ReadOptions, Variable

MARKER = "trainset_txt_img_cat.list"


def read_wikipedia(find: Callable[[str], Path], reading: ReadOptions) -> Parts:
    classes = [line.strip() for _, line in numbered_lines(find("categories.list"), reading)]
    features = find("raw_features.mat")
    variables = read_file(features, reading)
    splits: Parts = {}
    for split, suffix in (("train", "tr"), ("test", "te")):
        listing = find(f"{split}set_txt_img_cat.list")
        ids, labels = _read_list(listing, classes, reading)
        parts = {
            modality: pick(f"{features}:{letter}_{suffix}", modality, lambda _: variables)
            for modality, letter in (("image", "I"), ("text", "T"))
        }
        rows = pair_up(parts | {"ids": Variable(str(listing), "", np.array(ids))}, "rows")
        splits[split] = replace(
            rows, labels=labels, sources=rows.sources | {"labels": str(listing)}
        )
    return splits


def _read_list(path: Path, classes: list[str], reading: ReadOptions) -> tuple[list[str], Labels]:
    """A pair goes by its text's id, since some images serve twice."""
    ids, sets = [], []
    for number, line in numbered_lines(path, reading):
        fields = line.split()
        if len(fields) != 3 or not fields[2].isdecimal() or not 1 <= int(fields[2]) <= len(classes):
            raise InputError(
                f"{path}, line {number}, should hold a text id, an image id and a class from 1 to "
                f"{len(classes)}, not {line.strip()[:80]!r}."
            )
        ids.append(fields[0])
        sets.append([classes[int(fields[2]) - 1]])
    return ids, Labels.from_sets(sets, classes)
