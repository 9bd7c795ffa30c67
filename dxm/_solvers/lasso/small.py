"""Small lasso problems in plain NumPy, which would be over long before the kernels are compiled.

All rows follow their solution paths together, from a zero code down to the penalty. An answer is
kept only if it is certified and is the problem's only solution, so it is the kernels' answer too.
The choice of solver follows from the problem alone, never from what has been compiled.
"""

from typing import TypeAlias, TypeGuard

import numpy as np
from scipy import sparse

from dxm._solvers.lasso import class_residuals as compiled
from dxm._solvers.lasso import working_set
from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.rounds import TOLERANCE
from dxm._solvers.lasso.screening import BaseDictionary, Dictionary
from dxm._solvers.lasso.working_set import Solution

MOST_ROWS = 256  # the blocks of a large job are longer
MOST_FEATURES = 32  # they bound a code's non-zeros, and so the path's steps
MOST_VALUES = 1 << 16  # of the dictionary
STEPS_A_FEATURE = 8
MARGIN = 1e-9  # a relative difference below it counts as a tie

Samples: TypeAlias = np.ndarray | sparse.csr_array


def _is_small(dictionary: BaseDictionary, samples: Samples) -> TypeGuard[Dictionary]:
    return (
        isinstance(samples, np.ndarray)
        and isinstance(dictionary, Dictionary)
        and not dictionary.is_sparse
        and len(samples) <= MOST_ROWS
        and dictionary.n_features <= MOST_FEATURES
        and 0 < dictionary.n_atoms * dictionary.n_features <= MOST_VALUES
    )


def solve(
    samples: Samples,
    dictionary: BaseDictionary,
    problem: Problem,
    excluded: np.ndarray | None = None,
) -> Solution:
    """``working_set.solve``, which is called only for what is large, or not a plain lasso."""
    is_plain = problem.penalty > 0 and not (problem.ridge or problem.positive)
    if not (is_plain and _is_small(dictionary, samples)):
        return working_set.solve(samples, dictionary, problem, excluded=excluded)
    rows = np.asarray(samples, float)
    atoms = np.asarray(dictionary.atoms, float)
    if excluded is None:
        excluded = np.empty((len(rows), 0), int)
    usable = np.ones((len(rows), len(atoms)), bool)
    row, place = np.nonzero(excluded >= 0)
    usable[row, excluded[row, place]] = False
    with np.errstate(all="ignore"):  # a row that overflows isn't certified
        codes, is_regular = _follow_paths(rows, atoms, usable, problem.penalty)
        left = ~(is_regular & _is_only_solution(rows, atoms, usable, codes, problem.penalty))
    uncertified = np.zeros(len(rows), bool)
    if left.any():
        rest = working_set.solve(rows[left], dictionary, problem, excluded=excluded[left])
        codes[left] = rest.codes.toarray()
        uncertified[left] = rest.uncertified
    return Solution(sparse.csr_array(codes), uncertified, np.zeros(len(rows), bool))


def class_residuals(
    samples: Samples, dictionary: BaseDictionary, codes: sparse.csr_array, shares: sparse.csr_array
) -> np.ndarray:
    """‖y − Σⱼ xⱼ·shares[j, c]·dⱼ‖ for each sample y and class c."""
    if not _is_small(dictionary, samples):
        return compiled.class_residuals(samples, dictionary, codes, shares)
    used = np.unique(codes.indices)
    coefficients = codes[:, used].toarray()
    atoms = np.asarray(dictionary.atoms[used], float)
    lengths = [
        np.linalg.norm(samples - (coefficients * share) @ atoms, axis=1)
        for share in shares[used].toarray().T
    ]
    return np.column_stack(lengths)


