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
        sizes = []
        for m, rows in data.features.items():
            values = stored_values(rows) / rows.shape[0]
            stays_sparse = values < SPARSE_BELOW * rows.shape[1] and self._setting("kernel", m) in (
                "auto",
                "cosine",
            )
            sizes.append(
                len(data)
                * (32 * values if stays_sparse else 4 * min(self._setting("rank", m), len(data)))
            )
        return int(sum(sizes) + max(sizes)) + moments.memory(data)

    def _preprocessing(self) -> str:
        return " ".join(f"{m}: {KERNELS[kernel]}." for m, kernel in self.kernels_.items())

    def _fit(self, data: TrainingSet, workspace: Folder) -> None:
        scalings = fit_scalings(data, self._profiles_, lambda _: "auto")
        known = moments.fit_moments(data, scalings, self._seed_)
        sample = data.sample(pair_score.HELD_OUT_ROWS, self._seed_)
        positions = np.flatnonzero(sample.used[data.used])
        self.kernels_ = {m: self._kernel(m, scalings[m]) for m in self.modalities_}
        tasks = [
            (
                self._uncalibrated(m, data, scalings[m], workspace),
                known.views[m],
                (known[m, m], known[m, moments.LABELS]),
                (workspace / "scratch").tree(f"places.{m}"),
                data.labels,
                positions,
                self.calibration_ridge,
                self._profiles_[m].sparse,
                *sample.slices(m),
            )
            for m in self.modalities_
        ]
        results = dict(
            zip(
                self.modalities_, map_tasks("calibrate", kernel_coder.calibrate, tasks), strict=True
            )
        )
        self._coders_ = {m: coder for m, (coder, _) in results.items()}
        self._pair(None)
        if self.pair_weight and len(self.modalities_) > 1:
            self._fit_pairing(known, sample, {m: scores for m, (_, scores) in results.items()})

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
        """Map the training rows block by block, and merge them into a dictionary."""
        gamma, rank, penalty, ridge, neighbours = (
            self._setting(name, modality)
            for name in ("gamma", "rank", "penalty", "ridge", "neighbours")
        )
        landmarks, as_sparse = (
            data.sample(rank, self._seed_).slices(modality),
            self._profiles_[modality].sparse,
        )
        kernel_map = run_task(
            f"kernel-{modality}", _fit_map, self.kernels_[modality], scaling, gamma, *landmarks
        )
        atoms, folder = workspace.tree(f"atoms.{modality}"), workspace / "scratch"
        if not atoms.exists():
            slices = data.slices(modality)
            blocks = [(folder / "mapped").tree(f"{modality}.{i}") for i in range(len(slices))]
            tasks = [task for task in zip(blocks, slices, strict=True) if not task[0].exists()]
            shared, done = (kernel_map, as_sparse), len(blocks) - len(tasks)
            list(
                map_tasks(
                    f"map-{modality}", kernel_coder.map_block, tasks, shared=shared, done=done
                )
            )
            places = folder.tree(f"places.{modality}")
            run_task(
                "build-dictionary", kernel_coder.merge_blocks, blocks, data.labels, atoms, places
            )
            (folder / "mapped").delete()
        return KernelCoder(kernel_map, atoms, penalty, ridge, neighbours, data.labels.multilabel)

    def _class_scores(self, rows: Matrix, modality: str) -> Embedding:
        return self._coders_[modality](rows)


def _fit_map(kernel: str, scaling: Scaling, gamma: float, *slices: Slice) -> KernelMap:
    sample = stack([part.read() for part in slices])
    return KernelMap.fit(
        kernel, scaling, gamma, sample if kernel == "cosine" else in_layout(sample, False)
    )
