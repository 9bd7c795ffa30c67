"""One modality of kernel SRSM: from a row to its evidence, and on to class probabilities."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, distinct_rows, in_layout, row_digests, stack
from dxm._methods.shared.moments import Projection, label_shares
from dxm._methods.srsm.class_ridge import fit_class_ridge
from dxm._methods.srsm.kernel_maps import KernelMap
from dxm._methods.srsm.labelled_atoms import LabelledAtoms
from dxm._models.encoding import Embedding
from dxm._models.flags import flags_of
from dxm._runtime.rows import Slice, ranges
from dxm._solvers import lasso
from dxm._solvers.logistic import fit_logistic, probabilities
from dxm._store.arrays import CHUNK_ROWS
from dxm._store.trees import StoredTree, record, resolve


@record("kernel_coder")
@dataclass(frozen=True)
class KernelCoder:
    kernel_map: KernelMap
    atoms: LabelledAtoms | StoredTree
    penalty: float
    ridge: float
    neighbours: int
    multilabel: bool
    #: Ridge classifiers on the kernel's features (unless those are sparse) and on the plain ones.
    kernel_weights: np.ndarray | None = None
    linear: Projection | None = None
    #: The calibration, over the evidence side by side.
    weights: np.ndarray | None = None
    biases: np.ndarray | None = None

    def coefficient_sums(self, mapped: Matrix, barred: np.ndarray | None = None) -> Embedding:
        atoms: LabelledAtoms = resolve(self.atoms)
        problem = lasso.penalised(self.penalty, self.ridge)
        solution = lasso.solve(
            mapped, atoms.dictionary, problem, barred=barred, neighbours=self.neighbours
        )
        return Embedding((solution.codes @ atoms.shares).toarray(), flags_of(solution))

    def __call__(self, rows: Matrix) -> Embedding:
        assert self.linear is not None
        mapped = self.kernel_map(rows)
        sums, flags = self.coefficient_sums(mapped)
        evidence = [sums, self.linear(rows)]
        if self.kernel_weights is not None:
            evidence.append(mapped @ self.kernel_weights)
        logits = np.hstack(evidence) @ self.weights + self.biases
        return Embedding(probabilities(logits, self.multilabel), flags)


def map_block(kernel_map: KernelMap, as_sparse: bool, out: StoredTree, rows: Slice) -> None:
    """Copies are known by their raw content: mapped rows may differ in their last bit."""
    raw = in_layout(rows.read(), as_sparse)
    parts = [kernel_map(raw[a:b]).astype(np.float32) for a, b in ranges(raw.shape[0], CHUNK_ROWS)]
    out.save({"atoms": stack(parts), "digests": row_digests(raw).view(np.uint8)})


def merge_blocks(
    blocks: list[StoredTree], labels: Labels, out: StoredTree, out_places: StoredTree
) -> None:
    """Store the dictionary, and which atom each training row became."""
    digests = np.concatenate([np.asarray(block.outline()["digests"]) for block in blocks]).view(
        "S16"
    )
    out_places.save(distinct_rows(digests)[1])
    out.save(LabelledAtoms.merge((block.load()["atoms"] for block in blocks), labels, digests))


def calibrate(
    coder: KernelCoder,
    view: Projection,
    plain_moments: tuple[np.ndarray, np.ndarray],
    places: StoredTree,
    labels: Labels,
    positions: np.ndarray,
    calibration_ridge: float,
    as_sparse: bool,
    *slices: Slice,
) -> tuple[KernelCoder, np.ndarray]:
    """The finished coder, and the probabilities of the sample at ``positions``.

    Every piece of evidence for a sampled row is made without that row.
    """
    rows = in_layout(stack([part.read() for part in slices]), as_sparse)
    mapped, atom_of_row, shares = coder.kernel_map(rows), places.load(), label_shares(labels)
    shares -= shares.mean(axis=0)
    weights, linear = fit_class_ridge(*plain_moments, len(labels), view(rows), shares[positions])
    coder, themselves = replace(coder, linear=view.then(weights)), atom_of_row[positions]
    if sparse.issparse(mapped):
        evidence = [coder.coefficient_sums(mapped, themselves).vectors, linear]
    else:
        stretches = coder.kernel_map.stretches(rows)
        sums = coder.coefficient_sums(mapped * stretches, themselves).vectors
        mean, moments = _atom_moments(resolve(coder.atoms).atoms, atom_of_row, shares)
        weights, scores = fit_class_ridge(*moments, len(labels), mapped - mean, shares[positions])
        evidence = [sums, linear, (scores + mean @ weights) * stretches]
        coder = replace(coder, kernel_weights=weights)

    spreads = np.repeat([max(part.std(), 1e-9) for part in evidence], len(labels.classes))
    features, marks = (
        np.hstack(evidence) / spreads,
        labels[positions].matrix.toarray().astype(float),
    )
    weights, biases = fit_logistic(
        features, marks, calibration_ridge, coder.multilabel, len(evidence)
    )
    coder = replace(coder, weights=weights / spreads[:, None], biases=biases)
    return coder, probabilities(features @ weights + biases, coder.multilabel)


def _atom_moments(
    atoms: np.ndarray, atom_of_row: np.ndarray, shares: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """The mapped training rows' mean, their covariance, and their covariance with the labels."""
    width, count = atoms.shape[1], len(shares)
    mean, products, with_labels = (
        np.zeros(width),
        np.zeros((width, width)),
        np.zeros((width, shares.shape[1])),
    )
    for start, stop in ranges(count, 4 * CHUNK_ROWS):
        rows = atoms[atom_of_row[start:stop]].astype(float)
        mean += rows.sum(axis=0) / count
        products += rows.T @ rows
        with_labels += rows.T @ shares[start:stop]
    return mean, (products / count - np.outer(mean, mean), with_labels / count)
