"""The main job on data that is already installed."""

import numpy as np
from sklearn.datasets import load_digits

from dxm._data.labels import as_labels
from dxm._data.splitting import split_rows
from dxm._jobs.run import RunResult, run
from dxm._store.dataset_writer import SplitSource, write_dataset
from dxm._store.files import Files, Location
from dxm._store.output import writing


def demo(output: Location = "dxm-demo", *, overwrite: bool = False) -> RunResult:
    """Run SRSM on scikit-learn's digits: find the lower halves for an upper half, and the reverse.

    The data set and the run are written below ``output``.
    """
    pixels, digits = load_digits(return_X_y=True)
    labels, folder = as_labels(digits), Files.at(output).url
    halves = dict(zip(("upper", "lower"), np.hsplit(pixels, 2), strict=True))
    splits = {
        name: SplitSource(
            {m: [x[rows]] for m, x in halves.items()}, labels[rows], list(map(str, rows))
        )
        for name, rows in split_rows(labels, 0.25, 0).items()
    }
    with writing(f"{folder}/digits.zarr", overwrite) as out:
        data = write_dataset(out, splits)
    return run(data, f"{folder}/run", "srsm", overwrite=overwrite)
