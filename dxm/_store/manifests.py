"""What each kind of store says about itself. Fields' names are part of the format."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from pydantic import ConfigDict

from dxm._data.directions import EncodingKey
from dxm._data.repeats import item_keys, keys_of_texts
from dxm._data.splitting import SPLITS
from dxm._store.arrays import LazyRows, StoredArray
from dxm._store.row_table import RowTable
from dxm._store.selections import Filled
from dxm._store.trees import Array, Record, Rows, Tree


class Identity(Record):
    """The inputs and settings that a store came from. A command resumes only its own store."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", " "))

    data_fingerprint: str | None = None
    pairs_fingerprint: str | None = None
    model_fingerprint: str | None = None
    collection_fingerprint: str | None = None
    #: Of a raw collection's groups and metadata.
    facts_fingerprint: str | None = None
    runs_fingerprint: str | None = None
    scores_fingerprint: str | None = None
    method: str | None = None
    source_hash: str | None = None
    params: dict[str, Any] | None = None
    split: str | None = None
    gallery: str | None = None
    metrics: list[str] | None = None
    # A tuning's scores are stored by their position in these lists of [parameter, values].
    grid: list[list[Any]] | None = None
    line: list[list[Any]] | None = None
    folds: int | None = None
    metric: str | None = None
    encoders: dict[str, str] | None = None
    seed: int | None = None


class Provenance(Record):
    created: str
    versions: dict[str, str]


class Modality(Record):
    features: int
    sparse: bool | None = None


class EncoderEntry(Record):
    name: str
    fingerprint: str
    state: Tree
    #: These two are set for a user's class, whose qualified name is then the ``name``.
    source_hash: str | None = None
    params: dict[str, Any] | None = None
    #: False before format 3: such an encoder sees pictures without their colour profiles.
    true_colours: bool = False


class Manifest(Record):
    KIND: ClassVar[str]
    NOUN: ClassVar[str]

    edition: str
    complete: bool = False
    identity: Identity | None = None
    synthetic: bool = False
    provenance: Provenance | None = None
    seconds: dict[str, float] = {}
    #: The arrays that each stage fills, where no other field lists them.
    stages: dict[str, list[Array]] = {}
    #: Pages and tables beside the edition, which go when it is replaced.
    files: list[str] = []
    encoders: dict[str, EncoderEntry] = {}

    def filled_arrays(self) -> dict[str, list[StoredArray]]:
        """By stage, the arrays that it fills block by block."""
        return dict(self.stages)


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


class Training(Record):
    samples: int
    split: str = "train"
    unlabelled: int | None = None
    notes: list[str] = []
    preprocessing: str | None = None
    pair_weight: float | None = None
    objective: list[float] | None = None
    #: By modality, classes × atoms.
    atom_usage: dict[str, Any] | None = None
    facts: dict[str, str] = {}


class ModelManifest(Manifest):
    """A store that holds a model, once ``model`` is set."""

    KIND = "model"
    NOUN = "a model"

    dataset: str | None = None
    method: str = ""
    source_hash: str | None = None
    params: dict[str, Any] = {}
    model: Tree | None = None
    classes: list[str] = []
    modalities: dict[str, Modality] = {}
    symmetric: bool = True
    training: Training | None = None


class Segment(RowTable):
    """Some rows of an index or a run, with their encodings. Once it is listed, it never changes."""

    name: str
    #: The split that all of the rows came from, if ``splits`` is None.
    split: str | None = None
    #: Likewise the data set and split that ``index`` took them from.
    origin: str | None = None
    #: Hashes of the texts that its rows are known by, which spare reading it to look for one.
    lookup: Rows | None = None

    __hash__ = RowTable.__hash__

    @property
    def is_scored(self) -> bool:
        """Whether it is a run's own split, on which the run's figures rest."""
        return self.name in SPLITS

    def splits_or_own(self) -> LazyRows:
        """Each row's split in its source. A source without splits is all ``gallery``."""
        return self.splits or Filled((len(self),), self.split)

    def origins_or_own(self) -> LazyRows:
        return self.origins or Filled((len(self),), self.origin or "")

    def item_keys_or_own(self, modality: str) -> LazyRows:
        return self.item_keys.get(modality) or _OwnKeys((len(self),), self.name)

    def query_vectors(self, source: str, target: str | None) -> StoredArray:
        """Without a ``target``, the rows are gallery items."""
        return self.encodings.get(str(EncodingKey(source, target)), self.encodings[source]).vectors


@dataclass(frozen=True)
class _OwnKeys(LazyRows):
    """Item keys that no other row has, since a segment's name is never used twice."""

    shape: tuple[int, ...]
    segment: str

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        rows = np.arange(len(self))[start:stop]
        if not len(rows):
            return np.empty(0, np.int64)
        return item_keys(keys_of_texts(np.array([self.segment])).repeat(len(rows)), rows)


