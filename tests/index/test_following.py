"""The one command that indexes a folder, and later brings the index up to date.

Every picture is a synthetic square, and is known by its grey.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from archives import Grey, Level, album, everything_in, exported, hits, listing, photograph, picture
from faults import FAULTS, Killed, stopping
from helpers import command, command_json, refusal

import dxm
from dxm._encoders import images
from dxm._plugins.stored_encoder import StoredEncoder
from dxm._stages import extraction
from dxm._store import lease

pytestmark = pytest.mark.filterwarnings("ignore::dxm.DxmWarning")
COUNTS = ("added", "replaced", "moved", "gone", "removed")
FOUR = {f"photos/{name}.png": grey for name, grey in zip("abcd", (10, 20, 30, 40), strict=True)}


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, grey in FOUR.items():
        picture(name, grey)


def follow(source="photos", index="index", **options):
    """The counts that aren't 0."""
    Level.seen.clear()
    facts = dxm.index(None, source, index, encoders=Level, **options)
    return {name: facts[name] for name in COUNTS if facts[name]}


def greys(index="index"):
    return exported(index)["grey"].to_dict()


def move(old, new):
    Path(new).parent.mkdir(parents=True, exist_ok=True)
    Path(old).replace(new)


def test_the_command_says_what_it_did():
    words = ("index", "photos", "-o", "index", "--encoder", "archives:Level", "--workers", 0)
    assert command_json(*words)["added"] == 4
    picture("photos/e.png", 50)
    picture("photos/a.png", 60)
    move("photos/b.png", "photos/best/fair.png")
    os.remove("photos/c.png")
    Path("photos/film.mov").touch()
    lines = [" ".join(line.split()) for line in command(*words).stdout.splitlines()]
    assert {"added 1 rows", "replaced 1 rows", "moved 1 rows", "gone 1 rows"} < set(lines)
    assert f"left out {Path('photos/film.mov')}" in lines
    assert command_json(*words, "--sync")["removed"] == 1
    expected = {"a.png": 60, "best/fair.png": 20, "d.png": 40, "e.png": 50}
    assert greys() == {f"photos/{name}": grey for name, grey in expected.items()}
    assert not any(trace in everything_in("index")[0] for trace in ("b.png", "c.png"))
    [answer] = dxm.search("index", text="four", encoders=Level).results
    assert answer["hits"][0]["id"] == "photos/d.png"


def test_only_a_file_that_has_changed_is_read(monkeypatch):
    Path("photos/raw.nef").touch()
    follow()
    read = []
    real = images.read_bytes
    monkeypatch.setattr(images, "read_bytes", lambda file: read.append(str(file)) or real(file))
    with stopping() as writes, pytest.warns(dxm.DxmWarning, match="1 RAW files"):
        assert follow() == {}
    assert (read, writes) == ([], [])
    os.utime("photos/a.png", (5, 5))
    assert (follow(), Level.seen) == ({}, [])
    picture("photos/e.png", 50)
    assert follow() == {"added": 1}
    assert [Path(file).name for file in read] == ["a.png", "e.png", "e.png"]


@pytest.mark.parametrize("new", ["elsewhere/photos", "pictures"])
def test_a_moved_folder_is_not_encoded_again(new):
    follow()
    move("photos", new)
    picture(f"{new}/a.png", 90)
    os.remove(f"{new}/b.png")
    assert (follow(new), Level.seen) == ({"replaced": 1, "moved": 3, "gone": 1}, [90])
    assert follow(new, sync=True) == {"removed": 1}
    top = Path(new).name
    assert greys() == {f"{top}/a.png": 90, f"{top}/c.png": 30, f"{top}/d.png": 40}


def test_files_that_are_numbered_anew_keep_their_vectors():
    follow()
    for old, new in ("de", "cd", "bc", "ab"):
        move(f"photos/{old}.png", f"photos/{new}.png")
    picture("photos/a.png", 5)
    assert (follow(), Level.seen) == ({"added": 1, "moved": 4}, [5])
    assert [greys()[f"photos/{name}.png"] for name in "abcde"] == [5, 10, 20, 30, 40]


def test_a_renamed_link_is_followed():
    picture("annex/1.png", 50)
    Path("photos/link.png").symlink_to("../annex/1.png")
    Path("photos/same.png").symlink_to("a.png")
    follow()
    move("photos/link.png", "photos/fair.png")
    assert follow() == {"moved": 1}
    assert greys() == FOUR | {"photos/fair.png": 50, "photos/same.png": 10}


def test_sync_keeps_a_picture_that_was_renamed_in_an_archive():
    follow(shutil.make_archive("all", "zip", "photos"))
    move("photos/a.png", "photos/fair.png")
    follow(shutil.make_archive("all", "zip", "photos"), sync=True)
    assert (greys()["all.zip/fair.png"], len(greys()), Level.seen) == (10, 4, [])


def test_another_splits_files_are_not_gone():
    for split, grey in (("train", 50), ("test", 60)):
        picture(f"set/{split}/a.png", grey)
    assert (follow("set"), follow("set", split="test")) == ({"added": 2}, {})


