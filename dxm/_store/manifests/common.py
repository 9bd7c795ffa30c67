"""What every manifest holds."""

from typing import Any, ClassVar

from pydantic import ConfigDict, PrivateAttr

from dxm._store.arrays import StoredArray
from dxm._store.records import Array, Record, Tree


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
