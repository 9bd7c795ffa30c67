"""What a benchmark returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dxm._data.directions import for_display
from dxm._report.comparison import AVERAGE, LEVEL, letters_beaten, letters_of
from dxm._report.markup import Entry, PaperTable
from dxm._report.pages import html_table
from dxm._report.tables import data_frame, format_value, records_csv

if TYPE_CHECKING:
    import pandas as pd

#: By metric: ``mean``, ``std`` and the ``values`` of the splits.
Spreads = dict[str, dict[str, Any]]
MOST_DIRECTIONS = 6


def shown_directions(methods: dict[str, dict[str, Spreads]]) -> list[str]:
    """The table's columns for a metric. Too many directions leave only their average."""
    directions = list(dict.fromkeys(d for scores in methods.values() for d in scores))
    if len(directions) == 1:
        return directions
    return [*directions, AVERAGE] if len(directions) <= MOST_DIRECTIONS else [AVERAGE]


@dataclass(frozen=True)
class BenchmarkResult:
    """The figures of several methods on the same splits. It prints as a table.

    ``methods[name][direction][metric]`` has the ``mean``, the sample ``std`` and each split's
    ``values``, and ``averages[name][metric]`` the same for the average of the directions.
    ``tests`` has an entry (first, second, direction, metric, difference, p, p_corrected) for each
    pair. A single split also has bootstrap ``intervals``.

    A method that failed on any split has no figures, and an entry (method, split, error) in
    ``failures``. ``skipped`` says why ``all`` passed over a method. ``costs`` has each method's
    seconds and bytes, and ``settings`` its parameters and what tuning chose.
    """

    repeats: int
    methods: dict[str, dict[str, Spreads]]
    averages: dict[str, Spreads] = field(repr=False)
    #: Those of the table and the tests.
    metrics: list[str]
    intervals: list[dict[str, Any]] = field(repr=False)
    tests: list[dict[str, Any]] = field(repr=False)
    failures: list[dict[str, Any]]
    skipped: dict[str, str]
    costs: dict[str, dict[str, float]] = field(repr=False)
    settings: dict[str, dict[str, Any]] = field(repr=False)
    notes: dict[str, list[str]]
    protocol: dict[str, Any]
    versions: dict[str, str] = field(repr=False)
    command: str
    blocks: dict[str, int]
    synthetic: bool
    report: str

    def _scores(self, name: str) -> dict[str, Spreads]:
        """By direction, and then their average."""
        return self.methods[name] | {AVERAGE: self.averages[name]}

    def _bounds(self, name: str, direction: str, metric: str) -> tuple[float, float] | None:
        """A single split's interval."""
        for one in self.intervals:
            if (one["method"], one["direction"], one["metric"]) == (name, direction, metric):
                return one["low"], one["high"]
        return None

    @property
    def _caption(self) -> str:
        sentences = ["Synthetic data."] if self.synthetic else []
        if self.repeats > 1:
            sentences.append(f"Mean ± standard deviation over {self.repeats} random splits.")
            sentences.append(self.protocol["description"])
            test = "Nadeau and Bengio's corrected t-test"
        else:
            groups, rows = self.protocol["test_groups"], self.protocol["test_rows"]
            unit = "groups" if groups < rows else "queries"
            sentences.append(f"One split, with 95% bootstrap intervals over {groups:,} {unit}.")
            if self.protocol["split_seeds"]:
                sentences.append(self.protocol["description"])
            test = "paired randomisation test"
        if folds := self.protocol["folds"]:
            sentences.append(f"Tuned on {folds} folds of the training split.")
        if self.tests:
            sentences.append(
                f"Letters name the methods that a figure beats: {test}, p < {LEVEL} after Holm's "
                f"correction for {len(self.tests)} comparisons."
            )
        return " ".join(sentences)

    def _table(self) -> PaperTable:
        columns = [(m, d) for m in self.metrics for d in shown_directions(self.methods)]
        letters = letters_of(list(self.settings))
        beaten = letters_beaten(self.tests, letters)
        rows = []
        for name, letter in letters.items():
            entries = [self._entry(name, d, m, beaten.get((name, d, m), "")) for m, d in columns]
            rows.append([Entry(letter), Entry(name), *entries])
        header = ["", "method", *(f"{m} {for_display(d)}" for m, d in columns)]
        return PaperTable(header, rows, self._caption, left=len(header))

    def _entry(self, name: str, direction: str, metric: str, marks: str) -> Entry:
        if name not in self.methods:
            count = sum(failure["method"] == name for failure in self.failures)
            return Entry("failed" if count == self.repeats else f"failed {count} of {self.repeats}")
        column = {one: self._scores(one).get(direction, {}).get(metric) for one in self.methods}
        spread = column[name]
        if spread is None:
            return Entry("-")
        after = f"± {format_value(metric, spread['std'])}" if self.repeats > 1 else ""
        if bounds := self._bounds(name, direction, metric):
            after = "[{:.3f}, {:.3f}]".format(*bounds)
        means = [other["mean"] for other in column.values() if other]
        best = min(means) if metric == "median_rank" else max(means)
        is_best = len(means) > 1 and spread["mean"] == best
        return Entry(format_value(metric, spread["mean"]), after, marks, is_best)

    def _records(self) -> list[dict[str, Any]]:
        return [
            {"method": name, "direction": direction, "metric": metric} | spread
            for name in self.methods
            for direction, by_metric in self._scores(name).items()
            for metric, spread in by_metric.items()
        ]

    def __str__(self) -> str:
        return self._table().as_text()

    def _repr_html_(self) -> str:
        table = self._table()
        return html_table(table.caption, table.header, table.texts, len(table.rows), table.left)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each method, direction and metric, with ``mean``, ``std`` and ``values``."""
        columns = ["method", "direction", "metric", "mean", "std", "values"]
        return data_frame(columns, self._records(), self.synthetic)

    def to_markdown(self) -> str:
        return self._table().as_markdown()

    def to_latex(self) -> str:
        """A tabular for the booktabs package."""
        return self._table().as_latex()

    def to_csv(self) -> str:
        """Every metric, with a column for each split. A failure has a row with its error."""
        splits = [f"split {number}" for number in range(self.repeats)]
        blank = dict.fromkeys(["method", "direction", "metric", "mean", "std", *splits, "error"])
        records = []
        for record in self._records():
            values = record.pop("values")
            records.append(blank | record | dict(zip(splits, values, strict=True)))
        for failure in self.failures:
            marked = {"method": failure["method"], splits[failure["split"]]: "failed"}
            records.append(blank | marked | {"error": failure["error"]})
        return records_csv(records, self.synthetic)
