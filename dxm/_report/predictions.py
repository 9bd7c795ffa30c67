"""Predicted labels, and the forms that they are written in."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from dxm._errors import InputError
from dxm._report.pages import MOST_ROWS, html_table
from dxm._report.tables import csv_table, text_table
from dxm._store.files import Location, local_path
from dxm._store.plain_files import refuse_overlap, whole_file

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".parquet", ".json")
PRINTED_ROWS = 20


def check_suffix(path: Location) -> str:
    suffix = local_path(path).suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(
            f"Predictions are written as {', '.join(SUFFIXES)}, and {path} is none of them."
        )
    return suffix


@dataclass(frozen=True, repr=False, eq=False)
class Predictions:
    """A label for each row. After an audit, the most suspect rows come first."""

    method: str
    synthetic: bool
    audited: bool
    _table: pa.Table
    _inputs: tuple[Location | None, ...]

    def __len__(self) -> int:
        return len(self._table)

    @property
    def results(self) -> list[dict[str, Any]]:
        """For each row, ``{"id", "label", "confidence"}``.

        A model of several labels a row adds ``labels``. An audit adds ``given``, ``doubt``,
        ``suspicion``, ``label_suspicion`` and ``pair_suspicion``.
        """
        return list(self._table.to_pylist())

    def to_frame(self) -> "pd.DataFrame":
        """The ``results`` as a table."""
        frame = self._table.to_pandas()
        frame.attrs["synthetic"] = self.synthetic
        return frame

    def save(self, path: Location) -> None:
        """Write a ``.csv``, ``.parquet`` or ``.json`` file, to a path or URL."""
        suffix = check_suffix(path)
        refuse_overlap(path, self._inputs)
        with whole_file(path) as partial:
            if suffix == ".parquet":
                pq.write_table(self._table, partial)
            elif suffix == ".json":
                partial.write_text(json.dumps(self.results, indent=2), encoding="utf-8")
            else:
                rows = (
                    [_flat(cell) for cell in row.values()]
                    for batch in self._table.to_batches(1024)
                    for row in batch.to_pylist()
                )
                partial.write_bytes(csv_table(self._table.column_names, rows))

    @property
    def _title(self) -> str:
        data = " of synthetic data" if self.synthetic else ""
        done = "audited" if self.audited else "labelled"
        order = ", the most suspect first" if self.audited else ""
        return f"{len(self):,} rows{data} {done} by {self.method}{order}"

    def _shown(self, most: int) -> tuple[list[str], list[list[str]], int]:
        """The header, the first rows, and how many of the first columns are text."""
        words = ["id", "given", "label", "doubt"] if self.audited else ["id", "label"]
        measures = ["confidence", "suspicion"] if self.audited else ["confidence"]
        rows = []
        for row in self._table.slice(0, most).to_pylist():
            texts = [row[name] or "-" for name in words]
            numbers = ["-" if row[name] is None else f"{row[name]:.4f}" for name in measures]
            rows.append(texts + numbers)
        return words + measures, rows, len(words)

    def __str__(self) -> str:
        header, rows, left = self._shown(PRINTED_ROWS)
        more = f"\n… and {len(self) - len(rows):,} more" if len(self) > len(rows) else ""
        return f"{self._title}\n\n{text_table(header, rows, left)}{more}"

    def _repr_html_(self) -> str:
        header, rows, left = self._shown(MOST_ROWS)
        return html_table(self._title, header, rows, len(self), left)


def _flat(cell: Any) -> Any:
    return "; ".join(cell) if isinstance(cell, list) else cell
