"""The answers to queries, and the forms that they are written in."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from dxm._errors import InputError
from dxm._io.addresses import split_address
from dxm._metrics.trec import strictly_falling
from dxm._report import explanations
from dxm._report.explanations import PARTS
from dxm._report.pages import html_table, render
from dxm._report.tables import (
    csv_table,
    data_frame,
    format_value,
    metadata_headings,
    printable,
    text_table,
)
from dxm._store.files import Files, Location, local_path
from dxm._store.plain_files import refuse_overlap, whole_file

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".trec", ".html")
NOTHING_FITS = "Nothing fits well. These are the nearest."


def check_suffix(path: Location) -> str:
    suffix = local_path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"Results are written as {', '.join(SUFFIXES)}, and {path} is none of them."
        )
    return suffix


def query_files(queries: Any, images: Any) -> tuple[str, ...]:
    """The files among these arguments of ``dxm.search``, which its results must not replace."""

    def paths_in(argument: Any) -> list[Location]:
        values = argument if isinstance(argument, list | tuple) else [argument]
        return [value for value in values if isinstance(value, str | os.PathLike)]

    matrices = [split_address(address)[0] for address in paths_in(queries)]
    return tuple(Files.at(path).url for path in (*matrices, *paths_in(images)))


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
    #: For each query, whether no hit fits it well.
    _weak: list[bool]
    _items: dict[int, dict[str, Any]]
    #: The index and the files of queries, which ``save`` must spare.
    _inputs: tuple[str, ...] = ()
    #: For each query's hits, if they were asked for.
    _explanations: list[list[dict[str, Any]]] | None = None

    def _answers(self) -> Iterator[tuple[dict[str, Any], list[dict[str, Any]]]]:
        answers = zip(self._queries, self._rows, self._scores, strict=True)
        for number, (query, rows, scores) in enumerate(answers):
            hits = [
                self._items[row] | {"row": row, "score": score}
                for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
            ]
            if self._explanations:
                for hit, explanation in zip(hits, self._explanations[number], strict=True):
                    hit["explanation"] = explanation
            yield query | {"weak": self._weak[number]}, hits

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
        """For each query, ``{"query", "weak", "hits"}``. It is ``weak`` if no hit fits it well.

        A hit is ``{"id", "labels", "score", "row", "metadata"}``. After a search with ``explain``,
        it also has an ``"explanation"``.
        """
        shown = ["id", "labels", "score", "row", "metadata"]
        shown += ["explanation"] if self._explanations else []
        return [
            {
                "query": query["id"],
                "weak": query["weak"],
                "hits": [{key: hit[key] for key in shown} for hit in hits],
            }
            for query, hits in self._answers()
        ]

    @property
    def _more(self) -> list[str]:
        """The headings that explanations add."""
        return explanations.HEADINGS if self._explanations else []

    def __str__(self) -> str:
        tables = ["Synthetic data."] if self.synthetic else []
        for query, hits in self._answers():
            title = f"{query['id']} ({', '.join(query['labels'])})".removesuffix(" ()")
            rows = [_cells(rank, hit) for rank, hit in enumerate(hits, 1)]
            header = ["rank", self.target, "labels", "score", *self._more[: len(PARTS)]]
            table = _with_reasons(text_table(header, rows, left=3), hits)
            notice = f"{NOTHING_FITS}\n" if query["weak"] and hits else ""
            tables.append(f"{self.source}: {printable(title)}\n{notice}{table}")
        return "\n\n".join(tables)

    def _repr_html_(self) -> str:
        data = " on synthetic data" if self.synthetic else ""
        caption = f"{self.source} → {self.target}, ranked by {self.method}{data}"
        if any(self._weak):
            caption += f". Nothing fits well for {sum(self._weak)} of {len(self._weak)} queries"
        header = ["query", "rank", "id", "labels", "score", *self._more]
        rows = (
            [query, *_cells(rank, hit), *_explained(hit)[-1:]]
            for query, rank, hit in self._ranked()
        )
        return html_table(caption, header, rows, sum(map(len, self._rows)), left=4)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each hit: query, rank (from 1), id, labels, score, row and the metadata."""
        header, rows = self._table(["score", "row"], list)
        return data_frame(header, rows, self.synthetic)

    def _csv(self) -> bytes:
        return csv_table(*self._table(["score"], "; ".join))

    def _table(
        self, numbers: list[str], as_cell: Callable[[list[str]], Any]
    ) -> tuple[list[str], Iterator[list[Any]]]:
        """A header, and for each hit a row with some of its ``numbers``. Labels share a cell."""
        header = ["query", "rank", "id", "labels", *numbers, *self._more]
        columns = metadata_headings(self._items.values(), header)
        rows = (
            [query, rank, hit["id"], as_cell(hit["labels"]), *map(hit.get, numbers)]
            + _explained(hit)
            + [hit["metadata"].get(key) for key in columns]
            for query, rank, hit in self._ranked()
        )
        return [*header, *columns.values()], rows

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
            answers = self._with_previews()
            content = render("search.html", search=self, answers=answers, notice=NOTHING_FITS)
        with whole_file(path) as partial:
            partial.write_bytes(content)


def _cells(rank: int, hit: dict[str, Any]) -> list[str]:
    numbers = [format_value("score", value) for value in (hit["score"], *_explained(hit)[:-1])]
    return [str(rank), hit["id"], ", ".join(hit["labels"]), *numbers]


def _explained(hit: dict[str, Any]) -> list[Any]:
    return explanations.values(hit["explanation"]) if "explanation" in hit else []


def _with_reasons(table: str, hits: list[dict[str, Any]]) -> str:
    """Under each hit's line, since they are too long for a column."""
    lines = table.split("\n")
    n_headings = len(lines) - len(hits)
    shown = lines[:n_headings]
    for line, hit in zip(lines[n_headings:], hits, strict=True):
        reasons = explanations.reasons(hit.get("explanation", {}))
        shown += [line, *(f"          {printable(reason)}" for reason in reasons)]
    return "\n".join(shown)


def _token(name: str) -> str:
    """TREC's columns end at white space."""
    return "".join(quote(c) if c.isspace() else c for c in name)
