"""Canonical correlation analysis, of the modalities alone or with the labels as a third view."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Subspace
from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import LABELS, Moments
from dxm._methods.scaling import PREPROCESS
from dxm._solvers.multiview import with_ridge


@with_parameters
class CCA(Subspace):
    """Canonical correlation analysis: the directions in which modalities correlate most.

    ``CCA(ridge=0, power=0, preprocess="none")`` is the textbook method. For two modalities
    ``eigenvalues_`` are then the canonical correlations.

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

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"]
    >>> model = dxm.CCA(n_components=8).fit(train.features)  # it needs no labels
    >>> queries = test.features["upper"][:3]
    >>> model.transform(queries, "upper").shape
    (3, 8)
    >>> model.similarity(queries, test.features["lower"][:5], "upper", "lower").shape
    (3, 5)
    """

    _name = "cca"
    supervised = False
    grid: ClassVar = {"ridge": [0.1, 1.0, 3.0], "power": [0.0, 1.0, 2.0]}

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.NON_NEGATIVE))
    power: float = parameter(2.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("standard", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        return None, with_ridge(known.among({name: basis}), self._setting("ridge", name))


@with_parameters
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

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    ridge: float | dict[str, float] = parameter(0.1, rules.per_modality(rules.NON_NEGATIVE))
    power: float = parameter(4.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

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
