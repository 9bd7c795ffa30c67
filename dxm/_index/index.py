"""An open index, which follows its store's newest manifest. A run is an index of its gallery."""

from collections.abc import Callable, Iterable
from typing import Self, TypeVar

from dxm._data.parameters import COUNT, COUNT_OR_ZERO, NONE
from dxm._encoders.devices import CPU, require_device
from dxm._errors import InputError, JobError
from dxm._forking import ForkSafeLock
from dxm._index.answers import answer
from dxm._index.cached_segment import forget_previews
from dxm._index.conditions import Where, listed
from dxm._index.models import Models
from dxm._index.ranker import Use
from dxm._index.request import Images, Queries, SearchRequest
from dxm._index.snapshot import Snapshot
from dxm._plugins.methods import MethodLike
from dxm._plugins.stored_encoder import NamedEncoders, listed_encoders
from dxm._report.listing import Listing
from dxm._report.search_results import SearchResults
from dxm._runtime.in_task import blas_threads
from dxm._store.files import MANIFEST, Files, Location
from dxm._store.manifests import IndexManifest
from dxm._store.store import open_store
from dxm._store.trees import forget

T = TypeVar("T")


class Index:
    """An index or a run that stays open, as ``open_index`` gives it. Threads may share one."""

    def __init__(
        self,
        location: Location,
        *,
        method: MethodLike | None = None,
        encoders: NamedEncoders = None,
        device: str = CPU,
        threads: int | None = None,
        _lasting: bool = True,
    ) -> None:
        (COUNT | NONE).check("threads", threads)
        require_device(device)
        self._device = device
        self._files = Files.at(location)
        self._method = method
        self._encoders = listed_encoders(encoders)
        self._use = Use(_lasting, threads or blas_threads())
        self._lock = ForkSafeLock()
        self._is_closed = False
        #: The bytes of a manifest, and a snapshot that is no older.
        self._newest: tuple[bytes | None, Snapshot] | None = None
        self._snapshot()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<{'closed' if self._is_closed else 'open'} index {self._files}>"

    def close(self) -> None:
        """Free the memory. Searches that are under way finish, and results stay usable."""
        with self._lock:
            if self._newest:
                forget(self._newest[1].store.folder.path)
                forget_previews()
            self._is_closed = True
            self._newest = None

    def _snapshot(self) -> Snapshot:
        content = self._files.read(MANIFEST)
        newest = self._newest
        if newest and newest[0] == content:
            return newest[1]
        with self._lock:
            if self._is_closed:
                raise InputError(f"{self._files} is closed. Open it again with dxm.open_index.")
            content = self._files.read(MANIFEST)  # it may have changed during the wait
            if not self._newest or self._newest[0] != content:
                self._newest = (content, self._open(self._newest[1] if self._newest else None))
            return self._newest[1]

    def _open(self, earlier: Snapshot | None) -> Snapshot:
        store = open_store(self._files.url, IndexManifest)
        if earlier:
            forget_previews()
            if earlier.models.serve(store):
                return Snapshot(store, earlier.models, self._use, earlier)
            forget(earlier.store.folder.path)
        models = Models(store, self._method, self._encoders, self._device)
        return Snapshot(store, models, self._use)

    def _consistently(self, read: Callable[[Snapshot], T]) -> T:
        """If a writer takes away what ``read`` needs, it starts again on the newer manifest."""
        snapshot = self._snapshot()
        while True:
            try:
                return read(snapshot)
            except (InputError, JobError):
                failed, snapshot = snapshot, self._snapshot()
                if snapshot is failed:
                    raise

    def search(
        self,
        *,
        source: str | None = None,
        target: str | None = None,
        rows: Iterable[int] | int | None = None,
        ids: Iterable[str] | str | None = None,
        queries: Queries = None,
        text: Iterable[str] | str | None = None,
        image: Images = None,
        all_rows: bool = False,
        top: int = 10,
        where: Where = None,
        explain: bool = False,
    ) -> SearchResults:
        """As ``dxm.search``, on what the index holds now."""
        request = SearchRequest(
            source=source,
            target=target,
            rows=rows,
            ids=ids,
            queries=queries,
            text=text,
            image=image,
            all_rows=all_rows,
            top=top,
            where=where,
            explain=explain,
        )
        return self._consistently(lambda snapshot: answer(snapshot, request))

    def browse(
        self, modality: str, *, where: Where = None, offset: int = 0, count: int = 50
    ) -> Listing:
        """Up to ``count`` items that meet ``where``, in the index's order from ``offset`` on."""
        COUNT_OR_ZERO.check("offset", offset)
        COUNT_OR_ZERO.check("count", count)
        conditions = listed(where)

        def read(snapshot: Snapshot) -> Listing:
            among = snapshot.filter(modality, conditions)
            rows = among.rows[offset : offset + count]
            cards = snapshot.searched(modality).cards(rows)
            shown = [cards[row] | {"row": row} for row in rows.tolist()]
            return Listing(modality, len(among), offset, snapshot.manifest.synthetic, shown)

        return self._consistently(read)
