"""SliM2 in the order of its paper: Eq. 4, Algorithm 1 (Eq. 6 to 9) and Algorithm 2 (Eq. 10 to 12).

Zhuang et al.: supervised coupled dictionary learning with group structures.

The paper's samples are columns, and here they are rows, so its ``DA`` is ``codes @ atoms`` and its
``WA`` is ``codes @ mapping``. Formulas below are written in that order. Each modality m has:

=====  ===========  =======================
Paper  Here         Shape
=====  ===========  =======================
X      ``rows``     (n_samples, n_features)
D      ``atoms``    (n_atoms, n_features)
A      ``codes``    (n_samples, n_atoms)
W      ``mapping``  (n_atoms, n_atoms)
=====  ===========  =======================

The paper's λ is ``penalty``, β is ``coupling`` and γ is ``mapping_penalty``.

Only Eq. 6 needs the rows, and it splits by class. All else needs just ``CodeSums``, which add up
over any parts of the rows. So ``tasks.py`` shards Eq. 6, and nothing else of a round.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import NamedTuple, TypedDict

import numpy as np
from scipy.linalg import solve_triangular

from dxm._data.matrices import unit_rows
from dxm._estimator.flags import FELL_BACK, UNCERTIFIED, ZERO_CODE, flags_of
from dxm._solvers import lasso
from dxm._solvers.coordinate_descent import descend
from dxm._solvers.dictionary_learning import learn_online, update_atoms
from dxm._solvers.group_lasso import group_lasso
from dxm._solvers.lasso.screening import Dictionary
from dxm._solvers.lasso.weighted import solve_weighted

START_BATCHES = 16
START_PENALTY = 0.1
ATOM_SWEEPS = 20
ACCEPTED_VIOLATION = 1e-5  # of the optimality conditions of Eq. 6
SMALLEST_FRACTION = 1e-9  # stands for no penalty
RIDGES = np.logspace(-3, 2, 11)  # as multiples of the mean of AᵀA's diagonal


@dataclass
class State:
    """What one round of Algorithm 1 hands to the next. Each dict is keyed by modality."""

    seed: int
    dictionaries: dict[str, np.ndarray]
    mappings: dict[str, np.ndarray]
    #: Eq. 4 after each round so far.
    objective: list[float] = field(default_factory=list)
    #: The length of each atom's coefficients in each class: (n_classes, n_atoms).
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    atoms_in_use: dict[str, int] = field(default_factory=dict)
    uncertified: int = 0


@dataclass(frozen=True)
class Weights:
    """Of the terms in Eq. 4: λ for each modality, β and γ."""

    penalties: dict[str, float]
    coupling: float
    mapping_penalty: float


class CodeSums(TypedDict):
    """All that Eq. 4, 7 and 9 need of one modality's rows X and codes A."""

    energy: float  # ‖X‖²
    cost: float  # the penalty on A
    uncertified: int  # solutions of Eq. 6 that weren't shown to be optimal
    with_rows: np.ndarray  # AᵀX, (n_atoms, n_features)
    with_codes: dict[str, np.ndarray]  # AᵀAⁿ, (n_atoms, n_atoms), for every modality n


# Eq. 4: the objective


def objective(state: State, sums: dict[str, CodeSums], weights: Weights) -> float:
    """Eq. 4: Σₘ ‖X − AD‖² + λ·Σ_class ‖A‖₁,₂ + β·Σₙ ‖Aⁿ − AW‖² + γ·‖W‖², with n ≠ m."""
    total = 0.0
    for m, its_sums in sums.items():
        atoms = state.dictionaries[m]
        mapping = state.mappings[m]
        gram = its_sums["with_codes"][m]
        # ‖X − AD‖² and ‖Aⁿ − AW‖² are expanded, so that the sums are enough.
        total += its_sums["energy"] + np.vdot(gram @ atoms - 2 * its_sums["with_rows"], atoms)
        total += its_sums["cost"] + weights.mapping_penalty * np.vdot(mapping, mapping)
        for n in sums:
            if n != m:
                misfit = np.vdot(gram @ mapping - 2 * its_sums["with_codes"][n], mapping)
                total += weights.coupling * (np.trace(sums[n]["with_codes"][n]) + misfit)
    return float(total)


# Algorithm 1: the optimisation


def initial_state(rows: dict[str, np.ndarray], n_atoms: int, seed: int) -> State:
    """Step 1: W = I, and D by online dictionary learning on some of the rows.

    One dictionary is learned for all modalities side by side, so that W = I is a fair start.
    """
    joined = unit_rows(np.hstack([unit_rows(part) for part in rows.values()]))
    atoms = learn_online(joined, n_atoms, START_PENALTY, START_BATCHES, np.random.default_rng(seed))
    edges = np.cumsum([part.shape[1] for part in rows.values()])[:-1]
    parts = np.hsplit(atoms, edges)
    dictionaries = {m: unit_rows(part) for m, part in zip(rows, parts, strict=True)}
    return State(seed, dictionaries, {m: np.eye(n_atoms) for m in rows})


