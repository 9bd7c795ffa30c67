"""What Windows, macOS and Linux each do in their own way. .ci/windows runs this file too."""

import io
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import threading
import warnings

import numpy as np
import pytest
from helpers import command, toy

import dxm
from dxm._data import settings
from dxm._io.addresses import split_address
from dxm._store import disk, lease
from dxm._store.files import Files
from dxm._store.store import scratch


@pytest.fixture
def index(toy_store, tmp_path):
    dxm.fit(toy_store, tmp_path / "model", "cca")
    dxm.index(tmp_path / "model", toy_store, tmp_path / "index", split="test")
    return tmp_path / "index"


def best(index):
    return index.search(source="image", rows=0, top=1).results[0]["hits"][0]["id"]


@pytest.mark.parametrize("change", ["write", "delete"])
def test_a_writer_outwaits_a_reader(tmp_path, change):
    files = Files.at(tmp_path)
    files.write("a/zarr.json", b"old")
    threading.Timer(0.1, (tmp_path / "a" / "zarr.json").open("rb").close).start()
    with lease.Lease(files) as held:
        if change == "write":
            held.files.write("a/zarr.json", b"new")
        else:
            held.files.delete("a")
    assert files.read("a/zarr.json") == (b"new" if change == "write" else None)
    assert files.read("a") is None


def test_a_file_that_stays_open_is_replaced_or_named(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "PATIENCE_SECONDS", 0.05)
    files = Files.at(tmp_path)
    files.write("table.csv", b"old")
    with (tmp_path / "table.csv").open("rb"):
        if sys.platform == "win32":
            with pytest.raises(dxm.JobError, match=r"table\.csv.*no other program has it open"):
                files.write("table.csv", b"new")
        else:
            files.write("table.csv", b"new")
    assert os.listdir(tmp_path) == ["table.csv"]


def test_an_open_index_stops_no_writer_and_leaves_nothing_behind(index, toy_store, tmp_path):
    with dxm.open_index(index) as opened:
        first = best(opened)
        with warnings.catch_warnings(record=True, action="always") as caught:
            dxm.remove(index, ids=[first])
        assert len(caught) == (sys.platform == "win32")  # which keeps the mapped vectors
        assert best(opened) != first
        for _ in range(2):
            dxm.index(tmp_path / "model", toy_store, index, split="test", overwrite=True)
            assert best(opened) == first
    dxm.remove(index, ids=[first])
    [edition] = index.glob("edition-*")
    assert len(list(edition.glob("*.vectors"))) == 2
    assert not (index / lease.FOLDER).exists()


def test_an_array_that_was_mapped_goes_with_the_next_change(index):
    with dxm.open_index(index) as opened, warnings.catch_warnings(action="ignore"):
        first = best(opened)
        old = set(index.glob("edition-*/*.vectors"))
        dxm.remove(index, ids=[first])
        second = best(opened)
    dxm.remove(index, ids=[second])
    assert old
    assert not any(path.exists() for path in old)


