"""How SliM2's training is spread over Dask's workers.

Only Eq. 6 is sharded. A *shard* is some of the training rows: a class or a few for SliM2, a block
for SCDL. A row's codes depend on no other shard's, so one task takes a shard through all
modalities. The codes stay in the workspace, and the workers add up their sums. The client does the
rest of each round from those, and writes a checkpoint while the next round runs.

====================  ==========================================  ==============
Stage                 A task for each                             Function
====================  ==========================================  ==============
compress-…            span of rows, and then shard; once          compression.py
start-dictionaries    block of rows, for a sample of them; once   _read_sample
update-codes          shard, each round                           update_codes
sum-rows-MODALITY     piece of a large class, each round          sum_piece
join-sums-MODALITY    large class, each round                     join_pieces
refit-mappings        block of rows, for a sample; if needed      _read_sample
====================  ==========================================  ==============
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypedDict, TypeVar

import numpy as np

from dxm._data.labels import Labels
from dxm._data.matrices import Matrix, stack
from dxm._estimator.training_set import TrainingSet, read_by_modality
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice, ranges
from dxm._runtime.tasks import add, map_tasks, progress, reduce_tasks
from dxm._slim2 import algorithm
from dxm._slim2.algorithm import ACCEPTED_VIOLATION, Coded, CodeProblem, CodeSums, State, Weights
from dxm._solvers.group_lasso import group_mixing
from dxm._store.arrays import StoredArray
from dxm._store.at_once import at_once, together
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, record

T = TypeVar("T")

START_ROWS = 4096
START_VALUES = 1 << 24
SUMMED_TOGETHER = 2
SMALL_SUMS = 2 << 20  # bytes

record("coupled_state")(State)  # a checkpoint holds one


@dataclass(frozen=True)
class ClassShard:
    """One class or several, each under a group penalty."""

    #: It has each modality's "rows", and the "bounds" at which each class's rows begin.
    tree: StoredTree
    classes: list[int]
    weights: list[float]
    cached: bool
    n_pieces: int = 1  # more than one only for a single, large class

    def save(self, rows: dict[str, np.ndarray], bounds: list[int]) -> None:
        def write(modality: str) -> StoredArray:
            return uncompressed(rows[modality], self.tree, modality, self.n_pieces)

        stored = dict(zip(rows, at_once(write, rows), strict=True))
        self.tree.save({"rows": stored, "bounds": bounds})

    def _outline(self) -> dict[str, Any]:
        return self.tree.keep("outline", self.tree.outline)

    def rows(self, piece: int = 0, only: str | None = None) -> dict[str, np.ndarray]:
        """A piece's rows of one modality or of all. A shard that is whole is its only piece."""
        stored = self._outline()["rows"]

        def read(modality: str) -> np.ndarray:
            step = stored[modality].chunk_rows
            return stored[modality][piece * step : (piece + 1) * step]

        def kept(modality: str) -> np.ndarray:
            return self.tree.keep((modality, piece), partial(read, modality))

        modalities = [only] if only else list(stored)
        return dict(
            zip(modalities, at_once(kept if self.cached else read, modalities), strict=True)
        )

    def solve(self, problem: CodeProblem, targets: np.ndarray, start: np.ndarray | None) -> Coded:
        return problem.solve_by_class(targets, self._outline()["bounds"], self.weights, start)


@dataclass(frozen=True)
class RowShard:
    """A block of rows under an l1 penalty. They are read from the data set itself."""

    slices: list[Slice]
    scalings: dict[str, Scaling]
    classes: Sequence[int] = ()

    def rows(self) -> dict[str, np.ndarray]:
        return {m: self.scalings[m](raw) for m, raw in read_by_modality(*self.slices).items()}

    def solve(self, problem: CodeProblem, targets: np.ndarray, start: np.ndarray | None) -> Coded:
        return problem.solve_by_row(targets)


Shard = ClassShard | RowShard


class Solved(TypedDict):
    """What Eq. 6 gives for one modality of some shards. Those of different shards add up."""

    sums: CodeSums
    #: Each shard's number, with its ``Coded.lengths``.
    lengths: list[tuple[int, np.ndarray]]


