"""Methods that describe a row by a score for each class."""

from typing import Any, ClassVar

import numpy as np

from dxm._data.matrices import Matrix
from dxm._methods.base import Embedding, Method, Scorer
from dxm._methods.distances import DISTANCES


class ByClass(Method):
    """Modalities meet in the space of classes, so each is fitted on its own."""

    _fewest_modalities: ClassVar[int] = 1

    distance: str

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        raise NotImplementedError

    def predict(self, rows: Any, modality: str) -> np.ndarray:
        """Each row's best class; of equally good ones, the first in ``classes_``."""
        scores = self.transform(rows, modality)[:, : len(self.classes_)]
        return self.classes_[scores.argmax(axis=1)]

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        return self._class_scores(rows, modality)

    def _scorer(self, gallery: np.ndarray, source: str, target: str) -> Scorer:
        return DISTANCES[self.distance](gallery)
