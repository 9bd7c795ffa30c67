"""A table of pairs, or a folder of them, as Hugging Face keeps its image folders and Parquet."""

import json
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from dxm._data.image_addresses import ImageAddress, InTable
from dxm._errors import InputError
from dxm._io.formats.table import Table
from dxm._io.formats.tables import FEATHER, PARQUET, TABLE_SUFFIXES, open_table
from dxm._io.layouts.headings import IMAGE_NAMES, is_listing_heading, plain
from dxm._io.layouts.raw.cells import names_images, sample_of, texts_of
from dxm._io.layouts.raw.image_search import ImageSearch
from dxm._io.layouts.raw.plan import (
    ItemPlan,
    Listing,
    SourceFiles,
    composed,
    escaped,
    is_image,
    split_of_folder,
)
from dxm._io.layouts.raw.roles import Roles, assign_roles
from dxm._io.layouts.raw.shards import LOG_COLUMNS, SUCCESS
from dxm._io.variable import explained

PAPERWORK = ("readme", "licen", "dataset_info", "dataset_dict", "state.json", "_")
#: A folder's files of these kinds are as often something else as a table.
UNCERTAIN = (".txt", ".json", ".dat")
LONGEST_RECORD = 1 << 16  # bytes


def plan(source: SourceFiles) -> ItemPlan:
    """In a folder without tables of pairs, the plan has no listings but may have strays."""
    found = ItemPlan([], set())
    if not source.is_folder:
        found.listings.append(_listing(source.files[0], source, found))
        found.used.add(source.files[0])
        return found
    search = ImageSearch(source)
    has_images = any(is_image(path.name) for path in source.files)
    candidates = [assign_roles(one, {}, search) for one in _listings(source, found, has_images)]
    if has_images:
        candidates = [roles for roles in candidates if not _is_note(roles, search)]
    chosen = [roles for roles in candidates if _names_images(roles, source)]
    if not chosen and not has_images:
        chosen = [roles for roles in candidates if roles.of("text") or _has_named(roles, source)]
    found.listings = [roles.listing for roles in chosen]
    found.used = {listing.file for listing in found.listings if listing.file}
    found.strays = [
        (roles.listing.origin, role, name)
        for roles in candidates
        if roles.listing.file not in found.used and roles.listing.has_header
        for role in ("text", "label", "split")
        if (name := roles.of(role))
    ]
    return found


def _listings(source: SourceFiles, found: ItemPlan, has_images: bool) -> list[Listing]:
    images = [path for path in source.files if is_image(path.name)]
    with_an_image = {*images, *(path.with_suffix("") for path in images)}
    stems = {composed(path.stem) for path in images}
    listings = []
    for path in source.files:
        name = path.name.lower()
        if not name.endswith(TABLE_SUFFIXES) or name.startswith(PAPERWORK):
            continue
        if name.endswith(UNCERTAIN) and (
            path.with_suffix("") in with_an_image or composed(path.stem) in stems
        ):
            continue
        if has_images and name.endswith(".json") and _is_one_record(path):
            continue
        try:
            listing = _listing(path, source, found)
        except InputError as error:
            if not name.endswith(UNCERTAIN) and not (has_images and source.request.for_search):
                raise
            found.notes.append(f"Left out a file: {error}")
            continue
        is_split_list = name.endswith(".txt") and listing.table.num_columns == 1
        if not is_split_list:
            listings.append(listing)
    return listings


