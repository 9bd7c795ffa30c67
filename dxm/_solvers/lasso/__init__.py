"""The sparse coder: screening, the active set and the certificate.

The terms that its files share:

- A *sample* is a row to be coded, and its *support* the atoms with a non-zero coefficient.
- An atom's *correlation* is its inner product with the residual. Where it is compared with a
  threshold, its magnitude is meant, or for non-negative codes its signed value.
- The *level* is the correlation that all atoms of a support have at the optimum. In the plain lasso
  it ends at the penalty. A *violator* is an atom outside the support that exceeds the level.
- *Screening* is one pass over all atoms, which gives each sample a *shortlist* of the most
  correlated. A sample's *pool* is its support and its shortlist.
- A *shard* is a run of atoms that is screened at once. A dictionary in memory is a single one.
- A *round* screens a batch of samples, and solves each exactly over its pool. *Pricing* computes
  the correlations of a pool's atoms. Supports are found in float32 where that is safe, and the
  coefficients are refined in float64.
"""

from dxm._solvers.lasso.batch import BATCH_ROWS
from dxm._solvers.lasso.working_set import Solution, constrained, penalised, solve

__all__ = ["BATCH_ROWS", "Solution", "constrained", "penalised", "solve"]
