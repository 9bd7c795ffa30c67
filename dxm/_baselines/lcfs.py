"""Learning coupled feature spaces."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Blocks
from dxm._baselines.feature_selection import Coupling, FeatureSelection
from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.moments import Moments

SMOOTHING = 1e-7  # keeps the root of a singular matrix invertible


class LCFS(FeatureSelection):
    """Learning coupled feature spaces (Wang et al.): few features, and a low joint rank.

    Each modality is regressed on the labels, with an l2,1 penalty on its projection and a trace
    norm on all projected rows side by side.

    Parameters
    ----------
    sparsity
        λ₁, on the summed lengths of the rows of each projection.
    low_rank
        λ₂, on the trace norm.
    max_iter
        Rounds of reweighting.
    distance
        As in ``SRSM``.
    pair_weight
        As in ``SRSM``.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "lcfs"
    grid: ClassVar = {"sparsity": [0.1, 1.0, 3.0], "low_rank": [0.0, 0.001, 0.01]}
    _rules: ClassVar = FeatureSelection._rules | {"low_rank": rules.NON_NEGATIVE}

    def __init__(
        self,
        *,
        sparsity: float = 1.0,
        low_rank: float = 0.01,
        max_iter: int = 5,
        distance: str = "nc",
        pair_weight: float | str = 0.0,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.sparsity = sparsity
        self.low_rank = low_rank
        self.max_iter = max_iter
        self.distance = distance
        self.pair_weight = pair_weight
        self.preprocess = preprocess
        self.random_state = random_state

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + moments.memory_for_classes(data)

    def _coupling(self, known: Moments, data: TrainingSet) -> Coupling:
        def terms(m: str, maps: Blocks) -> tuple[np.ndarray, np.ndarray | float]:
            # XᵀS⁻¹X for S = (FFᵀ + εI)^½, from the small matrix FᵀF in place of the n × n one.
            squares, vectors = np.linalg.eigh(known.count * known.among(maps))
            roots = np.sqrt(np.maximum(squares, 0) + SMOOTHING)
            floor = np.sqrt(SMOOTHING)
            overlap = known.count * np.hstack([known[m, n] @ maps[n] for n in maps]) @ vectors
            within = overlap / (roots * (roots + floor)) @ overlap.T
            return self.low_rank * (known.count * known[m, m] - within) / floor, 0.0

        return terms
