"""Run a command, and again whenever it fails while the scheduler moves to another pod.

Kubernetes doesn't count the eviction of the Job's own pod as a failure, but it can't know that an
exit status of 1 came from the scheduler's. A scheduler that crashes comes back in the same pod.
The job may be the cause of that, so it counts like any other failure.
"""

import os
import signal
import subprocess
import sys
import time

# In a process of its own, so that Dask's modules take none of the command's memory.
ASK_FOR_POD = """
import os, distributed
with distributed.Client(os.environ["DXM_SCHEDULER"], timeout=10) as client:
    print(client.run_on_scheduler(os.getenv, "POD_NAME"))
"""


def scheduler_pod() -> str | None:
    """Its name, once it answers, or None if it doesn't in the time that workers are given."""
    deadline = time.monotonic() + float(os.environ["DXM_WORKER_TIMEOUT"])
    while True:
        answer = subprocess.run([sys.executable, "-c", ASK_FOR_POD], capture_output=True, text=True)
        if answer.returncode == 0:
            return answer.stdout.strip()
        if time.monotonic() >= deadline:
            return None
        print("Waiting for the scheduler.", file=sys.stderr)
        time.sleep(2)


def run(command: list[str]) -> int:
    """Its exit status, as a shell gives it."""
    process = subprocess.Popen(command)
    try:
        status = process.wait()
    except SystemExit:  # the pod is being stopped, and the command must free its output
        process.terminate()
        process.wait()
        raise
    return status if status >= 0 else 128 - status


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    pod = scheduler_pod()
    while (status := run(command)) == 1 and pod is not None:
        earlier, pod = pod, scheduler_pod()
        if pod is None or pod == earlier:
            break
        print(f"The scheduler has moved to {pod}, so the command resumes.", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
