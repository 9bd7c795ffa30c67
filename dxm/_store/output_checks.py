"""Whether a command may write a store at some location."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from dxm._errors import InputError
from dxm._store import lease, staging
from dxm._store.at_once import together
from dxm._store.documents import LaterFormatError
from dxm._store.files import Files, Location
from dxm._store.manifests import Manifest
from dxm._store.plain_files import path_below, refuse_overlap
from dxm._store.store import Store, read_store

EDITION = re.compile(r"edition-[0-9a-f]{12}")
LITTER = {lease.FOLDER, staging.FOLDER, "lost+found"}
ZARR_MARKS = {"zarr.json", ".zgroup", ".zarray"}


def claimable(files: Files, overwrite: bool) -> Store[Manifest] | None:
    """The store that is here, if any. Anything that dxm didn't write is refused."""
    listed, existing = together(files.children, partial(_store_or_fault, files))
    names = set(listed) - LITTER
    editions = {name for name in names if EDITION.fullmatch(name)}
    if isinstance(existing, InputError):
        if editions and overwrite and not isinstance(existing, LaterFormatError):
            return None
        if editions or isinstance(existing, LaterFormatError):
            raise existing
        existing = None
    if existing is None and names - editions and not (editions and overwrite):
        raise InputError(
            f"{files} holds files that are not a dxm store, and dxm won't touch them. "
            "Choose a new or empty folder."
        )
    return existing


def _store_or_fault(files: Files) -> Store[Manifest] | InputError | None:
    try:
        return read_store(files)
    except InputError as error:
        return error


def spare(output: Files, inputs: Iterable[Location | None]) -> None:
    """Refuse a store that is an input, lies inside one, or would replace one that it holds."""
    for source in (Files.at(one) for one in inputs if one is not None):
        if not _hides(source, output):
            refuse_overlap(output.url, [source.url])
        below = path_below(source, output)
        if below is not None and _is_own_part(str(below), output):
            raise InputError(
                f"{source} is an input of this command, and a part of the store {output}. Copy it "
                "elsewhere, or choose another output."
            )


def _hides(source: Files, output: Files) -> bool:
    """A hidden folder is no part of a folder of source files, since dxm never reads it."""
    below = path_below(output, source)
    is_hidden = below is not None and any(name.startswith(".") for name in below.parts[:1])
    return is_hidden and not ZARR_MARKS & set(source.children())


def _is_own_part(key: str, files: Files) -> bool:
    side_files = []
    with suppress(InputError):
        if existing := read_store(files):
            side_files = existing.manifest.files
    return bool(EDITION.match(key)) or key in side_files
