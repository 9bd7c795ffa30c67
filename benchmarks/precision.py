"""Whether the features of `dxm extract --precision int8` retrieve as well as float32's.

    python benchmarks/precision.py FLOAT32_DATASET INT8_DATASET [METHOD ...]

Both data sets come from one source. The methods are cosine and ksrsm by default.
"""

import sys
import tempfile

import machine
import numpy as np

import dxm

METRICS = ("map", "pair_recall@1", "pair_recall@10")
DIRECTIONS = ("image->text", "text->image")


def report_features(exact, near):
    if list(exact.ids) != list(near.ids):
        sys.exit("The data sets have different test rows.")
    rows = []
    for modality in ("image", "text"):
        first, second = (split.features[modality][:] for split in (exact, near))
        lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
        cosines = (first * second).sum(axis=1) / lengths
        rows.append([modality, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"])
    machine.table(["Modality", "Mean cosine", "Least cosine"], rows)


def figures(data, method):
    with tempfile.TemporaryDirectory() as folder:
        scores = dxm.run(data, folder, method, metrics=METRICS).scores
    return [" / ".join(f"{scores[way][metric]:.3f}" for way in DIRECTIONS) for metric in METRICS]


def main(exact, near, *methods):
    datasets = {"float32": dxm.open_dataset(exact), "int8": dxm.open_dataset(near)}
    report_features(*(data["test"] for data in datasets.values()))
    rows = [
        [method, precision, *figures(data, method)]
        for method in methods or ("cosine", "ksrsm")
        for precision, data in datasets.items()
    ]
    machine.table(["Method", "Precision", *METRICS], rows)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
