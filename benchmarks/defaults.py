"""How the defaults are chosen: every method's own grid of nine, on training splits alone.

    python benchmarks/defaults.py DATA_FOLDER WORK_FOLDER [METHOD ...]

A setting's figure is its MAP in 3-fold cross-validation, averaged over directions. The default is
the setting with the best mean over the data sets. Finished trials in WORK_FOLDER are reused.
"""

import json
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import machine

# isort: split
import numpy as np
from real_data import datasets

import dxm

# To save time, these methods are judged on three of the five data sets.
ON_FEWER = ("cdfe", "lscmr", "bilscmr", "dscmr")
FEWER = ("Wikipedia", "Pascal", "emotions")


def main(source, folder, *methods):
    warnings.simplefilter("ignore", dxm.DxmWarning)
    data = datasets(source, folder)
    tunable = [name for name, method in dxm.methods().items() if method["grid"]]
    with dxm.Cluster():
        for method in methods or tunable:
            scores = defaultdict(list)
            names = FEWER if method in ON_FEWER else tuple(data)
            for name in names:
                output = Path(folder, f"tune-{method}-{name}")
                for trial in dxm.tune(data[name], output, method, folds=3).trials:
                    scores[json.dumps(trial["setting"])].append(trial["mean"])
            ranked = sorted(scores.items(), key=lambda item: -np.mean(item[1]))
            rows = [[key, *(f"{x:.4f}" for x in (*means, np.mean(means)))] for key, means in ranked]
            machine.table([method, *names, "mean"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
