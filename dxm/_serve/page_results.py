"""The list that the page shows: first the items that hold the words, and then the nearest others.

Unlike the routes for programs, this belongs to the page, and changes with it.
"""

import codecs
import io
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from dxm._encoders.images import inspect_images
from dxm._errors import InputError
from dxm._index.answers import Queries
from dxm._index.conditions import Filter
from dxm._index.items import Card
from dxm._index.literal import Phrase, occurrences, phrases_in
from dxm._index.request import SearchRequest
from dxm._index.snapshot import Snapshot
from dxm._report.explanations import sentence
from dxm._report.tables import csv_table, metadata_headings
from dxm._serve import showing
from dxm._serve.facets import Facets
from dxm._serve.replies import Refusal
from dxm._serve.schemas import PageSearch
from dxm._serve.uploads import UNREADABLE

#: The steps of the scale. A hit on the first two is no better than those of a weak answer.
CLOSENESS = ("Distant", "Loose", "Fair", "Close", "Very close")
WEAK_STEPS = 2
CARD_CHARACTERS = 400
#: A card has two short lines, and they must reach the first word that was found.
LEADING_CHARACTERS = 16
QUOTED_WORDS = 5
NOUNS = {"image": "picture", "text": "text"}


class PageResults:
    def __init__(self, snapshot: Snapshot, asked: PageSearch, images: Sequence[bytes]) -> None:
        if asked.version not in (None, snapshot.version):
            raise Refusal(409, "The collection has changed since the list was begun.")
        self._snapshot = snapshot
        self._asked = asked
        self._facets = Facets(snapshot, asked)
        self._items = snapshot.searched(asked.target)
        self._phrases = phrases_in(asked.text or "")
        self._queries = self._encoded(images)

    def _encoded(self, images: Sequence[bytes]) -> Queries | None:
        """None if nothing is ranked, as when no encoder takes the words."""
        asked = self._asked
        text = asked.text if "text" in self._snapshot.manifest.encoders else None
        if not (text or images or asked.id) or not len(self._items.distinct_rows):
            return None
        request = SearchRequest(
            source=asked.source or (asked.target if asked.id else None),
            target=asked.target,
            ids=asked.id,
            text=text,
            image=[io.BytesIO(image) for image in images[:1]],
            explain=asked.item is not None,
        )
        try:
            return Queries(self._snapshot, request)
        except InputError:
            if images and inspect_images(request.raw)[0].fault:  # only its header was sound
                raise Refusal(415, UNREADABLE) from None
            raise

    def _passing(self, *more: str) -> Filter:
        where = (*self._asked.where, *more)
        return self._snapshot.filter(self._asked.target, where, in_doubt=False)

    @cached_property
    def _groups(self) -> tuple[Filter, Filter]:
        """The items that hold the words, and the others."""
        passing = self._passing()
        nothing = passing.where(slice(0))
        literal = self._passing(f"any~{self._asked.text}") if self._phrases else nothing
        if self._asked.text and not self._queries:
            return literal, nothing
        is_other = ~literal.mask[passing.places]
        if self._queries and self._queries.themselves:
            is_other &= passing.places != self._queries.themselves[0]
        return literal, passing if is_other.all() else passing.where(is_other)

    def _first(self, group: Filter, count: int, start: int = 0) -> list[dict[str, Any]]:
        """A group's items from ``start`` up to ``count``: each one's row, and any score and fit."""
        if not self._queries or not count:
            return [{"row": row} for row in group.rows[start:count].tolist()]
        places, scores = self._queries.ranker.top(self._queries.vectors, count, group)
        rows = group.rows_at(places)
        fits = self._queries.yardstick.fits(self._queries.vectors, rows, scores)
        hits = zip(rows[0].tolist(), scores[0].tolist(), fits[0].tolist(), strict=True)
        return [{"row": row, "score": score, "fit": fit} for row, score, fit in hits][start:]

    def _hits(self) -> list[dict[str, Any]]:
        """The list from ``offset`` up to ``top``."""
        literal, others = self._groups
        top, offset = self._asked.top, self._asked.offset
        hits = [hit | {"literal": True} for hit in self._first(literal, top, offset)]
        return hits + self._first(others, max(top - len(literal), 0), max(offset - len(literal), 0))

    @cached_property
    def _bar(self) -> float:
        """The fit that a good hit exceeds."""
        assert self._queries is not None
        return float(self._queries.weak_bars()[0])

    @cached_property
    def _steps(self) -> np.ndarray:
        """The fits above which the scale's second to fifth steps begin, whatever the filters.

        The third begins at the bar of weak answers. Below it the scale runs to the collection's
        median, and above it to the best hit, unless that is hardly over the bar.
        """
        queries = self._queries
        assert queries is not None
        bar = self._bar
        [median] = queries.yardstick.medians(queries.vectors)
        if bar == np.inf:
            return np.full(4, bar)
        is_among_them = queries.source == queries.target and not self._asked.text
        everything = self._snapshot.filter(queries.target, ())
        best = self._first(everything, 1 + is_among_them)[-1]["fit"]
        lead = max(bar - median, 0)
        reach = max(best - bar, lead / 2)
        return bar + np.array([-lead / 2, 0, reach / 3, 2 * reach / 3])

    def _cards(self) -> list[Card]:
        hits = self._hits()
        known = self._items.cards(np.array([hit["row"] for hit in hits], int))
        shown = ("id", "labels", "metadata")
        cards = [{key: known[hit["row"]][key] for key in shown} | hit for hit in hits]
        for card in cards:
            if "score" in card and self._bar > -np.inf:  # a few items make no scale
                step = 1 + int((card["fit"] > self._steps).sum())
                # The photographer's name is not in the picture, but the picture is no poor hit.
                if step > WEAK_STEPS or not card.get("literal"):
                    card["closeness"] = {"step": step, "name": CLOSENESS[step - 1]}
        return cards

    def stretch(self) -> dict[str, Any]:
        """The items from ``offset`` up to ``top``, and what is to be said about the whole list."""
        asked, (literal, others) = self._asked, self._groups
        cards = self._cards()
        showing.add_previews(self._snapshot, asked.target, cards)
        for card in cards:
            if card.get("literal"):
                card["found"] = _found(card, self._phrases)
            if "text" in card["previews"]:
                card["previews"]["text"] = card["previews"]["text"][:CARD_CHARACTERS]
        about = {
            "version": self._snapshot.version,
            "total": len(literal) + len(others),
            "literal": len(literal),
            "items": cards,
        }
        return about if asked.offset else about | self._remarks()

    def _remarks(self) -> dict[str, Any]:
        asked, (literal, others) = self._asked, self._groups
        everything = self._snapshot.filter(asked.target, ())
        hidden = 0
        if self._phrases and asked.where:
            holding = self._snapshot.filter(asked.target, (f"any~{asked.text}",), in_doubt=False)
            hidden = len(holding) - len(literal)
        is_weak = self._is_weak(others)
        is_an_id = asked.text and not self._queries and self._items.row_of(asked.text) is not None
        return {
            "weak": is_weak,
            "better_unfiltered": is_weak and bool(asked.where) and not self._is_weak(everything),
            "hidden": hidden,
            "read_up_to": self._last_words_read(),
            "is_an_id": bool(is_an_id),
            "offers": self._facets.offers(asked.text) if asked.text and self._phrases else [],
            "left_out": self._facets.left_out(),
        }

    def _last_words_read(self) -> str | None:
        """Of a text that is too long for the encoder."""
        text = self._asked.text
        if not (text and self._queries):
            return None
        count = self._snapshot.models.characters_read(text)
        return " ".join(text[:count].split()[-QUOTED_WORDS:]) if count < len(text) else None

    def _is_weak(self, group: Filter) -> bool:
        if not self._queries or not len(group):
            return False
        if self._queries.themselves:
            group = group.where(group.places != self._queries.themselves[0])
        return all(hit["fit"] <= self._bar for hit in self._first(group, 1))

    def table(self) -> bytes:
        """As CSV. Without the byte order mark, Excel would misread every accent."""
        cards = self._cards()
        showing.add_previews(self._snapshot, self._asked.target, cards, only="text")
        has_captions = any(card["previews"] for card in cards)
        header = ["rank"] if self._queries else []
        header += ["id", "caption", "labels"] if has_captions else ["id", "labels"]
        header += ["has your words"] if self._phrases else []
        header += ["match", "score"] if self._queries else []
        columns = metadata_headings(cards, header)
        rows = []
        for rank, card in enumerate(cards, 1):
            cells = {
                "rank": rank,
                "caption": card["previews"].get("text"),
                "has your words": "yes" if card.get("literal") else "no",
                "match": card.get("closeness", {}).get("name"),
            }
            own = map((card | cells).get, header)
            rows.append([_joined(cell) for cell in (*own, *map(card["metadata"].get, columns))])
        return codecs.BOM_UTF8 + csv_table([*header, *columns.values()], rows)

    def reasons(self) -> dict[str, Any]:
        """Why ``item`` matched, and the training items behind that which the collection has."""
        queries, asked = self._queries, self._asked
        row = self._items.row_of(asked.item or "")
        if queries is None or row is None:
            raise Refusal(404, "The item is not among the results of a search.")
        [[why]] = queries.explanations([np.array([row])])
        query = "your words" if asked.text else f"your {NOUNS.get(queries.source, 'item')}"
        hit = f"this {NOUNS.get(queries.target, 'item')}"
        training_items = why.get("training_items", [])
        examples = self._examples(training_items, row)
        sides = [
            {"of": name, "items": [card for card in examples if card["side"] == side]}
            for side, name in (("query", query), ("hit", hit))
        ]
        return {
            "sentence": sentence(why, query, hit),
            "examples": [side for side in sides if side["items"]],
            "elsewhere": any(self._row_of_example(one) is None for one in training_items),
        }

    def _row_of_example(self, example: dict[str, Any]) -> int | None:
        """An item that lacks the training item's labels only has the same id."""
        items = self._items
        row = items.row_of(example["id"] or "")
        if row is None or items.absent[row]:
            return None
        labels = items.labels.names(items.item_of_row[row])
        return row if set(example["labels"]) <= set(labels) else None

    def _examples(self, training_items: list[dict[str, Any]], hit: int) -> list[Card]:
        """Each is shown once, and neither the hit nor the query is an example for itself."""
        items, cards = self._items, []
        query = items.row_of(self._asked.id or "")
        seen = {items.item_of_row[row] for row in (hit, query) if row is not None}
        for example in training_items:
            row = self._row_of_example(example)
            if row is not None and items.item_of_row[row] not in seen:
                seen.add(items.item_of_row[row])
                cards.append(example | {"row": row})
        showing.add_previews(self._snapshot, items.modality, cards)
        return cards


