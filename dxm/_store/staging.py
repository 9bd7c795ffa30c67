"""The unfinished edition that is to replace a store, and the handover when it is complete.

A draft's manifest lies in ``.next``. Its pages and tables wait in its edition until the store's own
manifest names that, so the old ones stay as long as the old arrays do.
"""

from typing import Any, NamedTuple

from dxm._store.arrays import StoredArray
from dxm._store.at_once import at_once
from dxm._store.documents import read_document, write_document
from dxm._store.files import DamagedError, Files
from dxm._store.manifests import Manifest
from dxm._store.store import Folder, Store, store_of
from dxm._store.trees import arrays_in

FOLDER = ".next"
HANDOVER = "handover"
DAMAGED = "damaged"
VERIFIED_AT_ONCE = 4  # arrays, and chunks of each


class Draft(NamedTuple):
    store: Store[Manifest]
    #: The digest of the manifest that the store had when the draft was last written.
    replaces: str


def read_draft(files: Files) -> Draft | None:
    try:
        document = read_document(files, FOLDER)
        return document and Draft(store_of(files, document["manifest"]), document["replaces"])
    except DamagedError:  # such a draft is begun again
        return None


def write_draft(files: Files, manifest: dict[str, Any], replaces: str) -> None:
    write_document(files, FOLDER, {"manifest": manifest, "replaces": replaces})


def mark_damaged(edition: Folder) -> None:
    edition.files.write(f"{edition.path}/{DAMAGED}", b"")


def is_sound(store: Store[Manifest]) -> bool:
    """Whether what an unfinished store has so far can be built on."""
    if DAMAGED in store.files.children(store.folder.path):
        return False
    try:
        verify(store.manifest)
    except DamagedError:
        return False
    return True


def verify(manifest: Manifest) -> int:
    """Read every chunk that must be there, and count them."""
    filling: set[StoredArray] = set()
    if not manifest.complete:
        filling = {array for arrays in manifest.filled_arrays().values() for array in arrays}

    def count_chunks(array: StoredArray) -> int:
        chunks = sorted(array.written()) if array in filling else range(array.n_chunks)

        def check(chunk: int) -> None:
            array.read(chunk * array.chunk_rows, (chunk + 1) * array.chunk_rows)

        at_once(check, chunks, VERIFIED_AT_ONCE)
        return len(chunks)

    return sum(at_once(count_chunks, arrays_in(manifest), VERIFIED_AT_ONCE))


def hold_file(edition: Folder, name: str, content: bytes) -> None:
    """Keep a file that is to lie beside the edition."""
    edition.files.write(f"{edition.path}/{HANDOVER}/files/{name}", content)


def hold_removals(edition: Folder, names: list[str]) -> None:
    """Note the files of the old edition that the new one has no successor for."""
    write_document(edition.files, f"{edition.path}/{HANDOVER}", names)


def commit_files(edition: Folder) -> None:
    """Put the held files in place. If this is cut short, the next writer does it again."""
    files, held = edition.files, edition / HANDOVER
    if HANDOVER not in files.children(edition.path):
        return

    def put_in_place(name: str) -> None:
        content = files.read(f"{held.path}/files/{name}")
        if content is not None:
            files.write(name, content)

    at_once(put_in_place, files.keys(f"{held.path}/files"))
    at_once(files.delete, read_document(files, held.path) or [])
    held.delete()
