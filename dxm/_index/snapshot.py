"""An index as one manifest describes it, with what has been read of it so far."""

from collections.abc import Callable, Hashable
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

from dxm._data.directions import EncodingKey
from dxm._errors import warn
from dxm._estimator.tags import SCORING, has_own_score, is_newer, replaces
from dxm._estimator.terms import Term
from dxm._forking import ForkSafeLock
from dxm._index.cached_segment import CachedSegment
from dxm._index.conditions import Fields, Filter
from dxm._index.items import Items
from dxm._index.models import Models
from dxm._index.ranker import Ranker, Use
from dxm._index.request import known_modality
from dxm._index.weakness import Yardstick
from dxm._index.withdrawn import Withdrawn
from dxm._srsm.algorithm import DISTANCES
from dxm._store.documents import digest
from dxm._store.manifests import IndexManifest, Segment
from dxm._store.store import Store
from dxm._store.trees import arrays_in
from dxm.base import Method

T = TypeVar("T")
KEPT_FILTERS = 16


class Snapshot:
    """It takes over what an ``earlier`` one had read of the segments that are still there."""

    def __init__(
        self,
        store: Store[IndexManifest],
        models: Models,
        use: Use,
        earlier: "Snapshot | None" = None,
    ) -> None:
        self.store = store
        self.manifest = store.manifest
        self.models = models
        self._use = use
        self._kept: dict[Hashable, Any] = {}
        self._filter_of = lru_cache(KEPT_FILTERS)(Filter.of)
        self._lock = ForkSafeLock()
        self._segments: dict[str, CachedSegment] = {}
        for segment in self.manifest.segments:
            cached = earlier._segments.get(segment.name) if earlier else None
            if cached is None or cached.segment != segment:
                cached = CachedSegment(segment)
            cached.segment = segment  # equal, but its arrays know the newer manifest
            self._segments[segment.name] = cached
        searched = [self._cached(segment) for segment in self.manifest.searched_segments]
        self.fields = Fields(searched, self.manifest.shown_classes, use.is_lasting)

    def _cached(self, segment: Segment) -> CachedSegment:
        return self._segments[segment.name]

    def _keep(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            with self._lock:
                if key not in self._kept:
                    self._kept[key] = make()
        return self._kept[key]

    def _items(self, segments: list[Segment], modality: str) -> Items:
        key = (modality, *(segment.name for segment in segments))
        make = partial(Items, segments, modality, self._cached, self._use.is_lasting)
        return self._keep(key, make)

    def searched(self, modality: str) -> Items:
        known_modality(modality, list(self.manifest.modalities))
        return self._items(self.manifest.searched_segments, modality)

    def asking(self, modality: str) -> Items:
        """The rows that can be named as queries. In a run, they are the test split."""
        return self._items(self.manifest.query_segments, modality)

    def withdrawn(self) -> Withdrawn:
        return self._keep("withdrawn", lambda: Withdrawn.of(self.manifest))

    @cached_property
    def version(self) -> str:
        """It changes whenever the items do, and is the same in every process."""
        return digest([array.path for array in arrays_in(self.manifest.searched_segments)])

    def filter(self, modality: str, where: tuple[str, ...], in_doubt: bool | None = None) -> Filter:
        found = self._filter_of(self.searched(modality), self.fields, where, in_doubt)
        for note in found.notes:
            warn(note)
        return found

    def ranker(self, source: str, target: str) -> Ranker:
        def make() -> Ranker:
            model = self.models.model()
            within = self._term_within(model, source) if source == target else None
            return Ranker(model, self.searched(target), source, within, self._use)

        return self._keep(("ranker", source, None, target), make)

    def yardstick(self, source: str, target: str) -> Yardstick:
        ranker, items = self.ranker(source, target), self.searched(target)
        make = partial(Yardstick, ranker, items, self.asking(source))
        return self._keep(("yardstick", source, None, target), make)

    def _term_within(self, model: Method, modality: str) -> Term | None:
        """Within a modality a query is encoded as an item, which not every score can take."""
        cls = type(model)
        if not has_own_score(cls):
            return model.term_within(modality)
        if replaces(cls, "term_within"):
            if not any(is_newer(cls, hook, than="term_within") for hook in SCORING):
                return model.term_within(modality)
            # A parent's queries differ from its items, and its answer was for its own score.
            return DISTANCES["nc"]
        widths = {
            encoding.vectors.shape[1]
            for segment in self.manifest.segments
            for key, encoding in segment.encodings.items()
            if EncodingKey.parse(key).modality == modality
        }
        return DISTANCES["nc"] if len(widths) > 1 else None
