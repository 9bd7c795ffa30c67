"""The Dask tasks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.linalg import solve_triangular

from dxm._data.matrices import unit_rows
from dxm._methods.scaling import Scaling
from dxm._runtime.rows import Slice
from dxm._runtime.tasks import add_up, map_tasks, progress
from dxm._solvers import lasso
from dxm._solvers.dictionary_learning import update_atoms
from dxm._solvers.group_lasso import group_lasso, group_mixing
from dxm._solvers.lasso.screening import Dictionary
from dxm._store.arrays import StoredArray
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, load_once, record

ACCEPTED_VIOLATION = 1e-5


class Coded(NamedTuple):
    codes: np.ndarray
    cost: float  # the penalty term of Eq. 4
    uncertified: int
    lengths: np.ndarray  # of each atom's coefficients, a row for each class


class Shard(Protocol):
    @property
    def classes(self) -> Sequence[int]: ...

    def rows(self, modality: str) -> np.ndarray: ...

    def code(
        self, hessian: np.ndarray, targets: np.ndarray, penalty: float, start: np.ndarray | None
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

    def code(
        self, hessian: np.ndarray, targets: np.ndarray, penalty: float, start: np.ndarray | None
    ) -> Coded:
        bounds = self.bounds.cached()
        solutions = []
        for i, (first, last) in enumerate(pairwise(bounds)):
            class_start = None if start is None else start[i]
            class_penalty = penalty * self.weights[i]
            solutions.append(group_lasso(hessian, targets[first:last], class_penalty, class_start))
        lengths = np.array([solution.lengths for solution in solutions])
        return Coded(
            codes=np.concatenate([solution.codes for solution in solutions]),
            cost=penalty * float(self.weights @ lengths.sum(axis=1)),
            uncertified=sum(solution.violation > ACCEPTED_VIOLATION for solution in solutions),
            lengths=lengths,
        )


@dataclass(frozen=True)
class RowShard:
    """A block of rows under an l1 penalty. They are read from the data set itself."""

    slices: dict[str, Slice]
    scalings: dict[str, Scaling]
    classes: Sequence[int] = ()

    def rows(self, modality: str) -> np.ndarray:
        return self.scalings[modality](self.slices[modality].read())

    def code(
        self, hessian: np.ndarray, targets: np.ndarray, penalty: float, start: np.ndarray | None
    ) -> Coded:
        root = np.linalg.cholesky(hessian)
        samples = solve_triangular(root, targets.T, lower=True).T
        solution = lasso.solve(samples, Dictionary(root), lasso.penalised(penalty / 2))
        codes = solution.codes.toarray()
        return Coded(
            codes=codes,
            cost=penalty * np.abs(codes).sum(),
            uncertified=int(solution.uncertified.sum()),
            lengths=np.empty(0),
        )


@dataclass(frozen=True)
class Update:
    """What every shard needs to update one modality's codes A, the others' being fixed.

    A appears in Eq. 4's coupling term as source and as target, so up to a constant its objective
    is tr(A H Aᵀ) − 2·tr(A Bᵀ) plus the penalty, with B = X·Dᵀ + Σₙ Aⁿ·pulls[n].
    """

    modality: str
    atoms: np.ndarray
    hessian: np.ndarray
    pulls: dict[str, np.ndarray]
    penalty: float

    @classmethod
    def of(
        cls,
        modality: str,
        atoms: np.ndarray,
        mappings: dict[str, np.ndarray],
        coupling: float,
        penalty: float,
    ) -> "Update":
        own = mappings[modality]
        pulls = {n: coupling * (own.T + other) for n, other in mappings.items() if n != modality}
        hessian = atoms @ atoms.T + coupling * len(pulls) * (own @ own.T + np.eye(len(own)))
        return cls(modality, atoms, hessian, pulls, penalty)

    def targets(self, rows: np.ndarray, others: dict[str, np.ndarray]) -> np.ndarray:
        """B. ``rows`` may leave out zero rows at the end."""
        if not others:
            return rows @ self.atoms.T
        targets = add_up(codes @ self.pulls[n] for n, codes in others.items())
        targets[: len(rows)] += rows @ self.atoms.T
        return targets


def without_zero_tail(rows: np.ndarray) -> np.ndarray:
    last = np.flatnonzero(rows.any(axis=1)).max(initial=0)
    return rows[: last + 1]


def update_codes(
    update: Update,
    shard: Shard,
    others: dict[str, StoredTree],
    start: np.ndarray | None,
    out: StoredTree,
) -> tuple[dict[str, Any], np.ndarray]:
    """Store a shard's new codes, and return only what the D and W steps and Eq. 4 need."""
    rows = shard.rows(update.modality)
    fixed = {modality: tree.load() for modality, tree in others.items()}
    if fixed:
        rows = without_zero_tail(rows)
    coded = shard.code(update.hessian, update.targets(rows, fixed), update.penalty, start)
    codes = coded.codes
    out.save(codes)
    all_codes = fixed | {update.modality: codes}
    sums = {
        "energy": np.vdot(rows, rows),
        "cost": coded.cost,
        "uncertified": coded.uncertified,
        "with_rows": codes[: len(rows)].T @ rows,
        "with_codes": {n: codes.T @ other for n, other in all_codes.items()},
    }
    return sums, coded.lengths


