"""MkDocs hooks that add the README and other files from outside docs/ to the site.

Links are written to work in the repository. In the site, docs/ and the root are one folder.
"""

from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[1]
ADDED = (
    *("*.md", "CITATION.cff", "examples/*.*", "benchmarks/*.py", "deploy/helm/dxm/values.yaml"),
    *("dxm/*/algorithm.py", "dxm/*/tasks.py"),
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for pattern in ADDED:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return markdown.replace("](../", "](").replace("](docs/", "](")
