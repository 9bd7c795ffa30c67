"""A listing's rows as pairs: one for each caption.

Their splits may come from text files that list images, such as ``Flickr_8k.trainImages.txt``.
"""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from dxm._data import metadata
from dxm._data.image_addresses import ImageAddress
from dxm._errors import InputError
from dxm._io.formats.lines import numbered_lines
from dxm._io.formats.text_cells import is_string
from dxm._io.label_values import as_text, warn_of_outer_spaces
from dxm._io.layouts.headings import NO_COLUMN, SPLIT_FLAGS, plain
from dxm._io.layouts.raw import cells
from dxm._io.layouts.raw.image_search import ImageSearch
from dxm._io.layouts.raw.plan import ItemPlan, Listing, SourceFiles, is_image
from dxm._io.layouts.raw.roles import Roles
from dxm._io.layouts.raw.sidecars import withheld_columns
from dxm._io.names import split_in_name, split_names
from dxm._io.request import Ambiguity, Answer

TRUTHS = {"true": 0, "1": 0, "yes": 0, "false": 1, "0": 1, "no": 1}
LIST_SUFFIXES = (".txt", ".lst", ".list")


@dataclass(frozen=True, slots=True)
class Pair:
    origin: str
    place: str
    #: The image's name, or failing that the row's position.
    name: str
    image: ImageAddress | None
    text: str | None
    #: The cell as text, or a list of whole names.
    label: str | list[str]
    id: str | None
    split: str | None
    group: str | None
    #: Whether it is its row's first, and so bears the row's id as it is.
    is_first: bool


@dataclass(frozen=True)
class PairedListing:
    roles: Roles
    pairs: list[Pair]
    metadata: pa.Table


def part_of(
    roles: Roles, source: SourceFiles, plan: ItemPlan, search: ImageSearch
) -> PairedListing:
    listing = roles.listing
    names = _cells(roles, "image")
    labels = _labels(roles)
    splits = _splits(roles, source, plan)
    images = _images(roles, splits, labels, search)
    rows = list(range(len(listing)))
    if images and not any(splits):
        splits, rows = _listed_splits(listing, images, source, plan)
    texts = _texts(roles)
    ids = _cells(roles, "id")
    groups = _cells(roles, "group")
    file = Path(listing.origin).name
    pairs = []
    origins = []
    for row in rows:
        name = names[row] if names and names[row] else f"{file}#{row}"
        # Texts that share a row belong together, though no image says so.
        own_group = f"{listing.origin}#{row}" if not images and len(texts[row]) > 1 else None
        for number, text in enumerate(texts[row]):
            pair = Pair(
                origin=listing.origin,
                place=listing.places[row],
                name=listing.id_prefix + name,
                image=images[row] if images else None,
                text=text,
                label=labels[row],
                id=ids[row] if ids else None,
                split=splits[row],
                group=(groups[row] if groups else None) or own_group,
                is_first=not number,
            )
            pairs.append(pair)
            origins.append(row)
    return PairedListing(roles, pairs, _metadata(roles, plan, np.array(origins, int), source))


def _cells(roles: Roles, role: str) -> list[str] | None:
    name = roles.of(role)
    return None if name is None else cells.texts_of(roles.listing.table[name])


def _texts(roles: Roles) -> list[list[str | None]]:
    """Each row's captions, or None alone where it has none."""
    table = roles.listing.table
    columns = [cells.captions_of(table[name]) for name in roles.columns["text"]]
    # The empty cell of a table's one column of text is an empty text.
    is_plain = len(columns) == 1 and not pa.types.is_nested(table[roles.of("text")].type)
    nothing = "" if is_plain and roles.listing.file else None
    found = []
    for row in range(len(roles.listing)):
        texts: list[str | None] = [text for column in columns for text in column[row] if text]
        found.append(texts or [nothing])
    return found


def _labels(roles: Roles) -> list[str | list[str]]:
    name = roles.of("label")
    if name is None:
        return [""] * len(roles.listing)
    written = roles.listing.padded.get(name, roles.listing.table[name])
    if is_string(written.type):
        warn_of_outer_spaces(written.drop_null().unique().to_pylist(), roles.listing.origin)
    found: list[str | list[str]] = []
    for cell in roles.listing.table[name].to_pylist():
        if isinstance(cell, dict):
            raise InputError(
                f"{roles.listing.origin} has structures in {name!r}, not labels. Name another "
                f"column with --column label=NAME, or say label={NO_COLUMN}."
            )
        found.append([as_text(one) for one in cell] if isinstance(cell, list) else as_text(cell))
    return found


