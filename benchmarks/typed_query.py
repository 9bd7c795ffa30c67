"""A typed query on the command line, beside a program that only loads the text encoder.

    python benchmarks/typed_query.py INDEX MODEL [--class NAME]

INDEX was made with the Hugging Face MODEL as its text encoder. The peer imports PyTorch and
transformers, and loads the model's text tower and its tokenizer from Hugging Face's cache. It
encodes nothing. Each is a new process, they take turns, and the best of TURNS counts. The last row
is the same query with an empty cache of kernels, as on a machine where dxm has never run.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec

import machine
import numpy as np

TURNS = 3
PEER = """
import sys, torch, transformers
getattr(transformers, sys.argv[2]).from_pretrained(sys.argv[1])
transformers.AutoTokenizer.from_pretrained(sys.argv[1])
"""


def seconds(arguments, **variables):
    """Wall and CPU time of a Python process."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1"} | variables
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *arguments], env=environment, check=True, capture_output=True)
    after, wall = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter() - started
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def seconds_without_kernels(arguments):
    """Kernels are kept inside the package too, so a copy of it runs."""
    [package] = find_spec("dxm").submodule_search_locations
    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(package, f"{folder}/dxm", ignore=shutil.ignore_patterns("*.nbc"))
        empty = {"NUMBA_CACHE_DIR": folder, "XDG_CACHE_HOME": folder}
        return seconds(["-P", *arguments], PYTHONPATH=folder, **empty)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("index")
    parser.add_argument("model")
    parser.add_argument("--class", dest="tower", default="AutoModel", help="as SiglipTextModel")
    parser.add_argument("--turns", type=int, default=TURNS)
    options = parser.parse_args()
    machine.describe("torch", "transformers")
    peer = ["-c", PEER, options.model, options.tower]
    query = ["-m", "dxm", "search", options.index, "--text", "a red bus"]
    turns = [[seconds(peer), seconds(query)] for _ in range(options.turns)]
    loading, searching = np.min(turns, axis=0)
    first = seconds_without_kernels(query)
    times = {"Loading the encoder": loading, "dxm search": searching, "Without kernels": first}
    rows = [
        [name, f"{wall:.1f}", f"{cpu:.1f}", f"{wall - loading[0]:.1f}"]
        for name, (wall, cpu) in times.items()
    ]
    machine.table(["", "Wall, s", "CPU, s", "More than loading, s"], rows)


if __name__ == "__main__":
    main()
