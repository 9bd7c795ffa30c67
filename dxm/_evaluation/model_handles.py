"""How a ranking gets its fitted method, and where it caches what it has read.

A run's rankings travel to the workers, so they refer to a stored model. A benchmark's cell or a
tuning's fold ranks within the task that fitted the method.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from dxm._data.groups import DistinctRows
from dxm._estimator.tags import has_own_score
from dxm._forking import ForkSafeLock
from dxm._plugins.stored_model import StoredModel
from dxm._store.row_table import RowTable
from dxm.base import Method

T = TypeVar("T")
_loading_a_gallery = ForkSafeLock()  # a worker's threads share one


@dataclass(frozen=True)
class StoredHandle:
    """It holds addresses only. Each worker caches for as long as the job lasts."""

    stored: StoredModel

    @property
    def method(self) -> Method:
        return self.stored.cached()

    @property
    def has_own_score(self) -> bool:
        code = self.stored.code
        return code is not None and has_own_score(code.load())

    def distinct(self, table: RowTable, modality: str, start: int, stop: int) -> DistinctRows:
        """The modality's queries or items whose first row lies in a range."""
        return table.distinct_within(modality, start, stop, self.stored.tree)

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        return self.stored.tree.keep((self, key), load)

    def cached_gallery(self, key: Hashable, load: Callable[[], T]) -> T:
        """Only one gallery is kept: loading it frees that of the direction before."""
        gallery: dict[Hashable, T] = self.stored.tree.keep("gallery", dict)
        with _loading_a_gallery:
            if key not in gallery:
                gallery.clear()
            return _from_cache(gallery, key, load)


@dataclass(frozen=True, eq=False)
class LocalHandle:
    """The same for a method in this task's memory. What it caches ends with it."""

    method: Method
    _cache: dict[Hashable, Any] = field(default_factory=dict)
    _gallery: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def has_own_score(self) -> bool:
        return has_own_score(type(self.method))

    def distinct(self, table: RowTable, modality: str, start: int, stop: int) -> DistinctRows:
        whole = self.cached((table, modality), lambda: table.distinct(modality))
        return whole.within(start, stop)

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        return _from_cache(self._cache, key, load)

    def cached_gallery(self, key: Hashable, load: Callable[[], T]) -> T:
        if key not in self._gallery:
            self._gallery.clear()
        return _from_cache(self._gallery, key, load)

    def clear(self) -> None:
        """The keys refer to this handle, so they would otherwise wait for the garbage collector."""
        self._cache.clear()
        self._gallery.clear()


ModelHandle: TypeAlias = StoredHandle | LocalHandle


def _from_cache(cache: dict[Hashable, T], key: Hashable, load: Callable[[], T]) -> T:
    if key not in cache:
        cache[key] = load()
    return cache[key]
