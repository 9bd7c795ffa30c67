"""Semantic matching: what SRSM shares with the rivals that describe a row by class scores."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import Matrix, in_layout
from dxm._errors import InputError
from dxm._estimator.flags import warn_of
from dxm._estimator.hooks import Embedding, Match, Reasons
from dxm._estimator.parameters import name_of
from dxm._estimator.terms import Scorer, Term
from dxm._estimator.training_set import TrainingSet, map_by_modality, read_by_modality
from dxm._methods import moments
from dxm._methods.base import BuiltIn, resident_memory
from dxm._methods.pairs.folds import FOLDS, QUERIES, folds_of
from dxm._methods.pairs.mixing import ClassSide, Mix, fit_mix
from dxm._methods.pairs.selection import LANDMARKS, PairModel, fit_pair_model
from dxm._methods.pairs.space import Points
from dxm._methods.scaling import fit_scalings
from dxm._runtime.in_task import Task
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import release, run_task, run_together
from dxm._solvers.logistic import fit_multiples, probabilities
from dxm._srsm.algorithm import DISTANCES
from dxm._store.store import Folder
from dxm._store.trees import StoredTree
from dxm._types import RowsLike

HELD_OUT_ROWS = 4096
HELD_OUT_SCORES = 1 << 22  # rows × classes
FEWEST_HELD_OUT_ROWS = 256
HELD_OUT_BLOCK = 256  # so that a small fit needs no compiled solver
MANY_ATOMS = 1 << 19  # they may be streamed, so a pass over them should serve a longer block
LONG_HELD_OUT_BLOCK = 1024
CALIBRATION_ROWS = 1024
TOO_FEW_TO_HOLD_OUT = (
    "Some training rows can't be held out, since the rest would be too few or of one class. The "
    "pair score's share was chosen with class scores that had seen those rows."
)

DISTANCE = rules.one_of(*DISTANCES)
PAIR_WEIGHT = rules.FRACTION | rules.one_of("auto")

SHOWN = 3
FAINT = 0.05  # beside the leading class, one that adds less than this isn't worth naming


class ByClass(BuiltIn):
    """Modalities meet in the space of classes. ``pair_weight`` mixes in a score for the pair."""

    takes_any_rows = True  # also in predict_proba
    _fewest_modalities: ClassVar[int] = 1

    distance: str
    pair_weight: float | str
    _pairing_: Mix | None
    #: By modality: the evidence's factor and shift, and whether a row may have several labels.
    _calibrations_: dict[str, tuple[float, float, bool]] | None

    def _fit_classes(self, data: TrainingSet, workspace: Folder) -> object:
        raise NotImplementedError

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        """What ranks a row by class."""
        raise NotImplementedError

    def _evidence(self, rows: Matrix, modality: str) -> Embedding:
        """Scores that are about linear in the classes' log-probabilities."""
        return self._class_scores(rows, modality)

    def _probabilities(self, rows: Matrix, modality: str) -> Embedding:
        assert self._calibrations_ is not None
        evidence, flags, _ = self._evidence(rows, modality)
        multiple, shift, multilabel = self._calibrations_[modality]
        return Embedding(probabilities(multiple * evidence + shift, multilabel), flags)

    @property
    def _class_columns(self) -> int:
        """How many of a vector's first columns are its class scores."""
        return len(self.classes_)

    def predict(self, rows: RowsLike, modality: str) -> np.ndarray:
        """Each row's best class; of equally good ones, the first in ``classes_``."""
        scores = self.transform(rows, modality)[:, : len(self.classes_)]
        return self.classes_[scores.argmax(axis=1)]

    def predict_proba(self, rows: RowsLike, modality: str) -> np.ndarray:
        """Each row's chance of each of ``classes_``, calibrated on held-out training rows.

        A row's chances add up to 1, unless training rows had several labels.
        """
        if hasattr(self, "modalities_") and not self._is_calibrated():
            name = name_of(type(self))
            raise InputError(f"This {name} was fitted by an earlier dxm. Fit it again.")
        chances, flags, _ = self._in_blocks("_probabilities", rows, modality)
        warn_of(np.asarray(flags), f"{modality} codes")
        return chances

    def _is_calibrated(self) -> bool:
        return self._calibrations_ is not None

    def estimate_memory(self, data: TrainingSet) -> int:
        scores = 8 * min(len(data), CALIBRATION_ROWS) * len(data.all_labels.classes)
        passes = super().estimate_memory(data)
        return 6 * scores + max(passes, resident_memory(data) + self._largest_step(data))

    def _largest_step(self, data: TrainingSet) -> int:
        """Bytes for the largest task that is no pass over the rows."""
        return self._pairing_memory(data)

    def _pairing_memory(self, data: TrainingSet) -> int:
        """The held-out rows, their points in each fold, and the matrices of their closeness."""
        if not self.pair_weight:
            return 0
        n_classes = len(data.all_labels.classes)
        n_held = min(len(data), most_held_out(n_classes))
        n_features = sum(moments.view_widths(data).values())
        of_row = 2 * sum(data.row_values.values()) + 4 * (n_features + n_classes) + 6 * LANDMARKS
        closeness = min(QUERIES, 2 * n_held) * n_held // FOLDS
        return int(8 * (n_held * of_row + 12 * closeness)) + moments.memory(data.with_labels(None))

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        held = self._held_out(data, min(CALIBRATION_ROWS, len(data) // FOLDS))
        self._calibrate(data, held, self._fit_for_calibration(data, held, workspace))
        scratch = workspace / "scratch"
        self._set_pairing(None, {})
        if self._wants_pairing(data):
            sample = self._held_out(data.complete())
            self._fit_pairing(data, sample, self._cross_fitted(data, sample, scratch), scratch)

    def _held_out(self, data: TrainingSet, most: int = HELD_OUT_ROWS) -> TrainingSet:
        return data.held_out(min(most_held_out(len(self.classes_)), most), self._seed_)

    def _fit_for_calibration(
        self, data: TrainingSet, held: TrainingSet, workspace: Folder
    ) -> Points:
        """Fit the class scores. Returns the evidence for ``held`` of a fit without those rows."""
        self._fit_classes(data, workspace)
        folder = workspace / "scratch" / "calibration"
        try:
            other = self._refitted(data.where(~held.used), folder)
        except InputError:  # so few rows that the rest of them can't be fitted on
            self._note("There are too few training rows to calibrate predict_proba.")
            return {}
        evidence = other._held_out_scores("calibrate", "_evidence", held)
        release(folder)
        return evidence

    def _calibrate(self, data: TrainingSet, held: TrainingSet, evidence: Points) -> None:
        """One factor for each modality, so the likeliest class stays the one that scores best."""
        multilabel = data.labels.multilabel
        self._calibrations_ = dict.fromkeys(self.modalities_, (1.0, 0.0, multilabel))
        for m, scores in evidence.items():
            [multiple], shift = fit_multiples([scores], held.having(m).labels.matrix, multilabel)
            self._calibrations_[m] = (float(multiple), shift, multilabel)

    def _held_out_scores(
        self, stage: str, function: str, held: TrainingSet, *by_row: Mapping[str, np.ndarray]
    ) -> Points:
        """What one of its functions gives for each modality that some of the rows have.

        ``by_row`` has the function's further arguments by modality, with a row for each row.
        """
        tasks = {
            m: [
                ([values[m][block] for values in by_row], *slices)
                for block, slices in held_out_blocks(held.having(m), m, self.n_samples_)
            ]
            for m in self.modalities_
        }
        scores = map_by_modality(stage, _scores, tasks, shared=(self, function))
        return {m: np.vstack(blocks) for m, blocks in scores.items() if blocks}

    def _refitted(self, data: TrainingSet, folder: Folder) -> "ByClass":
        """The class scores alone, from other rows."""
        other = self._begin_another(data, folder)
        other._fit_classes(data, folder)
        return other

    def _cross_fitted(self, data: TrainingSet, sample: TrainingSet, folder: Folder) -> Points:
        """The sample's class scores, from fits that leave it out: at once if it is a small part."""
        small = len(sample) * FOLDS <= len(data)
        folds = [np.arange(len(sample))] if small else folds_of(sample.groups)
        scores = {m: np.empty((len(sample), len(self.classes_))) for m in self.modalities_}
        for number, fold in enumerate(folds):
            held = sample.only(fold)
            place = folder / f"fold-{number}"
            try:
                other = self._refitted(data.where(~held.used), place)
            except InputError:  # as when the fold holds every row of one class in two
                if TOO_FEW_TO_HOLD_OUT not in self._notes_:
                    self._note(TOO_FEW_TO_HOLD_OUT)
                other = self._refitted(data, place / "all-rows")
            for m, part in other._held_out_scores("held-out", "_class_scores", held).items():
                scores[m][fold] = part
            release(place)
        return scores

    def _wants_pairing(self, data: TrainingSet) -> bool:
        if not self.pair_weight or len(self.modalities_) < 2:
            return False
        has_pairs = len(np.unique(data.complete().groups)) > 1
        if not has_pairs and self.pair_weight != "auto":
            self._note("Too few training rows have every modality, so pair_weight is 0.")
        return has_pairs

    def _fit_pairing(
        self, data: TrainingSet, sample: TrainingSet, held_out: Points | None, scratch: Folder
    ) -> None:
        """``held_out`` has the sample's class scores, if there are classes."""
        [model] = run_together("pair-model", [self._pair_model_task(data, sample, scratch)])
        self._mix_in(model, sample, held_out)

    def _pair_model_task(self, data: TrainingSet, sample: TrainingSet, scratch: Folder) -> Task:
        """It needs no class scores, so it may run beside the tasks that make those."""
        pairs = data.complete().with_labels(None)
        scalings = fit_scalings(pairs, self._profiles_, self._scaling_for_pairs)
        known: moments.Moments | StoredTree
        if self.uses_workspace:
            known = moments.store_moments(pairs, scalings, self._seed_, scratch.tree("pairs"))
        else:
            known = moments.fit_moments(pairs, scalings, self._seed_)
        arguments = (known, sample.groups, self._falls_back_on_shared_space, *sample.slices())
        return Task("pair-model", fit_pair_model, arguments)

    @property
    def _falls_back_on_shared_space(self) -> bool:
        """That takes class scores that are probabilities, ranked by their inner product."""
        return False

    def _mix_in(self, model: PairModel, sample: TrainingSet, held_out: Points | None) -> None:
        classes = None
        if held_out is not None:
            classes = ClassSide(sample.labels, held_out, DISTANCES[self.distance])
        self._set_pairing(*run_task("pair-weight", fit_mix, self.pair_weight, model, classes))

    def _scaling_for_pairs(self, modality: str) -> str:
        profile = self._profiles_[modality]
        return "rare" if profile.sparse and profile.non_negative else "auto"

    def _set_pairing(self, pairing: Mix | None, facts: dict[str, str]) -> None:
        self._pairing_ = pairing
        self._choices_ = facts
        self.pair_weight_ = pairing.weight if pairing else 0.0

    def _embed(self, rows: Matrix, modality: str, target: str | None) -> Embedding:
        scores, flags, supports = self._class_scores(rows, modality)
        if self._pairing_:
            scores = np.hstack([scores, self._pairing_.space(rows, modality)])
        return Embedding(scores, flags, supports)

    def make_scorer(self, gallery: np.ndarray, source: str, target: str) -> Scorer:
        n = self._class_columns
        distance = DISTANCES[self.distance if n else "dot"]
        if not self._pairing_:
            return distance(gallery[:, :n])
        mixed = self._pairing_.scorer(distance, gallery[:, :n], gallery[:, n:], source, target)
        return lambda queries: mixed(self._class_queries(queries, source), queries[:, n:])

    def _class_queries(self, vectors: np.ndarray, source: str) -> np.ndarray:
        assert self._pairing_ is not None
        n = self._class_columns
        return self._pairing_.class_queries(vectors[:, :n], vectors[:, n:], source)

    def score_terms(self, source: str, target: str) -> dict[str, Term]:
        n = self._class_columns
        distance = DISTANCES[self.distance]
        if not self._pairing_:
            return {"class": distance.on_columns(slice(n))}
        of_class, of_pair = self._pairing_.factors_for(source, target)
        by_class = distance.after(partial(self._class_queries, source=source), lambda x: x[:, :n])
        closeness = self._pairing_.closeness(source, target)
        by_pair = replace(closeness, factor=of_pair, power=self._pairing_.power)
        terms = {"class": replace(by_class, factor=of_class)} if n and of_class else {}
        return terms | {"pair": by_pair.on_columns(slice(n, None))}

    def _absolute_term(self, source: str, target: str) -> Term | None:
        if not self._pairing_ or not self._pairing_.shared:
            return None
        cosine = self._pairing_.shared.cosine(source, target)
        return cosine.on_columns(slice(self._class_columns, None))

    def make_explainer(self) -> Callable[[Match], Reasons]:
        return self._reasons

    def _reasons(self, match: Match) -> Reasons:
        has_a_column_each = self._class_columns == len(self.classes_) > 0
        return {"classes": shared_classes(match, self.classes_)} if has_a_column_each else {}

    def describe_fit(self) -> dict[str, Any]:
        return super().describe_fit() | {"pair_weight": self.pair_weight_} | self._choices_


def most_held_out(n_classes: int) -> int:
    affordable = HELD_OUT_SCORES // max(n_classes, 1)
    return min(max(affordable, FEWEST_HELD_OUT_ROWS), HELD_OUT_ROWS)


def held_out_blocks(
    held: TrainingSet, modality: str, n_training_rows: int
) -> list[tuple[slice, list[Slice]]]:
    """For each task, its place among the held-out rows, and the slices that hold those."""
    step = LONG_HELD_OUT_BLOCK if n_training_rows > MANY_ATOMS else HELD_OUT_BLOCK
    rows = np.flatnonzero(held.used)
    blocks = [slice(start, stop) for start, stop in ranges(len(rows), step)]
    return [(block, held.slices_at(modality, rows[block])) for block in blocks]


def _scores(model: ByClass, function: str, more: list[np.ndarray], *slices: Slice) -> np.ndarray:
    [(modality, raw)] = read_by_modality(*slices).items()
    rows = in_layout(raw, model._profiles_[modality].sparse)
    return getattr(model, function)(rows, modality, *more).vectors


def shared_classes(match: Match, classes: np.ndarray) -> list[dict[str, Any]]:
    """Those for which both score high, for vectors that start with a score for each class."""
    of_query, of_hit = match.query.vector[: len(classes)], match.hit.vector[: len(classes)]
    together = np.maximum(of_query, 0) * np.maximum(of_hit, 0)
    return [
        {"label": str(classes[c]), "query": float(of_query[c]), "hit": float(of_hit[c])}
        for c in np.argsort(-together, kind="stable")[:SHOWN]
        if together[c] > FAINT * together.max()
    ]
