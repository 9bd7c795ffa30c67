"""The instructions in the integer kernels' inner loops, as compiled for several processors.

python benchmarks/instructions.py

Nothing is run, so any x86-64 machine will do. Counts are no times.
"""

import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import machine

sys.path.insert(0, str(Path(__file__).parents[1] / "scripts"))
from cross_compiler import ARM_LINUX, aim_at

AVX2 = machine.AVX2_SETTINGS["NUMBA_CPU_FEATURES"]
AVX512 = f"{AVX2},+avx512f,+avx512bw,+avx512dq,+avx512vl,+avx512vnni"
#: LLVM's name, its instruction sets, the multiplication, and the products that one of those makes.
PROCESSORS = {
    "AVX2": ("x86-64-v3", AVX2, "vpmaddubsw", 32),
    "AVX-512 VNNI": ("znver4", AVX512, "vpdpbusd", 64),
    "Arm": ("apple-m1", "", "sdot", 16),
}
LABEL = re.compile(r"^\.LBB\w+:", re.MULTILINE)


def inner_loop(assembly, multiplication):
    """The instructions of the block that multiplies most, counted by name."""
    blocks = [re.findall(r"^\t([a-z][\w.]*)", text, re.MULTILINE) for text in LABEL.split(assembly)]
    return max(map(Counter, blocks), key=lambda block: block[multiplication])


def count(processor):
    _, _, multiplication, products = PROCESSORS[processor]
    if processor == "Arm":
        aim_at(ARM_LINUX)
    import numba

    from dxm._solvers.scan.int4 import panel_product
    from dxm._solvers.simd.fixed_point import ROWS, block_product

    signature = numba.void(*[numba.int64] * 5, numba.float32)
    kernels = {"Screening": block_product(ROWS, 8, 8), "4-bit scan": panel_product}
    for name, product in kernels.items():
        kernel = numba.njit(signature, no_cpython_wrapper=True)(calling(product))
        loop = inner_loop(kernel.inspect_asm(signature.args), multiplication)
        n_products = products * loop[multiplication]
        rate = f"{n_products / loop.total():.1f}"
        print(name, processor, f"`{multiplication}`", loop.total(), n_products, rate, sep="\t")


def calling(product):
    return lambda a, b, c, d, e, f: product(a, b, c, d, e, f)


def main():
    rows = []
    for processor, (name, features, *_) in PROCESSORS.items():
        settings = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
        command = [sys.executable, __file__, processor]
        output = subprocess.check_output(command, env=os.environ | settings, text=True)
        rows += [line.split("\t") for line in output.splitlines()]
    header = ["Loop", "Processor", "Multiplies by", "Instructions", "Products", "Per instruction"]
    machine.table(header, sorted(rows, key=lambda row: row[0], reverse=True))


if __name__ == "__main__":
    count(sys.argv[1]) if sys.argv[1:] else main()
