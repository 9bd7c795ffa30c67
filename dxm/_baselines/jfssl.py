"""Joint feature selection and subspace learning."""

from typing import ClassVar

import numpy as np

from dxm._baselines import graphs
from dxm._baselines.base import Blocks
from dxm._baselines.feature_selection import Coupling, FeatureSelection
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.moments import Moments, Projection
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import run_task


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
    _rules: ClassVar = FeatureSelection._rules | {
        "smoothness": rules.NON_NEGATIVE,
        "neighbour_weight": rules.NON_NEGATIVE,
        "neighbours": rules.COUNT,
    }

    def __init__(
        self,
        *,
        sparsity: float = 1.0,
        smoothness: float = 1.0,
        neighbour_weight: float = 1.0,
        neighbours: int = 10,
        max_iter: int = 5,
        distance: str = "nc",
        pair_weight: float | str = 0.0,
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.sparsity = sparsity
        self.smoothness = smoothness
        self.neighbour_weight = neighbour_weight
        self.neighbours = neighbours
        self.max_iter = max_iter
        self.distance = distance
        self.pair_weight = pair_weight
        self.preprocess = preprocess
        self.random_state = random_state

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
