"""Larger pictures than the index's thumbnails, from the files that the server's owner allows."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from dxm._data.image_addresses import ImageBytes, image_digest
from dxm._data.texts import spellings
from dxm._encoders.images import open_image
from dxm._errors import InputError
from dxm._store.segments import unnumbered


class Originals:
    """Ids are looked up in the ``folder``. If ``as_indexed``, items' own files are read too."""

    def __init__(self, folder: Path | None, as_indexed: bool = False) -> None:
        self._folder = folder and folder.resolve()
        self.as_indexed = as_indexed
        if self._folder and not self._folder.is_dir():
            raise InputError(f"--images names {folder}, which is not a folder.")

    def _files(self, names: Iterable[str | Path]) -> Iterator[Path]:
        """Neither an id nor a link may lead out of the folder."""
        for name in names:
            if isinstance(name, Path):
                yield from [name] if self.as_indexed and os.path.isfile(name) else []
            elif self._folder:
                for relative in _spellings(name):
                    with suppress(OSError, ValueError, RuntimeError):  # too long, or a link loop
                        path = (self._folder / relative).resolve()
                        if path.is_relative_to(self._folder) and path.is_file():
                            yield path

    def has_file(self, name: str) -> bool:
        return any(self._files([name]))

    def picture(self, names: Iterable[str | Path], digest: str | None) -> bytes | None:
        """The picture at an item's file or under one of its ids, if it is the one that was indexed.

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


def _spellings(name: str) -> Iterable[str]:
    """The names that the file of an id may have."""
    plain = unnumbered(name)
    return dict.fromkeys([name, *spellings(plain), unquote(plain, errors="surrogateescape")])
