"""The files under one path or URL."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError

from dxm._errors import InputError, JobError

Location = str | os.PathLike[str]
# Long enough to outlast a server's restart.
RETRIES: Any = {
    "max_retries": 100,
    "retry_timeout": timedelta(seconds=20),
    "backoff": {
        "init_backoff": timedelta(seconds=0.2),
        "max_backoff": timedelta(seconds=2),
        "base": 2,
    },
}


@lru_cache(maxsize=64)
def _remote(url: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """One connection pool for each URL and set of credentials."""
    try:
        return obstore.store.from_url(url, retry_config=RETRIES)
    except (BaseError, ValueError) as error:
        raise InputError(f"{url} is not a usable URL: {_first_line(error)}") from None


def _first_line(error: BaseException) -> str:
    return str(error).partition("\n")[0].rstrip(".")


@dataclass(frozen=True)
class Files:
    """Holds only its address, so it is small in a task and never carries credentials."""

    url: str

    @classmethod
    def at(cls, location: Location) -> "Files":
        text = os.fspath(location).removeprefix("file://")
        if "://" in text:
            return cls(text.rstrip("/"))
        return cls(str(Path(text).expanduser().absolute()))

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    def __str__(self) -> str:
        if self.is_local:
            with suppress(ValueError, OSError):
                return str(Path(self.url).relative_to(Path.cwd()))
        return self.url

    def backend(self) -> Any:
        if not self.is_local:
            settings = tuple(
                (name, value) for name, value in os.environ.items() if name.startswith("AWS_")
            )
            return _remote(self.url, settings)
        if not os.path.isdir(self.url):
            raise FileNotFoundError(f"there is no folder {self.url}")
        return obstore.store.LocalStore(self.url)

    @contextmanager
    def explaining(self, action: str, key: str) -> Iterator[None]:
        """Turn a failure of the storage into one message."""
        try:
            yield
        except (BaseError, OSError) as error:
            if self.is_local:
                check = "space and permissions"
            else:
                check = "the bucket and the AWS_* settings"
            raise JobError(
                f"Can't {action} {self}/{key}: {_first_line(error)}. Check {check}, then run the "
                "same command again."
            ) from None

    def read(self, key: str) -> bytes | None:
        with self.explaining("read", key), suppress(FileNotFoundError):
            return bytes(obstore.get(self.backend(), key).bytes())
        return None

    def write(self, key: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""
        with self.explaining("write", key):
            obstore.put(self.backend(), key, content, use_multipart=False)

    def create(self, key: str, content: bytes) -> bool:
        """Write unless the key exists. Of several callers, one wins."""
        with self.explaining("write", key), suppress(AlreadyExistsError):
            obstore.put(self.backend(), key, content, mode="create")
            return True
        return False

    def keys(self, folder: str) -> list[str]:
        """Every file below ``folder``, relative to it."""
        with self.explaining("list", folder), suppress(FileNotFoundError):
            found = obstore.list(self.backend(), folder or None).collect()
            return [entry["path"].removeprefix(folder).lstrip("/") for entry in found]
        return []

    def children(self, folder: str = "") -> list[str]:
        """The names of the files and folders directly in ``folder``."""
        with self.explaining("list", folder), suppress(FileNotFoundError):
            found = obstore.list_with_delimiter(self.backend(), folder or None)
            files = [entry["path"] for entry in found["objects"]]
            paths = [*found["common_prefixes"], *files]
            return [path.rpartition("/")[2] for path in paths]
        return []

    def delete(self, key: str) -> None:
        """Remove a file or a folder, if it is there."""
        with self.explaining("delete", key), suppress(FileNotFoundError):
            if not self.is_local:
                below = [f"{key}/{name}" for name in self.keys(key)]
                obstore.delete(self.backend(), [key, *below])
            elif Path(self.url, key).is_dir():
                shutil.rmtree(Path(self.url, key))
            else:
                Path(self.url, key).unlink()

    def make_folder(self) -> None:
        if self.is_local:
            try:
                Path(self.url).mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise InputError(
                    f"Can't make the folder {self}: {error.strerror}. Choose another output."
                ) from None

    def damaged(self, key: str, fault: str) -> InputError:
        return InputError(
            f"{self}/{key} is {fault}. Restore the file, or write the store again with --overwrite."
        )
