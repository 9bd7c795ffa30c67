"""What a run and a tuning return."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dxm._report.describe import parameter_text, settings
from dxm._report.pages import html_table
from dxm._report.tables import (
    data_frame,
    direction_rows,
    format_value,
    metrics_in,
    score_table,
    text_table,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class RunResult:
    """A run's scores by direction and metric. It prints as a table."""

    method: str
    params: dict[str, Any]
    scores: dict[str, dict[str, float]]
    blocks: dict[str, int]
    protocol: dict[str, Any]
    codes: dict[str, int]
    synthetic: bool
    report: str
    seconds: dict[str, float] = field(repr=False)
    #: Reservations about the scores, as in the report.
    notes: list[str] = field(default_factory=list)
    #: The work of each stage, and the run's time projected to other numbers of workers.
    timing: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def _title(self) -> str:
        protocol = self.protocol
        data = " on synthetic data" if self.synthetic else ""
        title = (
            f"{self.method}{data}: {protocol['queries']:,} test "
            f"queries against {protocol['items']:,} {protocol['gallery']} items"
        )
        if "groups" in protocol:
            title = (
                f"{self.method}{data}: {protocol['queries']:,} test rows in {protocol['groups']:,} "
                f"groups against {protocol['items']:,} {protocol['gallery']} rows"
            )
        if protocol["unlabelled_queries"]:
            title += f" ({protocol['unlabelled_queries']:,} unlabelled queries count by pair only)"
        if "absent_queries" in protocol or "absent_items" in protocol:
            title += ". Rows count only in the modalities that they have"
        return title

    @property
    def _metrics(self) -> list[str]:
        return metrics_in(self.scores)

    def __str__(self) -> str:
        return f"{self._title}\n\n{score_table(self.scores)}"

    def _repr_html_(self) -> str:
        rows = direction_rows(self.scores)
        return html_table(self._title, ["direction", *self._metrics], rows, len(rows))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each direction, which is the index, and a column for each metric."""
        rows = [{"direction": direction, **values} for direction, values in self.scores.items()]
        frame = data_frame(["direction", *self._metrics], rows, self.synthetic)
        return frame.set_index("direction")


@dataclass(frozen=True)
class TuneResult:
    """``best`` holds every parameter. ``trials`` has each setting's scores, the best first."""

    method: str
    metric: str
    best: dict[str, Any]
    trials: list[dict[str, Any]]
    blocks: dict[str, int]
    synthetic: bool

    @property
    def _title(self) -> str:
        kind = "synthetic training" if self.synthetic else "training"
        return f"{self.method}, cross-validated on {kind} rows"

    @property
    def _tuned(self) -> list[str]:
        """The parameters that any trial sets."""
        return list(dict.fromkeys(name for trial in self.trials for name in trial["setting"]))

    def _figures(self, trial: dict[str, Any]) -> list[str]:
        return [format_value(self.metric, trial["mean"]), format_value(self.metric, trial["std"])]

    def __str__(self) -> str:
        rows = [[settings(trial["setting"]), *self._figures(trial)] for trial in self.trials]
        table = text_table(["setting", self.metric, "std of folds"], rows)
        return f"{self._title}\n\n{table}"

    def _repr_html_(self) -> str:
        names = self._tuned
        rows = []
        for trial in self.trials:
            setting = trial["setting"]
            cells = [parameter_text(setting[name]) if name in setting else "" for name in names]
            rows.append(cells + self._figures(trial))
        header = [*names, self.metric, "std of folds"]
        return html_table(self._title, header, rows, len(rows), left=len(names))

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial, the best first: the tuned parameters, then ``mean`` and ``std``.

        A parameter that a trial left as the method had it is missing from that row.
        """
        rows = [
            {**trial["setting"], "mean": trial["mean"], "std": trial["std"]}
            for trial in self.trials
        ]
        return data_frame([*self._tuned, "mean", "std"], rows, self.synthetic)
