"""The answers to queries, and the forms that they are written in."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from dxm._errors import InputError
from dxm._evaluation.trec import strictly_falling
from dxm._report.notebook import html_table
from dxm._report.pages import render
from dxm._report.tables import csv_table, data_frame, metadata_headings, printable, text_table
from dxm._store.files import Location
from dxm._store.plain_files import refuse_overlap, whole_file

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".trec", ".html")


def check_suffix(path: Location) -> str:
    suffix = PurePath(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"Results are written as {', '.join(SUFFIXES)}, and {path} is none of them."
        )
    return suffix


@dataclass(frozen=True, repr=False, eq=False)
class SearchResults:
    """Each query's hits, best first. It prints as tables."""

    source: str
    target: str
    method: str
    synthetic: bool
    _queries: list[dict[str, Any]]
    _rows: list[np.ndarray]
    _scores: list[np.ndarray]
    _items: dict[int, dict[str, Any]]
    #: The index and the files of queries, which ``save`` must spare.
    _inputs: tuple[str, ...] = ()

    def _answers(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        for query, rows, scores in zip(self._queries, self._rows, self._scores, strict=True):
            hits = [
                self._items[row] | {"row": row, "score": score}
                for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
            ]
            yield query, hits

    def _with_previews(self) -> list[tuple[dict[str, Any], list[dict[str, Any]]]]:
        """The answers for a page. An open index reads its previews only now."""
        answers = [(dict(query), hits) for query, hits in self._answers()]
        cards = [card for query, hits in answers for card in (query, *hits)]
        for card in sorted(cards, key=lambda card: card.get("row", 0)):  # chunk by chunk
            if callable(card["preview"]):
                card["preview"] = card["preview"]()
        return answers

    def _ranked(self) -> Iterator[tuple[str, int, dict[str, Any]]]:
        """Every hit, after its query's id and its rank."""
        for query, hits in self._answers():
            for rank, hit in enumerate(hits, 1):
                yield query["id"], rank, hit

    @property
    def results(self) -> list[dict[str, Any]]:
        """For each query, ``{"query", "hits": [{"id", "labels", "score", "row", "metadata"}]}``."""
        shown = ("id", "labels", "score", "row", "metadata")
        return [
            {"query": query["id"], "hits": [{key: hit[key] for key in shown} for hit in hits]}
            for query, hits in self._answers()
        ]

    def __str__(self) -> str:
        tables = ["Synthetic data."] if self.synthetic else []
        for query, hits in self._answers():
            title = f"{query['id']} ({', '.join(query['labels'])})".removesuffix(" ()")
            rows = [_cells(rank, hit) for rank, hit in enumerate(hits, 1)]
            table = text_table(["rank", self.target, "labels", "score"], rows, left=3)
            tables.append(f"{self.source}: {printable(title)}\n{table}")
        return "\n\n".join(tables)

    def _repr_html_(self) -> str:
        data = " on synthetic data" if self.synthetic else ""
        caption = f"{self.source} → {self.target}, ranked by {self.method}{data}"
        header = ["query", "rank", "id", "labels", "score"]
        rows = ([query, *_cells(rank, hit)] for query, rank, hit in self._ranked())
        return html_table(caption, header, rows, sum(map(len, self._rows)), left=4)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each hit: query, rank (from 1), id, labels, score, row and the metadata."""
        header = ["query", "rank", "id", "labels", "score", "row"]
        columns = metadata_headings(self._items.values(), header)
        rows = (
            [query, rank, hit["id"], list(hit["labels"]), hit["score"], hit["row"]]
            + [hit["metadata"].get(key) for key in columns]
            for query, rank, hit in self._ranked()
        )
        return data_frame([*header, *columns.values()], rows, self.synthetic)

    def _csv(self) -> bytes:
        header = ["query", "rank", "id", "labels", "score"]
        columns = metadata_headings(self._items.values(), header)
        rows = (
            [query, rank, hit["id"], "; ".join(hit["labels"]), hit["score"]]
            + [hit["metadata"].get(key) for key in columns]
            for query, rank, hit in self._ranked()
        )
        return csv_table([*header, *columns.values()], rows)

    def save(self, path: Location) -> None:
        """Write a ``.csv`` table, a ``.trec`` run or an ``.html`` page, to a path or URL."""
        suffix = check_suffix(path)
        refuse_overlap(path, self._inputs)
        if suffix == ".csv":
            content = self._csv()
        elif suffix == ".trec":
            scores = (score for row in self._scores for score in strictly_falling(row))
            lines = (
                f"{_token(query)} Q0 {_token(hit['id'])} {rank} {score!r} {self.method}\n"
                for (query, rank, hit), score in zip(self._ranked(), scores, strict=True)
            )
            content = "".join(lines).encode()
        else:
            content = render("search.html", search=self, answers=self._with_previews())
        with whole_file(path) as partial:
            partial.write_bytes(content)


def _cells(rank: int, hit: dict[str, Any]) -> list[str]:
    return [str(rank), hit["id"], ", ".join(hit["labels"]), f"{hit['score']:.4f}"]


def _token(name: str) -> str:
    """TREC's columns end at white space."""
    return "".join(quote(c) if c.isspace() else c for c in name)
