"""Algorithm 2: from a query to a code in the target's dictionary."""

from dataclasses import dataclass

import numpy as np

from dxm._estimator.flags import FELL_BACK, UNCERTIFIED, ZERO_CODE, flags_of
from dxm._solvers import lasso
from dxm._solvers.lasso.screening import Dictionary
from dxm._solvers.lasso.weighted import solve_weighted

SMALLEST_FRACTION = 1e-9  # stands for no penalty


def _reduced(samples: np.ndarray, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same lasso in the atoms' own span, which has no more dimensions than atoms."""
    basis, triangle = np.linalg.qr(atoms.T)
    return samples @ basis, triangle.T


@dataclass(frozen=True)
class Retrieval:
    source_atoms: np.ndarray
    target_atoms: np.ndarray
    mapping: np.ndarray
    coupling: float
    query_penalty: float
    target_penalty: float

    def codes(self, queries: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Each query's code over the target's atoms, and its flags."""
        queries = self._amplified(queries)
        samples, atoms = _reduced(queries, self.source_atoms)
        solution = lasso.solve(samples, Dictionary(atoms), lasso.penalised(self.query_penalty))
        own = solution.codes.toarray()
        flags = flags_of(solution)
        first = own @ self.mapping  # Eq. 10
        live = first.any(axis=1)

        # A code of atoms that training never used maps to nothing; correlations take its place.
        mapped = first.copy()
        mapped[~live] = queries[~live] @ self.source_atoms.T @ self.mapping
        flags[~live & mapped.any(axis=1)] |= FELL_BACK
        flags[queries.any(axis=1) & ~mapped.any(axis=1)] |= ZERO_CODE
        if not live.any():
            return mapped, flags

        penalties = self.target_penalties(first[live])
        for _ in range(rounds):
            own[live], mapped[live], failed = self.refine(
                queries[live], own[live], mapped[live], penalties
            )
            flags[np.flatnonzero(live)[failed]] |= UNCERTIFIED
        collapsed = live & ~(mapped @ self.target_atoms).any(axis=1)
        mapped[collapsed] = first[collapsed]
        flags[collapsed] |= FELL_BACK
        return mapped, flags

    def _amplified(self, queries: np.ndarray) -> np.ndarray:
        """A query so faint that its code would be zero is made louder; ranking ignores length."""
        strongest = np.abs(queries @ self.source_atoms.T).max(axis=1, initial=0.0)
        faint = (strongest > 0) & (strongest <= self.query_penalty)
        gains = np.ones_like(strongest)
        gains[faint] = 2 * self.query_penalty / strongest[faint]
        return queries * gains[:, None]

    def target_penalties(self, mapped: np.ndarray) -> np.ndarray:
        """λₙ for each query, as a fraction of the value at which the rounds collapse to zero."""
        fraction = max(self.target_penalty, SMALLEST_FRACTION)
        return fraction * 2 * self.coupling * np.abs(mapped).max(axis=1, initial=0.0)

    def refine(
        self, queries: np.ndarray, own: np.ndarray, mapped: np.ndarray, penalties: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Eq. 12, then Eq. 11 as one lasso. Returns both codes, and which are uncertified."""
        n_atoms = len(self.mapping)
        root = np.sqrt(self.coupling)
        queries, source = _reduced(queries, self.source_atoms)
        target = np.linalg.qr(self.target_atoms.T).R.T
        samples = np.hstack([queries, mapped @ target, np.zeros_like(mapped)])
        atoms = np.block(
            [
                [source, np.zeros_like(target), root * self.mapping],
                [np.zeros_like(source), target, -root * np.eye(n_atoms)],
            ]
        )
        both = np.column_stack([np.full(len(own), self.query_penalty), penalties])
        halves = np.repeat(both / 2, n_atoms, axis=1)  # Eq. 11 has no ½ before its squares
        start = np.hstack([own, mapped])
        codes, uncertified = solve_weighted(*_reduced(samples, atoms), halves, start)
        return codes[:, :n_atoms], codes[:, n_atoms:], uncertified
