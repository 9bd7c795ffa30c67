"""What a run's report shows of one direction, beyond its scores."""

from collections import Counter
from typing import Any

import numpy as np

from dxm._data.groups import DistinctRows
from dxm._evaluation.ranking import Ranking
from dxm._index.items import Card, Items
from dxm._metrics.evaluator import CURVE_POINTS
from dxm._store.manifests import Segment

EXAMPLES, EXAMPLE_HITS = 3, 5
#: The weak slices that are listed for one key, and those of all keys that get examples.
LISTED_SLICES, SHOWN_SLICES = 5, 3
COUNTED_ROWS = 1 << 16  # of a gallery, to see that it has the items for the largest K


def details(
    ranking: Ranking,
    table: np.ndarray,
    queries: Segment,
    gallery: Segment,
    weak: list[dict[str, Any]],
) -> dict[str, Any]:
    """``weak`` has the direction's slices that do markedly worse, the worst first."""
    columns = dict(zip(map(str, ranking.metrics), table.T, strict=False))
    found = class_details(ranking, table, queries.classes)
    ranks = columns.get("median_rank", np.full(len(table), np.nan))
    merits = {"map": columns.get("map"), "pair_recall@1": 1 / ranks}
    merit = merits["map"] if found else 1 / ranks
    assert merit is not None
    order = np.argsort(-merit, kind="stable")[: np.count_nonzero(~np.isnan(merit))]
    best, worst = order[:EXAMPLES], order[EXAMPLES:][::-1][:EXAMPLES]
    found["examples"] = [_example(row, merit, ranks, row in best) for row in (*best, *worst)]

    found["weak_slices"], found["unlisted_slices"] = _listed(weak)
    examples = list(found["examples"])
    for place, one in enumerate(found["weak_slices"]):
        rows, merit = one.pop("rows"), merits[one["metric"]]
        assert merit is not None
        worst = rows[np.argsort(merit[rows], kind="stable")[: EXAMPLES * (place < SHOWN_SLICES)]]
        one["queries"] = len(rows)
        one["examples"] = [_example(row, merit, ranks, False) for row in worst]
        examples += one["examples"]
    _add_cards(examples, ranking, queries, gallery)
    return found


def _listed(weak: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], int]:
    """Each slice once, and each key's worst first. Also returns how many are left out."""
    distinct: dict[tuple[str, str], dict[str, Any]] = {}
    for one in weak:
        distinct.setdefault((one["key"], one["value"]), one)
    seen: Counter[str] = Counter()
    by_place: list[list[dict[str, Any]]] = [[] for _ in range(LISTED_SLICES)]
    for one in distinct.values():
        if seen[one["key"]] < LISTED_SLICES:
            by_place[seen[one["key"]]].append(one)
        seen[one["key"]] += 1
    listed = [one for some in by_place for one in some]
    return listed, len(distinct) - len(listed)


def class_details(ranking: Ranking, table: np.ndarray, classes: list[Any]) -> dict[str, Any]:
    """The curves of precision and the MAP of each class, if any query has them."""
    names = [str(metric) for metric in ranking.metrics]
    if "map" not in names or np.isnan(table[:, names.index("map")]).all():
        return {}
    queries = ranking.distinct_queries()
    n_rows = min(len(ranking.items), COUNTED_ROWS)
    items = ranking.model.distinct(ranking.item_table, ranking.direction.target, 0, n_rows)
    means = np.nanmean(table[:, len(names) :], axis=0).tolist()
    at_cuts = zip(ranking.cuts, means, strict=False)
    return {
        "curve": means[-CURVE_POINTS:],
        "precision_at": [[cut, mean] for cut, mean in at_cuts if cut <= len(items)],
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


def _example(row: int, merit: np.ndarray, ranks: np.ndarray, is_best: bool) -> dict[str, Any]:
    rank = None if np.isnan(ranks[row]) else float(ranks[row])
    return {"row": int(row), "best": is_best, "merit": float(merit[row]), "partner_rank": rank}


def _add_cards(
    examples: list[dict[str, Any]], ranking: Ranking, queries: Segment, gallery: Segment
) -> None:
    """Each example's query, its true partner and its first hits."""
    source, target = ranking.direction
    rows = np.array([example["row"] for example in examples])
    hits = ranking.top(rows, EXAMPLE_HITS)
    query_cards = Items([queries], source).cards(rows)
    item_cards = Items([gallery], target).cards(hits)
    partners = _partners(queries, target, rows)
    for example, row, found in zip(examples, rows, hits, strict=True):
        example["query"] = query_cards[row]
        example["partner"] = partners.get(row)
        example["hits"] = [item_cards[hit] for hit in found]


def _partners(queries: Segment, target: str, rows: np.ndarray) -> dict[int, Card]:
    """By a query's row, the first item of its group. That needn't be in the gallery."""
    if target not in queries.encodings:
        return {}
    items = Items([queries], target)
    groups = queries.group_numbers()
    groups = np.arange(len(queries)) if groups is None else groups
    in_group = {row: np.flatnonzero((groups == groups[row]) & ~items.absent) for row in rows}
    firsts = {row: found[0] for row, found in in_group.items() if len(found)}
    cards = items.cards(np.array(list(firsts.values()), int))
    return {row: cards[first] for row, first in firsts.items()}
