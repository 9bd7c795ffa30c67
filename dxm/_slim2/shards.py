"""The A step, one shard of the training rows at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import solve_triangular

from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import add_up
from dxm._solvers import lasso
from dxm._solvers.group_lasso import group_lasso
from dxm._solvers.lasso.screening import Dictionary
from dxm._store.trees import StoredTree

ACCEPTED_VIOLATION = 1e-5


class Coded(NamedTuple):
    codes: np.ndarray
    cost: float  # the penalty term of Eq. 4
    uncertified: int
    lengths: np.ndarray  # of each atom's coefficients, a row for each class


class Shard(Protocol):
    @property
    def classes(self) -> Sequence[int]: ...

    def rows(self, modality: str) -> np.ndarray: ...

    def code(
        self, hessian: np.ndarray, targets: np.ndarray, penalty: float, start: np.ndarray | None
    ) -> Coded: ...


@dataclass(frozen=True)
class ClassShard:
    """One class or several, each under a group penalty. Its rows are in the workspace."""

    trees: dict[str, StoredTree]
    bounds: StoredTree  # where each class's rows begin; written last
    classes: list[int]
    weights: list[float]
    cached: bool
    n_pieces: int = 1  # more than one only for a single, large class

    def rows(self, modality: str) -> np.ndarray:
        return self.trees[modality].cached() if self.cached else self.trees[modality].load()

    def code(
        self, hessian: np.ndarray, targets: np.ndarray, penalty: float, start: np.ndarray | None
    ) -> Coded:
        bounds = self.bounds.cached()
        solutions = []
        for i, (first, last) in enumerate(pairwise(bounds)):
            class_start = None if start is None else start[i]
            class_penalty = penalty * self.weights[i]
            solutions.append(group_lasso(hessian, targets[first:last], class_penalty, class_start))
        lengths = np.array([solution.lengths for solution in solutions])
        return Coded(
            codes=np.concatenate([solution.codes for solution in solutions]),
            cost=penalty * float(self.weights @ lengths.sum(axis=1)),
            uncertified=sum(solution.violation > ACCEPTED_VIOLATION for solution in solutions),
            lengths=lengths,
        )


@dataclass(frozen=True)
class RowShard:
    """A block of rows under an l1 penalty. They are read from the data set itself."""

    slices: dict[str, Slice]
    scalings: dict[str, Scaling]
    classes: Sequence[int] = ()

    def rows(self, modality: str) -> np.ndarray:
        return self.scalings[modality](self.slices[modality].read())

    def code(
        self, hessian: np.ndarray, targets: np.ndarray, penalty: float, start: np.ndarray | None
    ) -> Coded:
        root = np.linalg.cholesky(hessian)
        samples = solve_triangular(root, targets.T, lower=True).T
        solution = lasso.solve(samples, Dictionary(root), lasso.penalised(penalty / 2))
        codes = solution.codes.toarray()
        return Coded(
            codes=codes,
            cost=penalty * np.abs(codes).sum(),
            uncertified=int(solution.uncertified.sum()),
            lengths=np.empty(0),
        )


@dataclass(frozen=True)
class Update:
    """What every shard needs to update one modality's codes A, the others' being fixed.

    A appears in Eq. 4's coupling term as source and as target, so up to a constant its objective
    is tr(A H Aᵀ) − 2·tr(A Bᵀ) plus the penalty, with B = X·Dᵀ + Σₙ Aⁿ·pulls[n].
    """

    modality: str
    atoms: np.ndarray
    hessian: np.ndarray
    pulls: dict[str, np.ndarray]
    penalty: float

    @classmethod
    def of(
        cls,
        modality: str,
        atoms: np.ndarray,
        mappings: dict[str, np.ndarray],
        coupling: float,
        penalty: float,
    ) -> "Update":
        own = mappings[modality]
        pulls = {n: coupling * (own.T + other) for n, other in mappings.items() if n != modality}
        hessian = atoms @ atoms.T + coupling * len(pulls) * (own @ own.T + np.eye(len(own)))
        return cls(modality, atoms, hessian, pulls, penalty)

    def targets(self, rows: np.ndarray, others: dict[str, np.ndarray]) -> np.ndarray:
        """B. ``rows`` may leave out zero rows at the end."""
        if not others:
            return rows @ self.atoms.T
        targets = add_up(codes @ self.pulls[n] for n, codes in others.items())
        targets[: len(rows)] += rows @ self.atoms.T
        return targets


def without_zero_tail(rows: np.ndarray) -> np.ndarray:
    last = np.flatnonzero(rows.any(axis=1)).max(initial=0)
    return rows[: last + 1]


def update_codes(
    update: Update,
    shard: Shard,
    others: dict[str, StoredTree],
    start: np.ndarray | None,
    out: StoredTree,
) -> tuple[dict[str, Any], np.ndarray]:
    """Store a shard's new codes, and return only what the D and W steps and Eq. 4 need."""
    rows = shard.rows(update.modality)
    fixed = {modality: tree.load() for modality, tree in others.items()}
    if fixed:
        rows = without_zero_tail(rows)
    coded = shard.code(update.hessian, update.targets(rows, fixed), update.penalty, start)
    codes = coded.codes
    out.save(codes)
    all_codes = fixed | {update.modality: codes}
    sums = {
        "energy": np.vdot(rows, rows),
        "cost": coded.cost,
        "uncertified": coded.uncertified,
        "with_rows": codes[: len(rows)].T @ rows,
        "with_codes": {n: codes.T @ other for n, other in all_codes.items()},
    }
    return sums, coded.lengths
