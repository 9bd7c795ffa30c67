"""The Python files that a user's code is made of."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path


@cache
def _library_folders() -> tuple[Path, ...]:
    python = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders = [*python, *site.getsitepackages(), site.getusersitepackages()]
    dxm = str(Path(__file__).parents[1])
    return tuple(Path(folder).resolve() for folder in [*folders, dxm])


def is_installed(file: str | Path) -> bool:
    """Whether a file belongs to Python, to dxm or to an installed package."""
    path = Path(file).resolve()
    return any(path.is_relative_to(folder) for folder in _library_folders())


def is_users(module: str, file: str | Path, package: str) -> bool:
    """The code of ``package`` is the user's even where it is installed."""
    return module.partition(".")[0] == package or not is_installed(file)


def source_files(modules: Iterable[str], package: str) -> dict[str, Path]:
    """The files of these modules and of the user's other modules that they import, by name."""
    found: dict[str, Path] = {}
    waiting = list(modules)
    seen = set(waiting)
    while waiting:
        name = waiting.pop()
        file = _file_of(name)
        if file is None or not is_users(name, file, package):
            continue
        found[name] = file
        imported = set(_imports(name, file)) - seen
        seen |= imported
        waiting += imported
    return dict(sorted(found.items()))


def _file_of(module: str) -> Path | None:
    """Found without importing, so that the answer is the same before and after a late import."""
    parts = module.split(".")
    folders = None
    file = None
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        if name in sys.modules:
            file = getattr(sys.modules[name], "__file__", None)
            folders = getattr(sys.modules[name], "__path__", [])
        elif spec := PathFinder.find_spec(name.rpartition(".")[2], folders):
            file = spec.origin
            folders = spec.submodule_search_locations or []
        else:
            return None
    return Path(file) if file and Path(file).is_file() else None


def _imports(module: str, file: Path) -> Iterator[str]:
    """Every name that an import in the file could mean as a module."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # compiled, or half-way through an edit
        return
    parent = module if file.stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                origin = resolve_name("." * node.level + (node.module or ""), parent)
            except ImportError:
                continue
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
