"""What each kind of store says about itself. Fields' names are part of the format."""

from dxm._store.manifests.common import EncoderEntry, Identity, Manifest, Modality, Provenance
from dxm._store.manifests.datasets import DatasetManifest, SplitEntry
from dxm._store.manifests.models import (
    IndexManifest,
    ModelManifest,
    Protocol,
    RunManifest,
    Segment,
    Training,
)
from dxm._store.manifests.studies import BenchmarkManifest, ComparisonManifest, TuningManifest

__all__ = [
    "KINDS",
    "BenchmarkManifest",
    "ComparisonManifest",
    "DatasetManifest",
    "EncoderEntry",
    "Identity",
    "IndexManifest",
    "Manifest",
    "Modality",
    "ModelManifest",
    "Protocol",
    "Provenance",
    "RunManifest",
    "Segment",
    "SplitEntry",
    "Training",
    "TuningManifest",
]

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
