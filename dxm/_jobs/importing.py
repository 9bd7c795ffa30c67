"""Users' features, in files or in memory, into a data set."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow.compute as pc

from dxm._data import parameters as rules
from dxm._data import texts
from dxm._data.groups import are_independent, first_rows, merged
from dxm._data.input_rows import InputRows, PassMaker, concat, passes_here
from dxm._data.repeats import Contents, groups_of_repeats, originals, units_of
from dxm._data.splitting import SPLITS, SplitOptions, assign_splits, subset
from dxm._data.texts import Texts
from dxm._errors import InputError, warn
from dxm._io.addresses import split_address
from dxm._io.formats.limits import release_unused
from dxm._io.in_memory import held_values, is_address, is_dask, with_held
from dxm._io.label_values import check_class_count
from dxm._io.request import Request
from dxm._io.sources import read_source
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import write_dataset
from dxm._store.files import Location, location_text, url_of
from dxm._store.manifests import DatasetManifest
from dxm._store.transaction import writing


def import_dataset(
    source: Any,
    output: Location,
    *,
    mapping: Mapping[str, Any] | None = None,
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
    """Read features into a data set. ``info(output)`` says what was taken for what.

    Parameters
    ----------
    source
        A file, folder or archive whose variables have customary names; a pandas or Dask frame or
        an Arrow table, read as a file of it would be; a dictionary like ``mapping``; or None.
    mapping
        ``{"[SPLIT/]TARGET": "FILE[:VARIABLE]"}``. TARGET is a modality, ``labels``, ``ids``,
        ``group`` or ``split``; ``pair-index``, which gives each caption's image; ``view-mask``,
        with a 1 for each modality that a sample has; or, after a split,
        ``row-list``, ``rows-from-0`` or ``rows-from-1``, which list that split's rows.
        ``metadata`` is a table about the rows, and ``metadata.NAME`` one column. In place of a
        file there may be a column's name, a table, a list, or a NumPy, SciPy, Zarr or Dask array.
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

    Examples
    --------
    >>> import dxm
    >>> test = digits["test"]
    >>> arrays = {"image": test.features["upper"], "text": test.features["lower"][:, :8]}
    >>> narrow = dxm.import_dataset(arrays | {"labels": test.labels}, "narrow.zarr")
    >>> narrow["test"].features["text"].shape
    (112, 8)
    """
    if not isinstance(mapping, Mapping | None):
        raise InputError('mapping is a dictionary, such as {"image": "features.npz:X"}.')
    if source is None and not mapping:
        raise InputError("Name a SOURCE, or files with --map TARGET=FILE[:VARIABLE].")
    rules.one_of("rows", "columns", None).check("samples", samples)
    rules.one_of(".", ",", None).check("decimal", decimal)
    (rules.COUNT | rules.NONE).check("top_classes", top_classes)
    splitting = SplitOptions(test_size, seed, validation, resplit)
    files, held = held_values(source, mapping or {})
    source = source if is_address(source) else None
    request = Request.of(import_dataset, locals(), ["import"], source)
    request.mapping.update({target: location_text(address) for target, address in files.items()})
    mapped_files = [split_address(address)[0] for address in request.mapping.values()]
    origins = [source] if source else mapped_files
    with writing(output, overwrite, [source, *mapped_files]) as out, request.reading.resources:
        make_passes: PassMaker = passes_here
        if any(map(is_dask, held.values())):
            from dxm._io.dask_collections import passes_on_workers, spooled  # slow to import
            from dxm._runtime.tasks import using_stores

            request.reading.resources.enter_context(using_stores(out.visible_part))
            # An edition that is never published goes when the transaction ends.
            held = spooled(held, out.new(DatasetManifest).folder)
            make_passes = passes_on_workers
        parts, plan = read_source(with_held(request, held))
        release_unused()
        collection = concat(parts)
        check_class_count(len(collection.labels.classes), "The source")
        kept = _kept_rows(collection, top_classes, single_label)
        linked = _without_copies(_linked(kept, make_passes), splitting, make_passes)
        rows = replace(linked.rows, groups=linked.group_names)
        places = assign_splits(rows.labels, rows.splits, linked.units, splitting)
        n_copies = len(kept) - len(rows)
        return write_dataset(
            out,
            {name: _split(rows.take(chosen), name) for name, chosen in places.items()},
            split_was_given=collection.splits is not None and not resplit,
            make_passes=make_passes,
            source=None if held else " ".join(sorted(set(map(url_of, origins)))),
            independent_groups=are_independent(linked.groups, linked.units, places.values()),
            **plan.manifest_fields(len(collection) - n_copies - sum(map(len, places.values()))),
        )


@dataclass(frozen=True)
class _Linked:
    """Rows, and what links them. Every array has an entry for each row."""

    rows: InputRows
    #: The source's groups, or else those that repeated rows reveal, named after their first row.
    group_names: Texts | None
    #: Rows that share a number are never parted.
    units: np.ndarray | None
    #: By modality, if any of them has repeated rows.
    contents: dict[str, Contents]

    @property
    def groups(self) -> np.ndarray | None:
        return None if self.group_names is None else texts.codes(self.group_names)


def _linked(rows: InputRows, make_passes: PassMaker) -> _Linked:
    read = make_passes([(Contents.of, partial(rows.blocks, m)) for m in rows.modalities])
    contents = dict(zip(rows.modalities, read, strict=True))
    repeating = {modality: one for modality, one in contents.items() if one.has_repeats}
    n_classes = len(rows.labels.classes)
    names = rows.groups
    if names is None:
        found = groups_of_repeats(repeating, n_classes, rows.absent)
        if found is not None:
            names = texts.as_texts(rows.unique_ids()).take(first_rows(found)[found])
    groups = None if names is None else texts.codes(names)
    units = units_of(contents, groups, n_classes, rows.absent)
    return _Linked(rows, names, units, contents if repeating else {})


def _without_copies(linked: _Linked, options: SplitOptions, make_passes: PassMaker) -> _Linked:
    """Where given splits are joined, a row that stands in two of them enters once."""
    rows = linked.rows
    if rows.splits is None or not linked.contents:
        return linked
    given = {name: np.flatnonzero(pc.equal(rows.splits, name)) for name in SPLITS}
    joins_val = options.validation == "train" and len(given["val"]) > 0
    if not options.resplit and not joins_val:
        return linked
    ids = texts.codes(rows.ids_or_positions())
    is_labelled = rows.labels.counts > 0
    first = originals(linked.contents, ids, given, is_labelled, len(rows.labels.classes))
    stays = first == np.arange(len(first))
    if not options.resplit:
        stays[:] = True
        stays[given["val"]] = ~np.isin(first[given["val"]], first[given["train"]])
    if stays.all():
        return linked
    # A copy may be all that links two groups.
    units = first if linked.units is None else merged(linked.units, first)
    fewer = _linked(rows.take(np.flatnonzero(stays)), make_passes)
    units = units[stays] if fewer.units is None else merged(units[stays], fewer.units)
    return replace(fewer, units=units if len(np.unique(units)) < len(units) else None)


def _split(rows: InputRows, name: str) -> InputRows:
    if rows.unreadable:
        raise InputError(
            f"Only some of the rows that would be {name} have {next(iter(rows.unreadable))}. Keep "
            "the source's splits apart: drop --resplit, or pass --validation keep."
        )
    return replace(rows, ids=rows.unique_ids())


def _kept_rows(collection: InputRows, top_classes: int | None, single_label: bool) -> InputRows:
    usable = collection.take(collection.rows_with_features())
    _require_rows_left(collection, usable, "Without those that lack every modality, there are")
    if n_bare := len(collection) - len(usable):
        warn(f"{n_bare} of the {len(collection)} rows lack every modality. They are left out.")
    [(chosen, labels)] = subset([usable.labels], top_classes, single_label)
    kept = replace(usable.take(chosen), labels=labels)
    _require_rows_left(collection, kept, "--top-classes and --single-label leave")
    return kept


def _require_rows_left(collection: InputRows, kept: InputRows, cause: str) -> None:
    emptied = [] if len(kept) else [""]
    if collection.splits is not None and kept.splits is not None:
        before = texts.as_texts(collection.splits).unique().to_pylist()
        left = texts.as_texts(kept.splits).unique().to_pylist()
        emptied = [f"{name} " for name in before if name not in left]
    if emptied:
        raise InputError(f"{cause} no {emptied[0]}rows.")
