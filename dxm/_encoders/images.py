"""Opening images as a viewer shows them."""

import base64
import io
import json
import os
import struct
import warnings
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from dxm._data.image_addresses import ImageAddress, image_digest, let_settle, read_bytes, stamp_of
from dxm._data.photo_tags import tags_of
from dxm._errors import InputError, rereadable
from dxm._extras import how_to_add
from dxm._forking import ForkSafeLock
from dxm._runtime.faults import raise_if_of_the_machine

MOST_PIXELS = 250_000_000
#: A larger image is shrunk before anything else, since each conversion would copy it.
MANY_PIXELS = 64_000_000
LONGEST_SIDE = 1024
THUMBNAIL_SIDE = 192
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
JPEG_FILLER = bytes(range(37, 250, 3)) * 4
#: Cameras and scanners keep 8 or 12 bits in files of 16, which don't say so.
WHITES = (255, 4095, 65535)
#: Pillow's mode for the pixels that a colour profile describes.
PROFILE_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}

_pillows_limit = ForkSafeLock()


class MissingDecoderError(InputError):
    """The image may be sound, so ``--skip-bad`` must not drop it."""


class Finding(NamedTuple):
    """What a first look at an image shows."""

    digest: str = ""
    #: Empty for an image that is no file of its own.
    stamp: str = ""
    #: As JSON.
    tags: str = "{}"
    fault: str | None = None


class _Wanted(NamedTuple):
    #: A JPEG is shrunk as it is decoded, but not below this.
    side: int = LONGEST_SIDE
    true_colours: bool = False
    #: Whether the image's ``info`` is to hold its tags.
    tags: bool = False


def open_image(address: ImageAddress, true_colours: bool = True) -> Image.Image:
    """Upright sRGB on white, and no larger than any encoder needs.

    Without ``true_colours``, its colour profile is ignored and floats are scaled to the brightest.
    """
    image, _ = _read(address, _Wanted(true_colours=true_colours))
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


def inspect_images(addresses: list[ImageAddress]) -> list[Finding]:
    findings = []
    for address in addresses:
        stamp = _settled_stamp(address)  # first, so that a write during the read shows next time
        try:
            image, content = _read(address, _Wanted(side=1, tags=True))  # damage shows at any scale
            tags = json.dumps(image.info, ensure_ascii=False)
            findings.append(Finding(image_digest(content), stamp, tags))
        except MissingDecoderError:
            raise
        except InputError as error:
            findings.append(Finding(fault=str(error)))
    return findings


def _settled_stamp(address: ImageAddress) -> str:
    if isinstance(address, str):
        with suppress(OSError, ValueError):  # reading it gives the reason
            status = os.stat(address)
            let_settle(status)
            return stamp_of(status)
    return ""


@rereadable
def _read(address: ImageAddress, wanted: _Wanted) -> tuple[Image.Image, bytes]:
    """The image and its file's bytes."""
    if not address:
        raise InputError("no image is named.")
    try:
        content = read_bytes(address)
        image = _decoded(content, wanted)
    except UnidentifiedImageError:
        raise InputError(
            f"{address} can't be read as an image: cannot identify image file."
        ) from None
    except MissingDecoderError:
        raise MissingDecoderError(
            f"{address} is a HEIC image, which needs pillow-heif. {how_to_add('extract')}"
        ) from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{address} is too large: dxm reads up to {MOST_PIXELS // 10**6} megapixels. Save a "
            "smaller copy in its place."
        ) from None
    except Exception as error:  # decoders fail on damaged files in every way there is
        raise_if_of_the_machine(error, address)
        cause = getattr(error, "strerror", None) or str(error).partition(" '")[0].strip()
        raise InputError(f"{address} can't be read as an image: {cause}.") from None
    return image, content