def sum_piece(
    update: Update, shard: ClassShard, piece: int, others: dict[str, StoredTree], out: StoredTree
) -> None:
    """Store a piece's B, and its products. ``others`` and ``out`` hold their classes' M."""
    rows = _rows(shard, update.modality, piece)
    fixed = {name: _targets(tree, piece).load() @ tree.load() for name, tree in others.items()}
    if fixed:
        rows = without_zero_tail(rows)
    targets = update.targets(rows, fixed)
    targets_tree, sums_tree = _targets(out, piece), _sums(out, piece)
    targets_tree.save(_uncompressed(targets, targets_tree))
    sums = {
        "energy": np.vdot(rows, rows),
        "gram": targets.T @ targets,
        "with_rows": _uncompressed(targets[: len(rows)].T @ rows, sums_tree),
        "with_codes": {name: targets.T @ codes for name, codes in fixed.items()},
    }
    sums_tree.save(sums)


def join_pieces(
    update: Update, shard: ClassShard, start: np.ndarray | None, out: StoredTree
) -> tuple[dict[str, Any], np.ndarray]:
    """Store the class's M, and return what ``update_codes`` would."""
    total = add_up(_sums(out, piece).load() for piece in range(shard.n_pieces))
    [weight] = shard.weights
    penalty = update.penalty * weight
    class_start = None if start is None else start[0]
    mixing, lengths, violation = group_mixing(update.hessian, total["gram"], penalty, class_start)
    out.save(mixing)
    with_codes = total["with_codes"] | {update.modality: total["gram"] @ mixing}
    sums = {
        "energy": total["energy"],
        "cost": penalty * float(lengths.sum()),
        "uncertified": int(violation > ACCEPTED_VIOLATION),
        "with_rows": mixing.T @ total["with_rows"],
        "with_codes": {name: mixing.T @ product for name, product in with_codes.items()},
    }
    return sums, lengths[None]


