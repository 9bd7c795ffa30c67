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
from dxm._methods.base import parameter, with_parameters
from dxm._methods.kernel_maps import KERNELS, choose_kernel
from dxm._methods.scaling import Scaling, levelled
from dxm._runtime.in_task import Task
from dxm._runtime.tasks import map_tasks, run_together
from dxm._srsm import kernel_labels, kernel_tasks
from dxm._srsm.by_class import DISTANCE, PAIR_WEIGHT, most_held_out
from dxm._srsm.dictionary import DictionarySize, LabelledAtoms, solver_memory
from dxm._srsm.estimator import OverTrainingRows
from dxm._srsm.kernel_coder import KernelCoder
from dxm._srsm.tasks import AtomMap
from dxm._store.store import Folder
from dxm._store.trees import resolve
from dxm._types import RowsLike

KERNEL = rules.per_modality(rules.one_of("auto", *KERNELS))


@with_parameters
class KernelSRSM(OverTrainingRows):
    """Kernel SRSM, dxm's own method: sparse codes in a kernel's space, calibrated to probabilities.

    A row is mapped by a kernel and coded over its nearest training rows. The code's sum for each
    class, and two ridge classifiers, are its evidence. A logistic calibration, fitted on training
    rows that were each coded without themselves, turns that into class probabilities. Their inner
    product, the chance that query and item share a class, ranks the gallery.

    A pair model, chosen on held-out training rows, is mixed in to find the very item. Unlabelled
    rows get the labels of their neighbours. Without any labels, the pair model ranks alone. If the
    modalities share a space, a query that is unlike the training rows is ranked by its cosine.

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
        it can for under 0.5% of the best MAP on held-out training rows, or 1% in a shared space.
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

    kernel: str | dict[str, str] = parameter("auto", KERNEL)
    gamma: float | dict[str, float] = parameter(0.5, rules.per_modality(rules.POSITIVE))
    rank: int | dict[str, int] = parameter(1024, rules.per_modality(rules.COUNT))
    penalty: float | dict[str, float] = parameter(0.03, rules.per_modality(rules.POSITIVE))
    ridge: float | dict[str, float] = parameter(1.0, rules.per_modality(rules.NON_NEGATIVE))
    neighbours: int | dict[str, int] = parameter(128, rules.per_modality(rules.COUNT))
    calibration_ridge: float = parameter(30.0, rules.POSITIVE)
    distance: str = parameter("dot", DISTANCE)
    pair_weight: float | str = parameter("auto", PAIR_WEIGHT)
    random_state: int | None = parameter(0, rules.SEED)

    def _dictionary_sizes(self, data: TrainingSet) -> list[DictionarySize]:
        n_atoms = max(len(data.labelled()), min(len(data), kernel_labels.GRAPH_ROWS))
        ranks = {m: self._n_landmarks(m, data) for m in data.features}
        return [DictionarySize(n_atoms, r or data.row_values[m], not r) for m, r in ranks.items()]

    def _coding_memory(self, data: TrainingSet) -> int:
        widths = [self._n_landmarks(m, data) or width for m, width in data.widths.items()]
        return self._maps_memory(data) + max(solver_memory(len(data), width) for width in widths)

    def _largest_step(self, data: TrainingSet) -> int:
        calibrating = max(self._calibration_memory(m, data) for m in data.features)
        guessing = kernel_labels.guessing_memory(data)
        steps = (guessing, calibrating + moments.memory(data), self._pairing_memory(data))
        return self._maps_memory(data) + max(steps)

    def _maps_memory(self, data: TrainingSet) -> int:
        """Bytes for the kernels' maps and the classifiers."""
        n_classes = len(data.all_labels.classes)
        values = 0
        for modality, n_linear in moments.view_widths(data).items():
            rank = self._n_landmarks(modality, data)
            values += rank * (rank + data.widths[modality]) + (rank + n_linear) * n_classes
        return 16 * values

    def _calibration_memory(self, modality: str, data: TrainingSet) -> int:
        n_classes = len(data.all_labels.classes)
        rank = self._n_landmarks(modality, data)
        n_linear = moments.view_widths(data)[modality]
        of_row = 2 * data.row_values[modality] + 5 * rank + 4 * n_linear + 14 * n_classes
        return int(8 * (min(len(data), most_held_out(n_classes)) * of_row + 6 * rank**2))

    def _n_landmarks(self, modality: str, data: TrainingSet) -> int:
        """Rows that stay sparse have none."""
        kernel = self._setting("kernel", modality)
        is_sparse = data.row_values[modality] < SPARSE_BELOW * data.widths[modality]
        if is_sparse and kernel in ("auto", "cosine"):
            return 0
        return int(min(self._setting("rank", modality), len(data)))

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
        scratch = workspace / "scratch"
        if not _has_classes(data):
            self.classes_ = np.array([])
            self._fit_pairing(data, self._held_out(data.complete()), None, scratch)
            return
        scalings = self._fit_scalings(data)
        guess = kernel_labels.with_guessed_labels(data, scalings, self._seed_)
        self._guessed_ = guess.n_guessed
        labelled = guess.data.labelled()
        sample = self._held_out(labelled)
        calibrations = self._calibration_tasks(labelled, sample, scalings, workspace)
        pairs = sample.complete()
        pairing = []
        if self._wants_pairing(data) and len(np.unique(pairs.groups)) > 1:
            pairing.append(self._pair_model_task(data, pairs, scratch))
        results = run_together("calibrate", [*pairing, *calibrations])

        held_out = {}
        for m, (coder, chances) in zip(self.modalities_, results[len(pairing) :], strict=True):
            self._coders_[m] = coder
            held_out[m] = kernel_labels.shortened(chances, self._seed_)
        self._is_shortened_ = len(self.classes_) > kernel_labels.MOST_COLUMNS
        if self._guessed_:
            self._dampings_ = {m: guess.damping(chances) for m, chances in held_out.items()}
        if pairing:
            scores = {m: held_out[m][pairs.among(sample.having(m))] for m in held_out}
            self._mix_in(results[0], pairs, scores)

    def _calibration_tasks(
        self,
        labelled: TrainingSet,
        sample: TrainingSet,
        scalings: dict[str, Scaling],
        workspace: Folder,
    ) -> list[Task]:
        """Build the dictionaries. Each task gives a modality's coder, and the sample's chances."""
        rows = {m: labelled.having(m) for m in self.modalities_}
        tasks = []
        for m in rows:
            if len(sample.having(m)) < 2:
                raise InputError(f"Fewer than two labelled training rows have {m}.")
            self.kernels_[m] = self._kernel(m, scalings[m])
            landmarks = rows[m].sample(self._setting("rank", m), self._seed_).slices(m)
            tasks.append((self.kernels_[m], scalings[m], self._setting("gamma", m), *landmarks))
        fitted = map_tasks("fit-kernel", kernel_tasks.fit_map, tasks, quiet=True)
        kernel_maps = dict(zip(rows, fitted, strict=True))
        atom_maps = {m: AtomMap(self._profiles_[m], kernel_maps[m]) for m in rows}
        dictionaries = self._build_dictionaries(labelled, atom_maps, workspace)
        coders = {
            m: KernelCoder(
                kernel_maps[m],
                atoms=dictionaries[m].tree,
                penalty=self._setting("penalty", m),
                ridge=self._setting("ridge", m),
                neighbours=self._setting("neighbours", m),
                multilabel=rows[m].labels.multilabel,
            )
            for m in rows
        }

        scratch = workspace / "scratch"
        coded = kernel_tasks.code_held_out(
            coders, dictionaries, labelled, sample, self._profiles_, scratch
        )
        calibrations = []
        for m, own in rows.items():
            held = sample.having(m)
            plain, of_atoms = scratch.tree(f"moments.{m}"), scratch.tree(f"atom-moments.{m}")
            sums = (
                moments.store_moments(own, {m: scalings[m]}, self._seed_, plain),
                kernel_tasks.atom_moments(dictionaries[m], own.labels, of_atoms),
            )
            about = (own.labels, held.among(own), held.groups, self.calibration_ridge)
            arguments = (coders[m], coded[m], *sums, *about)
            calibrations.append(Task("calibrate", kernel_tasks.calibrate, arguments))
        return calibrations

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

    def _labelled_atoms(self, modality: str) -> LabelledAtoms:
        return resolve(self._coders_[modality].atoms)

    @property
    def _class_columns(self) -> int:
        return kernel_labels.MOST_COLUMNS if self._is_shortened_ else len(self.classes_)

    @property
    def _falls_back_on_shared_space(self) -> bool:
        return self.distance == "dot"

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
