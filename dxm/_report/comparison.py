"""Several runs in one table, which is also the form of a benchmark's."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, NamedTuple

from dxm._data.directions import ARROW, for_display
from dxm._data.parameters import BOOLEAN, COUNT_OR_ZERO, NONE, one_of, plain
from dxm._errors import InputError
from dxm._metrics.names import RECALLS, RSUM
from dxm._report.markup import Entry, PaperTable
from dxm._report.results import Slices, slice_tables
from dxm._report.tables import data_frame, records_csv

if TYPE_CHECKING:
    import pandas as pd

LEVEL = 0.05
AVERAGE, SUM = "average", "sum"
#: A direction and a metric.
Column = tuple[str, str]


def across(metric: str) -> str:
    """What stands for all directions together. The field's rsum adds them up."""
    return SUM if metric == RSUM else AVERAGE


def columns_of(metrics: list[str], directions: list[str]) -> list[Column]:
    """``directions`` may end in their average. Beside rsum, the recalls have none, as in papers."""
    columns = [(across(m) if d == AVERAGE else d, m) for d in directions for m in metrics]
    if AVERAGE not in directions[1:] or not set(RECALLS) <= set(metrics):
        return columns
    return [(d, m) for d, m in columns if m not in RECALLS or (m == RSUM) == (d in (AVERAGE, SUM))]


class Estimate(NamedTuple):
    """A figure, with what is shown after ± or in brackets."""

    value: float
    margin: float | None = None
    bounds: tuple[float, float] | None = None


@dataclass(frozen=True)
class TableStyle:
    """How a table shows its figures. None stands for the usual."""

    digits: int | None = None
    spread: str | None = None
    percent: bool = False

    def but(self, n_splits: int, **changes: Any) -> "TableStyle":
        """With the changes that aren't None, checked for a table over so many splits."""
        style = replace(self, **{k: plain(one) for k, one in changes.items() if one is not None})
        (COUNT_OR_ZERO | NONE).check("digits", style.digits)
        one_of("std", "sem", "ci", "none", None).check("spread", style.spread)
        BOOLEAN.check("percent", style.percent)
        if n_splits == 1 and style.spread in ("std", "sem"):
            raise InputError(
                f"--spread {style.spread} needs a benchmark of several splits. Use ci or none."
            )
        return style

    def number(self, metric: str, value: float, is_bound: bool = False) -> str:
        usual = 1 if self.percent else 4 - is_bound
        digits = usual if self.digits is None else self.digits
        if metric == "median_rank":
            return f"{value:.{min(digits, 1)}f}"
        return f"{100 * value if self.percent else value:.{digits}f}"

    def after(self, metric: str, estimate: Estimate) -> str:
        if self.spread == "none":
            return ""
        if estimate.bounds:
            low, high = (self.number(metric, bound, is_bound=True) for bound in estimate.bounds)
            return f"[{low}, {high}]"
        return "" if estimate.margin is None else f"± {self.number(metric, estimate.margin)}"


@dataclass(frozen=True)
class Standings:
    """The makings of a table with a row for each method or run."""

    #: By name, the cells that begin its row, and the headings of those.
    rows: dict[str, list[str]]
    header: list[str]
    columns: list[Column]
    #: For a name, a direction and a metric. Text stands where there is no figure.
    estimate: Callable[[str, str, str], Estimate | str]
    tests: list[dict[str, Any]]
    baseline: str | None
    style: TableStyle

    def table(self, sentences: list[str], test: str) -> PaperTable:
        """``sentences`` begin the caption, and ``test`` is the name of the tests."""
        letters = {name: _letter(number) for number, name in enumerate(self.rows)}
        has_letters = self.baseline is None
        rows = {name: list(map(Entry, cells)) for name, cells in self.rows.items()}
        for name in rows if has_letters else ():
            rows[name].insert(0, Entry(letters[name]))
        for column in self.columns:
            for name, entry in self._entries(column, letters).items():
                rows[name].append(entry)
        header = ["", *self.header] if has_letters else self.header

        # Metrics are grouped by direction, and the directions of a single one under its name.
        titles = [(for_display(direction), metric) for direction, metric in self.columns]
        if len({metric for _, metric in titles}) == 1:
            titles = [(metric, direction) for direction, metric in titles]
        groups = [""] * len(header) + [upper for upper, _ in titles]
        header = header + [lower for _, lower in titles]
        caption = " ".join([*sentences, *self._remarks(test)])
        return PaperTable(header, list(rows.values()), caption, len(header), groups)

    def _entries(self, column: Column, letters: dict[str, str]) -> dict[str, Entry]:
        _, metric = column
        found = {name: self.estimate(name, *column) for name in self.rows}
        values = [one.value for one in found.values() if isinstance(one, Estimate)]
        best = (min if metric == "median_rank" else max)(values, default=0)
        marks = self._marks(column, letters)
        entries = {}
        for name, one in found.items():
            if isinstance(one, str):
                entries[name] = Entry(one)
                continue
            text = self.style.number(metric, one.value)
            is_best = len(values) > 1 and text == self.style.number(metric, best)
            entries[name] = Entry(text, self.style.after(metric, one), marks[name], is_best)
        return entries

    def _marks(self, column: Column, letters: dict[str, str]) -> dict[str, str]:
        """By name, the letters of those that it beats, or how it differs from the baseline."""
        marks: dict[str, list[str]] = {name: [] for name in self.rows}
        for test in self.tests:
            if (test["direction"], test["metric"]) != column or test["p_corrected"] >= LEVEL:
                continue
            first, second, first_wins = test["first"], test["second"], test["difference"] > 0
            if self.baseline:
                marks[second].append("↓" if first_wins else "↑")
            elif first_wins:
                marks[first].append(letters[second])
            else:
                marks[second].append(letters[first])
        return {name: "".join(sorted(found)) for name, found in marks.items()}

    def _remarks(self, test: str) -> list[str]:
        sentences = ["Shares are in percent."] if self.style.percent else []
        if self.tests:
            meaning = f"Letters name the {self.header[0]}s that a figure beats"
            if self.baseline:
                meaning = f"↓ marks a figure below that of {self.baseline}, and ↑ one above it"
            sentences.append(
                f"{meaning}: {test}, p < {LEVEL} after Holm's correction for {len(self.tests)} "
                "comparisons."
            )
        return sentences


