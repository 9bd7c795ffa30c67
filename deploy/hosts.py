"""Run a job on separate test hosts, of which one is cut off, one frozen and one added.

    sudo python deploy/hosts.py [METHOD...]

The hosts are network namespaces, which this script makes with iproute2 and removes again. They
are joined to each other and to nothing else, and share this machine's disk. The scores must equal
those of an undisturbed run in one process. The data is synthetic.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import dxm
from dxm._store.manifests import RunManifest
from dxm._store.store import open_store

HEAD = "head"  # has the bridge, the scheduler and the client
HOSTS = (HEAD, "steady", "cut-off", "frozen", "added")
SCHEDULER = "tcp://10.77.0.1:8786"
WORKER_TIMEOUT = 20
BLOCK_ROWS = 4  # so that a small run has many tasks
PATIENCE = 600
SETTINGS = {"slim2": {"n_atoms": 16, "max_iter": 3}}


class Hosts:
    def __init__(self, stack, folder):
        self._stack = stack
        self._folder = folder
        for host in HOSTS:
            subprocess.run(["ip", "netns", "add", namespace(host)], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", namespace(host)])
            ip(host, "link set lo up")
        ip(HEAD, "link add hub type bridge")
        ip(HEAD, f"address add {address(HEAD)}/24 dev hub")
        ip(HEAD, "link set hub up")
        for host in HOSTS[1:]:
            ip(HEAD, f"link add to-{host} type veth peer name wire netns {namespace(host)}")
            ip(HEAD, f"link set to-{host} master hub up")
            ip(host, f"address add {address(host)}/24 dev wire")
            ip(host, "link set wire up")

    def start(self, host, name, *arguments):
        """A Python module in a process group of its own, with its output in ``name``'s files."""
        command = ["ip", "netns", "exec", namespace(host), sys.executable, "-m", *arguments]
        out, log = (self._folder / f"{name}.{suffix}" for suffix in ("out", "log"))
        with out.open("w") as stdout, log.open("w") as stderr:
            process = subprocess.Popen(command, stdout=stdout, stderr=stderr, process_group=0)
        self._stack.callback(end, process)
        return process

    def start_worker(self, host, *options):
        options += ("--host", address(host), "--nthreads", "1", "--no-dashboard")
        return self.start(host, host, "dask", "worker", SCHEDULER, *options)

    def log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def has_joined(self, host):
        return "Registered to" in self.log(host)


def namespace(host):
    return f"dxm-{os.getpid()}-{host}"


def address(host):
    return f"10.77.0.{HOSTS.index(host) + 1}"


def ip(host, command):
    subprocess.run(["ip", "-n", namespace(host), *command.split()], check=True)


def end(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def step(what):
    print(time.strftime("%T"), what, flush=True)


def require(condition, fault):
    if not condition:
        sys.exit(f"FAILED: {fault}")


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        require(time.monotonic() < deadline, f"waiting for {what}")
        time.sleep(0.05)


def disturbed_scores(hosts, data, folder, method):
    options = ("--host", address(HEAD), "--no-dashboard")
    hosts.start(HEAD, "scheduler", "dask", "scheduler", *options)
    hosts.start_worker("steady", "--no-nanny")
    hosts.start_worker("cut-off")
    frozen = hosts.start_worker("frozen", "--no-nanny")
    wait_for(lambda: all(map(hosts.has_joined, HOSTS[1:4])), "the workers")

    run = folder / "disturbed"
    options = ["--method", method, "--block-rows", str(BLOCK_ROWS), "--json"]
    options += ["--scheduler", SCHEDULER, "--worker-timeout", str(WORKER_TIMEOUT)]
    options += [f"--set={key}={value}" for key, value in SETTINGS.get(method, {}).items()]
    client = hosts.start(HEAD, "client", "dxm", "run", data, "-o", run, *options)

    def when(condition, what):
        wait_for(lambda: client.poll() is not None or condition(), what)
        require(client.poll() is None, f"the run ended before {what}:\n{hosts.log('client')}")
        step(what)

    def has_written(array):
        return any(run.glob(f"edition-*/*{array}*/c*"))

    when(lambda: has_written("flags"), "cutting off a host, and adding one")
    ip(HEAD, "link set to-cut-off down")
    hosts.start_worker("added")
    when(lambda: has_written("rank"), "freezing a worker")
    frozen.send_signal(signal.SIGSTOP)
    when(
        lambda: f"Remove worker addr: tcp://{address('frozen')}" in hosts.log("scheduler"),
        "waking both",
    )
    frozen.send_signal(signal.SIGCONT)
    ip(HEAD, "link set to-cut-off up")

    client.wait(PATIENCE)
    said = hosts.log("client")
    require(client.returncode == 0, f"the run failed:\n{said}")
    for host in ("cut-off", "frozen"):
        require(f"Worker tcp://{address(host)}:" in said, f"no warning names {host}:\n{said}")
    print(*(line for line in said.splitlines() if "Worker tcp" in line), sep="\n")
    workers = open_store(run, RunManifest).manifest.trace.load()["spans"]["worker"]
    require(any(address("added") in one for one in workers), "the added worker took no task")
    require(dxm.info(run, verify=True)["complete"], "the run is not whole")
    return json.loads((folder / "client.out").read_text())["scores"]


def main(methods):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the hosts are removed
    with tempfile.TemporaryDirectory() as temporary:
        data = Path(temporary, "data")
        dxm.synth(data, scale=0.005, top_classes=5)
        for method in methods:
            folder = Path(temporary, method)
            folder.mkdir()
            step(f"{method}, undisturbed")
            options = {"params": SETTINGS.get(method), "block_rows": BLOCK_ROWS}
            expected = dxm.run(data, folder / "undisturbed", method, **options).scores
            step(f"{method}, on the test hosts")
            with ExitStack() as stack:
                scores = disturbed_scores(Hosts(stack, folder), data, folder, method)
            require(scores == expected, f"the scores are {scores}, and not {expected}")
            step("the scores are equal")


if __name__ == "__main__":
    main(sys.argv[1:] or ["ksrsm"])
