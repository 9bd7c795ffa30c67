"""From a request to its hits and their explanations, all from one snapshot."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._estimator import supports
from dxm._estimator.hooks import Match, Side
from dxm._index.items import Items
from dxm._index.queries import Queries
from dxm._index.ranker import Ranker
from dxm._index.request import SearchRequest
from dxm._index.snapshot import Snapshot
from dxm._index.withdrawn import Withdrawn
from dxm._report.explanations import PARTS
from dxm._report.search_results import SearchResults


def explanations(
    ranker: Ranker,
    queries: Queries,
    items: Items,
    rows_by_query: list[np.ndarray],
    withdrawn: Withdrawn,
) -> list[list[dict[str, Any]]]:
    terms = ranker.terms
    if terms is None:  # a user's own score has no known parts
        return [[dict.fromkeys(PARTS) for _ in rows] for rows in rows_by_query]
    reasons_for = ranker.model.make_explainer()

    def of_hits(query: Side, rows: np.ndarray) -> Iterator[dict[str, Any]]:
        vectors = items.vectors(rows)
        parts = dict.fromkeys(PARTS, np.zeros(len(rows)))
        parts |= {name: term(vectors)(query.vector[None])[0] for name, term in terms.items()}
        for rank, support in enumerate(items.supports(rows)):
            hit = Side(items.modality, vectors[rank], supports.atoms_in(support))
            shares = {name: float(values[rank]) for name, values in parts.items()}
            yield shares | withdrawn.hide(reasons_for(Match(query, hit)))

    found = []
    for vector, support, rows in zip(queries.vectors, queries.supports, rows_by_query, strict=True):
        query = Side(queries.source, vector, supports.atoms_in(support))
        found.append(list(of_hits(query, rows)) if len(rows) else [])
    return found


def weak_bars(queries: Queries) -> np.ndarray:
    """For each query, what ``Yardstick.fits`` must exceed for a hit to fit it well."""
    snapshot, typed = queries.snapshot, queries.typed
    yardstick = snapshot.yardstick(queries.source, queries.target)
    bars = np.empty(len(queries.cards))
    rare = snapshot.models.rare_things(queries.encoded_for) if typed else None
    if rare is None or len(typed) < len(bars):
        bars[:] = yardstick.bar_for_rows
    if rare is not None:
        bars[typed] = yardstick.bars_for_typed(queries.vectors[typed], rare)
    bars[queries.blank] = np.inf
    return bars


def _weak(
    queries: Queries, rows_by_query: list[np.ndarray], scores_by_query: list[np.ndarray]
) -> list[bool]:
    """For each query, whether no hit fits it well."""
    answered = np.flatnonzero([len(rows) for rows in rows_by_query])
    rows = np.array([rows_by_query[number][:1] for number in answered])
    scores = np.array([scores_by_query[number][:1] for number in answered])
    best = np.full(len(rows_by_query), -np.inf)
    yardstick = queries.snapshot.yardstick(queries.source, queries.target)
    best[answered] = yardstick.fits(queries.vectors[answered], rows, scores).ravel()
    return (best <= weak_bars(queries)).tolist()


def answer(snapshot: Snapshot, request: SearchRequest) -> SearchResults:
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
        _weak(queries, rows_by_query, scores_by_query),
        cards,
        (snapshot.store.files.url, *request.files),
        reasons,
    )
