"""Larger pictures than the index's thumbnails, from a folder that the server's owner named."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from dxm._data.image_addresses import ImageBytes
from dxm._encoders.images import image_digest, open_image
from dxm._errors import InputError
from dxm._index.mutation.existing_rows import unnumbered


class Originals:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).resolve()
        if not self._folder.is_dir():
            raise InputError(f"--images names {folder}, which is not a folder.")

    def _files(self, names: Iterable[str]) -> Iterator[Path]:
        """Neither an id nor a link may lead out of the folder."""
        for name in names:
            for relative in dict.fromkeys([name, unnumbered(name)]):
                try:
                    path = (self._folder / relative).resolve()
                    if path.is_relative_to(self._folder) and path.is_file():
                        yield path
                except (OSError, ValueError, RuntimeError):  # too long, a null byte, a link loop
                    continue

    def has_file(self, name: str) -> bool:
        return any(self._files([name]))

    def picture(self, names: Iterable[str], digest: str | None) -> bytes | None:
        """The picture under one of an item's ids, if it is the one that was indexed.

        ``digest`` is None for an item that was indexed from features. The result is a new JPEG, so
        that no file's own bytes leave, nor where a photograph was taken.
        """
        for path in self._files(names):
            with suppress(InputError, OSError):
                content = path.read_bytes()
                if digest in (None, image_digest(content)):
                    out = io.BytesIO()
                    open_image(ImageBytes(path.name, content)).save(out, "JPEG", quality=88)
                    return out.getvalue()
        return None
