"""Record what a release promises: its interface, and one tiny synthetic store of each kind.

    python tests/released/record.py [--stores]

It adds to interface.txt and never removes a line. With --stores, at a release, it writes stores
for a format version that has none yet. Those of earlier releases stay as they were written.
"""

import inspect
import json
import re
import sys
import tarfile
import tempfile
import warnings
from contextlib import chdir
from dataclasses import fields, is_dataclass
from functools import cache
from pathlib import Path

import click

import dxm
from dxm._cli.main import cli
from dxm._store.dataset import Split
from dxm._store.documents import FORMAT_VERSION, digest

HERE = Path(__file__).resolve().parent
INTERFACE = HERE / "interface.txt"


def parameters(name, function):
    """A positional parameter's place is promised too, and so is a default's existence."""
    own = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(own):
        position = "" if p.kind is p.KEYWORD_ONLY else f"{place}: "
        yield f"{name}({position}{p.name}{'=' * (p.default is not p.empty)})"


def members(name, cls):
    if is_dataclass(cls):
        yield from (f"{name}.{field.name}" for field in fields(cls) if field.name[0] != "_")
    for key, member in inspect.getmembers(cls):
        owner = next((base for base in cls.__mro__ if key in vars(base)), object)
        is_generated = key.endswith("_request")  # by scikit-learn, for its metadata routing
        if key[0] != "_" and owner.__module__.startswith("dxm.") and not is_generated:
            yield f"{name}.{key}"
            if callable(member):
                yield from parameters(f"{name}.{key}", member)


def interface():
    things = {f"dxm.{name}": getattr(dxm, name) for name in dxm.__all__}
    things |= {f"dxm.metrics.{name}": getattr(dxm.metrics, name) for name in dxm.metrics.__all__}
    things |= {f"dxm.testing.{name}": getattr(dxm.testing, name) for name in dxm.testing.__all__}
    estimators = [getattr(dxm, method["class"]) for method in dxm.methods().values()]
    lines = {*things, *members("split", Split), *(f"--method {name}" for name in dxm.methods())}
    for name, thing in things.items():
        if inspect.isfunction(thing) or thing in (dxm.Cluster, *estimators):
            lines.update(parameters(name, thing))
        if inspect.isclass(thing):
            # What all estimators share is listed once, under SRSM.
            shared = set(members(name, dxm.CCA)) if thing in estimators[1:] else set()
            lines.update(set(members(name, thing)) - shared)
    for name, command in cli.commands.items():
        for place, option in enumerate(command.params):
            is_argument = isinstance(option, click.Argument)
            words = [f"argument {place}"] if is_argument else option.opts + option.secondary_opts
            lines.update(f"dxm {name} {word}" for word in words)
    return set(filter(is_in_the_manual, lines))


def is_in_the_manual(line):
    """An attribute counts if the manual writes it as code. Everything else is in the reference."""
    attribute = re.fullmatch(r"(?:dxm\.[A-Z]\w+|split)\.(\w+)(\(.*\))?", line)
    return attribute is None or attribute[1] in words_of_the_manual()


@cache
def words_of_the_manual():
    pages = [HERE.parents[1] / "README.md", *HERE.parents[1].glob("docs/*.md")]
    text = "\n".join(page.read_text(encoding="utf-8") for page in pages)
    code = re.findall(r"```.*?```|`+[^`]+`+", text, re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def record_stores(name):
    """The folder's path is taken out of the manifests, and its owner out of the archive."""
    import stores  # beside this script

    with tempfile.TemporaryDirectory() as temporary:
        folder, inputs = Path(temporary, "stores").resolve(), Path(temporary, "inputs").resolve()
        folder.mkdir()
        inputs.mkdir()
        with chdir(folder):
            stores.write(inputs)
            for manifest in folder.rglob("zarr.json"):
                take_out_path(manifest, folder.parent)
            seen = stores.observe(FORMAT_VERSION)
        with tarfile.open(HERE / f"{name}.tar.xz", "w:xz") as archive:
            archive.add(folder, ".", filter=without_owner)
    (HERE / f"{name}.json").write_text(json.dumps(seen, indent=1) + "\n")


def take_out_path(manifest, path):
    text = manifest.read_text()
    if str(path) in text:
        document = json.loads(text.replace(str(path), "/recorded"))
        attributes = document["attributes"]
        attributes["checksum"] = digest(attributes["dxm"])
        manifest.write_text(json.dumps(document))


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


def main():
    warnings.simplefilter("ignore", dxm.DxmWarning)
    promised = set(INTERFACE.read_text().splitlines()) if INTERFACE.exists() else set()
    INTERFACE.write_text("".join(f"{line}\n" for line in sorted(promised | interface())))
    name = f"format-{FORMAT_VERSION}"
    if "--stores" in sys.argv and not (HERE / f"{name}.tar.xz").exists():
        record_stores(name)


if __name__ == "__main__":
    main()
