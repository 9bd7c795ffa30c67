"""Answers as JSON or CSV, and every failure as ``{"error": …}``."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import HTTPException, Response

WARNINGS_HEADER = "DXM-Warnings"
#: Proxies refuse headers of more than a few kilobytes.
WARNINGS_BYTES = 3000
WARNING_CHARACTERS = 240


class Refusal(HTTPException):
    """A request that gets this status and message, which the client may read."""


def json_reply(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    body = json.dumps(content, separators=(",", ":"))
    return Response(body, status, headers, "application/json")


def error_reply(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    return json_reply({"error": message}, status, headers)


def csv_reply(content: bytes, name: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(content, headers=headers, media_type="text/csv")


def add_warnings(reply: Response, messages: Sequence[str]) -> None:
    """In a header, since the body is the command's, which prints them elsewhere too."""
    shown = [_shortened(message) for message in dict.fromkeys(messages)]
    while len(json.dumps(shown)) > WARNINGS_BYTES:
        shown.pop()
    if shown:
        reply.headers[WARNINGS_HEADER] = json.dumps(shown).replace("\x7f", "\\u007f")


def _shortened(message: str) -> str:
    if len(message) <= WARNING_CHARACTERS:
        return message
    half = WARNING_CHARACTERS // 2
    return f"{message[:half]}…{message[-half:]}"
