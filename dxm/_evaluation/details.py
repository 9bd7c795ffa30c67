"""What a run's report shows of one direction, beyond its scores."""

from typing import Any

import numpy as np

from dxm._data.groups import DistinctRows
from dxm._evaluation.ranking import Ranking
from dxm._index.items import Items
from dxm._store.manifests import Segment

EXAMPLES, EXAMPLE_HITS = 3, 5


def details(
    ranking: Ranking, table: np.ndarray, queries: Segment, gallery: Segment
) -> dict[str, Any]:
    names = [str(metric) for metric in ranking.metrics]
    found = class_details(ranking, table, queries.classes)
    merit = table[:, names.index("map")] if found else 1 / table[:, names.index("median_rank")]
    asked = Items([queries], ranking.direction.source)
    searched = Items([gallery], ranking.direction.target)
    found["examples"] = _examples(ranking, merit, asked, searched)
    return found


def class_details(ranking: Ranking, table: np.ndarray, classes: list[Any]) -> dict[str, Any]:
    """The precision-recall curve and the MAP of each class, if any query has them."""
    names = [str(metric) for metric in ranking.metrics]
    if "map" not in names or np.isnan(table[:, names.index("map")]).all():
        return {}
    queries = ranking.distinct_queries()
    return {
        "curve": np.nanmean(table[:, len(names) :], axis=0).tolist(),
        "map_by_class": _means_by_class(table[:, names.index("map")], queries, classes),
    }


def sampled_hits(ranking: Ranking, table: np.ndarray, count: int) -> dict[str, Any]:
    """Some queries' rows, their first hits' rows, and by metric their values.

    The draw depends on the data alone, so that methods can be shown on the same queries.
    """
    rows = np.random.default_rng(0).permutation(ranking.distinct_queries().rows)[:count]
    values = {str(metric): table[rows, column] for column, metric in enumerate(ranking.metrics)}
    return {"queries": rows, "hits": ranking.top(rows, EXAMPLE_HITS), "values": values}


def _means_by_class(
    values: np.ndarray, queries: DistinctRows, classes: list[Any]
) -> list[list[Any]]:
    labels = queries.labels
    totals = labels.matrix.T @ np.nan_to_num(values[queries.rows])
    return [
        [name, float(total / size)]
        for name, total, size in zip(classes, totals, labels.sizes, strict=True)
        if size
    ]


def _examples(
    ranking: Ranking, merit: np.ndarray, asked: Items, searched: Items
) -> list[dict[str, Any]]:
    """The best queries and then the worst, with their hits."""
    n_scored = np.count_nonzero(~np.isnan(merit))
    order = np.argsort(-merit, kind="stable")[:n_scored]
    best, others = order[:EXAMPLES], order[EXAMPLES:]
    chosen = np.concatenate([best, others[::-1][:EXAMPLES]])
    hits = ranking.top(chosen, EXAMPLE_HITS)
    query_cards = asked.cards(chosen, with_metadata=False)
    item_cards = searched.cards(hits, with_metadata=False)
    return [
        {
            "best": place < EXAMPLES,
            "merit": float(merit[row]),
            "query": query_cards[row],
            "hits": [item_cards[hit] for hit in hits[place]],
        }
        for place, row in enumerate(chosen)
    ]
