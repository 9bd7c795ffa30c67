"""Users' feature files into a data set."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from dxm._data import parameters as rules
from dxm._data.splitting import split_rows, subset
from dxm._errors import InputError, warn
from dxm._io.layouts.pairing import Rows
from dxm._io.sources import read_source
from dxm._io.variable import ReadOptions
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import SplitSource, write_dataset
from dxm._store.files import Location
from dxm._store.output import writing

TEST_SIZE = rules.Rule("a number from 0 to below 1", lambda x: rules.FRACTION.accepts(x) and x < 1)


def import_dataset(
    source: str | os.PathLike[str] | None,
    output: Location,
    *,
    mapping: Mapping[str, str | os.PathLike[str]] | None = None,
    samples: str | None = None,
    test_size: float = 0.25,
    seed: int = 0,
    top_classes: int | None = None,
    single_label: bool = False,
    encoding: str = "utf-8-sig",
    decimal: str | None = None,
    overwrite: bool = False,
) -> Dataset:
    """Read feature files into a data set. ``info(output)`` says what was taken for what.

    Parameters
    ----------
    source
        A file, folder or archive whose variables have customary names; or None.
    mapping
        ``{"[SPLIT/]TARGET": "FILE[:VARIABLE]"}``, where TARGET is a modality, labels or ids.
    samples
        ``"rows"`` or ``"columns"``, where the number of labels doesn't settle it.
    test_size, seed
        The stratified split of data that comes without one.
    top_classes
        Keep this many of the largest classes, and the rows that have one of them.
    single_label
        Keep the rows that have exactly one label, of those classes.
    encoding, decimal
        Of text files. The decimal mark is needed only where it could be a thousands separator.
    """
    if source is None and not mapping:
        raise InputError("Name a SOURCE, or files with --map TARGET=FILE[:VARIABLE].")
    rules.one_of("rows", "columns", None).check("samples", samples)
    rules.one_of(".", ",", None).check("decimal", decimal)
    (rules.COUNT | rules.NONE).check("top_classes", top_classes)
    rules.COUNT_OR_ZERO.check("seed", seed)
    TEST_SIZE.check("test_size", test_size)
    reading = ReadOptions(encoding, decimal)
    with writing(output, overwrite) as out, reading.resources:
        path = None if source is None else Path(source).expanduser()
        parts, left_out = read_source(path, mapping or {}, samples, reading)
        chosen = subset([rows.labels for rows in parts.values()], top_classes, single_label)
        splits: dict[str, SplitSource] = {}
        dropped = sum(len(rows.labels) for rows in parts.values()) - sum(len(r) for r, _ in chosen)
        for (given, rows), (kept, labels) in zip(parts.items(), chosen, strict=True):
            if not len(kept):
                raise InputError(f"--top-classes and --single-label leave no {given or ''} rows.")
            if given:
                groups = {given: np.arange(len(kept))}
            elif rows.splits:
                names = np.array(rows.splits)[kept]
                groups = {str(name): np.flatnonzero(names == name) for name in np.unique(names)}
            else:
                groups = split_rows(labels, test_size, seed)
            for name, inside in groups.items():
                features = {m: read(kept[inside]) for m, read in rows.features.items()}
                splits[name] = SplitSource(
                    features, labels[inside], _ids(rows, kept[inside], given)
                )
        if "train" not in splits:
            warn("There is no train split: this data set can be indexed, but not run.")
        taken = {
            f"{split}/{role}" if split else role: origin
            for split, rows in parts.items()
            for role, origin in rows.sources.items()
        }
        return write_dataset(out, splits, taken=taken, left_out=left_out, dropped_rows=dropped)


def _ids(rows: Rows, chosen: np.ndarray, split: str | None) -> list[str]:
    """The source's ids, or else each row's position in it."""
    if rows.ids is not None:
        return [rows.ids[row] for row in chosen]
    return [f"{split}-{row}" if split else str(row) for row in chosen]
