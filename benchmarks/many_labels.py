"""The CPU seconds of each method on Corel5k, whose rows have several of 374 labels.

python benchmarks/many_labels.py COREL5K_FOLDER WORK_FOLDER [METHOD ...]
"""

import argparse
import warnings
from pathlib import Path

from tabulate import tabulate

import dxm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("methods", nargs="*", default=["all"])
    given = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)

    keywords = {"text": given.source / "Corel5k.xml"}
    data = dxm.import_dataset(given.source, given.work / "corel.zarr", mapping=keywords)
    result = dxm.benchmark(data, given.work / "study", given.methods, overwrite=True)
    rows = [
        [name, costs["cpu_seconds"], result.averages[name]["map"]["mean"]]
        for name, costs in result.costs.items()
    ]
    print(tabulate(rows, ["method", "CPU seconds", "MAP"], "github", floatfmt=("", ".1f", ".4f")))


if __name__ == "__main__":
    main()
