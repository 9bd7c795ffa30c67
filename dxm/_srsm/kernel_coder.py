"""One modality of kernel SRSM: from a row to its evidence, and on to class probabilities."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from dxm._data.groups import members_by_size
from dxm._data.labels import Labels
from dxm._data.matrices import Matrix
from dxm._estimator import supports
from dxm._estimator.flags import flags_of
from dxm._estimator.hooks import Embedding
from dxm._methods.kernel_maps import KernelMap
from dxm._methods.moments import Moments, Projection, label_shares
from dxm._solvers import lasso
from dxm._solvers.logistic import fit_logistic, fit_multiples, probabilities
from dxm._srsm.dictionary import LabelledAtoms
from dxm._store.trees import StoredTree, record, resolve

FREELY_CALIBRATED = 100  # up to so many classes, each one's evidence may speak for every other
UNCALIBRATED = 0.05
RIDGES = 10.0 ** np.arange(-2, 2.6, 0.5)  # for rows of about unit length
TRIED_CLASSES = 128  # enough to choose the ridge by
STEADYING = 1e-12  # a group that alone spans a direction has a leverage of 1


class CodedRows(NamedTuple):
    """Training rows that were each coded without the atoms of their own group."""

    raw: Matrix
    mapped: Matrix
    stretches: np.ndarray  # (n_rows, 1), as ``KernelMap.stretched`` gives them
    sums: np.ndarray  # (n_rows, n_classes), each code summed by class


@record("kernel_coder")
@dataclass(frozen=True)
class KernelCoder:
    """Turns rows into class probabilities. *Evidence* is a list of (n_rows, n_classes) scores."""

    kernel_map: KernelMap
    atoms: LabelledAtoms | StoredTree
    penalty: float
    ridge: float
    neighbours: int
    multilabel: bool
    #: Ridge classifiers on the kernel's features (unless those are sparse) and on the plain ones.
    kernel_weights: np.ndarray | None = None
    linear: Projection | None = None
    #: The calibration, over the evidence side by side. With many classes it has one weight for
    #: each kind of evidence.
    weights: np.ndarray | None = None
    biases: np.ndarray | None = None

    def coefficient_sums(self, mapped: Matrix, excluded: np.ndarray | None = None) -> Embedding:
        """Each row's code, summed by class. Row i may not use the atoms ``excluded[i]``."""
        atoms: LabelledAtoms = resolve(self.atoms)
        problem = lasso.penalised(self.penalty, self.ridge)
        solution = lasso.solve(
            mapped, atoms.dictionary, problem, excluded=excluded, neighbours=self.neighbours
        )
        sums = (solution.codes @ atoms.shares).toarray()
        return Embedding(sums, flags_of(solution), supports.of_codes(solution.codes))

    def code_without(self, rows: Matrix, own_atoms: np.ndarray) -> CodedRows:
        mapped, stretches = self.kernel_map.stretched(rows)
        as_new = mapped if sparse.issparse(mapped) else mapped * stretches
        sums = self.coefficient_sums(as_new, excluded=own_atoms).vectors
        return CodedRows(rows, mapped, stretches, sums)

    def __call__(self, rows: Matrix) -> Embedding:
        assert self.linear is not None
        mapped = self.kernel_map(rows)
        sums = self.coefficient_sums(mapped)
        evidence = [sums.vectors, self.linear(rows)]
        if self.kernel_weights is not None:
            evidence.append(mapped @ self.kernel_weights)
        return sums._replace(vectors=self.weigh(evidence))

    def weigh(self, evidence: list[np.ndarray]) -> np.ndarray:
        assert self.weights is not None
        if self.weights.ndim == 1:
            logits = np.tensordot(self.weights, evidence, axes=1)
        else:
            logits = np.hstack(evidence) @ self.weights
        return probabilities(logits + self.biases, self.multilabel)


def calibrate(
    coder: KernelCoder,
    rows: CodedRows,
    plain: Moments,
    atom_sums: dict[str, np.ndarray] | None,
    labels: Labels,
    positions: np.ndarray,
    groups: np.ndarray,
    calibration_ridge: float,
) -> tuple[KernelCoder, np.ndarray]:
    """The finished coder, and the probabilities of ``rows``, the training rows at ``positions``.

    Every piece of evidence for such a row is made without the rows of its group. ``plain`` and
    ``atom_sums`` are over all training rows: as they are, and in the kernel's space.
    """
    count = len(labels)
    shares = label_shares(labels)
    centred_shares = shares[positions].toarray() - plain.label_means

    [view] = plain.views.values()
    linear_weights, linear_scores = fit_class_ridge(
        plain.covariance, plain.with_labels, count, view(rows.raw), centred_shares, groups
    )
    coder = replace(coder, linear=view.then(linear_weights))
    evidence = [rows.sums, linear_scores]

    if atom_sums is not None:
        mean = atom_sums["values"] / count
        covariance = atom_sums["products"] / count - np.outer(mean, mean)
        with_labels = atom_sums["with_labels"] / count - np.outer(mean, plain.label_means)
        kernel_weights, centred_scores = fit_class_ridge(
            covariance, with_labels, count, rows.mapped - mean, centred_shares, groups
        )
        evidence.append((centred_scores + mean @ kernel_weights) * rows.stretches)
        coder = replace(coder, kernel_weights=kernel_weights)

    if len(labels.classes) > FREELY_CALIBRATED:
        coder = _with_multiples(coder, evidence, labels, positions, groups)
    else:
        coder = _with_weights(coder, evidence, labels[positions], calibration_ridge)
    return coder, coder.weigh(evidence)


