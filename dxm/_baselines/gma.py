"""Generalised multiview analysis: the bilinear model, GMLDA and GMMFA."""

from typing import ClassVar

import numpy as np

from dxm._baselines import graphs
from dxm._baselines.base import Subspace
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._estimator.training_set import TrainingSet
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import LABELS, Moments, Projection
from dxm._methods.scaling import PREPROCESS
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import run_task
from dxm._solvers.multiview import with_ridge


@with_parameters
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

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    coupling: float = parameter(100.0, rules.POSITIVE)
    power: float = parameter(0.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _default_components(self) -> int:
        return 16

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        return known.among({name: basis}), np.eye(basis.shape[1])


@with_parameters
class GMLDA(Subspace):
    """Generalised multiview LDA: far-apart classes and correlated modalities.

    A is the scatter between classes, and B the scatter within them.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default one for each class.
    coupling
        α, the weight of the covariance between modalities.
    ridge
        Added to each constraint, as a multiple of the mean variance. May differ by modality.
    power
        Each component is weighted by its eigenvalue to this power; 0 is unweighted.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "gmlda"
    grid: ClassVar = {"ridge": [0.1, 1.0, 3.0], "coupling": [1.0, 10.0, 100.0]}

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    coupling: float = parameter(10.0, rules.POSITIVE)
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.POSITIVE))
    power: float = parameter(0.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        total = known.among({name: basis})
        means = basis.T @ known[name, LABELS]
        between = means / np.maximum(known.label_means, 1e-300) @ means.T
        return between, with_ridge(total, self._setting("ridge", name)) - between

    def _default_components(self) -> int:
        return len(self.classes_)


@with_parameters
class GMMFA(Subspace):
    """Generalised multiview marginal Fisher analysis: wide margins between classes.

    A is the scatter over the closest pairs that cross a class's boundary, and B the scatter over
    each row's nearest classmates. Both graphs are built on at most 2,048 rows.

    Parameters
    ----------
    n_components
        Dimensions of the shared space. By default one for each class.
    coupling
        α, the weight of the covariance between modalities.
    ridge
        Added to each constraint, as a multiple of the mean variance. May differ by modality.
    neighbours
        k₁, the classmates that each row is joined to.
    margin_pairs
        k₂, the pairs that each class contributes to the margin.
    power
        Each component is weighted by its eigenvalue to this power; 0 is unweighted.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "gmmfa"
    grid: ClassVar = {"ridge": [0.1, 1.0, 3.0], "coupling": [1.0, 10.0, 100.0]}

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    coupling: float = parameter(10.0, rules.POSITIVE)
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.POSITIVE))
    neighbours: int = parameter(500, rules.COUNT)
    margin_pairs: int = parameter(2200, rules.COUNT)
    power: float = parameter(0.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + graphs.memory(data)

    def _blocks(
        self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet
    ) -> tuple[np.ndarray | None, np.ndarray]:
        sample = data.sample(graphs.SAMPLE_ROWS, self._seed_)
        view = known.views[name].then(basis)
        arguments = (view, self.neighbours, self.margin_pairs, sample.labels)
        between, within = run_task(f"graph-{name}", _scatters, *arguments, *sample.slices(name))
        mean_variance = np.trace(known[name, name]) / len(within)
        ridge = self._setting("ridge", name) * mean_variance
        return between, within + ridge * np.eye(len(within))

    def _default_components(self) -> int:
        return len(self.classes_)


def _scatters(
    view: Projection, neighbours: int, margin_pairs: int, labels: Labels, *slices: Slice
) -> tuple[np.ndarray, np.ndarray]:
    rows = np.vstack([view(part.read()) for part in slices])
    distances = graphs.squared_distances(rows)
    classmates = graphs.shared_labels(labels) > 0
    margin = np.zeros(distances.shape, bool)
    for members in labels.matrix.toarray().T:
        first, second = np.nonzero(~classmates[members])
        first = np.flatnonzero(members)[first]
        closest = np.argsort(distances[first, second], kind="stable")[:margin_pairs]
        margin[first[closest], second[closest]] = True
    within = graphs.nearest(np.where(classmates, distances, np.inf), neighbours)
    return graphs.scatter(rows, margin | margin.T), graphs.scatter(rows, within)
