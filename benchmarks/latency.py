"""What a bucket's delay costs: whole runs and a removal on MinIO, behind a proxy that delays.

python benchmarks/latency.py runs WORK_FOLDER
python benchmarks/latency.py removal WORK_FOLDER

It needs ``minio`` on the path. Both servers listen on loopback only.
"""

import argparse
import asyncio
import multiprocessing
import os
import re
import socket
import statistics
import subprocess
import sys
import threading
import time
import urllib.request
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import machine
from upkeep import imported, synthetic

import dxm

LOOPBACK = "127.0.0.1"
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (\S+) HTTP/1")
KEYS = {"AWS_ACCESS_KEY_ID": "benchmark", "AWS_SECRET_ACCESS_KEY": "benchmark"}


class Proxy:
    """Passes on whatever a client sends ``delay`` seconds late, and notes each request."""

    def __init__(self, server_port):
        self.delay = 0.0
        self.requests = []
        self._server_port = server_port
        loop = asyncio.new_event_loop()
        server = loop.run_until_complete(asyncio.start_server(self._serve, LOOPBACK, 0))
        self.port = server.sockets[0].getsockname()[1]
        threading.Thread(target=loop.run_forever, daemon=True).start()

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection(LOOPBACK, self._server_port)
        on_the_way = asyncio.Queue()

        async def receive():
            with suppress(ConnectionError):
                while data := await from_client.read(1 << 20):
                    if request := REQUEST.match(data):
                        self.requests.append((time.monotonic(), request[0].decode()))
                    on_the_way.put_nowait((time.monotonic() + self.delay, data))
            on_the_way.put_nowait(None)

        async def deliver():
            while packet := await on_the_way.get():
                due, data = packet
                await asyncio.sleep(due - time.monotonic())
                to_server.write(data)
            to_server.close()

        async def answer():
            with suppress(ConnectionError):
                while data := await from_server.read(1 << 20):
                    to_client.write(data)
            to_client.close()

        await asyncio.gather(receive(), deliver(), answer())


@contextmanager
def bucket(folder):
    """Start MinIO with the bucket ``s3://bench``, and point this process and its children at it."""
    (folder / "bench").mkdir(parents=True, exist_ok=True)
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    user, password = KEYS.values()
    settings = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}
    settings |= {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = ["minio", "server", "--quiet", "--address", f"{LOOPBACK}:{port}", folder]
    with subprocess.Popen(command, env=os.environ | settings) as server:
        try:
            while server.poll() is None and not is_ready(port):
                time.sleep(0.1)
            proxy = Proxy(port)
            for name in [name for name in os.environ if name.startswith("AWS_")]:
                del os.environ[name]
            url = f"http://{LOOPBACK}:{proxy.port}"
            os.environ.update(KEYS, AWS_ENDPOINT_URL=url, AWS_ALLOW_HTTP="true")
            yield proxy
        finally:
            server.kill()


def is_ready(port):
    with (
        suppress(OSError),
        urllib.request.urlopen(f"http://{LOOPBACK}:{port}/minio/health/cluster"),
    ):
        return True
    return False


def measured(proxy, options, job):
    """Median seconds without and with the delay, and the requests. The two take turns."""
    seconds = {0: [], options.delay: []}
    for _ in range(options.repeats):
        for delay, found in seconds.items():
            proxy.delay, proxy.requests = delay / 1000, []
            found.append(job())
            print(f"{delay} ms: {found[-1]:.2f} s, {len(proxy.requests)} requests", file=sys.stderr)
    proxy.delay = 0
    if options.log:
        first = proxy.requests[0][0]
        options.log.write_text("".join(f"{at - first:.3f} {line}\n" for at, line in proxy.requests))
    without, with_delay = map(statistics.median, seconds.values())
    ratio = with_delay / without
    return [f"{without:.2f}", f"{with_delay:.2f}", f"{ratio:.2f}", f"{len(proxy.requests):,}"]


def runs(proxy, options):
    data = f"s3://bench/twin-{options.scale}"
    try:
        dxm.open_dataset(data)
    except dxm.InputError:
        dxm.synth(data, scale=options.scale)

    def run(method):
        command = [sys.executable, "-m", "dxm", "run", data, "-o", f"s3://bench/{time.time_ns()}"]
        command += ["--method", method, "--workers", str(options.workers)]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return time.perf_counter() - started

    print(f"`dxm run` on {options.scale:g} of the synthetic twin, with {options.workers} workers\n")
    methods = options.method or ["srsm", "ksrsm", "slim2"]
    return [[f"`{m}`", *measured(proxy, options, lambda m=m: run(m))] for m in methods]


def seconds_to_remove(index, name):
    remove = dxm.remove  # whose imports aren't counted
    started = time.perf_counter()
    remove(index, ids=name)
    return time.perf_counter() - started


def removal(proxy, options):
    index = f"s3://bench/{time.time_ns()}"
    data = imported(options.folder / "rows", **synthetic(options.items))
    dxm.fit(data, options.folder / "model", "cosine", overwrite=True)
    dxm.index(options.folder / "model", data, index)
    names = (f"item-{row}" for row in range(options.items))
    print(f"`dxm.remove` of one row, from an index of {options.items:,} synthetic ones\n")
    # In a process of its own, which doesn't share an interpreter with the proxy.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:

        def remove():
            return child.submit(seconds_to_remove, index, next(names)).result()

        return [["`remove`", *measured(proxy, options, remove)]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["runs", "removal"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--delay", type=int, default=30, help="milliseconds for each request")
    parser.add_argument("--method", action="append", help="by default srsm, ksrsm and slim2")
    parser.add_argument("--scale", type=float, default=0.1)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--items", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--log", type=Path, help="a file for the last job's requests and times")
    options = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)
    machine.describe("obstore")
    with bucket(options.folder / "minio") as proxy:
        rows = {"runs": runs, "removal": removal}[options.part](proxy, options)
    machine.table(["Job", "No delay, s", f"{options.delay} ms, s", "Ratio", "Requests"], rows)


if __name__ == "__main__":
    main()