def on_sample(
    stage: str,
    function: Callable[[dict[str, np.ndarray]], T],
    data: TrainingSet,
    scalings: dict[str, Scaling],
    seed: int,
) -> T:
    """The workers gather a sample of the rows, and one of them calls ``function`` with it."""
    n_rows = min(START_ROWS, max(START_VALUES // sum(data.widths.values()), 2))
    blocks = data.sample(n_rows, seed).blocks()
    finish = partial(_on_scaled, function, scalings)
    return reduce_tasks(stage, _read_sample, blocks, finish=finish, small_results=True, quiet=True)


def _read_sample(labels: Labels, *slices: Slice) -> dict[str, list[Matrix]]:
    return {modality: [rows] for modality, rows in read_by_modality(*slices).items()}


def _on_scaled(
    function: Callable[[dict[str, np.ndarray]], T],
    scalings: dict[str, Scaling],
    sample: dict[str, list[Matrix]],
) -> T:
    return function({m: scalings[m](stack(blocks)) for m, blocks in sample.items()})


@dataclass(frozen=True)
class Rounds:
    """Algorithm 1's rounds over some shards, with a checkpoint in ``folder`` after each."""

    shards: Sequence[Shard]
    weights: Weights
    folder: Folder

    def run(self, state: State, max_iter: int, tol: float) -> State:
        with (
            progress("fit", max_iter, done=len(state.objective), unit="round") as bar,
            ThreadPoolExecutor(1) as writer,
        ):
            saving = writer.submit(lambda: None)
            while not algorithm.is_finished(state, max_iter, tol):
                algorithm.train_round(state, self.weights, partial(self._solve_codes, state))
                saving.result()
                saving = writer.submit(self.checkpoint, deepcopy(state), max_iter)
                bar.advance()
            saving.result()
        return state

    def checkpoint(self, state: State, max_iter: int) -> None:
        """It deletes only the round before this one, which the next round doesn't read."""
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

    def _round_folder(self, number: int) -> Folder:
        return self.folder / f"round-{number}"

    def _solve_codes(self, state: State, problems: list[CodeProblem]) -> dict[str, CodeSums]:
        """Solve Eq. 6 for every shard, and add up their sums."""
        done = len(state.objective)
        edges = np.cumsum([len(shard.classes) for shard in self.shards])[:-1]
        lengths = {m: np.split(of_all, edges) for m, of_all in state.lengths.items()}
        whole: list[Step] = []
        large: list[Step] = []
        for number, shard in enumerate(self.shards):
            starts = {m: by_shard[number] for m, by_shard in lengths.items()}
            earlier = self._round_folder(done) if done else None
            step = Step(shard, number, starts, earlier, self._round_folder(done + 1))
            is_large = isinstance(shard, ClassShard) and shard.n_pieces > 1
            (large if is_large else whole).append(step)

        parts = []
        if whole:
            parts.append(_sum_over(whole, "update-codes", update_codes, problems))
        if large:
            order = [problem.modality for problem in problems]
            parts.append({one.modality: _solve_in_pieces(one, order, large) for one in problems})
        solved: dict[str, Solved] = reduce(add, parts)
        for modality, one in solved.items():
            by_shard = dict(one["lengths"])
            state.lengths[modality] = np.concatenate([by_shard[n] for n in sorted(by_shard)])
        return {modality: one["sums"] for modality, one in solved.items()}


@dataclass(frozen=True)
class Step:
    """One shard in one round."""

    shard: Any
    number: int
    #: By modality, its ``Coded.lengths`` in the last round. The solver starts from them.
    starts: dict[str, np.ndarray]
    #: The folders of the last round, if there was one, and of this round.
    earlier: Folder | None
    folder: Folder

    def codes(self, folder: Folder, modality: str, shape: tuple[int, ...]) -> StoredArray:
        """Their shape is known, so they are a single object, without a document."""
        path = f"{folder.path}/codes.{modality}.{self.number}"
        return StoredArray(folder.files, path, shape, np.dtype(np.float64), shape[0])

    def mixing(self, folder: Folder, modality: str) -> StoredTree:
        """What stands for the codes of a class in pieces."""
        return folder.tree(f"mixing.{modality}.{self.number}")

    def part(self, folder: Folder, modality: str, what: str, piece: int) -> StoredTree:
        """A piece's "targets" or "sums"."""
        return folder.tree(f"mixing.{modality}.{self.number}.{what}-{piece}")


def _sum_over(
    steps: list[Step], stage: str, solve: Callable[..., Any], problems: list[CodeProblem]
) -> Any:
    """The total of ``solve(problems, step)``. A step's sums are about as large as the atoms."""
    are_small = sum(problem.atoms.nbytes for problem in problems) <= SMALL_SUMS
    tasks = [(step,) for step in steps]
    return reduce_tasks(
        stage, solve, tasks, shared=(problems,), small_results=are_small, quiet=True
    )


def update_codes(problems: list[CodeProblem], step: Step) -> dict[str, Solved]:
    """Solve a shard's codes for each modality in turn, and store those that the next round needs.

    The first modality's aren't among them, since it is solved before anything reads its codes.
    """
    all_rows = step.shard.rows()
    first, *later = (problem.modality for problem in problems)
    shape = (len(all_rows[first]), len(problems[0].atoms))
    codes = {}
    if earlier := step.earlier:
        stored = at_once(lambda m: step.codes(earlier, m, shape).read(), later)
        codes = dict(zip(later, stored, strict=True))

    solved = {}
    for problem in problems:
        modality = problem.modality
        fixed = {m: codes[m] for m in all_rows if m in codes and m != modality}
        rows = without_zero_tail(all_rows[modality]) if fixed else all_rows[modality]
        coded = step.shard.solve(problem, problem.targets(rows, fixed), step.starts.get(modality))
        codes[modality] = coded.codes
        sums = problem.sums(rows, coded, fixed)
        solved[modality] = Solved(sums=sums, lengths=[(step.number, coded.lengths)])
    at_once(lambda m: step.codes(step.folder, m, shape).write(0, codes[m]), later)
    return solved


def without_zero_tail(rows: np.ndarray) -> np.ndarray:
    """A compressed class's first modality ends in zero rows, which needn't be multiplied."""
    last = np.flatnonzero(rows.any(axis=1)).max(initial=0)
    return rows[: last + 1]


# A large class is shared among workers in *pieces* of its rows. Its codes are A = B·M, where B is
# ``CodeProblem.targets``, and the mixing matrix M, (n_atoms, n_atoms), follows from BᵀB alone. So a
# task for each piece stores its part of B and of the products that hold B. A task for the class
# then finds M and turns those products into A's, without reading a row.


def _solve_in_pieces(problem: CodeProblem, order: list[str], steps: list[Step]) -> Solved:
    modality = problem.modality
    pieces = [(step, piece) for step in steps for piece in range(step.shard.n_pieces)]
    list(map_tasks(f"sum-rows-{modality}", sum_piece, pieces, shared=(problem, order), quiet=True))
    return _sum_over(steps, f"join-sums-{modality}", join_pieces, [problem])


def sum_piece(problem: CodeProblem, order: list[str], step: Step, piece: int) -> None:
    """Store a piece's B, and its products. The modalities take their turns in this ``order``."""
    modality = problem.modality
    turn = order.index(modality)
    newest = dict.fromkeys(order[:turn], step.folder)
    if step.earlier:
        newest |= dict.fromkeys(order[turn + 1 :], step.earlier)
    fixed = {}
    for name, folder in newest.items():
        stored = step.part(folder, name, "targets", piece), step.mixing(folder, name)
        its_targets, matrix = at_once(StoredTree.load, stored)
        fixed[name] = its_targets @ matrix

    rows = step.shard.rows(piece, modality)[modality]
    if fixed:
        rows = without_zero_tail(rows)
    targets = problem.targets(rows, fixed)
    targets_tree = step.part(step.folder, modality, "targets", piece)
    sums_tree = step.part(step.folder, modality, "sums", piece)
    sums = {
        "energy": np.vdot(rows, rows),
        "gram": targets.T @ targets,
        "with_rows": uncompressed(targets[: len(rows)].T @ rows, sums_tree),
        "with_codes": {name: targets.T @ codes for name, codes in fixed.items()},
    }
    together(
        lambda: targets_tree.save(uncompressed(targets, targets_tree)), lambda: sums_tree.save(sums)
    )


def join_pieces(problems: list[CodeProblem], step: Step) -> Solved:
    """Store the class's M, and return what ``update_codes`` would for this one modality."""
    [problem] = problems
    pieces = range(step.shard.n_pieces)
    total = sum_of([step.part(step.folder, problem.modality, "sums", piece) for piece in pieces])
    [weight] = step.shard.weights
    penalty = problem.penalty * weight
    [start] = step.starts.get(problem.modality, [None])
    mixing, lengths, violation = group_mixing(problem.hessian, total["gram"], penalty, start)
    step.mixing(step.folder, problem.modality).save(mixing)
    with_codes = total["with_codes"] | {problem.modality: total["gram"] @ mixing}
    sums = CodeSums(
        energy=total["energy"],
        cost=penalty * float(lengths.sum()),
        uncertified=int(violation > ACCEPTED_VIOLATION),
        with_rows=mixing.T @ total["with_rows"],
        with_codes={name: mixing.T @ product for name, product in with_codes.items()},
    )
    return Solved(sums=sums, lengths=[(step.number, lengths[None])])


def sum_of(trees: list[StoredTree]) -> Any:
    """They may be large, so they are loaded a few at a time."""
    batches = (trees[start:stop] for start, stop in ranges(len(trees), SUMMED_TOGETHER))
    return reduce(add, (part for batch in batches for part in at_once(StoredTree.load, batch)))


def uncompressed(
    matrix: np.ndarray, tree: StoredTree, name: str = "matrix", n_chunks: int = 1
) -> StoredArray:
    """Write it for a tree. Compressing would take as long as computing it, and save little."""
    layout = matrix.shape, matrix.dtype, max(math.ceil(len(matrix) / n_chunks), 1)
    stored = StoredArray(tree.files, f"{tree.path}/{name}", *layout, compressed=False)
    stored.write(0, matrix)
    return stored
