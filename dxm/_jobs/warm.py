"""Compiling the kernels ahead of the first job, by rehearsing the usual jobs on synthetic data."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import as_labels
from dxm._errors import DxmWarning
from dxm._jobs.run import run
from dxm._jobs.search import open_index
from dxm._jobs.synth import synth
from dxm._runtime.cluster import Cluster
from dxm._runtime.tasks import progress
from dxm._sklearn import DictionaryLearning
from dxm._store.dataset_writer import write_dataset
from dxm._store.store import temporary_directory
from dxm._store.transaction import writing

# Smaller dictionaries and galleries are served without some of the kernels.
TWIN_SCALE = 0.01
GALLERY_ROWS = {"train": 256, "test": 32, "gallery": 1 << 16}
CLASSES = 40
FEATURES = 16


def warm() -> dict[str, float]:
    """Compile the kernels that the usual jobs need, and return the seconds that each part took.

    They are kept with the install or, if that can't be written, in the user's cache. Without
    this, a job compiles what it needs when it first needs it. The results are the same.
    """
    rehearsals: dict[str, Callable[[Path], None]] = {
        "srsm": partial(_run_on_twin, "srsm", {}),
        "ksrsm": partial(_run_on_twin, "ksrsm", {"rank": 128}),
        "slim2": partial(_run_on_twin, "slim2", {"n_atoms": 16, "max_iter": 1}),
        "dictionary": _learn_dictionary,
        "large-gallery": _rank_and_search,
    }
    seconds = {}
    with (
        progress("warm", len(rehearsals), unit="part") as bar,
        temporary_directory() as folder,
        Cluster(workers=0),
        warnings.catch_warnings(action="ignore", category=DxmWarning),
    ):
        for name, rehearse in rehearsals.items():
            started = time.perf_counter()
            rehearse(Path(folder))
            seconds[name] = round(time.perf_counter() - started, 1)
            bar.advance()
    return seconds


def _run_on_twin(method: str, params: dict[str, int], folder: Path) -> None:
    """The twin has a dense modality and a sparse one, which the solver treats apart."""
    twin = folder / "twin"
    if not twin.exists():
        synth(twin, scale=TWIN_SCALE)
    run(twin, folder / method, method, params=params)


def _learn_dictionary(folder: Path) -> None:
    rows = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
    DictionaryLearning(n_atoms=8, max_iter=1).fit(rows)


def _rank_and_search(folder: Path) -> None:
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(CLASSES, FEATURES))
    splits = {}
    for name, n_rows in GALLERY_ROWS.items():
        classes = np.arange(n_rows) % CLASSES
        rows = centres[classes] + rng.normal(0, 0.3, (n_rows, FEATURES))
        ids = [f"{name}-{row}" for row in range(n_rows)]
        features = {"a": reader_of([rows]), "b": reader_of([rows[:, ::-1]])}
        splits[name] = InputRows(features, as_labels(classes), ids)
    with writing(folder / "gallery", overwrite=False) as out:
        data = write_dataset(out, splits, synthetic=True, independent_groups=True)
    run(data, folder / "by-class", "srsm")
    run(data, folder / "ranked", "srsm", params={"pair_weight": 0.5})
    with open_index(folder / "ranked") as index:
        index.search(source="a", rows=0)
        index.search(source="a", all_rows=True)
