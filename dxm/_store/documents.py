"""Checksummed JSON, kept as the attributes of a Zarr group."""

import hashlib
import json
from typing import Any

from dxm._errors import InputError, JobError, rereadable
from dxm._store.files import Files

FORMAT_VERSION = 3


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def _key(group: str) -> str:
    return f"{group}/zarr.json".lstrip("/")


def write_document(files: Files, group: str, content: Any) -> None:
    attributes = {"format_version": FORMAT_VERSION, "checksum": digest(content), "dxm": content}
    if files.fence and not group:
        # No two writers' manifests are alike, so a bucket never gives them the same version.
        attributes["writer"] = files.fence.rpartition("/")[2]
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    files.write(_key(group), json.dumps(document).encode())


def read_document(files: Files, group: str) -> Any:
    """The content, or None if the group is absent or was not written by dxm."""
    content, _ = read_with_version(files, group)
    return content


@rereadable
def read_with_version(files: Files, group: str) -> tuple[Any, int]:
    raw = files.read(_key(group))
    if raw is None:
        return None, FORMAT_VERSION
    try:
        attributes = json.loads(raw).get("attributes", {})
        if "dxm" not in attributes:
            return None, FORMAT_VERSION
        version, checksum = int(attributes["format_version"]), attributes["checksum"]
    except (ValueError, KeyError, AttributeError, TypeError):
        raise files.damaged(_key(group), "damaged: it can't be parsed") from None
    if version > FORMAT_VERSION:
        raise LaterFormatError(
            f"{files} has format version {version}, and this dxm reads up to {FORMAT_VERSION}. "
            "Upgrade dxm."
        )
    if checksum != digest(attributes["dxm"]):
        raise files.damaged(_key(group), "damaged: its checksum doesn't match")
    return attributes["dxm"], version


class LaterFormatError(InputError):
    """The store comes from a later dxm."""


class ReplacedError(JobError):
    """A store changed under its reader, and what that was reading is gone."""

    @classmethod
    def of(cls, files: Files) -> "ReplacedError":
        return cls(
            f"{files} was replaced while it was being read. Open it again, or run the same command "
            "again."
        )


def missing(files: Files, key: str) -> Exception:
    """The error for a file that a manifest led to, and that isn't there."""
    if files.opened and files.opened != digest(read_document(files, "")):
        return ReplacedError.of(files)
    return files.damaged(key, "missing")
