"""Raw items, which are texts or images' addresses, as encoders take them and as pages show them."""

from collections.abc import Sequence
from typing import Any

from PIL import Image

from dxm._data.image_addresses import ImageAddress
from dxm._encoders.images import open_image, thumbnail

MODALITIES = ("image", "text")
PREVIEW_CHARACTERS = 600


class LazyImages(Sequence[Image.Image]):
    """Images that are opened one at a time, since a thousand of them take gigabytes."""

    def __init__(self, addresses: Sequence[ImageAddress]) -> None:
        self._addresses = addresses

    def __len__(self) -> int:
        return len(self._addresses)

    def __getitem__(self, row: Any) -> Any:
        return open_image(self._addresses[row])


def opened(modality: str, raw: Sequence[ImageAddress]) -> Sequence[Any]:
    return LazyImages(raw) if modality == "image" else raw


def copies(items: Sequence[Any]) -> list[Any]:
    """Items that a user's code may write to."""
    return [item if isinstance(item, str) else item.copy() for item in items]


def preview(item: str | Image.Image) -> str:
    if not isinstance(item, str):
        return thumbnail(item)
    if len(item) > PREVIEW_CHARACTERS:
        return item[:PREVIEW_CHARACTERS] + "…"
    return item
