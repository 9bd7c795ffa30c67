"""The batched working-set solver for l1 problems over a dictionary of any size.

One matrix product shortlists atoms for a whole batch of residuals; each sample is then solved
exactly over its shortlist. This repeats for the samples whose duality gap is still open.
"""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse

from dxm._solvers.lasso import rounds, shortlists
from dxm._solvers.lasso.active_set import Problem
from dxm._solvers.lasso.batch import (
    CERTIFIED,
    OPEN,
    OUT_OF_REACH,
    STALLED,
    Batch,
    codes_of,
    dense_blocks,
    new_batch,
    with_capacity,
    with_root_capacity,
)
from dxm._solvers.lasso.screening import BaseDictionary, Dictionary, Precision
from dxm._solvers.lasso.shortlists import Shortlists
from dxm._solvers.lasso.streaming import over_pools
from dxm._solvers.lasso.workspace import Workspace, new_workspace

MAX_ROUNDS = 200
# A longer shortlist saves products, which pays only where they are dear.
SHORTEST_LIST = 64
LONGEST_LIST = 320
ATOMS_A_PLACE = 80
PLACES_A_NONZERO = 3
STRETCH = 4  # of the list of a row that has stalled
NEAR = 0.75  # atoms below this share of the level are not worth a place on a shortlist
BLUR = 0.2  # the share of the level that a product's error may reach
# Rounds on every 32nd and 8th atom cost little, and bring the residual close enough to its end
# that the first full product finds most of the support.
WARM_UP_STRIDES = (32, 8)
WARM_UP_ATOMS = 2000
# Float32 can find a support if its products neither overflow nor drown the level.
FLOAT32_RANGE = 1e6
FLOAT32_LEVEL = 3e-4
# A float32 sample keeps its support's factor between rounds, to spare factorising it again. The
# buffer for those comes in two sizes, in atoms. A larger support is factorised anew.
SMALL_ROOT = 48
LARGE_ROOT = 128


class Solution(NamedTuple):
    """Codes, and the rows that they don't fully answer."""

    codes: sparse.csr_array
    uncertified: np.ndarray  # the duality gap stayed open
    out_of_reach: np.ndarray  # no code meets epsilon; this is the least-squares limit


def penalised(penalty: float, ridge: float = 0.0, positive: bool = False) -> Problem:
    """½‖y − xD‖² + penalty·‖x‖₁ + ½·ridge·‖x‖²."""
    return Problem(float(penalty), 0.0, float(ridge), bool(positive), False)


def constrained(epsilon: float, positive: bool = False) -> Problem:
    """‖x‖₁ subject to ‖y − xD‖ ≤ epsilon."""
    return Problem(0.0, float(epsilon), 0.0, bool(positive), True)


def solve(
    samples: np.ndarray | sparse.csr_array,
    dictionary: BaseDictionary,
    problem: Problem,
    *,
    excluded: np.ndarray | None = None,
    neighbours: int | None = None,
) -> Solution:
    """Code each row of ``samples``, and certify it against every atom that it may use.

    ``samples`` is (n_samples, n_features), and row i may not use the atoms ``excluded[i]``. With
    ``neighbours``, a penalised problem is solved over that many of each row's most correlated
    atoms, and one more for each column of ``excluded``.
    """
    codes, states = [], []
    solver = _Solver(dictionary, problem)
    for batch in _batches(samples, dictionary, problem, excluded):
        if neighbours is None:
            batch = solver.over_all(batch)
        else:
            batch = solver.over_neighbours(batch, neighbours)
        codes.append(codes_of(batch, dictionary.n_atoms))
        states.append(batch.states)
    matrix = codes[0] if len(codes) == 1 else sparse.vstack(codes, format="csr")
    matrix.sort_indices()
    state = np.concatenate(states)
    return Solution(matrix, uncertified=state < CERTIFIED, out_of_reach=state == OUT_OF_REACH)