def _with_multiples(
    coder: KernelCoder,
    evidence: list[np.ndarray],
    labels: Labels,
    positions: np.ndarray,
    groups: np.ndarray,
) -> KernelCoder:
    """Calibrate with one weight for each kind of evidence, which suits many classes.

    A row whose class has no other group can't be recognised without itself, so it isn't used.
    """
    shares = (labels.sizes + 0.5) / (len(labels) + 1)
    priors = logit(shares) if coder.multilabel else np.log(shares)
    marks = labels.matrix[positions]
    rarest = np.minimum.reduceat(labels.sizes[marks.indices], marks.indptr[:-1])
    usable = np.flatnonzero(coder.multilabel | (rarest > np.bincount(groups)[groups]))
    if not len(usable):
        spreads = np.array([max(part.std(), 1e-9) for part in evidence])
        return replace(coder, weights=UNCALIBRATED / spreads, biases=priors)
    parts = [part[usable] for part in evidence]
    multiples, shift = fit_multiples(parts, marks[usable], coder.multilabel, priors)
    return replace(coder, weights=multiples, biases=priors + shift)


def _with_weights(
    coder: KernelCoder, evidence: list[np.ndarray], labels: Labels, ridge: float
) -> KernelCoder:
    """Calibrate by a logistic regression from all evidence to all classes."""
    # Each kind of evidence gets unit spread, so that one ridge suits them all.
    spreads = np.repeat([max(part.std(), 1e-9) for part in evidence], len(labels.classes))
    features = np.hstack(evidence) / spreads
    marks = labels.matrix.toarray().astype(float)
    weights, biases = fit_logistic(features, marks, ridge, coder.multilabel, len(evidence))
    return replace(coder, weights=weights / spreads[:, None], biases=biases)


def fit_class_ridge(
    covariance: np.ndarray,
    with_labels: np.ndarray,
    count: int,
    rows: np.ndarray,
    shares: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights, and scores for some training ``rows`` as if each group had been left out.

    The moments are those of all ``count`` training rows, and ``rows`` and ``shares`` are centred
    like them. The ridge is the one with the least such error on ``rows``.

    A score omits the intercept: the other rows' mean label would betray those that are left out.
    """
    values, vectors = np.linalg.eigh(count * covariance)
    values = np.maximum(values, 0)
    turned = rows @ vectors
    by_size = [(members, turned[members]) for members in members_by_size(groups)]
    targets = vectors.T @ (count * with_labels)

    def left_out(ridge: float, classes: slice) -> np.ndarray:
        wanted = shares[:, classes]
        residuals = wanted - turned @ (targets[:, classes] / (values + ridge)[:, None])
        scores = np.empty_like(wanted)
        for members, own in by_size:
            size = members.shape[1]
            misses = _misses(own, 1 / (values + ridge), count, residuals[members])
            intercepts = -wanted[members].sum(axis=1, keepdims=True) / max(count - size, 1)
            scores[members] = wanted[members] - misses - intercepts
        return scores

    some = slice(None, None, math.ceil(shares.shape[1] / TRIED_CLASSES))
    errors = [((left_out(ridge, some) - shares[:, some]) ** 2).sum() for ridge in RIDGES]
    best = RIDGES[np.argmin(errors)]
    return vectors @ (targets / (values + best)[:, None]), left_out(best, slice(None))


def _misses(rows: np.ndarray, inverse: np.ndarray, count: int, residuals: np.ndarray) -> np.ndarray:
    """The residuals of some groups of one size, had each been left out of the fit."""
    size = rows.shape[1]
    if size == 1:  # the usual case, which needs no system solved
        leverages = np.einsum("gif,gif,f->gi", rows, rows, inverse) + 1 / count
        return residuals / (1 + STEADYING - leverages[..., None])
    hat = (rows * inverse) @ rows.swapaxes(1, 2) + 1 / count
    return np.linalg.solve((1 + STEADYING) * np.eye(size) - hat, residuals)