def _splits(roles: Roles, source: SourceFiles, plan: ItemPlan) -> list[str | None]:
    listing = roles.listing
    name = roles.of("split")
    nothing: list[str | None] = [None] * len(listing)
    if name is None:
        is_declined = "split" in source.request.columns
        return nothing if is_declined else listing.splits or nothing
    given = cells.texts_of(listing.table[name])
    sides = SPLIT_FLAGS.get(plain(name))
    if sides and all(cell.lower() in TRUTHS for cell in given):
        return [sides[TRUTHS[cell.lower()]] for cell in given]
    try:
        return split_names(given, listing.origin).to_pylist()
    except InputError as error:
        if not source.request.resplit:
            message = f"{error} If {name!r} is no split, say --column split={NO_COLUMN}."
            plan.ambiguities.append(Ambiguity(message, Answer(columns={"split": [NO_COLUMN]})))
        roles.columns["split"] = []
        return nothing


def _images(
    roles: Roles, splits: list[str | None], labels: list[str | list[str]], search: ImageSearch
) -> list[ImageAddress] | None:
    listing = roles.listing
    name = roles.of("image")
    if name is None:
        return None
    if name in listing.addresses:
        return listing.addresses[name]
    if listing.file is None:
        raise InputError(f"The images of {listing.origin} are its files. Drop --column image.")
    hints = [(split, str(label)) for split, label in zip(splits, labels, strict=True)]
    return list(search.locate(cells.texts_of(listing.table[name]), listing.file, hints))


def _listed_splits(
    listing: Listing, images: list[ImageAddress], source: SourceFiles, plan: ItemPlan
) -> tuple[list[str | None], list[int]]:
    """Each row's split by the lists beside it, and the rows that remain."""
    request = source.request
    rows = list(range(len(listing)))
    paths = [str(image) for image in images]
    splits = None if "split" in request.columns else _read_lists(paths, source, plan)
    if splits is None:
        return [None] * len(listing), rows
    wants_all = request.resplit or request.for_search
    kept = [row for row in rows if splits[row] or (wants_all and os.path.isfile(paths[row]))]
    if dropped := sorted(set(rows) - set(kept)):
        plan.dropped += len(dropped)
        plan.notes.append(
            f"Dropped {len(dropped)} rows whose image is in no split's list, such as "
            f"{Path(paths[dropped[0]]).name}. --resplit would keep those whose image is there."
        )
    return splits, kept


def _metadata(roles: Roles, plan: ItemPlan, rows: np.ndarray, source: SourceFiles) -> pa.Table:
    listing = roles.listing
    names = roles.spare
    # Where ids come from elsewhere, nothing else would tell which file a row is.
    if roles.of("id") and roles.of("image") != roles.of("id"):
        names = roles.columns["image"] + names
    withheld = withheld_columns(listing.table.column_names)
    columns = {}
    for name in names:
        column = listing.table[name]
        if name in withheld or (name in listing.addresses and name not in roles.columns["image"]):
            plan.left_out.append(f"{listing.origin}:{name}")
        elif name or any(cells.texts_of(column)):
            columns[name or "unnamed"] = column
    table = pa.table(columns)
    if listing.is_text:
        table = metadata.from_text(table, source.request.reading.decimal)
    return metadata.typed(table).take(rows) if columns else table


def _read_lists(names: list[str], source: SourceFiles, plan: ItemPlan) -> list[str | None] | None:
    """Each image's split, from the files whose lines are mostly among the images' names."""
    files = source.files if source.is_folder else sorted(source.root.iterdir())
    by_key = defaultdict(set)
    for name in names:
        parts = _key(name).split("/")
        for start in range(len(parts)):
            by_key["/".join(parts[start:])].add(name)
    lists = []
    found: dict[str, str] = {}
    candidates = [p for p in files if p.suffix.lower() in LIST_SUFFIXES and split_in_name(p.stem)]
    candidates = [path for path in candidates if path not in plan.used and path.is_file()]
    # trainval.txt repeats train.txt and val.txt, which say more.
    for path in sorted(candidates, key=lambda path: ("trainval" in path.stem.lower(), path)):
        keys = [_key(line.strip()) for _, line in numbered_lines(path, source.request.reading)]
        if 2 * sum(key in by_key for key in keys) <= len(keys):
            continue
        lists.append(path)
        split = split_in_name(path.stem) or ""
        for name in (name for key in keys for name in by_key.get(key, ())):
            earlier = found.setdefault(name, split)
            is_repeat = earlier == "val" and "trainval" in path.stem.lower()
            if earlier != split and not is_repeat and not source.request.resplit:
                raise InputError(
                    f"{source.shown(path)} puts {name} in {split}, but another list has it in "
                    f"{earlier}. Mend the lists, or ignore them with --resplit."
                )
    if not lists:
        return None
    rest = None if "train" in found.values() else "train"
    plan.used.update(lists)
    plan.taken["split"] = ", ".join(map(source.shown, lists))
    return [found.get(name, rest) for name in names]


def _key(name: str) -> str:
    path = PurePosixPath(name.replace("\\", "/"))
    return str(path.with_suffix("") if is_image(path.name) else path)
