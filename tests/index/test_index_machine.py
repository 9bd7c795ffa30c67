"""An index against a plain dictionary, under any sequence of changes, kills and pauses.

Two folders of synthetic pictures and two tables of features all use the same few names.
"""

import gc
import itertools
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace

import obstore
import pandas as pd
import pytest
from archives import Grey, Level, exported, feature_table, listing, picture
from faults import Killed, stopping
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import dxm
from dxm._encoders.images import open_image
from dxm._store import lease

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")

SOURCES = ("card-1", "card-2", "table-1", "table-2")
NAMES = ("1.png", "2.png", "3.png")
PLACES = ("edition-", "zarr.json")
#: DXM_MACHINE_EXAMPLES=100 searches further, and pauses a writer at each of its changes.
EXAMPLES = int(os.environ.get("DXM_MACHINE_EXAMPLES", 3))


class Number(dxm.Encoder):
    modality = "text"

    def transform(self, items):
        return [[int(text) / 10, 1] for text in items]


@dataclass(frozen=True)
class Item:
    image: int
    text: int
    year: int


@dataclass(frozen=True)
class Step:
    action: str
    source: str
    names: tuple
    #: What a correction changes.
    field: str
    lists_all: bool


steps = st.builds(
    Step,
    action=st.sampled_from(["append", "append", "correct", "correct", "remove"]),
    source=st.sampled_from(SOURCES),
    names=st.lists(st.sampled_from(NAMES), min_size=1, unique=True).map(tuple),
    field=st.sampled_from(["image", "text", "year"]),
    lists_all=st.booleans(),
)


@contextmanager
def pausing(at, meanwhile):
    """Call ``meanwhile`` just before the block's change number ``at`` reaches the storage.

    By then the writer has made all of its checks. Yields each change's function and paths.
    """
    gc.collect()  # or an old reader may delete its edition in the block, under any lock
    changes = []
    standing_still = threading.Lock()
    is_watched = ContextVar("is_watched", default=False)  # which at_once's threads inherit
    is_watched.set(True)

    def guarded(real):
        def call(*args, **options):
            if is_watched.get():
                with standing_still:
                    changes.append((real.__name__, str(args[:2])))
                    if len(changes) - 1 == at:
                        other = threading.Thread(target=meanwhile)
                        other.start()
                        other.join()
            return real(*args, **options)

        return call

    calls = [
        (os, "replace"),
        (os, "rename"),
        (shutil, "rmtree"),
        (obstore, "put"),
        (obstore, "delete"),
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease, "SILENCE_SECONDS", 0)  # the paused writer's process lives on
        patch.setattr(lease, "BEAT_SECONDS", 600)
        for module, name in calls:
            patch.setattr(module, name, guarded(getattr(module, name)))
        yield changes