def _batches(
    samples: np.ndarray | sparse.csr_array,
    dictionary: BaseDictionary,
    problem: Problem,
    excluded: np.ndarray | None,
) -> Iterator[Batch]:
    # A small dictionary is left to float64 alone, and so needs one solver compiled, not two.
    is_large = dictionary.precisions[0] < Precision.SINGLE
    may_use_float32 = is_large and _fits_float32(dictionary.longest)
    for block, rows in dense_blocks(samples):
        batch = new_batch(rows, problem)
        if excluded is not None:
            batch = batch._replace(excluded=np.array(excluded[block], int, order="C"))
        if may_use_float32:
            batch = batch._replace(are_float32=_fits_float32(batch.lengths))
        yield batch


def _fits_float32(lengths: float | np.ndarray) -> np.ndarray:
    return np.logical_and(lengths > 1 / FLOAT32_RANGE, lengths < FLOAT32_RANGE)


class _Solver:
    """The rounds of one batch after another, and the workspaces that they share."""

    def __init__(self, dictionary: BaseDictionary, problem: Problem) -> None:
        self.dictionary = dictionary
        self.problem = problem
        self._capacity = 0
        self._workspaces: dict[bool, Workspace] = {}

    def over_all(self, batch: Batch) -> Batch:
        dictionary = self.dictionary
        warm_up = []
        if not dictionary.is_sparse:
            warm_up = [s for s in WARM_UP_STRIDES if dictionary.n_atoms >= s * WARM_UP_ATOMS]
        places = min(max(dictionary.n_atoms // ATOMS_A_PLACE, SHORTEST_LIST), LONGEST_LIST)
        first_places = places // (4 if warm_up else 2)  # few atoms of the first round will stay
        coarsest = np.full(len(batch.samples), dictionary.precisions[0])
        stretches = np.ones(len(batch.samples), int)
        for number, stride in enumerate(warm_up + [1] * MAX_ROUNDS):
            is_open = batch.states == OPEN
            if not is_open.any():
                break
            precisions = self._sharpened(batch, coarsest) if number else coarsest.copy()
            batch.are_float32[precisions == Precision.DOUBLE] = False
            self._forbid_float32(batch)
            scope = rounds.ALL_ATOMS if stride == 1 else rounds.SOME_ATOMS
            for precision in map(Precision, set(precisions[is_open].tolist())):
                rows = np.flatnonzero(is_open & (precisions == precision))
                new_places = stretches[rows] * (places if number else first_places)
                lists = self._shortlist(batch, rows, new_places, precision, stride)
                batch = self._with_room(batch, rows, lists)
                advance = partial(self._advance, batch, scope, precision)
                over_pools(dictionary, batch, rows, lists, advance)
            # Near ties hide within the products' error. Such a row gets longer lists, and if it
            # stalls again, floats: a few rows don't repay another packed copy of the dictionary.
            is_stalled = (batch.states == STALLED) & (precisions < Precision.DOUBLE)
            again = is_stalled & (stretches > 1)
            coarsest[again] = np.maximum(precisions[again] + 1, Precision.SINGLE)
            stretches[is_stalled] = STRETCH
            batch.states[is_stalled] = OPEN
        if self.problem.constrained:
            self._finish(batch)
        return batch

    def over_neighbours(self, batch: Batch, neighbours: int) -> Batch:
        is_due = batch.states == OPEN
        neighbours += min(batch.excluded.shape[1], neighbours)  # excluded atoms may take places
        keep = min(neighbours, self.dictionary.n_atoms)
        self._forbid_float32(batch)
        # Bytes seldom tell the last neighbour from the next atom.
        for precision in (one for one in self.dictionary.precisions if one != Precision.BYTE):
            rows = np.flatnonzero(is_due)
            if not len(rows):
                break
            spare = 0 if precision == Precision.DOUBLE else keep // 4 + 32
            lists = self.dictionary.shortlist(
                batch.samples[rows],
                np.zeros(len(rows)),
                np.full(len(rows), keep + spare),
                positive=self.problem.positive,
                precision=precision,
                leeway=0,
            )
            batch = self._with_room(batch, rows, lists)
            advance = partial(self._advance_on_nearest, batch, is_due, keep, precision)
            over_pools(self.dictionary, batch, rows, lists, advance)
        return batch

    def _advance_on_nearest(
        self,
        batch: Batch,
        is_due: np.ndarray,
        keep: int,
        screened: Precision,
        atoms: Dictionary,
        rows: np.ndarray,
        lists: Shortlists,
    ) -> None:
        """Solve the rows whose ``keep`` nearest atoms are certain. The others stay due."""
        if screened != Precision.DOUBLE:
            shortlists.keep_sure(atoms.atoms, batch.samples[rows], self.problem.positive, lists)
            lists.limits[:] = keep
            shortlists.trim(lists, 0)
            is_sure = lists.counts == keep
            rows, lists = rows[is_sure], lists.of_rows(is_sure)
        self._advance(batch, rounds.ONLY_THESE, screened, atoms, rows, lists)
        is_due[rows] = False

    def _forbid_float32(self, batch: Batch) -> None:
        is_drowned = batch.levels < FLOAT32_LEVEL * self.dictionary.longest * batch.lengths
        batch.are_float32[is_drowned] = False

    def _sharpened(self, batch: Batch, coarsest: np.ndarray) -> np.ndarray:
        """For each row, the cheapest precision from ``coarsest`` on that doesn't blur its level."""
        precisions = coarsest.copy()
        for coarse, finer in pairwise(self.dictionary.precisions):
            is_blurred = self.dictionary.product_error(coarse) * batch.misfits > BLUR * batch.levels
            precisions[is_blurred & (precisions == coarse)] = finer
        return precisions

    def _shortlist(
        self, batch: Batch, rows: np.ndarray, places: np.ndarray, precision: Precision, stride: int
    ) -> Shortlists:
        levels, sizes = batch.levels[rows], batch.sizes[rows]
        return self.dictionary.shortlist(
            batch.residuals[rows],
            np.where(levels < np.inf, NEAR * levels, 0.0),
            sizes + np.maximum(places, PLACES_A_NONZERO * sizes),
            positive=self.problem.positive,
            precision=precision,
            stride=stride,
        )

    def _with_room(self, batch: Batch, rows: np.ndarray, lists: Shortlists) -> Batch:
        """The batch, with space for whatever supports these shortlists may lead to."""
        needed = (batch.sizes[rows] + lists.counts).max(initial=0) + 1
        if needed > self._capacity:
            self._capacity = needed + needed // 4 + SHORTEST_LIST
            self._workspaces.clear()
        if batch.ids.shape[1] < self._capacity:
            batch = with_capacity(batch, self._capacity)
        if batch.are_float32.any():
            are_short = 2 * batch.sizes.sum() <= SMALL_ROOT * len(batch.sizes)
            batch = with_root_capacity(batch, SMALL_ROOT if are_short else LARGE_ROOT)
        return batch

    def _advance(
        self,
        batch: Batch,
        scope: int,
        screened: Precision,
        atoms: Dictionary,
        rows: np.ndarray,
        lists: Shortlists,
    ) -> None:
        """One round, in float32 for the rows that allow it, and else or then in float64."""
        for in_float32 in (True, False):
            if (batch.are_float32[rows] == in_float32).any():
                source, work = atoms.source(in_float32, screened), self._workspace(in_float32)
                rounds.advance(source, self.problem, batch, rows, lists, scope, work)

    def _finish(self, batch: Batch) -> None:
        """Exact fits and samples out of reach end at the least-squares limit of their support."""
        is_exact_fit = self.problem.epsilon < rounds.EXACT_FIT * batch.lengths
        is_due = (batch.states == OUT_OF_REACH) | ((batch.states == CERTIFIED) & is_exact_fit)
        if not is_due.any():
            return

        def finish(atoms: Dictionary, rows: np.ndarray, _: Shortlists) -> None:
            source, work = atoms.source(False), self._workspace(False)
            rounds.finish_by_least_squares(source, self.problem, batch, rows, work)

        rows = np.flatnonzero(is_due)
        empty = shortlists.new_shortlists(np.zeros(len(rows)), np.zeros(len(rows), int))
        over_pools(self.dictionary, batch, rows, empty, finish)

    def _workspace(self, in_float32: bool) -> Workspace:
        if in_float32 not in self._workspaces:
            shape = self.dictionary.n_atoms, self.dictionary.n_features
            self._workspaces[in_float32] = new_workspace(
                self._capacity, *shape, in_float32=in_float32
            )
        return self._workspaces[in_float32]
