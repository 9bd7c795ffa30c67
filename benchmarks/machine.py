"""What every benchmark shares: one thread, a line about the machine, and Markdown tables.

Import this before NumPy. With ``BENCHMARK_AVX2=1`` in the environment, dxm, Numba, NumPy, OpenBLAS,
MKL, PyTorch and Faiss use nothing wider than AVX2, here and in every process that this one starts.
"""

import os
import platform
import time
from importlib.metadata import version
from pathlib import Path

from tabulate import tabulate

AVX2_ONLY = os.environ.get("BENCHMARK_AVX2") == "1"
AVX2_SETTINGS = {
    "NUMBA_CPU_NAME": "x86-64-v3",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt",  # dxm follows these
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "FAISS_OPT_LEVEL": "avx2",
}

for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"
if AVX2_ONLY:
    os.environ.update(AVX2_SETTINGS)


def describe(*packages):
    cpu, info = platform.processor(), Path("/proc/cpuinfo")
    if info.exists() and "model name" in (text := info.read_text()):
        cpu = text.partition("model name")[2].partition("\n")[0].strip("\t :")
        if AVX2_ONLY:
            cpu += ", held to AVX2"
        elif "avx512f" in text:
            cpu += " with AVX-512"
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", *packages))
    print(f"{cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}\n")


def timed(function, *args):
    """CPU seconds of this process, and the result."""
    started = time.process_time()
    result = function(*args)
    return time.process_time() - started, result


def table(header, rows):
    print(tabulate(rows, header, "github", disable_numparse=True), end="\n\n", flush=True)
