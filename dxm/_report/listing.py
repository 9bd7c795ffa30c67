"""A stretch of an index's items."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dxm._report.pages import html_table
from dxm._report.tables import data_frame, metadata_headings, text_table

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Listing:
    """Some of the ``total`` items that meet the conditions, from ``offset`` on."""

    modality: str
    total: int
    offset: int
    synthetic: bool
    _cards: list[dict[str, Any]]

    @property
    def items(self) -> list[dict[str, Any]]:
        """For each item, ``{"id", "labels", "row", "metadata"}``."""
        shown = ("id", "labels", "row", "metadata")
        return [{key: card[key] for key in shown} for card in self._cards]

    def _caption(self) -> str:
        kind = f"synthetic {self.modality}" if self.synthetic else self.modality
        return f"{len(self._cards)} of {self.total} {kind} items"

    def _cells(self) -> list[list[str]]:
        return [[card["id"], ", ".join(card["labels"]), str(card["row"])] for card in self._cards]

    def __str__(self) -> str:
        return f"{self._caption()}\n{text_table(['id', 'labels', 'row'], self._cells(), left=2)}"

    def _repr_html_(self) -> str:
        header = ["id", "labels", "row"]
        return html_table(self._caption(), header, self._cells(), len(self._cards), left=2)

    def to_frame(self) -> "pd.DataFrame":
        """A row for each item: id, labels, row and the metadata."""
        header = ["id", "labels", "row"]
        columns = metadata_headings(self._cards, header)
        rows = (
            [card["id"], list(card["labels"]), card["row"], *map(card["metadata"].get, columns)]
            for card in self._cards
        )
        return data_frame([*header, *columns.values()], rows, self.synthetic)