def _is_one_record(path: Path) -> bool:
    """As an album's description is, or the sidecar of a video or of a picture that has gone."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        record = json.loads(file.read(LONGEST_RECORD))
        if isinstance(record, dict):
            is_plain = not any(isinstance(value, list | dict) for value in record.values())
            is_titled = isinstance(record.get("title"), str | list)
            return is_titled or (is_plain and not any(plain(key) in IMAGE_NAMES for key in record))
    return False


def _is_note(roles: Roles, search: ImageSearch) -> bool:
    """A note among pictures may have a word such as "photo" in its first line, but lists none."""
    listing = roles.listing
    assert listing.file is not None
    column = roles.of("image")
    if not len(listing):
        return True
    if column is None or column in listing.addresses:
        return column is None and listing.file.suffix.lower() == ".txt"
    cells = sample_of(listing.table[column])
    is_sure = names_images(cells) and listing.file.suffix.lower() != ".txt"
    return not is_sure and not search.has_most(texts_of(cells), listing.file, near_only=False)


def _names_images(roles: Roles, source: SourceFiles) -> bool:
    named = set(source.request.columns.get("image", []))
    return bool(roles.of("image") or named & set(roles.listing.table.column_names))


def _has_named(roles: Roles, source: SourceFiles) -> bool:
    return any(name in roles.spare for name in source.request.columns.get("text", []))


def _listing(path: Path, source: SourceFiles, found: ItemPlan) -> Listing:
    origin = source.shown(path)
    table = _opened(path, source)
    can_embed = path.name.lower().endswith((*PARQUET, *FEATHER))
    embedded = [field.name for field in table.schema if can_embed and _holds_bytes(field.type)]
    with explained(origin, "a table"):
        others = [name for name in table.schema.names if name not in embedded]
        cells = table.read(others, trimmed=False) if others else pa.table({})
        columns = dict(zip(others, cells.columns, strict=True))
        if table.is_text:
            columns = {name: pc.utf8_trim_whitespace(column) for name, column in columns.items()}
        padded = {n: cells[n] for n in others if table.is_text and cells[n] != columns[n]}
        addresses = {}
        for name in embedded:
            columns[name], inside = _embedded(table, name, path)
            if inside:
                addresses[name] = inside
        if can_embed:
            columns |= _class_names(table, columns)
    listed = pa.table({name: columns[name] for name in table.schema.names})
    if not len(listed) and not source.is_folder:
        raise InputError(f"{origin} has no rows below its header.")
    folders = path.relative_to(source.root).parts[:-1]
    for key, _, value in (folder.partition("=") for folder in folders if "=" in folder):
        if key not in columns and not split_of_folder(f"{key}={value}"):
            listed = listed.append_column(key, pa.repeat(value, len(listed)))
    listing = Listing(
        origin,
        listed,
        [f"{table.place(row)}: " for row in range(len(listed))],
        path,
        addresses=addresses,
        padded=padded,
        splits=[source.split_of(path)] * len(listed),
        is_text=table.is_text,
        has_header=table.has_header,
        id_prefix=escaped("".join(f"{folder}/" for folder in folders)),
    )
    return _without_failed_downloads(listing, found)


def _opened(path: Path, source: SourceFiles) -> Table:
    headings = {name for names in source.request.columns.values() for name in names}

    def is_known(cell: str) -> bool:
        return cell in headings or is_listing_heading(cell)

    table = open_table(path, source.request.reading, is_known, source.shown(path))
    first = next(table.batches(), None) if table.is_text else None
    if first is None or not len(first):
        return table
    rows = pa.table(first)
    with_images = [name for name in rows.column_names if names_images(rows[name][1:])]
    top = {name: str(rows[name][0].as_py()) for name in rows.column_names}
    # Among words, only the lack of an image's name shows that a row is the header.
    if not table.has_header and with_images and not any(map(is_image, top.values())):
        headings.update(filter(None, top.values()))
        return open_table(path, source.request.reading, is_known, source.shown(path))
    # A header that is one short passes for R's, whose row names have no heading.
    is_shifted = table.schema.names[0] == "" and is_image(top[""])
    usual = [name for name in top if plain(name) in IMAGE_NAMES]
    if is_shifted and usual and not any(is_image(top[name]) for name in usual):
        raise InputError(
            f"{table.place(0)}, has {len(top)} cells where the header has {len(top) - 1}. "
            "Quote a cell that holds the separator."
        )
    return table


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _embedded(table: Table, column: str, path: Path) -> tuple[pa.Array, list[ImageAddress] | None]:
    """The images' names, and their addresses unless every cell only names a file."""
    names: list[str | None] = []
    has_bytes: list[bool] = []
    for batch in table.batches([column]):
        cells = batch.column(0)
        fields = {"bytes": cells}
        if pa.types.is_struct(cells.type):
            fields = dict(zip(cells.type.names, cells.flatten(), strict=True))
        has_bytes += fields["bytes"].is_valid().to_pylist()
        names += fields["path"].to_pylist() if "path" in fields else [None] * len(cells)
    if any(names) and not any(has_bytes):
        return pa.array(names, pa.string()), None
    file = path.absolute()
    addresses: list[ImageAddress] = [
        InTable(str(file), column, row) if is_inside or not name else str(file.parent / name)
        for row, (name, is_inside) in enumerate(zip(names, has_bytes, strict=True))
    ]
    return pa.array(names, pa.string()), addresses


def _class_names(table: Table, columns: dict[str, pa.Array]) -> dict[str, pa.Array]:
    """Hugging Face stores a class as a number, with -1 for none, and the names in the schema."""
    about = json.loads((table.schema.metadata or {}).get(b"huggingface", b"{}"))
    found = {}
    for name, feature in about.get("info", {}).get("features", {}).items():
        is_class = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
        if is_class and name in columns and pa.types.is_integer(columns[name].type):
            numbers = pc.if_else(pc.less(columns[name], 0), None, columns[name])
            found[name] = pa.array(feature["names"]).take(numbers)
    return found


def _without_failed_downloads(listing: Listing, found: ItemPlan) -> Listing:
    if not listing.addresses or not set(listing.table.column_names) >= LOG_COLUMNS:
        return listing
    statuses = listing.table["status"].to_pylist()
    rows = [row for row, status in enumerate(statuses) if status == SUCCESS]
    found.failed_downloads += len(listing) - len(rows)
    return listing.take(rows)
