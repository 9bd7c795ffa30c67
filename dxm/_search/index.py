"""Answering queries from an index. A run is an index of its gallery."""

from collections.abc import Iterator

import numpy as np

from dxm._data.matrices import Matrix, row_lengths
from dxm._encoders.loading import NamedEncoders, encoders_of, named_classes
from dxm._errors import InputError, warn
from dxm._io.queries import read_queries
from dxm._methods.loading import model_for_encoding, model_for_ranking
from dxm._methods.registry import MethodLike
from dxm._models.encoding import matching_rows, vectors_for_ranking
from dxm._models.gallery import Gallery
from dxm._report.search_results import SearchResults
from dxm._search.items import Card, Items, new_card
from dxm._search.request import Request
from dxm._store.files import Location
from dxm._store.manifests import IndexManifest
from dxm._store.store import open_store


class Index:
    def __init__(
        self, location: Location, method: MethodLike | None = None, encoders: NamedEncoders = None
    ) -> None:
        self._store = open_store(location, IndexManifest)
        self._manifest = self._store.manifest
        self._method = method
        self._encoder_classes = named_classes(self._store, encoders)

    def answer(self, request: Request) -> SearchResults:
        manifest = self._manifest
        source, target = request.direction(list(manifest.modalities))
        searched = Items(manifest.searched_segments, target)
        if not len(searched):
            raise InputError(f"{self._store.files} holds no {target} items to search.")
        own = Items(manifest.query_segments, source)
        own_rows = self._rows_named(request, own)
        if not own_rows and not request.has_new_queries:
            raise InputError("Give a query: --row, --id, --queries, --text, --image or --all-rows.")

        model_for = model_for_encoding if request.has_new_queries else model_for_ranking
        model = model_for(self._store, self._method).load()
        cards: list[Card] = []
        vectors = []
        if own_rows:
            known = own.cards(np.array(own_rows))
            cards += [known[row] for row in own_rows]
            vectors.append(own.as_queries(own_rows, target))
        widths = {name: modality.features for name, modality in manifest.modalities.items()}
        for new_cards, features in self._new_queries(request, source):
            cards += new_cards
            rows = matching_rows(widths, features, source, target)
            vectors.append(vectors_for_ranking(model, rows, source, target))

        gallery = Gallery.of(model, searched.vectors(), source, target)
        best, scores = gallery.top(np.concatenate(vectors), request.top)
        hits = searched.distinct_rows[best]
        items = searched.cards(hits)
        return SearchResults(
            source, target, manifest.method, manifest.synthetic, cards, hits, scores, items
        )

    def _rows_named(self, request: Request, own: Items) -> list[int]:
        files = self._store.files
        if (request.rows or request.ids or request.all_rows) and not len(own):
            raise InputError(f"{files} holds no {own.modality} rows to use as queries.")
        for row in request.rows:
            if row >= len(own):
                raise InputError(f"There is no row {row}: {files} has rows 0 to {len(own) - 1}.")
        rows = list(request.rows)
        row_of = {name: row for row, name in enumerate(own.ids)} if request.ids else {}
        for name in request.ids:
            if name not in row_of:
                raise InputError(
                    f"{files} has no query with the id {name!r}. One is {own.ids[0]!r}."
                )
            rows.append(row_of[name])
        for row in rows:
            if own.absent[row]:
                raise InputError(
                    f"Row {row} of {files}, with the id {own.ids[row]!r}, has no {own.modality} to "
                    "search with. Choose another row, or another modality with --from."
                )
        if request.all_rows:
            rows += own.distinct_rows.tolist()
        return rows

    def _new_queries(self, request: Request, source: str) -> Iterator[tuple[list[Card], Matrix]]:
        width = self._manifest.modalities[source].features
        for names, features in read_queries(request.features, source, width):
            if not names:
                raise InputError("queries has no rows.")
            yield [new_card(name) for name in names], features
        if request.raw:
            yield self._raw_queries(source, request.raw)

    def _raw_queries(self, modality: str, items: list[str]) -> tuple[list[Card], Matrix]:
        encoder = encoders_of(self._store, [modality], self._encoder_classes)[modality]
        features, previews = encoder.encode(items)
        lacking = "word" if modality == "text" else "feature"
        for row in np.flatnonzero(row_lengths(features) == 0):
            item = items[row]
            warn(f"{item!r} has no {lacking} that the encoder knows, so its hits are arbitrary.")
        cards = [new_card(item, preview) for item, preview in zip(items, previews, strict=True)]
        return cards, features
