"""Algorithm 1: rounds of A, D and W steps, with a checkpoint after each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dxm._data.matrices import unit_rows
from dxm._runtime.tasks import add_up, map_tasks, progress
from dxm._slim2.pieces import join_pieces, sum_piece
from dxm._slim2.shards import ClassShard, Shard, Update, update_codes
from dxm._solvers.dictionary_learning import update_atoms
from dxm._store.store import Folder
from dxm._store.trees import StoredTree, record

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
