"""Several runs in one table."""

import re
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

from dxm._report.tables import csv_table, text_table

LEVEL = 0.05


def _letter(number: int) -> str:
    return ascii_lowercase[number % 26] + str(number // 26 or "")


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

    @property
    def _caption(self) -> str:
        return (
            f"{'Synthetic data. ' * self.synthetic}95% bootstrap intervals over {self.queries:,} "
            f"queries. Letters name the runs that a figure beats: paired randomisation test, "
            f"p < {LEVEL} after Holm's correction for {len(self.tests)} comparisons."
        )

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        letters = {run: _letter(number) for number, run in enumerate(self.runs)}
        beats: dict[tuple[str, str, str], list[str]] = {}
        for test in self.tests:
            if test["p_corrected"] < LEVEL:
                winner, loser = (test["first"], test["second"])[
                    :: 1 if test["difference"] > 0 else -1
                ]
                beats.setdefault((winner, test["direction"], test["metric"]), []).append(
                    letters[loser]
                )
        header = {f"{s['metric']} {s['direction']}": None for s in self.scores}
        rows = {run: [letter, run] for run, letter in letters.items()}
        for s in self.scores:
            beaten = "".join(sorted(beats.get((s["run"], s["direction"], s["metric"]), [])))
            rows[s["run"]].append(
                f"{s['value']:.4f} [{s['low']:.3f}, {s['high']:.3f}] {beaten}".strip()
            )
        return ["", "run", *header], list(rows.values())

    def __str__(self) -> str:
        header, rows = self._cells()
        return f"{text_table(header, rows, left=len(header))}\n\n{self._caption}"

    def to_markdown(self) -> str:
        header, rows = self._cells()
        header = [re.sub(r"([_*])", r"\\\1", cell).replace("->", " → ") for cell in header]
        rows = [
            [letter, re.sub(r"([^\w\s./-]|_)", r"\\\1", run), *rest] for letter, run, *rest in rows
        ]
        return f"{text_table(header, rows, len(header), 'github')}\n\n{self._caption}\n"

    def to_latex(self) -> str:
        """A tabular for the booktabs package."""
        header, rows = self._cells()
        table = text_table(header, rows, len(header), "latex_booktabs").replace("|", r"\textbar{}")
        table = table.replace(r"-\ensuremath{>}", r"$\rightarrow$")
        return f"% {self._caption}\n{table}\n"

    def to_csv(self) -> str:
        return self._csv(self.scores)

    def tests_to_csv(self) -> str:
        return self._csv(self.tests)

    def _csv(self, entries: list[dict[str, Any]]) -> str:
        marked = [entry | ({"data": "synthetic"} if self.synthetic else {}) for entry in entries]
        return csv_table(
            list(marked[0]) if marked else [], (list(e.values()) for e in marked)
        ).decode()
