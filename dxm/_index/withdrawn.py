"""What an index's model still knows of rows that have left, and no search may show."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dxm._estimator.training_ids import read_training_ids
from dxm._store.manifests import IndexManifest
from dxm._store.row_table import concat


@dataclass(frozen=True)
class Withdrawn:
    #: True for each training row that has left the index.
    training_rows: np.ndarray
    #: The classes whose last row has.
    classes: set[str]

    @classmethod
    def of(cls, manifest: IndexManifest) -> "Withdrawn":
        assert manifest.model is not None
        ids = read_training_ids(manifest.model)
        gone = ids == ""
        if manifest.has_unrecorded_removals:
            held = set(concat(manifest.segments).ids.read())
            gone = np.array([name not in held for name in ids], bool)
        return cls(gone, set(manifest.classes) - set(manifest.shown_classes))

    def hide(self, reasons: dict[str, Any]) -> dict[str, Any]:
        """A hit's reasons, without any that would name what was withdrawn."""
        shown = dict(reasons)
        if "classes" in shown:
            shown["classes"] = [one for one in shown["classes"] if one["label"] not in self.classes]
        if "training_items" in shown:
            items = shown["training_items"]
            shown["training_items"] = [self._relabelled(one) for one in items if self._stays(one)]
        if "atoms" in shown:
            shown["atoms"] = [self._relabelled(atom) for atom in shown["atoms"]]
        return shown

    def _stays(self, item: dict[str, Any]) -> bool:
        return item["id"] is None or not self.training_rows[item["row"]]

    def _relabelled(self, reason: dict[str, Any]) -> dict[str, Any]:
        return reason | {"labels": [name for name in reason["labels"] if name not in self.classes]}
