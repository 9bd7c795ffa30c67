"""What the rivals share: they are linear, and are fitted on moments summed over blocks."""

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.terms import Scorer, Term
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.base import BuiltIn
from dxm._methods.moments import Moments, Projection
from dxm._methods.scaling import in_words
from dxm._solvers.multiview import leading_directions, range_basis
from dxm._srsm.algorithm import DISTANCES
from dxm._store.store import Folder

MOST_COMPONENTS = 64  # unless more are asked for
#: For vectors with negative entries, which have no Kullback-Leibler divergence.
SIGNED_DISTANCE = rules.one_of("nc", "cc", "dot", "l1", "l2")
Blocks = dict[str, np.ndarray]


class Linear(BuiltIn):
    _projections_: dict[str, Projection]

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + moments.memory(data)

    def _preprocessing(self) -> str:
        return in_words({m: view.scaling for m, view in self._projections_.items()})

    def _moments(self, data: TrainingSet, *, keep_features: bool = False) -> Moments:
        scalings = self._fit_scalings(data)
        return moments.fit_moments(data, scalings, self._seed_, keep_features=keep_features)


class Subspace(Linear):
    """Generalised multiview analysis (Sharma, Kumar, Daumé and Jacobs), ranked by cosine.

    Maximise Σₘ wₘᵀAₘwₘ + α·Σₘ Σₙ wₘᵀCₘₙwₙ subject to Σₘ wₘᵀBₘwₘ = 1, where Cₘₙ is the covariance
    of two different modalities. A method is a choice of A and B.
    """

    n_components: int | None
    power: float

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        """One view's A (None is zero) and B, in the coordinates of ``basis``."""
        raise NotImplementedError

    def _views(self) -> list[str]:
        return self.modalities_

    def _default_components(self) -> int:
        return MOST_COMPONENTS

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        known = self._moments(data)
        # Directions without variance are dropped: whitened, rounding noise would look like signal.
        bases = {name: range_basis(known[name, name]) for name in self._views()}
        blocks = [self._blocks(name, known, basis, data) for name, basis in bases.items()]
        own, constraints = zip(*blocks, strict=True)
        cross = getattr(self, "coupling", 1.0) * known.among(bases)
        wanted = self.n_components or self._default_components()
        values, vectors = leading_directions(cross, own, constraints, wanted)
        if self.n_components and len(values) < self.n_components:
            self._note(
                f"{self.n_components} components were asked for, but the data has only "
                f"{len(values)}."
            )
        self.n_components_ = len(values)
        self.eigenvalues_ = values
        largest = values[0] or 1.0
        weights = (values / largest) ** self.power
        # The labels may be a last view, which needs no projection.
        self._projections_ = {
            m: known.views[m].then(bases[m] @ part * weights)
            for m, part in zip(self.modalities_, vectors, strict=False)
        }

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        return Embedding(self._projections_[modality](rows))

    def make_scorer(self, gallery: np.ndarray, source: str, target: str) -> Scorer:
        return DISTANCES["nc"](gallery)

    def score_terms(self, source: str, target: str) -> dict[str, Term]:
        return {"pair": DISTANCES["nc"]}
