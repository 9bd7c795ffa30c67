"""What each kind of store says about itself. Fields' names are part of the format."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    InstanceOf,
    PrivateAttr,
    ValidationError,
    field_validator,
)

from dxm._data.labels import Labels
from dxm._data.metadata import Kind
from dxm._data.splitting import SPLITS
from dxm._errors import InputError
from dxm._store.arrays import LazyRows, StoredArray
from dxm._store.trees import StoredTree

Array = InstanceOf[StoredArray]
Rows = InstanceOf[LazyRows]
Tree = InstanceOf[StoredTree]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True, populate_by_name=True, protected_namespaces=())

    @classmethod
    def checked(cls, content: dict[str, Any], origin: str) -> Self:
        try:
            return cls.model_validate(content)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise InputError(f"{origin} has a bad {place!r}: {first['msg']}.") from None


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
    #: The constructor's defaults, for comparing with an older store. They are never stored.
    _default_params: dict[str, Any] = PrivateAttr(default_factory=dict)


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


class MetadataColumn(Record):
    name: str
    kind: Kind
    values: Rows
    #: True where a cell is missing. Absent if none is.
    missing: Rows | None = None


class RowFacts(Record):
    """What is known about each of some rows, beside its features."""

    ids: Rows
    labels: Rows
    #: Strings such as "image.preview" and "image.digest".
    columns: dict[str, Rows] = {}
    #: Each row's group, by name. Absent where every row stands alone.
    groups: Rows | None = None
    #: With groups, by modality: a number that is the same for a group's equal rows.
    item_keys: dict[str, Rows] = {}
    metadata: list[MetadataColumn] = []
    #: For each modality that has gaps: True where a row lacks it, and is stored empty.
    absent: dict[str, Rows] = {}

    def absent_counts(self) -> dict[str, int]:
        """How many rows lack each modality that any row lacks."""
        counts = {modality: int(marks.read().sum()) for modality, marks in self.absent.items()}
        return {modality: count for modality, count in counts.items() if count}

    def with_arrays(self, change: Callable[[str, LazyRows], LazyRows]) -> "RowFacts":
        """The same facts, with each array replaced by ``change(its name, the array)``."""
        metadata = [
            MetadataColumn(
                name=column.name,
                kind=column.kind,
                values=change(f"metadata-{number}.values", column.values),
                missing=column.missing and change(f"metadata-{number}.missing", column.missing),
            )
            for number, column in enumerate(self.metadata)
        ]
        return RowFacts(
            ids=change("ids", self.ids),
            labels=change("labels", self.labels),
            columns={name: change(name, rows) for name, rows in self.columns.items()},
            groups=self.groups and change("row-groups", self.groups),
            item_keys={m: change(f"{m}.items", rows) for m, rows in self.item_keys.items()},
            metadata=metadata,
            absent={m: change(f"{m}.absent", rows) for m, rows in self.absent.items()},
        )


class SplitEntry(RowFacts):
    features: dict[str, Rows]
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
    taken: dict[str, str] | None = None
    left_out: list[str] | None = None
    dropped_rows: int | None = None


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


class Encoding(Record):
    vectors: Array
    flags: Array
    #: Where vectors come from sparse codes: each row's strongest atoms, then their coefficients.
    supports: Array | None = None

    @property
    def arrays(self) -> list[StoredArray]:
        return [self.vectors, self.flags, *([self.supports] if self.supports else [])]


class Segment(RowFacts):
    """Some rows of an index. Once a manifest lists a segment, it never changes.

    There is an encoding for each modality as gallery items, under ``"image"``, and if they
    differ one as queries, under ``"image->text"``.
    """

    name: str
    classes: list[Any]
    #: The split that the rows came from.
    split: str | None = None
    #: Each row's split instead, where they came from several.
    splits: Rows | None = None
    encodings: dict[str, Encoding]
    #: The data set and split that ``index`` took it from.
    origin: str | None = None
    #: Each row's origin instead, in a segment that was made of others.
    origins: Rows | None = None
    #: Hashes of the texts that its rows are known by, which spare reading it to look for one.
    lookup: Rows | None = None

    @property
    def is_scored(self) -> bool:
        """Whether it is a run's own split, on which the run's figures rest."""
        return self.name in SPLITS

    @property
    def modalities(self) -> list[str]:
        return [key for key in self.encodings if "->" not in key]

    def read_labels(self) -> Labels:
        return Labels(self.classes, self.labels.read())

    def read_splits(self) -> np.ndarray:
        """Each row's split in its source. A source without splits is all ``gallery``."""
        if self.splits is not None:
            return self.splits.read()
        # Version 1 tells it by the end of the origin, or by the name of a run's own segment.
        split = self.split or (self.origin or self.name).rpartition("/")[2]
        return np.full(len(self.ids), split, object)

    def query_vectors(self, source: str, target: str) -> StoredArray:
        return self.encodings.get(f"{source}->{target}", self.encodings[source]).vectors


class IndexManifest(ModelManifest):
    KIND = "index"
    NOUN = "an index"

    segments: list[Segment] = []
    #: Segments that are still being encoded, which searches don't see.
    pending: list[Segment] = []
    segments_begun: int = 0

    @field_validator("pending", mode="before")
    @classmethod
    def _as_list(cls, pending: Any) -> Any:
        """Version 1 has one segment here, or null."""
        return [pending] if isinstance(pending, dict) else pending or []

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
