"""The rivals that are a generalised eigenproblem: PLS, CCA, CCA-3V, BLM, GMLDA and GMMFA."""

from typing import ClassVar

import numpy as np

from dxm._baselines import graphs
from dxm._baselines.base import Linear
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.terms import Scorer, Term
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import LABELS, Moments, Projection
from dxm._methods.scaling import PREPROCESS
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import run_task
from dxm._solvers.multiview import leading_directions, range_basis, with_ridge
from dxm._srsm.algorithm import DISTANCES
from dxm._store.store import Folder

MOST_COMPONENTS = 64  # unless more are asked for
#: One view's A (None is zero) and B.
Forms = tuple[np.ndarray | None, np.ndarray]


@with_parameters
class Subspace(Linear):
    """Generalised multiview analysis (Sharma, Kumar, Daumé and Jacobs), ranked by cosine.

    Maximise Σₘ wₘᵀAₘwₘ + α·Σₘ Σₙ wₘᵀCₘₙwₙ subject to Σₘ wₘᵀBₘwₘ = 1, where Cₘₙ is the covariance
    of two different modalities. A method is a choice of A and B.
    """

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    power: float = parameter(0.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
        """For the view ``name``, in the coordinates of ``basis``."""
        raise NotImplementedError

    def _views(self) -> list[str]:
        return self.modalities_

    def _default_components(self) -> int:
        return MOST_COMPONENTS

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        known = self._moments(data)
        # Directions without variance are dropped: whitened, rounding noise would look like signal.
        bases = {name: range_basis(known[name, name]) for name in self._views()}
        forms = [self._forms(name, known, basis, data) for name, basis in bases.items()]
        own, constraints = zip(*forms, strict=True)
        cross = getattr(self, "coupling", 1.0) * known.among(bases)
        wanted = self.n_components or self._default_components()
        values, vectors = leading_directions(cross, own, constraints, wanted)
        self._note_shortage(self.n_components, len(values))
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

    power: float = parameter(0.25, rules.NON_NEGATIVE)

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
        return None, np.eye(basis.shape[1])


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

    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.NON_NEGATIVE))
    power: float = parameter(2.0, rules.NON_NEGATIVE)
    preprocess: str | dict[str, str] = parameter("standard", PREPROCESS)

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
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

    ridge: float | dict[str, float] = parameter(0.1, rules.per_modality(rules.NON_NEGATIVE))
    power: float = parameter(4.0, rules.NON_NEGATIVE)

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
        # The whole covariance against its block diagonal: CCA's directions, with values 1 higher.
        ridge = 1e-4 if name == LABELS else self._setting("ridge", name)
        own = with_ridge(known.among({name: basis}), ridge)
        return own, own

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + moments.memory_for_classes(data)

    def _views(self) -> list[str]:
        return [*self.modalities_, LABELS]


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

    coupling: float = parameter(100.0, rules.POSITIVE)

    def _default_components(self) -> int:
        return 16

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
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

    coupling: float = parameter(10.0, rules.POSITIVE)
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.POSITIVE))

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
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

    coupling: float = parameter(10.0, rules.POSITIVE)
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.POSITIVE))
    neighbours: int = parameter(500, rules.COUNT)
    margin_pairs: int = parameter(2200, rules.COUNT)

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + graphs.memory(data)

    def _forms(self, name: str, known: Moments, basis: np.ndarray, data: TrainingSet) -> Forms:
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
