"""Compare the method of mine.py with two rivals on the same random splits, and print LaTeX.

python examples/compare_methods.py demo/digits.zarr
"""

import argparse

from mine import Mine

import dxm

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", help="a data set with labels, as `dxm import` writes it")
parser.add_argument("--output", default="study")
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()

dxm.testing.check_method(Mine())
methods = {"Ours": Mine(ridge=3), "CCA": "cca", "PLS": "pls"}
result = dxm.benchmark(arguments.dataset, arguments.output, methods, repeats=arguments.repeats)

print(result.to_latex())
print(f"% The report, with figures and tests: {result.report}")
