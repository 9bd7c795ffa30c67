"""A model's files, in a folder or on Hugging Face, and opening the model and its preprocessor.

Only safetensors are read, and none of a model's own code is run.
"""

import json
import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from dxm._errors import InputError
from dxm._store.arrays import CHUNK_VALUES, StoredArray
from dxm._store.store import temporary_directory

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


NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"

_environment_lock = threading.Lock()


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def open_config(source: str, folder: str = "") -> Any:
    configs = quiet_transformers().AutoConfig
    return configs.from_pretrained(source, subfolder=folder, trust_remote_code=False)


def open_preprocessor(source: str, modality: str, folder: str = "") -> Any:
    """The image processor or the tokenizer."""
    from transformers.models.auto.image_processing_auto import AutoImageProcessor

    tokenizers = quiet_transformers().AutoTokenizer
    options = {"subfolder": folder, "trust_remote_code": False}
    if modality != "image":
        return tokenizers.from_pretrained(source, **options)
    # Pillow resizes, even where torchvision is installed. Early releases know only use_fast.
    return AutoImageProcessor.from_pretrained(source, backend="pil", use_fast=False, **options)


def open_model(source: str, class_name: str = "AutoModel", **options: Any) -> tuple[Any, set[str]]:
    """The model, and the names of the weights that its checkpoint lacks."""
    import torch

    with _without_conversion():
        model, report = getattr(quiet_transformers(), class_name).from_pretrained(
            source,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
            **options,
        )
    return model.eval(), set(report["missing_keys"])


@contextmanager
def _without_conversion() -> Iterator[None]:
    """For a model without safetensors, transformers would take those of an open pull request.

    If there were none, it would post the model's name to a service that opens one.
    """
    with _environment_lock:
        before = os.environ.get(NO_CONVERSION)
        os.environ[NO_CONVERSION] = "1"
        try:
            yield
        except OSError as error:
            if "use_safetensors" not in str(error):
                raise
            raise InputError("it has no safetensors weights, and dxm loads no pickle") from None
        finally:
            del os.environ[NO_CONVERSION]
            if before is not None:
                os.environ[NO_CONVERSION] = before


def require_weights(model: Any, missing: set[str], unused: tuple[str, ...] = ()) -> None:
    """transformers makes up what is missing. Only the ``unused`` parts may be so."""
    needed = sorted(name for name in missing if name.partition(".")[0] not in unused)
    if needed:
        raise InputError(
            f"its checkpoint lacks {len(needed)} of the weights of {type(model).__name__}, such "
            f"as {needed[0]}, so they would be random"
        )
    # Zeros give the same fingerprint each time. A missing weight may be tied to a loaded one.
    weights = model.state_dict()
    loaded = {weight.data_ptr() for name, weight in weights.items() if name not in missing}
    for weight in weights.values():
        if weight.data_ptr() not in loaded:
            weight.zero_()


def as_files(model: Any, preprocessor: Any) -> dict[str, np.ndarray]:
    with temporary_directory() as folder:
        model.save_pretrained(folder)
        preprocessor.save_pretrained(folder)
        files = [path for path in sorted(Path(folder).iterdir()) if path.is_file()]
        return {path.name: np.fromfile(path, np.uint8) for path in files}


def unpack_files(files: dict[str, np.ndarray | StoredArray], folder: str) -> None:
    """Write what ``as_files`` gave, during the seconds that the libraries take to import."""

    def write() -> None:
        for name, content in files.items():
            with Path(folder, Path(name).name).open("wb") as file:
                for start in range(0, len(content), CHUNK_VALUES):
                    file.write(content[start : start + CHUNK_VALUES].data)

    with ThreadPoolExecutor(1) as pool:
        written = pool.submit(write)
        import transformers.modeling_utils  # noqa: F401

        written.result()
