"""What the tests of `dxm import` share."""

import shlex
from contextlib import contextmanager

import numpy as np
import psutil
from helpers import command, refusal

import dxm


def imported(tmp_path, source, **options):
    options = {"test_size": 0, "overwrite": True} | options
    return dxm.import_dataset(source, tmp_path / "out", **options)


@contextmanager
def memory_cap(n_bytes=1 << 30):
    """Allocations beyond this fail, whichever library makes them. Untouched pages count too."""
    import resource  # which Windows lacks

    limits = resource.getrlimit(resource.RLIMIT_DATA)
    in_use = getattr(psutil.Process().memory_info(), "data", None)  # which Linux reports
    if in_use:
        resource.setrlimit(resource.RLIMIT_DATA, (in_use + n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "my data.npz", **arrays)
    return tmp_path / "my data.npz"


def save_files(folder, files):
    for name, values in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(values, str):
            (folder / name).write_text(values)
        else:
            np.save(folder / name, values)
    return folder


def assert_holds(split, **features):
    assert list(split.features) == list(features)
    for modality, expected in features.items():
        np.testing.assert_allclose(np.asarray(split.features[modality]), expected, rtol=1e-6)


def remedies(tmp_path, source, cause, *options):
    """Run each command that a refusal prints, and yield the data set that it makes."""
    output = tmp_path / "the output"
    message = refusal("import", source, "-o", output, "--test-size", 0, "--overwrite", *options)
    assert cause in message
    for line in message.splitlines():
        if line.startswith("  dxm "):
            command(*shlex.split(line)[1:])
            yield dxm.open_dataset(output)
