"""Common discriminant feature extraction."""

from typing import ClassVar

import numpy as np
from scipy import linalg

from dxm._baselines import graphs
from dxm._baselines.base import Blocks, Linear
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, unit_rows
from dxm._estimator.hooks import Embedding
from dxm._estimator.training_set import TrainingSet
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import LABELS, Moments, Projection, label_shares, side_by_side
from dxm._methods.scaling import PREPROCESS
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import reduce_tasks, run_task
from dxm._solvers.multiview import range_basis, with_ridge
from dxm._store.store import Folder


@with_parameters
class CDFE(Linear):
    """Common discriminant feature extraction (Lin and Tang): classmates close, the others far.

    With e the squared distance between two mapped rows of different modalities, it minimises the
    mean of e within classes, less α times its mean between classes, plus β times the scatter over
    each modality's neighbour graph. Items are ranked by cosine.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default one less than the classes.
    separation
        α, the weight of the pairs from different classes.
    smoothness
        β, the weight of the neighbour graphs, which are built on at most 2,048 rows.
    neighbours
        The rows that each row is joined to.
    ridge
        Added to each covariance before whitening, as a multiple of its mean eigenvalue. May differ
        by modality.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.

    Examples
    --------
    >>> import dxm
    >>> train = digits["train"]
    >>> dxm.CDFE().fit(train.features, train.labels).n_components_
    9
    """

    _name = "cdfe"
    grid: ClassVar = {"separation": [0.5, 1.0, 2.0], "smoothness": [0.0, 0.1, 1.0]}

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    separation: float = parameter(1.0, rules.POSITIVE)
    smoothness: float = parameter(0.0, rules.NON_NEGATIVE)
    neighbours: int = parameter(10, rules.COUNT)
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.NON_NEGATIVE))
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + (graphs.memory(data) if self.smoothness else 0)

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        known = self._moments(data)
        bases = {m: range_basis(known[m, m]) for m in self.modalities_}
        ranks = {m: basis.shape[1] for m, basis in bases.items()}
        total, places = sum(ranks.values()), side_by_side(ranks)
        n_classes = int(np.count_nonzero(known.label_means))
        # Further directions would lie in the widest modality alone.
        usual = min(n_classes - 1, total - max(ranks.values()))
        self._note_shortage(self.n_components, total)
        self.n_components_ = min(self.n_components or usual, total)
        constraints = [
            with_ridge(known.among({m: basis}), self._setting("ridge", m))
            for m, basis in bases.items()
        ]
        self.eigenvalues_, vectors = linalg.eigh(
            self._objective(data, known, bases, places),
            linalg.block_diag(*constraints),
            subset_by_index=[0, self.n_components_ - 1],
        )
        self._projections_ = {m: known.views[m].then(bases[m] @ vectors[places[m]]) for m in bases}

    def _objective(
        self, data: TrainingSet, known: Moments, bases: Blocks, places: dict[str, slice]
    ) -> np.ndarray:
        """The matrix of the quadratic form, for all modalities' maps one above the other.

        Two rows count as classmates by the product of their label shares, so every sum over pairs
        of rows comes apart into sums over rows.
        """
        classmates = known.label_means @ known.label_means  # their share of all pairs
        push = self.separation / (1 - classmates)
        pull = 1 / classmates + push
        shared = (known.views, known.label_means)
        by_class_size = reduce_tasks("cdfe", _by_class_size, data.blocks(), shared=shared)

        with_labels = np.vstack([basis.T @ known[m, LABELS] for m, basis in bases.items()])
        matrix = -pull * with_labels @ with_labels.T
        for m, basis in bases.items():
            in_one_pair = pull * by_class_size[m] / known.count - push * known[m, m]
            own = (len(bases) - 1) * in_one_pair
            if self.smoothness:
                sample = data.sample(graphs.SAMPLE_ROWS, self._seed_)
                arguments = (known.views[m], self.neighbours, *sample.slices(m))
                own += self.smoothness * run_task(f"graph-{m}", _local_scatter, *arguments)
            matrix[places[m], places[m]] = basis.T @ own @ basis
        return matrix

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        return Embedding(unit_rows(self._projections_[modality](rows)))


def _by_class_size(
    views: dict[str, Projection], class_shares: np.ndarray, labels: Labels, *slices: Slice
) -> Blocks:
    """Each modality's products, with a row weighted by the share of rows that are in its class."""
    weights = label_shares(labels) @ class_shares
    weighted = {
        part.name: views[part.name](part.read()) * np.sqrt(weights)[:, None] for part in slices
    }
    return {modality: rows.T @ rows for modality, rows in weighted.items()}


def _local_scatter(view: Projection, neighbours: int, *slices: Slice) -> np.ndarray:
    """Edges are weighted by a heat kernel, whose width is their mean squared length."""
    rows = np.vstack([view(part.read()) for part in slices])
    distances = graphs.squared_distances(rows)
    edges = graphs.nearest(distances, neighbours)
    width = distances[edges].mean() or 1.0
    return graphs.scatter(rows, edges * np.exp(-distances / width))
