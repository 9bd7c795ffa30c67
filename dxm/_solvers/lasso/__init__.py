"""The sparse coder: screening, the active set, the certificate and the processor's kernels."""

from dxm._solvers.lasso.working_set import BATCH_ROWS, Solution, constrained, penalised, solve

__all__ = ["BATCH_ROWS", "Solution", "constrained", "penalised", "solve"]