def test_a_copy_has_a_row_but_is_shown_once():
    follow()
    shutil.copy("photos/a.png", "photos/copy.png")
    assert (follow(), Level.seen) == ({"added": 1}, [])
    assert len(hits("index", "image")) == 4
    os.remove("photos/a.png")
    assert follow(sync=True) == {"removed": 1}
    assert "photos/copy.png" in {hit["id"] for hit in hits("index", "image")}


def test_a_copied_folder_takes_the_rows_once_the_original_has_gone():
    follow()
    shutil.copytree("photos", "backup")
    assert (follow("backup"), greys()) == ({}, FOUR)
    picture("backup/a.png", 90)
    assert follow("backup") == {"added": 1}
    shutil.rmtree("photos")
    assert follow("backup", sync=True) == {"moved": 3}
    assert sorted(greys()) == [*(f"backup/{name}.png" for name in "abcd"), "photos/a.png"]


def test_a_file_takes_the_label_of_the_folder_that_it_is_moved_to():
    for name, folder in zip("abcd", ("cats", "cats", "dogs", "dogs"), strict=True):
        move(f"photos/{name}.png", f"photos/{folder}/{name}.png")
    follow()
    for name in "ab":
        move(f"photos/cats/{name}.png", f"photos/dogs/{name}.png")
        assert (follow()["moved"], Level.seen) == (1, [])
        assert exported("index")["labels"][f"photos/dogs/{name}.png"].tolist() == ["dogs"]


def test_captions_and_tags_follow_their_picture():
    photograph("photos/e.png", 50, "2020:03:05 10:00:00", keywords=["sea"])
    Path("photos/a.txt").write_text("a dark patch\na dark tile")
    follow()
    dxm.index(
        "index",
        listing("years.csv", [["photos/e.png", 1990]], ("image", "year")),
        "index",
        append=True,
        replace=True,
        encoders=Level,
    )
    for suffix in ("png", "txt"):
        move(f"photos/a.{suffix}", f"photos/z.{suffix}")
    assert (follow(), Level.seen) == ({"moved": 2}, [])
    assert {hit["id"] for hit in hits("index")} == {"photos/z.png", "photos/z.png#2"}
    assert len(hits("index", "image")) == 5
    photograph("photos/e.png", 50, "2021:03:05 10:00:00")
    assert follow() == {"replaced": 1}
    [hit] = hits("index", "image", where="year=1990")
    assert hit["metadata"] == {"taken": "2021-03-05 10:00:00", "year": 1990}


def test_a_table_is_followed_too():
    rows = [[name, f"grey {grey}"] for name, grey in FOUR.items()]
    assert follow(listing("pairs.csv", rows, ("image", "text"))) == {"added": 4}
    rows[0][1] = "almost black"
    os.remove("photos/b.png")
    assert follow(listing("pairs.csv", rows[:3], ("image", "text"))) == {"replaced": 1, "gone": 2}
    assert follow("pairs.csv", sync=True) == {"removed": 2}
    assert follow("pairs.csv", sync=True) == {}
    assert greys() == {"photos/a.png": 10, "photos/c.png": 30}


def test_sync_removes_nothing_of_a_source_that_is_empty_or_not_mounted():
    follow()
    words = ("index", "photos", "-o", "index", "--encoder", "archives:Level", "--sync")
    move("photos", "away")
    assert "that it is mounted" in refusal(*words)
    os.mkdir("photos")
    assert "nor a folder of images" in refusal(*words)
    picture("photos/stray.png", 99)
    assert "None of the 4 items" in refusal(*words, "--workers", 0)
    assert greys() == FOUR


def test_sync_spares_an_empty_subfolder_until_that_is_deleted():
    for grey, name in enumerate(["disk/a", "disk/2020/b", "disk/2021/c", "single/d"], 50):
        picture(f"photos/{name}.png", grey)
    follow()
    shutil.rmtree("photos/disk")
    os.mkdir("photos/disk")
    os.remove("photos/single/d.png")
    with pytest.warns(dxm.DxmWarning, match="disk is empty, as if a disk were not mounted"):
        assert follow(sync=True) == {"gone": 3, "removed": 1}
    os.rmdir("photos/disk")
    assert (follow(sync=True), greys()) == ({"removed": 3}, FOUR)


def test_sync_spares_other_sources_bad_files_and_a_linked_disk():
    picture("card/IMG.png", 50)
    picture("disk/far.png", 60)
    picture("photos/inner/e.png", 70)
    Path("photos/link").symlink_to(Path("disk").absolute(), target_is_directory=True)
    assert (follow(), follow("card")) == ({"added": 6}, {"added": 1})
    assert follow("photos/inner", sync=True).keys() <= {"replaced"}
    for folder in ("card", "disk"):
        shutil.rmtree(folder)
    Path("photos/a.png").write_bytes(b"half a copy")
    assert follow(sync=True, skip_bad=True).keys() <= {"replaced"}
    assert len(greys()) == 7


