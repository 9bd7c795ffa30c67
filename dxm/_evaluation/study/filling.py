"""Computing the cells that are missing, so that one method's failure stops no other."""

from dataclasses import dataclass, field

from dxm._errors import InputError, JobError
from dxm._estimator.fitting import rows_for_job
from dxm._evaluation import scoring
from dxm._evaluation.study.cell import Design, compute_into
from dxm._evaluation.study.entries import Entry, failure_text
from dxm._evaluation.study.splits import Splits
from dxm._evaluation.validation import combinations_of
from dxm._plugins.methods import as_method
from dxm._runtime.tasks import map_tasks, require_memory
from dxm._stages.fitting import training_set
from dxm._store.dataset import Dataset
from dxm._store.documents import digest
from dxm._store.files import DamagedError
from dxm._store.store import Folder
from dxm._store.trees import StoredTree
from dxm._user_code.portable import Portable
from dxm._version import __version__

DIED = "Its workers died each time that it ran: it may crash, or need more memory."


@dataclass(frozen=True)
class Need:
    """A worker's memory for one of a method's cells, or why the method can't run on this data."""

    memory: int = 0
    obstacle: str | None = None


def need_of(entry: Entry, data: Dataset, gallery: str) -> Need:
    """Judged without reading any features."""
    try:
        everything = training_set(data, "train", entry.estimator)
        sizes = []
        for setting in combinations_of(entry.grid):
            candidate = as_method(entry.estimator, setting)
            rows = rows_for_job(candidate, everything)
            splits = (data["test"], data[gallery])
            sizes.append(scoring.memory_to_run(candidate, rows, *splits))
    except (JobError, DamagedError):
        raise
    except Exception as error:
        return Need(obstacle=failure_text(error))
    return Need(max(sizes))


def cell_names(entry: Entry, design: Design, splits: Splits) -> list[str]:
    """A name stands for all that decides a cell's scores, beyond the benchmark's identity."""
    tuning = [design.folds, str(design.tuned_for)] if entry.grid else None
    metrics = [str(metric) for metric in design.metrics]
    key = digest([__version__, entry.identity, tuning, metrics, splits.rule])
    return [f"cell-{key}-{number}" for number in range(splits.count)]


@dataclass
class Table:
    """Methods × splits."""

    folder: Folder
    design: Design
    splits: Splits
    entries: list[Entry]
    #: By the name of the cell. They are never stored, so the next command tries them again.
    failures: dict[str, str] = field(default_factory=dict)

    def row(self, entry: Entry) -> dict[str, StoredTree]:
        names = cell_names(entry, self.design, self.splits)
        return {name: self.folder.tree(name) for name in names}

    @property
    def cells(self) -> dict[str, StoredTree]:
        """One method under two names has its cells once."""
        return {name: tree for entry in self.entries for name, tree in self.row(entry).items()}

    def done(self) -> list[StoredTree]:
        return [tree for tree in self.cells.values() if tree.exists()]

    def _missing(self, entry: Entry) -> dict[str, int]:
        """The numbers of the splits that are still to try, by the names of their cells."""
        return {
            name: number
            for number, (name, tree) in enumerate(self.row(entry).items())
            if name not in self.failures and not tree.exists()
        }

    def _fail(self, entry: Entry, reason: str) -> None:
        self.failures |= dict.fromkeys(self._missing(entry), reason)

    def fill(self, needs: dict[str, Need]) -> None:
        for entry in filter(self._missing, self.entries):
            need = needs[entry.name]
            if obstacle := need.obstacle or _shortage(need.memory):
                self._fail(entry, obstacle)
        if self._survives(self.entries):
            return
        # Dask may blame any task of a worker that dies, so each method is now tried alone.
        for entry in self.entries:
            if not self._survives([entry]):
                self._fail(entry, DIED)

    def _survives(self, entries: list[Entry]) -> bool:
        tasks = {}
        for entry in entries:
            for name, number in self._missing(entry).items():
                example = Portable(entry.in_repeat(number, self.splits.seeds))
                tree, data = self.folder.tree(name), self.splits.draw(number)
                tasks[name] = (tree, self.design, data, example, entry.grid, number)
        # Split by split, so that the time left is a fair guess.
        names = sorted(tasks, key=lambda name: tasks[name][-1])
        outcomes = map_tasks(
            "benchmark", compute_into, [tasks[name] for name in names], done=len(self.done())
        )
        try:
            for name, failure in zip(names, outcomes, strict=True):
                if failure:
                    self.failures[name] = failure
        except JobError as error:
            from distributed import KilledWorker  # slow to import

            if not isinstance(error.__cause__, KilledWorker):
                raise
            return False
        return True


def _shortage(memory: int) -> str | None:
    try:
        require_memory(memory)
    except InputError as error:
        return str(error)
    return None
