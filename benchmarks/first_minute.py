"""The first and the second ``dxm demo`` after a fresh install, beside the import of its libraries.

    python benchmarks/first_minute.py

Each turn has a new copy of the package and a new home folder, so no kernel and no list of fonts
is cached. The copy is byte-compiled, as pip does when it installs.
"""

import compileall
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

import machine

# isort: split
import numpy as np

TURNS = 3
COMMANDS = {
    "first demo": ["-m", "dxm", "demo", "-o", "first"],
    "second demo": ["-m", "dxm", "demo", "-o", "second"],
    "import": ["-c", "import distributed, numba, sklearn, zarr, matplotlib"],
}
# A user's shell has none of these.
UNSET = ("PYTHONDONTWRITEBYTECODE", "NUMBA_CACHE_DIR", "MPLCONFIGDIR", "XDG_", "DXM_")


def fresh_install(folder):
    """The environment in which ``dxm`` is a new copy in ``folder``."""
    package = Path(find_spec("dxm").origin).parent
    shutil.copytree(package, folder / "site" / "dxm", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder / "site", quiet=1)
    (folder / "home").mkdir()
    kept = {name: value for name, value in os.environ.items() if not name.startswith(UNSET)}
    return kept | {"PYTHONPATH": str(folder / "site"), "HOME": str(folder / "home")}


def seconds(arguments, folder, environment):
    """On the clock, and of the CPU."""
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    started = time.perf_counter()
    command = [sys.executable, *arguments]
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    wall = time.perf_counter() - started
    return wall, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu


def main():
    machine.describe("distributed", "scikit-learn", "zarr", "matplotlib")
    turns = []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as folder:
            environment = fresh_install(Path(folder))
            turns.append([seconds(one, folder, environment) for one in COMMANDS.values()])
            n_kernels = len(list(Path(folder).rglob("*.nbc")))
    first, second, imports = medians = np.median(turns, axis=0)
    rows = dict(zip(COMMANDS, medians, strict=True))
    rows |= {"first ÷ second": first / second, "second ÷ import": second / imports}
    machine.table(
        [f"median of {TURNS}", "wall s", "CPU s"],
        [[name, f"{wall:.2f}", f"{cpu:.2f}"] for name, (wall, cpu) in rows.items()],
    )
    print(f"The demo compiled {n_kernels} kernels.")


if __name__ == "__main__":
    main()
