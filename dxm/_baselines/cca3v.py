"""Three-view CCA."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Subspace
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.moments import LABELS, Moments
from dxm._solvers.multiview import with_ridge


class CCA3V(Subspace):
    """Three-view CCA (Gong et al.): CCA with the labels as one more view.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default up to 64.
    ridge
        Added to each constraint, as a multiple of its mean eigenvalue. May differ by modality.
    power
        Each component is weighted by its eigenvalue to this power; 0 is unweighted.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "cca3v"
    grid: ClassVar = {"ridge": [0.1, 1.0, 3.0], "power": [2.0, 4.0, 6.0]}

    def __init__(
        self,
        *,
        n_components: int | None = None,
        ridge: float | dict[str, float] = 0.1,
        power: float = 4.0,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.ridge = ridge
        self.power = power
        self.preprocess = preprocess
        self.random_state = random_state

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        # The whole covariance against its block diagonal: CCA's directions, with values 1 higher.
        ridge = 1e-4 if name == LABELS else self._setting("ridge", name)
        own = with_ridge(known.among({name: basis}), ridge)
        return own, own

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + moments.memory_for_classes(data)

    def _views(self) -> list[str]:
        return [*self.modalities_, LABELS]
