"""Regression on the labels with an l2,1 penalty, by reweighted least squares."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy import linalg

from dxm._baselines.base import Blocks, Linear
from dxm._data import parameters as rules
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.training_set import TrainingSet
from dxm._methods.moments import LABELS, Moments
from dxm._methods.scaling import PREPROCESS
from dxm._srsm.by_class import ByClass
from dxm._store.store import Folder

#: What ties one modality's projection to the current ones: terms for its system's two sides.
Coupling = Callable[[str, Blocks], tuple[np.ndarray, np.ndarray | float]]
SHORTEST_ROW = 1e-7  # squared; a feature that was dropped can come back


class FeatureSelection(Linear, ByClass):
    _needs_complete_rows = True
    _rules: ClassVar[dict[str, rules.Rule]] = ByClass._rules | {
        "sparsity": rules.POSITIVE,
        "max_iter": rules.COUNT,
        "distance": rules.one_of("nc", "cc", "dot", "l1", "l2"),
        "preprocess": PREPROCESS,
    }

    sparsity: float
    max_iter: int

    def _coupling(self, known: Moments, data: TrainingSet) -> Coupling:
        raise NotImplementedError

    def _fit_classes(self, data: TrainingSet, workspace: Folder) -> None:
        known = self._moments(data, keep_features=True)
        coupling = self._coupling(known, data)
        maps = {m: self._solve(known, m, np.ones(len(known[m, m]))) for m in self.modalities_}
        for _ in range(self.max_iter):
            for m in self.modalities_:
                lengths = np.sqrt((maps[m] ** 2).sum(axis=1) + SHORTEST_ROW)
                left, right = coupling(m, maps)
                maps[m] = self._solve(known, m, 1 / (2 * lengths), left, right)
        self._projections_ = {m: known.views[m].then(matrix) for m, matrix in maps.items()}

    def _solve(
        self,
        known: Moments,
        m: str,
        weights: np.ndarray,
        left: np.ndarray | float = 0.0,
        right: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Regress the labels on one modality, with a ridge of its own weight for each feature."""
        system = known.count * known[m, m] + left + np.diag(self.sparsity * weights)
        targets = known.count * known[m, LABELS] + right
        return linalg.lu_solve(linalg.lu_factor(system), targets)

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        return Embedding(self._projections_[modality](rows))
