"""The solver's public face."""

import numpy as np
from scipy import sparse

from dxm._data import parameters as rules
from dxm._data.matrices import Matrix, as_matrix, stack
from dxm._errors import InputError
from dxm._estimator import flags
from dxm._runtime.rows import Slice, as_rows, cut, folders_of, ranges
from dxm._runtime.tasks import map_tasks, using_stores
from dxm._solvers import lasso
from dxm._solvers.lasso import small
from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.screening import Dictionary
from dxm._store.arrays import LazyRows
from dxm._types import RowsLike


def sparse_code(
    samples: RowsLike,
    dictionary: RowsLike,
    *,
    penalty: float | None = None,
    epsilon: float | None = None,
    ridge: float = 0.0,
    positive: bool = False,
) -> sparse.csr_array:
    """Code each sample y as x, with xD close to y. Nothing is normalised.

    Every code is certified against the whole dictionary to a relative duality gap of 1e-5. A
    ``DxmWarning`` counts any that isn't, and any sample that no code brings within ``epsilon``;
    such a sample gets the least-squares limit.

    Parameters
    ----------
    samples
        Shape (n_samples, n_features), dense or sparse.
    dictionary
        D, of shape (n_atoms, n_features), dense or sparse.
    penalty
        Minimise ½‖y − xD‖² + penalty·‖x‖₁ + ½·ridge·‖x‖².
    epsilon
        Instead, minimise ‖x‖₁ subject to ‖y − xD‖ ≤ epsilon.
    ridge
        Only with ``penalty``.
    positive
        Keep x ≥ 0.

    Returns
    -------
    The codes, of shape (n_samples, n_atoms), in float64.

    Examples
    --------
    >>> import dxm
    >>> atoms = [[1.0, 0.0], [0.0, 1.0], [0.6, 0.8]]
    >>> codes = dxm.sparse_code([[3.0, 4.0]], atoms, penalty=0.5)
    >>> codes.toarray().round(2)
    array([[0. , 0. , 4.5]])
    """
    problem = problem_of(penalty, epsilon, ridge, positive)
    rows = as_rows(samples, "samples")
    atoms = as_atoms(dictionary)
    if rows.shape[1] != atoms.shape[1]:
        raise InputError(
            f"Samples have {rows.shape[1]} features, but atoms have {atoms.shape[1]}. "
            "Both are rows."
        )
    blocks = ranges(rows.shape[0], lasso.BATCH_ROWS) or [(0, 0)]
    tasks = [(cut(rows, *block, "samples"),) for block in blocks]
    with using_stores(*folders_of(rows)):
        parts = list(map_tasks("sparse-code", _code, tasks, shared=(Dictionary(atoms), problem)))
    marks = np.concatenate([flags.flags_of(part) for part in parts])
    flags.warn_of(marks, "codes")
    return stack([part.codes for part in parts])


def as_atoms(dictionary: RowsLike) -> Matrix:
    if isinstance(dictionary, LazyRows):
        dictionary = dictionary.read()
    atoms = as_matrix(dictionary, "dictionary")
    if not atoms.shape[0]:
        raise InputError("The dictionary has no atoms.")
    return atoms


def problem_of(
    penalty: float | None, epsilon: float | None, ridge: float, positive: bool
) -> Problem:
    rules.NON_NEGATIVE.check("ridge", ridge)
    rules.BOOLEAN.check("positive", positive)
    if epsilon is None and penalty is not None:
        rules.NON_NEGATIVE.check("penalty", penalty)
        if not penalty and not ridge:
            raise InputError("A penalty of 0 needs a ridge. For the exact fit, pass epsilon=0.")
        return lasso.penalised(penalty, ridge, positive)
    if epsilon is None or penalty is not None:
        raise InputError("Pass one of penalty and epsilon.")
    rules.NON_NEGATIVE.check("epsilon", epsilon)
    if ridge:
        raise InputError("ridge goes with penalty, not with epsilon.")
    return lasso.constrained(epsilon, positive)


def _code(dictionary: Dictionary, problem: Problem, samples: Slice) -> lasso.Solution:
    return small.solve(samples.read(), dictionary, problem)
