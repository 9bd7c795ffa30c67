"""What a run and a tuning return."""

from dataclasses import dataclass, field
from typing import Any

from dxm._report.describe import settings
from dxm._report.tables import figure, score_table, text_table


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

    def __str__(self) -> str:
        protocol = self.protocol
        title = (
            f"{self.method}{' on synthetic data' * self.synthetic}: {protocol['queries']:,} test "
            f"queries against {protocol['items']:,} {protocol['gallery']} items"
        )
        if protocol["unlabelled_queries"]:
            title += f" ({protocol['unlabelled_queries']:,} unlabelled queries count by pair only)"
        return f"{title}\n\n{score_table(self.scores)}"


@dataclass(frozen=True)
class TuneResult:
    """``best`` holds every parameter. ``trials`` has each setting's scores, the best first."""

    method: str
    metric: str
    best: dict[str, Any]
    trials: list[dict[str, Any]]
    blocks: dict[str, int]
    synthetic: bool

    def __str__(self) -> str:
        rows = [
            [settings(t["setting"]), *(figure(self.metric, t[k]) for k in ("mean", "std"))]
            for t in self.trials
        ]
        table = text_table(["setting", self.metric, "std of folds"], rows)
        kind = "synthetic training" if self.synthetic else "training"
        return f"{self.method}, cross-validated on {kind} rows\n\n{table}"