class Keeper:
    """Makes the files for a step, and knows what the index should then hold."""

    def __init__(self, model, folder, index):
        self.folder, self.index = folder, index
        self.fresh = itertools.count(1)
        self.items = {}
        self.write("card-0", {"0.png": self.new_item()})
        dxm.index(model, folder / "card-0" / "pairs.csv", index, encoders=[Grey, Number])
        self.items = {("card-0", "0.png"): Item(1, 2, 3)}

    def new_item(self):
        return Item(next(self.fresh), next(self.fresh), next(self.fresh))

    def write(self, source, items):
        place = self.folder / source
        if source.startswith("card"):
            for name, item in items.items():
                picture(place / name, item.image)
            rows = [
                [name, item.text, item.year, f"{source} {name}"] for name, item in items.items()
            ]
            return listing(place / "pairs.csv", rows, ("image", "text", "year", "tag"))
        rows = [
            {"id": name, "image": [item.image / 10, 1], "text": [item.text / 10, 1]}
            | {"year": item.year, "tag": f"{source} {name}"}
            for name, item in items.items()
        ]
        return feature_table(place, rows, overwrite=True)

    def plan(self, step):
        """A command, and the items that it changes. A removed one is None."""
        held = {name: item for (source, name), item in self.items.items() if source == step.source}
        named = [name for name in step.names if name in held]
        if step.action == "remove" and named:
            ids = [self.stored().loc[f"{step.source} {name}", "id"] for name in named]
            changed = dict.fromkeys(named)
            command = lambda: dxm.remove(self.index, ids=ids)  # noqa: E731
        else:
            corrects = step.action == "correct" and bool(held)
            changed = {name: self.new_item() for name in step.names if name not in held}
            for name in named:
                edit = {step.field: next(self.fresh)} if corrects else {}
                changed[name] = replace(held[name], **edit)
            source = self.write(step.source, (held if step.lists_all else {}) | changed)
            options = {"append": True, "replace": corrects, "encoders": [Grey, Number]}
            command = lambda: dxm.index(self.index, source, self.index, **options)  # noqa: E731
        return command, {(step.source, name): item for name, item in changed.items()}

    def after(self, *changes):
        items = self.items.copy()
        for change in changes:
            items |= change
        return {key: item for key, item in items.items() if item}

    def stored(self):
        dxm.export(self.index, self.folder / "export.parquet")
        return pd.read_parquet(self.folder / "export.parquet").set_index("tag")

    def observed(self):
        table = self.stored()
        assert table.index.is_unique
        assert table["id"].is_unique
        items = {}
        for tag, row in table.iterrows():
            source, name = tag.split()
            assert row["id"].endswith(name)
            image, text = (round(10 * row[m][0] / row[m][1]) for m in ("image", "text"))
            items[source, name] = Item(image, text, row["year"])
        return items

    def settle(self, *allowed):
        self.items = self.observed()
        assert self.items in allowed

    def pause(self, first, second, at):
        """Returns the changes that the paused writer tried."""
        (paused, its_change), (other, others_change) = self.plan(first), self.plan(second)
        done = []
        finished = False
        with pausing(at, lambda: done.append(other())) as changes, suppress(dxm.JobError):
            paused()
            finished = True
        if len(changes) <= at:
            done.append(other())
        assert done, "the writer that took over failed"
        both = self.after(its_change, others_change)
        self.settle(*([both] if finished else [both, self.after(others_change)]))
        dxm.info(self.index, verify=True)
        return changes


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("machine")
    picture(folder / "0.png", 0)
    table = listing(folder / "pairs.csv", [["0.png", 1, "train"]], ("image", "text", "split"))
    data = dxm.extract(table, folder / "data", image_encoder=Grey, text_encoder=Number)
    dxm.fit(data, folder / "model", "cosine")
    return folder / "model"


def test_an_index_equals_a_dictionary_that_is_changed_alike(model, tmp_path_factory):
    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            folder = tmp_path_factory.mktemp("sources")
            self.keeper = Keeper(model, folder, folder / "index")

        @rule(step=steps)
        def change(self, step):
            command, change = self.keeper.plan(step)
            command()
            self.keeper.settle(self.keeper.after(change))

        @rule(step=steps, at=st.integers(0, 150), resumes=st.booleans())
        def kill(self, step, at, resumes):
            command, change = self.keeper.plan(step)
            before, after = self.keeper.after(), self.keeper.after(change)
            with stopping(at, "kill"), suppress(Killed):
                command()
            self.keeper.settle(before, after)
            if resumes and (self.keeper.items == before or None not in change.values()):
                command()
                self.keeper.settle(after)

        @rule(first=steps, second=steps, at=st.integers(0, 150))
        def pause(self, first, second, at):
            if first.source != second.source:
                self.keeper.pause(first, second, at)

        @invariant()
        def every_chunk_is_sound(self):
            assert dxm.info(self.keeper.index, verify=True)["samples"] == len(self.keeper.items)

    run(Machine)


