"""Rough lasso codes over a small dictionary, which are all that a step of learning needs.

Greedy coordinate descent changes the one coefficient that is furthest from its optimum. With the
atoms' Gram matrix in the cache, a change is one pass over a row of it. Nothing is certified.

An atom's *input* is its correlation with what the other atoms leave of the sample. Its best
coefficient is the amount by which that lies outside the *bounds*, which are ± the penalty.
"""

from typing import NamedTuple

import numpy as np

from dxm._solvers.jit import bare, bare_kernel, span


class Descent(NamedTuple):
    """The settings. Numbers are float32, so that the passes stay in that precision."""

    lowest: np.float32  # of the bounds. It is −∞ for non-negative codes.
    highest: np.float32
    tolerance: np.float32  # a code is final when no coefficient would change by more
    most_changes: int


class Sums(NamedTuple):
    """Over samples X with codes A, in float32."""

    gram: np.ndarray  # AᵀA, (n_atoms, n_atoms)
    products: np.ndarray  # AᵀX, (n_atoms, n_features)


@bare
def _shrunk(value: np.float32, descent: Descent) -> np.float32:
    inside = value if value < descent.highest else descent.highest
    return value - (inside if inside > descent.lowest else descent.lowest)


@bare
def _take_in(
    change: np.float32,
    couplings: np.ndarray,
    inputs: np.ndarray,
    code: np.ndarray,
    mask: np.int32,
    descent: Descent,
) -> int:
    """Update the inputs for one coefficient's change, and return the atom that is to change next.

    Positive floats sort as their bits do. With an atom's number in the lowest bits, those of
    ``mask``, one maximum of integers finds it.
    """
    kept = np.int32(0x7FFFFFFF - mask)
    best = np.int32(0)
    for atom in span(0, len(inputs)):
        value = inputs[atom] - change * couplings[atom]
        inputs[atom] = value
        bits = np.float32(_shrunk(value, descent) - code[atom]).view(np.int32)
        best = max(best, np.int32(bits & kept | np.int32(atom)))
    return int(best & mask)


@bare
def _descend(
    inputs: np.ndarray, couplings: np.ndarray, descent: Descent, code: np.ndarray, used: np.ndarray
) -> int:
    """From a zero ``code``. Lists in ``used`` each atom as it enters, and returns their count."""
    mask = 1
    while mask < len(code):
        mask = 2 * mask + 1
    atom, change, n_used = 0, np.float32(0), 0
    for _ in range(descent.most_changes):
        atom = _take_in(change, couplings[atom], inputs, code, np.int32(mask), descent)
        best = _shrunk(inputs[atom], descent)
        change = best - code[atom]
        if not abs(change) > descent.tolerance:
            break
        used[n_used] = atom
        n_used += code[atom] == 0
        code[atom] = best
    return n_used


@bare_kernel
def _add_up(
    samples: np.ndarray,
    correlations: np.ndarray,
    couplings: np.ndarray,
    descent: Descent,
    sums: Sums,
    code: np.ndarray,
    used: np.ndarray,
    values: np.ndarray,
) -> float:
    length = 0.0
    for row in range(len(samples)):
        n_used = _descend(correlations[row], couplings, descent, code, used)
        size = 0
        for place in range(n_used):  # an atom that entered twice is zero by its second turn
            atom = used[place]
            used[size], values[size] = atom, code[atom]
            size += code[atom] != 0
            code[atom] = 0
        sample = samples[row]
        for place in range(size):
            value, gram, products = (
                values[place],
                sums.gram[used[place]],
                sums.products[used[place]],
            )
            length += abs(value)
            for other in range(size):
                gram[used[other]] += value * values[other]
            for feature in span(0, len(sample)):
                products[feature] += value * sample[feature]
    return length


def rough_sums(samples: np.ndarray, atoms: np.ndarray, descent: Descent) -> tuple[Sums, float]:
    """Code float32 samples over atoms of unit length. Returns the sums, and the mean objective."""
    couplings = atoms @ atoms.T
    np.fill_diagonal(couplings, 0)
    sums = Sums(np.zeros_like(couplings), np.zeros_like(atoms))
    code = np.zeros(len(atoms), np.float32)
    used = np.empty(descent.most_changes, np.uint32)
    values = np.empty(descent.most_changes, np.float32)
    length = _add_up(samples, samples @ atoms.T, couplings, descent, sums, code, used, values)
    rebuilt = np.vdot(sums.gram, couplings) + np.trace(sums.gram)  # ‖AD‖²
    misfit = np.vdot(samples, samples) - 2 * np.vdot(sums.products, atoms) + rebuilt
    return sums, float(misfit / 2 + descent.highest * length) / len(samples)
