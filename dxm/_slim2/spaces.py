"""The feature space in which items are ranked, and the atoms that carry a score in it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dxm._data.parameters import Rule
from dxm._estimator.hooks import Match, Reasons
from dxm._metrics.names import Metric

TARGET = "target"
AUTO = "auto"
SPACE = Rule(f"{TARGET!r}, {AUTO!r} or a modality's name", lambda x: isinstance(x, str))

BY_CLASS = [Metric("map")]
# The first alone is noisy where pairs rank low, and the second is always 1 where they rank high.
BY_PAIR = [Metric("pair_mrr"), Metric("percentage", 0.2)]
SHOWN = 5


def shortened(rows: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Rows with no more columns than there are atoms.

    Inner products are kept wherever one of the two rows is a mixture of the atoms.
    """
    if rows.shape[1] <= len(atoms):
        return rows
    # A QR basis would be arbitrary where atoms depend on each other, and an index must last.
    left, _, right = np.linalg.svd(atoms, full_matrices=False)
    return rows @ (left @ right).T


@dataclass(frozen=True)
class AtomExplainer:
    """An atom adds its coefficient in one side's code, times its product with the other side."""

    dictionaries: dict[str, np.ndarray]
    space: str
    #: By modality, how much each class uses each atom.
    usage: dict[str, np.ndarray]
    classes: np.ndarray

    def __call__(self, match: Match) -> Reasons:
        added = self._contributions(match)
        strongest = sorted(added, key=added.__getitem__, reverse=True)[:SHOWN]
        modality = match.hit.modality if self.space == TARGET else self.space
        return {"atoms": [self._about(a, added[a], modality) for a in strongest if added[a] > 0]}

    @cached_property
    def _atoms(self) -> np.ndarray:
        """In the coordinates of the vectors."""
        atoms = self.dictionaries[self.space]
        return shortened(atoms, atoms)

    def _contributions(self, match: Match) -> dict[int, float]:
        """Two rows of the modality that they are ranked in have no code, and so no atoms."""
        query, hit = match.query, match.hit
        if self.space != TARGET:
            coded, other = (query, hit) if query.atoms else (hit, query)
            products = (self._atoms @ other.vector).tolist()
            return {atom: weight * products[atom] for atom, weight in coded.atoms.items()}
        if query.modality == hit.modality:
            return {}
        return dict(enumerate((query.vector * hit.vector).tolist()))

    def _about(self, atom: int, contribution: float, modality: str) -> dict[str, Any]:
        labels = []
        if modality in self.usage:
            labels.append(str(self.classes[self.usage[modality][:, atom].argmax()]))
        return {"atom": atom, "contribution": contribution, "labels": labels}
