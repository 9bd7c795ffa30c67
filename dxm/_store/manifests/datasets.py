"""A data set's manifest."""

from typing import Any

from dxm._store.manifests.common import Manifest, Modality
from dxm._store.row_table import RowTable


class SplitEntry(RowTable):
    unlabelled: int
    n_groups: int | None = None


class DatasetManifest(Manifest):
    KIND = "dataset"
    NOUN = "a data set"

    classes: list[Any] = []
    multilabel: bool = False
    modalities: dict[str, Modality] = {}
    splits: dict[str, SplitEntry] = {}
    fingerprint: str = ""
    #: The URL of the table or folder that it was made from, by which an index knows its rows.
    source: str | None = None
    #: Whether that gave the rows' ids. Before format 3, nothing says.
    has_own_ids: bool | None = None
    taken: dict[str, str] | None = None
    left_out: list[str] | None = None
    dropped_rows: int | None = None
    #: Set where the writer has seen that each group lies in one split, and that no row repeats
    #: one of another group. Otherwise the features are read to find such rows.
    independent_groups: bool = False
    #: The test rows that repeat the features or the group of a row in train.
    leaked_rows: int = 0
