"""Partial least squares."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Subspace
from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import Moments
from dxm._methods.scaling import PREPROCESS


@with_parameters
class PLS(Subspace):
    """Partial least squares: the directions in which modalities covary most.

    This is the variant without deflation: for two modalities, the SVD of their covariance.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default up to 64.
    power
        Each component is weighted by its eigenvalue to this power; 0 is unweighted.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "pls"
    supervised = False
    grid: ClassVar = {"n_components": [8, 16, None], "power": [0.0, 0.25, 0.5]}

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    power: float = parameter(0.25, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        return None, np.eye(basis.shape[1])