class FolderState(Record):
    """A folder that an index is up to date with, and what reading it gave."""

    #: Of its files' names and stamps, and of the options that it was read with.
    digest: str
    warnings: list[str]
    left_out: list[str]
    #: The rows whose files have left it.
    gone: int


class IndexManifest(ModelManifest):
    KIND = "index"
    NOUN = "an index"

    segments: list[Segment] = []
    #: Segments that are still being encoded, which searches don't see.
    pending: list[Segment] = []
    segments_begun: int = 0
    #: The positions among ``classes`` of those whose last row was taken out.
    withdrawn_classes: list[int] = []
    #: Hashes of the file names of removed rows that were indexed from features.
    withdrawn_names: Rows | None = None
    #: Whether rows were taken out under format 2, which left their ids in the model.
    has_unrecorded_removals: bool = False
    #: By URL. Any change of the rows empties it.
    folders: dict[str, FolderState] = {}
    #: By the URL that a source had, the one that it has moved to.
    later_paths: dict[str, str] = {}

    @property
    def shown_classes(self) -> list[str]:
        withdrawn = set(self.withdrawn_classes)
        return [name for place, name in enumerate(self.classes) if place not in withdrawn]

    @property
    def query_segments(self) -> list[Segment]:
        """Those whose rows can be named as queries."""
        return self.segments

    @property
    def searched_segments(self) -> list[Segment]:
        return self.segments

    def filled_arrays(self) -> dict[str, list[StoredArray]]:
        found = super().filled_arrays()
        for segment in [*self.segments, *self.pending]:
            for key, encoding in segment.encodings.items():
                found[f"encode {segment.name} {key}"] = encoding.arrays
        return found


class Protocol(Record):
    gallery: str
    queries: int
    items: int
    unlabelled_queries: int
    unlabelled_items: int
    #: How many groups the queries' rows are in, if any group has several.
    groups: int | None = None
    #: By modality, how many of the rows lack it, if any do.
    absent_queries: dict[str, int] | None = None
    absent_items: dict[str, int] | None = None

    @property
    def is_labelled(self) -> bool:
        return self.unlabelled_queries < self.queries and self.unlabelled_items < self.items


class RunManifest(IndexManifest):
    """Its first segment is the test split. The gallery follows, if it is another split."""

    KIND = "run"
    NOUN = "a run"

    #: Where its scores came from, in a run that holds another system's and has no model.
    score_matrix: str | None = None
    protocol: Protocol | None = None
    per_query: dict[str, Array] = {}
    scores: dict[str, dict[str, float]] = {}
    details: Tree | None = None
    #: When and where each task of the command that finished the run ran, and a summary of that.
    trace: Tree | None = None
    timing: dict[str, Any] | None = None
    codes: dict[str, int] = {}
    notes: list[str] = []

    @property
    def metrics(self) -> list[str]:
        assert self.identity is not None
        return self.identity.metrics or []

    @property
    def gallery(self) -> str:
        assert self.protocol is not None
        return self.protocol.gallery

    @property
    def query_segments(self) -> list[Segment]:
        return [s for s in self.segments if s.name == "test" or not s.is_scored]

    @property
    def searched_segments(self) -> list[Segment]:
        return [s for s in self.segments if s.name == self.gallery or not s.is_scored]

    def filled_arrays(self) -> dict[str, list[StoredArray]]:
        rankings = {f"rank {direction}": [table] for direction, table in self.per_query.items()}
        return super().filled_arrays() | rankings


class TuningManifest(Manifest):
    KIND = "tuning"
    NOUN = "a tuning"

    dataset: str | None = None
    best: dict[str, Any] | None = None


class ComparisonManifest(Manifest):
    KIND = "comparison"
    NOUN = "a comparison"


class BenchmarkManifest(Manifest):
    """Its edition also keeps the cells of earlier commands, which a later one may use again."""

    KIND = "benchmark"
    NOUN = "a benchmark"

    dataset: str | None = None
    #: The call that the cells and the report are for.
    command: str = ""
    #: The names of that call's cells. A cell is one method on one split.
    planned: list[str] = []
    #: Those of them that were done when the report was written.
    cells: list[Tree] = []
    #: By method and metric, over the splits and the directions.
    means: dict[str, dict[str, float]] = {}
    #: The first error of each method that had one.
    failures: dict[str, str] = {}


KINDS: dict[str, type[Manifest]] = {
    manifest.KIND: manifest
    for manifest in (
        DatasetManifest,
        ModelManifest,
        IndexManifest,
        RunManifest,
        TuningManifest,
        ComparisonManifest,
        BenchmarkManifest,
    )
}
