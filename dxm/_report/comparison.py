"""Several runs in one table, which is also the form of a benchmark's."""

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
#: By a method's or a run's name, the cells that begin its row.
Starts = dict[str, list[str]]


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


class Standings:
    """A result whose table has a row for each method or run, and marks for the tests."""

    tests: list[dict[str, Any]]
    baseline: str | None
    style: TableStyle

    @property
    def _columns(self) -> list[Column]:
        raise NotImplementedError

    def _estimate(self, kind: str | None, name: str, direction: str, metric: str) -> Estimate | str:
        """A figure with that kind of spread. Text stands where there is none."""
        raise NotImplementedError

    def _tables(self, **changes: Any) -> list[PaperTable]:
        """The standings in a changed ``style``, and any further tables."""
        raise NotImplementedError

    def __str__(self) -> str:
        return "\n\n".join(table.as_text() for table in self._tables())

    def _repr_html_(self) -> str:
        return "\n".join(table.as_html() for table in self._tables())

    def to_markdown(
        self, *, digits: int | None = None, spread: str | None = None, percent: bool | None = None
    ) -> str:
        """The keywords replace those that ``compare`` or ``benchmark`` was given."""
        tables = self._tables(digits=digits, spread=spread, percent=percent)
        return "\n".join(table.as_markdown() for table in tables)

    def to_latex(
        self, *, digits: int | None = None, spread: str | None = None, percent: bool | None = None
    ) -> str:
        """A tabular for the booktabs package, with the keywords of ``to_markdown``."""
        tables = self._tables(digits=digits, spread=spread, percent=percent)
        return "\n".join(table.as_latex() for table in tables)

    def _standings(
        self, header: list[str], starts: Starts, sentences: list[str], test: str, style: TableStyle
    ) -> PaperTable:
        """``sentences`` begin the caption, and ``test`` is the name of the tests."""
        letters = {name: _letter(number) for number, name in enumerate(starts)}
        rows = {name: list(map(Entry, cells)) for name, cells in starts.items()}
        caption = " ".join([*sentences, *self._remarks(header[0], test, style)])
        if self.baseline is None:
            header = ["", *header]
            rows = {name: [Entry(letters[name]), *cells] for name, cells in rows.items()}
        for column in self._columns:
            for name, entry in self._entries(column, letters, style).items():
                rows[name].append(entry)

        # Metrics are grouped by direction, and the directions of a single one under its name.
        titles = [(for_display(direction), metric) for direction, metric in self._columns]
        if len({metric for _, metric in titles}) == 1:
            titles = [(metric, direction) for direction, metric in titles]
        groups = [""] * len(header) + [upper for upper, _ in titles]
        header = header + [lower for _, lower in titles]
        return PaperTable(header, list(rows.values()), caption, len(header), groups)

    def _entries(
        self, column: Column, letters: dict[str, str], style: TableStyle
    ) -> dict[str, Entry]:
        _, metric = column
        found = {name: self._estimate(style.spread, name, *column) for name in letters}
        values = [one.value for one in found.values() if isinstance(one, Estimate)]
        best = (min if metric == "median_rank" else max)(values, default=0)
        marks = self._marks(column, letters)
        entries = {}
        for name, one in found.items():
            if isinstance(one, str):
                entries[name] = Entry(one)
                continue
            text = style.number(metric, one.value)
            is_best = len(values) > 1 and text == style.number(metric, best)
            entries[name] = Entry(text, style.after(metric, one), marks[name], is_best)
        return entries

    def _marks(self, column: Column, letters: dict[str, str]) -> dict[str, str]:
        """By name, the letters of those that it beats, or how it differs from the baseline."""
        marks: dict[str, list[str]] = {name: [] for name in letters}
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

    def _remarks(self, noun: str, test: str, style: TableStyle) -> list[str]:
        sentences = ["Shares are in percent."] if style.percent else []
        if self.tests:
            meaning = f"Letters name the {noun}s that a figure beats"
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
class Comparison(Standings):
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

    def _estimate(self, kind: str | None, name: str, direction: str, metric: str) -> Estimate | str:
        for one in self.scores:
            if (one["run"], one["direction"], one["metric"]) == (name, direction, metric):
                bounds = None if one["low"] is None else (one["low"], one["high"])
                return Estimate(one["value"], bounds=bounds)
        return "-"

    def _tables(self, **changes: Any) -> list[PaperTable]:
        style = self.style.but(1, **changes)
        sentences = ["Synthetic data."] if self.synthetic else []
        what = "Figures" if style.spread == "none" else "95% bootstrap intervals"
        sentences.append(f"{what} over {self.queries:,} {'groups' if self.grouped else 'queries'}.")
        starts = {run: [run] for run in self.runs}
        table = self._standings(["run"], starts, sentences, "paired randomisation test", style)
        return [table, *slice_tables(self.by)]

    def __str__(self) -> str:
        table, *slices = self._tables()
        header, groups = (
            [title.replace(for_display(ARROW), ARROW) for title in titles]
            for titles in (table.header, table.groups)
        )
        tables = [replace(table, header=header, groups=groups), *slices]
        return "\n\n".join(table.as_text() for table in tables)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each score: run, direction, metric, value, and the interval's low and high."""
        columns = ["run", "direction", "metric", "value", "low", "high"]
        return data_frame(columns, self.scores, self.synthetic)

    def to_csv(self) -> str:
        return records_csv(self.scores, self.synthetic)

    def tests_to_csv(self) -> str:
        return records_csv(self.tests, self.synthetic)
