"""One writer at a time, and no harm from a writer that has lost its turn.

Who goes next is settled by a *claim*: a numbered file, which its holder rewrites every second. A
newcomer that sees the claim stand still takes the next number, so a killed writer needs no
cleaning up after.

A silent writer may only be paused, so it is also *fenced* off. Each writer has a folder of its own
here, on which its writes and deletions depend (see ``Files.fence``). A newcomer deletes the other
writers' folders before it reads the store.
"""

import json
import os
import secrets
import socket
import sys
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil

from dxm._errors import InputError, JobError
from dxm._store.files import FENCE_MARK, MANIFEST, Files

FOLDER = ".lease"
BEAT_SECONDS = 1.0
SILENCE_SECONDS = 15.0


class Lease:
    def __init__(self, files: Files) -> None:
        self._writer = f"writer-{secrets.token_hex(6)}"
        #: The store's files. They can be changed only while the lease is held.
        self.files = replace(files, fence=f"{files.url}/{FOLDER}/{self._writer}")
        # No later command trusts the lease's own files, and a busy disk must not hold up the beat.
        self._fenced = replace(self.files, synced=False)
        self._unfenced = replace(files, synced=False)
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> "Lease":
        latest = _latest_claim(self.files.children(FOLDER))
        is_busy = latest > 0 and self._is_alive(f"{FOLDER}/{latest}")
        self._number = latest + 1
        signature = self._signature()
        if is_busy or not self._unfenced.create(f"{FOLDER}/{self._number}", signature):
            raise self._refusal()
        self._unfenced.write(f"{FOLDER}/{self._writer}/{FENCE_MARK}", b"")
        self._fence_off_others(signature)
        self._heart.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._released.set()
        self._heart.join(BEAT_SECONDS * 5)
        with suppress(JobError):  # a lease that can't be removed falls silent
            numbers = filter(str.isdigit, self.files.children(FOLDER))
            claims = [f"{FOLDER}/{name}" for name in numbers if int(name) <= self._number]
            own_folder = f"{FOLDER}/{self._writer}"
            if self.files.is_local:  # where a fenced deletion goes by way of that folder
                self._fenced.delete(*claims)
                self._unfenced.delete(own_folder)
            else:
                self._fenced.delete(*claims, own_folder)
        if self.files.is_local:
            with suppress(OSError):  # the next writer may be in it already
                Path(self.files.url, FOLDER).rmdir()

    def _refusal(self) -> InputError:
        return InputError(
            f"Another command is writing {self.files}. Wait for it, or choose another output."
        )

    def _fence_off_others(self, signature: bytes) -> None:
        """Each writer makes its folder before it looks, so of any two the later sees the other."""
        names = self.files.children(FOLDER)
        others = [name for name in names if name != self._writer and not name.isdigit()]
        if others and self.files.read(f"{FOLDER}/{_latest_claim(names)}") != signature:
            self._unfenced.delete(f"{FOLDER}/{self._writer}")  # it stood still after its claim
            raise self._refusal()
        for name in others:
            self._fenced.delete(f"{FOLDER}/{name}")
        if others or self._number > 1:
            self.files.void_pending_writes(MANIFEST)

    def _signature(self) -> bytes:
        holder = {"host": _process_table(), "pid": os.getpid(), "time": time.time()}
        return json.dumps(holder).encode()

    def _beat(self) -> None:
        # A late beat in a bucket costs the next writer a wait at most, so it takes the cheap way.
        files = self._fenced if self.files.is_local else self._unfenced
        while not self._released.wait(BEAT_SECONDS):
            with suppress(JobError):  # the job's own writes report an outage or a takeover
                self.files.confirm()
                files.write(f"{FOLDER}/{self._number}", self._signature())

    def _is_alive(self, key: str) -> bool:
        first = self.files.read(key)
        with suppress(ValueError, KeyError, TypeError):
            holder = json.loads(first or b"")
            if holder["host"] == _process_table() and not psutil.pid_exists(holder["pid"]):
                return False
        deadline = time.monotonic() + SILENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            now = self.files.read(key)
            if now is None:  # released
                return False
            if now != first:
                return True
        return False


def _process_table() -> str:
    """Equal for two processes only if an id means the same process to both.

    A host's name is also that of its containers and of WSL, and may be another laptop's too.
    """
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    minute_of_boot = int(psutil.boot_time() // 60)  # which Windows tells only roughly
    return f"{socket.gethostname()} {sys.platform} {minute_of_boot} {namespace}"


def _latest_claim(names: list[str]) -> int:
    return max((int(name) for name in names if name.isdigit()), default=0)
