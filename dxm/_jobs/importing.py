"""Users' feature files into a data set."""

import os
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from dxm._data import parameters as rules
from dxm._data import texts
from dxm._data.groups import first_rows
from dxm._data.labels import Labels
from dxm._data.repeats import Contents, groups_of_repeats
from dxm._data.splitting import SplitOptions, assign_splits, subset
from dxm._errors import InputError, warn
from dxm._io.addresses import split_address
from dxm._io.collection import Collection
from dxm._io.formats.arrow_memory import release_unused
from dxm._io.request import Request
from dxm._io.sources import read_source
from dxm._io.variable import ReadOptions
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import SplitSource, write_dataset
from dxm._store.files import Location, listed_locations, local_path, location_text
from dxm._store.output import writing


def import_dataset(
    source: str | os.PathLike[str] | None,
    output: Location,
    *,
    mapping: Mapping[str, str | os.PathLike[str]] | None = None,
    ignore: Sequence[str | os.PathLike[str]] = (),
    samples: str | None = None,
    test_size: float = 0.25,
    seed: int = 0,
    validation: str = "train",
    resplit: bool = False,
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
        ``{"[SPLIT/]TARGET": "FILE[:VARIABLE]"}``. TARGET is a modality, ``labels``, ``ids``,
        ``group`` or ``split``; ``pair-index``, which gives each caption's image; ``view-mask``,
        with a 1 for each modality that a sample has; or, after a split,
        ``row-list``, ``rows-from-0`` or ``rows-from-1``, which list that split's rows.
    ignore
        Each ``"FILE[:VARIABLE]"`` to leave out, though it may look like labels or a split.
    samples
        ``"rows"`` or ``"columns"``, where the other variables don't settle it.
    test_size, seed
        The stratified split of data that comes without one.
    validation
        Where the source's validation rows go: to ``"train"``, to a split ``val`` that you
        ``"keep"``, or nowhere with ``"drop"``.
    resplit
        Ignore the source's split, and make one.
    top_classes
        Keep this many of the largest classes, and the rows that have one of them.
    single_label
        Keep the rows that have exactly one label, of those classes.
    encoding, decimal
        Of text files. The decimal mark is needed only where it could be a thousands separator.
    """
    if not isinstance(mapping, Mapping | None):
        raise InputError('mapping is a dictionary, such as {"image": "features.npz:X"}.')
    if source is None and not mapping:
        raise InputError("Name a SOURCE, or files with --map TARGET=FILE[:VARIABLE].")
    rules.one_of("rows", "columns", None).check("samples", samples)
    rules.one_of(".", ",", None).check("decimal", decimal)
    (rules.COUNT | rules.NONE).check("top_classes", top_classes)
    splitting = SplitOptions(test_size, seed, validation, resplit)
    options = ReadOptions(encoding, decimal)
    ignored = listed_locations(ignore)
    repeated = _arguments(
        test_size=test_size,
        seed=seed,
        validation=validation,
        top_classes=top_classes,
        single_label=single_label,
        encoding=encoding,
        decimal=decimal,
        overwrite=overwrite,
    )
    request = Request(
        source=None if source is None else local_path(source),
        mapping={target: location_text(address) for target, address in (mapping or {}).items()},
        ignore=tuple(ignored),
        samples=samples,
        resplit=resplit,
        other_arguments=("-o", str(output), *repeated),
    )
    mapped_files = [split_address(address)[0] for address in request.mapping.values()]
    with writing(output, overwrite, [source, *mapped_files]) as out, options.resources:
        parts, left_out = read_source(request, options)
        release_unused()
        collection = Collection(parts)
        splits = _splits(collection, splitting, top_classes, single_label)
        taken = {
            f"{split}/{role}" if split else role: origin
            for split, rows in parts.items()
            for role, origin in rows.sources.items()
        }
        n_rows = len(collection) + sum(rows.dropped for rows in parts.values())
        return write_dataset(
            out,
            splits,
            split_was_given=collection.splits is not None and not resplit,
            taken=taken,
            left_out=left_out,
            dropped_rows=n_rows - sum(len(split.labels) for split in splits.values()),
        )


def _arguments(**options: object) -> list[str]:
    """Those that differ from their defaults, as on the command line."""
    defaults = import_dataset.__kwdefaults__ or {}
    arguments = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value != defaults[name]:
            arguments += [flag] if value is True else [flag, str(value)]
    return arguments


def _splits(
    collection: Collection, options: SplitOptions, top_classes: int | None, single_label: bool
) -> dict[str, SplitSource]:
    kept, labels = _kept_rows(collection, top_classes, single_label)
    given = None if collection.splits is None else collection.splits.take(kept)
    names = _group_names(collection, kept, len(labels.classes))
    groups = None if names is None else texts.codes(names)
    splits = {}
    for name, places in assign_splits(labels, given, groups, options).items():
        rows = kept[places]
        modalities, partial = collection.modalities(rows)
        if partial:
            raise InputError(
                f"Only some of the rows that would be {name} have {partial[0]}. Keep the source's "
                "splits apart: drop --resplit, or pass --validation keep."
            )
        splits[name] = SplitSource(
            features={m: collection.blocks(m, rows) for m in modalities},
            labels=labels[places],
            ids=collection.unique_ids(rows),
            groups=None if names is None else names.take(places),
            metadata=collection.metadata,
            metadata_rows=rows,
            absent=collection.absent(rows),
        )
    return splits


def _kept_rows(
    collection: Collection, top_classes: int | None, single_label: bool
) -> tuple[np.ndarray, Labels]:
    usable = _rows_with_features(collection)
    [(chosen, labels)] = subset([collection.labels[usable]], top_classes, single_label)
    kept = usable if len(chosen) == len(usable) else usable[chosen]
    _require_rows_left(collection, kept, "--top-classes and --single-label leave")
    return kept, labels


def _rows_with_features(collection: Collection) -> np.ndarray:
    rows = collection.rows_with_features()
    _require_rows_left(collection, rows, "Without those that lack every modality, there are")
    if n_bare := len(collection) - len(rows):
        warn(f"{n_bare} of the {len(collection)} rows lack every modality. They are left out.")
    return rows


def _require_rows_left(collection: Collection, kept: np.ndarray, cause: str) -> None:
    emptied = [] if len(kept) else [""]
    if collection.splits is not None:
        left = collection.splits.take(kept).unique().to_pylist()
        emptied = [
            f"{name} " for name in collection.splits.unique().to_pylist() if name not in left
        ]
    if emptied:
        raise InputError(f"{cause} no {emptied[0]}rows.")


def _group_names(collection: Collection, rows: np.ndarray, n_classes: int) -> pa.Array | None:
    """The source's groups, or those that repeated rows reveal, each named after its first row."""
    if collection.groups is not None:
        return collection.groups.take(rows)
    shared, _ = collection.modalities(rows)
    contents = {}
    for modality in shared:
        seen = Contents()
        for block in collection.blocks(modality, rows):
            seen.add(block)
        if seen.has_repeats:
            contents[modality] = seen
    groups = groups_of_repeats(contents, n_classes, collection.absent(rows))
    if groups is None:
        return None
    return texts.as_texts(collection.unique_ids(rows)).take(first_rows(groups)[groups])