def _rows(shard: ClassShard, modality: str, piece: int) -> np.ndarray:
    tree = shard.trees[modality]

    def load() -> np.ndarray:
        rows = tree.outline()
        start, stop = (len(rows) * edge // shard.n_pieces for edge in (piece, piece + 1))
        return rows[start:stop]

    return load_once((tree, piece), load) if shard.cached else load()


def _uncompressed(matrix: np.ndarray, tree: StoredTree) -> StoredArray:
    """Compressing such numbers would take as long as computing them, and save little."""
    layout = matrix.shape, matrix.dtype, max(len(matrix), 1)
    stored = StoredArray(tree.files, f"{tree.path}/matrix", *layout, compressed=False)
    stored.write(0, matrix)
    return stored


def _targets(codes: StoredTree, piece: int) -> StoredTree:
    return StoredTree(codes.files, f"{codes.path}.targets-{piece}")


def _sums(codes: StoredTree, piece: int) -> StoredTree:
    return StoredTree(codes.files, f"{codes.path}.sums-{piece}")


ATOM_SWEEPS = 20
Sums = dict[str, dict[str, Any]]  # by modality, as update_codes returns them


@record("coupled_state")
@dataclass
class State:
    seed: int
    dictionaries: dict[str, np.ndarray]
    mappings: dict[str, np.ndarray]
    objective: list[float] = field(default_factory=list)
    #: The length of each atom's coefficients in each class, the shards' classes end to end.
    lengths: dict[str, np.ndarray] = field(default_factory=dict)
    atoms_in_use: dict[str, int] = field(default_factory=dict)
    uncertified: int = 0


@dataclass(frozen=True)
class Training:
    shards: Sequence[Shard]
    penalties: dict[str, float]
    coupling: float
    mapping_penalty: float
    folder: Folder

    def _round_folder(self, number: int) -> Folder:
        return self.folder / f"round-{number}"

    def codes(self, number: int, modality: str, shard: int) -> StoredTree:
        """A shard's codes as round ``number`` left them, or their factor M if it is in pieces."""
        return self._round_folder(number).tree(f"codes.{modality}.{shard}")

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

    def run(self, state: State, max_iter: int, tol: float) -> State:
        with progress("fit", max_iter, done=len(state.objective), unit="round") as bar:
            while len(state.objective) < max_iter and not _converged(state.objective, tol):
                self.round(state)
                self.checkpoint(state, max_iter)
                bar.advance()
        return state

    def round(self, state: State) -> None:
        number = len(state.objective) + 1
        sums: Sums = {}
        # Modalities take turns: updating them at once could raise the objective.
        for modality in state.dictionaries:
            sums[modality] = self._a_step(state, modality, number, updated=list(sums))
            # Those that went earlier have products with this modality's old codes.
            products = sums[modality]["with_codes"]
            for other in sums:
                sums[other]["with_codes"][modality] = products[other].T

        rng = np.random.default_rng([state.seed, number])
        for modality, own in sums.items():
            gram = own["with_codes"][modality]
            unused = gram.diagonal() == 0
            atoms = update_atoms(state.dictionaries[modality], gram, own["with_rows"], ATOM_SWEEPS)
            state.dictionaries[modality] = _replace_unused(atoms, unused, rng)
            state.mappings[modality] = self.w_step(modality, own["with_codes"])
            state.atoms_in_use[modality] = int(np.count_nonzero(~unused))
        state.uncertified = int(sum(own["uncertified"] for own in sums.values()))
        state.objective.append(self._objective(state, sums))

    def _a_step(
        self, state: State, modality: str, number: int, updated: list[str]
    ) -> dict[str, Any]:
        """Code every shard, and add up their sums. ``updated`` have had their turn this round."""
        atoms = state.dictionaries[modality]
        update = Update.of(modality, atoms, state.mappings, self.coupling, self.penalties[modality])
        starts = self._warm_starts(state, modality)
        tasks: list[tuple[Any, ...]] = []
        pieces = []
        for i, shard in enumerate(self.shards):
            others = self._latest_codes(list(update.pulls), i, number, updated)
            out = self.codes(number, modality, i)
            if isinstance(shard, ClassShard) and shard.n_pieces > 1:
                pieces += [(shard, piece, others, out) for piece in range(shard.n_pieces)]
                tasks.append((join_pieces, shard, starts[i], out))
            else:
                tasks.append((update_codes, shard, others, starts[i], out))

        list(map_tasks(f"sum-rows-{modality}", sum_piece, pieces, shared=(update,), quiet=True))
        stage = f"update-codes-{modality}"
        results = map_tasks(stage, _apply, tasks, shared=(update,), small_results=False, quiet=True)
        total = None
        lengths = []
        for sums, shard_lengths in results:  # added as they come, since they are large
            total = sums if total is None else add_up([total, sums])
            lengths.append(shard_lengths)
        state.lengths[modality] = np.concatenate(lengths)
        assert total is not None
        return total

    def _warm_starts(self, state: State, modality: str) -> Sequence[np.ndarray | None]:
        """Each shard's part of the last round's lengths."""
        if not state.objective:
            return [None] * len(self.shards)
        edges = np.cumsum([len(shard.classes) for shard in self.shards])[:-1]
        return np.split(state.lengths[modality], edges)

    def _latest_codes(
        self, modalities: list[str], shard: int, number: int, updated: list[str]
    ) -> dict[str, StoredTree]:
        """A shard's newest codes in round ``number``. Any that are still zero are omitted."""
        latest = {}
        for modality in modalities:
            if modality in updated:
                latest[modality] = self.codes(number, modality, shard)
            elif number > 1:
                latest[modality] = self.codes(number - 1, modality, shard)
        return latest

    def w_step(self, modality: str, with_codes: dict[str, np.ndarray]) -> np.ndarray:
        """Eq. 9, for any number of modalities."""
        others = [product for name, product in with_codes.items() if name != modality]
        ridge = self.mapping_penalty / self.coupling * np.eye(len(others[0]))
        return np.linalg.solve(len(others) * with_codes[modality] + ridge, sum(others))

    def _objective(self, state: State, sums: Sums) -> float:
        """Eq. 4."""
        total = 0.0
        for m, own in sums.items():
            atoms = state.dictionaries[m]
            mapping = state.mappings[m]
            gram = own["with_codes"][m]
            # ‖X − AD‖² and ‖Aⁿ − AW‖² are expanded, so that the sums are enough.
            total += own["energy"] + np.vdot(gram @ atoms - 2 * own["with_rows"], atoms)
            total += own["cost"] + self.mapping_penalty * np.vdot(mapping, mapping)
            for n in sums:
                if n != m:
                    misfit = np.vdot(gram @ mapping - 2 * own["with_codes"][n], mapping)
                    total += self.coupling * (np.trace(sums[n]["with_codes"][n]) + misfit)
        return float(total)


def _apply(update: Update, step: Callable[..., Any], *args: Any) -> Any:
    return step(update, *args)


def _converged(objective: list[float], tol: float) -> bool:
    if len(objective) < 2:
        return False
    previous, latest = objective[-2:]
    return previous - latest < tol * previous


def _replace_unused(atoms: np.ndarray, unused: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Random mixtures of the atoms, which lie where the data does. Eq. 4 doesn't notice."""
    mixtures = rng.normal(size=(len(atoms), len(atoms)))
    atoms[unused] = unit_rows(mixtures[unused] @ atoms)
    return atoms
