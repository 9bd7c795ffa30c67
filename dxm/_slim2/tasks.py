"""How SliM2's training is spread over Dask's workers.

Only Eq. 6 is sharded. A *shard* is some of the training rows: a class or a few for SliM2, a block
for SCDL. Its codes stay in the workspace, and only their sums come back. The client does the rest
of each round from those, and then writes a checkpoint.

==========================  ==================================  ===============
Stage                       A task for each                     Function
==========================  ==================================  ===============
compress-chunks, -classes   span of rows, then shard; once      compression.py
start-dictionaries          fit, on a sample of the rows        _initial_state
sum-rows-MODALITY           piece of a large class, each round  sum_piece
update-codes-MODALITY       shard, each round                   update_codes, or
                                                                join_pieces
==========================  ==================================  ===============
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import add_up, map_tasks, progress, run_task
from dxm._slim2 import algorithm
from dxm._slim2.algorithm import ACCEPTED_VIOLATION, Coded, CodeProblem, CodeSums, State, Weights
from dxm._solvers.group_lasso import group_mixing
from dxm._store.arrays import StoredArray
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, record

START_ROWS = 4096
START_VALUES = 1 << 24

record("coupled_state")(State)  # a checkpoint holds one


class Shard(Protocol):
    @property
    def classes(self) -> Sequence[int]: ...

    def rows(self, modality: str) -> np.ndarray: ...

    def solve(
        self, problem: CodeProblem, targets: np.ndarray, start: np.ndarray | None
    ) -> Coded: ...


@dataclass(frozen=True)
class ClassShard:
    """One class or several, each under a group penalty. Its rows are in the workspace."""

    trees: dict[str, StoredTree]
    bounds: StoredTree  # where each class's rows begin; written last
    classes: list[int]
    weights: list[float]
    cached: bool
    n_pieces: int = 1  # more than one only for a single, large class

    def rows(self, modality: str) -> np.ndarray:
        return self.trees[modality].cached() if self.cached else self.trees[modality].load()

    def solve(self, problem: CodeProblem, targets: np.ndarray, start: np.ndarray | None) -> Coded:
        return problem.solve_by_class(targets, self.bounds.cached(), self.weights, start)


@dataclass(frozen=True)
class RowShard:
    """A block of rows under an l1 penalty. They are read from the data set itself."""

    slices: dict[str, Slice]
    scalings: dict[str, Scaling]
    classes: Sequence[int] = ()

    def rows(self, modality: str) -> np.ndarray:
        return self.scalings[modality](self.slices[modality].read())

    def solve(self, problem: CodeProblem, targets: np.ndarray, start: np.ndarray | None) -> Coded:
        return problem.solve_by_row(targets)


def start(data: TrainingSet, scalings: dict[str, Scaling], n_atoms: int, seed: int) -> State:
    """Algorithm 1's first step, in one task."""
    n_rows = min(START_ROWS, max(START_VALUES // sum(data.widths.values()), 2))
    slices = data.sample(n_rows, seed).slices()
    return run_task("start-dictionaries", _initial_state, scalings, n_atoms, seed, *slices)


def _initial_state(scalings: dict[str, Scaling], n_atoms: int, seed: int, *slices: Slice) -> State:
    rows = {m: scalings[m](raw) for m, raw in read_by_modality(*slices).items()}
    return algorithm.initial_state(rows, n_atoms, seed)


@dataclass(frozen=True)
class Training:
    """Algorithm 1's rounds over some shards, with a checkpoint in ``folder`` after each."""

    shards: Sequence[Shard]
    weights: Weights
    folder: Folder

    def run(self, state: State, max_iter: int, tol: float) -> State:
        with progress("fit", max_iter, done=len(state.objective), unit="round") as bar:
            while not algorithm.is_finished(state, max_iter, tol):
                algorithm.train_round(state, self.weights, partial(self._solve_codes, state))
                self.checkpoint(state, max_iter)
                bar.advance()
        return state

    def checkpoint(self, state: State, max_iter: int) -> None:
        number = len(state.objective)
        self._round_folder(number).tree("state").save(state)
        self.folder.tree("progress").save({"done": number, "total": max_iter})
        self._round_folder(number - 1).delete()

    def resume(self) -> State | None:
        marker = self.folder.tree("progress")
        if not marker.exists():
            return None
        number = marker.load()["done"]
        return self._round_folder(number).tree("state").load()

    def codes(self, number: int, modality: str, shard: int) -> StoredTree:
        """A shard's codes as round ``number`` left them, or for one in pieces its mixing matrix."""
        return self._round_folder(number).tree(f"codes.{modality}.{shard}")

    def _round_folder(self, number: int) -> Folder:
        return self.folder / f"round-{number}"

    def _solve_codes(self, state: State, problem: CodeProblem) -> CodeSums:
        """Solve Eq. 6 with a task for each shard, and add up their sums."""
        modality = problem.modality
        starts = self._warm_starts(state, modality)
        tasks: list[tuple[Any, ...]] = []
        pieces = []
        for i, shard in enumerate(self.shards):
            others = self._latest_codes(state, modality, i)
            out = self.codes(len(state.objective) + 1, modality, i)
            if isinstance(shard, ClassShard) and shard.n_pieces > 1:
                pieces += [(shard, piece, others, out) for piece in range(shard.n_pieces)]
                tasks.append((join_pieces, shard, starts[i], out))
            else:
                tasks.append((update_codes, shard, others, starts[i], out))

        shared = (problem,)
        list(map_tasks(f"sum-rows-{modality}", sum_piece, pieces, shared=shared, quiet=True))
        stage = f"update-codes-{modality}"
        results = map_tasks(stage, _apply, tasks, shared=shared, small_results=False, quiet=True)
        total = None
        lengths = []
        for sums, shard_lengths in results:  # added as they come, since they are large
            total = sums if total is None else add_up([total, sums])
            lengths.append(shard_lengths)
        state.lengths[modality] = np.concatenate(lengths)
        assert total is not None
        return total

    def _warm_starts(self, state: State, modality: str) -> Sequence[np.ndarray | None]:
        """Each shard's part of the last round's ``State.lengths``."""
        if not state.objective:
            return [None] * len(self.shards)
        edges = np.cumsum([len(shard.classes) for shard in self.shards])[:-1]
        return np.split(state.lengths[modality], edges)

    def _latest_codes(self, state: State, modality: str, shard: int) -> dict[str, StoredTree]:
        """A shard's newest codes of the other modalities, when it is the turn of ``modality``.

        Those before it have codes from this round, and those after it from the last, if any.
        """
        order = list(state.dictionaries)
        turn = order.index(modality)
        done = len(state.objective)
        latest = {m: self.codes(done + 1, m, shard) for m in order[:turn]}
        if done:
            latest |= {m: self.codes(done, m, shard) for m in order[turn + 1 :]}
        return latest


def _apply(problem: CodeProblem, task: Callable[..., Any], *args: Any) -> Any:
    """Lets one stage hold two kinds of task."""
    return task(problem, *args)


def update_codes(
    problem: CodeProblem,
    shard: Shard,
    others: dict[str, StoredTree],
    start: np.ndarray | None,
    out: StoredTree,
) -> tuple[CodeSums, np.ndarray]:
    """Store a shard's new codes in ``out``. Returns their sums, and ``Coded.lengths``."""
    rows = shard.rows(problem.modality)
    fixed = {modality: tree.load() for modality, tree in others.items()}
    if fixed:
        rows = without_zero_tail(rows)
    coded = shard.solve(problem, problem.targets(rows, fixed), start)
    out.save(coded.codes)
    return problem.sums(rows, coded, fixed), coded.lengths


def without_zero_tail(rows: np.ndarray) -> np.ndarray:
    """A compressed class's first modality ends in zero rows, which needn't be multiplied."""
    last = np.flatnonzero(rows.any(axis=1)).max(initial=0)
    return rows[: last + 1]


# A large class is shared among workers in *pieces* of its rows. Its codes are A = B·M, where B is
# ``CodeProblem.targets``, and the mixing matrix M, (n_atoms, n_atoms), follows from BᵀB alone. So a
# task for each piece stores its part of B and of the products that hold B. A task for the class
# then finds M and turns those products into A's, without reading a row.


def sum_piece(
    problem: CodeProblem,
    shard: ClassShard,
    piece: int,
    others: dict[str, StoredTree],
    out: StoredTree,
) -> None:
    """Store a piece's B, and its products. ``others`` and ``out`` hold their classes' M."""
    rows = _piece_rows(shard, problem.modality, piece)
    fixed = {name: _targets_tree(tree, piece).load() @ tree.load() for name, tree in others.items()}
    if fixed:
        rows = without_zero_tail(rows)
    targets = problem.targets(rows, fixed)
    targets_tree, sums_tree = _targets_tree(out, piece), _sums_tree(out, piece)
    targets_tree.save(_uncompressed(targets, targets_tree))
    sums = {
        "energy": np.vdot(rows, rows),
        "gram": targets.T @ targets,
        "with_rows": _uncompressed(targets[: len(rows)].T @ rows, sums_tree),
        "with_codes": {name: targets.T @ codes for name, codes in fixed.items()},
    }
    sums_tree.save(sums)


def join_pieces(
    problem: CodeProblem, shard: ClassShard, start: np.ndarray | None, out: StoredTree
) -> tuple[CodeSums, np.ndarray]:
    """Store the class's M, and return what ``update_codes`` would."""
    total = add_up(_sums_tree(out, piece).load() for piece in range(shard.n_pieces))
    [weight] = shard.weights
    penalty = problem.penalty * weight
    class_start = None if start is None else start[0]
    mixing, lengths, violation = group_mixing(problem.hessian, total["gram"], penalty, class_start)
    out.save(mixing)
    with_codes = total["with_codes"] | {problem.modality: total["gram"] @ mixing}
    sums = CodeSums(
        energy=total["energy"],
        cost=penalty * float(lengths.sum()),
        uncertified=int(violation > ACCEPTED_VIOLATION),
        with_rows=mixing.T @ total["with_rows"],
        with_codes={name: mixing.T @ product for name, product in with_codes.items()},
    )
    return sums, lengths[None]


def _piece_rows(shard: ClassShard, modality: str, piece: int) -> np.ndarray:
    tree = shard.trees[modality]

    def load() -> np.ndarray:
        rows = tree.outline()
        start, stop = (len(rows) * edge // shard.n_pieces for edge in (piece, piece + 1))
        return rows[start:stop]

    return tree.keep(piece, load) if shard.cached else load()


def _uncompressed(matrix: np.ndarray, tree: StoredTree) -> StoredArray:
    """Compressing such numbers would take as long as computing them, and save little."""
    layout = matrix.shape, matrix.dtype, max(len(matrix), 1)
    stored = StoredArray(tree.files, f"{tree.path}/matrix", *layout, compressed=False)
    stored.write(0, matrix)
    return stored


def _targets_tree(codes: StoredTree, piece: int) -> StoredTree:
    return StoredTree(codes.files, f"{codes.path}.targets-{piece}")


def _sums_tree(codes: StoredTree, piece: int) -> StoredTree:
    return StoredTree(codes.files, f"{codes.path}.sums-{piece}")
