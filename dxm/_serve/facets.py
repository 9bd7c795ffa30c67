"""The page's filters: what each key offers, and how many items each choice would show."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from dxm._errors import InputError
from dxm._index.conditions import PREFIX, item_rows_meeting
from dxm._index.fields import Choices
from dxm._index.literal import words_in
from dxm._index.snapshot import Snapshot
from dxm._serve.schemas import PageFilters
from dxm._serve.showing import LISTED_VALUES


class ConditionError(InputError):
    """One of the page's conditions can't be used. The page offers to remove it."""

    def __init__(self, message: str, condition: str) -> None:
        super().__init__(message)
        self.condition = condition


class Facets:
    """The items of a modality under some conditions.

    A visitor can't correct the source, so a cell that can't be compared only fails its condition.
    """

    def __init__(self, snapshot: Snapshot, asked: PageFilters) -> None:
        modality, where = asked.target, asked.where
        self._fields = fields = snapshot.fields
        self._items = items = snapshot.searched(modality)
        others = [key for key in fields.keys if key not in ("label", "id")]
        self._keys = ["label", *others] if len(items) else []
        self._listed = ~items.absent
        is_within = asked.id and asked.source in (None, modality)
        if is_within and (row := items.row_of(asked.id or "")) is not None:
            self._listed &= items.item_of_row != items.item_of_row[row]  # no hit for itself
        self._where = where
        self._meeting = [self._tried(text) for text in where]

    def _tried(self, text: str, in_doubt: bool = False) -> tuple[str, np.ndarray]:
        """A condition's key, and which of the items' rows meet it."""
        try:
            condition = replace(self._fields.parse(text), in_doubt=in_doubt)
            meeting = item_rows_meeting(self._items, self._fields, condition, [])
        except InputError as error:
            raise ConditionError(str(error), text) from None
        return condition.key.removeprefix(PREFIX), meeting

    def _passing(self, but_for: str | None = None) -> np.ndarray:
        masks = [meeting for key, meeting in self._meeting if key != but_for]
        return np.logical_and.reduce([self._listed, *masks])

    def _n_items(self, rows: np.ndarray) -> int:
        return int(np.count_nonzero(np.bincount(self._items.item_of_row[rows])))

    def describe(self) -> list[dict[str, Any]]:
        """Each key that can narrow the items: its ``span`` if it has one, and its ``values``.

        If an item may have ``several`` of a key's values, a choice adds to the key's conditions.
        Otherwise it replaces them.
        """
        described = []
        for key in self._keys:
            field, choices = self._fields[key], self._choices(key)
            in_all = self._counts(key, choices, ~self._items.absent)
            offered = np.flatnonzero(in_all)
            span = field.span
            spans_some = span and (span["min"] != span["max"] or field.missing.any())
            if not spans_some and (in_all[offered] == len(self._items.distinct_rows)).all():
                continue
            counts = self._counts_if_chosen(key, choices)
            order = offered[np.lexsort((-in_all[offered], -counts[offered]))[:LISTED_VALUES]]
            names = choices.names.take(order).to_pylist()
            described.append(
                {
                    "key": key,
                    "span": span,
                    "values": list(zip(names, counts[order].tolist(), strict=True)),
                    "distinct": len(offered),
                    "unique": bool(in_all.max(initial=0) == 1),
                    "several": _has_several(choices),
                }
            )
        return described

    def _choices(self, key: str) -> Choices:
        """With their rows counted among the items' rows."""
        choices = self._fields[key].choices
        if len(self._items) == len(self._fields):
            return choices
        own = np.full(len(self._fields), -1)
        own[self._fields.rows_of(self._items)] = np.arange(len(self._items))
        rows = own[choices.rows]
        return Choices(choices.names, rows[rows >= 0], choices.codes[rows >= 0])

    def _counts_if_chosen(self, key: str, choices: Choices) -> np.ndarray:
        replaced = None if _has_several(choices) else key.removeprefix(PREFIX)
        return self._counts(key, choices, self._passing(but_for=replaced))

    def _counts(self, key: str, choices: Choices, passing: np.ndarray) -> np.ndarray:
        """For each value, the items that have it in one of the rows that are ``passing``."""
        items = self._items
        if key == "label" and items.has_groups:  # which an item has if any of its rows does
            passing = np.bincount(items.item_of_row, passing)[items.item_of_row] > 0
        kept = passing[choices.rows]
        codes = choices.codes[kept]
        if items.has_groups:
            cells = (np.ones(len(codes), bool), (items.item_of_row[choices.rows[kept]], codes))
            codes = sparse.csr_array(cells, shape=(len(items), len(choices.names))).indices
        return np.bincount(codes, minlength=len(choices.names))

    def offers(self, text: str) -> list[dict[str, Any]]:
        """The choices whose value is this text, in any case and with any accents."""
        words = words_in(text)
        _, holding = self._tried(f"any~{text}")
        offers = []
        for key in self._keys:
            choices = self._choices(key)
            held = np.bincount(choices.codes[holding[choices.rows]])
            codes = np.flatnonzero(held)
            for code in codes[np.argsort(-held[codes], kind="stable")[:LISTED_VALUES]]:
                name = choices.names[code].as_py()
                if words_in(name) == words:
                    count = int(self._counts_if_chosen(key, choices)[code])
                    several = _has_several(choices)
                    offers.append({"key": key, "value": name, "count": count, "several": several})
            if self._fields[key].span and text[0].isdigit():
                offers += self._offers_in_span(key, text)
        return [offer for offer in offers if offer["count"]]

    def _offers_in_span(self, key: str, text: str) -> list[dict[str, Any]]:
        try:
            own_key, meeting = self._tried(f"{key}={text}")
        except ConditionError:
            return []
        count = self._n_items(meeting & self._passing(but_for=own_key))
        return [{"key": key, "value": text, "count": count, "in_span": True}]

    def left_out(self) -> list[dict[str, Any]]:
        """For each key, the items that fail only because their cells can't be compared."""
        doubting: dict[str, np.ndarray] = {}
        for text in self._where:
            if self._fields.parse(text).is_order:
                key, meeting = self._tried(text, in_doubt=True)
                doubting[key] = meeting & doubting.get(key, True)
        passing = self._passing()
        found = []
        for key, meeting in doubting.items():
            at_most = meeting & self._passing(but_for=key)
            if count := self._n_items(at_most | passing) - self._n_items(passing):
                row = int((at_most & ~passing).argmax())
                card = self._items.cards(np.array([row]))[row]
                found.append({"key": key, "count": count, "example": card["metadata"].get(key)})
        return found


def _has_several(choices: Choices) -> bool:
    return bool((choices.rows[1:] == choices.rows[:-1]).any())