def train_round(
    state: State,
    weights: Weights,
    solve_codes: Callable[[list["CodeProblem"]], dict[str, CodeSums]],
) -> None:
    """Steps 2 to 4, which update ``state``.

    ``solve_codes`` solves Eq. 6 for all training rows, for one modality after another.
    """
    # Step 2. Modalities take turns: updating them at once could raise the objective.
    problems = [
        CodeProblem.of(m, atoms, state.mappings, weights.coupling, weights.penalties[m])
        for m, atoms in state.dictionaries.items()
    ]
    sums = solve_codes(problems)
    # One that went earlier has products with the later one's old codes.
    for earlier, later in combinations(sums, 2):
        sums[earlier]["with_codes"][later] = sums[later]["with_codes"][earlier].T

    rng = np.random.default_rng([state.seed, len(state.objective) + 1])
    for m, own in sums.items():
        gram = own["with_codes"][m]
        atoms = state.dictionaries[m]
        state.dictionaries[m] = update_dictionary(atoms, gram, own["with_rows"], rng)
        state.mappings[m] = update_mapping(m, own["with_codes"], weights)
        state.atoms_in_use[m] = int(np.count_nonzero(gram.diagonal()))
    state.uncertified = int(sum(own["uncertified"] for own in sums.values()))
    state.objective.append(objective(state, sums, weights))


class Coded(NamedTuple):
    """The solution of Eq. 6 for some rows."""

    codes: np.ndarray
    cost: float  # the penalty on them
    uncertified: int
    lengths: np.ndarray  # of each atom's coefficients in each class: (n_classes, n_atoms)


@dataclass(frozen=True)
class CodeProblem:
    """Step 2, Eq. 6, for one modality's codes A, the other modalities' codes Aⁿ being fixed.

    A appears in the coupling term as source and as target. So up to a constant, Eq. 6 is
    tr(A H Aᵀ) − 2·tr(A Bᵀ) plus the penalty, where

        H = D·Dᵀ + β·Σₙ (W·Wᵀ + I)        is ``hessian``, (n_atoms, n_atoms)
        B = X·Dᵀ + Σₙ Aⁿ·β·(Wᵀ + Wⁿ)      is ``targets``, (n_samples, n_atoms)
    """

    modality: str
    atoms: np.ndarray
    hessian: np.ndarray
    #: β·(Wᵀ + Wⁿ) for each other modality n.
    links: dict[str, np.ndarray]
    penalty: float

    @classmethod
    def of(
        cls,
        modality: str,
        atoms: np.ndarray,
        mappings: dict[str, np.ndarray],
        coupling: float,
        penalty: float,
    ) -> "CodeProblem":
        mapping = mappings[modality]
        links = {
            n: coupling * (mapping.T + other) for n, other in mappings.items() if n != modality
        }
        hessian = atoms @ atoms.T + coupling * len(links) * (
            mapping @ mapping.T + np.eye(len(mapping))
        )
        return cls(modality, atoms, hessian, links, penalty)

    def targets(self, rows: np.ndarray, others: dict[str, np.ndarray]) -> np.ndarray:
        """B, of shape (n_rows, n_atoms). ``others`` has the Aⁿ that aren't zero.

        If it has any, ``rows`` may lack the trailing rows of zeros that compression leaves.
        """
        if not others:
            return rows @ self.atoms.T
        first, *rest = (codes @ self.links[n] for n, codes in others.items())
        targets = sum(rest, first)
        targets[: len(rows)] += rows @ self.atoms.T
        return targets

    def solve_by_class(
        self,
        targets: np.ndarray,
        bounds: Sequence[int],
        class_weights: list[float],
        start: np.ndarray | None,
    ) -> Coded:
        """Eq. 6 with the ℓ₁/ℓ₂ norm of Eq. 5, which is a group lasso for each class.

        Class i has the rows ``bounds[i]:bounds[i + 1]``, and λ times ``class_weights[i]``.
        ``start`` is the last round's ``lengths``.
        """
        solutions = []
        for i, (first, last) in enumerate(pairwise(bounds)):
            class_start = None if start is None else start[i]
            penalty = self.penalty * class_weights[i]
            solutions.append(group_lasso(self.hessian, targets[first:last], penalty, class_start))
        lengths = np.array([solution.lengths for solution in solutions])
        return Coded(
            codes=np.concatenate([solution.codes for solution in solutions]),
            cost=self.penalty * float(class_weights @ lengths.sum(axis=1)),
            uncertified=sum(solution.violation > ACCEPTED_VIOLATION for solution in solutions),
            lengths=lengths,
        )

    def solve_by_row(self, targets: np.ndarray) -> Coded:
        """Eq. 6 with the ℓ₁ norm of Eq. 2, which is a lasso for each row. That makes it SCDL."""
        codes, is_solved = descend(self.hessian, targets, self.penalty)
        uncertified = 0
        if not is_solved.all():  # as where the coupling is slight, and H nearly singular
            root = np.linalg.cholesky(self.hessian)
            samples = solve_triangular(root, targets[~is_solved].T, lower=True).T
            solution = lasso.solve(samples, Dictionary(root), lasso.penalised(self.penalty / 2))
            codes[~is_solved] = solution.codes.toarray()
            uncertified = int(solution.uncertified.sum())
        return Coded(codes, self.penalty * np.abs(codes).sum(), uncertified, np.empty(0))

    def sums(self, rows: np.ndarray, coded: Coded, others: dict[str, np.ndarray]) -> CodeSums:
        """What the later steps need of these rows, with ``rows`` and ``others`` as for B."""
        codes = coded.codes
        all_codes = others | {self.modality: codes}
        return CodeSums(
            energy=np.vdot(rows, rows),
            cost=coded.cost,
            uncertified=coded.uncertified,
            with_rows=codes[: len(rows)].T @ rows,
            with_codes={n: codes.T @ other for n, other in all_codes.items()},
        )


