"""Opening images as a viewer shows them."""

import base64
import hashlib
import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dxm._errors import InputError

LONGEST_SIDE = 1024
THUMBNAIL_SIDE = 192


def open_image(path: str) -> Image.Image:
    """Upright RGB on white, and no larger than any encoder needs."""
    if not path:
        raise InputError("no image is named.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            stored.draft(None, (LONGEST_SIDE, LONGEST_SIDE))
            image = ImageOps.exif_transpose(stored)
            image = _on_white(_in_eight_bits(image))
    except Exception as error:  # decoders fail on damaged files in every way there is
        cause = getattr(error, "strerror", None) or str(error).partition(" '")[0]
        raise InputError(f"{path} can't be read as an image: {cause}.") from None
    image = image.convert("RGB")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deeper pixels, which Pillow would clip."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, float)).clip(0)
    white = 65535 if image.mode.startswith("I;16") else values.max() or 1
    return Image.fromarray(np.rint(255 * values / white).astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    background = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(background, image.convert("RGBA"))


def thumbnail(image: Image.Image) -> str:
    small = image.copy()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    out = io.BytesIO()
    small.save(out, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()


def inspect_images(paths: list[str]) -> list[tuple[str, str | None]]:
    """For each, a digest of the file and what is wrong with it, if anything."""
    findings: list[tuple[str, str | None]] = []
    for path in paths:
        try:
            open_image(path)
            content = hashlib.sha256(Path(path).read_bytes())
            findings.append((content.hexdigest()[:32], None))
        except InputError as error:
            findings.append(("", str(error)))
    return findings
