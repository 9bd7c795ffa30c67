"""A reproduction's files: its tables, its plots, and a page with example retrievals."""

from typing import TYPE_CHECKING, Any

import numpy as np

from dxm._data.directions import Direction
from dxm._data.labels import Labels
from dxm._index.items import Card, new_card
from dxm._report.comparison import AVERAGE
from dxm._report.report import Details, detail_tables, page_files
from dxm._report.study.result import MOST_DIRECTIONS, BenchmarkResult
from dxm._report.tables import records_csv
from dxm._reproduction.data import PaperData
from dxm._reproduction.result import reproduction
from dxm._store.dataset import Split

if TYPE_CHECKING:
    from dxm._report.figures import Drawing

ALL_QUERIES = "all queries"
#: The examples are the best and the worst of so many queries, drawn at random.
SAMPLED_QUERIES = 256


def reproduction_files(
    data: PaperData, result: BenchmarkResult, details: Details
) -> dict[str, bytes]:
    from dxm._report.figures import saved  # Matplotlib is slow to import

    found = reproduction(data, result)
    tables = {name: found._table(name) for name in found.tables}
    texts = detail_tables(result, details)
    texts["tables.txt"] = f"{found}\n"
    texts["tables.csv"] = records_csv(found._records(), found.synthetic)
    for name, table in tables.items():
        texts[f"tables/{name}.md"] = table.as_markdown()
        texts[f"tables/{name}.tex"] = table.as_latex()
    return page_files(
        "reproduction.html",
        texts,
        saved(_draw(data, result, details), ("pdf",), found.synthetic),
        found=found,
        paper=data.paper,
        result=result,
        tables=tables,
        examples=_examples(data, details),
        n_sampled=min(SAMPLED_QUERIES, len(data.rows["test"])),
    )


def _draw(data: PaperData, result: BenchmarkResult, details: Details) -> "Drawing":
    from dxm._report.figures import curves, map_by_class

    rows = [row for row in data.paper.plotted if details.get(row.entry)]
    if not rows:
        return
    directions = [d for d in details[rows[0].entry] if all(d in details[r.entry] for r in rows)]
    plotted = {row.title: details[row.entry] for row in rows}
    yield "precision-recall", "Precision and recall", curves(plotted, directions)

    by_class = {row.title: _by_class(row.entry, directions, result, details) for row in rows}
    panels = [*directions, AVERAGE] if len(directions) <= MOST_DIRECTIONS else [AVERAGE]
    yield "map-by-class", "MAP by class", map_by_class(by_class, panels)


def _by_class(
    method: str, directions: list[str], result: BenchmarkResult, details: Details
) -> dict[str, Any]:
    """For each direction and for their average: the MAP of each class, and then of all queries."""
    means = {d: dict(map(tuple, details[method][d]["map_by_class"])) for d in directions}
    for direction, by_name in means.items():
        by_name[ALL_QUERIES] = result.methods[method][direction]["map"]["mean"]
    first, *others = means.values()
    shared = [name for name in first if all(name in other for other in others)]
    average = {name: np.mean([by_name[name] for by_name in means.values()]) for name in shared}
    means[AVERAGE] = average
    return {panel: {"map_by_class": list(by_name.items())} for panel, by_name in means.items()}


def _examples(data: PaperData, details: Details) -> dict[str, list[dict[str, Any]]]:
    """By direction, a success and a failure of the paper's method, and its rivals' hits there."""
    paper = data.paper
    found: dict[str, list[dict[str, Any]]] = {}
    for direction, own in list(details.get(paper.shown[0].entry, {}).items())[:MOST_DIRECTIONS]:
        source, target = Direction.parse(direction)
        merits = own["sample"]["values"]["map"]  # over the first 50, one lucky hit would do
        if np.isnan(merits).all():
            continue
        rows = [row for row in paper.shown if direction in details.get(row.entry, {})]
        places = {"A success": np.nanargmax(merits), "A failure": np.nanargmin(merits)}
        for outcome, place in places.items():
            [query] = _cards(data.rows["test"], source, own["sample"]["queries"][[place]])
            answers = []
            for row in rows:
                sample = details[row.entry][direction]["sample"]
                caption = f"{row.title}: AP {sample['values']['map'][place]:.3f}"
                answers.append((caption, _cards(data.rows["test"], target, sample["hits"][place])))
            example = {"outcome": outcome, "query": query, "answers": answers}
            found.setdefault(direction, []).append(example)
    return found


def _cards(split: Split, modality: str, rows: np.ndarray) -> list[Card]:
    """As in both papers, a text is shown with the picture that belongs to it."""
    table = split._entry
    items = table.distinct(modality)
    labels = Labels(split._classes, items.labels.matrix)
    previews = table.column_or_empty(f"{modality}.preview")[rows]
    pictures = table.column_or_empty("image.preview")[rows]
    cards = []
    for row, preview, picture in zip(rows, previews, pictures, strict=True):
        card = new_card(str(split.ids[row]), preview)
        card["labels"] = labels.names(int(items.rows.searchsorted(row)))
        card["picture"] = picture if modality != "image" else ""
        cards.append(card)
    return cards
