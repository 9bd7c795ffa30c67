"""Methods that describe a row by a score for each class."""

from typing import Any, ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import Matrix, in_layout, unit_rows
from dxm._methods.shared import moments, pair_score
from dxm._methods.shared.base import BuiltIn
from dxm._methods.shared.distances import DISTANCES
from dxm._methods.shared.scaling import fit_scalings
from dxm._models.encoding import Embedding
from dxm._models.gallery import Scorer
from dxm._models.training_set import TrainingSet, read_by_modality
from dxm._models.traits import nearest_built_in
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import run_task
from dxm._store.store import Folder
from dxm._store.trees import forget
from dxm._types import RowsLike


class ByClass(BuiltIn):
    """Modalities meet in the space of classes. ``pair_weight`` mixes in a score for the pair."""

    _fewest_modalities: ClassVar[int] = 1
    _rules: ClassVar[dict[str, rules.Rule]] = {
        "distance": rules.one_of(*DISTANCES),
        "pair_weight": rules.FRACTION | rules.one_of("auto"),
    }

    distance: str
    pair_weight: float | str

    def _fit_classes(self, data: TrainingSet, workspace: Folder) -> None:
        raise NotImplementedError

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        raise NotImplementedError

    def predict(self, rows: RowsLike, modality: str) -> np.ndarray:
        """Each row's best class; of equally good ones, the first in ``classes_``."""
        scores = self.transform(rows, modality)[:, : len(self.classes_)]
        return self.classes_[scores.argmax(axis=1)]

    def _pairing_memory(self, data: TrainingSet) -> int:
        return moments.memory(data) if self.pair_weight else 0

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        self._fit_classes(data, workspace)
        self._set_pairing(None)
        if self.pair_weight and len(self.modalities_) > 1:
            sample = data.held_out(pair_score.HELD_OUT_ROWS, self._seed_)
            scalings = fit_scalings(data, self._profiles_, lambda _: "auto")
            held_out = self._cross_fitted(data, sample, workspace / "scratch")
            known = moments.fit_moments(data, scalings, self._seed_)
            self._fit_pairing(known, sample, held_out)

    def _fit_pairing(
        self, known: moments.Moments, sample: TrainingSet, held_out: dict[str, np.ndarray]
    ) -> None:
        pairing = run_task(
            "pair-weight",
            pair_score.fit_pairing,
            self.pair_weight,
            pair_score.Reduced.of(known),
            DISTANCES[self.distance],
            held_out,
            sample.labels,
            sample.groups,
            *sample.slices(),
        )
        self._set_pairing(pairing)

    def _set_pairing(self, pairing: pair_score.Pairing | None) -> None:
        self._pairing_ = pairing
        self.pair_weight_ = pairing.weight if pairing else 0.0

    def _cross_fitted(
        self, data: TrainingSet, sample: TrainingSet, folder: Folder
    ) -> dict[str, np.ndarray]:
        """The sample's class scores, from fits that leave it out: at once if it is a small part."""
        small = len(sample) * pair_score.FOLDS <= len(data)
        folds = [np.arange(len(sample))] if small else pair_score.folds_of(sample.groups)
        scores = {m: np.empty((len(sample), len(self.classes_))) for m in self.modalities_}
        method = nearest_built_in(type(self))
        params = self._own_params() | {"pair_weight": 0}
        for number, fold in enumerate(folds):
            held = sample.only(fold)
            other = method(**params)
            other._fit_in(data.where(~held.used), folder / f"fold-{number}")
            fold_scores = run_task("held-out", _scores, other, folder.path, *held.slices())
            for m, part in fold_scores.items():
                scores[m][fold] = part
        return scores

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        scores, flags = self._class_scores(rows, modality)
        if self._pairing_:
            points = unit_rows(self._pairing_.projections[modality](rows))
            scores = np.hstack([scores, points])
        return Embedding(scores, flags)

    def make_scorer(self, gallery: np.ndarray, source: str, target: str) -> Scorer:
        n = len(self.classes_)
        by_class = DISTANCES[self.distance](gallery[:, :n])
        if not self._pairing_:
            return by_class
        mixed = self._pairing_.scorer(by_class, gallery[:, n:], source, target)
        return lambda queries: mixed(queries[:, :n], queries[:, n:])

    def describe_fit(self) -> dict[str, Any]:
        return super().describe_fit() | {"pair_weight": self.pair_weight_}


def _scores(model: ByClass, folder: str, *slices: Slice) -> dict[str, np.ndarray]:
    scores = {}
    for m, raw in read_by_modality(*slices).items():
        rows = in_layout(raw, model._profiles_[m].sparse)
        scores[m] = model._class_scores(rows, m).vectors
    forget(folder)
    return scores
