"""A benchmark's figures in a paper's tables, beside the published ones."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from dxm._data.directions import for_display
from dxm._report.comparison import AVERAGE
from dxm._report.markup import Entry, PaperTable
from dxm._report.study.result import BenchmarkResult, shown_directions
from dxm._report.tables import data_frame
from dxm._reproduction.data import PaperData
from dxm._reproduction.published import DIRECTIONS, Printed, Table

if TYPE_CHECKING:
    import pandas as pd

Record = dict[str, Any]
COLUMNS = ("name", "method", "metric", "direction", "measured", "low", "high", "published")
WITHIN = "†"


@dataclass(frozen=True)
class Reproduction:
    """A paper's tables on one data set, beside the published figures. It prints as those tables.

    ``tables[name]`` has an entry (name, method, metric, direction, measured, low, high, published)
    for each figure. ``name`` is the paper's, ``low`` and ``high`` are the 95% interval, and
    ``published`` is None where the paper has no such figure.

    ``captions[name]`` has the table's ``title`` and ``text``, the ``source`` of its published
    figures, and whether the data has the paper's features and split: ``same_features`` and
    ``same_split``. Each of the last three is None where the paper doesn't say. ``benchmark`` is
    ``"wikipedia"``, ``"nuswide"``, ``"pascal"`` or None.
    """

    paper: str
    benchmark: str | None
    title: str
    remarks: list[str]
    tables: dict[str, list[Record]] = field(repr=False)
    captions: dict[str, dict[str, Any]] = field(repr=False)
    #: These three are as in a ``BenchmarkResult``.
    failures: list[dict[str, Any]]
    notes: dict[str, list[str]]
    blocks: dict[str, int]
    synthetic: bool
    report: str

    def _table(self, name: str) -> PaperTable:
        records, caption = self.tables[name], self.captions[name]
        directions = list(dict.fromkeys(record["direction"] for record in records))
        published = [record for record in records if record["published"] is not None]
        with_published = {record["direction"] for record in published}
        digits = max((len(str(record["published"])) - 2 for record in published), default=0)

        header = [""]
        rows = {record["name"]: [Entry(record["name"])] for record in records}
        for direction in directions:
            column = [record for record in records if record["direction"] == direction]
            best = max(record["measured"] for record in column)
            header.append(for_display(direction))
            for record in column:
                rows[record["name"]].append(_measured(record, best))
            if direction in with_published:
                header.append("published")
                for record in column:
                    rows[record["name"]].append(_published(record, digits, caption))
        return PaperTable(header, list(rows.values()), caption["text"], left=len(header))

    def __str__(self) -> str:
        parts = [self.title, " ".join(self.remarks)]
        for name, caption in self.captions.items():
            parts += [caption["title"], self._table(name).as_text()]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = []
        for name, caption in self.captions.items():
            text = f"{caption['title']}. {caption['text']}"
            parts.append(replace(self._table(name), caption=text).as_html())
        return "\n".join(parts)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each figure, with the name of its ``table`` and the fields of ``tables``."""
        return data_frame(["table", *COLUMNS], self._records(), self.synthetic)

    def _records(self) -> list[Record]:
        return [{"table": name} | one for name, table in self.tables.items() for one in table]


def _measured(record: Record, best: float) -> Entry:
    interval = "[{low:.3f}, {high:.3f}]".format(**record)
    return Entry(f"{record['measured']:.4f}", interval, is_best=record["measured"] == best)


def _published(record: Record, digits: int, caption: dict[str, Any]) -> Entry:
    value = record["published"]
    if value is None:
        return Entry("-")
    is_within = caption["same_features"] and record["low"] <= value <= record["high"]
    return Entry(f"{value:.{digits}f}", marks=WITHIN if is_within else "")


def reproduction(data: PaperData, result: BenchmarkResult) -> Reproduction:
    paper = data.paper
    tables, captions = {}, {}
    for table in paper.tables:
        parts = data.nearest(table.printed)
        printed = parts[0] if parts else None
        tables[table.name] = _records(table, printed, result)
        captions[table.name] = {
            "title": table.title,
            "text": " ".join(_caption(table, parts, data, result)),
            "source": printed and printed.table,
            "same_features": printed and data.has_features(printed.features),
            "same_split": printed and data.has_split,
        }
    return Reproduction(
        paper=paper.name,
        benchmark=data.benchmark,
        title=f"The {paper.title} paper on {data.title}",
        remarks=[*paper.remarks, *data.notes, *result.protocol["notes"]],
        tables=tables,
        captions=captions,
        failures=result.failures,
        notes=result.notes,
        blocks=result.blocks,
        synthetic=result.synthetic,
        report=result.report,
    )


def _records(table: Table, printed: Printed | None, result: BenchmarkResult) -> list[Record]:
    """Those of the methods that didn't fail, in the directions that all of them have."""
    records = []
    for row in table.rows:
        figures = printed.figures.get(row.name, ()) if printed else ()
        published = dict(zip((*DIRECTIONS, AVERAGE), figures, strict=False))
        for direction in shown_directions(result.methods):
            if bounds := result._bounds(row.entry, direction, table.metric):
                measured = result._scores(row.entry)[direction][table.metric]["mean"]
                values = (row.title, row.method, table.metric, direction, measured, *bounds)
                records.append(dict(zip(COLUMNS, (*values, published.get(direction)), strict=True)))
    return records


def _caption(
    table: Table, parts: list[Printed], data: PaperData, result: BenchmarkResult
) -> list[str]:
    sentences = ["Synthetic data."] if result.synthetic else []
    sentences += _standing(table, result)
    if failed := [row.title for row in table.rows if row.entry not in result.methods]:
        sentences.append(f"These failed, and have no row: {', '.join(failed)}.")
    groups, rows = result.protocol["test_groups"], result.protocol["test_rows"]
    unit = "groups" if groups < rows else "queries"
    sentences.append(f"Brackets hold 95% bootstrap intervals over {groups:,} {unit}.")
    if not parts:
        return [*sentences, "The paper has no such table for this data.", data.about_split]

    printed, *others = parts
    sentences.append(f"The published figures are from the paper's {printed.table}.")
    if data.has_features(printed.features):
        sentences.append(f"{WITHIN} marks those that lie within our interval.")
    sentences += [data.about_features(printed.features), data.about_split]
    for name in sorted(set(printed.figures) - {row.name for row in table.rows}):
        forward, backward, *_ = printed.figures[name]
        sentences.append(f"{name}, printed with {forward} and {backward}, is not implemented.")
    for other in others:
        pairs = (f"{name} {one:.4f} / {two:.4f}" for name, (one, two) in other.figures.items())
        sentences.append(f"With {other.features.words}, the paper has {', '.join(pairs)}.")
    return [*sentences, printed.remark] if printed.remark else sentences


def _standing(table: Table, result: BenchmarkResult) -> list[str]:
    """Where the row that the paper recommends comes here."""
    means = {
        row: result.averages[row.entry][table.metric]["mean"]
        for row in table.rows
        if table.metric in result.averages.get(row.entry, {})
    }
    if table.subject not in means:
        return []
    place = 1 + sum(mean > means[table.subject] for mean in means.values())
    best = max(means, key=means.__getitem__)
    if place == 1:
        return [f"{table.subject.title} has the best average here."]
    return [
        f"{best.title} has the best average here, and {table.subject.title} is number {place} "
        f"of {len(means)}."
    ]
