"""The memory in which one sample after another is solved."""

from typing import NamedTuple

import numpy as np

from dxm._solvers.lasso.inverse_root import InverseRoot, new_inverse_root
from dxm._solvers.simd.operations import CACHE_LINE, padded

CANDIDATES = 12  # atoms whose Gram rows one pass computes together
NO_ROW = CANDIDATES  # a row of zeros in the Gram block


class Workspace(NamedTuple):
    """A *place* indexes the pool: first the support, then a pass's candidates, then the others.

    The code, the residual and the correlations are always float64. The rest is float32 or
    float64 throughout.
    """

    is_float32: bool
    pool: np.ndarray  # by place: the atom
    correlation: np.ndarray  # by place: with the residual, less ridge·code
    errors: np.ndarray  # by place after the support: how far its correlation may be off
    gram_row: np.ndarray  # by place: a candidate's row of ``products``
    products: np.ndarray  # of the candidates, with a column for each place
    noise: np.ndarray  # by row of ``products``: the rounding error of a candidate's correlation
    root: InverseRoot
    # By place in the support:
    code: np.ndarray
    sign: np.ndarray
    surplus: np.ndarray  # correlation − level·sign, which the minimiser brings to zero
    step: np.ndarray  # G⁻¹ surplus: from the code to the minimiser
    slope: np.ndarray  # G⁻¹ sign: how the minimiser moves as the level falls
    # By feature:
    residual: np.ndarray
    float32_residual: np.ndarray
    byte_residual: np.ndarray
    byte_groups: np.ndarray  # the same bytes in fours, for whole cache lines
    zeros: np.ndarray
    # Scratch:
    column: np.ndarray
    values: np.ndarray
    places: np.ndarray
    ids: np.ndarray
    is_pooled: np.ndarray  # by atom of the dictionary


def new_workspace(capacity: int, n_atoms: int, n_features: int, *, in_float32: bool) -> Workspace:
    working = np.float32 if in_float32 else np.float64
    byte_residual = padded((n_features,), np.int8)
    return Workspace(
        is_float32=in_float32,
        pool=np.zeros(capacity, np.uint32),
        correlation=padded((capacity,), np.float64),
        errors=padded((capacity,), np.float64),
        gram_row=np.zeros(capacity, np.uint32),
        products=padded((CANDIDATES + 1, capacity), working),
        noise=np.zeros(CANDIDATES + 1),
        root=new_inverse_root(capacity, working),
        code=padded((capacity,), np.float64),
        sign=padded((capacity,), working),
        surplus=padded((capacity,), working),
        step=padded((capacity,), working),
        slope=padded((capacity,), working),
        residual=padded((n_features,), np.float64)[:n_features],
        float32_residual=padded((n_features,), working)[:n_features],
        byte_residual=byte_residual,
        byte_groups=byte_residual[: n_features + -n_features % CACHE_LINE].view(np.int32),
        zeros=np.zeros(n_features),
        column=padded((capacity,), working),
        values=padded((capacity,), np.float64),
        places=np.zeros(capacity, np.uint32),
        ids=np.zeros(capacity, np.uint32),
        is_pooled=np.zeros(n_atoms, bool),
    )