def update_dictionary(
    atoms: np.ndarray, gram: np.ndarray, with_rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Step 3, Eq. 7: lower ‖X − AD‖² over atoms in the unit ball, from AᵀA and AᵀX.

    An atom that no code uses doesn't count in Eq. 4. It becomes a random mixture of the atoms,
    which lies where the data does.
    """
    atoms = update_atoms(atoms, gram, with_rows, ATOM_SWEEPS)
    unused = gram.diagonal() == 0
    mixtures = rng.normal(size=(len(atoms), len(atoms)))
    atoms[unused] = unit_rows(mixtures[unused] @ atoms)
    return atoms


def update_mapping(
    modality: str, with_codes: dict[str, np.ndarray], weights: Weights
) -> np.ndarray:
    """Step 4: Eq. 9, which solves the ridge regression of Eq. 8, here for M modalities.

    W = ((M − 1)·AᵀA + (γ/β)·I)⁻¹ · Σₙ AᵀAⁿ.
    """
    others = [product for name, product in with_codes.items() if name != modality]
    ridge = weights.mapping_penalty / weights.coupling * np.eye(len(others[0]))
    return np.linalg.solve(len(others) * with_codes[modality] + ridge, sum(others))


def is_finished(state: State, max_iter: int, tol: float) -> bool:
    """Step 5: after ``max_iter`` rounds, or one that lowered Eq. 4 by under the share ``tol``."""
    if len(state.objective) >= max_iter:
        return True
    if len(state.objective) < 2:
        return False
    previous, latest = state.objective[-2:]
    return previous - latest < tol * previous


# Algorithm 2: retrieval


@dataclass(frozen=True)
class Retrieval:
    """From queries of the source modality m to codes over the atoms of the target modality n.

    ``own`` is the paper's α_q, and ``mapped`` its α_r. Both are (n_queries, n_atoms). The paper's
    Eq. 11 reuses the symbols λ of Eq. 4, but here the two penalties are parameters of their own.
    """

    source_atoms: np.ndarray
    target_atoms: np.ndarray
    mapping: np.ndarray
    coupling: float
    query_penalty: float
    target_penalty: float

    def codes(self, queries: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Steps 1 to 4: each query's α_r, and its flags.

        A fixed number of ``rounds`` takes the place of the paper's "until convergence".
        """
        queries = self._amplified(queries)
        own, first, flags = self.initialise(queries)
        live = first.any(axis=1)

        # A code of atoms that training never used maps to nothing; correlations take its place.
        mapped = first.copy()
        mapped[~live] = queries[~live] @ self.source_atoms.T @ self.mapping
        flags[~live & mapped.any(axis=1)] |= FELL_BACK
        flags[queries.any(axis=1) & ~mapped.any(axis=1)] |= ZERO_CODE
        if not live.any():
            return mapped, flags

        penalties = self._target_penalties(first[live])
        for _ in range(rounds):
            own[live], mapped[live], failed = self.refine(
                queries[live], own[live], mapped[live], penalties
            )
            flags[np.flatnonzero(live)[failed]] |= UNCERTIFIED
        collapsed = live & ~self.rebuilt(mapped).any(axis=1)
        mapped[collapsed] = first[collapsed]
        flags[collapsed] |= FELL_BACK
        return mapped, flags

    def initialise(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step 1, Eq. 10: α_q by a lasso, α_r = α_q·W, and the lasso's flags."""
        solution = _code_alone(queries, self.source_atoms, self.query_penalty)
        own = solution.codes.toarray()
        return own, own @ self.mapping, flags_of(solution)

    def refine(
        self, queries: np.ndarray, own: np.ndarray, mapped: np.ndarray, penalties: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Step 2, Eq. 11: the new α_q and α_r, and which queries are uncertified.

        It is one lasso in the unknowns (α_q, α_r), whose three blocks of columns are the squares
        ‖x_q − α_q·Dᵐ‖², ‖x_r − α_r·Dⁿ‖² and β·‖α_r − α_q·W‖². ``penalties`` has each query's λₙ.
        """
        n_atoms = len(self.mapping)
        root = np.sqrt(self.coupling)
        queries, source = _in_span(queries, self.source_atoms)
        target = np.linalg.qr(self.target_atoms.T).R.T
        rebuilt = mapped @ target  # x_r of Eq. 10 or 12, in the span of the target's atoms
        samples = np.hstack([queries, rebuilt, np.zeros_like(mapped)])
        atoms = np.block(
            [
                [source, np.zeros_like(target), root * self.mapping],
                [np.zeros_like(source), target, -root * np.eye(n_atoms)],
            ]
        )
        both = np.column_stack([np.full(len(own), self.query_penalty), penalties])
        halves = np.repeat(both / 2, n_atoms, axis=1)  # Eq. 11 has no ½ before its squares
        start = np.hstack([own, mapped])
        codes, uncertified = solve_weighted(*_in_span(samples, atoms), halves, start)
        return codes[:, :n_atoms], codes[:, n_atoms:], uncertified

    def rebuilt(self, mapped: np.ndarray) -> np.ndarray:
        """Step 3, Eq. 12: the queries in the target's features, x_r = α_r·Dⁿ."""
        return mapped @ self.target_atoms

    def _amplified(self, queries: np.ndarray) -> np.ndarray:
        """A query so faint that its code would be zero is scaled up; ranking ignores length."""
        strongest = np.abs(queries @ self.source_atoms.T).max(axis=1, initial=0.0)
        faint = (strongest > 0) & (strongest <= self.query_penalty)
        gains = np.ones_like(strongest)
        gains[faint] = 2 * self.query_penalty / strongest[faint]
        return queries * gains[:, None]

    def _target_penalties(self, mapped: np.ndarray) -> np.ndarray:
        """λₙ for each query, as a fraction of the value at which the rounds collapse to zero."""
        fraction = max(self.target_penalty, SMALLEST_FRACTION)
        return fraction * 2 * self.coupling * np.abs(mapped).max(axis=1, initial=0.0)


def mappings_for_queries(
    rows: dict[str, np.ndarray],
    dictionaries: dict[str, np.ndarray],
    query_penalties: dict[str, float],
) -> dict[str, np.ndarray]:
    """Eq. 8 once more, on the codes that Eq. 10 gives training rows. This is not in the paper.

    With atoms to spare and a slight penalty, Eq. 6 writes each row's pair into its code, along
    combinations of atoms that rebuild nothing. W learns to read it there, where a query's code has
    only noise. Queries' codes foretell each other far less well, so γ/β is too small a ridge for
    them, and the one with the least leave-one-out error takes its place.
    """
    from sklearn.linear_model import RidgeCV  # slow to import

    codes = {
        m: _code_alone(rows[m], atoms, query_penalties[m]).codes.toarray()
        for m, atoms in dictionaries.items()
    }
    mappings = {}
    for m, own in codes.items():
        others = np.mean([other for n, other in codes.items() if n != m], axis=0)
        others -= others.mean(axis=0)  # or every query would map to near the mean item
        usual_square = np.vdot(own, own) / own.shape[1] or 1.0
        ridge = RidgeCV(usual_square * RIDGES, fit_intercept=False).fit(own, others)
        mappings[m] = np.reshape(ridge.coef_.T, (own.shape[1], -1))
    return mappings


def _code_alone(rows: np.ndarray, atoms: np.ndarray, penalty: float) -> lasso.Solution:
    """The lasso of Eq. 10, which knows nothing of a row's pair."""
    samples, atoms = _in_span(rows, atoms)
    return lasso.solve(samples, Dictionary(atoms), lasso.penalised(penalty))


def item_vectors(rows: np.ndarray, atoms: np.ndarray) -> np.ndarray:
    """Step 5 ranks items g by their cosine with x_r, which is α_r · (g·Dᵀ) if both have length 1.

    So an item is kept as g·Dᵀ, of shape (n_atoms,), however many features it has. The paper asks
    for the least distance, and doesn't say which.
    """
    return unit_rows(rows) @ atoms.T


def _in_span(samples: np.ndarray, atoms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same lasso in the atoms' own span, which has no more dimensions than atoms."""
    basis, triangle = np.linalg.qr(atoms.T)
    return samples @ basis, triangle.T
