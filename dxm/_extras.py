"""How to add an extra to this install of dxm."""

import json
from importlib import metadata


def how_to_add(extra: str) -> str:
    """dxm is in no registry, so pip must be told where this very version came from."""
    origin = _origin()
    if origin is None:
        return f'In the folder of dxm, run: pip install ".[{extra}]"'
    return f'Run: pip install "dxm[{extra}] @ {origin}"'


def _origin() -> str | None:
    """The repository or the wheel that the installer recorded, without any password (PEP 610)."""
    try:
        recorded = metadata.distribution("dxm").read_text("direct_url.json")
    except metadata.PackageNotFoundError:
        return None
    source = json.loads(recorded or "{}")
    if repository := source.get("vcs_info"):
        # The pip that comes with Python 3.11 refuses a repository's URL that has no host.
        url = source["url"].replace("file:///", "file://localhost/")
        return f"{repository['vcs']}+{url}@{repository['commit_id']}"
    return source["url"] if "archive_info" in source else None
