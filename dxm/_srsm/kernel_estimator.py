"""Kernel SRSM as an estimator. It is dxm's own extension, and is in neither paper."""

from typing import Any, ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import SPARSE_BELOW, Matrix
from dxm._errors import InputError
from dxm._estimator.hooks import Embedding
from dxm._estimator.parameters import name_of
from dxm._estimator.training_set import Profile, TrainingSet
from dxm._methods import moments
from dxm._methods.kernel_maps import KERNELS, choose_kernel
from dxm._methods.scaling import Scaling, fit_scalings, levelled
from dxm._runtime.tasks import map_tasks
from dxm._srsm import kernel_coder, kernel_labels, tasks
from dxm._srsm.by_class import ByClass, most_held_out
from dxm._srsm.estimator import OverTrainingRows, solver_memory
from dxm._srsm.kernel_coder import KernelCoder
from dxm._srsm.tasks import LabelledAtoms
from dxm._store.store import Folder
from dxm._store.trees import resolve
from dxm._types import RowsLike


class KernelSRSM(OverTrainingRows):
    """Kernel SRSM, dxm's own method: sparse codes in a kernel's space, calibrated to probabilities.

    A row is mapped by a kernel and coded over its nearest training rows. The code's sum for each
    class, and two ridge classifiers, are its evidence. A logistic calibration, fitted on training
    rows that were each coded without themselves, turns that into class probabilities. Their inner
    product, the chance that query and item share a class, ranks the gallery.

    A pair model, chosen on held-out training rows, is mixed in to find the very item. Unlabelled
    rows get the labels of their neighbours. Without any labels, the pair model ranks alone.

    Parameters
    ----------
    kernel
        ``"chi2"`` for histograms, ``"rbf"`` for embeddings and measurements, ``"cosine"`` for
        sparse tags and words, or ``"auto"``. May differ by modality, like the next five.
    gamma
        How sharp the kernel is: exp(−3·gamma·d) for χ², and half that rate for the Gaussian, where
        d is a distance over the mean distance.
    rank
        Landmarks of the Nyström map.
    penalty, ridge
        The code minimises ½‖y − xD‖² + penalty·‖x‖₁ + ½·ridge·‖x‖².
    neighbours
        How many of its most correlated atoms a row may use.
    calibration_ridge
        Holds back the calibration's weights between different classes.
    distance
        ``"dot"``, or one of SRSM's.
    pair_weight
        Leans the ranking from the class (0) to the item (1). ``"auto"`` finds the item as well as
        it can for under 0.5% of the best MAP on held-out training rows.
    random_state
        Seeds the landmarks and the calibration's sample.

    Attributes
    ----------
    kernels_
        Each modality's kernel.
    pair_weight_
        The weight in use.

    Examples
    --------
    >>> import dxm
    >>> train, test = digits["train"], digits["test"]
    >>> model = dxm.KernelSRSM(rank=64, neighbours=16, pair_weight=0)
    >>> model = model.fit(train.features, train.labels)
    >>> probabilities = model.predict_proba(test.features["upper"][:3], "upper")
    >>> probabilities.shape
    (3, 10)
    >>> probabilities.sum(axis=1).round(3)
    array([1., 1., 1.])
    """

    _name = "ksrsm"
    supervised = False
    uses_workspace = True
    grid: ClassVar = {"gamma": [0.5, 1.0, 1.5], "calibration_ridge": [30.0, 300.0, 3000.0]}
    _rules: ClassVar = ByClass._rules | {
        "kernel": rules.per_modality(rules.one_of("auto", *KERNELS)),
        "gamma": rules.per_modality(rules.POSITIVE),
        "rank": rules.per_modality(rules.COUNT),
        "penalty": rules.per_modality(rules.POSITIVE),
        "ridge": rules.per_modality(rules.NON_NEGATIVE),
        "neighbours": rules.per_modality(rules.COUNT),
        "calibration_ridge": rules.POSITIVE,
    }

    def __init__(
        self,
        *,
        kernel: str | dict[str, str] = "auto",
        gamma: float | dict[str, float] = 0.5,
        rank: int | dict[str, int] = 1024,
        penalty: float | dict[str, float] = 0.03,
        ridge: float | dict[str, float] = 1.0,
        neighbours: int | dict[str, int] = 128,
        calibration_ridge: float = 30.0,
        distance: str = "dot",
        pair_weight: float | str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.rank = rank
        self.penalty = penalty
        self.ridge = ridge
        self.neighbours = neighbours
        self.calibration_ridge = calibration_ridge
        self.distance = distance
        self.pair_weight = pair_weight
        self.random_state = random_state

    def estimate_memory(self, data: TrainingSet) -> int:
        n_atoms = max(len(data.labelled()), min(len(data), kernel_labels.GRAPH_ROWS))
        held, steps = zip(*(self._coder_memory(m, data) for m in data.features), strict=True)
        atoms = sum(self._atom_bytes(m, data) for m in data.features)
        dictionaries = 1.5 * n_atoms * atoms  # each has a copy for screening
        # Guessing, calibrating and pairing come one after another, and the last is counted above.
        largest_step = max(kernel_labels.guessing_memory(data), max(steps) + moments.memory(data))
        beyond_pairing = max(largest_step - self._pairing_memory(data), 0)
        return super().estimate_memory(data) + int(dictionaries + sum(held) + beyond_pairing)

    def _coder_memory(self, modality: str, data: TrainingSet) -> tuple[int, int]:
        """Bytes for a modality's map and classifiers, and for calibrating them."""
        n_classes = len(data.all_labels.classes)
        rank = self._n_landmarks(modality, data)
        n_linear = moments.view_widths(data)[modality]
        held = 2 * (rank * (rank + data.widths[modality]) + (rank + n_linear) * n_classes)
        of_row = 2 * data.row_values[modality] + 6 * rank + 4 * n_linear + 14 * n_classes
        step = min(len(data), most_held_out(n_classes)) * of_row + 6 * rank**2
        return 8 * held, int(8 * step) + solver_memory(len(data), rank or data.widths[modality])

    def _n_landmarks(self, modality: str, data: TrainingSet) -> int:
        """Rows that stay sparse have none."""
        kernel = self._setting("kernel", modality)
        is_sparse = data.row_values[modality] < SPARSE_BELOW * data.widths[modality]
        if is_sparse and kernel in ("auto", "cosine"):
            return 0
        return int(min(self._setting("rank", modality), len(data)))

    def _atom_bytes(self, modality: str, data: TrainingSet) -> float:
        return 4 * self._n_landmarks(modality, data) or 32 * data.row_values[modality]

    def _preprocessing(self) -> str:
        maps = {m: coder.kernel_map for m, coder in self._coders_.items()}
        return " ".join(f"{m}: {levelled(x.scaling)}{KERNELS[x.kernel]}." for m, x in maps.items())

    def select_rows(self, data: TrainingSet) -> TrainingSet:
        data = super().select_rows(data)
        if not _has_classes(data):
            name = name_of(type(self))
            fault = f"{name} has no training rows of two or more classes to learn from"
            if len(data.features) < 2 or len(np.unique(data.complete().groups)) < 2:
                raise InputError(f"{fault}, and no pairs either.")
            if not self.pair_weight:
                raise InputError(f"{fault}, so pair_weight can't be 0.")
        return data

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        self.kernels_: dict[str, str] = {}
        self._coders_: dict[str, KernelCoder] = {}
        self._dampings_: dict[str, float] = {}
        self._guessed_ = 0
        self._is_shortened_ = False
        self._set_pairing(None, {})
        if not _has_classes(data):
            self.classes_ = np.array([])
            self._fit_pairing(data, self._held_out(data.complete()), None)
            return
        scalings = fit_scalings(data, self._profiles_, lambda _: "auto")
        guess = kernel_labels.with_guessed_labels(data, scalings, self._seed_)
        self._guessed_ = guess.n_guessed
        labelled = guess.data.labelled()
        sample = self._held_out(labelled)
        held_out = self._fit_coders(labelled, sample, scalings, workspace)
        if self._guessed_:
            self._dampings_ = {m: guess.damping(chances) for m, chances in held_out.items()}
        if not self._wants_pairing(data):
            return
        pairs = sample.complete()
        if len(np.unique(pairs.groups)) > 1:
            scores = {m: held_out[m][pairs.among(sample.having(m))] for m in held_out}
            self._fit_pairing(data, pairs, scores)

    def _fit_coders(
        self,
        labelled: TrainingSet,
        sample: TrainingSet,
        scalings: dict[str, Scaling],
        workspace: Folder,
    ) -> dict[str, np.ndarray]:
        """Returns the sample's class scores, each from evidence that leaves its group out."""
        calibrations = []
        for m in self.modalities_:
            rows, held = labelled.having(m), sample.having(m)
            if len(held) < 2:
                raise InputError(f"Fewer than two labelled training rows have {m}.")
            self.kernels_[m] = self._kernel(m, scalings[m])
            known = moments.fit_moments(rows, {m: scalings[m]}, self._seed_)
            calibrations.append(
                (
                    self._uncalibrated(m, rows, scalings[m], workspace),
                    known.views[m],
                    (known[m, m], known[m, moments.LABELS]),
                    tasks.atom_of_each_row(m, workspace),
                    rows.labels,
                    held.among(rows),
                    held.groups,
                    self.calibration_ridge,
                    self._profiles_[m].sparse,
                    *held.slices(m),
                )
            )
        calibrated = map_tasks("calibrate", kernel_coder.calibrate, calibrations)
        held_out = {}
        for m, (coder, chances) in zip(self.modalities_, calibrated, strict=True):
            self._coders_[m] = coder
            held_out[m] = kernel_labels.shortened(chances, self._seed_)
        self._is_shortened_ = len(self.classes_) > kernel_labels.MOST_COLUMNS
        return held_out

    def _survey(self, data: TrainingSet) -> dict[str, Profile]:
        profiles = super()._survey(data)
        for name, profile in profiles.items():
            if self._setting("kernel", name) == "chi2" and not profile.non_negative:
                raise InputError(
                    f"The chi2 kernel is for histograms, but {name} has negative values."
                )
        return profiles

    def _kernel(self, modality: str, scaling: Scaling) -> str:
        kernel = self._setting("kernel", modality)
        return choose_kernel(self._profiles_[modality], scaling) if kernel == "auto" else kernel

    def _uncalibrated(
        self, modality: str, data: TrainingSet, scaling: Scaling, workspace: Folder
    ) -> KernelCoder:
        """A coder that has its map and its dictionary, but no classifiers yet."""
        kernel = self.kernels_[modality]
        gamma = self._setting("gamma", modality)
        landmarks = data.sample(self._setting("rank", modality), self._seed_)
        kernel_map = tasks.fit_map(modality, landmarks, kernel, scaling, gamma)
        is_sparse = self._profiles_[modality].sparse
        return KernelCoder(
            kernel_map,
            atoms=tasks.build_kernel_dictionary(modality, data, kernel_map, is_sparse, workspace),
            penalty=self._setting("penalty", modality),
            ridge=self._setting("ridge", modality),
            neighbours=self._setting("neighbours", modality),
            multilabel=data.labels.multilabel,
        )

    def _labelled_atoms(self, modality: str) -> LabelledAtoms:
        return resolve(self._coders_[modality].atoms)

    @property
    def _class_columns(self) -> int:
        return kernel_labels.MOST_COLUMNS if self._is_shortened_ else len(self.classes_)

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        if not self._coders_:
            return Embedding(np.empty((rows.shape[0], 0)))
        chances, flags, supports = self._coders_[modality](rows)
        if self._is_shortened_:
            chances = kernel_labels.shortened(chances, self._seed_)
        return Embedding(chances, flags, supports)

    def _probabilities(self, rows: Matrix, modality: str) -> Embedding:
        if not self._coders_:
            raise InputError("This model was fitted without labels, so it knows no classes.")
        chances, flags, _ = self._coders_[modality](rows)
        damping = self._dampings_.get(modality, 0.0)
        return Embedding((1 - damping) * chances + damping / len(self.classes_), flags)

    def _is_calibrated(self) -> bool:
        """Each coder holds its own calibration."""
        return True

    def predict(self, rows: RowsLike, modality: str) -> np.ndarray:
        """Each row's best class; of equally good ones, the first in ``classes_``."""
        best = self.predict_proba(rows, modality).argmax(axis=1)
        return self.classes_[best]

    def describe_fit(self) -> dict[str, Any]:
        facts = super().describe_fit()
        if not self._coders_:
            facts["Classes"] = "none to learn from, so the pair model ranks alone"
        if self._guessed_:
            facts["Unlabelled rows"] = f"{self._guessed_} were given a neighbour's label"
        return facts


def _has_classes(data: TrainingSet) -> bool:
    return bool(np.count_nonzero(data.labels.sizes) > 1)
