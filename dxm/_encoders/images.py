"""Opening images as a viewer shows them."""

import base64
import hashlib
import io
import warnings

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from dxm._data.image_addresses import ImageAddress, read_bytes
from dxm._errors import InputError, rereadable
from dxm._extras import how_to_add
from dxm._runtime.faults import raise_if_of_the_machine

LONGEST_SIDE = 1024
THUMBNAIL_SIDE = 192
HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"
JPEG_FILLER = bytes(range(37, 250, 3)) * 4
#: Cameras and scanners keep 8 or 12 bits in files of 16, which don't say so.
WHITES = (255, 4095, 65535)


class MissingDecoderError(InputError):
    """The image may be sound, so ``--skip-bad`` must not drop it."""


def open_image(address: ImageAddress) -> Image.Image:
    """Upright RGB on white, and no larger than any encoder needs."""
    image, _ = _read(address, LONGEST_SIDE)
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return image


@rereadable
def _read(address: ImageAddress, side: int) -> tuple[Image.Image, bytes]:
    """The image and its file's bytes. A JPEG is shrunk as it is decoded, but not below ``side``."""
    if not address:
        raise InputError("no image is named.")
    try:
        content = read_bytes(address)
        image = _decoded(content, side)
    except UnidentifiedImageError:
        raise InputError(
            f"{address} can't be read as an image: cannot identify image file."
        ) from None
    except MissingDecoderError:
        raise MissingDecoderError(
            f"{address} is a HEIC image, which needs pillow-heif. {how_to_add('extract')}"
        ) from None
    except Exception as error:  # decoders fail on damaged files in every way there is
        raise_if_of_the_machine(error, address)
        cause = getattr(error, "strerror", None) or str(error).partition(" '")[0].strip()
        raise InputError(f"{address} can't be read as an image: {cause}.") from None
    return image, content


def _decoded(content: bytes, side: int) -> Image.Image:
    load_decoder(content)
    try:
        return _as_shown(content, side)
    except OSError:
        if not content.startswith(JPEG_START):
            raise
        # With an end mark, any stump of a JPEG decodes. Only a whole one ignores what is put
        # before the mark.
        content = content.removesuffix(JPEG_END[:1])
        ended = _as_shown(content + JPEG_END)
        padded = _as_shown(content + JPEG_FILLER + JPEG_END)
        if ended.tobytes() != padded.tobytes():
            raise
        return ended


def _as_shown(content: bytes, side: int = LONGEST_SIDE) -> Image.Image:
    with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(content)) as stored:
        stored.draft(None, (side, side))
        ImageOps.exif_transpose(stored, in_place=True)
        return _on_white(_in_eight_bits(stored))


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


def _in_eight_bits(image: Image.Image) -> Image.Image:
    """Scale deeper pixels, which Pillow would clip."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, float)).clip(0)
    white = values.max() or 1
    if image.mode.startswith("I;16"):
        white = min(level for level in WHITES if level >= white)
    return Image.fromarray(np.rint(255 * values / white).astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    """In RGB, and with none of the file's tags."""
    if image.mode not in ("RGB", "L") or image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    plain = image.convert("RGB")
    plain.info.clear()
    return plain


def thumbnail(image: Image.Image) -> str:
    small = image.copy()
    small.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    out = io.BytesIO()
    small.save(out, "JPEG", quality=75)
    return "data:image/jpeg;base64," + base64.b64encode(out.getvalue()).decode()


def image_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def inspect_images(addresses: list[ImageAddress]) -> list[tuple[str, str | None]]:
    """For each, a digest of its bytes and what is wrong with it, if anything."""
    findings: list[tuple[str, str | None]] = []
    for address in addresses:
        try:
            _, content = _read(address, side=1)  # damage shows at any scale
            findings.append((image_digest(content), None))
        except MissingDecoderError:
            raise
        except InputError as error:
            findings.append(("", str(error)))
    return findings