def test_an_index_follows_a_folder_whose_files_are_renamed_and_moved(tmp_path_factory):
    paths = st.sampled_from([f"{folder}{name}" for folder in ("", "x/", "y/") for name in NAMES])
    actions = ["write", "delete", "copy", "rename", "rename", "swap", "move folder", "move all"]
    edits = st.lists(st.tuples(st.sampled_from(actions), paths, paths), max_size=4)

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.place = tmp_path_factory.mktemp("followed")
            self.top, self.index = self.place / "photos", self.place / "index"
            self.fresh = itertools.count(1)
            # Some always stay, or the folder might pass for another disk or card.
            for name in (*(f"stays-{number}.png" for number in range(20)), *NAMES, "x/1.png"):
                picture(self.top / name, next(self.fresh))
            dxm.index(None, self.top, self.index, encoders=Level)

        def edit(self, action, one, other):
            one, other = self.top / one, self.top / other
            other.parent.mkdir(exist_ok=True)
            if action == "write" or not one.exists():
                picture(one, next(self.fresh))
            elif action == "delete":
                one.unlink()
            elif action == "move all":
                self.top = self.top.rename(self.place / f"photos-{next(self.fresh)}")
            elif action == "move folder" and one.parent != self.top:
                one.parent.rename(self.top / f"folder-{next(self.fresh)}")
            elif action == "rename":
                one.replace(other)
            elif action == "swap" and other.exists():
                content = one.read_bytes()
                other.replace(one)
                other.write_bytes(content)
            else:
                other.write_bytes(one.read_bytes())

        @rule(edits=edits, sync=st.booleans(), killed_at=st.none() | st.integers(0, 150))
        def follow(self, edits, sync, killed_at):
            for edit in edits:
                self.edit(*edit)
            for folder in self.top.glob("*/"):
                with suppress(OSError):  # an empty one would be taken for a disk that isn't mounted
                    folder.rmdir()
            before = exported(self.index)["grey"].to_dict()
            Level.seen.clear()
            with stopping(killed_at, "kill"), suppress(Killed):
                dxm.index(None, self.top, self.index, sync=sync, encoders=Level)
            left = exported(self.index)["grey"].to_dict()
            facts = dxm.index(None, self.top, self.index, sync=sync, encoders=Level)
            after = exported(self.index)["grey"].to_dict()
            assert left in (before, after)
            assert not set(Level.seen) & set(before.values())
            files = {
                path.relative_to(self.place).as_posix(): open_image(str(path)).getpixel((0, 0))[0]
                for path in self.top.rglob("*.png")
            }
            assert files.items() <= after.items()
            assert len(after) - len(files) == facts["gone"]
            assert not sync or after == files
            dxm.info(self.index, verify=True)

    run(Machine)


def run(machine):
    chosen = settings(
        max_examples=EXAMPLES,
        stateful_step_count=15,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lease, "SILENCE_SECONDS", 0)  # a "killed" writer's process lives on
        run_state_machine_as_test(machine, settings=chosen)


@pytest.mark.parametrize("storage", ["disk", "s3"])
def test_a_writer_that_pauses_at_any_write_spoils_nothing(storage, model, tmp_path, request):
    """The other writer adds rows of the same names, and merges the segments that were there."""
    root = request.getfixturevalue("s3") if storage == "s3" else tmp_path
    keeper = Keeper(model, tmp_path, f"{root}/index")
    first, second = (Step("correct", one, NAMES[:1], "text", True) for one in SOURCES[2:])
    keeper.pause(first, second, at=999)
    changes = keeper.pause(first, second, at=999)
    # The same few calls take the lease, and write or delete the manifest and all of the arrays.
    kinds = [(name, next(filter(paths.__contains__, PLACES), "")) for name, paths in changes]
    last = {kind: at for at, kind in enumerate(kinds)}
    first_and_last = sorted({*map(kinds.index, last), *last.values()})
    for at in range(len(kinds)) if "DXM_MACHINE_EXAMPLES" in os.environ else first_and_last:
        keeper.pause(first, second, at)