def _follow_paths(
    samples: np.ndarray, atoms: np.ndarray, usable: np.ndarray, penalty: float
) -> tuple[np.ndarray, np.ndarray]:
    """The codes, and which of them reached the penalty on a support of independent atoms."""
    n_rows, n_features = samples.shape
    codes = np.zeros((n_rows, len(atoms)))
    is_regular = np.zeros(n_rows, bool)
    # The rows that are still on their way, and their supports. An empty slot has the sign 0.
    rows = np.arange(n_rows)
    ids = np.zeros((n_rows, 1), int)
    signs = np.zeros((n_rows, 1))
    for _ in range(STEPS_A_FEATURE * n_features):
        if not len(rows):
            break
        support = atoms[ids] * signs[:, :, None]
        fit, slope = _magnitudes(samples[rows], support, signs != 0)
        entry_level, atom, sign = _next_entry(
            samples[rows], atoms, usable[rows], support, fit, slope
        )
        exit_levels = np.where(fit < 0, fit / slope, 0.0)
        exit_level = exit_levels.max(axis=1)

        arrived = np.maximum(entry_level, exit_level) <= penalty
        row, slot = np.nonzero(arrived[:, None] & (signs != 0))
        codes[rows[row], ids[row, slot]] = (signs * (fit - penalty * slope))[row, slot]
        is_regular[rows[arrived]] = _are_independent(support[arrived])

        if signs.all(axis=1).any():
            ids, signs = (np.pad(slots, ((0, 0), (0, 1))) for slots in (ids, signs))
        enters = entry_level > exit_level
        slot = np.where(enters, np.abs(signs).argmin(axis=1), exit_levels.argmax(axis=1))
        ids[np.arange(len(rows)), slot] = atom
        signs[np.arange(len(rows)), slot] = np.where(enters, sign, 0.0)
        rows, ids, signs = rows[~arrived], ids[~arrived], signs[~arrived]
    return codes, is_regular


def _magnitudes(
    samples: np.ndarray, support: np.ndarray, filled: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """On a support of signed atoms, the coefficients at a level are ``fit − level·slope``."""
    gram = support @ support.transpose(0, 2, 1)
    slots = np.arange(gram.shape[1])
    gram[:, slots, slots] += ~filled
    sides = np.stack([np.einsum("rsf,rf->rs", support, samples), filled], axis=2)
    try:
        solved = np.linalg.solve(gram, sides)
    except np.linalg.LinAlgError:  # dependent atoms, which are left to the kernels
        solved = np.full(sides.shape, np.nan)
    return solved[:, :, 0], solved[:, :, 1]


def _next_entry(
    samples: np.ndarray,
    atoms: np.ndarray,
    usable: np.ndarray,
    support: np.ndarray,
    fit: np.ndarray,
    slope: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The highest level that an outside atom's correlation meets, that atom, and its sign."""
    # At a level, the correlations are base + level·rate.
    base = (samples - np.einsum("rs,rsf->rf", fit, support)) @ atoms.T
    rate = np.einsum("rs,rsf->rf", slope, support) @ atoms.T
    # An atom of the support keeps pace with the level: both of its terms vanish.
    levels = usable * np.abs(base) / np.maximum(1 - np.sign(base) * rate, MARGIN)
    atom = levels.argmax(axis=1)
    rows = np.arange(len(samples))
    return levels[rows, atom], atom, np.sign(base[rows, atom])


def _are_independent(support: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(support, axis=2)
    directions = support / np.where(lengths > 0, lengths, 1.0)[:, :, None]
    ranks = np.linalg.matrix_rank(directions, tol=MARGIN**0.5)
    return np.asarray(ranks == np.count_nonzero(lengths, axis=1))


def _is_only_solution(
    samples: np.ndarray, atoms: np.ndarray, usable: np.ndarray, codes: np.ndarray, penalty: float
) -> np.ndarray:
    """Whether the duality gap is closed, with no unused atom that ties with the support."""
    residuals = samples - codes @ atoms
    correlations = usable * np.abs(residuals @ atoms.T)
    squares = np.square(residuals).sum(axis=1)
    primal = 0.5 * squares + penalty * np.abs(codes).sum(axis=1)
    scale = penalty / np.maximum(correlations.max(axis=1), penalty)
    dual = scale * (samples * residuals).sum(axis=1) - 0.5 * scale**2 * squares
    is_untied = ((correlations < penalty * (1 - MARGIN)) | (codes != 0)).all(axis=1)
    return np.asarray(is_untied & (primal - dual <= TOLERANCE * primal))
