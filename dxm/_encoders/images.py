"""Opening images as a viewer shows them."""

import base64
import hashlib
import io
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dxm._errors import InputError

LONGEST_SIDE, THUMBNAIL_SIDE = 1024, 192


def open_image(path: str) -> Image.Image:
    """Upright RGB on white, and no larger than any encoder needs."""
    if not path:
        raise InputError("no image is named.")
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as stored:
            stored.draft(None, (LONGEST_SIDE, LONGEST_SIDE))
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits
                values = np.nan_to_num(np.asarray(image, float)).clip(0)
                white = 65535 if image.mode.startswith("I;16") else values.max() or 1
                image = Image.fromarray(np.rint(255 * values / white).astype(np.uint8))
            image = Image.alpha_composite(
                Image.new("RGBA", image.size, "white"), image.convert("RGBA")
            )
    except Exception as error:  # decoders fail on damaged files in every way there is
        cause = getattr(error, "strerror", None) or str(error).partition(" '")[0]
        raise InputError(f"{path} can't be read as an image: {cause}.") from None
    image = image.convert("RGB")
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def thumbnail(image: Image.Image) -> str:
    small, out = image.copy(), io.BytesIO()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    small.save(out, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()


def inspect_images(paths: list[str]) -> list[tuple[str, str | None]]:
    """For each, a digest of the file and what is wrong with it, if anything."""
    findings: list[tuple[str, str | None]] = []
    for path in paths:
        try:
            open_image(path)
            findings.append((hashlib.sha256(Path(path).read_bytes()).hexdigest()[:32], None))
        except InputError as error:
            findings.append(("", str(error)))
    return findings
