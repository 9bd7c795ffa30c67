"""Semi-coupled dictionary learning."""

from typing import ClassVar

from dxm._estimator.training_set import TrainingSet
from dxm._runtime.rows import block_rows
from dxm._slim2.estimator import CoupledDictionaries
from dxm._slim2.tasks import RowShard
from dxm._store.store import Folder


class SCDL(CoupledDictionaries):
    """Semi-coupled dictionary learning (Wang et al.): SliM2 without labels.

    The objective is SliM2's with a plain l1 penalty on every coefficient in place of the groups.
    Parameters and attributes are those of ``SliM2``, less the ones about classes.
    ``space="auto"`` goes by how high the held-out rows' own pairs rank.
    """

    _name = "scdl"
    supervised = False
    grid: ClassVar = {"penalty": [0.03, 0.1, 0.2], "coupling": [0.1, 0.3, 1.0]}

    def __init__(
        self,
        *,
        n_atoms: int = 128,
        penalty: float | dict[str, float] = 0.03,
        coupling: float = 0.1,
        mapping_penalty: float = 1.0,
        max_iter: int = 15,
        tol: float = 1e-3,
        query_penalty: float | dict[str, float] = 0.02,
        target_penalty: float | dict[str, float] = 0.02,
        query_iter: int = 1,
        space: str = "target",
        preprocess: str | dict[str, str] = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_atoms = n_atoms
        self.penalty = penalty
        self.coupling = coupling
        self.mapping_penalty = mapping_penalty
        self.max_iter = max_iter
        self.tol = tol
        self.query_penalty = query_penalty
        self.target_penalty = target_penalty
        self.query_iter = query_iter
        self.space = space
        self.preprocess = preprocess
        self.random_state = random_state

    def _shards(self, data: TrainingSet, folder: Folder) -> list[RowShard]:
        step = block_rows(4 * len(data.used), sum(data.widths.values()))
        return [RowShard(slices, self._scalings_) for _, *slices in data.blocks(step=step)]
