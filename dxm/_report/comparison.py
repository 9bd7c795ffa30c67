"""Several runs in one table."""

from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any

from dxm._data.directions import for_display
from dxm._report.markup import Entry, PaperTable
from dxm._report.pages import html_table
from dxm._report.tables import data_frame, records_csv

if TYPE_CHECKING:
    import pandas as pd

LEVEL = 0.05
AVERAGE = "average"


def _letter(number: int) -> str:
    """a to z, then a1 to z1, and so on."""
    lap, place = divmod(number, 26)
    letter = ascii_lowercase[place]
    return f"{letter}{lap}" if lap else letter


def letters_of(names: list[str]) -> dict[str, str]:
    return {name: _letter(number) for number, name in enumerate(names)}


def letters_beaten(
    tests: list[dict[str, Any]], letters: dict[str, str]
) -> dict[tuple[str, str, str], str]:
    """For a name, direction and metric, the letters of those that are significantly worse."""
    beaten: dict[tuple[str, str, str], list[str]] = {}
    for test in tests:
        if test["p_corrected"] < LEVEL:
            if test["difference"] > 0:
                winner, loser = test["first"], test["second"]
            else:
                winner, loser = test["second"], test["first"]
            key = (winner, test["direction"], test["metric"])
            beaten.setdefault(key, []).append(letters[loser])
    return {key: "".join(sorted(losers)) for key, losers in beaten.items()}


@dataclass(frozen=True)
class Comparison:
    """Scores with 95% intervals, and a test for each two runs. It prints as a table.

    ``scores`` has an entry (run, direction, metric, value, low, high) for each figure, and
    ``tests`` one (first, second, direction, metric, difference, p, p_corrected) for each pair.
    """

    runs: list[str]
    scores: list[dict[str, Any]]
    tests: list[dict[str, Any]]
    queries: int
    synthetic: bool
    #: Whether ``queries`` counts groups, which were resampled whole.
    grouped: bool = False

    @property
    def _caption(self) -> str:
        notice = "Synthetic data. " if self.synthetic else ""
        unit = "groups" if self.grouped else "queries"
        return (
            f"{notice}95% bootstrap intervals over {self.queries:,} "
            f"{unit}. Letters name the runs that a figure beats: paired randomisation test, "
            f"p < {LEVEL} after Holm's correction for {len(self.tests)} comparisons."
        )

    def _table(self) -> PaperTable:
        letters = letters_of(self.runs)
        beaten = letters_beaten(self.tests, letters)
        columns = dict.fromkeys(f"{score['metric']} {score['direction']}" for score in self.scores)
        rows = {run: [Entry(letter), Entry(run)] for run, letter in letters.items()}
        for score in self.scores:
            interval = f"[{score['low']:.3f}, {score['high']:.3f}]"
            marks = beaten.get((score["run"], score["direction"], score["metric"]), "")
            rows[score["run"]].append(Entry(f"{score['value']:.4f}", interval, marks))
        header = ["", "run", *columns]
        return PaperTable(header, list(rows.values()), self._caption, left=len(header))

    def _typeset_table(self) -> PaperTable:
        table = self._table()
        return replace(table, header=[for_display(title) for title in table.header])

    def __str__(self) -> str:
        return self._table().as_text()

    def _repr_html_(self) -> str:
        table = self._table()
        return html_table(table.caption, table.header, table.texts, len(table.rows), table.left)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each score: run, direction, metric, value, and the interval's low and high."""
        columns = ["run", "direction", "metric", "value", "low", "high"]
        return data_frame(columns, self.scores, self.synthetic)

    def to_markdown(self) -> str:
        return self._typeset_table().as_markdown()

    def to_latex(self) -> str:
        """A tabular for the booktabs package."""
        return self._typeset_table().as_latex()

    def to_csv(self) -> str:
        return records_csv(self.scores, self.synthetic)

    def tests_to_csv(self) -> str:
        return records_csv(self.tests, self.synthetic)
