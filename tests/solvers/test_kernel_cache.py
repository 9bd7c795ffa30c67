"""Kernels are compiled once, whoever asks, and again whenever their code changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dxm

HELPER = """from dxm._solvers.jit import inlined

@inlined
def step(x):
    return x + {}
"""
KERNEL = """from dxm._solvers.helper import step
from dxm._solvers.jit import kernel

@kernel
def twice(x):
    return step(step(x))
"""
CALL = "from dxm._solvers.toy import twice; print(twice(0), len(twice.stats.cache_misses))"


@pytest.fixture
def solvers(tmp_path):
    """An install with one kernel, which inlines a helper from another file."""
    folder = tmp_path / "dxm" / "_solvers"
    folder.mkdir(parents=True)
    for file in Path(dxm.__file__).with_name("_solvers").glob("*.py"):
        shutil.copy(file, folder)
    (tmp_path / "dxm" / "__init__.py").touch()
    (folder / "helper.py").write_text(HELPER.format(1))
    (folder / "toy.py").write_text(KERNEL)
    return folder


def results_and_compilations(solvers, processes=1, **variables):
    root = solvers.parents[1]
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(root / "home")}
    options = {"cwd": root, "env": environment | variables, "stdout": subprocess.PIPE}
    started = [
        subprocess.Popen([sys.executable, "-B", "-c", CALL], **options) for _ in range(processes)
    ]
    return sorted(tuple(map(int, one.communicate()[0].split())) for one in started)


def test_one_process_compiles_and_an_edit_to_a_helper_is_noticed(solvers, tmp_path):
    assert results_and_compilations(solvers, processes=2) == [(2, 0), (2, 1)]
    # A pod writes elsewhere, and still finds what came with its image.
    assert results_and_compilations(solvers, NUMBA_CACHE_DIR=str(tmp_path / "pod")) == [(2, 0)]
    (solvers / "helper.py").write_text(HELPER.format(5))
    assert results_and_compilations(solvers) == [(10, 1)]


def test_an_install_that_cannot_be_written_and_a_damaged_file_do_no_harm(solvers, tmp_path):
    (solvers / "__pycache__").touch()  # stops even root
    assert results_and_compilations(solvers) == [(2, 1)]
    [compiled] = (tmp_path / "home").rglob("*.nbc")
    compiled.write_bytes(compiled.read_bytes()[:-100])
    assert results_and_compilations(solvers) == [(2, 1)]
    assert results_and_compilations(solvers, XDG_CACHE_HOME=os.devnull) == [(2, 1)]


def test_an_untested_numba_caches_in_the_ordinary_way(solvers):
    (solvers / "kernel_cache.py").write_text("raise ImportError('the internals have changed')")
    (solvers.parent / "__init__.py").write_text("import numba; numba.__version__ = '0.99.0'")
    assert results_and_compilations(solvers) == [(2, 1)]
    assert results_and_compilations(solvers) == [(2, 0)]
