"""From a SOURCE to raw rows: the first layout that matches makes a plan, which is checked."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from dxm._data import metadata
from dxm._data.input_rows import InputRows
from dxm._data.labels import Labels, join
from dxm._errors import InputError, warn
from dxm._io.formats.archives import is_archive, unpacked
from dxm._io.label_values import check_class_count, labels_from_text
from dxm._io.layouts.raw import account, image_folders, tables
from dxm._io.layouts.raw.captions import coco_plan, flickr_plan, karpathy_plan
from dxm._io.layouts.raw.image_search import ImageSearch
from dxm._io.layouts.raw.plan import ItemPlan, SourceFiles
from dxm._io.layouts.raw.roles import assign_roles
from dxm._io.layouts.raw.rows import Pair, PairedListing, part_of
from dxm._io.layouts.raw.shards import img2dataset_plan, is_shard, shards_plan
from dxm._io.layouts.raw.walking import files_below
from dxm._io.request import Request
from dxm._io.variable import require_path
from dxm._store.files import url_of

#: The most particular first. Karpathy's file often lies in COCO's folder, and overrules its split.
LAYOUTS = (karpathy_plan, coco_plan, flickr_plan, img2dataset_plan, shards_plan)


def read_raw(request: Request) -> tuple[InputRows, ItemPlan]:
    """Rows with ``items`` in place of features, and how they were read.

    An archive stays unpacked until the request's resources are closed.
    """
    source = _source(request)
    plan = _plan(source)
    search = ImageSearch(source)
    parts = [
        part_of(assign_roles(listing, request.columns, search), source, plan, search)
        for listing in plan.listings
        if len(listing)
    ]
    plan.ambiguities += search.ambiguities
    with request.offering_commands():
        account.check_plan(plan, parts, source)

    pairs = [pair for part in parts for pair in part.pairs]
    has_own_ids = all(part.roles.of("id") for part in parts)
    ids = _own_ids(pairs) if has_own_ids else _numbered([pair.name for pair in pairs])
    if not any(listing.roles for listing in plan.listings):
        account.warn_of_far_images(search.folders, source)
    if request.for_search and (others := _unlisted_images(plan, pairs, source, search)):
        parts.append(others)
        pairs += others.pairs
        ids += [pair.name for pair in others.pairs]
    plan.left_out = account.left_out(plan, pairs, source)
    plan.taken = account.taken(plan, parts, source, search.folders)
    plan.dropped += plan.failed_downloads
    plan.has_own_ids = has_own_ids
    plan.source = url_of(source.path)
    plan.is_unpacked = source.is_unpacked
    plan.is_self_contained = _is_self_contained(source, pairs)
    return _rows(parts, ids, source), plan


def _rows(parts: list[PairedListing], ids: list[str], source: SourceFiles) -> InputRows:
    pairs = [pair for part in parts for pair in part.pairs]
    rows = InputRows({}, _labels(pairs, source.path), ids, places=[pair.place for pair in pairs])
    rows.metadata = metadata.join([p.metadata for p in parts], [len(p.pairs) for p in parts])
    if parts[0].roles.of("image"):
        rows.items["image"] = np.array([pair.image or "" for pair in pairs], object)
    if parts[0].roles.of("text"):
        rows.items["text"] = np.array([pair.text or "" for pair in pairs], object)
        rows.absent["text"] = np.array([pair.text is None for pair in pairs])
    if any(pair.split for pair in pairs):
        rows.splits = [pair.split or "" for pair in pairs]
    if any(pair.group for pair in pairs):
        rows.groups = [pair.group or "" for pair in pairs]
    return rows


def _is_self_contained(source: SourceFiles, pairs: list[Pair]) -> bool:
    named = {os.path.abspath(pair.image) for pair in pairs if isinstance(pair.image, str)}
    return source.is_folder and named <= set(map(os.path.abspath, source.files))


def _source(request: Request) -> SourceFiles:
    path = request.source
    assert path is not None
    require_path(path)
    is_packed = is_archive(path) and not path.is_dir()
    if path.is_dir():
        root = Path(os.path.abspath(path)) if ".." in path.parts else path
    elif is_packed and not is_shard(path):
        root = unpacked(path, request.reading)
    else:
        return SourceFiles(request, path, path.parent, [path], is_folder=False)
    passed_over: list[Path] = []
    files = files_below(root, passed_over=passed_over)
    return SourceFiles(request, path, root, files, True, is_packed, passed_over)


def _plan(source: SourceFiles) -> ItemPlan:
    for layout in LAYOUTS:
        if plan := layout(source):
            return plan
    listed = tables.plan(source)
    if listed.listings:
        return listed
    plan = image_folders.plan(source)
    if plan is None:
        for note in listed.notes:
            warn(note)
        account.warn_of_unreadable(source.files, source)
        raise InputError(
            f"{source.path} is neither a data set nor a folder of images, tables or "
            "shards that dxm knows. If a table in it lists the pairs, name that file."
        )
    plan.strays = listed.strays
    plan.notes += listed.notes
    return plan


def _unlisted_images(
    plan: ItemPlan, pairs: list[Pair], source: SourceFiles, search: ImageSearch
) -> PairedListing | None:
    """A folder's new photographs are to be searched, though its table doesn't have them yet."""
    rest = replace(source, files=account.unread_files(plan, pairs, source))
    others = image_folders.plan(rest, by_class=False)
    if others is None or not pairs[0].image:
        return None
    plan.used |= others.used
    roles = assign_roles(others.listings[0], {"id": [], "label": []}, search)
    return part_of(roles, replace(rest, files=[]), plan, search)


def _labels(pairs: list[Pair], place: Path) -> Labels:
    """A cell of text may hold several labels, but the names in a list are whole."""
    in_lists = np.array([isinstance(pair.label, list) for pair in pairs])
    cells = [pair.label for pair in pairs if isinstance(pair.label, str)]
    written = labels_from_text(cells, place)
    if not in_lists.any():
        return written
    listed = Labels.from_sets([set(pair.label) for pair in pairs if isinstance(pair.label, list)])
    check_class_count(len({*written.classes, *listed.classes}), place)
    order = np.argsort(in_lists, kind="stable")
    return join([written, listed])[np.argsort(order)]


def _own_ids(pairs: list[Pair]) -> list[str]:
    """The rows of one image may share an id, and are then numbered."""
    firsts: dict[str | None, Pair] = {}
    names = [pair.id or "" for pair in pairs]
    # A collection in several files may count from 0 in each split.
    if len({(pair.split, pair.id) for pair in pairs}) > len(set(names)) and _in_parts(pairs):
        names = [pair.id and f"{pair.split}/{pair.id}" for pair in pairs if pair.id is not None]
    for pair, name in zip(pairs, names, strict=True):
        first = firsts.setdefault(name, pair)
        is_same = first is pair or not pair.is_first or (pair.image and pair.image == first.image)
        if not name or not is_same:
            raise InputError(
                f"{pair.place}the id {pair.id!r} is empty or was used before. Give each row its "
                "own, or say --column id=none."
            )
    return _numbered(names)


def _in_parts(pairs: list[Pair]) -> bool:
    return all(pair.split for pair in pairs) and len({pair.origin for pair in pairs}) > 1


def _numbered(names: list[str]) -> list[str]:
    """An image with several captions is a.jpg, a.jpg#2, …."""
    seen: Counter[str] = Counter()
    ids = []
    for name in names:
        seen[name] += 1
        ids.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return ids
