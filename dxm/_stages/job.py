"""What a job records about itself, and how it goes through a stage's blocks."""

import platform
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any, Generic, TypeVar

from dxm._errors import InputError
from dxm._runtime.rows import ranges
from dxm._runtime.small_jobs import here_if_small
from dxm._runtime.tasks import Stage, overlap, run_task, using_stores
from dxm._runtime.trace import tracing
from dxm._store.arrays import StoredArray
from dxm._store.at_once import at_once
from dxm._store.files import Location
from dxm._store.manifests import EncoderEntry, Identity, Manifest, Provenance
from dxm._store.store import Folder, Store
from dxm._store.transaction import Transaction, writing
from dxm._store.trees import StoredTree
from dxm._version import __version__

PACKAGES = ("numpy", "scipy", "scikit-learn", "numba", "dask", "zarr")


M = TypeVar("M", bound=Manifest, covariant=True)
Kind = TypeVar("Kind", bound=Manifest)


@cache
def _package_versions() -> dict[str, str]:
    return {name: version(name) for name in PACKAGES}


def provenance() -> Provenance:
    versions = {"dxm": __version__, "python": platform.python_version(), **_package_versions()}
    return Provenance(created=datetime.now(UTC).isoformat(timespec="seconds"), versions=versions)


@contextmanager
def job_transaction(
    output: Location,
    overwrite: bool,
    inputs: Iterable[Store[Manifest] | Location | None],
    size: tuple[int, int] | None = None,
    thread_safe: bool = False,
) -> Iterator[Transaction]:
    """Hold the output, with workers that see it and the stores among ``inputs``.

    A job whose ``size``, in rows and values, is small stays in this process. Its tasks are traced.
    If they are ``thread_safe``, a worker may run several while they wait for a bucket. At the end,
    workers free what they have cached.
    """
    inputs = list(inputs)
    folders = [one.folder for one in inputs if isinstance(one, Store)]
    with (
        tracing(),
        here_if_small(*size) if size else nullcontext(),
        writing(output, overwrite, inputs) as out,
        using_stores(*folders, out.visible_part, thread_safe=thread_safe) as used,
    ):
        try:
            yield out
        finally:
            used += out.editions


def begin_job(
    output: Transaction,
    kind: type[Kind],
    identity: Identity,
    prepare: Callable[[Store[Kind]], None] | None = None,
    **fields: Any,
) -> "Job[Kind]":
    """Resume the store that has this identity, or start one."""
    begun = []

    def begin(store: Store[Kind]) -> None:
        begun.append(store)
        if prepare:
            prepare(store)

    store = output.begin(kind, identity, begin, provenance=provenance(), seconds={}, **fields)
    if not store.complete and store.manifest.provenance:
        begun_by = store.manifest.provenance.versions["dxm"]
        if begun_by != __version__:
            raise InputError(
                f"{store.files} was begun by dxm {begun_by}, and this is {__version__}. Finish it "
                "with that version, or start again with --overwrite."
            )
    return Job(output, store, is_resumed=not begun)


@dataclass(frozen=True)
class Job(Generic[M]):
    """A store that is being written, and the count of its blocks."""

    output: Transaction
    store: Store[M]
    blocks: dict[str, int] = field(default_factory=lambda: {"computed": 0, "reused": 0})
    #: Whether an earlier command began the store.
    is_resumed: bool = False

    @property
    def manifest(self) -> M:
        return self.store.manifest

    def publish(self) -> None:
        """Write the manifest as it now stands."""
        self.output.publish(self.store)

    def finish(self) -> None:
        self.manifest.complete = True
        self.publish()

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        elapsed = time.perf_counter() - started
        seconds = self.manifest.seconds
        seconds[stage] = round(seconds.get(stage, 0.0) + elapsed, 3)

    def fill(
        self,
        stage: str,
        arrays: Sequence[StoredArray],
        function: Callable[..., None],
        task_for: Callable[[int, int], tuple[Any, ...]],
    ) -> None:
        """Run ``function`` for each block that is missing from any of ``arrays``."""
        self.run([missing_blocks(stage, arrays, function, task_for)])

    def run(self, stages: Sequence[Stage]) -> None:
        """Run independent stages. Each one's time is counted from the end of the one before."""
        with closing(overlap(stages)) as ending:
            for stage in stages:
                if stage.tasks:
                    with self.timing(stage.name):
                        next(ending)
                    self.publish()
                self.blocks["computed"] += len(stage.tasks)
                self.blocks["reused"] += stage.done


def missing_blocks(
    stage: str,
    arrays: Sequence[StoredArray],
    function: Callable[..., None],
    task_for: Callable[[int, int], tuple[Any, ...]],
) -> Stage:
    """A call of ``function`` for each block that is missing from any of ``arrays``."""
    blocks = ranges(len(arrays[0]), arrays[0].chunk_rows)
    done = written(arrays)
    missing = (number for number in range(len(blocks)) if number not in done)
    tasks = [(arrays, number, function, *task_for(*blocks[number])) for number in missing]
    return Stage(stage, _unless_written, tasks, len(done))


def _unless_written(
    arrays: Sequence[StoredArray], chunk: int, function: Callable[..., None], *args: Any
) -> None:
    """A task that Dask repeats finds its work done."""
    if not all(array.has_chunk(chunk) for array in arrays):
        function(*args)


def written(arrays: Sequence[StoredArray]) -> set[int]:
    return set.intersection(*at_once(StoredArray.written, arrays))


def copied(tree: StoredTree, folder: Folder) -> StoredTree:
    """A worker's copy of a tree, so that the store that ``folder`` is in stands alone."""
    copy = folder.tree(tree.path.rpartition("/")[2])
    run_task("copy", _copy, tree, copy)
    return copy


def _copy(source: StoredTree, target: StoredTree) -> None:
    import dxm._plugins.stored_model  # noqa: F401  (registers the records that models hold)

    target.save(source.load())


def copied_encoders(source: Store[Manifest], folder: Folder) -> dict[str, EncoderEntry]:
    return {
        modality: entry.model_copy(update={"state": copied(entry.state, folder)})
        for modality, entry in source.manifest.encoders.items()
    }
