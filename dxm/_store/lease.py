"""One writer at a time, on any storage that can create a file only if it is absent.

The holder rewrites a numbered file every second. A newcomer that sees it stand still takes the
next number, so a killed writer needs no cleaning up after.
"""

import json
import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

import psutil

from dxm._errors import InputError, JobError
from dxm._store.files import Files

FOLDER = ".lease"
BEAT_SECONDS = 1.0
SILENCE_SECONDS = 15.0


class Lease:
    def __init__(self, files: Files) -> None:
        self._files = replace(files, synced=False)  # a busy disk must not hold up the beat
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "Lease":
        latest = self._latest()
        busy = latest > 0 and self._is_alive(f"{FOLDER}/{latest}")
        self._number = latest + 1
        if busy or not self._files.create(f"{FOLDER}/{self._number}", self._signature()):
            raise InputError(
                f"Another command is writing {self._files}. Wait for it, or choose another output."
            )
        self._heart.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join(BEAT_SECONDS * 5)
        with suppress(JobError):  # a lease that can't be removed falls silent
            if self._latest() == self._number:
                self._files.delete(FOLDER)

    def confirm(self) -> None:
        """Fail if this process stood still for so long that another took over."""
        if self._latest() != self._number:
            raise JobError(f"Another command took over {self._files} while this one stood still.")

    def _latest(self) -> int:
        numbers = [int(key) for key in self._files.keys(FOLDER) if key.isdigit()]
        return max(numbers, default=0)

    def _signature(self) -> bytes:
        holder = {"host": socket.gethostname(), "pid": os.getpid(), "time": time.time()}
        return json.dumps(holder).encode()

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(JobError):  # the job's own writes report an outage
                if self._latest() != self._number:
                    return
                self._files.write(f"{FOLDER}/{self._number}", self._signature())

    def _is_alive(self, key: str) -> bool:
        first = self._files.read(key)
        with suppress(ValueError, KeyError, TypeError):
            holder = json.loads(first or b"")
            if holder["host"] == socket.gethostname() and not psutil.pid_exists(holder["pid"]):
                return False
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            now = self._files.read(key)
            if now is None:  # released
                return False
            if now != first:
                return True
        return False
