"""The sparse coder: screening, the active set and the certificate."""

from dxm._solvers.lasso.batch import BATCH_ROWS
from dxm._solvers.lasso.working_set import Solution, constrained, penalised, solve

__all__ = ["BATCH_ROWS", "Solution", "constrained", "penalised", "solve"]