def test_a_live_writer_whose_id_means_nothing_here_keeps_its_lease(tmp_path, monkeypatch):
    """As in WSL or a container, which have their host's name."""
    monkeypatch.setattr(lease, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(lease.psutil, "pid_exists", lambda pid: False)
    files = Files.at(tmp_path)
    other_table = lease._process_table() + "1"
    assert other_table.startswith(socket.gethostname())
    with monkeypatch.context() as patch:
        signatures = (json.dumps({"host": other_table, "pid": 1, "time": n}) for n in range(10**9))
        patch.setattr(lease.Lease, "_signature", lambda self: next(signatures).encode())
        with lease.Lease(files), pytest.raises(dxm.InputError, match="Another command is writing"):
            lease.Lease(files).__enter__()


def test_what_finder_and_explorer_add_is_no_part_of_a_store(toy_store, tmp_path):
    for name in (".DS_Store", "._.lease", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).touch()
    dxm.fit(toy_store, tmp_path, "cca")
    assert dxm.info(tmp_path, verify=True)["complete"]


def test_any_keys_get_folders_that_every_system_keeps_apart():
    keys = ["W_", "w_", "aux", "a/b", "a?b", "a:b", "", "..", "é", "e\u0301", "x" * 300]
    arrays = {key: np.full(5000, number) for number, key in enumerate(keys)}
    with scratch() as folder:
        folder.tree("model").save(arrays)
        names = set(folder.files.children(f"{folder.path}/model")) - {"zarr.json"}
        np.testing.assert_equal(folder.tree("model").load(), arrays)
    assert len({name.lower() for name in names}) == len(keys)
    assert all(re.fullmatch(r"[A-Za-z0-9_+]{1,50}", name) and name != "aux" for name in names)


def test_modalities_must_differ_in_more_than_case(tmp_path):
    features = dict(zip("Xx", toy()[0].values(), strict=True))
    with pytest.raises(dxm.InputError, match="only in case"):
        dxm.import_dataset(features, tmp_path / "data")


def test_modalities_come_in_one_order(tmp_path):
    features, _ = toy()
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in" / "Zeta.npy", features["image"])
    np.save(tmp_path / "in" / "alpha.npy", features["text"])
    data = dxm.import_dataset(tmp_path / "in", tmp_path / "data")
    assert [name.lower() for name in data["train"].features] == ["zeta", "alpha"]


def test_a_member_may_have_any_name(tmp_path):
    features, _ = toy()
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        for name, values in features.items():
            np.save(content := io.BytesIO(), values)
            member = tarfile.TarInfo(f"at 12:30?/{name}.npy")
            member.size = content.tell()
            archive.addfile(member, io.BytesIO(content.getvalue()))
    data = dxm.import_dataset(tmp_path / "in.tar", tmp_path / "data", test_size=0)
    np.testing.assert_allclose(data["train"].features["text"][:], features["text"], rtol=1e-6)


def test_paths_are_cut_as_this_system_cuts_them(index, toy_store, tmp_path):
    absent = tmp_path / "a b" / "*.npy"
    assert split_address(absent) == (absent, None)
    assert split_address(f"{absent}:x") == (absent, "x")
    assert Files.at(f"file:///{index.as_posix().lstrip('/')}") == Files.at(index)
    dxm.run(toy_store, tmp_path / "runs" / "a", "cca")
    shutil.copytree(tmp_path / "runs" / "a", tmp_path / "runs" / "b")
    runs = [tmp_path / "runs" / "*"] if sys.platform == "win32" else tmp_path.glob("runs/*")
    table = command("compare", *sorted(runs), "--format", "csv", "--workers", 0).stdout
    assert {line.partition(",")[0] for line in table.splitlines()[1:]} == {"a", "b"}
    refused = command("import", tmp_path / "runs", "-o", tmp_path / "runs" / "x", status=2)
    assert f"such as {tmp_path / 'x'}." in refused.stderr


WORDS = [r"C:\my data\x.zarr", "D:\\runs 1\\", "image->text", 'say "hi"', 'a\\"b', "", "it's", "猫"]


def test_a_suggested_command_survives_the_shell():
    echo = "import json, sys; print(json.dumps(sys.argv[1:]))"
    line = settings.command_line([sys.executable, "-c", echo, *WORDS])
    pipes = {"stdin": subprocess.PIPE, "capture_output": True}
    done = subprocess.run(line, shell=sys.platform != "win32", check=True, **pipes)
    assert json.loads(done.stdout) == WORDS


def test_on_windows_double_quotes_hide_signs_and_backslashes_stay(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    line = settings.command_line(["dxm", r"C:\x.zarr", "year>4", "a&b", "map@R"])
    assert line == r'dxm C:\x.zarr "year>4" "a&b" "map@R"'
    assert settings.words_of(r"'my own'=mine:Net weights=C:\w.pt") == [
        "my own=mine:Net",
        r"weights=C:\w.pt",
    ]


@pytest.mark.parametrize(("encoding", "shown"), [("", "λ".encode()), ("cp1252", rb"\u03bb")])
def test_any_character_can_be_printed_to_a_pipe(encoding, shown):
    line = [sys.executable, "-m", "dxm", "methods", "srsm"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    done = subprocess.run(line, stdin=subprocess.PIPE, capture_output=True, env=environment)
    assert shown in done.stdout, done.stderr
    assert b"\r" not in done.stdout


def test_arguments_arrive_as_they_were_typed(tmp_path):
    (tmp_path / "r1").touch()
    for typed in ("r?", "5%%"):
        line = [sys.executable, "-m", "dxm", typed]
        done = subprocess.run(line, stdin=subprocess.PIPE, capture_output=True, cwd=tmp_path)
        assert f"No such command '{typed}'".encode() in done.stderr


def test_a_second_server_does_not_take_the_port(index):
    with dxm.serve(index, port=0) as server, pytest.raises(dxm.InputError, match="another --port"):
        dxm.serve(index, port=int(server.url.rpartition(":")[2]))
