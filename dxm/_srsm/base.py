"""What both forms of SRSM share: their atoms are training rows, so those explain a hit."""

from typing import Any

import numpy as np

from dxm._estimator.matches import Match, Reasons, Side
from dxm._estimator.training_set import TrainingSet
from dxm._methods.by_class import ByClass
from dxm._methods.reasons import SHOWN
from dxm._solvers.lasso.batch import BATCH_ROWS, BATCH_VALUES
from dxm._solvers.lasso.screening import TILE
from dxm._solvers.lasso.working_set import LARGE_ROOT
from dxm._srsm.labelled_atoms import LabelledAtoms
from dxm._store.store import Folder


def solver_memory(n_rows: int, width: int) -> int:
    """Bytes for coding a batch, which is made dense, and for its products with the atoms."""
    n_rows = min(n_rows, BATCH_ROWS, max(BATCH_VALUES // width, 1))
    return 8 * (5 * n_rows * width + 3 * TILE) + 4 * n_rows * LARGE_ROOT**2


class OverTrainingRows(ByClass):
    _training_ids_: np.ndarray | None = None

    def _labelled_atoms(self, modality: str) -> LabelledAtoms:
        raise NotImplementedError

    def _begin_fit(self, data: TrainingSet, workspace: Folder) -> None:
        super()._begin_fit(data, workspace)
        self._training_ids_ = None  # those of an earlier fit are outdated

    def _announces_supports(self) -> bool:
        return bool(len(self.classes_))

    def _name_training_rows(self, ids: np.ndarray) -> None:
        if self._announces_supports():
            self._training_ids_ = ids

    def _reasons(self, match: Match) -> Reasons:
        reasons = super()._reasons(match)
        if not self._announces_supports():
            return reasons
        shared = {one["label"] for one in reasons.get("classes", ())}
        items = []
        for name, side in (("query", match.query), ("hit", match.hit)):
            items += [{"side": name} | item for item in self._carrying(side, shared)]
        return reasons | {"training_items": items}

    def _carrying(self, side: Side, shared: set[str]) -> list[dict[str, Any]]:
        """The training items with the largest coefficients: of the shared classes, if any is."""
        dictionary = self._labelled_atoms(side.modality)
        items: list[dict[str, Any]] = [
            self._training_item(dictionary, atom) | {"weight": weight}
            for atom, weight in side.atoms.items()
            if weight > 0
        ]
        of_shared = [item for item in items if shared.intersection(item["labels"])]
        return (of_shared or items)[:SHOWN]

    def _training_item(self, dictionary: LabelledAtoms, atom: int) -> dict[str, Any]:
        ids, shares = self._training_ids_, dictionary.shares
        row = None if dictionary.rows is None else int(dictionary.rows[atom])
        columns = shares.indices[shares.indptr[atom] : shares.indptr[atom + 1]]
        return {
            "id": None if ids is None or row is None else str(ids[row]),
            "row": row,
            "labels": [str(name) for name in self.classes_[columns]],
        }
