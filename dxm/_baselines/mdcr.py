"""Modality-dependent cross-media retrieval."""

from dataclasses import replace
from itertools import permutations
from typing import ClassVar

import numpy as np
from scipy import linalg

from dxm._baselines.base import SIGNED_DISTANCE, Blocks, Linear, by_direction
from dxm._data import parameters as rules
from dxm._data.matrices import Matrix
from dxm._errors import InputError
from dxm._estimator.hooks import Embedding
from dxm._estimator.terms import Scorer, Term
from dxm._estimator.training_set import TrainingSet
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import LABELS, Moments
from dxm._methods.scaling import PREPROCESS
from dxm._srsm.algorithm import DISTANCES
from dxm._store.store import Folder


@with_parameters
class MDCR(Linear):
    """Modality-dependent cross-media retrieval (Wei et al.): two projections for each direction.

    For queries X and items T, it minimises λ‖XU − TV‖² + (1 − λ)‖XU − Y‖² + η(‖U‖² + ‖V‖²)
    directly.

    Parameters
    ----------
    pairing
        λ, the weight of the pairs against the labels.
    ridge
        η.
    distance
        ``"nc"`` (cosine), ``"cc"``, ``"dot"``, ``"l1"`` or ``"l2"``.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "mdcr"
    symmetric = False
    grid: ClassVar = {"pairing": [0.1, 0.5, 0.9], "ridge": [0.1, 0.5, 2.5]}

    pairing: float = parameter(0.1, rules.PROPER_FRACTION)
    ridge: float = parameter(0.5, rules.POSITIVE)
    distance: str = parameter("nc", SIGNED_DISTANCE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        known = self._moments(data)
        maps = {ends: self._solve(known, *ends) for ends in permutations(self.modalities_, 2)}
        self._projections_ = by_direction(known.views, maps)

    def _solve(self, known: Moments, source: str, target: str) -> Blocks:
        """U and V for one direction, from one linear system."""
        weight = self.pairing
        system = np.block(
            [
                [known[source, source], -weight * known[source, target]],
                [-weight * known[target, source], weight * known[target, target]],
            ]
        )
        system += self.ridge / known.count * np.eye(len(system))
        with_labels = (1 - weight) * known[source, LABELS]
        right = np.vstack([with_labels, np.zeros_like(known[target, LABELS])])
        both = linalg.cho_solve(linalg.cho_factor(system), right)
        width = len(with_labels)
        return {source: both[:width], target: both[width:]}

    def _part(self, vectors: np.ndarray, own: str, other: str) -> np.ndarray:
        others = [m for m in self.modalities_ if m != own]
        if other not in others:
            raise InputError(f"mdcr ranks across modalities only, not {own} for {own}.")
        return np.hsplit(vectors, len(others))[others.index(other)]

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        as_item, as_query = np.hsplit(self._projections_[modality](rows), 2)
        return Embedding(as_item if target is None else self._part(as_query, modality, target))

    def make_scorer(self, gallery: np.ndarray, source: str, target: str) -> Scorer:
        return self.score_terms(source, target)["pair"](gallery)

    def score_terms(self, source: str, target: str) -> dict[str, Term]:
        distance = DISTANCES[self.distance]

        def items(gallery: np.ndarray) -> np.ndarray:
            return distance.items(self._part(gallery, target, source))

        return {"pair": replace(distance, items=items)}

    def term_within(self, modality: str) -> Term | None:
        return DISTANCES[self.distance]
