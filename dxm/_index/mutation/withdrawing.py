"""Making an index's model stop naming the rows that leave, and the classes that leave with them."""

from collections.abc import Iterator, Sequence

import numpy as np

from dxm._estimator.training_ids import read_training_ids, write_training_ids
from dxm._index.mutation.held import unnumbered
from dxm._index.withdrawn import Withdrawn
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.store import Store


def erase_training_ids(store: Store[IndexManifest], ids: set[str]) -> None:
    """Those that stand for one of these rows. In doubt an id is erased, which changes no score."""
    manifest = store.manifest
    assert manifest.model is not None
    model = store.folder.tree(manifest.model.path.partition("/")[2])
    known = read_training_ids(model)
    # The same picture is a.jpg in a table and photos/a.jpg in a folder.
    endings = {ending for name in ids for ending in _endings(name)}
    gone = [
        unnumbered(name) in endings or name in endings or not ids.isdisjoint(_endings(name))
        for name in known
    ]
    erased = np.where(np.array(gone, bool) | Withdrawn.of(manifest).training_rows, "", known)
    if (erased != known).any():
        write_training_ids(model, erased)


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
