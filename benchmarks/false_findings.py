"""How often a benchmark tells two copies of one seeded method apart, on synthetic data.

python benchmarks/false_findings.py WORK_FOLDER [--trials 100]

The copies have other seeds and another parameter, which does nothing, so dxm can't know that they
are one method. Each trial has new data. No more than about 5% should show a difference.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

import dxm
from dxm._evaluation.study.splits import SplitRequest, Splits
from dxm._jobs.benchmark import plan_study, run_study

PROTOCOLS = {
    "--repeats 5": SplitRequest(repeats=5),
    "--repeats 5 --fixed-split": SplitRequest(repeats=5, fixed_split=True),
}


class Sketch(dxm.Method):
    """One random projection of both modalities."""

    symmetric = True

    def __init__(self, *, copy=0, random_state=0):
        self.copy = copy
        self.random_state = random_state

    def fit(self, features, labels=None):
        self.map_ = np.random.default_rng([self.copy, self.random_state]).normal(size=(8, 3))
        return self

    def transform(self, rows, modality, target=None):
        return rows @ self.map_


def shows_a_difference(data, request, output, seed):
    """As ``dxm.benchmark``, without the report, which would take most of the time."""
    methods = {"one": Sketch(), "other": Sketch(copy=1)}
    study = plan_study(Splits.of(data, request, seed), output, methods, seed=seed, baseline="one")
    result = run_study(study, output, True, lambda result, details: {})
    return any(test["p_corrected"] < 0.05 for test in result.tests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    given = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)

    found = dict.fromkeys(PROTOCOLS, 0)
    for trial in range(given.trials):
        rng = np.random.default_rng(trial)
        labels = np.arange(200) % 4
        centres = rng.normal(size=(4, 8))[labels]
        arrays = {m: centres + rng.normal(size=centres.shape) for m in ("image", "text")}
        data = dxm.import_dataset(arrays | {"labels": labels}, given.work / "data", overwrite=True)
        for name, request in PROTOCOLS.items():
            found[name] += shows_a_difference(data, request, given.work / "study", 100 * trial)
    for name, count in found.items():
        print(f"{name}: a difference in {count} of {given.trials} trials")


if __name__ == "__main__":
    main()
