"""Real servers on loopback, which a test starts and ends itself."""

import base64
import hmac
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from email.utils import formatdate

from distributed import LocalCluster
from helpers import program

# Without its dashboard a process doesn't import Bokeh, and starts sooner.
ON_LOOPBACK = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@contextmanager
def python(*args, **options):
    process = subprocess.Popen([sys.executable, "-m", *map(str, args)], text=True, **options)
    try:
        yield process
    finally:
        process.kill()
        process.communicate()


@contextmanager
def scheduler():
    port = free_port()
    with python("dask", "scheduler", "--port", port, *ON_LOOPBACK) as process:
        wait_for(lambda: _listens(port))
        yield f"tcp://127.0.0.1:{port}", process


def worker(address, **options):
    flags = ("--no-nanny", "--nthreads", 1, *ON_LOOPBACK)
    return python("dask", "worker", address, *flags, **options)


def threads(n_workers, **options):
    """Workers in this process."""
    loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    options = {"threads_per_worker": 1, **loopback, **options}
    return LocalCluster(n_workers=n_workers, processes=False, **options)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    offline = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    path = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=offline)
        yield browser
        browser.close()


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextmanager
def azurite(folder):
    """Microsoft's emulator, with a container named "bucket". Yields the variables that reach it."""
    port, account, key = free_port(), "test", base64.b64encode(b"test-secret").decode()
    command = [program("azurite-blob"), "--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    environment = os.environ | {"AZURITE_ACCOUNTS": f"{account}:{key}"}
    endpoint = f"http://127.0.0.1:{port}/{account}"
    with subprocess.Popen(command, env=environment, cwd=folder) as process:
        try:
            wait_for(lambda: _listens(port))
            _create_container(endpoint, account, key)
            parts = f"AccountName={account};AccountKey={key};BlobEndpoint={endpoint}"
            yield {"AZURE_STORAGE_CONNECTION_STRING": parts, "AZURE_ALLOW_HTTP": "true"}
        finally:
            process.kill()


def _create_container(endpoint, account, key):
    """obstore can't, so the request is signed here, by Azure's Shared Key scheme."""
    headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
    lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
    lines += [f"/{account}/{account}/bucket", "restype:container"]
    signature = hmac.digest(base64.b64decode(key), "\n".join(lines).encode(), "sha256")
    headers["Authorization"] = f"SharedKey {account}:{base64.b64encode(signature).decode()}"
    url = f"{endpoint}/bucket?restype=container"
    urllib.request.urlopen(urllib.request.Request(url, headers=headers, method="PUT")).close()


class Minio:
    def __init__(self, folder):
        (folder / "bucket").mkdir(parents=True)
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        settings = {
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "MINIO_API_ODIRECT": "off",
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
        }
        command = [program("minio"), "server", "--quiet", "--address", self.address, self.folder]
        self.process = subprocess.Popen(command, env=os.environ | settings)
        wait_for(self._is_ready)

    def _is_ready(self):
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://{self.address}/minio/health/cluster"),
        ):
            return True
        return False

    def stop(self):
        self.process.kill()
        self.process.wait()
