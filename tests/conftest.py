import gc
import os
import re
from contextlib import ExitStack
from unittest.mock import patch

import dask.config
import pytest
from distributed import Client, LocalCluster
from helpers import NOT_OURS, save_toy, shared
from matplotlib.figure import Figure
from servers import Minio, chromium

import dxm
from dxm._runtime import local, usage
from dxm._store import disk

#: These files start first, so that neither worker is left alone with one at the end.
LONGEST = [
    *("contract", "failures", "every_write", "docs", "serve_page", "own_modules", "slim2"),
    *("sparse_code", "scan", "kernel_srsm", "extract", "pretrained", "cluster", "nuswide"),
    *("index_machine", "memory", "benchmark", "splits", "bad_workers", "monitoring", "run"),
]

CLOUD_VARIABLES = ("AWS_", "AZURE_", "AZURITE_", "GOOGLE_", "GCE_", "CLOUDSDK_")

# No test may look for cloud credentials.
for name in [name for name in os.environ if name.startswith(CLOUD_VARIABLES)]:
    del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="test-user",
    AWS_SECRET_ACCESS_KEY="test-secret",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:1",
    AWS_ALLOW_HTTP="true",
    GOOGLE_BEARER_TOKEN="test-token",
    GOOGLE_BASE_URL="http://127.0.0.1:1",
    GOOGLE_ALLOW_HTTP="true",
)


def pytest_collection_modifyitems(items):
    places = {f"test_{name}.py": place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


def pytest_collection_finish():
    """The garbage collector would otherwise walk every library again and again."""
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Rendering figures and syncing files take five sixths of a small job, so a test asks for them.

    Figures are still built, which takes a third of the rest, unless a test is ``undrawn``. This is
    no fixture, since it must also cover those of wider scopes.
    """
    with ExitStack() as patches:
        patches.enter_context(patch.object(usage, "gc"))  # which each cell of a benchmark runs
        if not item.get_closest_marker("rendered"):
            patches.enter_context(patch.object(Figure, "savefig", lambda *args, **options: None))
        if item.get_closest_marker("undrawn"):
            patches.enter_context(patch("dxm._report.figures.saved", lambda *given: []))
        if not item.get_closest_marker("synced"):
            patches.enter_context(patch.object(disk, "sync", lambda path: None))
        return (yield)


def pytest_runtest_setup(item):
    """Tests of every method or every format meet the few that need PyTorch."""
    if re.search(r"[\[-](dscmr[\]-]|torch)", item.name, re.IGNORECASE):
        pytest.importorskip("torch")


def _strict_in_ci(report):
    """CI has every program and library, so a skip there is a failure, but for the real data."""
    skipped = report.skipped and not hasattr(report, "wasxfail")
    if skipped and os.environ.get("CI") and NOT_OURS not in report.longrepr[-1]:
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _strict_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _strict_in_ci((yield))


@pytest.fixture(scope="session")
def toy_store(tmp_path_factory):
    """A small synthetic data set. Tests that change it work on a copy."""
    folder = tmp_path_factory.mktemp("toy")
    dxm.import_dataset(save_toy(folder / "toy.npz"), folder / "toy.zarr")
    return folder / "toy.zarr"


@pytest.fixture(scope="session")
def toy_run(toy_store):
    dxm.run(toy_store, toy_store.parent / "run", "srsm")
    return toy_store.parent / "run"


@pytest.fixture(scope="session")
def wikipedia(tmp_path_factory):
    source = shared("wikipedia")
    with pytest.warns(dxm.DxmWarning, match="3 of the 693 test rows repeat"):
        return dxm.import_dataset(source, tmp_path_factory.mktemp("wiki") / "wiki.zarr")


@pytest.fixture(scope="session")
def two_workers():
    """The address of a scheduler with two worker processes, which cost little while they idle."""
    intervals = {name: value for name, value in local.SETTINGS.items() if "interval" in name}
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with dask.config.set(intervals | {"distributed.worker.profile.enabled": False}):
        cluster = LocalCluster(n_workers=2, threads_per_worker=1, **loopback)
    with cluster:
        yield cluster.scheduler_address


@pytest.fixture
def client(two_workers):
    with Client(two_workers) as connected:
        yield connected


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3(minio, tmp_path, monkeypatch):
    """The URL of a place in a bucket that is this test's own."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{minio.address}")
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def page():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 1200, "height": 900})
