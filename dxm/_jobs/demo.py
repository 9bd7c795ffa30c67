"""The main job on data that is already installed."""

import numpy as np
from sklearn.datasets import load_digits

from dxm._data.input_rows import InputRows, reader_of
from dxm._data.labels import as_labels
from dxm._data.splitting import split_rows
from dxm._jobs.run import run
from dxm._report.results import RunResult
from dxm._store.dataset import Dataset
from dxm._store.dataset_writer import write_dataset
from dxm._store.files import Files, Location
from dxm._store.transaction import writing


def demo(output: Location = "dxm-demo", *, overwrite: bool = False) -> RunResult:
    """Run SRSM on scikit-learn's digits: find the lower halves for an upper half, and the reverse.

    The data set and the run are written below ``output``.
    """
    folder = Files.at(output).url
    data = write_digits(f"{folder}/digits.zarr", overwrite)
    return run(data, f"{folder}/run", "srsm", overwrite=overwrite)


def write_digits(output: Location, overwrite: bool = False) -> Dataset:
    pixels, digits = load_digits(return_X_y=True)
    upper, lower = np.hsplit(pixels, 2)
    labels = as_labels(digits)
    splits = {}
    for name, rows in split_rows(labels, 0.25, 0).items():
        ids = [str(row) for row in rows]
        features = {"upper": reader_of([upper[rows]]), "lower": reader_of([lower[rows]])}
        splits[name] = InputRows(features, labels[rows], ids)
    with writing(output, overwrite) as out:
        return write_dataset(out, splits, independent_groups=True)
