"""What depends on how dxm and its extras were installed."""

import json
import subprocess
import sys
from importlib import metadata

import pytest
from helpers import refusal

from dxm._jobs import serve

REPOSITORY = {"url": "file:///src/dxm", "vcs_info": {"vcs": "git", "commit_id": "b39d328"}}
WHEEL = {"url": "file:///wheels/dxm.whl", "archive_info": {}}
FOLDER = {"url": "file:///src/dxm", "dir_info": {}}
OF_THE_EXTRAS = [
    *("fastapi", "starlette", "uvicorn", "python_multipart", "openpyxl", "safetensors"),
    *("torch", "transformers", "huggingface_hub", "cv2", "pillow_heif"),
]


@pytest.mark.parametrize(
    ("origin", "remedy"),
    [
        (REPOSITORY, 'Run: pip install "dxm[serve] @ git+file://localhost/src/dxm@b39d328"'),
        (WHEEL, 'Run: pip install "dxm[serve] @ file:///wheels/dxm.whl"'),
        (FOLDER, 'In the folder of dxm, run: pip install ".[serve]"'),
        (None, 'In the folder of dxm, run: pip install ".[serve]"'),
    ],
)
def test_the_remedy_names_where_dxm_came_from(origin, remedy, tmp_path, monkeypatch):
    if origin:
        (tmp_path / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.Distribution.at(tmp_path))
    monkeypatch.setattr(serve, "PACKAGES", ["absent_module"])
    assert remedy in refusal("serve", tmp_path)


def test_a_plain_install_has_every_public_name_and_asks_for_the_extra(tmp_path):
    program = f"""
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *more: None if name in {OF_THE_EXTRAS} else find(name, *more)
import dxm
from dxm._cli.main import main

for name in dxm.__all__:
    getattr(dxm, name)
main()
"""
    line = [sys.executable, "-c", program, "serve", tmp_path]
    ended = subprocess.run(line, capture_output=True, text=True)
    assert "Error: Serving needs its extra." in ended.stderr
    assert ended.returncode == 2


@pytest.mark.parametrize("has_triton", [False, True])
def test_the_exit_frees_tritons_objects_which_it_would_list_as_leaks(has_triton):
    """An object in a cycle stands in for Triton's, since CI has PyTorch's CPU build."""
    program = f"""
import os, sys, types
from dxm._cli.main import main

class Bound:
    def __del__(self, write=os.write):
        write(2, b"freed")

module = sys.modules["triton" if {has_triton} else "other"] = types.ModuleType("library")
module.bound = Bound()
module.bound.cycle = module.bound
main()
"""
    ended = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True)
    assert ended.returncode == 0
    assert (b"freed" in ended.stderr) == has_triton
