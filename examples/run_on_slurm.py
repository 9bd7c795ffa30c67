"""Run a dxm command on workers that Slurm starts. It needs dask-jobqueue and cryptography.

python examples/run_on_slurm.py --jobs 8 --cores 4 -- run data.zarr -o runs/ksrsm

Start it in a folder that the compute nodes share. After an interruption, the same line computes
only what is missing.
"""

import argparse
import getpass
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import dask.config
from dask.utils import parse_bytes
from dask_jobqueue import SLURMCluster
from distributed import Security

LOGS = "slurm-logs"
LOOK_SECONDS = 15
QUEUE_SECONDS = 24 * 3600  # unless the command has its own --worker-timeout


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2, help="Slurm jobs at a time")
    parser.add_argument("--cores", type=int, default=1, help="of each job, with a worker on each")
    parser.add_argument("--memory", type=parse_bytes, default="4GB", help="of each worker")
    parser.add_argument("--minutes", type=int, default=240, help="the walltime of each job")
    parser.add_argument("--spare-jobs", type=int, default=32, help="to replace jobs that end")
    parser.add_argument("--partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network that all nodes share, such as ib0")
    parser.add_argument("command", nargs="+", help="dxm's arguments, after --")
    return parser.parse_args()


def write_certificates(folder):
    """Whoever reaches a scheduler can run code as you, so it admits only the holder of these."""
    made = Security.temporary()
    ca, cert, key = (os.path.join(folder, name) for name in ("ca.crt", "tls.crt", "tls.key"))
    Path(ca).write_text(made.tls_ca_file)
    Path(cert).write_text(made.tls_client_cert)
    Path(key).write_text(made.tls_client_key)
    return ca, cert, key


def slurm_cluster(arguments, ca, cert, key):
    roles = ("scheduler", "worker", "client")
    files = {f"tls_{role}_cert": cert for role in roles}
    files |= {f"tls_{role}_key": key for role in roles}
    walltime = 60 * arguments.minutes
    # Dask would cancel a job whose worker is slow to restart, and replace it uncounted.
    dask.config.set({"distributed.deploy.lost-worker-timeout": "365d"})
    return SLURMCluster(
        cores=arguments.cores,
        processes=arguments.cores,
        memory=f"{arguments.memory * arguments.cores}B",
        walltime=str(arguments.minutes),
        queue=arguments.partition,
        account=arguments.account,
        interface=arguments.interface,
        log_directory=LOGS,
        security=Security(tls_ca_file=ca, require_encryption=True, **files),
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=[
            "--dashboard-address=127.0.0.1:0",
            # Workers hand over their results and leave, one by one, before Slurm kills them.
            f"--lifetime={0.9 * walltime:.0f}s",
            f"--lifetime-stagger={0.05 * walltime:.0f}s",
        ],
        # Models are cached outside Dask's books: it has nothing to spill, and would pause for ever.
        job_script_prologue=[
            f"export DASK_DISTRIBUTED__WORKER__MEMORY__{limit}=False"
            for limit in ("TARGET", "SPILL", "PAUSE")
        ],
    )


def ended_jobs(cluster):
    """Slurm is asked, since Dask doesn't notice the end of a job that has several workers."""
    job_ids = {name: job.job_id for name, job in dict(cluster.workers).items()}
    squeue = ["squeue", "--all", "--noheader", "--format=%i", f"--user={getpass.getuser()}"]
    listed = subprocess.run(squeue, capture_output=True, text=True)
    if listed.returncode != 0:  # a busy controller may not answer
        return []
    return [name for name, job_id in job_ids.items() if job_id not in listed.stdout.split()]


def supply_workers(cluster, command, jobs, spare_jobs):
    """Replace the jobs that end, until the command does. Returns its exit status."""
    while jobs:
        cluster.scale(jobs=jobs)
        with suppress(subprocess.TimeoutExpired):
            return command.wait(LOOK_SECONDS)
        ended = ended_jobs(cluster)
        accepted = [name for name in ended if cluster.workers[name].job_id]
        cluster.sync(cluster.scale_down, ended)
        replaced = min(len(accepted), spare_jobs)  # what Slurm refused, it would refuse again
        spare_jobs -= replaced
        jobs -= len(ended) - replaced
    sys.exit(f"No job is left: Slurm refused them, or the --spare-jobs have ended too. See {LOGS}.")


def main():
    arguments = parse_arguments()
    # Leaving in order cancels the jobs, and removes the certificates.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda number, frame: sys.exit(128 + number))
    os.environ.setdefault("DXM_WORKER_TIMEOUT", str(QUEUE_SECONDS))
    os.environ["DASK_DISTRIBUTED__DASHBOARD__LINK"] = "http://127.0.0.1:{port}/status"
    with tempfile.TemporaryDirectory(prefix=".dxm-tls-", dir=Path.cwd()) as private:
        ca, cert, key = write_certificates(private)
        with slurm_cluster(arguments, ca, cert, key) as cluster:
            line = [sys.executable, "-m", "dxm", *arguments.command]
            line += ["--scheduler", cluster.scheduler_address]
            line += ["--tls-ca-file", ca, "--tls-cert", cert, "--tls-key", key]
            with subprocess.Popen(line) as command:
                try:
                    return supply_workers(cluster, command, arguments.jobs, arguments.spare_jobs)
                finally:
                    command.terminate()


if __name__ == "__main__":
    sys.exit(main())