def _joined(cell: Any) -> Any:
    if isinstance(cell, list):
        return "; ".join(str(entry) for entry in cell if entry is not None)
    return cell


def _found(card: Card, phrases: list[Phrase]) -> list[dict[str, Any]]:
    """The fewest of its cells that hold the phrases. Every second of their ``pieces`` is one."""
    own = [("text", card["previews"].get("text")), ("label", card["labels"]), ("id", card["id"])]
    cells = [(key, cell, True) for key, cell in own]
    cells += [(key, cell, False) for key, cell in card["metadata"].items()]
    found, left = [], set(phrases)
    for key, cell, is_own in cells:
        text = unicodedata.normalize("NFC", "" if cell is None else str(_joined(cell)))
        places = list(occurrences(text, phrases)) if left else []
        if left.intersection(phrase for phrase, _, _ in places):
            left.difference_update(phrase for phrase, _, _ in places)
            found.append({"key": key, "own": is_own, "pieces": _pieces(text, places)})
    return found


def _pieces(text: str, places: list[tuple[Phrase, int, int]]) -> list[str]:
    first = places[0][1]
    done = text.rfind(" ", 0, max(first - LEADING_CHARACTERS, 0)) + 1
    done = max(done, first - 2 * LEADING_CHARACTERS)
    lead, end = "…" if done else "", done + CARD_CHARACTERS
    pieces = []
    for _, start, stop in places:
        if done <= start < end:
            pieces += [text[done:start], text[start:stop]]
            done = stop
    return [lead + pieces[0], *pieces[1:], text[done:end]]
