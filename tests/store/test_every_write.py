"""Each writing command, stopped at each kind of its writes in turn.

A seed chooses the fault for each stop. DXM_FAULT_SEED=0, 1 and 2 together try every fault at every
write, and also fresh outputs on S3. A new command joins with an entry in COMMANDS.
"""

import hashlib
import os
import random
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from faults import FAULTS, Killed, stopping
from helpers import toy

import dxm
from dxm._metrics import significance
from dxm._report import figures
from dxm._report.study import figures as study_figures
from dxm._store import lease
from dxm._store.files import Files
from dxm._store.store import read_store
from dxm._store.trees import arrays_in

SEED = int(os.environ.get("DXM_FAULT_SEED", 0))
#: Patterns for the writes that take one way through the code. The first that matches counts.
KINDS = (
    *(rf"{action} \.lease" for action in ("create", "write", "delete")),
    *("write zarr.json", r"write \.next", "write .*handover", "write edition-", "write"),
    *("delete .*handover", "delete edition-.*/", "delete edition-", "delete"),
)


@dataclass
class Command:
    #: Takes one set of inputs, the output and ``overwrite``.
    call: Callable
    #: For a command that changes a store in place: what makes that store, from the other inputs.
    after: Callable | None = None
    on_s3: bool = False


def index(given, out, **more):
    return dxm.index(given.model, given.data, out, split="test", **more)


def tune(given, out, **more):
    return dxm.tune(given.data, out, "cca", grid={"ridge": [1.0]}, folds=2, **more)


def given_scores(given, out, **more):
    ends = {"source": "image", "target": "text"}
    return dxm.evaluate(given.data, scores=np.eye(3), output=out, **ends, **more)


COMMANDS = {
    "import": Command(lambda given, out, **more: dxm.import_dataset(given.npz, out, **more)),
    "extract": Command(
        lambda given, out, **more: dxm.extract(given.table, out, text_encoder="bow", **more)
    ),
    "fit": Command(lambda given, out, **more: dxm.fit(given.data, out, "cca", **more)),
    "run": Command(lambda given, out, **more: dxm.run(given.data, out, "cca", **more), on_s3=True),
    "index": Command(index, on_s3=True),
    "append": Command(
        lambda given, out: dxm.index(out, given.data, out, split="test", append=True), after=index
    ),
    "merge": Command(
        lambda given, out: dxm.index(out, given.data, out, split="test", append=True),
        after=lambda given, out: dxm.index(given.model, given.data, out),
    ),
    "replace": Command(
        lambda given, out: dxm.index(out, given.data, out, split="test", append=True, replace=True),
        after=index,
    ),
    "remove": Command(lambda given, out: dxm.remove(out, where="id=4"), after=index),
    "tune": Command(tune),
    "compare": Command(lambda given, out, **more: dxm.compare([given.run], out, **more)),
    "scores": Command(given_scores),
    "benchmark": Command(lambda given, out, **more: dxm.benchmark(given.data, out, "cca", **more)),
}


def cases():
    for name, command in COMMANDS.items():
        for start in ["in_place"] if command.after else ["fresh", "overwrite"]:
            yield name, start, "disk"
            if command.on_s3 and (start != "fresh" or "DXM_FAULT_SEED" in os.environ):
                yield name, start, "s3"


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    inputs = []
    with pytest.MonkeyPatch.context() as patch:
        # Building figures would take most of the time, and they have tests of their own.
        patch.setattr(figures, "figures", one_figure)
        patch.setattr(study_figures, "figures", one_study_figure)
        patch.setattr(significance, "RESAMPLES", 10)
        patch.setattr(lease, "SILENCE_SECONDS", 0)  # a "killed" writer's process lives on
        for seed in (0, 1):
            folder = tmp_path_factory.mktemp("given")
            names = ("npz", "table", "data", "model", "run")
            paths = ("toy.npz", "texts.csv", "data", "model", "run")
            one = SimpleNamespace(**{n: folder / p for n, p in zip(names, paths, strict=True)})
            features, _ = toy(12, seed, widths=(3, 2))
            np.savez(one.npz, **features, labels=np.arange(12) % 2)
            one.table.write_text(f"text,split\nred bus,train\nblue {('car', 'boat')[seed]},train\n")
            dxm.import_dataset(one.npz, one.data)
            dxm.fit(one.data, one.model, "cca")
            dxm.run(one.data, one.run, "cca")
            inputs.append(one)
        yield inputs


