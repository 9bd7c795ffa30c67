"""A fault of the machine ends with status 1, and is never blamed on the user's file."""

import errno
import os
import resource
import shutil
import zipfile

import dask.config
import numpy as np
import pytest
from helpers import command
from PIL import Image

from dxm._encoders import images
from dxm._io.formats.array_files import NpyArray

ROWS = np.random.default_rng(0).random((2000, 6))
ENCODERS = ("--image-encoder", "sift", "--text-encoder", "tfidf", "--workers", 0)


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "temporary").mkdir()
    np.savez(tmp_path / "a.npz", image=ROWS)
    np.save(tmp_path / "image.npy", ROWS)
    np.savetxt(tmp_path / "image.csv", ROWS, delimiter=",")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "image.csv", "image.csv")
    with dask.config.set({"temporary-directory": str(tmp_path / "temporary")}):
        yield tmp_path / "temporary"


def failure(verb, source, *more):
    message = command(verb, source, "-o", source.parent / "out", *more, status=1).stderr
    assert "damaged" not in message
    return message


def failing(code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code)) if code else MemoryError

    return fail


@pytest.mark.parametrize(
    ("verb", "name"),
    [("import", "a.npz"), ("import", "image.csv"), ("import", "a.zip"), ("extract", "a.zip")],
)
def test_the_temporary_disk_fills_up(verb, name, temporary):
    # The kernel refuses the writes, as it does on a full disk, and no privileges are needed.
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        message = failure(verb, temporary.parent / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert f"in {temporary}, on the disk at /" in message


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EDQUOT])
def test_no_space_or_quota(code, temporary, monkeypatch):
    monkeypatch.setattr(shutil, "copyfileobj", failing(code))
    message = failure("import", temporary.parent / "a.npz")
    assert str(temporary) in message
    assert os.strerror(code) in message


def test_a_temporary_disk_that_is_full_from_the_start(temporary, monkeypatch):
    full = shutil.disk_usage(temporary)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full)
    for name in ("a.npz", "a.zip"):
        assert str(temporary) in failure("import", temporary.parent / name)


@pytest.mark.parametrize(("code", "cause"), [(errno.EIO, "on the disk at /"), (0, "out of memory")])
def test_a_failing_disk_or_memory(code, cause, temporary, monkeypatch):
    monkeypatch.setattr(NpyArray, "__getitem__", failing(code))
    assert cause in failure("import", temporary.parent / "image.npy")

    # The image is sound, so --skip-bad must not drop it.
    folder = temporary.parent / "photos"
    folder.mkdir()
    Image.new("RGB", (8, 8)).save(folder / "a.png")
    (folder / "pairs.csv").write_text("image,text\na.png,a red bus\n")
    monkeypatch.setattr(images, "read_bytes", failing(code))
    assert cause in failure(
        "extract", folder / "pairs.csv", *ENCODERS, "--skip-bad", "--test-size", 0
    )
