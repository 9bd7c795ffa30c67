"""Semantic matching, on the features or on their canonical components."""

from typing import ClassVar

import numpy as np

from dxm._baselines.base import Linear
from dxm._baselines.subspaces import CCA
from dxm._data import parameters as rules
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._estimator.hooks import Embedding
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.base import parameter, with_parameters
from dxm._methods.moments import Projection
from dxm._methods.scaling import PREPROCESS
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import map_tasks
from dxm._solvers.logistic import fit_logistic, probabilities
from dxm._solvers.sigmoids import fit_sigmoids
from dxm._srsm.by_class import DISTANCE, PAIR_WEIGHT, ByClass
from dxm._store.store import Folder

FIT_VALUES = 1 << 26  # a larger training set is sampled down to this


@with_parameters
class SM(Linear, ByClass):
    """Semantic matching (Rasiwasia et al.): class probabilities from logistic regression.

    With several labels a row, each class has a sigmoid of its own.

    Parameters
    ----------
    ridge
        The summed log loss gets ½·ridge·‖weights‖², so this is 1/C. May differ by modality.
    distance
        As in ``SRSM``.
    pair_weight
        As in ``SRSM``.
    preprocess
        As in ``SliM2``. Features are always centred.
    random_state
        Seeds any sample of the training rows.
    """

    _name = "sm"
    grid: ClassVar = {"ridge": [0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0]}

    ridge: float | dict[str, float] = parameter(0.1, rules.per_modality(rules.POSITIVE))
    distance: str = parameter("nc", DISTANCE)
    pair_weight: float | str = parameter(0.0, PAIR_WEIGHT)
    preprocess: str | dict[str, str] = parameter("auto", PREPROCESS)
    random_state: int | None = parameter(0, rules.SEED)

    def estimate_memory(self, data: TrainingSet) -> int:
        width = max(data.widths.values())
        n_classes = len(data.all_labels.classes)
        sample = min(len(data) * (width + 4 * n_classes), FIT_VALUES)
        optimiser = 64 * width * n_classes
        # It takes no moments, which Linear would count.
        return ByClass.estimate_memory(self, data) + 8 * (3 * sample + optimiser)

    def _inputs(self, data: TrainingSet, workspace: Folder) -> dict[str, Projection]:
        """What each classifier sees of a row."""
        scalings = self._fit_scalings(data)
        return {m: Projection(s, np.zeros_like(s.mean)) for m, s in scalings.items()}

    def _fit_classes(self, data: TrainingSet, workspace: Folder) -> None:
        inputs = self._inputs(data, workspace)
        self._multilabel_ = data.labels.multilabel
        tasks = []
        for m, view in inputs.items():
            row_values = view.width + 4 * len(self.classes_)
            sample = data.having(m).sample(FIT_VALUES // row_values, self._seed_)
            ridge = self._setting("ridge", m)
            tasks.append((view, ridge, self._multilabel_, sample.labels, *sample.slices(m)))
        fitted = dict(zip(inputs, map_tasks("classifier", _classify, tasks), strict=True))
        self._projections_ = {m: inputs[m].then(weights) for m, (weights, _) in fitted.items()}
        self._biases_ = {m: biases for m, (_, biases) in fitted.items()}

    def _evidence(self, rows: Matrix, modality: str) -> Embedding:
        return Embedding(self._projections_[modality](rows) + self._biases_[modality])

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        logits = self._evidence(rows, modality).vectors
        return Embedding(probabilities(logits, self._multilabel_))


def _classify(
    view: Projection, ridge: float, multilabel: bool, labels: Labels, *slices: Slice
) -> tuple[np.ndarray, np.ndarray]:
    rows = np.vstack([view(part.read()) for part in slices])
    marks = labels.matrix.toarray().astype(float)
    if multilabel:
        return fit_sigmoids(rows, marks, ridge)
    return fit_logistic(rows, marks, ridge, multilabel=False)


@with_parameters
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

    n_components: int | None = parameter(None, rules.COUNT | rules.NONE)
    cca_ridge: float = parameter(3.0, rules.NON_NEGATIVE)
    ridge: float | dict[str, float] = parameter(3.0, rules.per_modality(rules.POSITIVE))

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