def one_figure(runs, details):
    """Named after the scores, so that an old one would be left over."""
    scores = str([run.scores for run in runs.values()]).encode()
    return [figures.Plot(checksum(scores), "Scores", scores, {"svg": scores, "png": scores})]


def one_study_figure(result, details):
    scores = str(result.methods).encode()
    return [figures.Plot("means", "Means", scores, {"svg": scores, "pdf": scores})]


def checksum(content):
    return hashlib.sha256(content).hexdigest()[:12]


def stops(writes, storage):
    """Of a run of writes that take the same way through the code, only the last is tried.

    A bucket changes how a write is made and not their order, so there each kind is tried once.
    """
    if "DXM_FAULT_SEED" in os.environ:
        return range(len(writes))
    kinds = [next(filter(lambda kind: re.search(kind, write), KINDS)) for write in writes]
    if storage == "s3":
        return sorted({0, *{kind: number for number, kind in enumerate(kinds)}.values()})
    ends = [number for number, (one, after) in enumerate(pairwise(kinds)) if one != after]
    return sorted({0, *ends, len(kinds) - 1})


def content(files):
    """All that a finished store holds, checked as it is read. None if there is no such store."""
    store = read_store(files)
    if store is None or not store.complete:
        return None
    manifest = store.manifest.model_copy(update={"pending": None})
    arrays = [repr(array.read().tolist()) for array in arrays_in(manifest)]
    return manifest.identity.model_dump(), getattr(manifest, "scores", None), arrays, manifest.files


def side_files(files, held):
    """Times vary, so costs need only be there, and of the report only the figure is compared."""
    found = {name: files.read(name) for name in (held[-1] if held else [])}
    found |= {name: bool(text) for name, text in found.items() if name.startswith("costs.")}
    if found.get("report.html"):
        found["report.html"] = found["report.html"].partition(b"base64,")[2].partition(b'"')[0]
    return found


def state(files):
    """With every file's name, whichever edition or writer it belongs to, so that litter shows."""
    held = content(files)
    names = [re.sub(r"-[0-9a-f]{12}(?=[./])", "", key) for key in files.keys("")]
    return SimpleNamespace(content=held, side_files=side_files(files, held), names=sorted(names))


@pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
@pytest.mark.parametrize(("name", "start", "storage"), list(cases()))
def test_a_stop_at_any_write(name, start, storage, given, tmp_path, request):
    command = COMMANDS[name]
    root = request.getfixturevalue("s3") if storage == "s3" else tmp_path
    options = {"overwrite": True} if start == "overwrite" else {}
    earlier, inputs = given

    def prepared(folder):
        files = Files.at(f"{root}/{folder}")
        if command.after and storage == "disk":
            shutil.copytree(tmp_path / "before", files.url)
        elif start != "fresh":
            (command.after or command.call)(earlier, files.url)
        return files

    if command.after:
        command.after(earlier, tmp_path / "before")
    out = prepared("clean")
    old = state(out)
    with stopping() as writes:
        command.call(inputs, out.url, **options)
    new = state(out)
    assert new.content != old.content

    was_kept = []
    draw = random.Random(f"{name} {start} {storage}")
    for number in stops(writes, storage):
        fault = FAULTS[(draw.randrange(len(FAULTS)) + SEED) % len(FAULTS)]
        where = f"{fault} at write {number}: {writes[number]}"
        if start == "overwrite":  # each result is the next old store, which spares making one
            old, new, earlier, inputs = new, old, inputs, earlier
        else:
            out = prepared(number)
        with stopping(number, fault) as tried, suppress(Killed, KeyboardInterrupt, dxm.JobError):
            command.call(inputs, out.url, **options)
        assert len(tried) > number, where
        left = content(out)
        assert left in (old.content, new.content), where
        was_kept.append(left == old.content)
        if was_kept[-1]:
            assert side_files(out, left) == old.side_files, where
        command.call(inputs, out.url, **options)
        assert state(out) == new, where
    assert was_kept[0]
    assert not was_kept[-1]