def _decoded(content: bytes, wanted: _Wanted) -> Image.Image:
    load_decoder(content)
    try:
        return _of_any_size(content, wanted)
    except OSError:
        if not content.startswith(JPEG_START):
            raise
        # With an end mark, any stump of a JPEG decodes. Only a whole one ignores what is put
        # before the mark.
        content = content.removesuffix(JPEG_END[:1])
        wanted = wanted._replace(side=LONGEST_SIDE)
        ended = _of_any_size(content + JPEG_END, wanted)
        padded = _of_any_size(content + JPEG_FILLER + JPEG_END, wanted)
        if ended.tobytes() != padded.tobytes():
            raise
        return ended


def _of_any_size(content: bytes, wanted: _Wanted) -> Image.Image:
    """Pillow's own limit is below a phone's largest size, and one setting for the whole process."""
    with suppress(Image.DecompressionBombError):
        return _as_shown(content, wanted)
    with _pillows_limit:
        usual = Image.MAX_IMAGE_PIXELS
        Image.MAX_IMAGE_PIXELS = MOST_PIXELS // 2  # it refuses twice as many
        try:
            return _as_shown(content, wanted)
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _as_shown(content: bytes, wanted: _Wanted) -> Image.Image:
    with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content)) as stored:
        if stored.width * stored.height > MOST_PIXELS:  # a program may have lifted Pillow's limit
            raise Image.DecompressionBombError
        stored.draft(None, (wanted.side, wanted.side))
        stored.load()
        tags = tags_of(stored) if wanted.tags else {}
        profile = stored.info.get("icc_profile") if wanted.true_colours else None
        with suppress(ValueError, TypeError, SyntaxError, struct.error):  # for damaged EXIF
            ImageOps.exif_transpose(stored, in_place=True)
        image = _in_eight_bits(_manageable(stored), wanted.true_colours)
        image = _in_srgb(image, profile) if profile else _on_white(image)
        image.info = tags  # type: ignore[assignment]
        return image


def load_decoder(content: bytes) -> None:
    """Pillow brings every decoder but that for HEIC."""
    if content[4:8] != b"ftyp" or content[8:12] not in HEIC_BRANDS or b"avif" in content[:40]:
        return
    try:
        import pillow_heif
    except ImportError:
        raise MissingDecoderError from None
    if "HEIF" not in Image.OPEN:
        pillow_heif.register_heif_opener()


def _manageable(image: Image.Image) -> Image.Image:
    if image.width * image.height <= MANY_PIXELS:
        return image
    # Pixels of any mode can be picked, and so many that the later averaging still smooths them.
    step = -(-max(image.size) // (4 * LONGEST_SIDE))
    size = (max(image.width // step, 1), max(image.height // step, 1))
    return image.resize(size, Image.Resampling.NEAREST)


def _in_eight_bits(image: Image.Image, true_colours: bool) -> Image.Image:
    """Scale deeper pixels, which Pillow would clip."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, float)).clip(0)
    white = values.max() or 1
    if image.mode.startswith("I;16") or true_colours:
        levels = (1,) if image.mode == "F" else WHITES
        white = min((level for level in levels if level >= white), default=white)
    return Image.fromarray(np.rint(255 * values / white).astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    """In RGB."""
    if image.mode not in ("RGB", "L") or image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes) -> Image.Image:
    """As viewers do, this ignores a profile that is damaged or for another kind of pixel."""
    mode = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode).replace("P", "RGB")
    transform = _transform_to_srgb(profile)
    if transform is None or transform.input_mode != mode:
        return _on_white(image)
    small = image if mode == "CMYK" else _on_white(image)
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))  # the transform is slow on every pixel
    return transform.apply(small.convert(mode))


@lru_cache(maxsize=16)
def _transform_to_srgb(profile: bytes) -> ImageCms.ImageCmsTransform | None:
    with suppress(OSError, KeyError, TypeError, ImageCms.PyCMSError):
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = PROFILE_MODES[source.profile.xcolor_space.strip()]
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    return None


def thumbnail(image: Image.Image) -> str:
    small = image.copy()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    out = io.BytesIO()
    small.save(out, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()
