"""The answers to queries, and the forms that they are written in."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from dxm._errors import InputError
from dxm._report.pages import render
from dxm._report.tables import csv_table, printable, text_table
from dxm._store.files import Files, Location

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
    _rows: np.ndarray
    _scores: np.ndarray
    _items: dict[int, dict[str, Any]]

    def _answers(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        for query, rows, scores in zip(
            self._queries, self._rows.tolist(), self._scores.tolist(), strict=True
        ):
            yield (
                query,
                [
                    self._items[r] | {"row": r, "score": s}
                    for r, s in zip(rows, scores, strict=True)
                ],
            )

    @property
    def results(self) -> list[dict[str, Any]]:
        """For each query, ``{"query": …, "hits": [{"id", "labels", "score", "row"}, …]}``."""
        shown = ("id", "labels", "score", "row")
        return [
            {"query": query["id"], "hits": [{key: hit[key] for key in shown} for hit in hits]}
            for query, hits in self._answers()
        ]

    def __str__(self) -> str:
        tables = ["Synthetic data."] * self.synthetic
        for query, hits in self._answers():
            title = f"{query['id']} ({', '.join(query['labels'])})".removesuffix(" ()")
            rows = [
                [str(rank), hit["id"], ", ".join(hit["labels"]), f"{hit['score']:.4f}"]
                for rank, hit in enumerate(hits, 1)
            ]
            table = text_table(["rank", self.target, "labels", "score"], rows, left=3)
            tables.append(f"{self.source}: {printable(title)}\n{table}")
        return "\n\n".join(tables)

    def save(self, path: Location) -> None:
        """Write a ``.csv`` table, a ``.trec`` run or an ``.html`` page, to a path or URL."""
        suffix = check_suffix(path)
        ranked = ((q["id"], i, hit) for q, hits in self._answers() for i, hit in enumerate(hits, 1))
        if suffix == ".csv":
            rows = ([q, i, h["id"], "; ".join(h["labels"]), h["score"]] for q, i, h in ranked)
            content = csv_table(["query", "rank", "id", "labels", "score"], rows)
        elif suffix == ".trec":
            lines = (
                f"{_token(q)} Q0 {_token(h['id'])} {i} {h['score']!r} {self.method}\n"
                for q, i, h in ranked
            )
            content = "".join(lines).encode()
        else:
            content = render("search.html", search=self, answers=list(self._answers()))
        folder, _, name = Files.at(path).url.rpartition("/")
        files = Files(folder or "/")
        files.make_folder()
        files.write(name, content)


def _token(name: str) -> str:
    """TREC's columns end at white space."""
    return "".join(quote(c) if c.isspace() else c for c in name)
