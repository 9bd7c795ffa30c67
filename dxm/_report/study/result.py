"""What a benchmark returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from dxm._metrics.significance import corrected_margin
from dxm._report.comparison import (
    AVERAGE,
    Column,
    Estimate,
    Standings,
    TableStyle,
    across,
    columns_of,
)
from dxm._report.describe import parameter_text
from dxm._report.markup import PaperTable
from dxm._report.tables import data_frame, headings, records_csv

if TYPE_CHECKING:
    import pandas as pd

#: By metric: ``mean``, ``std`` and the ``values`` of the splits.
Spreads = dict[str, dict[str, Any]]
MOST_DIRECTIONS = 6
SPREADS = {
    "std": "Mean ± standard deviation",
    "sem": "Mean ± standard error",
    "ci": "Mean ± half its 95% confidence interval",
    "none": "Mean",
}
FIGURE_FIELDS = ("method", "direction", "metric", "mean", "std")


def shown_directions(methods: dict[str, dict[str, Spreads]]) -> list[str]:
    """The table's columns for a metric. Too many directions leave only their average."""
    directions = list(dict.fromkeys(d for scores in methods.values() for d in scores))
    if len(directions) == 1:
        return directions
    return [*directions, AVERAGE] if len(directions) <= MOST_DIRECTIONS else [AVERAGE]


def with_overall(scores: dict[str, Spreads], overall: Spreads) -> dict[str, Spreads]:
    """By direction, and then for all of them together."""
    found = dict(scores)
    for metric, spread in overall.items():
        found.setdefault(across(metric), {})[metric] = spread
    return found


@dataclass(frozen=True)
class BenchmarkResult(Standings):
    """The figures of several methods on the same splits. It prints as a table.

    ``methods[name][direction][metric]`` has the ``mean``, the sample ``std`` and each split's
    ``values``, and ``averages[name][metric]`` the same for the average of the directions or, for
    ``rsum``, their sum. ``tests`` has an entry (first, second, direction, metric, difference, p,
    p_corrected) for each pair, or for each with the ``baseline``. A single split also has bootstrap
    ``intervals``. For a row of a sweep, ``sweeps[name]`` has its ``method`` and its ``setting``.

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
    sweeps: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    baseline: str | None = None
    style: TableStyle = field(default_factory=TableStyle, repr=False)

    def _scores(self, name: str) -> dict[str, Spreads]:
        return with_overall(self.methods[name], self.averages[name])

    @property
    def _columns(self) -> list[Column]:
        return columns_of(self.metrics, shown_directions(self.methods))

    @property
    def _swept(self) -> dict[str, str]:
        """The heading of each parameter that is swept."""
        keys = (key for sweep in self.sweeps.values() for key in sweep["setting"])
        return headings(keys, [*FIGURE_FIELDS, "values", "error", "data"], "params")

    def _setting(self, name: str) -> dict[str, Any]:
        return dict(self.sweeps[name]["setting"]) if name in self.sweeps else {}

    def _family(self, name: str) -> str:
        return str(self.sweeps[name]["method"]) if name in self.sweeps else name

    def _bounds(self, name: str, direction: str, metric: str) -> tuple[float, float] | None:
        """A single split's interval."""
        for one in self.intervals:
            if (one["method"], one["direction"], one["metric"]) == (name, direction, metric):
                return one["low"], one["high"]
        return None

    @property
    def _what_varies(self) -> str:
        """In the plural."""
        if self.protocol["fixed_split"]:
            return "seeds"
        return "folds" if self.protocol["cv"] else "random splits"

    def _sentences(self, spread: str | None) -> list[str]:
        protocol = self.protocol
        sentences = ["Synthetic data."] if self.synthetic else []
        if self.repeats > 1:
            sentences.append(f"{SPREADS[spread or 'std']} over {self.repeats} {self._what_varies}.")
        else:
            groups, rows = protocol["test_groups"], protocol["test_rows"]
            unit = "groups" if groups < rows else "queries"
            intervals = "" if spread == "none" else " 95% bootstrap intervals over"
            sentences.append(f"One split, with{intervals} {groups:,} {unit}.")
        is_drawn = any(protocol[key] for key in ("split_seeds", "cv", "label_noise", "pair_noise"))
        if self.repeats > 1 or is_drawn:
            sentences.append(protocol["description"])
        if folds := protocol["folds"]:
            sentences.append(f"Tuned on {folds} folds of the training split.")
        return sentences

    def _tables(self, **changes: Any) -> list[PaperTable]:
        style = self.style.but(self.repeats, **changes)
        rows = {}
        for name in self.settings:
            texts = {key: parameter_text(value) for key, value in self._setting(name).items()}
            rows[name] = [self._family(name), *(texts.get(key, "") for key in self._swept)]
        test = "paired randomisation test"
        if self.repeats > 1 and self.protocol["fixed_split"]:
            test = f"paired t-test and {test}"
        elif self.repeats > 1:
            test = "Nadeau and Bengio's corrected t-test"
        header = ["method", *self._swept.values()]
        return [self._standings(header, rows, self._sentences(style.spread), test, style)]

    def _estimate(self, kind: str | None, name: str, direction: str, metric: str) -> Estimate | str:
        if name not in self.methods:
            count = sum(failure["method"] == name for failure in self.failures)
            return "failed" if count == self.repeats else f"failed {count} of {self.repeats}"
        spread = self._scores(name).get(direction, {}).get(metric)
        if spread is None:
            return "-"
        if self.repeats == 1:
            return Estimate(spread["mean"], bounds=self._bounds(name, direction, metric))
        margin = spread["std"]
        if kind == "sem":
            margin /= self.repeats**0.5
        elif kind == "ci":
            margin = corrected_margin(margin, self.repeats, self.protocol["overlap"])
        return Estimate(spread["mean"], margin)

    def _about(self, name: str) -> dict[str, Any]:
        setting = self._setting(name)
        return {"method": name} | {title: setting.get(key) for key, title in self._swept.items()}

    def _records(self) -> list[dict[str, Any]]:
        return [
            self._about(name) | {"direction": direction, "metric": metric} | spread
            for name in self.methods
            for direction, by_metric in self._scores(name).items()
            for metric, spread in by_metric.items()
        ]

    @property
    def _fields(self) -> list[str]:
        return ["method", *self._swept.values(), *FIGURE_FIELDS[1:]]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each method, direction and metric, with ``mean``, ``std`` and ``values``.

        Each parameter that is swept has a column too.
        """
        return data_frame([*self._fields, "values"], self._records(), self.synthetic)

    def to_csv(self) -> str:
        """Every metric, with a column for each split. A failure has a row with its error."""
        splits = [f"split {number}" for number in range(self.repeats)]
        blank = dict.fromkeys([*self._fields, *splits, "error"])
        records = []
        for record in self._records():
            values = record.pop("values")
            records.append(blank | record | dict(zip(splits, values, strict=True)))
        for failure in self.failures:
            marked = self._about(failure["method"]) | {splits[failure["split"]]: "failed"}
            records.append(blank | marked | {"error": failure["error"]})
        return records_csv(records, self.synthetic)
