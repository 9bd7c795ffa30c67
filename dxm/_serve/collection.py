"""An open index's answers to requests. Everything here runs in a worker thread."""

import io
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath
from typing import Any

import numpy as np
from fastapi import Response
from PIL import Image

from dxm._errors import InputError, JobError, collected_warnings, warn
from dxm._index.index import Index
from dxm._report.tables import csv_table, metadata_headings
from dxm._serve import limits, showing
from dxm._serve.facets import ConditionError, Facets
from dxm._serve.originals import Originals
from dxm._serve.page_results import PageResults
from dxm._serve.replies import Refusal, add_warnings, csv_reply, json_reply
from dxm._serve.schemas import Browsing, PageFilters, PageSearch, Search
from dxm._serve.uploads import check_image
from dxm._store.files import DamagedError
from dxm._store.row_table import FILE

FLAG = re.compile(r"(?<![\w'\"-])--(?=(from|to|row|id|queries|text|image|where)\b)")
PAGE_PARTS: dict[str, Callable[[PageResults], Any]] = {
    "results": PageResults.stretch,
    "table": PageResults.table,
    "reasons": PageResults.reasons,
}

log = logging.getLogger("dxm.serve")


class Collection:
    def __init__(self, index: Index, originals: Originals | None) -> None:
        self._index = index
        self._originals = originals
        self._location = re.compile(rf"(?<![^ ]){re.escape(str(index._files))}(?= has| holds|, )")

    def answer(self, make: Callable[[], Response]) -> Response:
        """With its warnings. A fault of the request is a 400, and one of the store a 503."""
        try:
            with collected_warnings() as warnings:
                reply = make()
        except (DamagedError, JobError, OSError, MemoryError) as error:
            raise _unavailable(error) from None
        except ConditionError as error:
            self.health()
            message = self._for_clients(str(error))
            return json_reply({"error": message, "condition": error.condition}, 400)
        except InputError as error:
            self.health()
            raise Refusal(400, self._for_clients(str(error))) from None
        add_warnings(reply, [self._for_clients(message) for message in warnings])
        return reply

    def _for_clients(self, message: str) -> str:
        """They have keys for the command's flags, and needn't know where the index is."""
        message = self._location.sub("the collection", message, count=1)
        return FLAG.sub("", re.sub("^the collection", "The collection", message))

    def health(self) -> Response:
        try:
            self._index._snapshot()
        except (InputError, JobError, OSError) as error:
            raise _unavailable(error) from None
        return json_reply({"status": "ok"})

    def warm_up(self) -> None:
        """Load what searches need, so that the first visitor waits no longer than the others."""
        modalities = self._index._consistently(showing.modalities)
        for source, target in itertools.product(modalities, repeat=2):
            with collected_warnings(), suppress(InputError):  # such as a modality without items
                self._index.search(source=source, target=target, rows=0)
        fullest = max(modalities, key=lambda name: modalities[name]["items"])
        self._load_words(fullest)
        examples = {"text": "a photograph", "image": Image.new("RGB", (64, 64))}
        for source, example in examples.items():
            if source in modalities and modalities[source]["encoder"]:
                self._load_encoder(source, fullest, example)
        self._check_originals(modalities)

    def _load_words(self, modality: str) -> None:
        """And the filters. The keeper is told if some words can't be found."""
        condition = "any~photograph"
        self.page_filters(PageFilters.model_validate({"to": modality, "where": condition}))
        fields = self._index._snapshot().fields
        for note in fields.reservations(fields.parse(condition)):
            warn(note)

    def _load_encoder(self, source: str, target: str, example: Any) -> None:
        try:
            with collected_warnings():
                self._index.search(target=target, **{source: example})
        except InputError as error:
            warn(f"Visitors can't search with a new {source}. {error}")

    def _check_originals(self, modalities: dict[str, Any]) -> None:
        if self._originals is None:
            return
        if "image" not in modalities:
            raise InputError("--images and --originals are for an index with the modality image.")
        names = [item["id"] for item in self._index.browse("image").items]
        if self._originals.as_indexed:
            segments = self._index._snapshot().manifest.segments
            if segments and not any(FILE in segment.columns for segment in segments):
                warn("This index doesn't know its files. Run `dxm index SOURCE -o INDEX` on it.")
        elif names and not any(map(self._originals.has_file, names)):
            warn(f"--images has no file {names[0]!r}. Name the folder that the ids start from.")

    def describe(self) -> Response:
        about = self._index._consistently(showing.collection)
        about["name"] = PurePosixPath(self._index._files.url).name.removesuffix(".zarr")
        about["pictures"] = self._originals is not None
        about["limits"] = {
            "top": limits.TOP,
            "count": limits.HITS,
            "previews": limits.PREVIEWS,
            "text": limits.TEXT_CHARACTERS,
            "upload": limits.BODY_BYTES,
        }
        return json_reply(about)

    def search(
        self, asked: Search, features: Sequence[list[float]] = (), images: Sequence[bytes] = ()
    ) -> Response:
        _check_amounts(asked, len(features) + len(images))
        if len({len(row) for row in features}) > 1:
            raise Refusal(400, "The rows of queries differ in length.")
        for image in images:
            check_image(image)
        found = self._index.search(
            source=asked.source,
            target=asked.target,
            rows=asked.row,
            ids=asked.id,
            text=asked.text,
            # As an array and as files in memory, neither of which can be taken for a path.
            queries=np.array(features, float) if features else None,
            image=[io.BytesIO(image) for image in images],
            top=asked.top,
            where=asked.where,
            explain=asked.explain,
        )
        if asked.format == "csv":
            return csv_reply(found._csv(), "results.csv")
        results = found.results
        for answer in results:
            del answer["hits"][: asked.offset]
            if asked.previews:
                self._add_previews(found.target, answer["hits"])
        return json_reply({"results": results, "synthetic": found.synthetic})

    def browse(self, asked: Browsing) -> Response:
        if asked.previews:
            _check_previews(asked.count)
        stretch = {"offset": asked.offset, "count": asked.count}
        listing = self._index.browse(asked.modality, where=asked.where, **stretch)
        items = listing.items
        if asked.format == "csv":
            return csv_reply(_as_csv(items), "items.csv")
        if asked.previews:
            self._add_previews(asked.modality, items)
        return json_reply({"total": listing.total, "items": items, "synthetic": listing.synthetic})

    def page_filters(self, asked: PageFilters) -> Response:
        keys = self._index._consistently(lambda now: Facets(now, asked).describe())
        return json_reply({"keys": keys})

    def page(self, part: str, asked: PageSearch, images: Sequence[bytes]) -> Response:
        """The page's ``results``, their ``table``, or the ``reasons`` for one of them."""
        if part == "results":
            _check_previews(asked.top - asked.offset)
        most = limits.TOP if asked.text or asked.id or images else asked.offset + limits.HITS
        if asked.top > most:
            raise Refusal(400, f"top may be up to {most}.")
        for image in images:
            check_image(image)
        read = PAGE_PARTS[part]
        content = self._index._consistently(lambda now: read(PageResults(now, asked, images)))
        return csv_reply(content, "results.csv") if part == "table" else json_reply(content)

    def _add_previews(self, modality: str, cards: list[dict[str, Any]]) -> None:
        self._index._consistently(partial(showing.add_previews, modality=modality, cards=cards))

    def item(self, modality: str, name: str) -> Response:
        read = partial(showing.item, modality=modality, name=name)
        return json_reply(self._index._consistently(read))

    def picture(self, name: str) -> Response:
        names, digest = self._index._consistently(partial(showing.original, name=name))
        content = self._originals.picture(names, digest) if self._originals else None
        if content is None:
            if self._originals:
                log.warning("The file of %r is missing or changed, so it is shown small.", name)
            raise Refusal(404, "There is no larger picture of this item.")
        return Response(content, media_type="image/jpeg")


