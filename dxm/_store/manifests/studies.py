"""The manifests of the stores that compare settings, runs or methods."""

from typing import Any

from dxm._store.manifests.common import Manifest
from dxm._store.records import Tree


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
