"""What the OpenAPI document needs beyond what FastAPI finds in the routes."""

from typing import Any

from fastapi import FastAPI

from dxm._serve import limits, schemas
from dxm._serve.guard import API

DESCRIPTION = (
    "Searches one index, and changes nothing. "
    f"A request may have {limits.QUERIES} queries, {limits.HITS:,} hits in all, and a body of "
    f"{limits.BODY_BYTES / 1e6:g} MB. An image may have {limits.JPEG_PIXELS / 1e6:g} megapixels as "
    f"JPEG, or {limits.PIXELS / 1e6:g} in another format. "
    f"While {limits.REQUESTS} requests are under way, further ones get the status 503."
)
FAILURES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": schemas.Error, "description": "The request is wrong, or lacks the token."},
    "503": {"model": schemas.Error, "description": "The server is busy, or its index is gone."},
}
IMAGE = {"type": "string", "format": "binary"}
FORM = {"image": IMAGE, **schemas.Search.model_json_schema()["properties"]}
POSTED = {
    "requestBody": {
        "content": {
            "application/json": {"schema": schemas.PostedSearch.model_json_schema()},
            "multipart/form-data": {"schema": {"type": "object", "properties": FORM}},
            "image/*": {"schema": IMAGE},
        }
    }
}


def complete(app: FastAPI, needs_token: bool) -> dict[str, Any]:
    """The guard asks for the token, so FastAPI doesn't know of it. It keeps the document."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        if needs_token and path.startswith(API):
            for operation in operations.values():
                operation["security"] = [{"token": []}]
    return document
