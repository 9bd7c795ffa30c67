"""The files that a model has beside its weights, in a folder or on Hugging Face."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

WEIGHTS = "model.safetensors"
ABSENT = (403, 404)  # mirrors answer with either


class Repository:
    def __init__(self, source: str) -> None:
        self.source = source
        #: Files that the model may have, but that are neither cached nor within reach.
        self.unreachable: list[str] = []

    def find(self, folder: str, name: str) -> Path | None:
        relative = Path(folder, name)
        if not Path(self.source).is_dir():
            return self._download(relative.as_posix())
        path = Path(self.source, relative)
        return path if path.is_file() else None

    def document(self, folder: str, name: str) -> Any:
        """A JSON file's content, or None if there is no such file."""
        path = self.find(folder, name)
        return None if path is None else json.loads(path.read_text(encoding="utf-8"))

    def weight_bytes(self) -> int:
        """About what one modality's weights take in float32, or 0 if that isn't known."""
        try:
            config = self.document("", "config.json") or {}
            size = self._size(WEIGHTS)
            if size is None:
                size = self.document("", f"{WEIGHTS}.index.json")["metadata"]["total_size"]
        except Exception:  # opening the model gives the reason, if it is one
            return 0
        if "16" in str(config.get("dtype") or config.get("torch_dtype")):
            size *= 2
        n_towers = 2 if {"text_config", "vision_config"} <= set(config) else 1
        return int(size // n_towers)

    def _size(self, name: str) -> int | None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

        if Path(self.source).is_dir():
            path = self.find("", name)
            return None if path is None else path.stat().st_size
        cached = try_to_load_from_cache(self.source, name)
        if isinstance(cached, str):
            return Path(cached).stat().st_size
        with suppress(Exception):  # each kind of mirror has its own error for an absent file
            return get_hf_file_metadata(hf_hub_url(self.source, name)).size
        return None

    def _download(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.source, name))
        except errors.LocalEntryNotFoundError as error:
            if not self._is_known_absent(name, error):
                self.unreachable.append(name)
        except errors.EntryNotFoundError:
            pass
        return None

    def _is_known_absent(self, name: str, error: Exception) -> bool:
        from huggingface_hub import try_to_load_from_cache

        response = getattr(error.__cause__, "response", None)
        if getattr(response, "status_code", None) in ABSENT:
            return True
        return try_to_load_from_cache(self.source, name) is not None  # it remembers absences
