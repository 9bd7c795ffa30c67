"""The bilinear model."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Subspace
from dxm._estimator.training_set import TrainingSet
from dxm._methods.moments import Moments


class BLM(Subspace):
    """The bilinear model: variance within modalities plus covariance between them.

    With ``coupling=1`` it is the principal components of all modalities side by side.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default up to 16.
    coupling
        α, the weight of the covariance between modalities.
    power
        Each component is weighted by its eigenvalue to this power; 0 is unweighted.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "blm"
    supervised = False
    grid: ClassVar = {"n_components": [8, None, 64], "coupling": [1.0, 10.0, 100.0]}

    def __init__(
        self,
        *,
        n_components: int | None = None,
        coupling: float = 100.0,
        power: float = 0.0,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.coupling = coupling
        self.power = power
        self.preprocess = preprocess
        self.random_state = random_state

    def _default_components(self) -> int:
        return 16

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        return known.among({name: basis}), np.eye(basis.shape[1])
