"""Generalised multiview linear discriminant analysis."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Subspace
from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._methods.moments import LABELS, Moments
from dxm._solvers.multiview import with_ridge


class GMLDA(Subspace):
    """Generalised multiview LDA: far-apart classes and correlated modalities.

    A is the scatter between classes, and B the scatter within them.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default one for each class.
    coupling
        α, the weight of the covariance between modalities.
    ridge
        Added to each constraint, as a multiple of the mean variance. May differ by modality.
    power
        Each component is weighted by its eigenvalue to this power; 0 is unweighted.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "gmlda"
    _rules: ClassVar = Subspace._rules | {"ridge": rules.per_modality(rules.POSITIVE)}
    grid: ClassVar = {"ridge": [0.1, 1.0, 3.0], "coupling": [1.0, 10.0, 100.0]}

    def __init__(
        self,
        *,
        n_components: int | None = None,
        coupling: float = 10.0,
        ridge: float | dict[str, float] = 1.0,
        power: float = 0.0,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.coupling = coupling
        self.ridge = ridge
        self.power = power
        self.preprocess = preprocess
        self.random_state = random_state

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        total = known.among({name: basis})
        means = basis.T @ known[name, LABELS]
        between = means / np.maximum(known.label_means, 1e-300) @ means.T
        return between, with_ridge(total, self._setting("ridge", name)) - between

    def _default_components(self) -> int:
        return len(self.classes_)
