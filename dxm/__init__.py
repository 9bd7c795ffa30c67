"""Cross-media retrieval by sparse coding, as Dask tasks over Zarr."""

from importlib import import_module
from typing import Any

from dxm._errors import DxmWarning, InputError, JobError
from dxm._version import __version__

# Imported on first use, so that the command line starts at once.
_HOMES = {
    "Cluster": "_runtime.cluster",
    "Comparison": "_report.comparison",
    "compare": "_jobs.compare",
    "Dataset": "_store.dataset",
    "RunResult": "_report.results",
    "SCDL": "_methods.coupled.scdl",
    "SliM2": "_methods.coupled.slim2",
    "TuneResult": "_report.results",
    "tune": "_jobs.tune",
    "KernelSRSM": "_methods.srsm.kernel_srsm",
    "CCA": "_methods.baselines.cca",
    "PLS": "_methods.baselines.pls",
    "BLM": "_methods.baselines.blm",
    "GMLDA": "_methods.baselines.gmlda",
    "GMMFA": "_methods.baselines.gmmfa",
    "SM": "_methods.baselines.sm",
    "SCM": "_methods.baselines.scm",
    "CCA3V": "_methods.baselines.cca3v",
    "LCFS": "_methods.baselines.lcfs",
    "JFSSL": "_methods.baselines.jfssl",
    "MDCR": "_methods.baselines.mdcr",
    "SRSM": "_methods.srsm.srsm",
    "SearchResults": "_report.search_results",
    "demo": "_jobs.demo",
    "evaluate": "_jobs.run",
    "extract": "_jobs.extract",
    "fit": "_jobs.fit",
    "import_dataset": "_jobs.importing",
    "index": "_jobs.index",
    "info": "_jobs.info",
    "load_model": "_methods.registry",
    "methods": "_methods.registry",
    "open_dataset": "_store.dataset",
    "run": "_jobs.run",
    "search": "_jobs.search",
    "synth": "_jobs.synth",
    "sparse_code": "_methods.sparse_code",
}
__all__ = ["DxmWarning", "InputError", "JobError", "__version__", "metrics", *_HOMES]


def __getattr__(name: str) -> Any:
    if name == "metrics":
        return import_module("dxm.metrics")
    if name not in _HOMES:
        raise AttributeError(f"module 'dxm' has no attribute {name!r}")
    return getattr(import_module(f"dxm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
