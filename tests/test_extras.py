"""A command that lacks its extra gives a remedy that suits the way dxm was installed."""

import json
from importlib import metadata

import pytest
from helpers import refusal

from dxm._jobs import serve

REPOSITORY = {"url": "file:///src/dxm", "vcs_info": {"vcs": "git", "commit_id": "b39d328"}}
WHEEL = {"url": "file:///wheels/dxm.whl", "archive_info": {}}
FOLDER = {"url": "file:///src/dxm", "dir_info": {}}


@pytest.mark.parametrize(
    ("origin", "remedy"),
    [
        (REPOSITORY, 'Run: pip install "dxm[serve] @ git+file:///src/dxm@b39d328"'),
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
