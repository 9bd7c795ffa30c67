"""LCFS and JFSSL: regression on the labels with an l2,1 penalty, by reweighted least squares."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
from scipy import linalg

from dxm._baselines import graphs
from dxm._baselines.base import SIGNED_DISTANCE, Blocks, Linear
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods import moments
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import LABELS, Moments, Projection
from dxm._methods.scaling import PREPROCESS
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import run_task
from dxm._srsm.by_class import PAIR_WEIGHT, ByClass
from dxm._store.store import Folder

#: What ties one modality's projection to the current ones: terms for its system's two sides.
Coupling = Callable[[str, Blocks], tuple[np.ndarray, np.ndarray | float]]
SHORTEST_ROW = 1e-7  # squared; a feature that was dropped can come back
SMOOTHING = 1e-7  # keeps the root of a singular matrix invertible


@with_parameters
class FeatureSelection(Linear, ByClass):
    _needs_complete_rows = True

    sparsity: float = parameter(1.0, rules.POSITIVE)
    max_iter: int = parameter(5, rules.COUNT)
    distance: str = parameter("nc", SIGNED_DISTANCE)
    pair_weight: float | str = parameter(0.0, PAIR_WEIGHT)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _coupling(self, known: Moments, data: TrainingSet) -> Coupling:
        raise NotImplementedError

    def _fit_classes(self, data: TrainingSet, workspace: Folder) -> None:
        known = self._moments(data, keep_features=True)
        coupling = self._coupling(known, data)
        maps = {m: self._solve(known, m, np.ones(len(known[m, m]))) for m in self.modalities_}
        for _ in range(self.max_iter):
            for m in self.modalities_:
                lengths = np.sqrt((maps[m] ** 2).sum(axis=1) + SHORTEST_ROW)
                left, right = coupling(m, maps)
                maps[m] = self._solve(known, m, 1 / (2 * lengths), left, right)
        self._projections_ = {m: known.views[m].then(matrix) for m, matrix in maps.items()}

    def _solve(
        self,
        known: Moments,
        m: str,
        weights: np.ndarray,
        left: np.ndarray | float = 0.0,
        right: np.ndarray | float = 0.0,
    ) -> np.ndarray:
        """Regress the labels on one modality, with a ridge of its own weight for each feature."""
        system = known.count * known[m, m] + left + np.diag(self.sparsity * weights)
        targets = known.count * known[m, LABELS] + right
        return linalg.lu_solve(linalg.lu_factor(system), targets)

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        return Embedding(self._projections_[modality](rows))


@with_parameters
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

    low_rank: float = parameter(0.01, rules.NON_NEGATIVE)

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


@with_parameters
class JFSSL(FeatureSelection):
    """Joint feature selection and subspace learning (Wang et al.): few features, and a graph.

    Each modality is regressed on the labels, with an l2,1 penalty on its projection. A graph keeps
    together classmates across modalities and neighbours within one; it is built on at most 2,048
    rows, and scaled to a mean degree of 1.

    Parameters
    ----------
    sparsity
        λ₁, on the summed lengths of the rows of each projection.
    smoothness
        λ₂, on the graph term.
    neighbour_weight
        β, the weight of neighbours against classmates.
    neighbours
        How many each row is joined to.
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

    _name = "jfssl"
    grid: ClassVar = {"sparsity": [0.1, 1.0, 3.0], "smoothness": [0.1, 1.0, 10.0]}

    smoothness: float = parameter(1.0, rules.NON_NEGATIVE)
    neighbour_weight: float = parameter(1.0, rules.NON_NEGATIVE)
    neighbours: int = parameter(10, rules.COUNT)

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + graphs.memory(data)

    def _coupling(self, known: Moments, data: TrainingSet) -> Coupling:
        sample = data.sample(graphs.SAMPLE_ROWS, self._seed_)
        arguments = (known.views, self.neighbours, self.neighbour_weight, sample.labels)
        own, means = run_task("graph", _graph_terms, *arguments, *sample.slices())
        weight = self.smoothness * known.count

        def terms(m: str, maps: Blocks) -> tuple[np.ndarray, np.ndarray | float]:
            pull = sum(means[m] @ (means[n].T @ maps[n]) for n in maps if n != m)
            return weight * own[m], weight * pull

        return terms


def _graph_terms(
    views: dict[str, Projection],
    neighbours: int,
    neighbour_weight: float,
    labels: Labels,
    *slices: Slice,
) -> tuple[Blocks, Blocks]:
    """XᵀLX within each modality, and factors M with XᵀWT = MₓMₜᵀ across them, for one row."""
    classmates = graphs.shared_labels(labels)
    marks = labels.matrix.toarray()
    degrees = classmates.sum(axis=1) / classmates.sum()
    own = {}
    means = {}
    for m, raw in read_by_modality(*slices).items():
        rows = views[m](raw)
        distances = graphs.squared_distances(rows)
        edges = graphs.nearest(distances, neighbours)
        bandwidth = 2 * distances[edges].mean() + 1e-12
        heat = np.where(edges, np.exp(-distances / bandwidth), 0.0)
        across_modalities = (len(views) - 1) * (rows.T * degrees) @ rows
        own[m] = across_modalities + neighbour_weight * graphs.scatter(rows, heat)
        means[m] = rows.T @ marks / np.sqrt(classmates.sum())
    return own, means
