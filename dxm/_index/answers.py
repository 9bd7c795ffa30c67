"""From a request to its hits, all from one snapshot."""

import numpy as np

from dxm._errors import InputError
from dxm._index.explanations import explanations
from dxm._index.queries import Queries
from dxm._index.request import Request
from dxm._index.snapshot import Snapshot
from dxm._report.search_results import SearchResults


def answer(snapshot: Snapshot, request: Request) -> SearchResults:
    manifest = snapshot.manifest
    source, target = request.direction(list(manifest.modalities))
    items = snapshot.searched(target)
    if not len(items.distinct_rows):
        raise InputError(f"{snapshot.store.files} holds no {target} items to search.")
    among = snapshot.filter(target, request.where)
    queries = Queries.of(snapshot, request, source, target)
    ranker = snapshot.ranker(source, target)
    best, scores = ranker.top(queries.vectors, request.top + bool(queries.themselves), among)

    rows_by_query, scores_by_query = list(among.rows_at(best)), list(scores)
    if queries.themselves:
        for number, places in enumerate(best):
            others = np.flatnonzero(places != queries.themselves.get(number, -1))[: request.top]
            rows_by_query[number] = rows_by_query[number][others]
            scores_by_query[number] = scores_by_query[number][others]
    cards = items.cards(np.concatenate(rows_by_query))
    reasons = None
    if request.explain:
        reasons = explanations(ranker, queries, items, rows_by_query, snapshot.withdrawn())
    return SearchResults(
        source,
        target,
        manifest.method,
        manifest.synthetic,
        queries.cards,
        rows_by_query,
        scores_by_query,
        cards,
        (snapshot.store.files.url, *request.files),
        reasons,
    )
