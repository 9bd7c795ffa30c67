"""What a search asks for, in one form."""

import io
import os
import unicodedata
from collections.abc import Iterable, Iterator
from typing import IO, Any, TypeAlias

from PIL import Image, ImageOps

from dxm._data.image_addresses import ImageAddress, ImageBytes
from dxm._data.parameters import COUNT, COUNT_OR_ZERO
from dxm._errors import InputError
from dxm._index.conditions import Where, listed
from dxm._report.search_results import query_files
from dxm._store.files import Location
from dxm._types import RowsLike

Queries: TypeAlias = RowsLike | Location | Iterable[Location] | None
OneImage: TypeAlias = Location | bytes | IO[bytes] | Image.Image
Images: TypeAlias = Iterable[OneImage] | OneImage | None
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
INVISIBLE = ("Zs", "Zl", "Zp", "Cc", "Cf")  # Unicode's spaces and control characters
NO_QUERY = "Give a query: --row, --id, --queries, --text, --image or --all-rows."


class SearchRequest:
    def __init__(
        self,
        *,
        source: str | None,
        target: str | None,
        rows: Any = None,
        ids: Any,
        queries: Any = None,
        text: Any,
        image: Any,
        all_rows: bool = False,
        top: int = 1,
        where: Where = None,
        explain: bool,
    ) -> None:
        COUNT.check("top", top)
        self.rows = as_list(rows)
        for row in self.rows:
            COUNT_OR_ZERO.check("A row", row)
        texts = as_list(text)
        for one in texts:
            if not isinstance(one, str):
                raise InputError(f"A text query must be a string, not {one!r}.")
            if all(unicodedata.category(character) in INVISIBLE for character in one):
                raise InputError("A text query is empty. Give some words to search for.")
        images = [_image_address(one, number) for number, one in enumerate(as_list(image), 1)]
        #: Texts, or the addresses of images.
        self.raw: list[ImageAddress] = []
        for modality, items in {"text": texts, "image": images}.items():
            if items and source not in (None, modality):
                raise InputError(
                    f"--{modality} gives {modality} queries, but the others are {source}."
                )
            if items:
                source, self.raw = modality, items
        if isinstance(queries, Iterator):
            queries = list(queries)  # a search may have to start again
        #: A matrix of features, or the addresses of files that hold one.
        self.features = None if isinstance(queries, list | tuple) and not queries else queries
        #: The files that queries are read from.
        self.files = query_files(queries, images)
        self.source, self.target = source, target
        self.ids = [str(name) for name in as_list(ids)]
        self.all_rows = all_rows
        self.top = top
        self.where = listed(where)
        self.explain = explain

    def direction(self, modalities: list[str]) -> tuple[str, str]:
        source, target = self.source, self.target
        if self.raw and source not in modalities:
            raise InputError(
                f"--{source} needs a modality named {source!r}, with an encoder. There are: "
                f"{', '.join(modalities)}. Search those with --row, --id or --queries."
            )
        for name in (source, target):
            if name is not None:
                known_modality(name, modalities)
        if len(modalities) == 1:
            return modalities[0], modalities[0]
        others = [name for name in modalities if name not in (source, target)]
        if len(others) == 1:
            source = source or others[0]
            target = target or others[0]
        if source is not None and target is not None:
            return source, target
        if not (self.rows or self.ids or self.all_rows or self.raw) and self.features is None:
            raise InputError(NO_QUERY)
        raise InputError(f"Choose --from and --to among: {', '.join(modalities)}.")


def known_modality(name: str, modalities: list[str]) -> None:
    if name not in modalities:
        raise InputError(f"There is no modality {name!r}. There are: {', '.join(modalities)}.")


def as_list(values: Any) -> list[Any]:
    """Of an argument that takes None, one value or several."""
    if values is None:
        return []
    is_one = isinstance(values, str | bytes | bytearray | memoryview) or hasattr(values, "read")
    if is_one or not isinstance(values, Iterable):
        return [values]
    return list(values)


def _image_address(image: Any, number: int) -> ImageAddress:
    if isinstance(image, str | os.PathLike):
        return os.fsdecode(image)
    name = getattr(image, "name", None)
    if isinstance(image, Image.Image):
        content = io.BytesIO()
        upright = ImageOps.exif_transpose(image)
        upright.save(content, "PNG" if upright.mode in PNG_MODES else "TIFF")
        image = content.getvalue()
    elif hasattr(image, "read"):
        image = image.read()
    if not isinstance(image, bytes | bytearray | memoryview):
        raise InputError(
            "An image query is a path, bytes, a file opened for bytes or a PIL image, not "
            f"{type(image).__name__}."
        )
    return ImageBytes(name if isinstance(name, str) else f"image {number}", bytes(image))
