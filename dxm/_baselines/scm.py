"""Semantic correlation matching."""

from typing import ClassVar

from dxm._baselines.cca import CCA
from dxm._baselines.sm import SM
from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.moments import Projection
from dxm._store.store import Folder


class SCM(SM):
    """Semantic correlation matching (Rasiwasia et al.): CCA, then semantic matching.

    Parameters
    ----------
    n_components
        Of the CCA. By default up to 64.
    cca_ridge
        ``CCA``'s ridge.
    ridge
        ``SM``'s ridge.
    distance
        As in ``SRSM``.
    pair_weight
        As in ``SRSM``.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "scm"
    _fewest_modalities = 2
    grid: ClassVar = {"cca_ridge": [0.1, 1.0, 3.0], "ridge": [0.3, 3.0, 30.0]}
    _rules: ClassVar = SM._rules | {
        "n_components": rules.COUNT | rules.NONE,
        "cca_ridge": rules.NON_NEGATIVE,
    }

    def __init__(
        self,
        *,
        n_components: int | None = None,
        cca_ridge: float = 3.0,
        ridge: float | dict[str, float] = 3.0,
        distance: str = "nc",
        pair_weight: float | str = 0.0,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.cca_ridge = cca_ridge
        self.ridge = ridge
        self.distance = distance
        self.pair_weight = pair_weight
        self.preprocess = preprocess
        self.random_state = random_state

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + moments.memory(data)

    def _inputs(self, data: TrainingSet, workspace: Folder) -> dict[str, Projection]:
        cca = CCA(
            n_components=self.n_components,
            ridge=self.cca_ridge,
            power=0.0,
            preprocess=self.preprocess,
            random_state=self._seed_,
        )
        cca._fit_in(data, workspace)
        self._notes_ += cca._notes_
        return cca._projections_