def test_sync_spares_a_card_of_which_most_pictures_were_copied():
    for grey in (50, 60, 70):
        picture(f"card/{grey}.png", grey)
    assert (follow(), follow("card")) == ({"added": 4}, {"added": 3})
    for grey in (50, 60):
        shutil.copy(f"card/{grey}.png", "photos")
    move("card", "unmounted")
    assert follow(sync=True) == {"moved": 2}


def test_the_next_card_in_a_reader_replaces_nothing():
    follow()
    for name, grey in FOUR.items():
        picture(name, grey + 100)
    with pytest.raises(dxm.InputError, match=r"another card.*--append alone"):
        follow(sync=True)
    assert follow(append=True) == {"added": 4}
    assert follow(sync=True) == {}
    assert len(greys()) == 8


def test_a_removed_row_comes_back_from_an_unchanged_folder():
    follow()
    dxm.remove("index", ids="photos/a.png")
    assert follow() == {"added": 1}


def test_a_learned_model_follows_too_and_a_plain_append_only_warns():
    album(Path("album"))
    dxm.index("model", "photos", "index", encoders=Grey)
    before = {hit["id"]: hit["score"] for hit in hits("index", "image")}
    move("photos/a.png", "photos/fair.png")
    os.remove("photos/b.png")
    with pytest.warns(dxm.DxmWarning, match=r"2 rows.*--replace gives 1.*--sync removes 1"):
        dxm.index("index", "photos", "index", append=True, encoders=Grey)
    assert dxm.index(None, "photos", "index", sync=True, encoders=Grey)["moved"] == 1
    before["photos/fair.png"] = before.pop("photos/a.png")
    del before["photos/b.png"]
    assert {hit["id"]: hit["score"] for hit in hits("index", "image")} == pytest.approx(before)


def test_the_encoder_is_siglip_and_is_stored_once():
    """A tiny model with random weights stands in for it."""
    pytest.importorskip("transformers")
    import tiny_models as tiny

    tiny.save("siglip", *tiny.two_towers("Siglip"), tiny.tokenizer())
    dxm.index(None, "photos", "index")
    dxm.fit(dxm.extract("photos", "data", encoder="siglip"), "model", "cosine")
    dxm.index("model", "data", "by-hand")
    ours, theirs = (dxm.search(one, text="a red bus").results for one in ("index", "by-hand"))
    scores = [{hit["id"]: hit["score"] for hit in one[0]["hits"]} for one in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert len(list(Path("index").rglob("*safetensors*"))) == 2  # a tower each
    assert dxm.index(None, "photos", "by-hand", encoders="siglip")["replaced"] == 0
    assert "encodes with" in refusal("index", "photos", "-o", "index", "--precision", "int8")


def test_a_stopped_commands_work_is_kept_though_the_folder_has_changed(monkeypatch):
    def stop_at_the_third(encoder, items):
        if str(items[0]).endswith("c.png"):
            raise KeyboardInterrupt
        return encode(encoder, items)

    encode = StoredEncoder.encode
    monkeypatch.setitem(extraction.BLOCK_ROWS, "image", 2)
    monkeypatch.setattr(StoredEncoder, "encode", stop_at_the_third)
    with pytest.raises(KeyboardInterrupt):
        follow()
    monkeypatch.setattr(StoredEncoder, "encode", encode)
    picture("photos/0.png", 5)
    follow()
    assert Level.seen == [5, 30, 40]
    assert greys() == FOUR | {"photos/0.png": 5}


@pytest.mark.parametrize("is_first", [True, False])
def test_a_stop_at_any_write_leaves_the_old_index_or_the_new(is_first, monkeypatch):
    """DXM_EVERY_WRITE=1 tries each write, and not ten that are evenly spread."""

    def held(index):
        with suppress(dxm.InputError):
            return greys(index)

    def start(index):
        if not is_first:
            shutil.copytree("old", index)
        return index

    monkeypatch.setattr(lease, "SILENCE_SECONDS", 0)  # a "killed" writer's process lives on
    if not is_first:
        follow(index="old")
        move("photos/a.png", "photos/fair.png")
        picture("photos/b.png", 90)
        os.remove("photos/c.png")
        picture("photos/e.png", 50)
    with stopping() as writes:
        follow(index=start("clean"), sync=True)
    old, new = held("old"), held("clean")
    step = 1 if "DXM_EVERY_WRITE" in os.environ else len(writes) // 10
    for number in reversed(range(len(writes))[::-step]):
        index = start(f"index-{number}")
        fault = "kill" if step == 1 else FAULTS[number // step % len(FAULTS)]
        with stopping(number, fault), suppress(Killed, KeyboardInterrupt, dxm.JobError):
            follow(index=index, sync=True)
        assert held(index) in (old, new), writes[number]
        follow(index=index, sync=True)
        assert held(index) == new, writes[number]
        assert is_first or "c.png" not in everything_in(index)[0], writes[number]
