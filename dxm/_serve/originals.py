"""Larger pictures than the index's thumbnails, from a folder that the server's owner named."""

import io
import os
import re
from pathlib import Path

from dxm._encoders.images import open_image
from dxm._errors import InputError

FURTHER_CAPTION = re.compile(r"#\d+$")


class Originals:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).resolve()
        if not self._folder.is_dir():
            raise InputError(f"--images names {folder}, which is not a folder.")

    def path_of(self, name: str) -> Path | None:
        """For an id that the index holds. Neither it nor a link may lead out of the folder."""
        for relative in (name, FURTHER_CAPTION.sub("", name)):
            try:
                path = (self._folder / relative).resolve()
                if path.is_relative_to(self._folder) and path.is_file():
                    return path
            except (OSError, ValueError, RuntimeError):  # too long, a null byte, a loop of links
                continue
        return None

    def picture(self, name: str) -> bytes | None:
        """A new JPEG, so that no file's own bytes leave, nor where a photograph was taken."""
        path = self.path_of(name)
        if path is None:
            return None
        try:
            image = open_image(str(path))
        except InputError:
            return None
        image.info.clear()
        content = io.BytesIO()
        image.save(content, "JPEG", quality=88)
        return content.getvalue()
