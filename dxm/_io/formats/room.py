"""Checks on what a file declares, before any of it is unpacked or loaded."""

import shutil
from pathlib import Path

import psutil

from dxm._errors import InputError


def require_disk(size: int, file: object, folder: Path) -> None:
    if size > shutil.disk_usage(folder).free:
        raise InputError(f"{file} unpacks to {size:,} bytes, more than {folder} has free.")


def require_memory(size: float, file: object, remedy: str) -> None:
    if size > psutil.virtual_memory().total:
        raise InputError(f"{file} is too large to load whole. {remedy}.")
