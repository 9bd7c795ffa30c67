"""What every benchmark shares: one thread, a line about the machine, and Markdown tables.

Import this before NumPy.
"""

import os
import platform
import time
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"


def describe(*packages):
    cpu, info = platform.processor(), Path("/proc/cpuinfo")
    if info.exists() and "model name" in (text := info.read_text()):
        cpu = text.partition("model name")[2].partition("\n")[0].strip("\t :")
        cpu += " with AVX-512" if "avx512f" in text else ""
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *packages))
    print(f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}\n")


def timed(function, *args):
    """CPU seconds of this process, and the result."""
    started = time.process_time()
    result = function(*args)
    return time.process_time() - started, result


def table(header, rows):
    print(tabulate(rows, header, "github", disable_numparse=True), end="\n\n", flush=True)
