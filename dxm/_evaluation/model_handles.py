"""How a ranking gets its fitted method, and where it caches what it has read.

A run's rankings travel to the workers, so they refer to a stored model. A benchmark's cell or a
tuning's fold ranks within the task that fitted the method, where ``LocalRankings`` is the handle.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TypeVar

from dxm._data.groups import DistinctRows
from dxm._estimator.tags import has_own_score
from dxm._forking import ForkSafeLock
from dxm._plugins.stored_model import StoredModel
from dxm._store.row_table import RowTable
from dxm.base import Method

T = TypeVar("T")
_loading_a_gallery = ForkSafeLock()  # a worker's threads share one


class ModelHandle:
    @property
    def method(self) -> Method:
        raise NotImplementedError

    @property
    def has_own_score(self) -> bool:
        return has_own_score(type(self.method))

    def distinct(self, table: RowTable, modality: str, start: int, stop: int) -> DistinctRows:
        """The modality's queries or items whose first row lies in a range."""
        return self.cached((table, modality), lambda: table.distinct(modality)).within(start, stop)

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        raise NotImplementedError

    def cached_gallery(self, key: Hashable, load: Callable[[], T]) -> T:
        """Only one gallery is kept: loading it frees that of the direction before."""
        gallery: dict[Hashable, T] = self.cached("gallery", dict)
        with _loading_a_gallery:
            if key not in gallery:
                gallery.clear()
                gallery[key] = load()
            return gallery[key]


@dataclass(frozen=True)
class StoredHandle(ModelHandle):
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
        return table.distinct_within(modality, start, stop, self.stored.tree)

    def cached(self, key: Hashable, load: Callable[[], T]) -> T:
        return self.stored.tree.keep((self, key), load)
