"""Making an index's model stop naming the rows that leave, and the classes that leave with them."""

from collections.abc import Iterator, Sequence

import numpy as np

from dxm._estimator.training_ids import read_training_ids, write_training_ids
from dxm._index.mutation.existing_rows import ExistingRows, unnumbered
from dxm._index.withdrawn import Withdrawn
from dxm._io.layouts.raw.plan import is_image
from dxm._store.arrays import write_rows
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.row_table import PICTURE
from dxm._store.segments import HASHES_IN_A_CHUNK, hashes, may_be_among, new_stem
from dxm._store.store import Store


def erase_training_ids(store: Store[IndexManifest], held: ExistingRows, rows: np.ndarray) -> None:
    """Those that may stand for these held rows. That changes no score."""
    manifest = store.manifest
    assert manifest.model is not None
    model = store.folder.tree(manifest.model.path.partition("/")[2])
    known = read_training_ids(model)
    ids = {*held.ids[rows], *held.source_ids[rows]}
    # The same picture is a.jpg in a table and photos/a.jpg in a folder.
    endings = {ending for name in ids for ending in _endings(name)}
    gone = Withdrawn.of(manifest).training_rows.copy()
    for place, name in enumerate(known):
        gone[place] |= (
            unnumbered(name) in endings or name in endings or not ids.isdisjoint(_endings(name))
        )
    # A row may have been trained on under another id. Then only the ids that stay are safe to show.
    others = rows[~np.isin(held.splits[rows], ["test", "val"])]
    if len(known) and not set(held.source_ids[others]) <= set(known):
        gone |= ~may_be_among(manifest.segments, known)
    erased = np.where(gone, "", known)
    if (erased != known).any():
        write_training_ids(model, erased)


def withdraw_names(store: Store[IndexManifest], held: ExistingRows, rows: np.ndarray) -> None:
    """Note the removed pictures that have no digest, so that no later item shows their files."""
    manifest = store.manifest
    names = [name for name in held.ids[rows[held.column(PICTURE)[rows] == ""]] if is_image(name)]
    if names:
        earlier = manifest.withdrawn_names.read() if manifest.withdrawn_names else hashes([])
        path = f"{store.folder.path}/{new_stem('0')}.withdrawn-names"
        manifest.withdrawn_names = write_rows(
            store.files, path, iter([np.union1d(earlier, hashes(names))]), HASHES_IN_A_CHUNK
        )


def _endings(name: str) -> Iterator[str]:
    """a/b/c, b/c and c."""
    while name:
        yield name
        name = name.partition("/")[2]


def withdrawn_classes(
    manifest: IndexManifest, leaving: set[str], segments: Sequence[Segment]
) -> list[int]:
    """The positions of the model's classes that had rows in the index, and have none any more.

    ``leaving`` has the labels of the rows that leave now, and ``segments`` the rows that remain.
    """
    gone = (set(manifest.classes) - set(manifest.shown_classes)) | leaving
    for segment in segments:
        if gone.intersection(map(str, segment.classes)):
            gone -= set(map(str, segment.read_labels().in_use().classes))
    return [place for place, name in enumerate(manifest.classes) if name in gone]
