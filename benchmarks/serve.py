"""dxm serve: what HTTP adds to a search, many clients, and a long run while the index changes.

    python benchmarks/serve.py WORK_FOLDER [--items N] [--method NAME] [--only latency|endurance]

The index is that of search.py, with synthetic items, and the server is the command in a process of
its own. A query is a POST of 128 features over a connection that stays open, and its wall time runs
from making the JSON to having parsed the answer. One client takes turns with the same search
through dxm.open_index, which must give the same hits.

In the long run, another process appends ten items and removes ten older ones, again and again.
Memory is the server's resident size without the files that it has mapped.
"""

import argparse
import http.client
import itertools
import json
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import machine

# isort: split
import numpy as np
import psutil
from search import METHODS, TOP, built, pairs

import dxm

QUERIES = pairs(500, 4)[1].tolist()
MANY_CLIENTS, REQUESTS_OF_MANY = 16, 2000
ENDURANCE_CLIENTS, STRETCHES = 4, 10
CHANGED = 10
FILTERS = ([], [], ["year>=1950"], ["label=3"])


@contextmanager
def serving(index):
    """The server's address and its process."""
    line = [sys.executable, "-m", "dxm", "serve", index, "--port", "0", "--threads", "1"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as process:
        try:
            [url] = [word for word in process.stdout.readline().split() if "://" in word]
            yield urlsplit(url).netloc, psutil.Process(process.pid)
        finally:
            process.terminate()


def ask(connection, number, where=()):
    """The results. Any other answer ends the benchmark."""
    keys = {"from": "text", "queries": QUERIES[number % len(QUERIES)], "top": TOP, "where": where}
    connection.request("POST", "/api/search", json.dumps(keys).encode())
    reply = connection.getresponse()
    document = json.load(reply)
    assert reply.status == 200, document
    assert len(document["results"][0]["hits"]) == TOP
    return document["results"]


def clocked(function, *args):
    started = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - started, result


def crowd(address, n_clients, n_requests, filters=((),)):
    """Each request's seconds. A client asks again as soon as it has its answer."""

    def client(first):
        with closing(http.client.HTTPConnection(address)) as connection:
            numbers = zip(range(first, n_requests, n_clients), itertools.cycle(filters))
            return [clocked(ask, connection, number, where)[0] for number, where in numbers]

    with ThreadPoolExecutor(n_clients) as pool:
        return np.concatenate(list(pool.map(client, range(n_clients))))


def figures(name, seconds, duration):
    median, slowest = 1e3 * np.percentile(seconds, [50, 99])
    return [name, f"{median:.1f}", f"{slowest:.1f}", f"{len(seconds) / duration:.0f}"]


def latency(path, address):
    def directly(number):
        return index.search(source="text", queries=np.array([QUERIES[number]]), top=TOP).results

    turns = []
    connection = http.client.HTTPConnection(address)
    with dxm.open_index(path, threads=1) as index, closing(connection):
        directly(0), ask(connection, 0)
        for number in range(len(QUERIES)):
            inside, expected = clocked(directly, number)
            over_http, served = clocked(ask, connection, number)
            assert served == expected, "the server gives other hits"
            turns.append((inside, over_http))
    inside, over_http = np.transpose(turns)
    duration, of_many = clocked(crowd, address, MANY_CLIENTS, REQUESTS_OF_MANY)
    rows = [
        figures("`open_index`, no HTTP", inside, inside.sum()),
        figures("1 client", over_http, over_http.sum()),
        figures(f"{MANY_CLIENTS} clients", of_many, duration),
    ]
    machine.table(["", "Median, ms", "99th percentile, ms", "Requests a second"], rows)
    print(f"HTTP adds {1e3 * (np.median(over_http) - np.median(inside)):.1f} ms to the median.\n")


def keep_changing(path, changes, stop):
    """The removed items take turns: some of the first ones, then those just appended."""
    warnings.simplefilter("ignore", dxm.DxmWarning)
    source, data = path.with_name("more.npz"), path.with_name("more")
    with dxm.Cluster(workers=0):
        for turn in itertools.count():
            ids = [f"new-{turn}-{number}" for number in range(CHANGED)]
            images, _, classes = pairs(CHANGED, [6, turn])
            np.savez(source, image=images, labels=classes, ids=ids)
            more = dxm.import_dataset(source, data, test_size=0, overwrite=True)
            assert dxm.index(path, more, path, append=True)["added"] == CHANGED
            changes.value += 1
            older = [f"photo-{CHANGED * turn + number}" for number in range(CHANGED)]
            assert dxm.remove(path, ids=ids if turn % 2 else older)["removed"] == CHANGED
            changes.value += 1
            if stop.wait(0.1):
                return


def endurance(path, address, server, n_requests):
    def state():
        memory = server.memory_info()
        return [changes.value, f"{(memory.rss - memory.shared) / 1e6:.0f}", server.num_fds()]

    processes = multiprocessing.get_context("spawn")
    changes, stop = processes.Value("i", 0), processes.Event()
    writer = processes.Process(target=keep_changing, args=(path, changes, stop), daemon=True)
    writer.start()
    while writer.is_alive() and not changes.value:
        time.sleep(0.1)
    rows = [[0, "", "", "", *state()]]
    each = n_requests // STRETCHES
    for done in range(each, n_requests + 1, each):
        duration, seconds = clocked(crowd, address, ENDURANCE_CLIENTS, each, FILTERS)
        rows.append([*figures(f"{done:,}", seconds, duration), *state()])
    assert writer.is_alive(), "the writer has failed"
    stop.set()
    writer.join()
    with closing(http.client.HTTPConnection(address)) as connection:
        expected = dxm.search(path, source="text", queries=np.array(QUERIES[:1]), top=TOP)
        assert ask(connection, 0) == expected.results, "the server lags behind the index"
    times = ["Median, ms", "99th percentile, ms", "Requests a second"]
    machine.table(["Requests", *times, "Changes", "Memory, MB", "Open files"], rows)
    print("No request failed.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=100_000)
    parser.add_argument("--method", default="ksrsm", choices=METHODS)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--only", choices=["latency", "endurance"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", dxm.DxmWarning)
    machine.describe("fastapi", "uvicorn")
    index = built(arguments.folder, arguments.method, arguments.items)
    print(f"{arguments.items:,} synthetic items, {arguments.method}, top {TOP}\n")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        copy = shutil.copytree(index, Path(folder, "index"))
        with serving(copy) as (address, server):
            if arguments.only != "endurance":
                latency(copy, address)
            if arguments.only != "latency":
                endurance(copy, address, server, arguments.requests)


if __name__ == "__main__":
    main()
