"""What a POST brings: keys as JSON or as a form, and images, which are measured before decoding."""

import io
from dataclasses import dataclass, field
from typing import Any, TypeVar

from fastapi import Request
from PIL import Image
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json
from starlette.datastructures import ImmutableMultiDict, UploadFile

from dxm._encoders.images import MissingDecoderError, load_decoder
from dxm._serve import limits
from dxm._serve.replies import Refusal
from dxm._serve.schemas import complaint

#: Pillow knows more, and hands some of those to other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF", "HEIF", "TIFF", "BMP")
UNREADABLE = "The upload is not an image in JPEG, PNG, WebP, GIF, AVIF, HEIC, TIFF or BMP."
FORM_FIELDS = 200

Model = TypeVar("Model", bound=BaseModel)


@dataclass
class Posted:
    keys: dict[str, Any]
    json: bytes = b""
    images: list[bytes] = field(default_factory=list)

    @classmethod
    async def read(cls, request: Request) -> "Posted":
        keys = request.query_params.multi_items()
        kind = request.headers.get("content-type", "").lower()
        if kind.startswith("multipart/form-data"):
            async with request.form(max_files=limits.UPLOADS, max_fields=FORM_FIELDS) as form:
                parts = form.multi_items()
                images = [await part.read() for _, part in parts if isinstance(part, UploadFile)]
            keys += [(key, part) for key, part in parts if isinstance(part, str)]
            return cls(_by_key(keys), images=images)
        body = await request.body()
        if kind.startswith(("image/", "application/octet-stream")):
            return cls(_by_key(keys), images=[body])
        return cls(_by_key(keys), json=body)

    def parsed(self, model: type[Model]) -> Model:
        try:
            keys = from_json(self.json, cache_strings=False) if self.json else {}
        except ValueError as error:
            raise Refusal(400, f"The body should be JSON, a form or an image: {error}.") from None
        try:
            return model.model_validate(self.keys | keys if isinstance(keys, dict) else keys)
        except ValidationError as error:
            raise Refusal(400, complaint(error.errors(include_input=False))) from None


def _by_key(pairs: list[tuple[str, str]]) -> dict[str, Any]:
    given: ImmutableMultiDict[str, str] = ImmutableMultiDict(pairs)
    lists = {key: given.getlist(key) for key in given}
    return {key: values if len(values) > 1 else values[0] for key, values in lists.items()}


def check_image(content: bytes) -> None:
    """A few kilobytes can unpack to gigabytes, so only the header is read."""
    most = limits.PIXELS
    try:
        load_decoder(content)
        Image.init()
        formats = [name for name in FORMATS if name in Image.OPEN]
        with Image.open(io.BytesIO(content), formats=formats) as image:
            if image.format in ("JPEG", "MPO"):
                most = limits.JPEG_PIXELS
            is_too_large = image.width * image.height > most
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        is_too_large = True
    except MissingDecoderError:
        raise Refusal(415, "This server can't read HEIC images. Send a JPEG.") from None
    except Exception:  # decoders fail on damaged files in every way there is
        raise Refusal(415, UNREADABLE) from None
    if is_too_large:
        allowed = f"{limits.JPEG_PIXELS / 1e6:g} megapixels as JPEG, or {limits.PIXELS / 1e6:g}"
        raise Refusal(413, f"An image may have up to {allowed} in another format.")
