"""What a run and a tuning return."""

from collections.abc import Callable
from dataclasses import InitVar, dataclass, field
from typing import TYPE_CHECKING, Any

from dxm._report.describe import parameter_text
from dxm._report.markup import Entry, PaperTable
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

#: By key and value: the number of ``queries``, and their ``scores`` by direction and metric. In a
#: comparison, each score is a mapping from the runs' names.
Slices = dict[str, dict[str, dict[str, Any]]]


def slice_records(by: Slices) -> list[dict[str, Any]]:
    """One for each figure."""
    records = []
    for key, slices in by.items():
        for value, one in slices.items():
            about = {"key": key, "value": value, "queries": one["queries"]}
            for direction, scores in one["scores"].items():
                for metric, score in scores.items():
                    for run, figure in (score if isinstance(score, dict) else {"": score}).items():
                        what = {"direction": direction, "metric": metric, "run": run}
                        records.append(about | what | {"score": figure})
    return records


def slice_tables(by: Slices) -> list[PaperTable]:
    """For each key, a row for each direction and value, and a column for each metric and run."""
    tables = []
    for key, slices in by.items():
        records = slice_records({key: slices})
        directions = list(dict.fromkeys(one["direction"] for one in records))
        columns = dict.fromkeys((one["metric"], one["run"]) for one in records)
        figures: dict[tuple[str, ...], dict[tuple[str, str], float]] = {}
        for one in sorted(records, key=lambda one: directions.index(one["direction"])):
            row = (one["direction"], one["value"], f"{one['queries']:,}")
            figures.setdefault(row, {})[one["metric"], one["run"]] = one["score"]
        rows = [
            [*map(Entry, row), *(Entry(format_value(m, found.get((m, run)))) for m, run in columns)]
            for row, found in figures.items()
        ]
        header = ["direction", key, "rows", *(run or metric for metric, run in columns)]
        groups = ["", "", "", *(run and metric for metric, run in columns)]
        caption = f"The queries by their {key}."
        tables.append(PaperTable(header, rows, caption, 2, groups if any(groups) else ()))
    return tables


@dataclass(frozen=True)
class RunResult:
    """A run's scores by direction and metric. It prints as a table.

    After ``evaluate(by=…)``, ``by[key][value]`` has the number of ``queries`` with that value, and
    their ``scores``.
    """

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
    by: Slices = field(default_factory=dict, repr=False)
    _per_query: InitVar[Callable[[], "pd.DataFrame"] | None] = None

    def __post_init__(self, _per_query: Callable[[], "pd.DataFrame"] | None) -> None:
        vars(self)["_per_query"] = _per_query  # no field, since JSON has all of those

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
        slices = [table.as_text() for table in slice_tables(self.by)]
        return "\n\n".join([self._title, score_table(self.scores), *slices])

    def _repr_html_(self) -> str:
        rows = direction_rows(self.scores)
        overall = html_table(self._title, ["direction", *self._metrics], rows, len(rows))
        return "\n".join([overall, *(table.as_html() for table in slice_tables(self.by))])

    def per_query(self) -> "pd.DataFrame":
        """A row for each direction and query: ``direction``, ``id``, ``labels``, the metadata, and
        each metric's value. Under ``median_rank`` stands the rank of the query's partner.
        """
        frame = vars(self)["_per_query"]()
        frame.attrs["synthetic"] = self.synthetic
        return frame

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

    def _table(self) -> PaperTable:
        rows = []
        for trial in self.trials:
            texts = {name: parameter_text(value) for name, value in trial["setting"].items()}
            cells = [texts.get(name, "") for name in self._tuned]
            cells += [format_value(self.metric, trial[key]) for key in ("mean", "std")]
            rows.append(list(map(Entry, cells)))
        header = [*self._tuned, self.metric, "std of folds"]
        return PaperTable(header, rows, self._title, left=len(self._tuned))

    def __str__(self) -> str:
        table = self._table()
        return f"{self._title}\n\n{text_table(table.header, table.texts, table.left)}"

    def _repr_html_(self) -> str:
        return self._table().as_html()

    def to_frame(self) -> "pd.DataFrame":
        """A row for each trial, the best first: the tuned parameters, then ``mean`` and ``std``.

        A parameter that a trial left as the method had it is missing from that row.
        """
        rows = [
            {**trial["setting"], "mean": trial["mean"], "std": trial["std"]}
            for trial in self.trials
        ]
        return data_frame([*self._tuned, "mean", "std"], rows, self.synthetic)
