"""A run's metric values query by query, and slice by slice.

A *slice* is the queries that have one label, or one value in a column of metadata. The slices of a
column are held as ``Labels``, since a row may be in several.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from dxm._data.directions import Direction
from dxm._data.groups import labels_of_groups, numbered
from dxm._data.labels import Labels
from dxm._data.metadata import Kind, as_python, entry_text, kind_of
from dxm._errors import InputError
from dxm._metrics.evaluator import overall_values
from dxm._metrics.significance import chances_of_low_means
from dxm._report.comparison import LEVEL
from dxm._report.results import Slices
from dxm._report.tables import headings
from dxm._store.dataset import Split
from dxm._store.manifests import Segment
from dxm._store.row_table import RowTable

if TYPE_CHECKING:
    import pandas as pd

LABEL = "label"
NO_VALUE = "(none)"
#: A slice does markedly worse if it has at most this share of the others' figure, and this gap.
WEAK_SHARE, WEAK_GAP = 0.75, 0.05
#: The metrics that slices are judged by. A model may find the class, and yet miss the pair.
JUDGED = ("map", "pair_recall@1")
FEWEST_QUERIES = 5
#: Numbers and dates that have more values than this are also judged by their ranges.
MOST_VALUES, N_RANGES = 12, 5


def slices_of(table: RowTable, key: str) -> Labels:
    """A column of metadata goes before the labels, if it has their name."""
    columns = {column.name: column for column in table.metadata}
    if key in columns:
        cells = columns[key].read()
        return _by_value(cells, kind_of(cells))
    if key in (LABEL, "labels") and (labels := table.read_labels()).matrix.nnz:
        return _with_the_rest(labels)
    known = [LABEL] * bool(table.read_labels().matrix.nnz) + list(columns)
    raise InputError(
        f"The queries have no {key!r} to go by. They have: {', '.join(known) or 'nothing'}. "
        "`dxm import --map metadata=TABLE` gives rows further columns."
    )


def _by_value(cells: pa.Array, kind: Kind) -> Labels:
    encoded = cells.dictionary_encode(null_encoding="encode")
    values = [as_python(cell, kind) for cell in encoded.dictionary.to_pylist()]
    lists = [value if isinstance(value, list) else [value] for value in values]
    labels = Labels.from_sets([list(map(entry_text, entries)) for entries in lists])
    return _with_the_rest(labels[encoded.indices.to_numpy()])


def _with_the_rest(labels: Labels) -> Labels:
    rest = sparse.csr_array(labels.counts[:, None] == 0)
    matrix = sparse.hstack([labels.matrix, rest], format="csr")
    return Labels([*map(str, labels.classes), NO_VALUE], matrix).in_use()


def _by_range(cells: pa.Array) -> Labels:
    """Ranges of about equal numbers of rows. Dates are ISO text, which sorts as they do."""
    values = cells.drop_null().sort()
    places = np.linspace(0, len(values), N_RANGES, endpoint=False).astype(int)
    starts = values.take(places).unique().to_numpy(zero_copy_only=False)
    ascending = values.to_numpy(zero_copy_only=False)
    bounds = pairwise([*ascending.searchsorted(starts), len(values)])
    names = [f"{values[low].as_py()} to {values[high - 1].as_py()}" for low, high in bounds]
    filled = cells.fill_null(values[0]).to_numpy(zero_copy_only=False)
    ranges = pa.array(names).take(starts.searchsorted(filled, "right") - 1)
    return _by_value(pc.if_else(cells.is_valid(), ranges, None), "text")


def likely_slices(table: Segment) -> Iterator[tuple[str, Labels]]:
    """Those that a report looks through. A column of captions or paths has none."""
    for column in table.stored_metadata():
        cells = column.read()
        n_values = len(cells.unique())
        if column.kind == "list" or 2 * n_values <= len(cells):
            yield column.name, _by_value(cells, column.kind)
        if column.kind in ("integer", "number", "date") and n_values > MOST_VALUES:
            yield column.name, _by_range(cells)
    if (labels := table.read_labels()).matrix.nnz:
        yield LABEL, _with_the_rest(labels)


@dataclass(frozen=True)
class QueryValues:
    """What each of a run's queries scored."""

    #: The test rows.
    table: Segment
    metrics: list[str]
    #: By direction, (n_rows, n_metrics). NaN where a row is no query, or doesn't count.
    values: dict[str, np.ndarray]

    @cached_property
    def _groups(self) -> np.ndarray | None:
        return self.table.group_numbers()

    def _of_queries(self, labels: Labels, direction: str) -> Labels:
        """A group's equal rows are one query, which has what any of them has."""
        keys = self.table.item_keys.get(Direction.parse(direction).source)
        if keys is None:
            return labels
        queries = numbered(keys.read())
        return labels_of_groups(labels, queries)[queries]

    def _rows_in(self, slices: Labels, direction: str) -> list[np.ndarray]:
        by_slice = self._of_queries(slices, direction).matrix.tocsc()
        return np.split(by_slice.indices, by_slice.indptr[1:-1])

    def frame(self) -> "pd.DataFrame":
        import pandas as pd  # slow to import

        split = Split("test", self.table.classes, self.table.model_copy(update={"absent": {}}))
        facts = split.metadata.reset_index(drop=True)
        own = ["direction", "id", "labels", *self.metrics]
        facts = facts.rename(columns=headings(facts.columns, own, "metadata"))
        frames = []
        for direction, values in self.values.items():
            rows = np.flatnonzero(~np.isnan(values).all(axis=1))
            labels = self._of_queries(split._labels, direction)
            names = list(map(labels.names, rows.tolist()))
            about = {"direction": direction, "id": split.ids[rows], "labels": names}
            frame = pd.DataFrame(about, index=rows)
            figures = pd.DataFrame(values[rows], rows, self.metrics)
            frames.append(pd.concat([frame, facts.iloc[rows], figures], axis=1))
        return pd.concat(frames, ignore_index=True)

    def by(self, slices: dict[str, Labels]) -> Slices:
        """For each key and value, the test rows that have it and their scores."""
        found: Slices = {}
        for key, members in slices.items():
            sizes = zip(members.classes, members.sizes.tolist(), strict=True)
            found[key] = {value: {"queries": size, "scores": {}} for value, size in sizes}
            for direction, values in self.values.items():
                parts = zip(members.classes, self._rows_in(members, direction), strict=True)
                for value, rows in parts:
                    if scores := self._scores(values[rows]):
                        found[key][value]["scores"][direction] = scores
        return found

    def scores(self) -> dict[str, dict[str, float]]:
        return {direction: self._scores(values) for direction, values in self.values.items()}

    def _scores(self, values: np.ndarray) -> dict[str, float]:
        return overall_values(self.metrics, values, self._groups is not None)

    def weak_slices(self, candidates: Iterable[tuple[str, Labels]]) -> list[dict[str, Any]]:
        """Those that do markedly worse than the other queries, the worst first.

        The chance that any of them is listed by luck is below ``LEVEL``.
        """
        judged: list[dict[str, Any]] = [
            {"key": key, "direction": direction, "metric": metric} | one
            for key, slices in candidates
            for direction in self.values
            for metric in JUDGED
            if metric in self.metrics
            for one in self._judged(slices, direction, metric)
        ]
        weak = [
            one
            for one in judged
            if one["p"] * len(judged) < LEVEL
            and one["figure"] <= min(WEAK_SHARE * one["others"], one["others"] - WEAK_GAP)
        ]
        return sorted(weak, key=lambda one: (one["figure"] / one["others"], one["p"]))

    def _judged(self, slices: Labels, direction: str, metric: str) -> list[dict[str, Any]]:
        """A group's queries are not independent, so each group counts as one draw."""
        values = self.values[direction][:, self.metrics.index(metric)]
        counts = ~np.isnan(values)
        total, n_counted = np.nansum(values), np.count_nonzero(counts)
        found, draws = [], []
        for value, members in zip(slices.classes, self._rows_in(slices, direction), strict=True):
            rows = members[counts[members]]
            if FEWEST_QUERIES <= len(rows) < n_counted:
                own = values[rows].sum()
                others = (total - own) / (n_counted - len(rows))
                figures = {"figure": float(own / len(rows)), "others": float(others)}
                found.append({"value": value, "rows": rows} | figures)
                draws.append(len(rows if self._groups is None else np.unique(self._groups[rows])))
        if not found:
            return []
        means = np.array([one["figure"] for one in found])
        chances = chances_of_low_means(values[counts], means, np.array(draws)).tolist()
        return [one | {"p": p} for one, p in zip(found, chances, strict=True)]