def _check_amounts(asked: Search, n_posted: int) -> None:
    n_queries = len(asked.text) + len(asked.id) + len(asked.row) + n_posted
    if not n_queries:
        raise Refusal(400, "Give a query: text, id or row, or by POST queries or an image.")
    if n_queries > limits.QUERIES or n_queries * asked.top > limits.HITS:
        most = f"{limits.QUERIES} queries and {limits.HITS} hits"
        raise Refusal(400, f"A request may ask for up to {most} in all.")
    if asked.explain and n_queries * asked.top > limits.EXPLANATIONS:
        raise Refusal(400, f"A request may ask to explain up to {limits.EXPLANATIONS} hits.")
    if asked.offset and asked.format == "csv":
        raise Refusal(400, "offset doesn't go with format=csv.")
    if asked.previews:
        _check_previews(n_queries * (asked.top - asked.offset))


def _check_previews(count: int) -> None:
    if count > limits.PREVIEWS:
        raise Refusal(
            400, f"Up to {limits.PREVIEWS} items come with previews. Use offset for more."
        )


def _as_csv(items: list[dict[str, Any]]) -> bytes:
    header = ["id", "labels"]
    columns = metadata_headings(items, header)
    rows = (
        [item["id"], "; ".join(item["labels"]), *map(item["metadata"].get, columns)]
        for item in items
    )
    return csv_table([*header, *columns.values()], rows)


def _unavailable(error: BaseException) -> Refusal:
    log.error("Error: %s", error)
    return Refusal(503, "The index can't be read now. The server's log has the cause.")
