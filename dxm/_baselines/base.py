"""What the rivals share: they are linear, and are fitted on moments summed over blocks."""

import numpy as np

from dxm._data import parameters as rules
from dxm._estimator.training_set import TrainingSet
from dxm._methods import moments
from dxm._methods.base import BuiltIn
from dxm._methods.moments import Moments, Projection
from dxm._methods.scaling import in_words

#: For vectors with negative entries, which have no Kullback-Leibler divergence.
SIGNED_DISTANCE = rules.one_of("nc", "cc", "dot", "l1", "l2")
Blocks = dict[str, np.ndarray]


class Linear(BuiltIn):
    _projections_: dict[str, Projection]

    def estimate_memory(self, data: TrainingSet) -> int:
        return super().estimate_memory(data) + moments.memory(data)

    def _preprocessing(self) -> str:
        return in_words({m: view.scaling for m, view in self._projections_.items()})

    def _note_shortage(self, asked: int | None, available: int) -> None:
        if asked and asked > available:
            self._note(f"{asked} components were asked for, but the data has only {available}.")

    def _moments(self, data: TrainingSet, *, keep_features: bool = False) -> Moments:
        scalings = self._fit_scalings(data)
        return moments.fit_moments(data, scalings, self._seed_, keep_features=keep_features)


def by_direction(
    views: dict[str, Projection], maps: dict[tuple[str, str], Blocks]
) -> dict[str, Projection]:
    """From each direction's two maps, a projection for each modality.

    It has columns for each role: as the item for each source, then as the query for each target.
    """
    projections = {}
    for m, view in views.items():
        as_item = [both[m] for (_, target), both in maps.items() if target == m]
        as_query = [both[m] for (source, _), both in maps.items() if source == m]
        projections[m] = view.then(np.hstack(as_item + as_query))
    return projections
