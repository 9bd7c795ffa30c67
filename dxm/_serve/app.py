"""The routes, and the OpenAPI document that describes them."""

from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, Any

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from dxm._serve import limits, schemas
from dxm._serve.collection import PAGE_PARTS, Collection
from dxm._serve.guard import API, Access, Guard, Metrics
from dxm._serve.replies import Refusal, error_reply
from dxm._serve.uploads import Posted
from dxm._version import __version__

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
#: More threads than this would only take turns at Python's lock.
THREADS = 4
MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
UNKNOWN = {
    404: "There is no such route. /openapi.json lists them.",
    405: "The route doesn't take this method. The server only reads.",
}


def application(collection: Collection, access: Access) -> FastAPI:
    app = FastAPI(
        title="dxm",
        version=__version__,
        description=DESCRIPTION,
        docs_url=None,  # these two pages load their scripts from the network
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _refused, RequestValidationError: _invalid},
    )
    _add_api(app, collection)
    _add_page(app)
    health_thread = CapacityLimiter(1)  # a busy server is still a healthy one

    @app.get("/healthz", responses={503: {"model": schemas.Error}})
    async def health() -> Response:
        """Whether the index can be read."""
        return await to_thread.run_sync(collection.health, limiter=health_thread)

    @app.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        """Counts and times of requests, and the process's memory."""
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    _document_token(app, needs_token=bool(access.token))
    metrics = Metrics(getattr(route, "path", "/") for route in app.routes)
    app.add_middleware(Guard, access=access, metrics=metrics)
    return app


def _document_token(app: FastAPI, needs_token: bool) -> None:
    """The guard asks for the token, so FastAPI doesn't know of it. It keeps the document."""
    document = app.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        if needs_token and path.startswith(API):
            for operation in operations.values():
                operation["security"] = [{"token": []}]


def _add_api(app: FastAPI, collection: Collection) -> None:
    # Encoders work one at a time, and their queue must not hold up the quick requests.
    quick, encoding = CapacityLimiter(THREADS), CapacityLimiter(2)

    async def answer(make: Callable[..., Response], *given: Any, encodes: bool = False) -> Response:
        lane = encoding if encodes else quick
        return await to_thread.run_sync(collection.answer, partial(make, *given), limiter=lane)

    get = partial(app.get, responses=FAILURES)

    @get("/api/search", response_model=schemas.Results)
    async def search(asked: Annotated[schemas.Search, Query()]) -> Response:
        """The best items for texts, or for items of the index."""
        return await answer(collection.search, asked, encodes=bool(asked.text))

    @app.post(
        "/api/search", response_model=schemas.Results, responses=FAILURES, openapi_extra=POSTED
    )
    async def search_with_a_body(request: Request) -> Response:
        """The same, and for features or uploaded images. The address may hold keys as well."""
        posted = await Posted.read(request)
        asked = await to_thread.run_sync(posted.parsed, schemas.PostedSearch, limiter=quick)
        encodes = bool(asked.text or posted.images)
        return await answer(collection.search, asked, asked.queries, posted.images, encodes=encodes)

    @get("/api/collection")
    async def describe() -> Response:
        """The modalities with their counts and encoders, and the keys that conditions take."""
        return await answer(collection.describe)

    @get("/api/items", response_model=schemas.Items)
    async def browse(asked: Annotated[schemas.Browsing, Query()]) -> Response:
        """Items in the index's own order."""
        return await answer(collection.browse, asked)

    @get("/api/item")
    async def item(asked: Annotated[schemas.ModalItemName, Query()]) -> Response:
        """An item with previews, `companions` such as other captions, and possible `searches`."""
        return await answer(collection.item, asked.modality, asked.id)

    @get("/api/picture", response_class=Response)
    async def picture(asked: Annotated[schemas.ItemName, Query()]) -> Response:
        """An item's image as a JPEG of up to 1,024 pixels a side, if the server has `--images`."""
        return await answer(collection.picture, asked.id, encodes=True)

    @app.get("/api/page/filters", include_in_schema=False)
    async def page_filters(asked: Annotated[schemas.PageFilters, Query()]) -> Response:
        return await answer(collection.page_filters, asked)

    async def page(request: Request) -> Response:
        posted = await Posted.read(request)
        asked = await to_thread.run_sync(posted.parsed, schemas.PageSearch, limiter=quick)
        part, encodes = request.scope["path"].rpartition("/")[2], bool(asked.text or posted.images)
        return await answer(collection.page, part, asked, posted.images, encodes=encodes)

    for part in PAGE_PARTS:
        app.add_api_route(f"/api/page/{part}", page, methods=["POST"], include_in_schema=False)


def _add_page(app: FastAPI) -> None:
    """Its files are read now, so that no request leads to a file's name."""
    assets = {
        file.name: file.read_bytes() for file in files("dxm._serve").joinpath("page").iterdir()
    }
    route = partial(app.api_route, methods=["GET", "HEAD"], include_in_schema=False)

    @route("/page/{name}")
    async def asset(name: str) -> Response:
        if name not in assets:
            raise Refusal(404, UNKNOWN[404])
        return Response(assets[name], media_type=MEDIA_TYPES.get(PurePath(name).suffix))

    @route("/")
    async def page() -> Response:
        return await asset("index.html")


async def _refused(request: Request, error: HTTPException) -> Response:
    is_ours = isinstance(error, Refusal)
    message = error.detail if is_ours else UNKNOWN.get(error.status_code, error.detail)
    return error_reply(error.status_code, message, error.headers)


async def _invalid(request: Request, error: RequestValidationError) -> Response:
    return error_reply(400, schemas.complaint(error.errors()))