def _letter(number: int) -> str:
    """a to z, then a1 to z1, and so on."""
    lap, place = divmod(number, 26)
    letter = ascii_lowercase[place]
    return f"{letter}{lap}" if lap else letter


@dataclass(frozen=True)
class Comparison:
    """Scores with 95% intervals, and a test for each two runs. It prints as a table.

    ``scores`` has an entry (run, direction, metric, value, low, high) for each figure, and
    ``tests`` one (first, second, direction, metric, difference, p, p_corrected) for each pair.
    ``by[key][value]`` has the number of ``queries`` with that value, and their
    ``scores[direction][metric][run]``.
    """

    runs: list[str]
    scores: list[dict[str, Any]]
    tests: list[dict[str, Any]]
    queries: int
    synthetic: bool
    #: Whether ``queries`` counts groups, which were resampled whole.
    grouped: bool = False
    baseline: str | None = None
    style: TableStyle = field(default_factory=TableStyle, repr=False)
    by: Slices = field(default_factory=dict, repr=False)

    @property
    def _columns(self) -> list[Column]:
        metrics = dict.fromkeys(score["metric"] for score in self.scores)
        directions = (score["direction"] for score in self.scores)
        return columns_of(list(metrics), list({AVERAGE if d == SUM else d: 0 for d in directions}))

    def _table(self, **changes: Any) -> PaperTable:
        style = self.style.but(1, **changes)
        scores = {(one["run"], one["direction"], one["metric"]): one for one in self.scores}

        def estimate(run: str, direction: str, metric: str) -> Estimate | str:
            if not (score := scores.get((run, direction, metric))):
                return "-"
            bounds = None if score["low"] is None else (score["low"], score["high"])
            return Estimate(score["value"], bounds=bounds)

        sentences = ["Synthetic data."] if self.synthetic else []
        what = "Figures" if style.spread == "none" else "95% bootstrap intervals"
        sentences.append(f"{what} over {self.queries:,} {'groups' if self.grouped else 'queries'}.")
        rows = {run: [run] for run in self.runs}
        parts = Standings(rows, ["run"], self._columns, estimate, self.tests, self.baseline, style)
        return parts.table(sentences, "paired randomisation test")

    def __str__(self) -> str:
        table = self._table()
        header, groups = (
            [title.replace(for_display(ARROW), ARROW) for title in titles]
            for titles in (table.header, table.groups)
        )
        tables = [replace(table, header=header, groups=groups), *slice_tables(self.by)]
        return "\n\n".join(table.as_text() for table in tables)

    def _repr_html_(self) -> str:
        return "\n".join(table.as_html() for table in [self._table(), *slice_tables(self.by)])

    def to_frame(self) -> "pd.DataFrame":
        """A row for each score: run, direction, metric, value, and the interval's low and high."""
        columns = ["run", "direction", "metric", "value", "low", "high"]
        return data_frame(columns, self.scores, self.synthetic)

    def to_markdown(
        self, *, digits: int | None = None, spread: str | None = None, percent: bool | None = None
    ) -> str:
        """The keywords replace those that ``compare`` was given."""
        table = self._table(digits=digits, spread=spread, percent=percent)
        return "\n".join(one.as_markdown() for one in [table, *slice_tables(self.by)])

    def to_latex(
        self, *, digits: int | None = None, spread: str | None = None, percent: bool | None = None
    ) -> str:
        """A tabular for the booktabs package, with the keywords of ``to_markdown``."""
        table = self._table(digits=digits, spread=spread, percent=percent)
        return "\n".join(one.as_latex() for one in [table, *slice_tables(self.by)])

    def to_csv(self) -> str:
        return records_csv(self.scores, self.synthetic)

    def tests_to_csv(self) -> str:
        return records_csv(self.tests, self.synthetic)
