"""Kernel SRSM."""

from typing import ClassVar

import numpy as np

from dxm._data import parameters as rules
from dxm._data.matrices import SPARSE_BELOW, Matrix, in_layout, stack
from dxm._errors import InputError
from dxm._methods.shared import moments, pair_score
from dxm._methods.shared.by_class import ByClass
from dxm._methods.shared.scaling import Scaling, fit_scalings
from dxm._methods.srsm import kernel_coder
from dxm._methods.srsm.kernel_coder import KernelCoder
from dxm._methods.srsm.kernel_maps import KERNELS, KernelMap, choose_kernel
from dxm._models.encoding import Embedding
from dxm._models.training_set import Profile, TrainingSet
from dxm._runtime.rows import Slice, stored_values
from dxm._runtime.tasks import map_tasks, run_task
from dxm._store.store import Folder
from dxm._store.trees import StoredTree


class KernelSRSM(ByClass):
    """Kernel SRSM, dxm's own method: sparse codes in a kernel's space, calibrated to probabilities.

    A row is mapped by a kernel and coded over its nearest training rows. The code's sum for each
    class, and two ridge classifiers, are its evidence. A logistic calibration, fitted on training
    rows that were each coded without themselves, turns that into class probabilities. Their inner
    product, the chance that query and item share a class, ranks the gallery.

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
        From 0 to 1: how much of the score comes from a CCA that knows the pair and not the class.
        ``"auto"`` takes the most that costs under 0.5% of MAP on held-out training rows.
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
    >>> probabilities = model.transform(test.features["upper"][:3], "upper")
    >>> probabilities.shape
    (3, 10)
    >>> probabilities.sum(axis=1).round(3)
    array([1., 1., 1.])
    """

    _name = "ksrsm"
    _writes_blocks = True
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
        sizes = [len(data) * self._atom_bytes(m, data) for m in data.features]
        return int(sum(sizes) + max(sizes)) + moments.memory(data)

    def _atom_bytes(self, modality: str, data: TrainingSet) -> float:
        rows = data.features[modality]
        row_values = stored_values(rows) / rows.shape[0]
        is_sparse = row_values < SPARSE_BELOW * rows.shape[1]
        if is_sparse and self._setting("kernel", modality) in ("auto", "cosine"):
            return 32 * row_values
        return 4 * min(self._setting("rank", modality), len(data))

    def _preprocessing(self) -> str:
        return " ".join(f"{m}: {KERNELS[kernel]}." for m, kernel in self.kernels_.items())

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        scalings = fit_scalings(data, self._profiles_, lambda _: "auto")
        known = moments.fit_moments(data, scalings, self._seed_)
        sample = data.held_out(pair_score.HELD_OUT_ROWS, self._seed_)
        positions = np.flatnonzero(sample.used[data.used])
        self.kernels_ = {m: self._kernel(m, scalings[m]) for m in self.modalities_}

        tasks = [
            (
                self._uncalibrated(m, data, scalings[m], workspace),
                known.views[m],
                (known[m, m], known[m, moments.LABELS]),
                _places(m, workspace),
                data.labels,
                positions,
                sample.groups,
                self.calibration_ridge,
                self._profiles_[m].sparse,
                *sample.slices(m),
            )
            for m in self.modalities_
        ]
        calibrated = map_tasks("calibrate", kernel_coder.calibrate, tasks)
        self._coders_: dict[str, KernelCoder] = {}
        held_out = {}
        for m, (coder, scores) in zip(self.modalities_, calibrated, strict=True):
            self._coders_[m] = coder
            held_out[m] = scores

        self._set_pairing(None)
        if self.pair_weight and len(self.modalities_) > 1:
            self._fit_pairing(known, sample, held_out)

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
        kernel_map = run_task(
            f"kernel-{modality}", _fit_map, kernel, scaling, gamma, *landmarks.slices(modality)
        )
        return KernelCoder(
            kernel_map,
            atoms=self._dictionary(modality, data, kernel_map, workspace),
            penalty=self._setting("penalty", modality),
            ridge=self._setting("ridge", modality),
            neighbours=self._setting("neighbours", modality),
            multilabel=data.labels.multilabel,
        )

    def _dictionary(
        self, modality: str, data: TrainingSet, kernel_map: KernelMap, workspace: Folder
    ) -> StoredTree:
        """Map the training rows block by block and merge them, unless an earlier attempt did."""
        atoms = workspace.tree(f"atoms.{modality}")
        if atoms.exists():
            return atoms

        folder = workspace / "scratch" / "mapped"
        slices = data.slices(modality)
        blocks = [folder.tree(f"{modality}.{i}") for i in range(len(slices))]
        tasks = [
            (block, rows) for block, rows in zip(blocks, slices, strict=True) if not block.exists()
        ]
        shared = (kernel_map, self._profiles_[modality].sparse)
        done = len(blocks) - len(tasks)
        list(map_tasks(f"map-{modality}", kernel_coder.map_block, tasks, shared=shared, done=done))

        places = _places(modality, workspace)
        run_task("build-dictionary", kernel_coder.merge_blocks, blocks, data.labels, atoms, places)
        folder.delete()
        return atoms

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        return self._coders_[modality](rows)


def _places(modality: str, workspace: Folder) -> StoredTree:
    """Which atom each training row became."""
    return (workspace / "scratch").tree(f"places.{modality}")


def _fit_map(kernel: str, scaling: Scaling, gamma: float, *slices: Slice) -> KernelMap:
    sample = stack([part.read() for part in slices])
    if kernel != "cosine":
        sample = in_layout(sample, False)
    return KernelMap.fit(kernel, scaling, gamma, sample)
